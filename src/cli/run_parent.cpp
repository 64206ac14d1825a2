// `verbsmith run` as its command's parent, which whoever started it should not notice.
//
// The child stays in this process group, so the terminal, and a pipeline that shares it, work as without us.

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <CLI/Error.hpp>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>

#include "cli/run.hpp"

namespace verbsmith::cli::launch {
namespace {

/// Has a signal's default effect on this process: it stops until it is continued, or it dies.
void suffer(int number) {
  sigset_t only{};
  ::sigemptyset(&only);
  ::sigaddset(&only, number);
  std::signal(number, SIG_DFL);
  ::kill(::getpid(), number);
  ::sigprocmask(SIG_UNBLOCK, &only, nullptr);
  ::sigprocmask(SIG_BLOCK, &only, nullptr);
}

/// The terminal signals the whole group, and the child with it, but tells only a session's leader of a
/// hang-up.
bool should_pass_on(const siginfo_t& signal, pid_t child) {
  if (signal.si_signo == SIGCHLD) return false;
  if (signal.si_code != SI_KERNEL) return signal.si_pid != child;
  if (signal.si_signo == SIGHUP || signal.si_signo == SIGCONT) return ::getsid(0) == ::getpid();
  return signal.si_signo ==
         SIGALRM;  // of a timer that was set before `exec`, and that `fork` does not hand down
}

/// So that the other end of a pipe sees the child close it.
void let_go_of_input_and_output() {
  const int nothing = ::open("/dev/null", O_RDWR | O_CLOEXEC);
  if (nothing < 0) return;
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO}) ::dup2(nothing, stream);
  if (nothing > STDERR_FILENO) ::close(nothing);
}

}  // namespace

int supervise(const std::vector<std::string>& command, const std::function<void()>& meanwhile) {
  sigset_t all{};
  sigset_t inherited_mask{};
  ::sigfillset(&all);
  ::sigprocmask(SIG_SETMASK, &all, &inherited_mask);
  const auto inherited_action = std::signal(SIGCHLD, SIG_DFL);  // ignored, it would discard the status
  const pid_t parent = ::getpid();
  const pid_t child = ::fork();
  if (child < 0) fail(status_not_executable, command[0] + ": " + std::strerror(errno));
  if (child == 0) {
    // SIGKILL cannot be passed on.
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (::getppid() != parent) ::_exit(EXIT_FAILURE);
    std::signal(SIGCHLD, inherited_action);
    ::sigprocmask(SIG_SETMASK, &inherited_mask, nullptr);
    try {
      become(command);
    } catch (const CLI::RuntimeError& failure) {
      ::_exit(failure.get_exit_code());
    }
  }
  let_go_of_input_and_output();

  constexpr timespec period{0, 500'000'000};
  for (bool asked_to_stop = false;;) {
    siginfo_t signal{};
    if (::sigtimedwait(&all, &signal, meanwhile ? &period : nullptr) < 0) {
      if (errno == EAGAIN) meanwhile();
      continue;
    }
    if (should_pass_on(signal, child)) ::kill(child, signal.si_signo);
    if (signal.si_signo == SIGTSTP) asked_to_stop = true;
    int status = 0;
    // A container's first process also gets the orphans.
    pid_t changed = 0;
    do {
      changed = ::waitpid(-1, &status, WNOHANG | WUNTRACED);
    } while (changed > 0 && changed != child);
    if (changed != child) continue;
    if (!WIFSTOPPED(status)) return status;
    // A shell must see its job stop. But whoever sends SIGSTOP to the child alone will continue it alone.
    if (WSTOPSIG(status) != SIGSTOP || asked_to_stop) suffer(WSTOPSIG(status));
    asked_to_stop = false;
  }
}

void end_like(int status) {
  if (WIFEXITED(status)) throw CLI::RuntimeError(WEXITSTATUS(status));
  ::prctl(PR_SET_DUMPABLE, 0);  // our core would replace the child's
  suffer(WTERMSIG(status));
  throw CLI::RuntimeError(128 + WTERMSIG(status));  // a container's first process cannot kill itself
}

}  // namespace verbsmith::cli::launch

#pragma once

#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <fstream>
#include <string>

#include "pin.hpp"

/// Goes on in a child that has user, network, PID, IPC and mount namespaces of its own, and that is the host
/// `address` on the fabric in `folder`. Call it before there are threads.
inline void enter_container(const char* folder, const char* address) {
  const std::string user = std::to_string(::geteuid());
  const std::string group = std::to_string(::getegid());
  require(::unshare(CLONE_NEWUSER | CLONE_NEWNET | CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWNS) == 0,
          "make namespaces");
  std::ofstream("/proc/self/setgroups") << "deny";
  std::ofstream("/proc/self/uid_map") << "0 " + user + " 1";
  std::ofstream("/proc/self/gid_map") << "0 " + group + " 1";
  const pid_t inside = ::fork();
  require(inside >= 0, "fork");
  if (int status = 1; inside != 0) ::_exit(::waitpid(inside, &status, 0) > 0 && status == 0 ? 0 : 1);
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  ::setenv("VERBSMITH_FABRIC_DIR", folder, 1);
  ::setenv("VERBSMITH_ADDRESS", address, 1);
}

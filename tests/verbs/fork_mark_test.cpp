#include <gtest/gtest.h>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/fork.hpp"

namespace verbsmith::support {
namespace {

const ProcessMark* watched = nullptr;
bool handler_saw_it_inherited = false;

// As early as an application's handler can be: this file precedes the library on the linker's command line.
[[maybe_unused]] const int registered = ::pthread_atfork(nullptr, nullptr, [] {
  if (watched != nullptr) handler_saw_it_inherited = watched->inherited();
});

TEST(ProcessMark, IsInheritedAlreadyInTheApplicationsForkHandlers) {
  const ProcessMark mark;
  watched = &mark;
  const pid_t child = ::fork();
  if (child == 0) ::_exit(handler_saw_it_inherited && !ProcessMark().inherited() ? 0 : 1);
  watched = nullptr;
  int status = -1;
  ASSERT_EQ(::waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  EXPECT_FALSE(mark.inherited());
}

}  // namespace
}  // namespace verbsmith::support

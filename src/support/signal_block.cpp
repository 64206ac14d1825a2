#include "support/signal_block.hpp"

#include <csignal>
#include <initializer_list>

namespace verbsmith::support {
namespace {

constinit thread_local unsigned open_blocks = 0;
constinit thread_local sigset_t mask_before_blocks{};

}  // namespace

void SignalBlock::begin() noexcept {
  if (open_blocks == 0) {
    sigset_t blocked;
    ::sigfillset(&blocked);
    // Linux kills a thread that has blocked the signal of its fault.
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS}) ::sigdelset(&blocked, fault);
    ::pthread_sigmask(SIG_BLOCK, &blocked, &mask_before_blocks);
  }
  ++open_blocks;
}

void SignalBlock::end() noexcept {
  if (--open_blocks == 0) ::pthread_sigmask(SIG_SETMASK, &mask_before_blocks, nullptr);
}

}  // namespace verbsmith::support

#include "support/signal_block.hpp"

#include <csignal>
#include <initializer_list>

namespace verbsmith::support {
namespace {

constinit thread_local unsigned open_blocks = 0;
constinit thread_local sigset_t mask_before_blocks{};

/// All but those that report a fault: Linux kills a thread that has blocked the signal of its fault, without
/// running the program's handler.
void block_signals(sigset_t& previous) noexcept {
  sigset_t blocked;
  ::sigfillset(&blocked);
  for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS}) ::sigdelset(&blocked, fault);
  ::pthread_sigmask(SIG_BLOCK, &blocked, &previous);
}

}  // namespace

void SignalBlock::begin() noexcept {
  if (open_blocks == 0) block_signals(mask_before_blocks);
  ++open_blocks;
}

void SignalBlock::end() noexcept {
  if (--open_blocks != 0) return;
  // From a copy, since a handler that was waiting may begin another block.
  const sigset_t mask = mask_before_blocks;
  ::pthread_sigmask(SIG_SETMASK, &mask, nullptr);
}

}  // namespace verbsmith::support

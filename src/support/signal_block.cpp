#include "support/signal_block.hpp"

#include <initializer_list>

namespace verbsmith::support {
namespace {

constinit thread_local unsigned open_blocks = 0;
constinit thread_local sigset_t mask_before_blocks{};

}  // namespace

void block_signals(sigset_t& previous) noexcept {
  sigset_t blocked;
  ::sigfillset(&blocked);
  for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS}) ::sigdelset(&blocked, fault);
  ::pthread_sigmask(SIG_BLOCK, &blocked, &previous);
}

void SignalBlock::begin() noexcept {
  if (open_blocks == 0) block_signals(mask_before_blocks);
  ++open_blocks;
}

void SignalBlock::end() noexcept {
  if (--open_blocks == 0) ::pthread_sigmask(SIG_SETMASK, &mask_before_blocks, nullptr);
}

}  // namespace verbsmith::support

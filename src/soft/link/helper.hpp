// The thread that makes progress while the application is busy or blocked, accepts links, and runs timers.
#pragma once

#include <memory>
#include <vector>

#include "soft/link/node.hpp"

namespace verbsmith::soft {

class Helper {
 public:
  /// The thread runs until the process ends, asleep while there is nothing to do.
  static std::shared_ptr<Helper> start(Node& node, FabricFd listener);

  Helper(Node& node, FabricFd listener);

  void watch(int descriptor);
  void wake() noexcept;

 private:
  [[noreturn]] void run() noexcept;
  void handle(int descriptor);
  void accept_links();
  void work() noexcept;
  int next_sleep(Time now) noexcept;

  Node& node_;
  FabricFd listener_;
  FabricFd poller_;
  FabricFd alarm_;
  std::vector<FabricFd> awaiting_offer_;
  bool accept_failed_ = false;
  std::optional<Time> deadline_;
};

}  // namespace verbsmith::soft

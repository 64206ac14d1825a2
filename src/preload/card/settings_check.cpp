// Lets `verbsmith run` try the settings on the card's devices, which only this library has.

#include <string>

#include "preload/emulated_card.hpp"
#include "soft/soft.hpp"

/// A support::device_tree::CheckSettings.
extern "C" const char* verbsmith_check_settings() {
  namespace soft = verbsmith::soft;
  verbsmith::preload::emulated_card();
  // These read every setting, and open no device that a fault could fail.
  ibv_device** devices = soft::verbs::get_device_list(nullptr);
  std::uint64_t rules = 0;
  const bool are_good = devices != nullptr && soft::add_faults("", 0, rules) == 0;
  static const std::string problem = soft::take_failure_detail();
  soft::verbs::free_device_list(devices);
  if (are_good) soft::remove_faults(rules);
  return are_good ? nullptr : problem.c_str();
}

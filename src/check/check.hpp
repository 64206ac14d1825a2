// The self-check: why RDMA does not work on this host, or proof that it does.
#pragma once

#include <chrono>
#include <functional>
#include <string>

#include "check/finding.hpp"

namespace verbsmith::check {

struct Options {
  std::string device;                         ///< Empty for all.
  std::chrono::duration<double> timeout{10};  ///< For each check of traffic.
};

/// Hands over each finding as soon as it is made. Returns the driver's name, or "" if there is none to be
/// had.
std::string run(const Options& options, const std::function<void(const Finding&)>& report);

}  // namespace verbsmith::check

// Checked traffic for each capability, from a port to itself. Each check throws if it fails.
#pragma once

#include <cstdint>

#include "check/finding.hpp"
#include "verbsmith/device.hpp"
#include "verbsmith/wait.hpp"

namespace verbsmith::check {

struct Target {
  Device device;
  std::uint8_t port;
  Wait deadline;
};

Verdict check_cm(const Target& target);
Verdict check_cq_over_ud(const Target& target);
Verdict check_cq_over_rc(const Target& target);
Verdict check_cq_over_xrc(const Target& target);
Verdict check_tso(const Target& target);
Verdict check_mlx5(const Target& target);

}  // namespace verbsmith::check

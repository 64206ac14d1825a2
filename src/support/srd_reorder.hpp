// VERBSMITH_SRD_REORDER, which the command checks and the EFA card follows.
#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <stdexcept>

#include "support/environment.hpp"
#include "support/format.hpp"
#include "support/printable.hpp"

namespace verbsmith::support {

/// Empty if SRD is to keep the order. Throws std::invalid_argument.
inline std::optional<std::uint64_t> srd_reorder_seed() {
  const std::string_view text = setting("VERBSMITH_SRD_REORDER");
  if (text.empty()) return std::nullopt;
  std::uint64_t seed = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), seed);
  if (error == std::errc{} && end == text.data() + text.size()) return seed;
  throw std::invalid_argument(format(
      "the seed of --srd-reorder (VERBSMITH_SRD_REORDER) must be a whole number of up to 64 bits, not '{}'",
      printable(text)));
}

}  // namespace verbsmith::support

#include "soft/runtime/witness.hpp"

#include <atomic>

#include "soft/os/append.hpp"
#include "support/environment.hpp"

namespace verbsmith::soft {
namespace {

// Never destroyed, since the helper may outlive static destructors.
std::string& traffic_files() {
  static auto& files = *new std::string;
  return files;
}

void tell_of_traffic() noexcept {
  static std::atomic<bool> has_told = false;
  if (!has_told.load(std::memory_order_relaxed) && !has_told.exchange(true)) add_tally_marks(traffic_files());
}

}  // namespace

void start_witness_from_environment(Engine& engine) {
  traffic_files() = support::setting("VERBSMITH_TRAFFIC_FILES");
  if (!traffic_files().empty()) engine.set_witness(tell_of_traffic);
}

}  // namespace verbsmith::soft

#include "verbsmith/faults.hpp"

#include <atomic>

#include "support/environment.hpp"
#include "verbs/failure.hpp"

namespace verbsmith {
namespace {

constinit std::atomic<int> open_rule_sets = 0;

}  // namespace

bool detail::has_fault_rules() {
  return open_rule_sets != 0 ||
         (chosen_driver().name == "soft" && !support::setting("VERBSMITH_FAULTS").empty());
}

Faults::Faults(std::string_view rules, std::uint64_t seed) {
  const int result = detail::chosen_driver().faults.add(rules, seed, id_);
  if (result == 0) {
    if (id_ != 0) ++open_rule_sets;
    return;
  }
  const detail::Failure failure(result);
  throw failure.error(
      nullptr, "inject faults",
      failure.has_detail() ? detail::Problem{} : "only the soft driver can; set VERBSMITH_DRIVER=soft");
}

Faults& Faults::operator=(Faults&& other) noexcept {
  if (this != &other) {
    close();
    id_ = std::exchange(other.id_, 0);
    final_hits_ = other.final_hits_;
  }
  return *this;
}

std::uint64_t Faults::hits() const noexcept {
  return id_ == 0 ? final_hits_ : driver::get_verbs().faults.count_hits(id_);
}

void Faults::close() noexcept {
  if (id_ == 0) return;
  final_hits_ = hits();
  --open_rule_sets;
  driver::get_verbs().faults.remove(std::exchange(id_, 0));
}

}  // namespace verbsmith

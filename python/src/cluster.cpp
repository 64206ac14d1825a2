// verbsmith.cluster.
#include "verbsmith/cluster.hpp"

#include <tuple>

#include "framework/function.hpp"
#include "framework/threads.hpp"

namespace verbsmith::python {
namespace {

/// They may wait for a process that does not answer, so other threads must be able to run.
auto without_gil(auto call) {
  return blocking({}, std::nullopt, [&](const Wait&) { return call(); });
}

auto steer(auto call) {
  const cluster::Outcome outcome = without_gil(call);
  return std::tuple(outcome.processes, outcome.changes, outcome.unreached, outcome.absent_host);
}

const Binder cluster_binder([] {
  def("_status_as_json",
      [] { return without_gil([] { return cluster::to_json(cluster::processes(), -1); }); });
  def("_partition", [](const std::string& one, const std::string& other, bool in_advance) {
    return steer([&] { return cluster::partition(one, other, in_advance); });
  });
  def("_heal_all", [] { return steer([] { return cluster::heal(); }); });
  def("_heal", [](const std::string& one, const std::string& other) {
    return steer([&] { return cluster::heal(one, other); });
  });
  def("_add_faults", [](const std::string& host, int pid, const std::string& rules, std::uint64_t seed) {
    return steer([&] { return cluster::add_faults({host, pid}, rules, seed); });
  });
  def("_lift_faults", [](const std::string& host, int pid, const std::string& rules) {
    return steer([&] { return cluster::lift_faults({host, pid}, rules); });
  });
});

}  // namespace
}  // namespace verbsmith::python

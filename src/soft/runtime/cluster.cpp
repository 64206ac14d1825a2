#include "soft/runtime/cluster.hpp"

#include "soft/runtime/guards.hpp"
#include "soft/runtime/ledger.hpp"
#include "soft/soft.hpp"

namespace verbsmith::soft {
namespace {

/// Calls `step` under the lock. A ControlGuard would count it as a change of this process's status.
auto guarded(auto step) {
  const Uninterrupted uninterrupted;
  const CallGuard guard;
  return step();
}

}  // namespace

std::vector<Member> ask_members(const ManagementRequest& request, Time patience,
                                const std::function<bool(std::uint32_t)>& is_wanted) {
  Survey survey = guarded([&] { return Survey(request, is_wanted); });
  survey.wait(patience);
  return guarded([&] { return survey.finish(); });
}

int read_port_counters(std::string_view device, unsigned port, Counters& counters) noexcept {
  constexpr Time patience = 500 * millisecond;
  constexpr int attempts = 4;
  counters = {};
  return errno_result([&] {
    const HostId host = ThisHost::get().id();
    const auto ledger = [&] { return guarded([&] { return read_ledger(device, port); }); };
    // A process that leaves meanwhile would be counted twice, or not at all.
    std::vector<Member> members;
    for (int attempt = 0; attempt < attempts; ++attempt) {
      counters = ledger();
      members = ask_members({.kind = ManagementRequest::Kind::summary}, patience);
      if (ledger() == counters) break;
    }
    for (const Member& member : members) {
      if (!member.status || member.status->process.host != host) continue;
      for (const PortRecord& record : member.status->ports) {
        if (text_in(record.device_name) == device && record.port == port) counters += record.counters;
      }
    }
  });
}

}  // namespace verbsmith::soft

#include "soft/runtime/ledger.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "soft/engine/queue_pair.hpp"
#include "soft/fabric/host.hpp"
#include "soft/runtime/inventory.hpp"
#include "soft/wire/management.hpp"
#include "support/device_tree.hpp"
#include "support/environment.hpp"

namespace verbsmith::soft {
namespace {

struct LedgerEntry {
  std::uint64_t fabric;
  std::uint64_t host;
  PortRecord port;
};

std::uint64_t fabric_id() {
  return name_hash(support::format("{}:{}", support::setting("VERBSMITH_FABRIC_DIR"),
                                   support::setting("VERBSMITH_FABRIC")));
}

// The command may have closed it, and have another file under its number by now.
Descriptor open_ledger() {
  const std::string path(support::setting("VERBSMITH_COUNTER_FILE"));
  const std::string wanted = support::format("/memfd:{} (deleted)", support::device_tree::ledger_name);
  std::string target(wanted.size() + 1, '\0');
  if (path.empty() || ::readlink(path.c_str(), target.data(), target.size()) != std::ssize(wanted) ||
      !target.starts_with(wanted))
    return {};
  return Descriptor([&] { return ::open(path.c_str(), O_RDWR | O_APPEND | O_CLOEXEC); });
}

}  // namespace

void hand_counters_to_ledger(Engine& engine) noexcept {
  const int callers_errno = errno;
  errno_result([&] {
    if (support::setting("VERBSMITH_COUNTER_FILE").empty()) return;
    std::vector<LedgerEntry> entries;
    for (const PortRecord& port : take_inventory(engine, 0).ports) {
      if (port.counters != Counters{}) entries.push_back({fabric_id(), ThisHost::get().id(), port});
    }
    const Descriptor ledger = entries.empty() ? Descriptor() : open_ledger();
    if (!ledger || ::write(ledger.number(), entries.data(), std::span(entries).size_bytes()) < 0) return;
    engine.clear_counters();
  });
  errno = callers_errno;
}

Counters read_ledger(std::string_view device, unsigned port) {
  Counters sum;
  const Descriptor ledger = open_ledger();
  const std::uint64_t fabric = fabric_id();
  for (LedgerEntry entry{}; ledger && ::read(ledger.number(), &entry, sizeof entry) == sizeof entry;) {
    if (entry.fabric == fabric && entry.host == ThisHost::get().id() && entry.port.port == port &&
        text_in(entry.port.device_name) == device)
      sum += entry.port.counters;
  }
  return sum;
}

}  // namespace verbsmith::soft

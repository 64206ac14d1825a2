#include "soft/runtime/management.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include "soft/fabric/faults/fault_layer.hpp"
#include "soft/fabric/shm/survey.hpp"
#include "soft/os/clock.hpp"
#include "soft/os/unix_socket.hpp"
#include "soft/runtime/fault_rules.hpp"
#include "soft/runtime/guards.hpp"
#include "soft/runtime/inventory.hpp"
#include "soft/soft.hpp"

namespace verbsmith::soft {
namespace {

using RequestKind = ManagementRequest::Kind;

constexpr std::size_t max_cuts = 1 << 12;
constexpr std::size_t objects_in_a_reply = 1 << 20;
// Together they keep the snapshots' share of the lock below a thousandth.
constexpr std::size_t objects_in_a_snapshot = 256;
constexpr Time between_snapshots = 100 * millisecond;
constexpr Time patience_for_cuts = second;
// Without a folder, each possible holder of the mark costs a system call, and newcomers take the first
// places.
constexpr std::uint32_t holders_seen_from_default_host = 32;

Mark cuts_mark(std::uint32_t holders = slot_count) { return {"partitions", holders}; }

bool same_hosts(const Partition& a, const Partition& b) noexcept {
  return (same_gid(a.one, b.one) && same_gid(a.other, b.other)) ||
         (same_gid(a.one, b.other) && same_gid(a.other, b.one));
}

void write_from_start(const Descriptor& file, std::string_view bytes) {
  if (::pwrite(file.get(), bytes.data(), bytes.size(), 0) != std::ssize(bytes))
    refuse_errno("write its status");
}

}  // namespace

void Management::answer(const Descriptor& socket) {
  ManagementRequest request;
  ManagementReply reply;
  const long size = ::recv(socket.get(), &request, sizeof request, MSG_TRUNC);
  if (size != sizeof request || request.version != management_version) {
    ::send(socket.get(), &reply, sizeof reply, MSG_NOSIGNAL);
    return;
  }
  Status current;
  {
    const CallGuard guard;
    if (!runtime_.fabric().slot()) return;
    reply.error = errno_result([&] { reply.changes = carry_out(request); });
    if (reply.error != 0) take_failure_detail().copy(reply.detail.data(), reply.detail.size());
    if (reply.changes != 0) runtime_.note_change();
    current = status(request.kind == RequestKind::status ? objects_in_a_reply : 0);
  }
  // The connections must be cut too before the asker goes on.
  if (reply.changes != 0) update_control_plane();
  const Descriptor file([] { return ::memfd_create("verbsmith-reply", MFD_CLOEXEC); });
  write_from_start(file, encode_status(current));
  send_with_file(socket, std::as_bytes(std::span(&reply, 1)), file.number());
}

std::uint32_t Management::carry_out(const ManagementRequest& request) {
  switch (request.kind) {
    case RequestKind::status:
    case RequestKind::summary: return 0;
    case RequestKind::add_rules: {
      const auto rules = parse_fault_rules(text_in(request.rules));
      add_fault_rules(runtime_, rules, request.seed);
      return rules.size();
    }
    case RequestKind::lift_rules: return lift_rules(text_in(request.rules));
    case RequestKind::partition: return partition(request.partition);
    case RequestKind::heal: return heal(&request.partition);
    case RequestKind::heal_all: return heal(nullptr);
  }
  refuse(EINVAL, "the request is of no known kind");
}

bool Management::is_of_a_cut(std::uint64_t rules) const noexcept {
  return std::ranges::count(cuts_, rules, &Cut::rules) != 0;
}

std::uint32_t Management::lift_rules(std::string_view text) {
  const auto named = parse_fault_rules(text);
  return runtime_.faults().remove_if([&](const ActiveRule& active) {
    return !is_of_a_cut(active.group()) &&
           (named.empty() || std::ranges::count(named, active.rule().text, &FaultRule::text) != 0);
  });
}

std::uint32_t Management::partition(const Partition& hosts) {
  if (std::ranges::any_of(cuts_, [&](const Cut& cut) { return same_hosts(cut.hosts, hosts); })) return 0;
  if (cuts_.size() == max_cuts) refuse(ENOSPC, "a fabric can have at most {} partitions", max_cuts);
  const bool is_one = ThisHost::get().has(hosts.one);
  const bool is_other = ThisHost::get().has(hosts.other);
  if (cuts_.empty()) names().set_mark(has_cuts_, cuts_mark(), 0);
  Cut& cut = cuts_.emplace_back(Cut{hosts, 0});
  if (is_one != is_other) {
    const FaultRule rule{.kind = FaultRule::Kind::partition, .peer = is_one ? hosts.other : hosts.one};
    cut.rules = add_fault_rules(runtime_, {rule}, 0);
  }
  return 1;
}

std::uint32_t Management::heal(const Partition* hosts) {
  const auto count = std::erase_if(cuts_, [&](const Cut& cut) {
    if (hosts != nullptr && !same_hosts(cut.hosts, *hosts)) return false;
    if (cut.rules != 0) runtime_.faults().remove(cut.rules);
    return true;
  });
  if (cuts_.empty()) has_cuts_ = {};
  return count;
}

// The process has its slot by now, so whoever changes the partitions meanwhile finds it.
void Management::on_join() {
  // While it was away it has missed any healing.
  const bool had_cuts = heal(nullptr) != 0;
  has_changed_ = false;
  // Now, so that no descriptor appears at a time of the helper's choosing. The process can do without.
  snapshot_ = {};
  errno_result([&] { snapshot_ = names().publish(status_name(*runtime_.fabric().slot())); });
  runtime_.note_change();
  const bool expects_cuts = had_cuts || !ThisHost::get().is_default();
  if (!names().find_mark(cuts_mark(expects_cuts ? slot_count : holders_seen_from_default_host))) return;
  const auto knows_cuts = [](const Member& member) {
    return member.outcome == Member::Outcome::replied && !member.status->partitions.empty();
  };
  Survey survey({.kind = RequestKind::summary},
                [&](std::uint32_t slot) { return slot != runtime_.fabric().slot(); });
  survey.wait(patience_for_cuts, knows_cuts);
  const std::vector<Member> members = survey.finish();
  auto keeper = std::ranges::find_if(members, knows_cuts);
  // A snapshot may be from before a healing, so it counts only if nobody can answer.
  if (std::ranges::count(members, Member::Outcome::replied, &Member::outcome) == 0) {
    keeper = std::ranges::find_if(
        members, [](const Member& member) { return member.status && !member.status->partitions.empty(); });
  }
  if (keeper == members.end()) return;
  for (const Partition& hosts : keeper->status->partitions) partition(hosts);
}

void Management::on_leave() noexcept {
  has_cuts_ = {};
  snapshot_ = {};
  has_changed_ = false;
  next_snapshot_ = 0;
}

Status Management::status(std::size_t most) const {
  Status status = take_inventory(runtime_.engine(), most);
  for (const Cut& cut : cuts_) status.partitions.push_back(cut.hosts);
  for (const auto& [key, listener] : listeners_) status.listeners.push_back(listener);
  if (!are_faults_in_use()) return status;
  for (const ActiveRule& active : runtime_.faults().rules()) {
    if (is_of_a_cut(active.group())) continue;
    status.rules += active.rule().text + '\n';
    status.rule_hits.push_back(active.hits());
  }
  return status;
}

bool Management::is_snapshot_due() const noexcept {
  return has_changed_.load(std::memory_order_relaxed) && read_clock() >= next_snapshot_;
}

std::optional<Time> Management::update_snapshot() noexcept {
  if (!has_changed_ || !runtime_.fabric().slot()) return std::nullopt;
  if (!is_snapshot_due()) return next_snapshot_;
  has_changed_ = false;
  next_snapshot_ = read_clock() + between_snapshots;
  if (snapshot_.descriptors.empty()) return std::nullopt;
  errno_result(
      [&] { write_from_start(snapshot_.descriptors.back(), encode_status(status(objects_in_a_snapshot))); });
  return std::nullopt;
}

}  // namespace verbsmith::soft

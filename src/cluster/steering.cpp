// Partitions and fault rules, put in force from outside.
#include <algorithm>
#include <set>

#include "cluster/members.hpp"
#include "soft/fabric/faults/rule.hpp"
#include "soft/fabric/host.hpp"
#include "soft/wire/gid.hpp"

namespace verbsmith::cluster {
namespace {

using detail::attempt;
using detail::patience;
using detail::pid_of;
using soft::ManagementRequest;
using soft::Member;
using soft::refuse;
using Kind = ManagementRequest::Kind;
using Members = std::vector<Member>;

Members list_members() { return soft::ask_members({.kind = Kind::summary}, patience); }

bool has_address(const Member& member, const ibv_gid& address) {
  if (!member.status) return false;
  if (soft::is_loopback(address)) return member.status->process.host == soft::ThisHost::get().id();
  return std::ranges::any_of(member.status->addresses,
                             [&](const ibv_gid& own) { return soft::same_gid(own, address); });
}

/// An address of `--address` may also be on an interface, for TCP's sake. It is not the default host's then.
bool is_at(const Members& members, const Member& member, const ibv_gid& address) {
  const auto is_named_there = [&](const Member& other) {
    return has_address(other, address) && other.status->process.host != soft::default_host;
  };
  return has_address(member, address) && (is_named_there(member) || soft::is_loopback(address) ||
                                          std::ranges::none_of(members, is_named_there));
}

/// For the end of a refusal.
std::string known_hosts(const Members& members) {
  std::set<std::string> addresses;
  for (const Member& member : members) {
    if (member.status && !member.status->addresses.empty())
      addresses.insert(soft::ip_text(member.status->addresses.front()));
  }
  if (members.empty()) return "; the fabric has no process at all, so check --fabric and --fabric-dir";
  std::string text = addresses.empty() ? "" : "; its hosts are";
  for (const std::string& address : addresses) text += ' ' + address;
  return text;
}

void add_up(Outcome& outcome, const Members& members) {
  outcome.processes = 0;
  outcome.unreached.clear();
  for (const Member& member : members) {
    if (member.reply.error != 0)
      refuse(member.reply.error, "process {} refuses: {}", pid_of(member),
             soft::text_in(member.reply.detail));
    outcome.changes += member.reply.changes;
    member.outcome == Member::Outcome::replied ? static_cast<void>(++outcome.processes)
                                               : outcome.unreached.push_back(pid_of(member));
  }
}

// A process that joins meanwhile may copy the partitions of one that has not heard yet. The next round finds
// it.
Outcome tell_everybody(const ManagementRequest& request) {
  constexpr int most_rounds = 8;
  Outcome outcome;
  std::set<std::uint32_t> silent;
  for (int round = 0; round < most_rounds; ++round) {
    const std::size_t changes_before = outcome.changes;
    const Members members =
        soft::ask_members(request, patience, [&](std::uint32_t slot) { return !silent.contains(slot); });
    const std::vector<int> unreached_before = outcome.unreached;
    add_up(outcome, members);
    outcome.unreached.insert(outcome.unreached.end(), unreached_before.begin(), unreached_before.end());
    for (const Member& member : members) {
      if (member.outcome != Member::Outcome::replied) silent.insert(member.slot);
    }
    if (outcome.changes == changes_before) break;
  }
  return outcome;
}

soft::Partition partition_of(std::string_view one, std::string_view other) {
  return {soft::parse_host_address(one, "a host"), soft::parse_host_address(other, "a host")};
}

Outcome tell_target(const Target& target, Kind kind, std::string_view rules, std::uint64_t seed) {
  ManagementRequest request{.kind = kind, .seed = seed};
  if (rules.size() > request.rules.size())
    refuse(EINVAL, "the rules have {} bytes; the limit is {}", rules.size(), request.rules.size());
  if (soft::parse_fault_rules(rules).empty() && kind == Kind::add_rules) refuse(EINVAL, "no rule is given");
  rules.copy(request.rules.data(), rules.size());
  const ibv_gid host = target.host.empty() ? ibv_gid{} : soft::parse_ip_address(target.host, "a host");

  const Members members = list_members();
  std::set<std::uint32_t> slots;
  for (const Member& member : members) {
    if ((target.host.empty() || is_at(members, member, host)) &&
        (target.pid == 0 || target.pid == pid_of(member)))
      slots.insert(member.slot);
  }
  if (slots.empty()) {
    refuse(ENXIO, "the fabric has no process{}{}{}",
           target.pid == 0 ? "" : support::format(" {}", target.pid),
           target.host.empty() ? "" : " on the host " + target.host,
           target.host.empty() || members.empty() ? "" : known_hosts(members));
  }
  if (target.pid != 0 && slots.size() > 1)
    refuse(EINVAL, "{} containers have a process {}: name its host too", slots.size(), target.pid);
  Outcome outcome;
  add_up(outcome,
         soft::ask_members(request, patience, [&](std::uint32_t slot) { return slots.contains(slot); }));
  return outcome;
}

}  // namespace

Outcome partition(std::string_view one, std::string_view other, bool in_advance) {
  return attempt("partition the fabric", [&] {
    const soft::Partition hosts = partition_of(one, other);
    const Members members = list_members();
    const auto is_one = [&](const Member& member) { return is_at(members, member, hosts.one); };
    const auto is_other = [&](const Member& member) { return is_at(members, member, hosts.other); };
    const auto is_both = [&](const Member& member) { return is_one(member) && is_other(member); };
    if (soft::same_gid(hosts.one, hosts.other) || (!in_advance && std::ranges::any_of(members, is_both)))
      refuse(EINVAL, "{} and {} are the same host", one, other);
    const bool has_one = std::ranges::any_of(members, is_one);
    const bool has_other = std::ranges::any_of(members, is_other);
    if (!has_one && !has_other && (!in_advance || members.empty()))
      refuse(ENXIO, "neither {} nor {} is a host with a running process{}", one, other, known_hosts(members));
    Outcome outcome = tell_everybody({.kind = Kind::partition, .partition = hosts});
    if (has_one != has_other) outcome.absent_host = has_one ? other : one;
    return outcome;
  });
}

Outcome heal() {
  return attempt("heal the fabric", [] { return tell_everybody({.kind = Kind::heal_all}); });
}

Outcome heal(std::string_view one, std::string_view other) {
  return attempt("heal the fabric", [&] {
    Outcome outcome = tell_everybody({.kind = Kind::heal, .partition = partition_of(one, other)});
    if (outcome.changes == 0 && outcome.unreached.empty())
      refuse(ENOENT, "there is no partition between {} and {}", one, other);
    return outcome;
  });
}

Outcome add_faults(const Target& target, std::string_view rules, std::uint64_t seed) {
  return attempt("add fault rules", [&] { return tell_target(target, Kind::add_rules, rules, seed); });
}

Outcome lift_faults(const Target& target, std::string_view rules) {
  return attempt("lift fault rules", [&] {
    Outcome outcome = tell_target(target, Kind::lift_rules, rules, 0);
    if (!soft::parse_fault_rules(rules).empty() && outcome.changes == 0 && outcome.unreached.empty())
      refuse(ENOENT, "no chosen process has a rule in the words '{}'", rules);
    return outcome;
  });
}

}  // namespace verbsmith::cluster

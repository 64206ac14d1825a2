// What a process tells `verbsmith ps` of itself. The records travel as they are, and have no padding. Their
// reader must not trust an index or an enumerator.
#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "soft/counters.hpp"

namespace verbsmith::soft {

struct ProcessRecord {
  std::int64_t time = 0;  ///< of CLOCK_MONOTONIC, in nanoseconds
  std::uint32_t pid = 0;  ///< as the process sees it
  std::uint32_t user = 0;
  std::uint32_t host = 0;
  std::uint32_t is_complete = 1;  ///< 0 if objects are left out
};

struct PortRecord {
  Counters counters;
  std::array<char, IBV_SYSFS_NAME_MAX> device_name{};
  std::uint32_t device = 0;
  std::uint32_t port = 0;
  std::uint32_t state = 0;
  std::uint32_t lid = 0;
};

struct QpRecord {
  static constexpr std::uint32_t no_event = ~0U;

  Counters counters;
  ibv_gid peer_gid{};
  std::uint32_t peer_lid = 0;
  std::uint32_t peer_number = 0;
  std::uint32_t number = 0;
  std::uint32_t type = 0;
  std::uint32_t state = 0;
  std::uint32_t device = 0;
  std::uint32_t port = 0;
  std::uint32_t send_capacity = 0;
  std::uint32_t sends_outstanding = 0;
  std::uint32_t send_slots_in_use = 0;
  std::uint32_t receive_capacity = 0;
  std::uint32_t receives_posted = 0;
  // Handles, or 0.
  std::uint32_t send_cq = 0;
  std::uint32_t receive_cq = 0;
  std::uint32_t srq = 0;
  std::uint32_t failure = 0;  ///< an ibv_wc_status
  std::uint32_t event = no_event;
  std::uint32_t unused = 0;
};

/// A CQ or an SRQ.
struct QueueRecord {
  std::uint32_t handle = 0;
  std::uint32_t device = 0;
  std::uint32_t capacity = 0;
  std::uint32_t entries = 0;
  std::uint32_t number = 0;  ///< of an XRC SRQ
  std::uint16_t is_armed = 0;
  std::uint16_t has_overrun = 0;
};

struct RegionRecord {
  std::uint64_t start = 0;
  std::uint64_t length = 0;
  std::uint32_t key = 0;
  std::uint32_t access = 0;
};

struct ListenerRecord {
  ibv_gid address{};
  std::uint32_t port = 0;
  std::uint32_t port_space = 0;
};

/// Two hosts that nothing passes between, by an address of each.
struct Partition {
  ibv_gid one{};
  ibv_gid other{};
};

struct Status {
  ProcessRecord process;
  std::string command;
  std::string rules;                     ///< the fault rules in force, a line each
  std::vector<std::uint64_t> rule_hits;  ///< in the same order
  std::vector<ibv_gid> addresses;
  std::vector<Partition> partitions;
  std::vector<PortRecord> ports;
  std::vector<ListenerRecord> listeners;
  std::vector<QpRecord> qps;
  std::vector<QueueRecord> cqs;
  std::vector<QueueRecord> srqs;
  std::vector<RegionRecord> regions;
};

std::string encode_status(const Status& status);

/// Empty for another version's bytes, and for those that are damaged or half written. Bytes after the end are
/// ignored.
std::optional<Status> decode_status(std::string_view bytes);

}  // namespace verbsmith::soft

// Looking at and steering the running processes of the soft device's fabric, as `verbsmith ps` and `verbsmith
// fault` do. The fabric is that of this process's settings, whatever its driver. docs/cluster.md has more.
// Threads: any.
// Man: none.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "verbsmith/enums.hpp"
#include "verbsmith/flags.hpp"

namespace verbsmith::cluster {

/// Packets are counted as a wire would carry them, without ACKs and NAKs. Bytes are those of payloads. What
/// is sent again counts again, and what a receiver refuses does not count as received.
struct Traffic {
  std::uint64_t sent_packets = 0;            ///< requests, and responses to reads and atomics
  std::uint64_t sent_bytes = 0;              ///< in those
  std::uint64_t received_packets = 0;        ///< requests and responses
  std::uint64_t received_bytes = 0;          ///< in those
  std::uint64_t rnr_naks_sent = 0;           ///< because no receive was posted
  std::uint64_t rnr_naks_received = 0;       ///< because the peer had none
  std::uint64_t sequence_naks_sent = 0;      ///< because a packet was missing
  std::uint64_t sequence_naks_received = 0;  ///< because the peer missed one
  std::uint64_t duplicate_requests = 0;      ///< that came once more
  std::uint64_t ack_timeouts = 0;            ///< each is followed by a retry, or by the QP's failure
  std::uint64_t requester_errors = 0;        ///< sends that failed, without those that were flushed
  std::uint64_t responder_errors = 0;        ///< receives that failed, and requests that were refused
};

/// A port, as one process has used it.
struct PortStatus {
  std::string device{};              ///< its name
  std::uint32_t port = 0;            ///< counted from 1
  PortState state = PortState::nop;  ///< a fault rule can hold it down
  std::uint32_t lid = 0;             ///< on InfiniBand
  Traffic traffic{};                 ///< of all of the process's QPs, past ones too
};

/// A QP. The queues that it uses are named by their handles, and 0 stands for none.
struct QpStatus {
  std::uint32_t number = 0;             ///< as `QueuePair::number` has it
  QpType type = QpType::rc;             ///< its transport
  QpState state = QpState::reset;       ///< at this moment
  std::string device{};                 ///< its name
  std::uint32_t port = 0;               ///< 0 until it is given one
  std::uint32_t peer_number = 0;        ///< 0 unless it is connected
  std::string peer_address{};           ///< the IP address or GID that it sends to, if any
  std::uint32_t peer_lid = 0;           ///< on InfiniBand
  std::uint32_t send_capacity = 0;      ///< `max_send_wr`
  std::uint32_t sends_outstanding = 0;  ///< posted, and not complete
  std::uint32_t send_slots_in_use = 0;  ///< those, and the sends whose completion has not been polled
  std::uint32_t receive_capacity = 0;   ///< `max_recv_wr`
  std::uint32_t receives_posted = 0;    ///< and not yet filled
  std::uint32_t send_cq = 0;            ///< a handle
  std::uint32_t receive_cq = 0;         ///< a handle
  std::uint32_t srq = 0;                ///< a handle
  std::optional<Status> failure{};      ///< of its first failed request; the rest are only flushed
  std::optional<EventType> event{};     ///< the latest that reported an error
  Traffic traffic{};                    ///< since it was made or reset
};

/// A CQ or an SRQ.
struct QueueStatus {
  std::uint32_t handle = 0;    ///< unique in its process
  std::string device{};        ///< its name
  std::uint32_t capacity = 0;  ///< in entries
  std::uint32_t entries = 0;   ///< completions that have not been polled, or receives that are posted
  std::uint32_t number = 0;    ///< of an XRC SRQ
  bool is_armed = false;       ///< of a CQ
  bool has_overrun = false;    ///< of a CQ
};

/// A memory region.
struct RegionStatus {
  std::uint32_t key = 0;         ///< both the local and the remote one
  std::uint64_t iova = 0;        ///< the address that requests give for its first byte
  std::uint64_t length = 0;      ///< in bytes
  Access access = Access::none;  ///< its rights
};

/// An id of the connection manager that listens.
struct ListenerStatus {
  std::string address{};     ///< an IP address, which may be a wildcard
  std::uint32_t port = 0;    ///< its number
  std::string port_space{};  ///< "tcp", "udp", "ipoib" or "infiniband"
};

/// A fault rule in force.
struct RuleStatus {
  std::string rule{};      ///< as it was given
  std::uint64_t hits = 0;  ///< how often it has struck
};

#define VERBSMITH_ANSWER_MEMBERS(X) \
  X(current, 0)                     \
  X(snapshot, 1)                    \
  X(none, 2)                        \
  X(unreadable, 3)
/// How much can be told of a process. `current`: it has answered. `snapshot`: it has not, so this is what it
/// left after its latest change. `none`: it has not, and only its pid is known. `unreadable`: it runs another
/// version, or sends garbage.
VERBSMITH_ENUM(Answer, VERBSMITH_ANSWER_MEMBERS)

/// A process on the fabric. All of its text comes from that process, and may hold any bytes.
struct Process {
  Answer answer = Answer::none;          ///< a process that is stopped cannot answer
  std::chrono::nanoseconds time{};       ///< of the steady clock, when all this was so
  bool is_complete = false;              ///< false if a snapshot has left objects out
  std::uint32_t slot = 0;                ///< unique on the fabric; the upper ten bits of its QP numbers
  int pid = 0;                           ///< in our PID namespace if it is visible there, or else in its own
  std::uint32_t user = 0;                ///< its effective user id
  std::string command{};                 ///< the name that it was started by
  std::uint32_t host = 0;                ///< the same for the processes of one host
  std::vector<std::string> addresses{};  ///< the IP addresses of its host, without loopback
  std::vector<std::pair<std::string, std::string>> partitions{};  ///< those of the fabric that it knows of
  std::vector<RuleStatus> rules{};                                ///< its own
  std::vector<PortStatus> ports{};                                ///< of all its devices
  std::vector<ListenerStatus> listeners{};                        ///< of the connection manager
  std::vector<QpStatus> qps{};                                    ///< of all its devices
  std::vector<QueueStatus> cqs{};                                 ///< of all its devices
  std::vector<QueueStatus> srqs{};                                ///< of all its devices
  std::vector<RegionStatus> regions{};                            ///< of all its devices
};

/// Asks every process of the fabric, and waits a second for one that does not answer. They are sorted by
/// host.
/// Throws: the errno of a setting that is bad, such as ENOENT for a fabric's folder that is missing.
[[nodiscard]] std::vector<Process> processes();

/// What `verbsmith ps --json` prints, in one line if `indent` is negative.
/// Throws: nothing.
[[nodiscard]] std::string to_json(std::span<const Process> processes, int indent = 2);

/// What has come of a change. It is in force in each process that has answered.
struct Outcome {
  std::size_t processes = 0;     ///< that have answered
  std::size_t changes = 0;       ///< rules or partitions that were added or lifted, over all of those
  std::vector<int> unreached{};  ///< the pids of the others; one that is stopped follows when it goes on
  std::string absent_host{};     ///< a side of a partition that has no process at present
};

/// Lets nothing pass between two hosts, each named by an IP address. It holds for later processes too, until
/// it is healed or the fabric has no process left. With `in_advance`, neither host need have a process yet,
/// if some other process is there to keep the partition.
/// Throws: EINVAL for a bad address, or for two of one host. ENXIO if neither host has a process.
Outcome partition(std::string_view one, std::string_view other, bool in_advance = false);
/// Ends all partitions.
/// Throws: as `processes`.
Outcome heal();
/// Ends one of them.
/// Throws: EINVAL for a bad address, and ENOENT if there is no such partition.
Outcome heal(std::string_view one, std::string_view other);

/// Chooses running processes. A member that is left as it is does not narrow the choice.
struct Target {
  std::string host{};  ///< an IP address
  int pid = 0;         ///< as `Process::pid` has it
};

/// Puts fault rules in force in the processes that are running now.
/// Throws: EINVAL for a bad rule, or for more than 4,096 bytes of them. ENXIO if no process is chosen. What a
/// process refuses them with.
Outcome add_faults(const Target& target, std::string_view rules, std::uint64_t seed = 0);
/// Lifts the rules that were given in the same words, by any route; or with no `rules`, all.
/// Throws: EINVAL for a bad rule, ENXIO if no process is chosen, and ENOENT if none has any of the `rules`.
Outcome lift_faults(const Target& target, std::string_view rules = {});

}  // namespace verbsmith::cluster

// What the handles CmChannel and CmId refer to.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <unordered_map>

#include "driver/driver.hpp"
#include "support/fork.hpp"
#include "support/race_detector.hpp"
#include "verbs/failure.hpp"
#include "verbs/mutex.hpp"
#include "verbsmith/cm/channel.hpp"
#include "verbsmith/poll_state.hpp"

namespace verbsmith::detail {

using support::ProcessMark;

/// librdmacm moves QPs through their states, for which some providers take the lock of a CQ.
inline const driver::Cm& cm() {
  release_cq_lock();
  chosen_driver();  // which throws Error where `get` would throw a bare system_error
  return driver::get().cm;
}

/// Throws for a call of librdmacm that has just failed. `hint` serves if the driver has no explanation.
[[noreturn]] void throw_cm_failure(int code, std::string_view action, std::string_view hint = {});

inline void check_cm(int result, std::string_view action) {
  if (result != 0) throw_cm_failure(errno, action);
}

/// Why `event` is a failure, or "". `detail` is what the driver said about it.
std::string describe_failure(const rdma_cm_event& event, std::string detail);

/// How many bytes of private data InfiniBand's and RoCE's messages hold.
struct PrivateRoom {
  const char* message;
  std::size_t connected;
  std::size_t datagram;
};
constexpr PrivateRoom request_room{"a request", 56, 180};
constexpr PrivateRoom acceptance_room{"an acceptance", 196, 136};
constexpr PrivateRoom rejection_room{"a rejection", 148, 136};

inline bool is_iwarp(const rdma_cm_id& id) noexcept {
  return id.verbs != nullptr && id.verbs->device->transport_type == IBV_TRANSPORT_IWARP;
}

/// The one handle of a context of librdmacm, and the PD that its ids share.
class SharedDevice {
 public:
  explicit SharedDevice(Context handle) noexcept : context(std::move(handle)) {}
  ProtectionDomain pd();

  const Context context;

 private:
  std::mutex mutex_;
  ProtectionDomain pd_;
};

/// `native` must be in use by an id. Throws ENODEV if its device has gone.
std::shared_ptr<SharedDevice> shared_device(ibv_context* native);

/// The process that first used librdmacm, which opens its contexts once. Call it before any such use.
const ProcessMark& librdmacm_start();

class ChannelState : public std::enable_shared_from_this<ChannelState> {
 public:
  ChannelState();
  ChannelState(const ChannelState&) = delete;
  ChannelState& operator=(const ChannelState&) = delete;
  ~ChannelState();

  /// Takes and acknowledges an event, and lets its id know.
  std::optional<CmEvent> poll();
  /// The state for an id that is on this channel.
  std::shared_ptr<IdState> enrol(rdma_cm_id* id, bool synchronous);

  rdma_event_channel* const native;
  /// Guards `ids`, and each id's `native->qp`, which librdmacm uses while it hands out an event.
  Uninterrupted<std::recursive_mutex> mutex;
  std::unordered_map<const rdma_cm_id*, std::weak_ptr<IdState>> ids;
};

class IdState {
 public:
  using Mutex = Pausing<std::recursive_mutex>;
  using Lock = std::unique_lock<Mutex>;
  /// Sleeps until the descriptor is readable and returns true, or returns false for a reason of its own.
  using Sleep = std::function<bool(int descriptor)>;

  IdState(rdma_cm_id* id, std::shared_ptr<ChannelState> events, bool is_synchronous) noexcept
      : native(id), channel(std::move(events)), synchronous(is_synchronous) {}
  IdState(const IdState&) = delete;
  IdState& operator=(const IdState&) = delete;
  ~IdState();

  static IdState& of(const CmId& id) { return id.state(); }

  /// Brings the state up to date with one of the id's events.
  void note(const CmEvent& event);
  void note_request(IdState& listener, const CmEvent& request);
  void move_to(std::shared_ptr<ChannelState> target, bool make_synchronous);
  /// The device of the id, or of a wildcard listener's first request. Throws EINVAL if there is none.
  SharedDevice& device();
  /// For a listener that has had `address_change`. If it throws, the id has ended.
  void listen_anew();
  /// For a synchronous listener. One that `follows_address` answers `address_change` with `listen_anew`.
  CmId next_request(const Wait& wait, bool follows_address);
  void shorten_rnr_delay() const noexcept;
  /// Whether this is the id of an unanswered request whose sender has given up, which also ends the id.
  /// `code` is the errno of a call on it that has just failed.
  bool find_withdrawn(int code = 0);
  void throw_if_withdrawn(int code = 0);
  /// A forked child would wait in vain: the id's events and completions go to its parent.
  void throw_if_inherited() const;

  // own_route.cpp. The caller of the first three holds `mutex`.
  [[nodiscard]] bool hides_qp() const noexcept { return qp && native->qp == nullptr; }
  void make_qp_ready(std::uint8_t responder_resources, std::uint8_t initiator_depth);
  void show_qp();
  /// Does to a hidden QP what librdmacm would have, and makes the event say so.
  void follow_answer(CmEvent& event);

  /// One round of a synchronous id's wait, which any number of threads may be in. If the channel became
  /// readable, an event has been noted and put in `inbox` when it returns.
  void watch(Lock& lock, const Sleep& sleep);
  /// Takes the events that are there, unless a waiting thread is about to.
  void refresh();
  /// The next event of a synchronous id.
  CmEvent next_event(Lock& lock, const Wait& wait, std::string_view what);

  /// Only `listen_anew` changes it, under `mutex`.
  rdma_cm_id* native;
  std::shared_ptr<ChannelState> channel;
  bool synchronous;

  /// Guards all that follows. Taken before the channel's.
  Mutex mutex;
  std::shared_ptr<SharedDevice> known_device;
  ProtectionDomain pd;
  QueuePair qp;
  struct RouteChanges {
    std::optional<int> traffic_class;
    std::optional<int> service_level;
  };
  /// Set before the QP is made, or never.
  std::optional<RouteChanges> route_changes;
  CmEvent peer_event;
  std::deque<CmEvent> inbox;
  /// What a synchronous call that has not come to its end waits for.
  std::optional<CmEventType> awaited;
  /// What `listen_anew` repeats: the options by level and name, and the backlog.
  std::map<std::pair<int, int>, std::vector<std::byte>> options;
  int backlog = 0;
  bool has_own_ece = false;
  bool passive = false;
  bool answered = false;
  bool listening = false;
  bool established = false;
  bool ended = false;
  bool removed = false;
  bool disconnect_called = false;
  bool peer_retries_for_ever = false;

 private:
  bool take_event();
  void stop_watching(Lock& lock, bool readable);

  ProcessMark mark_;
  std::condition_variable_any round_over_;
  unsigned watchers_ = 0;
  unsigned round_ = 0;
  bool readable_ = false;
};

}  // namespace verbsmith::detail

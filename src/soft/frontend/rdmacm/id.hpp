// The state behind an `rdma_cm_id`. All of it is guarded by the manager's lock.
#pragma once

#include <rdma/rdma_cma.h>

#include <list>
#include <memory>
#include <optional>
#include <unordered_map>

#include "soft/engine/cm/handshake.hpp"
#include "soft/frontend/rdmacm/channel.hpp"
#include "soft/frontend/rdmacm/cuts.hpp"
#include "soft/frontend/rdmacm/devices.hpp"
#include "soft/frontend/rdmacm/ports.hpp"

namespace verbsmith::soft::cm {

struct Membership {
  Address group;
  ibv_gid gid{};
  std::uint16_t lid = 0;
  bool send_only = false;
  bool attached = false;
};

struct Id final : rdma_cm_id, Handshake::Host {
  Id(std::shared_ptr<Channel> events, rdma_port_space space, ibv_qp_type type);
  Id(const Id&) = delete;
  Id& operator=(const Id&) = delete;
  ~Id();

  /// Refuses null, an id that was inherited over fork, and one whose device is gone.
  static Id& of(rdma_cm_id* handle);

  [[nodiscard]] State state() const { return handshake.state(); }
  [[nodiscard]] bool inherited() const { return epoch != fork_epoch(); }
  [[nodiscard]] bool is_datagram() const { return qp_type == IBV_QPT_UD; }
  /// Refuses unless the id is in one of the states.
  void require(std::initializer_list<State> allowed, const char* action) const;
  /// Refuses an id that has no device yet.
  [[nodiscard]] Device& device() const;

  void set_source(const Address& address);
  void set_destination(const Address& address, const Attachment& attachment);
  void attach(const Attachment& attachment);
  void fill_path();
  [[nodiscard]] ibv_ah_attr path_to_peer() const {
    return path_from(local, remote.gid, remote.port.lid, path.traffic_class);
  }

  [[nodiscard]] Way way() const { return {local, destination.gid(), remote.host}; }

  /// Queues an event. The caller may fill it in for as long as it holds the lock.
  Event& post(int type, int status = 0);
  /// Fills in the peer's terms, as this side sees them.
  void describe_peer(Event& event) const;

  Dialing dial() override;
  void send(const Message& message) noexcept override;
  void hang_up() noexcept override;
  void set_alarm(Time delay) override;
  void report(const Handshake::Report& report) override;

  std::shared_ptr<Channel> queue;
  /// Used when memory has run out, so that the application does not wait for an event that was lost.
  Channel::Events spare_events;
  bool synchronous = false;
  unsigned epoch = fork_epoch();
  unsigned unacknowledged = 0;
  Handshake handshake;

  Address source;
  Address destination;
  Attachment local;
  Attachment remote;
  ibv_sa_path_rec path{};
  Claim port_claim;
  Claim listener_claim;

  std::uint8_t tos = 0;
  std::optional<std::uint8_t> ack_timeout;
  bool reuse_address = false;
  bool ipv6_only = false;

  /// To the peer, or for a listener the one that requests arrive at.
  Descriptor socket;
  int watched_as = -1;  ///< the number under which the manager watches the socket
  std::optional<Time> alarm;
  Cut cut;
  bool peer_has_other_version = false;

  /// How often the peer's disconnect has been put off for completions that were not polled.
  unsigned postponements = 0;

  /// A listener owns the ids of requests until the application takes their events.
  std::unordered_map<Id*, std::unique_ptr<Id>> requests;
  Id* listener = nullptr;
  std::size_t backlog = 0;
  /// What `rdma_create_ep` leaves for `rdma_get_request`.
  std::optional<ibv_qp_init_attr> request_qp;

  std::list<Membership> memberships;

  using Addresses = std::unique_ptr<rdma_addrinfo, void (*)(rdma_addrinfo*)>;
  /// What `rdma_resolve_addrinfo` leaves for `rdma_query_addrinfo`.
  Addresses resolved{nullptr, nullptr};
};

}  // namespace verbsmith::soft::cm

// The engine's side of the fabric. A transport asks the Router for the Path to a QP number, and sends on it.
// What lies behind (this engine, shared memory, a simulated network, a layer that injects faults) it never
// learns.
#pragma once

#include <array>

#include "soft/intrusive_list.hpp"
#include "soft/wire/packet.hpp"

namespace verbsmith::soft {

class Requester;

/// The payload of a single-copy transfer, which still lies in its sender's memory.
class RemotePayload {
 public:
  /// Copies a part of Packet::payload, its last `ordered_tail` bytes after the others. False if it is lost.
  virtual bool copy(std::byte* to, Bytes from) noexcept = 0;

  /// True once a copy has failed: the sender has revoked the memory, or it cannot be read.
  [[nodiscard]] virtual bool is_lost() const noexcept = 0;

 protected:
  ~RemotePayload() = default;
};

/// An arriving packet. The header is a private copy. The peer may still be able to change the payload, so
/// copy what is to be parsed.
struct Packet {
  [[nodiscard]] bool is_lost() const noexcept { return remote != nullptr && remote->is_lost(); }

  const Header& header;
  Bytes payload;
  RemotePayload* remote = nullptr;  ///< if set, only this can read the payload
  /// True if no `transmit` is under way, and the packet is not part of a burst that one ACK could cover.
  bool allows_immediate_ack = false;
};

/// Something with packets to send, which may have to wait for room.
class Sender {
 public:
  /// Sends all that can be sent now.
  virtual void transmit() noexcept = 0;

  ListHook<Sender> transmit_hook{this};  ///< in a scheduler's queue, or in a path's while it waits

 protected:
  ~Sender() = default;
};

/// The way to the QPs of one engine. To send a packet: `admit`, optionally `reserve`, then `commit`. A path
/// may lose, repeat, delay or reorder packets; the reliable transport recovers.
class Path {
 public:
  /// The path on which to commit the packet: this one, or one that drops it. Null if there is no room, and
  /// the path then calls the sender's `transmit` when there is.
  [[nodiscard]] virtual Path* admit(Sender& /*sender*/, const Header& /*header*/) noexcept { return this; }

  /// Where to gather the payload so that `commit` need not copy it. Null if any memory does as well.
  [[nodiscard]] virtual std::byte* reserve(const Header& /*header*/) noexcept { return nullptr; }

  /// Sends `header.length` bytes. Within one engine the receiver runs before this returns, so the sender's
  /// state must be up to date.
  virtual void commit(const Header& header, const std::byte* payload) noexcept = 0;

  /// Sends a packet that cannot wait for `admit`, such as a NAK.
  virtual void post(const Header& header, const std::byte* payload) noexcept { commit(header, payload); }

  /// Sends an ACK, which the path may delay so as to piggyback it, or replace by a later one. It delays only
  /// briefly if the ACK `is_awaited`.
  virtual void acknowledge(const Header& ack, bool /*is_awaited*/) noexcept { post(ack, nullptr); }

  /// Makes what was committed visible to the peer. A path that needs this queues itself with the scheduler.
  virtual void flush() noexcept {}

  /// How much of the message at `next` could go as a single-copy transfer, or 0. `available` of its bytes lie
  /// in one piece, and `rest` remain.
  [[nodiscard]] virtual std::uint32_t single_copy_size(const Header& /*next*/, std::uint32_t /*available*/,
                                                       std::uint32_t /*rest*/) noexcept {
    return 0;
  }

  /// Like `commit`, but the receiver reads the payload later, from the region `key`.
  virtual void commit_single_copy(const Header& header, const std::byte* payload,
                                  std::uint32_t /*key*/) noexcept {
    commit(header, payload);
  }

  /// Takes back the unread single-copy payloads that serve the requests of a QP.
  virtual void revoke_single_copies(std::uint32_t /*requester*/) noexcept {}

  /// A mark just behind the latest packet, for `is_peer_behind`.
  [[nodiscard]] virtual std::uint32_t position() const noexcept { return 0; }

  /// True if the peer has yet to read the packets before `position`, or has had no room for its responses. It
  /// has then lost nothing, so a requester need not time out.
  [[nodiscard]] virtual bool is_peer_behind(std::uint32_t /*destination*/, std::uint32_t /*position*/,
                                            bool /*awaits_responses*/) const noexcept {
    return false;
  }

  /// False if it drops every packet, as the path to an engine that is gone or not yet connected does.
  [[nodiscard]] virtual bool has_peer() const noexcept { return true; }

  /// Calls Requester::send_fast with this path. An override passes its concrete type, so that the fast path
  /// makes one virtual call for a whole post.
  virtual void send_fast(Requester& requester) noexcept;

  ListHook<Path> flush_hook{this};

 protected:
  ~Path() = default;
};

/// The size for Path::single_copy_size, where the path has no objection.
constexpr std::uint32_t usual_single_copy_size(std::uint32_t available, std::uint32_t rest) noexcept {
  const std::uint32_t size = available < max_single_copy ? available : max_single_copy;
  if (size < min_single_copy) return 0;
  return size == rest ? size : size - size % max_fragment;
}

/// The path to a QP that no engine has.
class DroppingPath final : public Path {
 public:
  void commit(const Header& /*header*/, const std::byte* /*payload*/) noexcept override {}
  [[nodiscard]] bool has_peer() const noexcept override { return false; }
};

/// Finds paths. One that it returns is good until the engine's lock is released.
class Router {
 public:
  /// Connects if need be. A failure gives a path that drops.
  [[nodiscard]] Path& path_to(std::uint32_t number) noexcept {
    Path* path = paths_[slot_of(number)];
    return path != nullptr ? *path : find_path(number, true);
  }

  /// Null if the path would have to be found.
  [[nodiscard]] Path* cached_path_to(std::uint32_t number) const noexcept { return paths_[slot_of(number)]; }

  /// As `path_to`, without connecting.
  [[nodiscard]] Path& existing_path_to(std::uint32_t number) noexcept {
    Path* path = paths_[slot_of(number)];
    return path != nullptr ? *path : find_path(number, false);
  }

 protected:
  ~Router() = default;

  /// Called for a slot that has no entry in `paths_`.
  virtual Path& find_path(std::uint32_t number, bool may_connect) noexcept = 0;

  std::array<Path*, slot_count> paths_{};
};

}  // namespace verbsmith::soft

// A connection that carries messages of any size, and reads, writes and atomics.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>

#include "verbsmith/cm/id.hpp"
#include "verbsmith/cm/operation.hpp"

namespace verbsmith {

struct PeerOptions {
  /// By default one that all connections on the device share.
  ProtectionDomain pd{};
  /// The local address of an outgoing connection. By default the route decides.
  SocketAddress source{};
  /// Bytes on their way in each direction, from 4 KiB to 1 GiB. A connection registers twice as many.
  std::size_t buffer_size = std::size_t{128} << 10;
  /// The longest message that the peer may send.
  std::uint64_t max_message_size = std::uint64_t{1} << 30;
};

/// The other end of a connection made by `connect` and `listen`. Copies refer to the same connection, which
/// any number of threads may use at once. It is closed with the last of them.
///
/// Once it has ended, and `recv` has returned all that came before, each call throws why: EPIPE if the peer
/// closed it, ECONNRESET if the peer died, ECONNABORTED if this side closed it, EPROTO if the peer sent
/// garbage, or the CompletionError of a request that failed.
class Peer {
 public:
  /// How long closing waits by default for the peer's device to confirm what was sent.
  static constexpr std::chrono::seconds linger{5};

  Peer() noexcept = default;
  explicit Peer(std::shared_ptr<detail::PeerState> state) noexcept : state_(std::move(state)) {}

  /// Returns once `message` has been copied out. If it throws, the peer gets no part of it.
  void send(const ConstBuffer& message, const Wait& wait = {}) const { start_send(message).wait(wait); }
  // NOLINTBEGIN(modernize-use-nodiscard): returning at all may be the result
  Message recv(const Wait& wait = {}) const { return start_recv().wait(wait).take(); }
  /// The same, but empty once either side has closed the connection.
  std::optional<Message> next_message(const Wait& wait = {}) const;

  /// Both return once all bytes are in place. `remote` may be longer than the buffer. A region of `pd()` is
  /// used as it is; other memory is copied through the connection's own.
  void write(const ConstBuffer& source, const RemoteSlice& remote, const Wait& wait = {}) const {
    start_write(source, remote).wait(wait);
  }
  void read_into(const MutableBuffer& target, const RemoteSlice& remote, const Wait& wait = {}) const {
    start_read_into(target, remote).wait(wait);
  }
  /// All of `remote`, up to `max_message_size`.
  [[nodiscard]] Message read(const RemoteSlice& remote, const Wait& wait = {}) const {
    return start_read(remote).wait(wait).take();
  }
  /// Atomics work on the first 8 bytes of `remote`, which must be aligned, and return the value they found.
  std::uint64_t fetch_add(const RemoteSlice& remote, std::uint64_t addend, const Wait& wait = {}) const {
    return start_fetch_add(remote, addend).wait(wait).previous();
  }
  std::uint64_t compare_swap(const RemoteSlice& remote, std::uint64_t expected, std::uint64_t desired,
                             const Wait& wait = {}) const {
    return start_compare_swap(remote, expected, desired).wait(wait).previous();
  }
  // NOLINTEND(modernize-use-nodiscard)

  /// Lets the peer reach `memory` until `withdraw` or `close`. It must last that long, as `keep_alive` does.
  [[nodiscard]] RemoteSlice expose(const MutableBuffer& memory, Parents keep_alive = {}) const;
  [[nodiscard]] RemoteSlice expose_read_only(const ConstBuffer& memory, Parents keep_alive = {}) const;
  /// A temporary container would be freed while the peer can read it.
  template <detail::PlainRange Range>
    requires(!std::ranges::borrowed_range<Range>)
  RemoteSlice expose_read_only(Range&& memory, Parents keep_alive = {}) const = delete;
  void withdraw(const RemoteSlice& remote) const;

  /// Ends the calls that wait, on any copy, delivers what has been sent, and disconnects. If the wait ends
  /// first, it disconnects and throws. Harmless when repeated.
  void close(const Wait& wait = linger) const;

  /// Begins to connect, and returns at once. `start_connect` tells when that is done.
  [[nodiscard]] static Peer dial(const SocketAddress& server, const PeerOptions& options = {});
  Operation start_connect() const;
  Operation start_send(const ConstBuffer& message) const;
  Operation start_recv() const;
  Operation start_write(const ConstBuffer& source, const RemoteSlice& remote) const;
  Operation start_read_into(const MutableBuffer& target, const RemoteSlice& remote) const;
  Operation start_read(const RemoteSlice& remote) const;
  Operation start_fetch_add(const RemoteSlice& remote, std::uint64_t addend) const;
  Operation start_compare_swap(const RemoteSlice& remote, std::uint64_t expected,
                               std::uint64_t desired) const;
  Operation start_close() const;
  /// Readable when an operation whose `poll` was false should be polled again.
  [[nodiscard]] int progress_fd() const;

  /// Readable while a message waits or the connection has ended, but also when it only has work to do:
  /// follow it with a `recv` that does not wait.
  [[nodiscard]] int fd() const;
  /// Why the connection has been seen to end, in words; or empty.
  [[nodiscard]] std::string failure() const;

  explicit operator bool() const noexcept { return state_ != nullptr; }
  friend bool operator==(const Peer&, const Peer&) noexcept = default;
  /// The connection takes the id's events, the QP's receives and the entries of its CQs for itself.
  [[nodiscard]] const CmId& id() const;
  [[nodiscard]] Context context() const { return id().context(); }
  [[nodiscard]] ProtectionDomain pd() const { return id().pd(); }
  [[nodiscard]] const QueuePair& qp() const { return id().qp(); }
  [[nodiscard]] SocketAddress local_address() const { return id().local_address(); }
  [[nodiscard]] SocketAddress peer_address() const { return id().peer_address(); }

 private:
  [[nodiscard]] detail::PeerState& state() const;
  Operation start(detail::Task task) const;

  std::shared_ptr<detail::PeerState> state_;
};

/// Returns once the server has accepted. Throws Rejected if it refuses or nobody listens.
[[nodiscard]] Peer connect(std::string_view host, std::uint16_t port, const Wait& wait = {});
[[nodiscard]] Peer connect(std::string_view host, std::uint16_t port, const PeerOptions& options,
                           const Wait& wait = {});

}  // namespace verbsmith

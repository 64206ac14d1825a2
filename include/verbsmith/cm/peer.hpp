// A connection that carries messages of any size, and reads, writes and atomics.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "verbsmith/cm/column.hpp"
#include "verbsmith/cm/id.hpp"
#include "verbsmith/cm/operation.hpp"

namespace verbsmith {

/// For `connect`, `listen` and `Peer::dial`.
struct PeerOptions {
  /// By default one that all connections on the device share.
  ProtectionDomain pd{};
  /// The local address of an outgoing connection. By default the route decides.
  SocketAddress source{};
  /// Bytes on their way in each direction, from 4 KiB to 1 GiB. A connection registers twice as many.
  std::size_t buffer_size = std::size_t{128} << 10;
  /// The longest message that the peer may send.
  std::uint64_t max_message_size = std::uint64_t{1} << 30;
  /// The name of the device to use. A listener at a wildcard turns away the requests that come to another. By
  /// default the address decides.
  std::string device{};
  /// Of the packets that this side sends, 0 to 255. On RoCE it is the IP header's DSCP times 4, plus its ECN
  /// bits. By default a client has its host's, and a server its client's.
  std::optional<int> traffic_class{};
  /// Of the packets that this side sends: 0 to 15, or on RoCE 0 to 7. By default the client's route decides.
  std::optional<int> service_level{};
  /// This side waits 4.096 microseconds times 2 to this power for an acknowledgement: 1 to 31, or 0 for ever.
  /// By default the client's route decides, or on RoCE its own value.
  std::optional<int> ack_timeout{};
};

/// All or part of a dma-buf, such as a GPU's memory. The descriptor stays the caller's, who may close it once
/// the memory is registered.
struct DmaBuf {
  int descriptor = -1;       ///< as its exporter gave it
  std::uint64_t offset = 0;  ///< where the part begins, in bytes
  /// By default all from `offset` on.
  std::optional<std::size_t> size{};
};

/// A row of `Peer::write_many`: all of `buffer` goes to the start of `remote`.
struct WritePair {
  ConstBuffer buffer{};  ///< the source
  RemoteSlice remote{};  ///< at least as long
};

/// A row of `Peer::read_many`: all of `buffer` is filled from the start of `remote`.
struct ReadPair {
  MutableBuffer buffer{};  ///< the target
  RemoteSlice remote{};    ///< at least as long
};

/// A message that follows a transfer, or `{}` for none.
using Notice = std::optional<ConstBuffer>;

#define VERBSMITH_IF_TOO_LONG_MEMBERS(X) X(fail, 0) X(allocate, 1)
/// What `Peer::start_recv_into` does with a message that does not fit: it fails with EMSGSIZE, and the
/// message waits for the next call; or it allocates, as `start_recv` does.
VERBSMITH_ENUM(IfTooLong, VERBSMITH_IF_TOO_LONG_MEMBERS)

/// The other end of a connection made by `connect` and `listen`. Copies refer to the same connection, which
/// is closed with the last of them. A forked child cannot use it, and gets EINVAL. Once it has ended, and
/// `recv` has returned all that came before, each transfer throws why: EPIPE if the peer closed it,
/// ECONNRESET if the peer died, ECONNABORTED if this side closed it, EPROTO if the peer sent garbage, or the
/// CompletionError of a request that failed.
/// Throws: EBADF if the handle is empty.
/// Threads: any.
/// Man: none.
class Peer {
 public:
  /// How long closing waits by default for the peer's device to confirm what was sent.
  static constexpr std::chrono::seconds linger{5};

  Peer() noexcept = default;
  explicit Peer(std::shared_ptr<detail::PeerState> state) noexcept : state_(std::move(state)) {}

  /// Sends one message, and returns once it has been copied out. If it throws, the peer gets no part of it.
  /// Throws: EMSGSIZE if it exceeds the peer's `max_message_size`. EINVAL for a region that the CPU cannot
  /// reach. Why the connection ended. ETIMEDOUT or ECANCELED if `wait` ends first.
  void send(const ConstBuffer& message, const Wait& wait = {}) const { start_send(message).wait(wait); }
  /// The next message. A wait that ends first loses none.
  /// Throws: why the connection ended. ETIMEDOUT or ECANCELED if `wait` ends first.
  // NOLINTBEGIN(modernize-use-nodiscard): returning at all may be the result
  Message recv(const Wait& wait = {}) const { return start_recv().wait(wait).take(); }
  /// Like `recv`, but empty once either side has closed the connection.
  /// Throws: why the connection ended, if it was not closed. ETIMEDOUT or ECANCELED if `wait` ends first.
  std::optional<Message> next_message(const Wait& wait = {}) const;

  /// Puts the next message at the start of `target`, which saves a copy, and gives its length. A wait that
  /// ends first loses none. The rest of `target` may change, and so may all of it if this throws.
  /// Throws: EMSGSIZE if it does not fit, and then it waits for the next call. EINVAL for a region that the
  /// CPU cannot reach. What `recv` throws.
  std::size_t recv_into(const MutableBuffer& target, const Wait& wait = {}) const {
    return start_recv_into(target).wait(wait).take_size();
  }

  /// An RDMA write to the start of `remote`, which returns once all bytes are in place. A region of `pd()`,
  /// and memory that this connection has registered, is used as it is; other memory is copied through the
  /// connection's own.
  /// Throws: ERANGE if `remote` is too short. Why the connection ended. ETIMEDOUT or ECANCELED if `wait` ends
  /// first.
  void write(const ConstBuffer& source, const RemoteSlice& remote, const Wait& wait = {}) const {
    start_write(source, remote).wait(wait);
  }
  /// An RDMA read that fills `target` from the start of `remote`. It uses memory as `write` does.
  /// Throws: ERANGE if `remote` is too short. EINVAL for a region without `Access::local_write`. EOPNOTSUPP
  /// if the device cannot read. Why the connection ended. ETIMEDOUT or ECANCELED if `wait` ends first.
  void read_into(const MutableBuffer& target, const RemoteSlice& remote, const Wait& wait = {}) const {
    start_read_into(target, remote).wait(wait);
  }
  /// An RDMA read of all of `remote`.
  /// Throws: EMSGSIZE if it exceeds this side's `max_message_size`. EOPNOTSUPP if the device cannot read. Why
  /// the connection ended. ETIMEDOUT or ECANCELED if `wait` ends first.
  [[nodiscard]] Message read(const RemoteSlice& remote, const Wait& wait = {}) const {
    return start_read(remote).wait(wait).take();
  }
  /// Adds to the first 8 bytes of `remote` atomically, and returns the value that it found.
  /// Throws: ERANGE if `remote` is too short. EINVAL if it is not aligned. EOPNOTSUPP if the device has no
  /// atomics. Why the connection ended. ETIMEDOUT or ECANCELED if `wait` ends first.
  std::uint64_t fetch_add(const RemoteSlice& remote, std::uint64_t addend, const Wait& wait = {}) const {
    return start_fetch_add(remote, addend).wait(wait).previous();
  }
  /// Stores `desired` atomically if the first 8 bytes of `remote` hold `expected`, and returns the value that
  /// it found.
  /// Throws: what `fetch_add` throws.
  std::uint64_t compare_swap(const RemoteSlice& remote, std::uint64_t expected, std::uint64_t desired,
                             const Wait& wait = {}) const {
    return start_compare_swap(remote, expected, desired).wait(wait).previous();
  }
  // NOLINTEND(modernize-use-nodiscard)

  /// For each row, writes `lengths` bytes from `local_offsets` in `source` to `remote_offsets` in `remote`.
  /// It uses memory as `write` does, and the rows have no order. Once all are in place it sends `notice`, and
  /// returns. If it throws, the peer gets no notice.
  /// Throws: ERANGE for a row that is out of range, EINVAL for columns of unequal length, or what `send`
  /// would for the notice, each before anything moves. Why the connection ended. ETIMEDOUT or ECANCELED if
  /// `wait` ends first.
  void write_many(const ConstBuffer& source, const RemoteSlice& remote, const Column& local_offsets,
                  const Column& remote_offsets, const Column& lengths, const Notice& notice = {},
                  const Wait& wait = {}) const {
    start_write_many(source, remote, local_offsets, remote_offsets, lengths, notice).wait(wait);
  }
  /// The same for rows that each have a buffer of their own, such as a model's weights.
  /// Throws: what the other form throws.
  void write_many(std::vector<WritePair> pairs, const Notice& notice = {}, const Wait& wait = {}) const {
    start_write_many(std::move(pairs), notice).wait(wait);
  }
  /// Like `write_many`, but it fills the rows of `target`. The notice tells the peer that all have been read.
  /// Throws: what `write_many` throws. EINVAL for a region without `Access::local_write`. EOPNOTSUPP if the
  /// device cannot read.
  void read_many(const MutableBuffer& target, const RemoteSlice& remote, const Column& local_offsets,
                 const Column& remote_offsets, const Column& lengths, const Notice& notice = {},
                 const Wait& wait = {}) const {
    start_read_many(target, remote, local_offsets, remote_offsets, lengths, notice).wait(wait);
  }
  /// The same for rows that each have a buffer of their own.
  /// Throws: what the other form throws.
  void read_many(const std::vector<ReadPair>& pairs, const Notice& notice = {}, const Wait& wait = {}) const {
    start_read_many(pairs, notice).wait(wait);
  }

  /// A region over `memory`, which must outlive it, as `keep_alive` does. While the region lives, this
  /// connection's transfers use any part of that memory in place. The peer cannot reach it. The connection
  /// must be established.
  /// Throws: EINVAL for a region that the CPU cannot reach. The driver's errno if it cannot register it.
  /// Man: ibv_reg_mr(3).
  [[nodiscard]] MemoryRegion register_memory(const MutableBuffer& memory, Parents keep_alive = {}) const;
  /// Like `register_memory`, for memory that is only written or sent from.
  /// Throws: what `register_memory` throws.
  /// Man: ibv_reg_mr(3).
  [[nodiscard]] MemoryRegion register_read_only(const ConstBuffer& memory, Parents keep_alive = {}) const;
  /// A temporary container would be freed before its region.
  template <detail::PlainRange Range>
    requires(!std::ranges::borrowed_range<Range>)
  MemoryRegion register_read_only(Range&& memory, Parents keep_alive = {}) const = delete;
  /// A region over a dma-buf, for reads and writes.
  /// Throws: ERANGE unless the part has bytes, and lies within the dma-buf. EBADF for a closed descriptor.
  /// The driver's errno if it cannot register it.
  /// Man: ibv_reg_mr(3).
  [[nodiscard]] MemoryRegion register_memory(const DmaBuf& memory) const;
  /// The same for a dma-buf that is only written from.
  /// Throws: what `register_memory` throws.
  /// Man: ibv_reg_mr(3).
  [[nodiscard]] MemoryRegion register_read_only(const DmaBuf& memory) const;
  /// Treats a region that was registered with `access` as if `register_memory` had made it. So one
  /// registration can serve many connections.
  /// Throws: EINVAL unless it is of `pd()`. EBADF if it is empty.
  void add_region(const MemoryRegion& region, Access access = Access::local_write) const;

  /// Lets the peer reach `memory` until `withdraw` or `close`. It must last that long, as `keep_alive` does.
  /// The connection must be established. Send the result to the peer.
  /// Throws: EINVAL for a region that the CPU cannot reach. Why the connection ended, once this side has
  /// closed it. The driver's errno if it cannot register the memory.
  /// Man: ibv_reg_mr(3).
  [[nodiscard]] RemoteSlice expose(const MutableBuffer& memory, Parents keep_alive = {}) const;
  /// Like `expose`, but the peer may only read.
  /// Throws: what `expose` throws.
  /// Man: ibv_reg_mr(3).
  [[nodiscard]] RemoteSlice expose_read_only(const ConstBuffer& memory, Parents keep_alive = {}) const;
  /// A temporary container would be freed while the peer can read it.
  template <detail::PlainRange Range>
    requires(!std::ranges::borrowed_range<Range>)
  RemoteSlice expose_read_only(Range&& memory, Parents keep_alive = {}) const = delete;
  /// Lets the peer reach a dma-buf until `withdraw` or `close`.
  /// Throws: what `register_memory` throws. Why the connection ended, once this side has closed it.
  /// Man: ibv_reg_mr(3).
  [[nodiscard]] RemoteSlice expose(const DmaBuf& memory) const;
  /// The same, but the peer may only read.
  /// Throws: what `expose` throws.
  /// Man: ibv_reg_mr(3).
  [[nodiscard]] RemoteSlice expose_read_only(const DmaBuf& memory) const;
  /// Ends the access that `expose` gave. A later request of the peer's for that memory ends the connection.
  /// Throws: EINVAL unless `remote` is just what `expose` returned, or this side has closed the connection.
  /// Man: ibv_dereg_mr(3).
  void withdraw(const RemoteSlice& remote) const;

  /// Ends the calls that wait, on any copy, delivers what has been sent, and disconnects. If the wait ends
  /// first, it disconnects and throws. Harmless when repeated, and on an empty handle.
  /// Throws: ETIMEDOUT or ECANCELED if `wait` ends first.
  void close(const Wait& wait = linger) const;

  /// Begins to connect, and returns at once. `start_connect` tells when that is done.
  /// Throws: EINVAL for no address, or an option out of range. ENODEV if no address leads to `device`.
  /// Otherwise the driver's errno.
  /// Man: rdma_resolve_addr(3).
  [[nodiscard]] static Peer dial(const SocketAddress& server, const PeerOptions& options = {});
  /// An operation that is done once the connection is established, and fails as `connect` would.
  Operation start_connect() const;
  /// Begins `send`. The operation reports any failure.
  Operation start_send(const ConstBuffer& message) const;
  /// Begins `recv`. `Operation::take` gives the message.
  Operation start_recv() const;
  /// Begins `recv_into`. `Operation::take_size` gives the message's length.
  /// Throws: EINVAL for a region that the CPU cannot reach.
  Operation start_recv_into(const MutableBuffer& target, IfTooLong if_too_long = IfTooLong::fail) const;
  /// Begins `write_many`. The columns and the notice must stay until the operation is done or dropped.
  /// Throws: ERANGE for a row that is out of range. EINVAL for columns of unequal length.
  Operation start_write_many(const ConstBuffer& source, const RemoteSlice& remote,
                             const Column& local_offsets, const Column& remote_offsets, const Column& lengths,
                             const Notice& notice = {}) const;
  /// Begins `write_many` for pairs.
  /// Throws: ERANGE for a row whose `remote` is too short.
  Operation start_write_many(std::vector<WritePair> pairs, const Notice& notice = {}) const;
  /// Begins `read_many`. The columns and the notice must stay until the operation is done or dropped.
  /// Throws: ERANGE for a row that is out of range. EINVAL for columns of unequal length.
  Operation start_read_many(const MutableBuffer& target, const RemoteSlice& remote,
                            const Column& local_offsets, const Column& remote_offsets, const Column& lengths,
                            const Notice& notice = {}) const;
  /// Begins `read_many` for pairs.
  /// Throws: ERANGE for a row whose `remote` is too short.
  Operation start_read_many(const std::vector<ReadPair>& pairs, const Notice& notice = {}) const;
  /// Begins `write`. The operation reports any later failure.
  /// Throws: ERANGE if `remote` is too short.
  Operation start_write(const ConstBuffer& source, const RemoteSlice& remote) const;
  /// Begins `read_into`. The operation reports any later failure.
  /// Throws: ERANGE if `remote` is too short.
  Operation start_read_into(const MutableBuffer& target, const RemoteSlice& remote) const;
  /// Begins `read`. `Operation::take` gives the bytes.
  /// Throws: EMSGSIZE if `remote` exceeds this side's `max_message_size`.
  Operation start_read(const RemoteSlice& remote) const;
  /// Begins `fetch_add`. `Operation::previous` gives the value found.
  /// Throws: ERANGE if `remote` is too short. EINVAL if it is not aligned.
  Operation start_fetch_add(const RemoteSlice& remote, std::uint64_t addend) const;
  /// Begins `compare_swap`. `Operation::previous` gives the value found.
  /// Throws: ERANGE if `remote` is too short. EINVAL if it is not aligned.
  Operation start_compare_swap(const RemoteSlice& remote, std::uint64_t expected,
                               std::uint64_t desired) const;
  /// Begins `close`, which has no time limit here. Dropping the operation disconnects at once.
  Operation start_close() const;
  /// Readable when an operation whose `poll` was false should be polled again.
  [[nodiscard]] int progress_fd() const;

  /// Readable while a message waits or the connection has ended, but also when it only has work to do:
  /// follow it with a `recv` that does not wait.
  /// Throws: the errno of creating a descriptor, such as EMFILE, in the first call.
  [[nodiscard]] int fd() const;
  /// Why the connection has been seen to end, in words; or empty.
  [[nodiscard]] std::string failure() const;

  /// Whether it refers to a connection, ended or not.
  explicit operator bool() const noexcept { return state_ != nullptr; }
  /// Whether both refer to the same connection, or both are empty.
  friend bool operator==(const Peer&, const Peer&) noexcept = default;
  /// The underlying id. The connection takes the id's events, the QP's receives and the entries of its CQs
  /// for itself.
  [[nodiscard]] const CmId& id() const;
  /// The context of the connection's device.
  /// Throws: EINVAL until `dial` has resolved the address.
  [[nodiscard]] Context context() const { return id().context(); }
  /// The PD of its QP, once it is established. Reads and writes use a region of this PD without a copy.
  [[nodiscard]] ProtectionDomain pd() const { return id().pd(); }
  /// Its QP, on which no receive may be posted.
  /// Throws: EINVAL until `dial` has resolved a route.
  [[nodiscard]] const QueuePair& qp() const { return id().qp(); }
  /// This side's IP address and port.
  /// Man: rdma_get_local_addr(3).
  [[nodiscard]] SocketAddress local_address() const { return id().local_address(); }
  /// The other side's IP address and port.
  /// Man: rdma_get_peer_addr(3).
  [[nodiscard]] SocketAddress peer_address() const { return id().peer_address(); }

 private:
  [[nodiscard]] detail::PeerState& state() const;
  Operation start(detail::Task task) const;
  [[nodiscard]] MemoryRegion register_plain(const ConstBuffer& memory, Access access,
                                            Parents keep_alive) const;

  std::shared_ptr<detail::PeerState> state_;
};

/// Connects to a server that `listen` made, and returns once it has accepted. `wait` does not bound the
/// look-up of a name.
/// Throws: Rejected if it refuses or nobody listens. ENXIO if the host does not resolve. EPROTO for a server
/// of another kind. EINVAL for an option out of range. ENODEV unless the address leads through `device`.
/// ETIMEDOUT or ECANCELED if `wait` ends first. Otherwise the errno of the step that failed.
/// Threads: any.
/// Man: rdma_connect(3).
[[nodiscard]] Peer connect(std::string_view host, std::uint16_t port, const Wait& wait = {});
[[nodiscard]] Peer connect(std::string_view host, std::uint16_t port, const PeerOptions& options,
                           const Wait& wait = {});

}  // namespace verbsmith

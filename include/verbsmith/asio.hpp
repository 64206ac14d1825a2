// Peers, servers and CQs for standalone Asio, 1.22 or newer. It is not part of verbsmith.hpp.
//
// Each `async_` call takes a completion token, and completes with a std::error_code and its result, never
// from within the call. As with Asio's sockets, many calls may be pending on one object, but an io_context
// with several threads needs a strand for them. A buffer must last until its call completes.
// Threads: one at a time: the executor's, or a strand.
// Man: none.
#pragma once

#include "verbsmith/asio/jobs.hpp"

namespace verbsmith::aio {

/// A verbsmith::Peer on an executor. Copies refer to the same connection, and pending calls keep it alive. A
/// call fails with the error code that the blocking call of verbsmith::Peer would throw.
/// Throws: EBADF if the handle is empty.
class Peer {
 public:
  /// As Asio requires of an I/O object.
  using executor_type = asio::any_io_executor;

  Peer() noexcept = default;
  /// An io_context takes each connection once: copy the result, rather than making another.
  /// Throws: EBADF if `peer` is empty, and Asio's system_error if the executor refuses its descriptor.
  Peer(const executor_type& executor, const verbsmith::Peer& peer) : peer_(detail::watch(executor, peer)) {}
  explicit Peer(detail::WatchedPeer peer) noexcept : peer_(std::move(peer)) {}

  /// Whether it refers to a connection.
  explicit operator bool() const noexcept { return peer_ != nullptr; }
  /// The executor that watches the connection.
  [[nodiscard]] executor_type get_executor() const { return watched()->descriptor.get_executor(); }
  /// For the calls that never wait, such as `peer->expose(memory)` and `peer->failure()`.
  const verbsmith::Peer* operator->() const { return &watched()->handle; }
  /// The underlying peer. Its blocking calls would stall the executor.
  const verbsmith::Peer& operator*() const { return watched()->handle; }

  /// Sends one message, and completes once that has been copied out. If it is cancelled, the peer gets no
  /// part of the message.
  template <typename Token>
  auto async_send(const ConstBuffer& message, Token&& token) const {
    return run<&Operation::check>(true, std::forward<Token>(token), &Core::start_send, message);
  }
  /// Gives a Message, or `asio::error::eof` after the last. Cancelling it loses none.
  template <typename Token>
  auto async_recv(Token&& token) const {
    return detail::compose(get_executor(), detail::RecvJob(peer_), std::forward<Token>(token));
  }
  /// Puts the next message at the start of `target`, and gives its length; or `asio::error::eof` after the
  /// last. Cancelling it loses none.
  template <typename Token>
  auto async_recv_into(const MutableBuffer& target, Token&& token) const {
    return detail::compose(get_executor(), detail::RecvIntoJob(peer_, target), std::forward<Token>(token));
  }
  /// Writes many rows, and then sends `notice`, which may be `{}`. The columns must last as the buffers do.
  template <typename Token>
  auto async_write_many(const ConstBuffer& source, const RemoteSlice& remote, const Column& local_offsets,
                        const Column& remote_offsets, const Column& lengths, const Notice& notice,
                        Token&& token) const {
    return transfer(std::forward<Token>(token), [=](const Core& peer) {
      return peer.start_write_many(source, remote, local_offsets, remote_offsets, lengths, notice);
    });
  }
  /// The same for rows that each have a buffer of their own.
  template <typename Token>
  auto async_write_many(std::vector<WritePair> pairs, const Notice& notice, Token&& token) const {
    return transfer(std::forward<Token>(token), [rows = std::move(pairs), notice](const Core& peer) mutable {
      return peer.start_write_many(std::move(rows), notice);
    });
  }
  /// Reads many rows, and then sends `notice`, which may be `{}`. The columns must last as the buffers do.
  template <typename Token>
  auto async_read_many(const MutableBuffer& target, const RemoteSlice& remote, const Column& local_offsets,
                       const Column& remote_offsets, const Column& lengths, const Notice& notice,
                       Token&& token) const {
    return transfer(std::forward<Token>(token), [=](const Core& peer) {
      return peer.start_read_many(target, remote, local_offsets, remote_offsets, lengths, notice);
    });
  }
  /// The same for rows that each have a buffer of their own.
  template <typename Token>
  auto async_read_many(std::vector<ReadPair> pairs, const Notice& notice, Token&& token) const {
    return transfer(std::forward<Token>(token), [rows = std::move(pairs), notice](const Core& peer) {
      return peer.start_read_many(rows, notice);
    });
  }
  /// An RDMA write, which completes once all bytes are in place.
  template <typename Token>
  auto async_write(const ConstBuffer& source, const RemoteSlice& remote, Token&& token) const {
    return run<&Operation::check>(false, std::forward<Token>(token), &Core::start_write, source, remote);
  }
  /// An RDMA read that fills `target`.
  template <typename Token>
  auto async_read_into(const MutableBuffer& target, const RemoteSlice& remote, Token&& token) const {
    return run<&Operation::check>(false, std::forward<Token>(token), &Core::start_read_into, target, remote);
  }
  /// An RDMA read of all of `remote`. Gives a Message.
  template <typename Token>
  auto async_read(const RemoteSlice& remote, Token&& token) const {
    return run<&Operation::take>(true, std::forward<Token>(token), &Core::start_read, remote);
  }
  /// Adds to the first 8 bytes of `remote`, which must be aligned. Gives the value that it found.
  template <typename Token>
  auto async_fetch_add(const RemoteSlice& remote, std::uint64_t addend, Token&& token) const {
    return run<&Operation::previous>(false, std::forward<Token>(token), &Core::start_fetch_add, remote,
                                     addend);
  }
  /// Stores `desired` if the first 8 bytes of `remote`, which must be aligned, hold `expected`. Gives the
  /// value that it found.
  template <typename Token>
  auto async_compare_swap(const RemoteSlice& remote, std::uint64_t expected, std::uint64_t desired,
                          Token&& token) const {
    return run<&Operation::previous>(false, std::forward<Token>(token), &Core::start_compare_swap, remote,
                                     expected, desired);
  }
  /// Delivers what has been sent, and disconnects. Without it, dropping the last copy closes the connection,
  /// and blocks while it does.
  template <typename Token>
  auto async_close(Token&& token) const {
    return run<&Operation::check>(false, std::forward<Token>(token), &Core::start_close);
  }

 private:
  using Core = verbsmith::Peer;

  [[nodiscard]] const detail::WatchedPeer& watched() const {
    if (!peer_) throw Error(EBADF, "the handle of the peer is empty");
    return peer_;
  }

  template <auto take, typename Token, typename Start, typename... Arguments>
  auto run(bool undoable, Token&& token, Start start, const Arguments&... arguments) const {
    detail::OperationJob<take> job(peer_, undoable,
                                   [=](const Core& peer) { return (peer.*start)(arguments...); });
    return detail::compose(get_executor(), std::move(job), std::forward<Token>(token));
  }

  template <typename Token, typename Begin>
  auto transfer(Token&& token, Begin begin) const {
    detail::OperationJob<&Operation::check> job(peer_, false, std::move(begin));
    return detail::compose(get_executor(), std::move(job), std::forward<Token>(token));
  }

  detail::WatchedPeer peer_;
};

/// A verbsmith::Server on an executor, which its peers get too. One that has been moved from must not be
/// used.
/// Throws: nothing.
class Server {
 public:
  /// As Asio requires of an I/O object.
  using executor_type = asio::any_io_executor;

  /// An io_context takes each server once: copy the result, rather than making another.
  /// Throws: EBADF if `server` is empty, and Asio's system_error if the executor refuses its descriptor.
  Server(const executor_type& executor, const verbsmith::Server& server)
      : server_(std::make_shared<detail::Watched<verbsmith::Server>>(executor, server, server.fd())) {}

  /// The executor that watches the server.
  [[nodiscard]] executor_type get_executor() const { return server_->descriptor.get_executor(); }
  /// For `server->port()` and `server->close()`.
  const verbsmith::Server* operator->() const { return &server_->handle; }
  /// The underlying server. Its `accept` would stall the executor.
  const verbsmith::Server& operator*() const { return server_->handle; }

  /// Gives the next client as a Peer, or fails with the code that `verbsmith::Server::accept` would throw.
  /// Cancelling it loses no client.
  template <typename Token>
  auto async_accept(Token&& token) const {
    return detail::compose(get_executor(), detail::AcceptJob<Peer>(server_), std::forward<Token>(token));
  }

 private:
  detail::WatchedServer server_;
};

/// Gives a Peer, or fails with the code that `verbsmith::connect` would throw. Looking up a host's name
/// blocks; an address needs no look-up.
/// Throws: nothing.
/// Threads: any.
template <typename Token>
auto async_connect(const asio::any_io_executor& executor, std::string_view host, std::uint16_t port,
                   const PeerOptions& options, Token&& token) {
  auto dial = [name = std::string(host), port, options] {
    return verbsmith::Peer::dial(SocketAddress::resolve(name, port, {.family = options.source.family()}),
                                 options);
  };
  return detail::compose(executor, detail::ConnectJob<Peer>(executor, std::move(dial)),
                         std::forward<Token>(token));
}

template <typename Token>
auto async_connect(const asio::any_io_executor& executor, std::string_view host, std::uint16_t port,
                   Token&& token) {
  return aio::async_connect(executor, host, port, PeerOptions{}, std::forward<Token>(token));
}

/// Gives the CQ's next Completion, failed or not. The CQ needs a channel to itself, and one wait at a time.
/// It fails with EINVAL if it must wait and the CQ has no channel.
/// Throws: nothing.
/// Man: ibv_req_notify_cq(3), ibv_get_cq_event(3).
template <typename Token>
auto async_wait(const asio::any_io_executor& executor, const CompletionQueue& cq, Token&& token) {
  return detail::compose(executor, detail::CompletionJob(executor, cq), std::forward<Token>(token));
}

}  // namespace verbsmith::aio

// The library's calls that never wait, as the jobs that composition.hpp describes.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "verbsmith/asio/composition.hpp"
#include "verbsmith/cm/server.hpp"

namespace verbsmith::aio::detail {

using WatchedPeer = std::shared_ptr<Watched<verbsmith::Peer>>;
using WatchedServer = std::shared_ptr<Watched<verbsmith::Server>>;

inline WatchedPeer watch(const asio::any_io_executor& executor, const verbsmith::Peer& peer) {
  return std::make_shared<Watched<verbsmith::Peer>>(executor, peer, peer.progress_fd());
}

/// `take` is the member of Operation that gives the result.
template <auto take>
class OperationJob {
 public:
  using Begin = std::function<Operation(const verbsmith::Peer&)>;

  OperationJob(WatchedPeer peer, bool undoable, Begin begin)
      : peer_(std::move(peer)), begin_(std::move(begin)), undoable_(undoable) {}

  void start() { operation_ = begin_(peer_->handle); }
  bool poll() { return operation_->poll(); }
  bool cancel() {
    operation_->cancel();
    return true;  // the operation knows whether it was done
  }
  auto result() { return (*operation_.*take)(); }
  [[nodiscard]] bool undoable() const { return undoable_; }
  auto& descriptor() { return peer_->descriptor; }

 protected:
  WatchedPeer peer_;
  std::optional<Operation> operation_;

 private:
  Begin begin_;
  bool undoable_;
};

template <auto take>
class ReceivingJob : public OperationJob<take> {
 public:
  ReceivingJob(WatchedPeer peer, typename OperationJob<take>::Begin begin)
      : OperationJob<take>(std::move(peer), true, std::move(begin)) {}

  /// Whoever cancels, as `||` does, may throw the result away. So the message stays for the next call.
  static bool cancel() { return false; }
  auto result() {
    try {
      return OperationJob<take>::result();
    } catch (const Error& error) {
      if (error.code() != std::errc::broken_pipe) throw;
      throw Error(make_error_code(asio::error::eof), error.what());
    }
  }
};

class RecvJob : public ReceivingJob<&Operation::take> {
 public:
  explicit RecvJob(WatchedPeer peer) : ReceivingJob(std::move(peer), &verbsmith::Peer::start_recv) {}
};

class RecvIntoJob : public ReceivingJob<&Operation::take_size> {
 public:
  RecvIntoJob(WatchedPeer peer, const MutableBuffer& target)
      : ReceivingJob(std::move(peer),
                     [target](const verbsmith::Peer& core) { return core.start_recv_into(target); }) {}
  RecvIntoJob(RecvIntoJob&&) noexcept = default;
  /// An io_context that shuts down destroys the handler, which may own the buffer, before the job.
  ~RecvIntoJob() {
    if (operation_) operation_->abandon();
  }

  bool cancel() {
    operation_.reset();
    return false;
  }
};

template <typename Result>
class ConnectJob : public OperationJob<&Operation::check> {
 public:
  ConnectJob(asio::any_io_executor executor, std::function<verbsmith::Peer()> dial)
      : OperationJob(nullptr, true, &verbsmith::Peer::start_connect),
        executor_(std::move(executor)),
        dial_(std::move(dial)) {}

  void start() {
    peer_ = watch(executor_, dial_());
    OperationJob::start();
  }
  Result result() {
    OperationJob::result();
    return Result(peer_);
  }

 private:
  asio::any_io_executor executor_;
  std::function<verbsmith::Peer()> dial_;
};

/// For a job that takes what it waits for only as it completes, and so has nothing to begin or to undo.
class TakingJob {
 public:
  static void start() {}
  static bool cancel() { return false; }
  static bool undoable() { return true; }
};

template <typename Result>
class AcceptJob : public TakingJob {
 public:
  explicit AcceptJob(WatchedServer server) : server_(std::move(server)) {}

  bool poll() { return static_cast<bool>(client_ = server_->handle.try_accept()); }
  Result result() { return Result(descriptor().get_executor(), client_); }
  asio::posix::stream_descriptor& descriptor() { return server_->descriptor; }

 private:
  WatchedServer server_;
  verbsmith::Peer client_;
};

class CompletionJob : public TakingJob {
 public:
  CompletionJob(asio::any_io_executor executor, CompletionQueue cq)
      : executor_(std::move(executor)), cq_(std::move(cq)) {}

  bool poll() {
    if (!channel_) {
      if (take()) return true;
      const CompletionChannel channel = cq_.channel();
      if (!channel) throw Error(EINVAL, "a CQ without a channel cannot be waited for");
      channel_ = std::make_unique<Watched<CompletionChannel>>(executor_, channel, channel.fd());
    }
    while (channel_->handle.poll()) {
    }
    if (take()) return true;
    cq_.arm();
    // An entry that came before the arming raises no event.
    return take();
  }
  Completion result() { return *completion_; }
  auto& descriptor() { return channel_->descriptor; }

 private:
  bool take() { return (completion_ = cq_.poll_one()).has_value(); }

  asio::any_io_executor executor_;
  CompletionQueue cq_;
  std::unique_ptr<Watched<CompletionChannel>> channel_;
  std::optional<Completion> completion_;
};

}  // namespace verbsmith::aio::detail

// Turns a job that is polled into an asynchronous operation of Asio.
#pragma once

#include <asio/any_io_executor.hpp>
#include <asio/compose.hpp>
#include <asio/error.hpp>
#include <asio/posix/stream_descriptor.hpp>
#include <asio/post.hpp>
#include <optional>
#include <system_error>
#include <type_traits>
#include <utility>

namespace verbsmith::aio::detail {

/// Shows the executor a descriptor that `handle` owns.
template <typename Handle>
class Watched {
 public:
  Watched(const asio::any_io_executor& executor, Handle owner, int fd)
      : handle(std::move(owner)), descriptor(executor, fd) {}
  Watched(const Watched&) = delete;
  Watched& operator=(const Watched&) = delete;
  ~Watched() { static_cast<void>(descriptor.release()); }

  Handle handle;
  asio::posix::stream_descriptor descriptor;
};

/// In Asio's category, so that it equals both `asio::error::connection_reset` and its `std::errc`.
inline std::error_code to_asio(std::error_code code) {
  if (code.category() != std::generic_category() && code.category() != std::system_category()) return code;
  return {code.value(), asio::error::get_system_category()};
}

/// A job has:
///   start()        called once, where the operation is initiated
///   poll()         whether `result()` is ready; if not, `descriptor()` becomes readable when it may be
///   cancel()       whether it was too late, and `result()` counts
///   undoable()     whether cancelling it leaves no trace
/// Each but the last two may throw a std::system_error.
template <typename Job>
class Composition {
 public:
  using Result = decltype(std::declval<Job&>().result());

  explicit Composition(Job job) : job_(std::move(job)) {}

  template <typename Self>
  void operator()(Self& self, std::error_code wait_error = {}) {
    if (!std::exchange(started_, true)) {
      using Type = asio::cancellation_type;
      const Type kinds = Type::terminal | Type::partial | (job_->undoable() ? Type::total : Type::none);
      self.reset_cancellation_state([kinds](Type requested) { return requested & kinds; });
      attempt([&] { job_->start(); });
      asio::post(std::move(self));
      return;
    }
    if (self.get_cancellation_state().cancelled() != asio::cancellation_type::none) {
      wait_error = asio::error::operation_aborted;
    }
    if (wait_error && !error_ && !job_->cancel()) error_ = wait_error;
    bool ready = true;
    if (!wait_error) attempt([&] { ready = job_->poll(); });
    if (ready) return complete(self);
    job_->descriptor().async_wait(asio::posix::descriptor_base::wait_read, std::move(self));
  }

 private:
  template <typename Step>
  void attempt(Step step) {
    try {
      if (!error_) step();
    } catch (const std::system_error& failure) {
      error_ = to_asio(failure.code());
    }
  }

  // The job goes first, since the handler may free its buffer, or ask for a message that it gives back.
  template <typename Self>
  void complete(Self& self) {
    if constexpr (std::is_void_v<Result>) {
      attempt([&] { job_->result(); });
      job_.reset();
      self.complete(error_);
    } else {
      Result result{};
      attempt([&] { result = job_->result(); });
      job_.reset();
      self.complete(error_, std::move(result));
    }
  }

  std::optional<Job> job_;
  std::error_code error_;
  bool started_ = false;
};

template <typename Result>
struct Signature {
  using Type = void(std::error_code, Result);
};

template <>
struct Signature<void> {
  using Type = void(std::error_code);
};

template <typename Job, typename Token>
auto compose(const asio::any_io_executor& executor, Job job, Token&& token) {
  using Type = typename Signature<typename Composition<Job>::Result>::Type;
  return asio::async_compose<Token, Type>(Composition<Job>(std::move(job)), token, executor);
}

}  // namespace verbsmith::aio::detail

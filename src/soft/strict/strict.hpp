// Strict mode, as the runtime and the front ends meet it. docs/strict.md says what it does.
#pragma once

#include <infiniband/verbs.h>

#include <functional>
#include <optional>
#include <string>

#include "soft/intrusive_list.hpp"
#include "soft/strict/report/rules.hpp"

namespace verbsmith::soft {
class Checker;
class Engine;
class Qp;
struct WorkRequest;
}  // namespace verbsmith::soft

namespace verbsmith::soft::strict {

struct Place;

/// Null unless VERBSMITH_STRICT asks for it. Refuses a bad setting. The caller must hold no lock.
/// `look_at_exit` must take the lock and call `on_exit`.
Checker* start_from_environment(Engine& engine, void (*look_at_exit)() noexcept);

// These need no lock.

[[nodiscard]] bool is_in_force() noexcept;
/// False if strict mode is not in force, too.
[[nodiscard]] bool is_on(Rule rule) noexcept;
/// True while the library vouches for this thread's calls.
[[nodiscard]] bool is_waived(Rule rule) noexcept;
/// The program has learned of something after which it may count on the completions that have come.
void reveal_completions() noexcept;
/// Says how many reports there were, and gives the status that a process which exits with `status` must have.
[[nodiscard]] int conclude(int status) noexcept;

// These need the engine's lock, and strict mode in force.

/// For a mistake in the call that the program is making.
void report_call(Rule rule, const Qp* qp, const std::function<std::string()>& describe) noexcept;
void report_request(Rule rule, const Qp& qp, const WorkRequest& request, const char* what) noexcept;
/// For a batch, whose inline data is copied before the request is posted.
void check_inline_data(const Qp& qp, const WorkRequest& request, const ibv_data_buf& data) noexcept;
/// Reports a call that takes the locks of a QP's CQs, if this thread is polling one. `what` begins the
/// sentence.
void check_outside_polls(const Qp& qp, const char* what) noexcept;
/// The same for a post that has found its queue full.
void check_full_queue(const Qp& qp, bool is_send_queue) noexcept;
void check_bind(std::uint16_t port, bool lacks_scope, const std::string& host) noexcept;
/// `address` is what the requests gave for it.
void on_address_handle_destroyed(const void* address) noexcept;

/// The process has closed its last context.
void on_idle() noexcept;
void after_fork() noexcept;
/// For the requests that the process leaves behind.
void on_exit() noexcept;

/// A post to a card, from before its provider rings the doorbell until the card has read the requests. The
/// provider leaves out their ids, their empty SGEs and the addresses of inline data, and another thread may
/// be the first to read them.
class Announcement {
 public:
  /// `qp` is null for a shared queue or a work queue. `number` is what the program knows it by. A batch has
  /// no list of requests.
  Announcement(const ibv_send_wr* requests, const Qp* qp, std::optional<std::uint32_t> number) noexcept;
  Announcement(const ibv_recv_wr* requests, const Qp* qp, std::optional<std::uint32_t> number) noexcept;

  [[nodiscard]] Place& place() const noexcept { return *place_; }
  [[nodiscard]] bool is_for(const Qp* qp, bool is_receive) const noexcept {
    return qp == qp_ && is_receive == is_receive_;
  }
  /// The id of the next request whose first SGE has this address. Null for `qp` matches any queue.
  std::optional<std::uint64_t> claim(const Qp* qp, bool is_receive, std::uint64_t address) noexcept;

 private:
  const ibv_send_wr* sends_ = nullptr;
  const ibv_recv_wr* receives_ = nullptr;
  const Qp* qp_;
  bool is_receive_;
  Place* place_;
  ListHook<Announcement> hook_;
};

}  // namespace verbsmith::soft::strict

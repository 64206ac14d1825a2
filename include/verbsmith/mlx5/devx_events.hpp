// What DevX reports later: events, the answers to asynchronous queries, and the event queues of VFIO.
// Threads: any.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "verbsmith/mlx5/devx.hpp"
#include "verbsmith/wait.hpp"

namespace verbsmith::mlx5 {

/// An event, or the answer to an asynchronous query.
/// Man: mlx5dv_devx_get_event(3).
struct DevxEvent {
  std::uint64_t cookie = 0;  ///< as the subscription or the query gave it
  Answer data{};             ///< the card's event entry or its answer; empty if the channel omits data
};

/// The events that the program has subscribed to. `create_devx_channel` makes it.
/// Man: mlx5dv_devx_subscribe_devx_event(3).
class DevxChannel : public Handle<DevxChannel, mlx5dv_devx_event_channel> {
 public:
  using Handle::Handle;

  /// Readable while there is an event. It does not block.
  [[nodiscard]] int fd() const { return checked()->fd; }

  /// Asks for the events of `object` that have these numbers, or with an empty handle for those of the whole
  /// device. It lasts until the object or the channel goes.
  /// Throws: EINVAL for no events, or more than 16.
  void subscribe(const DevxObject& object, std::span<const std::uint16_t> events, std::uint64_t cookie) const;
  /// The same for one event, which then only adds 1 to the eventfd `counter`.
  void subscribe_counter(const DevxObject& object, std::uint16_t event, int counter) const;

  /// The next event, if there is one. `max_size` counts its cookie too.
  /// Throws: EOVERFLOW if events were lost. EINVAL if it is larger than `max_size`.
  /// Man: mlx5dv_devx_get_event(3).
  [[nodiscard]] std::optional<DevxEvent> poll(std::size_t max_size = 1024) const;
  /// Waits for the next event.
  /// Throws: ETIMEDOUT or ECANCELED as `wait` says, or what `poll` throws.
  /// Man: mlx5dv_devx_get_event(3).
  [[nodiscard]] DevxEvent wait(const Wait& wait = {}, std::size_t max_size = 1024) const;
};

#define VERBSMITH_MLX5_CHANNEL_FLAGS_MEMBERS(X) X(omit_data, MLX5_IB_UAPI_DEVX_CR_EV_CH_FLAGS_OMIT_DATA)
/// With `omit_data` an event is only its cookie, and equal ones may merge, so that none is ever lost.
/// Man: mlx5dv_devx_create_event_channel(3).
VERBSMITH_FLAGS(ChannelFlags, std::uint32_t, VERBSMITH_MLX5_CHANNEL_FLAGS_MEMBERS)

/// Creates a channel with no subscriptions.
/// Throws: EOPNOTSUPP for a device that is not mlx5, EBADF if `context` is empty, or the driver's errno if it
/// refuses.
/// Man: mlx5dv_devx_create_event_channel(3).
[[nodiscard]] DevxChannel create_devx_channel(const Context& context,
                                              ChannelFlags flags = ChannelFlags::none);

/// Queries whose answers are read later. `create_query_channel` makes it.
/// Man: mlx5dv_devx_create_cmd_comp(3).
class QueryChannel : public Handle<QueryChannel, mlx5dv_devx_cmd_comp> {
 public:
  using Handle::Handle;

  /// Readable while there is an answer. It does not block.
  [[nodiscard]] int fd() const { return checked()->fd; }

  /// Starts a query about `object`. Its status is the first byte of its answer.
  /// Throws: EINVAL for an impossible size. EBADF if `object` is empty.
  void query(const DevxObject& object, Command command, std::size_t answer_size, std::uint64_t cookie) const;
  /// The next answer, if there is one, filled up with zeros to `answer_size`.
  /// Throws: ENOSPC if it is larger.
  [[nodiscard]] std::optional<DevxEvent> poll(std::size_t answer_size) const;
  /// Waits for the next answer.
  /// Throws: ETIMEDOUT or ECANCELED as `wait` says, or what `poll` throws.
  [[nodiscard]] DevxEvent wait(std::size_t answer_size, const Wait& wait = {}) const;
};

/// Creates a channel for asynchronous queries.
/// Throws: EOPNOTSUPP for a device that is not mlx5, EBADF if `context` is empty, or the driver's errno if it
/// refuses.
/// Man: mlx5dv_devx_create_cmd_comp(3).
[[nodiscard]] QueryChannel create_query_channel(const Context& context);

/// The number by which commands name the event queue of a completion vector.
/// Throws: EOPNOTSUPP for a device that is not mlx5, or the driver's errno, such as EINVAL for a vector that
/// it lacks.
/// Man: mlx5dv_devx_query_eqn(3).
[[nodiscard]] std::uint32_t query_event_queue_number(const Context& context, std::uint32_t vector = 0);

/// An MSI-X interrupt of a card that is driven through VFIO.
/// Man: mlx5dv_devx_alloc_msi_vector(3).
class InterruptVector : public Handle<InterruptVector, mlx5dv_devx_msi_vector> {
 public:
  using Handle::Handle;

  /// What CREATE_EQ names it by.
  [[nodiscard]] int number() const { return checked()->vector; }
  /// An eventfd that counts its interrupts.
  [[nodiscard]] int fd() const { return checked()->fd; }
};

/// Takes a free vector.
/// Throws: EOPNOTSUPP unless the context is of VFIO, or the driver's errno if it refuses.
/// Man: mlx5dv_devx_alloc_msi_vector(3).
[[nodiscard]] InterruptVector allocate_interrupt_vector(const Context& context);

/// An event queue of a card that is driven through VFIO.
/// Man: mlx5dv_devx_create_eq(3).
class EventQueue : public Handle<EventQueue, mlx5dv_devx_eq> {
 public:
  using Handle::Handle;

  /// The start of its ring.
  [[nodiscard]] void* ring() const { return checked()->vaddr; }
  /// The answer to the command that created it, which holds its number. Empty if it was adopted.
  [[nodiscard]] const Answer& answer() const;
};

/// Creates one by CREATE_EQ, to which libmlx5 adds the memory. `parents` holds its vector and its UAR.
/// Throws: as `devx_command`, and EOPNOTSUPP unless the context is of VFIO.
/// Man: mlx5dv_devx_create_eq(3).
[[nodiscard]] EventQueue create_event_queue(const Context& context, Command command, std::size_t answer_size,
                                            Parents parents = {});

}  // namespace verbsmith::mlx5

#include "verbsmith/mlx5/devx_events.hpp"

#include <algorithm>
#include <cstring>

#include "mlx5/devx.hpp"
#include "verbs/descriptor.hpp"

namespace verbsmith::detail {

VERBSMITH_DECLARE_MLX5_KIND(mlx5dv_devx_event_channel, "DevX channel", mlx5dv_devx_destroy_event_channel)
VERBSMITH_DECLARE_MLX5_KIND(mlx5dv_devx_cmd_comp, "query channel", mlx5dv_devx_destroy_cmd_comp)
VERBSMITH_DECLARE_MLX5_KIND(mlx5dv_devx_msi_vector, "interrupt vector", mlx5dv_devx_free_msi_vector)
VERBSMITH_DECLARE_MLX5_KIND(mlx5dv_devx_eq, "event queue", mlx5dv_devx_destroy_eq)
VERBSMITH_DEFINE_KIND(mlx5dv_devx_event_channel)
VERBSMITH_DEFINE_KIND(mlx5dv_devx_cmd_comp)
VERBSMITH_DEFINE_KIND(mlx5dv_devx_msi_vector)

template <>
std::shared_ptr<Resource> wrap(mlx5dv_devx_eq* native, Ownership ownership, Parents parents) {
  return wrap_as<DevxState>(native, ownership, std::move(parents));
}

}  // namespace verbsmith::detail

namespace verbsmith::mlx5 {

using namespace detail;

namespace {

constexpr std::size_t cookie_size = sizeof(DevxEvent::cookie);

/// Room for a cookie and what follows it, which is never more than an answer.
Answer record_room(std::size_t size) { return Answer(std::min<std::size_t>(size, cookie_size + UINT16_MAX)); }

DevxEvent event_in(const Answer& record, std::size_t size) {
  DevxEvent event{.data = {record.data() + cookie_size, record.data() + size}};
  std::memcpy(&event.cookie, record.data(), cookie_size);
  return event;
}

template <typename Channel>
DevxEvent wait_on_channel(const Channel& channel, std::size_t size, const Wait& wait, const char* what) {
  const Wait fixed = wait.started();
  while (true) {
    if (std::optional<DevxEvent> event = channel.poll(size)) return std::move(*event);
    fixed.until_readable({channel.fd()}, what);
  }
}

void require_vfio(const Context& context, const char* what) {
  if (context.native()->device->dev_name[0] == '\0') return;
  throw Error(EOPNOTSUPP, format("cannot {} on {}: that needs a context of VFIO", what, context.name()));
}

}  // namespace

DevxChannel create_devx_channel(const Context& context, ChannelFlags flags) {
  ibv_context* native = live(context);
  auto* channel = check(VERBSMITH_MLX5(native, mlx5dv_devx_create_event_channel)(
                            native, static_cast<mlx5dv_devx_create_event_channel_flags>(flags)),
                        native, "create a DevX event channel");
  make_nonblocking(channel->fd);
  return DevxChannel::adopt(channel, {context});
}

void DevxChannel::subscribe(const DevxObject& object, std::span<const std::uint16_t> events,
                            std::uint64_t cookie) const {
  constexpr std::size_t most_events = 16;
  auto* channel = live(*this);
  if (events.empty() || events.size() > most_events)
    throw Error(EINVAL, format("a subscription takes 1 to {} events, not {}", most_events, events.size()));
  check(VERBSMITH_MLX5(nullptr, mlx5dv_devx_subscribe_devx_event)(
            channel, object.native(), events.size_bytes(), const_cast<std::uint16_t*>(events.data()), cookie),
        nullptr, "subscribe to DevX events");
}

void DevxChannel::subscribe_counter(const DevxObject& object, std::uint16_t event, int counter) const {
  auto* channel = live(*this);
  check(
      VERBSMITH_MLX5(nullptr, mlx5dv_devx_subscribe_devx_event_fd)(channel, counter, object.native(), event),
      nullptr, "subscribe an eventfd to a DevX event");
}

std::optional<DevxEvent> DevxChannel::poll(std::size_t max_size) const {
  auto* channel = live(*this);
  if (max_size < cookie_size)
    throw Error(EINVAL, format("a DevX event has at least {} bytes, not {}", cookie_size, max_size));
  if (!is_readable(channel->fd)) return std::nullopt;
  Answer record = record_room(max_size);
  const ssize_t size = VERBSMITH_MLX5(nullptr, mlx5dv_devx_get_event)(
      channel, reinterpret_cast<mlx5dv_devx_async_event_hdr*>(record.data()), record.size());
  if (size >= 0) return event_in(record, size);
  if (errno == EAGAIN) return std::nullopt;
  fail(see_errno, nullptr, "read a DevX event");
}

DevxEvent DevxChannel::wait(const Wait& wait, std::size_t max_size) const {
  return wait_on_channel(*this, max_size, wait, "a DevX event");
}

QueryChannel create_query_channel(const Context& context) {
  ibv_context* native = live(context);
  auto* channel = check(VERBSMITH_MLX5(native, mlx5dv_devx_create_cmd_comp)(native), native,
                        "create a channel for DevX queries");
  make_nonblocking(channel->fd);
  return QueryChannel::adopt(channel, {context});
}

void QueryChannel::query(const DevxObject& object, Command command, std::size_t answer_size,
                         std::uint64_t cookie) const {
  auto* channel = live(*this);
  mlx5dv_devx_obj* subject = live(object);
  check_command_sizes(command, answer_size);
  check(VERBSMITH_MLX5(nullptr, mlx5dv_devx_obj_query_async)(subject, command.data(), command.size(),
                                                             answer_size, cookie, channel),
        Internals::state<DevxState>(object).context, "start a DevX query");
}

std::optional<DevxEvent> QueryChannel::poll(std::size_t answer_size) const {
  auto* channel = live(*this);
  if (!is_readable(channel->fd)) return std::nullopt;
  Answer record = record_room(cookie_size + std::min<std::size_t>(answer_size, UINT16_MAX));
  const int result = VERBSMITH_MLX5(nullptr, mlx5dv_devx_get_async_cmd_comp)(
      channel, reinterpret_cast<mlx5dv_devx_async_cmd_hdr*>(record.data()), record.size());
  if (result == EAGAIN) return std::nullopt;
  check(result, nullptr, "read the answer to a DevX query");
  return event_in(record, record.size());
}

DevxEvent QueryChannel::wait(std::size_t answer_size, const Wait& wait) const {
  return wait_on_channel(*this, answer_size, wait, "the answer to a DevX query");
}

std::uint32_t query_event_queue_number(const Context& context, std::uint32_t vector) {
  ibv_context* native = live(context);
  std::uint32_t number = 0;
  check(VERBSMITH_MLX5(native, mlx5dv_devx_query_eqn)(native, vector, &number), native,
        format("find the event queue of vector {}", vector));
  return number;
}

InterruptVector allocate_interrupt_vector(const Context& context) {
  constexpr const char* action = "allocate an interrupt vector";
  const auto allocate = VERBSMITH_MLX5(live(context), mlx5dv_devx_alloc_msi_vector);
  require_vfio(context, action);
  return InterruptVector::adopt(check(allocate(context.native()), context.native(), action), {context});
}

EventQueue create_event_queue(const Context& context, Command command, std::size_t answer_size,
                              Parents parents) {
  // libmlx5 reads the queue's context out of the command, whatever its length.
  constexpr std::size_t create_eq_size = 0x110;
  const auto create = VERBSMITH_MLX5(live(context), mlx5dv_devx_create_eq);
  require_vfio(context, "create an event queue");
  if (command.size() < create_eq_size)
    throw Error(EINVAL, format("CREATE_EQ has {} bytes, not {}", create_eq_size, command.size()));
  return create_by_command<EventQueue>(context, create, command, answer_size, std::move(parents));
}

const Answer& EventQueue::answer() const {
  live(*this);
  return Internals::state<DevxState>(*this).answer;
}

}  // namespace verbsmith::mlx5

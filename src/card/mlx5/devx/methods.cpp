#include "card/mlx5/devx/methods.hpp"

#include <rdma/mlx5_user_ioctl_cmds.h>
#include <rdma/mlx5_user_ioctl_verbs.h>

#include "card/mlx5/devx/events.hpp"
#include "card/mlx5/devx/umem.hpp"

namespace verbsmith::card::mlx5::devx {

bool Methods::serve(Command& command) {
  struct Method {
    unsigned object;
    unsigned method;
    void (Methods::*serve)(Command&);
    bool is_teardown = false;
  };
  static constexpr Method methods[] = {
      {MLX5_IB_OBJECT_DEVX, MLX5_IB_METHOD_DEVX_OTHER, &Methods::send_general},
      {MLX5_IB_OBJECT_DEVX, MLX5_IB_METHOD_DEVX_QUERY_EQN, &Methods::query_event_queue},
      {MLX5_IB_OBJECT_DEVX, MLX5_IB_METHOD_DEVX_SUBSCRIBE_EVENT, &Methods::subscribe},
      {MLX5_IB_OBJECT_DEVX_OBJ, MLX5_IB_METHOD_DEVX_OBJ_CREATE, &Methods::create_object},
      {MLX5_IB_OBJECT_DEVX_OBJ, MLX5_IB_METHOD_DEVX_OBJ_MODIFY, &Methods::modify_object},
      {MLX5_IB_OBJECT_DEVX_OBJ, MLX5_IB_METHOD_DEVX_OBJ_QUERY, &Methods::query_object},
      {MLX5_IB_OBJECT_DEVX_OBJ, MLX5_IB_METHOD_DEVX_OBJ_DESTROY, &Methods::destroy_object, true},
      {MLX5_IB_OBJECT_DEVX_UMEM, MLX5_IB_METHOD_DEVX_UMEM_REG, &Methods::register_umem},
      {MLX5_IB_OBJECT_DEVX_UMEM, MLX5_IB_METHOD_DEVX_UMEM_DEREG, &Methods::deregister_umem, true},
      {MLX5_IB_OBJECT_DEVX_ASYNC_EVENT_FD, MLX5_IB_METHOD_DEVX_ASYNC_EVENT_FD_ALLOC, &Methods::open_channel},
      {MLX5_IB_OBJECT_DEVX_ASYNC_CMD_FD, MLX5_IB_METHOD_DEVX_ASYNC_CMD_FD_ALLOC,
       &Methods::open_answer_channel},
      {MLX5_IB_OBJECT_DEVX_OBJ, MLX5_IB_METHOD_DEVX_OBJ_ASYNC_QUERY, &Methods::query_object_later},
  };
  const auto* found = std::ranges::find_if(methods, [&](const Method& each) {
    return each.object == command.object() && each.method == command.method();
  });
  if (found == std::end(methods)) return false;
  if (!found->is_teardown && session_.context().is_dead())
    refuse(EIO, "{} has been removed", session_.device().name());
  (this->*found->serve)(command);
  return true;
}

Object& Methods::object_of(const Command& command, unsigned attribute) const {
  auto* object = session_.find_or_null<Object>(command.handle(attribute));
  if (object == nullptr)
    refuse(EINVAL, "this context has no object with the handle {}", command.handle(attribute));
  return *object;
}

const Methods::Channel& Methods::channel_of(const Command& command, unsigned attribute, bool takes_answers) {
  const auto descriptor = static_cast<int>(command.handle(attribute));
  const auto file = session_.find_channel(descriptor);
  const Channel& channel = channels_[file->number()];
  if (channel.file.lock() != file || channel.takes_answers != takes_answers)
    refuse(EBADF, "{} is no DevX {} channel", descriptor, takes_answers ? "command" : "event");
  return channel;
}

void Methods::send_general(Command& command) {
  execute(session_, Way::general, nullptr, command, MLX5_IB_ATTR_DEVX_OTHER_CMD_IN,
          MLX5_IB_ATTR_DEVX_OTHER_CMD_OUT);
}

void Methods::create_object(Command& command) {
  const Object* object = execute(session_, Way::create, nullptr, command, MLX5_IB_ATTR_DEVX_OBJ_CREATE_CMD_IN,
                                 MLX5_IB_ATTR_DEVX_OBJ_CREATE_CMD_OUT);
  command.put_handle(MLX5_IB_ATTR_DEVX_OBJ_CREATE_HANDLE, object->handle());
}

void Methods::modify_object(Command& command) {
  execute(session_, Way::modify, &object_of(command, MLX5_IB_ATTR_DEVX_OBJ_MODIFY_HANDLE), command,
          MLX5_IB_ATTR_DEVX_OBJ_MODIFY_CMD_IN, MLX5_IB_ATTR_DEVX_OBJ_MODIFY_CMD_OUT);
}

void Methods::query_object(Command& command) {
  execute(session_, Way::query, &object_of(command, MLX5_IB_ATTR_DEVX_OBJ_QUERY_HANDLE), command,
          MLX5_IB_ATTR_DEVX_OBJ_QUERY_CMD_IN, MLX5_IB_ATTR_DEVX_OBJ_QUERY_CMD_OUT);
}

void Methods::destroy_object(Command& command) {
  Object& object = object_of(command, MLX5_IB_ATTR_DEVX_OBJ_DESTROY_HANDLE);
  if (dynamic_cast<FirmwareObject*>(&object) == nullptr)
    refuse(EINVAL, "the object with the handle {} was not made by a DevX command", object.handle());
  session_.destroy(object);
}

void Methods::register_umem(Command& command) {
  session_.device().require(!command.has(MLX5_IB_ATTR_DEVX_UMEM_REG_DMABUF_FD), "a umem in a dma-buf");
  const auto access = command.value<std::uint32_t>(MLX5_IB_ATTR_DEVX_UMEM_REG_ACCESS);
  refuse_unknown(access, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ,
                 "on a umem the access", EINVAL);
  if ((access & (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE)) == IBV_ACCESS_REMOTE_WRITE)
    refuse(EINVAL, "remote write access needs local write access");
  const Umem& umem = session_.add(std::make_unique<Umem>(
      session_, command.value<std::uint64_t>(MLX5_IB_ATTR_DEVX_UMEM_REG_ADDR),
      command.value<std::uint64_t>(MLX5_IB_ATTR_DEVX_UMEM_REG_LEN), (access & IBV_ACCESS_LOCAL_WRITE) != 0));
  command.put_handle(MLX5_IB_ATTR_DEVX_UMEM_REG_HANDLE, umem.handle());
  command.put(MLX5_IB_ATTR_DEVX_UMEM_REG_OUT_ID, umem.handle());
}

void Methods::deregister_umem(Command& command) {
  session_.destroy(session_.find<Umem>(command.handle(MLX5_IB_ATTR_DEVX_UMEM_DEREG_HANDLE)));
}

void Methods::query_event_queue(Command& command) {
  const auto vector = command.value<std::uint32_t>(MLX5_IB_ATTR_DEVX_QUERY_EQN_USER_VEC);
  if (vector >= session_.device().profile().completion_vectors)
    refuse(EINVAL, "{} has no completion vector {}", session_.device().name(), vector);
  command.put(MLX5_IB_ATTR_DEVX_QUERY_EQN_DEV_EQN, event_queue_of(vector));
}

void Methods::open_channel(Command& command) {
  const auto flags = command.value<std::uint32_t>(MLX5_IB_ATTR_DEVX_ASYNC_EVENT_FD_ALLOC_FLAGS);
  refuse_unknown(flags, MLX5_IB_UAPI_DEVX_CR_EV_CH_FLAGS_OMIT_DATA, "on an event channel the flags", EINVAL);
  const auto file = session_.open_channel();
  channels_[file->number()] = {file, flags != 0};
  command.put_handle(MLX5_IB_ATTR_DEVX_ASYNC_EVENT_FD_ALLOC_HANDLE, file->number());
}

void Methods::subscribe(Command& command) {
  const Device& device = session_.device();
  device.require(command.has(MLX5_IB_ATTR_DEVX_SUBSCRIBE_EVENT_OBJ_HANDLE),
                 "DevX events of the whole device");
  const Channel& channel = channel_of(command, MLX5_IB_ATTR_DEVX_SUBSCRIBE_EVENT_FD_HANDLE, false);
  auto* source =
      dynamic_cast<EventSource*>(&object_of(command, MLX5_IB_ATTR_DEVX_SUBSCRIBE_EVENT_OBJ_HANDLE));
  if (source == nullptr) refuse(EINVAL, "that object has no DevX events");

  constexpr std::size_t most_events = 16;
  const std::size_t size = command.size(MLX5_IB_ATTR_DEVX_SUBSCRIBE_EVENT_TYPE_NUM_LIST);
  if (size == 0 || size % sizeof(std::uint16_t) != 0 || size > most_events * sizeof(std::uint16_t))
    refuse(EINVAL, "a list of events cannot have {} bytes", size);
  const auto numbers =
      command.value<std::array<std::uint16_t, most_events>>(MLX5_IB_ATTR_DEVX_SUBSCRIBE_EVENT_TYPE_NUM_LIST);
  std::vector<EventType> types(size / sizeof(std::uint16_t));
  std::ranges::transform(std::span(numbers).first(types.size()), types.begin(), event_type_of);
  if (command.has(MLX5_IB_ATTR_DEVX_SUBSCRIBE_EVENT_FD_NUM)) {
    if (types.size() != 1) refuse(EINVAL, "an eventfd counts one event, not {}", types.size());
    const int counter = command.value<int>(MLX5_IB_ATTR_DEVX_SUBSCRIBE_EVENT_FD_NUM);
    return source->subscribe({channel.file, types.front(), 0, true, hold_counter(counter)});
  }
  const auto cookie = command.value<std::uint64_t>(MLX5_IB_ATTR_DEVX_SUBSCRIBE_EVENT_COOKIE);
  for (const EventType type : types) source->subscribe({channel.file, type, cookie, channel.omits_data});
}

void Methods::open_answer_channel(Command& command) {
  const auto file = session_.open_channel();
  channels_[file->number()] = {.file = file, .takes_answers = true};
  command.put_handle(MLX5_IB_ATTR_DEVX_ASYNC_CMD_FD_ALLOC_HANDLE, file->number());
}

void Methods::query_object_later(Command& command) {
  const auto file = channel_of(command, MLX5_IB_ATTR_DEVX_OBJ_QUERY_ASYNC_FD, true).file.lock();
  const auto id = command.value<std::uint64_t>(MLX5_IB_ATTR_DEVX_OBJ_QUERY_ASYNC_WR_ID);
  std::vector<std::byte> record =
      answer_query(session_, object_of(command, MLX5_IB_ATTR_DEVX_OBJ_QUERY_ASYNC_HANDLE),
                   command.bytes(MLX5_IB_ATTR_DEVX_OBJ_QUERY_ASYNC_CMD_IN),
                   command.value<std::uint16_t>(MLX5_IB_ATTR_DEVX_OBJ_QUERY_ASYNC_OUT_LEN));
  const Bytes head = std::as_bytes(std::span(&id, 1));
  record.insert(record.begin(), head.begin(), head.end());
  file->push_bytes(record);
}

}  // namespace verbsmith::card::mlx5::devx

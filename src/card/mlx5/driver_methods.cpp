#include "card/mlx5/driver_methods.hpp"

#include <rdma/mlx5_user_ioctl_cmds.h>
#include <rdma/mlx5_user_ioctl_verbs.h>

#include "card/mlx5/uar.hpp"

namespace verbsmith::card::mlx5 {
namespace {

/// A page for the doorbells of virtio queues. The card has no such queues, so it is only memory.
class Var final : public Object {
 public:
  static constexpr const char* kind = "VAR";

  explicit Var(Session& session) : Object(session), page(session.bar().allocate(Bar::page_size())) {}

  const Bar::Pages page;
};

/// An entry of the table of rates. No command of the card's takes its index, so it paces nothing.
class PacingEntry final : public Object {
 public:
  static constexpr const char* kind = "packet pacing entry";
  using Object::Object;
};

struct PageAttributes {
  unsigned handle, offset, length, id;
};

template <typename Kind>
void allocate_page(Session& session, Command& command, const PageAttributes& attributes) {
  const Kind& made = session.add(std::make_unique<Kind>(session));
  command.put_handle(attributes.handle, made.handle());
  command.put(attributes.offset, made.page.offset);
  command.put(attributes.length, static_cast<std::uint32_t>(made.page.size));
  command.put(attributes.id, made.handle());
}

void allocate_uar(Session& session, Command& command) {
  allocate_page<Uar>(session, command,
                     {MLX5_IB_ATTR_UAR_OBJ_ALLOC_HANDLE, MLX5_IB_ATTR_UAR_OBJ_ALLOC_MMAP_OFFSET,
                      MLX5_IB_ATTR_UAR_OBJ_ALLOC_MMAP_LENGTH, MLX5_IB_ATTR_UAR_OBJ_ALLOC_PAGE_ID});
}

void allocate_var(Session& session, Command& command) {
  allocate_page<Var>(session, command,
                     {MLX5_IB_ATTR_VAR_OBJ_ALLOC_HANDLE, MLX5_IB_ATTR_VAR_OBJ_ALLOC_MMAP_OFFSET,
                      MLX5_IB_ATTR_VAR_OBJ_ALLOC_MMAP_LENGTH, MLX5_IB_ATTR_VAR_OBJ_ALLOC_PAGE_ID});
}

void allocate_pacing_entry(Session& session, Command& command) {
  session.device().require(session.device().features().packet_pacing_caps.supported_qpts != 0,
                           "packet pacing");
  refuse_unknown(command.value<std::uint64_t>(MLX5_IB_ATTR_PP_OBJ_ALLOC_FLAGS),
                 MLX5_IB_UAPI_PP_ALLOC_FLAGS_DEDICATED_INDEX, "flags", EINVAL);
  if (command.size(MLX5_IB_ATTR_PP_OBJ_ALLOC_CTX) == 0) refuse(EINVAL, "a packet pacing entry needs a rate");
  auto entry = std::make_unique<PacingEntry>(session);
  if (entry->handle() > UINT16_MAX) refuse(ENOSPC, "the table of rates is full");
  command.put(MLX5_IB_ATTR_PP_OBJ_ALLOC_INDEX, static_cast<std::uint16_t>(entry->handle()));
  command.put_handle(MLX5_IB_ATTR_PP_OBJ_ALLOC_HANDLE, session.add(std::move(entry)).handle());
}

// All that it can tell is about an embedded switch, and the card has none.
void describe_port(Session& session, Command& command) {
  session.device().port(command.value<std::uint32_t>(MLX5_IB_ATTR_QUERY_PORT_PORT_NUM));
  command.put(MLX5_IB_ATTR_QUERY_PORT, mlx5_ib_uapi_query_port{});
}

template <typename Kind, unsigned attribute>
void destroy_named(Session& session, Command& command) {
  session.destroy(session.find<Kind>(command.handle(attribute)));
}

struct PlainMethod {
  unsigned object;
  unsigned method;
  void (*serve)(Session& session, Command& command);
};

constexpr PlainMethod plain_methods[] = {
    {MLX5_IB_OBJECT_UAR, MLX5_IB_METHOD_UAR_OBJ_ALLOC, allocate_uar},
    {MLX5_IB_OBJECT_UAR, MLX5_IB_METHOD_UAR_OBJ_DESTROY,
     destroy_named<Uar, MLX5_IB_ATTR_UAR_OBJ_DESTROY_HANDLE>},
    {MLX5_IB_OBJECT_VAR, MLX5_IB_METHOD_VAR_OBJ_ALLOC, allocate_var},
    {MLX5_IB_OBJECT_VAR, MLX5_IB_METHOD_VAR_OBJ_DESTROY,
     destroy_named<Var, MLX5_IB_ATTR_VAR_OBJ_DESTROY_HANDLE>},
    {MLX5_IB_OBJECT_PP, MLX5_IB_METHOD_PP_OBJ_ALLOC, allocate_pacing_entry},
    {MLX5_IB_OBJECT_PP, MLX5_IB_METHOD_PP_OBJ_DESTROY,
     destroy_named<PacingEntry, MLX5_IB_ATTR_PP_OBJ_DESTROY_HANDLE>},
    {UVERBS_OBJECT_DEVICE, MLX5_IB_METHOD_QUERY_PORT, describe_port},
};

}  // namespace

bool serve_plain_method(Session& session, Command& command) {
  const auto* found = std::ranges::find_if(plain_methods, [&](const PlainMethod& each) {
    return each.object == command.object() && each.method == command.method();
  });
  if (found == std::end(plain_methods)) return false;
  found->serve(session, command);
  return true;
}

}  // namespace verbsmith::card::mlx5

#include "mlx5/devx.hpp"

#include <endian.h>

#include <cstring>
#include <mutex>

#include "verbs/creators.hpp"

namespace verbsmith {

using namespace detail;

namespace {

struct BusyObject {
  void* native;
  Resource::Destroy destroy;
  Parents parents;
  support::ProcessMark mark{};
};

struct BusyObjects {
  std::mutex mutex;
  std::vector<BusyObject> waiting;
};

/// Never destroyed, since the card may still write to what the objects hold.
BusyObjects& busy_objects() {
  static auto* const objects = new BusyObjects;
  return *objects;
}

/// The result is dropped outside the lock, since those parents may be DevX objects too.
std::vector<BusyObject> destroy_idle_objects(BusyObjects& busy) {
  std::vector<BusyObject> destroyed;
  for (auto object = busy.waiting.begin(); object != busy.waiting.end();) {
    if (object->mark.inherited() || object->destroy(object->native) != 0) {
      ++object;
      continue;
    }
    destroyed.push_back(std::move(*object));
    busy.waiting.erase(object);
    object = busy.waiting.begin();
  }
  return destroyed;
}

const char* status_meaning(std::uint8_t status) {
  switch (status) {
    case 0x01: return "internal error";
    case 0x02: return "unknown opcode";
    case 0x03: return "bad parameter";
    case 0x04: return "bad state of the system";
    case 0x05: return "no such resource";
    case 0x06: return "resource busy";
    case 0x08: return "limit exceeded";
    case 0x09: return "bad state of the resource";
    case 0x0a: return "bad index";
    case 0x0f: return "out of resources";
    case 0x10: return "bad state of the QP";
    case 0x30: return "bad packet";
    case 0x40: return "more entries outstanding than the new size";
    case 0x50: return "bad length of the command";
    case 0x51: return "bad length of the answer";
    default: return "unknown status";
  }
}

std::uint32_t word_of(std::span<const std::byte> bytes, std::size_t index) {
  std::uint32_t word = 0;
  std::memcpy(&word, &bytes[index * sizeof word], sizeof word);
  return be32toh(word);
}

/// `send` has the form of mlx5dv_devx_obj_query.
template <typename Native, typename Send>
mlx5::Answer send_about(Native* object, const ibv_context* context, Send send, mlx5::Command command,
                        std::size_t answer_size) {
  return run_command(context, command, answer_size, [&](mlx5::Answer& answer) {
    return send(object, command.data(), command.size(), answer.data(), answer.size());
  });
}

}  // namespace

namespace detail {

VERBSMITH_DECLARE_MLX5_KIND(mlx5dv_devx_umem, "umem", mlx5dv_devx_umem_dereg)

DevxState::DevxState(void* native, Destroy destroy, Parents parents)
    : Resource(native, destroy, parents), destroy_(destroy), kept_(std::move(parents)) {}

int DevxState::destroy() noexcept {
  if (!owned()) return 0;
  std::vector<BusyObject> destroyed;
  BusyObjects& busy = busy_objects();
  const std::lock_guard lock(busy.mutex);
  const int result = destroy_(native());
  if (result == 0) destroyed = destroy_idle_objects(busy);
  if (result != EBUSY) return result;
  busy.waiting.push_back({native(), destroy_, std::move(kept_)});
  return 0;
}

template <>
std::shared_ptr<Resource> wrap(mlx5dv_devx_obj* native, Ownership ownership, Parents parents) {
  return wrap_as<DevxState>(native, ownership, std::move(parents));
}

template <>
std::shared_ptr<Resource> wrap(mlx5dv_devx_umem* native, Ownership ownership, Parents parents) {
  return wrap_as<DevxState>(native, ownership, std::move(parents));
}

void check_command_sizes(mlx5::Command command, std::size_t answer_size) {
  constexpr std::size_t header_size = 16;
  for (const auto& [size, what] : {std::pair(command.size(), "command"), std::pair(answer_size, "answer")}) {
    if (size < header_size || size > UINT16_MAX)
      throw Error(EINVAL,
                  format("a DevX {} has {} to {} bytes, not {}", what, header_size, UINT16_MAX, size));
  }
}

mlx5::Answer run_command(const ibv_context* context, mlx5::Command command, std::size_t answer_size,
                         const std::function<int(mlx5::Answer&)>& send) {
  check_command_sizes(command, answer_size);
  mlx5::Answer answer(answer_size);
  const int result = send(answer);
  const auto status = std::to_integer<std::uint8_t>(answer.front());
  if (result == 0 && status == 0) return answer;

  const Failure failure(result == 0 ? EREMOTEIO : result);
  const auto opcode = static_cast<std::uint16_t>(word_of(command, 0) >> 16);
  const std::string action = format("run the DevX command {:#x}", opcode);
  if (status == 0) throw failure.error(context, action);
  const std::uint32_t syndrome = word_of(answer, 1);
  const std::string cause =
      format("status {:#x} ({}), syndrome {:#x}", unsigned{status}, status_meaning(status), syndrome);
  throw mlx5::DevxError(failure.error(context, action, cause), opcode, status, syndrome);
}

}  // namespace detail

namespace mlx5 {

Answer devx_command(const Context& context, Command command, std::size_t answer_size) {
  ibv_context* native = live(context);
  return send_about(native, native, VERBSMITH_MLX5(native, mlx5dv_devx_general_cmd), command, answer_size);
}

#define VERBSMITH_DEVX_CALL(name, Object, symbol)                                                       \
  Answer name(const Object& object, Command command, std::size_t answer_size) {                         \
    const ibv_context* context = live(object)->context;                                                 \
    return send_about(object.native(), context, VERBSMITH_MLX5(context, symbol), command, answer_size); \
  }
VERBSMITH_DEVX_CALL(devx_query, QueuePair, mlx5dv_devx_qp_query)
VERBSMITH_DEVX_CALL(devx_query, CompletionQueue, mlx5dv_devx_cq_query)
VERBSMITH_DEVX_CALL(devx_query, SharedReceiveQueue, mlx5dv_devx_srq_query)
VERBSMITH_DEVX_CALL(devx_query, WorkQueue, mlx5dv_devx_wq_query)
VERBSMITH_DEVX_CALL(devx_query, IndirectionTable, mlx5dv_devx_ind_tbl_query)
VERBSMITH_DEVX_CALL(devx_modify, QueuePair, mlx5dv_devx_qp_modify)
VERBSMITH_DEVX_CALL(devx_modify, CompletionQueue, mlx5dv_devx_cq_modify)
VERBSMITH_DEVX_CALL(devx_modify, SharedReceiveQueue, mlx5dv_devx_srq_modify)
VERBSMITH_DEVX_CALL(devx_modify, WorkQueue, mlx5dv_devx_wq_modify)
VERBSMITH_DEVX_CALL(devx_modify, IndirectionTable, mlx5dv_devx_ind_tbl_modify)
#undef VERBSMITH_DEVX_CALL

DevxObject create_devx_object(const Context& context, Command command, std::size_t answer_size,
                              Parents parents) {
  return create_by_command<DevxObject>(context, VERBSMITH_MLX5(live(context), mlx5dv_devx_obj_create),
                                       command, answer_size, std::move(parents));
}

const Answer& DevxObject::answer() const {
  live(*this);
  return Internals::state<DevxState>(*this).answer;
}

Answer DevxObject::query(Command command, std::size_t answer_size) const {
  mlx5dv_devx_obj* object = live(*this);
  return send_about(object, Internals::state<DevxState>(*this).context,
                    VERBSMITH_MLX5(nullptr, mlx5dv_devx_obj_query), command, answer_size);
}

Answer DevxObject::modify(Command command, std::size_t answer_size) const {
  mlx5dv_devx_obj* object = live(*this);
  return send_about(object, Internals::state<DevxState>(*this).context,
                    VERBSMITH_MLX5(nullptr, mlx5dv_devx_obj_modify), command, answer_size);
}

ExportSizes export_sizes() {
  ExportSizes sizes;
  VERBSMITH_MLX5(nullptr, _mlx5dv_get_export_sizes)(reinterpret_cast<mlx5dv_export_sizes*>(&sizes),
                                                    sizeof sizes);
  return sizes;
}

std::vector<std::byte> DevxObject::export_bytes() const {
  mlx5dv_devx_obj* object = live(*this);
  const auto save = VERBSMITH_MLX5(nullptr, mlx5dv_devx_obj_export);
  return export_with(save, object, export_sizes().object);
}

DevxObject import_devx_object(const Context& context, std::span<const std::byte> exported) {
  const auto load = VERBSMITH_MLX5(live(context), mlx5dv_devx_obj_import);
  return DevxObject(import_with<DevxState>(load, context, exported, export_sizes().object, [](void* native) {
    return destroy_with(VERBSMITH_MLX5_IF_ANY(mlx5dv_devx_obj_unimport), native);
  }));
}

Umem register_umem(const Context& context, std::span<std::byte> memory, UmemOptions options) {
  ibv_context* native = live(context);
  mlx5dv_devx_umem_in wanted{.addr = memory.data(),
                             .size = memory.size(),
                             .access = to_native(options.access),
                             .pgsz_bitmap = options.page_sizes.value_or(~std::uint64_t{0}),
                             .dmabuf_fd = options.dmabuf.value_or(0)};
  if (options.dmabuf) wanted.comp_mask = MLX5DV_UMEM_MASK_DMABUF;
  mlx5dv_devx_umem* registered =
      options.page_sizes || options.dmabuf
          ? VERBSMITH_MLX5(native, mlx5dv_devx_umem_reg_ex)(native, &wanted)
          : VERBSMITH_MLX5(native, mlx5dv_devx_umem_reg)(native, wanted.addr, wanted.size, wanted.access);
  if (registered == nullptr) {
    const Failure failure(see_errno);
    throw failure.error(native, format("register {} bytes as a umem", memory.size()),
                        memory.empty() ? "it needs at least one" : rules::mr_access_problem(wanted.access));
  }
  Umem umem = Umem::adopt(registered, with(std::move(options.keep_alive), context));
  if (!options.dmabuf) Internals::state<DevxState>(umem).bytes = memory;
  return umem;
}

Umem allocate_umem(const Context& context, std::size_t size, UmemOptions options) {
  VERBSMITH_MLX5(live(context), mlx5dv_devx_umem_reg);
  const std::shared_ptr<void> pages = map_pages(size, false, true);
  options.keep_alive.emplace_back(pages);
  return register_umem(context, {static_cast<std::byte*>(pages.get()), size}, std::move(options));
}

std::span<std::byte> Umem::bytes() const {
  live(*this);
  return Internals::state<DevxState>(*this).bytes;
}

std::vector<std::byte> Umem::export_bytes() const {
  mlx5dv_devx_umem* umem = live(*this);
  const auto save = VERBSMITH_MLX5(nullptr, mlx5dv_devx_umem_export);
  return export_with(save, umem, export_sizes().umem);
}

Umem import_umem(const Context& context, std::span<const std::byte> exported) {
  const auto load = VERBSMITH_MLX5(live(context), mlx5dv_devx_umem_import);
  return Umem(import_with<DevxState>(load, context, exported, export_sizes().umem, [](void* native) {
    return destroy_with(VERBSMITH_MLX5_IF_ANY(mlx5dv_devx_umem_unimport), native);
  }));
}

}  // namespace mlx5
}  // namespace verbsmith

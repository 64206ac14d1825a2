// What the sources of DevX share.
#pragma once

#include <functional>

#include "mlx5/library.hpp"
#include "verbsmith/mlx5/devx.hpp"

namespace verbsmith::detail {

VERBSMITH_DECLARE_MLX5_KIND(mlx5dv_devx_obj, "DevX object", mlx5dv_devx_obj_destroy)

/// Commands name objects by number, so the library cannot know which uses which. One that the firmware finds
/// busy is set aside, and tried again whenever another has been destroyed.
class DevxState final : public Resource {
 public:
  DevxState(void* native, Destroy destroy, Parents parents);

  const ibv_context* context = nullptr;  ///< for errors; null if it was adopted
  mlx5::Answer answer;
  std::span<std::byte> bytes;

 private:
  int destroy() noexcept override;

  Destroy destroy_;
  Parents kept_;
};

template <>
std::shared_ptr<Resource> wrap(mlx5dv_devx_obj* native, Ownership ownership, Parents parents);

/// Throws EINVAL unless the kernel's interface can carry both. libibverbs would abort.
void check_command_sizes(mlx5::Command command, std::size_t answer_size);

/// Returns the answer that `send` fills in. That returns a `result` as Failure takes it.
mlx5::Answer run_command(const ibv_context* context, mlx5::Command command, std::size_t answer_size,
                         const std::function<int(mlx5::Answer&)>& send);

/// A handle for what `create`, which has the form of mlx5dv_devx_obj_create, makes.
template <typename Object, typename Create>
Object create_by_command(const Context& context, Create create, mlx5::Command command,
                         std::size_t answer_size, Parents parents) {
  Object object;
  mlx5::Answer answer = run_command(context.native(), command, answer_size, [&](mlx5::Answer& room) {
    auto* native = create(context.native(), command.data(), command.size(), room.data(), room.size());
    if (native == nullptr) return see_errno;
    object = Object::adopt(native, with(std::move(parents), context));
    return 0;
  });
  auto& state = Internals::state<DevxState>(object);
  state.context = context.native();
  state.answer = std::move(answer);
  return object;
}

/// What `save`, which has the form of mlx5dv_var_export, writes.
template <typename Native>
std::vector<std::byte> export_with(int (*save)(Native*, void*), Native* native, std::size_t size) {
  std::vector<std::byte> bytes(size);
  check(save(native, bytes.data()), nullptr, format("export a {}", Kind<Native>::name));
  return bytes;
}

/// The other way. `drop` frees libmlx5's struct, and leaves the object.
template <typename State, typename Native>
std::shared_ptr<Resource> import_with(Native* (*load)(ibv_context*, void*), const Context& context,
                                      std::span<const std::byte> exported, std::size_t size,
                                      Resource::Destroy drop) {
  if (exported.size() != size) {
    throw Error(EINVAL,
                format("an exported {} has {} bytes, not {}", Kind<Native>::name, size, exported.size()));
  }
  std::vector<std::byte> aligned(exported.begin(), exported.end());
  Native* native = check(load(context.native(), aligned.data()), context.native(),
                         format("import a {}", Kind<Native>::name));
  return wrap_as<State>(native, Ownership::owned, {context}, drop);
}

}  // namespace verbsmith::detail

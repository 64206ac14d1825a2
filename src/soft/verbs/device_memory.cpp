// Memory on the device, which the application reaches only by copying and through zero-based regions.
#include <algorithm>
#include <cstdlib>

#include "soft/fault/call.hpp"
#include "soft/soft.hpp"
#include "soft/verbs/operations.hpp"
#include "soft/verbs/regions.hpp"

namespace verbsmith::soft {
namespace {

// NICs take their memory's contents in words of this size.
constexpr std::size_t word_size = 4;
constexpr std::uint32_t max_log_alignment = 16;

struct Dm : ibv_dm {
  static Dm& of(ibv_dm* dm) noexcept { return *static_cast<Dm*>(dm); }

  [[nodiscard]] std::byte* range(std::uint64_t offset, std::size_t length, int code) const {
    if (offset > memory->size || length > memory->size - offset) {
      refuse(code, "{} bytes at offset {} do not fit in {} bytes of device memory", length, offset,
             memory->size);
    }
    return memory->bytes + offset;
  }

  [[nodiscard]] std::byte* words(std::uint64_t offset, std::size_t length) const {
    if (offset % word_size != 0 || length % word_size != 0) {
      refuse(EINVAL, "device memory is copied in words: offset {} and length {} must be multiples of {}",
             offset, length, word_size);
    }
    return range(offset, length, EFAULT);
  }

  std::shared_ptr<Context> owner;
  std::shared_ptr<DeviceMemory> memory;
};

int copy_to(ibv_dm* dm, std::uint64_t offset, const void* from, std::size_t length) {
  return errno_result(Call::local("ibv_memcpy_to_dm", dm), [&] {
    std::copy_n(static_cast<const std::byte*>(from), length, Dm::of(dm).words(offset, length));
  });
}

int copy_from(void* to, ibv_dm* dm, std::uint64_t offset, std::size_t length) {
  return errno_result(Call::local("ibv_memcpy_from_dm", dm), [&] {
    std::copy_n(Dm::of(dm).words(offset, length), length, static_cast<std::byte*>(to));
  });
}

ibv_dm* name_memory(ibv_context* context, const std::shared_ptr<DeviceMemory>& memory) {
  return new Dm{{context, copy_to, copy_from, IBV_DM_MASK_HANDLE, memory->handle},
                Context::of(context).share(),
                memory};
}

ibv_dm* alloc_dm(ibv_context* context, ibv_alloc_dm_attr* attributes) {
  return pointer_result({"ibv_alloc_dm", context}, [&] {
    Device& device = Context::of(context).device;
    const std::uint64_t capacity = device.profile.attributes.max_dm_size;
    device.require(capacity != 0, "device memory");
    refuse_unknown(attributes->comp_mask, 0, "comp_mask");
    const std::size_t size = attributes->length;
    if (size == 0 || size > capacity)
      refuse(EINVAL, "the length must be 1 to max_dm_size, {}, not {}", capacity, size);
    if (attributes->log_align_req > max_log_alignment) {
      refuse(EINVAL, "log_align_req is {}, and the limit is {}", attributes->log_align_req,
             max_log_alignment);
    }
    const ControlTurn turn;
    if (size > capacity - device.device_memory_in_use) {
      refuse(ENOMEM, "{} of the {} bytes of device memory are in use", device.device_memory_in_use, capacity);
    }
    // Its regions count from zero, so any alignment that the application can see is met.
    const auto memory = std::make_shared<DeviceMemory>();
    memory->bytes = static_cast<std::byte*>(std::calloc(size, 1));
    if (memory->bytes == nullptr) throw std::bad_alloc();
    Context::of(context).handles->add(memory);
    memory->size = size;
    memory->device = &device;
    device.device_memory_in_use += size;
    return name_memory(context, memory);
  });
}

int free_dm(ibv_dm* dm) {
  return errno_result(Call::teardown("ibv_free_dm", dm), [&] {
    const ControlTurn turn;
    Dm::of(dm).owner->handles->destroy(*Dm::of(dm).memory, "device memory");
    delete &Dm::of(dm);
  });
}

ibv_mr* reg_dm_mr(ibv_pd* pd, ibv_dm* dm, std::uint64_t offset, std::size_t length, unsigned access) {
  return pointer_result({"ibv_reg_mr", pd}, [&] {
    const Context& context = *Pd::of(pd).owner;
    check_region_access(context.device, access);
    if ((access & (IBV_ACCESS_ZERO_BASED | IBV_ACCESS_ON_DEMAND)) != IBV_ACCESS_ZERO_BASED) {
      refuse(EINVAL, "a region of device memory needs IBV_ACCESS_ZERO_BASED, and cannot be on demand");
    }
    const ControlTurn turn;
    context.check_owns(dm->context, "device memory");
    const auto region = std::make_shared<Region>();
    region->memory = reinterpret_cast<std::uintptr_t>(Dm::of(dm).range(offset, length, EINVAL));
    region->length = length;
    region->access = access;
    region->device_memory = Use(context.handles->find<DeviceMemory>(dm->handle, "device memory"));
    return register_region(Pd::of(pd), region, nullptr);
  });
}

}  // namespace

void offer_device_memory(verbs_context& table) {
  table.alloc_dm = alloc_dm;
  table.free_dm = free_dm;
  table.reg_dm_mr = reg_dm_mr;
}

ibv_dm* verbs::import_dm(ibv_context* context, std::uint32_t handle) {
  return pointer_result({"ibv_import_dm", context}, [&] {
    const ControlTurn turn;
    return name_memory(context, Context::of(context).handles->find<DeviceMemory>(handle, "device memory"));
  });
}

// Only a driver in the kernel can make a dma-buf.
int verbs::dm_export_dmabuf_fd(ibv_dm* dm) {
  return minus_one_result({"ibv_dm_export_dmabuf_fd", dm}, [] {
    refuse(EOPNOTSUPP, "the soft device cannot export its memory as a dma-buf");
  });
}

void verbs::unimport_dm(ibv_dm* dm) {
  errno_result(Call::teardown("ibv_unimport_dm", dm), [&] {
    const ControlTurn turn;
    delete &Dm::of(dm);
  });
}

}  // namespace verbsmith::soft

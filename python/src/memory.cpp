// pyverbs.mr.
#include <algorithm>
#include <cstring>

#include "framework/function.hpp"
#include "framework/threads.hpp"
#include "host_memory.hpp"
#include "live_memory.hpp"
#include "region.hpp"
#include "verbsmith/context.hpp"
#include "verbsmith/device_memory.hpp"
#include "verbsmith/fork.hpp"
#include "verbsmith/memory_window.hpp"
#include "verbsmith/mlx5/memory.hpp"
#include "verbsmith/protection_domain.hpp"
#include "verbsmith/provider_buffer.hpp"

namespace verbsmith::python {
namespace {

/// `source` is an address or an object with memory, of which a `length` of 0 takes all.
HostMemory memory_at(nb::handle source, std::size_t length) {
  if (PyLong_Check(source.ptr())) {
    const auto address = Argument<std::uintptr_t>(source.ptr(), {"MR: ", "address", "an int"}).get();
    return with_owner({reinterpret_cast<std::byte*>(address), address == 0 ? 0 : length});
  }
  HostMemory memory = HostMemory::of(source);
  if (length > memory.bytes.size()) {
    throw std::invalid_argument("The length is " + std::to_string(length) + ", but the buffer has " +
                                std::to_string(memory.bytes.size()) + " bytes");
  }
  if (length != 0) memory.bytes = memory.bytes.first(length);
  return memory;
}

struct Region : MemoryRegion {
  HostMemory memory;  ///< what `read`, `write` and the buffer protocol reach
  Access granted = Access::none;
  std::shared_ptr<void> mark;
  nb::object address;  ///< made once, since programs read it for each request

  void use(HostMemory next) {
    mark = mark_live(next);
    address = nb::int_(reinterpret_cast<std::uintptr_t>(next.bytes.data()));
    memory = std::move(next);
  }

  [[nodiscard]] std::span<std::byte> range(std::int64_t offset, std::int64_t length) const {
    const std::size_t size = memory.bytes.size();
    if (offset < 0 || length < 0 || static_cast<std::size_t>(offset) + length > size) [[unlikely]] {
      throw std::out_of_range(std::to_string(length) + " bytes at offset " + std::to_string(offset) +
                              " do not lie within the MR's " + std::to_string(size) +
                              " bytes of host memory");
    }
    const std::span part = memory.bytes.subspan(offset, length);
    if (!memory.is_surely_mapped()) check_mapped(part);
    return part;
  }
};

void open(Resource& self, MemoryRegion region, HostMemory memory = {}, Access access = Access::none) {
  hold<MemoryRegion>(self, Region{std::move(region), {}, access}).use(std::move(memory));
}

/// A view holds the memory, not the MR: closing the MR ends the device's access, and the view stays good.
int get_buffer(PyObject* self, Py_buffer* view, int flags) noexcept {
  view->obj = nullptr;
  try {
    Argument<Region&> region(self, {"", "The object", "an MR"});
    const HostMemory& memory = region.get().memory;
    if (memory.bytes.data() == nullptr && !memory.owner)
      raise(PyExc_BufferError, "The MR has no host memory");
    if (!memory.is_surely_mapped()) check_mapped(memory.bytes);
    const nb::capsule owner(new auto(memory.owner), [](void* held) noexcept {
      delete static_cast<std::shared_ptr<PyObject>*>(held);
    });
    return PyBuffer_FillInfo(view, owner.ptr(), memory.bytes.data(), std::ssize(memory.bytes),
                             !memory.writable, flags);
  } catch (...) {
    set_python_error();
    return -1;
  }
}

/// Unless a type has this, numpy drops the view at once and relies on the exporter.
void release_buffer(PyObject* /*self*/, Py_buffer* /*view*/) noexcept {}

/// What a region holds so that its memory stays. Pages that the MR allocated share nothing with other data,
/// so they can be left out of a forked child.
std::shared_ptr<const void> keep(const HostMemory& memory, bool is_own, Access access) {
  if (!is_own || has(access, Access::on_demand)) return memory.owner;
  struct Kept {
    std::shared_ptr<PyObject> owner;
    std::shared_ptr<void> hidden;  // goes first
  };
  std::span pages = memory.bytes;
  if (has(access, Access::huge_pages)) {
    constexpr std::size_t huge_page = 2 << 20;
    pages = {pages.data(), (pages.size() + huge_page - 1) / huge_page * huge_page};
  }
  return std::make_shared<Kept>(Kept{memory.owner, keep_from_children(pages)});
}

/// `hold` shows a handle's C struct, and these have none that older headers declare.
struct Hints {
  DmaHandle handle;
};

struct Buffer {
  ProviderBuffer handle;
  HostMemory memory;
  std::shared_ptr<void> mark;
};

void register_extended(Resource& self, ProtectionDomain& pd, nb::handle address, bool is_own,
                       std::size_t length, Access access, bool implicit, std::optional<std::uint64_t> iova,
                       std::optional<int> descriptor, std::uint64_t offset, Hints* hints, Buffer* buffer) {
  const HostMemory memory = memory_at(address, length);
  memory.check(access);
  newer::MrInitAttr wanted{.length = length, .access = static_cast<int>(access)};
  Parents parents{keep(memory, is_own, access)};
  if (implicit || is_own || memory.bytes.data() != nullptr) {
    wanted.comp_mask |= newer::IBV_REG_MR_MASK_ADDR;
    wanted.addr = implicit ? nullptr : memory.bytes.data();
    wanted.length = implicit ? SIZE_MAX : memory.bytes.size();
  }
  if (iova) {
    wanted.comp_mask |= newer::IBV_REG_MR_MASK_IOVA;
    wanted.iova = *iova;
  }
  if (descriptor) {
    wanted.comp_mask |= newer::IBV_REG_MR_MASK_FD | newer::IBV_REG_MR_MASK_FD_OFFSET;
    wanted.fd = *descriptor;
    wanted.fd_offset = offset;
  }
  if (hints) {
    wanted.comp_mask |= newer::IBV_REG_MR_MASK_DMAH;
    wanted.dmah = hints->handle.native();
    parents.emplace_back(hints->handle);
  }
  if (buffer) {
    wanted.comp_mask |= newer::IBV_REG_MR_MASK_BUF;
    wanted.buf = buffer->handle.native();
    parents.emplace_back(buffer->handle);
  }
  open(self, pd.register_memory(wanted, std::move(parents)), memory, access);
}

void bind_extended_registration() {
  def("MREx._register_ex_",
      [](Resource& self, ProtectionDomain& pd, nb::handle address, bool is_own, std::size_t length,
         Access access, bool implicit, std::optional<std::uint64_t> iova, std::optional<int> descriptor,
         std::uint64_t offset, Hints* hints, Buffer* buffer) {
        register_extended(self, pd, address, is_own, length, access, implicit, iova, descriptor, offset,
                          hints, buffer);
      });
  def("BufMR._register_buf_", [](Resource& self, ProtectionDomain& pd, Buffer& buffer, std::size_t length,
                                 Access access, std::size_t offset) {
    const MemoryRegion region = pd.register_buffer(buffer.handle, offset, length, access);
    open(self, region, {.bytes = region.bytes(), .owner = buffer.memory.owner}, access);
  });
  def("Buf._allocate_", [](Resource& self, ProtectionDomain& pd, std::size_t size) {
    const auto buffer = std::make_shared<ProviderBuffer>(pd.allocate_buffer(size));
    // No Python object owns this memory. Its views hold the buffer, as those of other MRs hold their owner.
    const HostMemory memory{.bytes = buffer->bytes(), .owner = {buffer, Py_None}};
    hold(self, Buffer{*buffer, memory, mark_live(memory)});
  });
  def_property("Buf.addr",
               [](Buffer& self) { return reinterpret_cast<std::uintptr_t>(self.memory.bytes.data()); });
  def_property("Buf.size", [](Buffer& self) { return self.memory.bytes.size(); });
  def("Buf.export_dmabuf_fd", [](Buffer& self) { return self.handle.export_dmabuf(); });
  def("DMAHandle._create_", [](Resource& self, Context& context, std::uint32_t mask, std::uint32_t cpu,
                               std::uint8_t hint, std::uint8_t type) {
    hold(self, Hints{context.create_dma_handle(newer::DmahInitAttr{mask, cpu, hint, type})});
  });
}

void bind_registration() {
  def("MR._register_",
      [](Resource& self, ProtectionDomain& pd, nb::handle address, bool is_own, std::size_t length,
         Access access, bool implicit, std::optional<std::uint64_t> iova) {
        const HostMemory memory = memory_at(address, length);
        memory.check(access);
        open(self,
             implicit ? pd.register_address_space(access)
                      : pd.register_memory(memory.bytes.data(), memory.bytes.size(), access,
                                           {iova, {keep(memory, is_own, access)}}),
             memory, access);
      });
  def("MR._hold_", [](Resource& self, nb::handle source) { hold(self, Region{{}, HostMemory::of(source)}); });
  def("MR._import_", [](Resource& self, ProtectionDomain& pd, std::uint32_t handle, nb::handle address) {
    const MemoryRegion region = pd.import_region(handle);
    open(self, region, memory_at(address, region.native()->length));
  });
  def("MR._reregister_", [](Region& self, int changes, ProtectionDomain* pd, nb::handle address,
                            std::size_t length, Access access) {
    const bool moves = (changes & IBV_REREG_MR_CHANGE_TRANSLATION) != 0;
    const HostMemory memory = moves ? memory_at(address, length) : self.memory;
    const Access granted = (changes & IBV_REREG_MR_CHANGE_ACCESS) != 0 ? access : self.granted;
    memory.check(granted);
    self.reregister(changes, pd ? *pd : ProtectionDomain(), moves ? memory.bytes.data() : nullptr,
                    moves ? memory.bytes.size() : length, access, {memory.owner});
    self.use(memory);
    self.granted = granted;
  });
  def("DMMR._register_dm_",
      [](Resource& self, ProtectionDomain& pd, std::size_t length, Access access, DeviceMemory& memory,
         std::uint64_t offset) { open(self, pd.register_device_memory(memory, offset, length, access)); });
  def("DmaBufMR._register_dmabuf_", [](Resource& self, ProtectionDomain& pd, std::size_t length,
                                       Access access, int descriptor, std::uint64_t offset) {
    open(self, pd.register_dmabuf(descriptor, offset, length, access, offset));
  });
  def("Mlx5DmaBufMR._register_mlx5_",
      [](Resource& self, ProtectionDomain& pd, std::uint64_t offset, std::size_t length, std::uint64_t iova,
         int descriptor, Access access, mlx5::DmabufFlags flags) {
        open(self, mlx5::register_dmabuf(pd, descriptor, offset, length, access, flags, iova));
      });
  def("MW._create_",
      [](Resource& self, ProtectionDomain& pd, WindowType type) { hold(self, pd.create_window(type)); });
  def("inc_rkey", [](std::uint32_t rkey) { return ibv_inc_rkey(rkey); });
}

void bind_access() {
  def_property("MR.buf", [](Region& self) { return nb::handle(self.address); });
  def("MR._relies_on_", [](Region& self, std::uintptr_t address, std::size_t length) {
    const auto start = reinterpret_cast<std::uintptr_t>(self.memory.bytes.data());
    const bool overlaps =
        start < address ? address - start < self.memory.bytes.size() : start - address < length;
    return overlaps && !self.memory.owner && !has(self.granted, Access::on_demand);
  });
  def("MR._is_local_only_", [](Region& self) {
    constexpr Access remote = Access::remote_read | Access::remote_write | Access::remote_atomic;
    return !self.memory.bytes.empty() && (self.granted & remote) == Access::none;
  });
  def("MR.read", [](Region& self, std::int64_t length, std::int64_t offset) {
    return Bytes(self.range(offset, length));
  });
  def("MR.write", [](Region& self, Bytes data, std::optional<std::int64_t> length, std::int64_t offset) {
    if (!self.memory.writable) throw std::invalid_argument("The MR's buffer is read-only");
    const std::span target = self.range(offset, length.value_or(std::ssize(data)));
    const std::size_t copied = std::min(data.size(), target.size());
    if (copied != 0) std::memmove(target.data(), data.data(), copied);
    std::ranges::fill(target.subspan(copied), std::byte{0});
  });
}

const Binder memory_binder([](nb::module_& module) {
  add_type(module, "pyverbs._native.Region", resource_type, sizeof(Resource),
           {{Py_bf_getbuffer, reinterpret_cast<void*>(get_buffer)},
            {Py_bf_releasebuffer, reinterpret_cast<void*>(release_buffer)}});
  bind_registration();
  bind_extended_registration();
  bind_access();
});

}  // namespace

void open_unmapped(Resource& mr, MemoryRegion region) { open(mr, std::move(region)); }

}  // namespace verbsmith::python

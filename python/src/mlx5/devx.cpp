// Of pyverbs.providers.mlx5: DevX, its events, and what else a context allocates on the card.
#include <sys/eventfd.h>

#include <cstring>

#include "framework/function.hpp"
#include "framework/threads.hpp"
#include "live_memory.hpp"
#include "mlx5/lists.hpp"
#include "support/descriptor.hpp"
#include "verbsmith/mlx5/devx_events.hpp"
#include "verbsmith/mlx5/doorbells.hpp"
#include "verbsmith/mlx5/memory.hpp"
#include "verbsmith/mlx5/scheduling.hpp"

namespace verbsmith::python {
namespace {

using mlx5::DevxObject;
using std::size_t;
using std::uint32_t;
using std::uint64_t;

nb::bytes as_bytes(Bytes bytes) { return nb::bytes(bytes.data(), bytes.size()); }

void bind_devx_objects() {
  def("Mlx5Context._command_", [](Context& self, Bytes command, size_t size) {
    return as_bytes(mlx5::devx_command(self, command, size));
  });
  def("Mlx5Context.devx_query_eqn",
      [](Context& self, uint32_t vector) { return mlx5::query_event_queue_number(self, vector); });
  def("_mlx5_export_sizes", [] {
    const mlx5::ExportSizes sizes = mlx5::export_sizes();
    return std::tuple(sizes.var, sizes.umem, sizes.object);
  });

  def("Mlx5DevxObj._create_", [](Resource& self, Context& context, Bytes command, size_t size) {
    hold(self, mlx5::create_devx_object(context, command, size));
  });
  def("Mlx5DevxObj._import_", [](Resource& self, Context& context, Bytes data) {
    hold(self, mlx5::import_devx_object(context, data));
  });
  def_property("Mlx5DevxObj.obj",
               [](DevxObject& self) { return reinterpret_cast<std::uintptr_t>(self.native()); });
  def("Mlx5DevxObj._answer_", [](DevxObject& self) { return as_bytes(self.answer()); });
  def("Mlx5DevxObj._query_",
      [](DevxObject& self, Bytes command, size_t size) { return as_bytes(self.query(command, size)); });
  def("Mlx5DevxObj._modify_",
      [](DevxObject& self, Bytes command, size_t size) { return as_bytes(self.modify(command, size)); });
  def("Mlx5DevxObj.export", [](DevxObject& self) { return as_bytes(self.export_bytes()); });

  def("Mlx5DevxMsiVector._create_",
      [](Resource& self, Context& context) { hold(self, mlx5::allocate_interrupt_vector(context)); });
  def("Mlx5DevxEq._create_", [](Resource& self, Context& context, Bytes command, size_t size) {
    hold(self, mlx5::create_event_queue(context, command, size));
  });
  def("Mlx5DevxEq._answer_", [](mlx5::EventQueue& self) { return as_bytes(self.answer()); });
}

struct MarkedUmem : mlx5::Umem {
  std::uintptr_t address = 0;
  std::shared_ptr<void> mark{};
};

/// `size` bytes of a buffer from its first aligned address on, or at a bare address.
HostMemory umem_memory(nb::handle source, size_t size, size_t alignment) {
  if (PyLong_Check(source.ptr())) {
    const auto address = Argument<std::uintptr_t>(source.ptr(), {"Mlx5UMEM: ", "addr", "an int"}).get();
    return with_owner({reinterpret_cast<std::byte*>(address), size});
  }
  HostMemory memory = HostMemory::of(source);
  void* start = memory.bytes.data();
  size_t room = memory.bytes.size();
  if (size > room || std::align(alignment, size, start, room) == nullptr) {
    throw std::invalid_argument("The size is " + std::to_string(size) + ", but the buffer has " +
                                std::to_string(memory.bytes.size()) + " bytes");
  }
  memory.bytes = {static_cast<std::byte*>(start), size};
  return memory;
}

void bind_umems() {
  def("Mlx5UMEM._register_", [](Resource& self, Context& context, nb::handle source, size_t size,
                                size_t alignment, Access access, std::optional<uint64_t> page_sizes,
                                std::optional<int> dmabuf) {
    const HostMemory memory = umem_memory(source, size, alignment);
    memory.check(access);
    hold<mlx5::Umem>(
        self,
        MarkedUmem{mlx5::register_umem(context, memory.bytes, {access, page_sizes, dmabuf, {memory.owner}}),
                   reinterpret_cast<std::uintptr_t>(memory.bytes.data()), mark_live(memory)});
  });
  def("Mlx5UMEM._import_", [](Resource& self, Context& context, Bytes data) {
    hold<mlx5::Umem>(self, MarkedUmem{mlx5::import_umem(context, data)});
  });
  def_property("Mlx5UMEM.umem_addr", [](MarkedUmem& self) {
    return self.address != 0 ? std::optional(self.address) : std::nullopt;
  });
  def("Mlx5UMEM.export", [](mlx5::Umem& self) { return as_bytes(self.export_bytes()); });
}

struct EventCounter {
  std::shared_ptr<support::Descriptor> descriptor;
};

uint64_t take_count(int descriptor, const Wait& wait) {
  const Wait fixed = wait.started();
  eventfd_t count = 0;
  do {
    fixed.until_readable({descriptor}, "a DevX event");
  } while (eventfd_read(descriptor, &count) != 0);
  return count;
}

auto event_to_python(const mlx5::DevxEvent& event) { return std::pair(event.cookie, as_bytes(event.data)); }

void bind_devx_events() {
  using Channel = mlx5::DevxChannel;
  def("EventChannel._create_", [](Resource& self, Context& context, mlx5::ChannelFlags flags) {
    hold(self, mlx5::create_devx_channel(context, flags));
  });
  def("EventChannel._subscribe_", [](Channel& self, nb::handle events, uint64_t cookie, DevxObject* object) {
    self.subscribe(object != nullptr ? *object : DevxObject(),
                   list_of<std::uint16_t>(events, "events_num", "an int"), cookie);
  });
  def("EventChannel._subscribe_counter_",
      [](Channel& self, std::uint16_t event, int counter, DevxObject* object) {
        self.subscribe_counter(object != nullptr ? *object : DevxObject(), event, counter);
      });
  def("EventChannel._wait_", [](Channel& self, size_t size, Timeout timeout) {
    return event_to_python(
        blocking({&self}, timeout, [&](const Wait& wait) { return self.wait(wait, size); }));
  });

  def("EventFD._create_", [](Resource& self, uint32_t count, int flags) {
    // Not blocking, so that of two threads that saw one count, the one that loses it waits on.
    auto descriptor = std::make_shared<support::Descriptor>(
        support::Descriptor::unmarked([&] { return eventfd(count, flags | EFD_CLOEXEC | EFD_NONBLOCK); }));
    if (descriptor->number() < 0) throw Error(errno, "cannot create an eventfd");
    hold(self, EventCounter{std::move(descriptor)});
  });
  def("EventFD._number_", [](EventCounter& self) { return self.descriptor->number(); });
  def("EventFD._take_", [](EventCounter& self, Channel& channel, Timeout timeout) {
    return blocking({&self, &channel}, timeout,
                    [&](const Wait& wait) { return take_count(self.descriptor->number(), wait); });
  });

  def("Mlx5DevxCmdComp._create_",
      [](Resource& self, Context& context) { hold(self, mlx5::create_query_channel(context)); });
  def("Mlx5DevxObj._query_async_",
      [](DevxObject& self, Bytes command, size_t size, uint64_t id, mlx5::QueryChannel& channel) {
        channel.query(self, command, size, id);
      });
  def("Mlx5DevxCmdComp.get_async_cmd_comp", [](mlx5::QueryChannel& self, size_t size, Timeout timeout) {
    return event_to_python(
        blocking({&self}, timeout, [&](const Wait& wait) { return self.wait(size, wait); }));
  });
}

/// Calls `use` with a zero of the unsigned type that has `width` bytes.
template <typename Use>
auto with_word(size_t width, Use use) {
  switch (width) {
    case 1: return use(std::uint8_t{});
    case 2: return use(std::uint16_t{});
    case 4: return use(uint32_t{});
    case 8: return use(uint64_t{});
    default:
      throw std::invalid_argument("An atomic on device memory has 1, 2, 4 or 8 bytes, not " +
                                  std::to_string(width));
  }
}

void bind_pages() {
  def("Mlx5UAR._create_", [](Resource& self, Context& context, uint32_t type) {
    hold(self, mlx5::allocate_uar(context, static_cast<mlx5::UarType>(type)));
  });
  def("Mlx5UAR.export_dmabuf_fd", [](mlx5::Uar& self) { return self.export_dmabuf(); });
  def("Mlx5VAR._create_", [](Resource& self, Context& context, uint32_t flags) {
    hold(self, mlx5::allocate_var(context, flags));
  });
  def("Mlx5VAR._import_",
      [](Resource& self, Context& context, Bytes data) { hold(self, mlx5::import_var(context, data)); });
  def("Mlx5VAR.export", [](mlx5::Var& self) { return as_bytes(self.export_bytes()); });
  def("Mlx5PP._create_", [](Resource& self, Context& context, Bytes rate, mlx5::PacingFlags flags) {
    hold(self, mlx5::allocate_pacing_entry(context, rate, flags));
  });

  using Operation = mlx5::DeviceMemoryOperation;
  def("Mlx5DmOpAddr._map_", [](Resource& self, DeviceMemory& memory, std::uint8_t operation) {
    hold(self, Operation(memory, operation));
  });
  def_property("Mlx5DmOpAddr.addr",
               [](Operation& self) { return reinterpret_cast<std::uintptr_t>(self.address()); });
  def("Mlx5DmOpAddr.write", [](Operation& self, Bytes data) {
    with_word(data.size(), [&](auto word) {
      std::memcpy(&word, data.data(), sizeof word);
      self.store(word);
    });
  });
  def("Mlx5DmOpAddr.read", [](Operation& self, size_t length) {
    return with_word(length, [&](auto word) {
      word = self.load<decltype(word)>();
      return nb::bytes(&word, sizeof word);
    });
  });
}

const Binder mlx5_devx_binder([] {
  bind_devx_objects();
  bind_umems();
  bind_devx_events();
  bind_pages();
});

}  // namespace
}  // namespace verbsmith::python

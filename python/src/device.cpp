// pyverbs.device, pyverbs.fork, and the package verbsmith.
#include "verbsmith/device.hpp"

#include <endian.h>

#include <algorithm>
#include <cstdlib>

#include "framework/function.hpp"
#include "framework/threads.hpp"
#include "verbsmith/device_memory.hpp"
#include "verbsmith/faults.hpp"
#include "verbsmith/profile.hpp"
#include "verbsmith/queue_pair.hpp"
#include "verbsmith/work_queue.hpp"

namespace verbsmith::python {
namespace {

ibv_gid_entry native_entry(const GidEntry& entry) {
  return {entry.gid.native(), entry.index, entry.port, static_cast<std::uint32_t>(entry.type),
          entry.interface_index};
}

// pyverbs passes P_Keys as the C functions do, in network byte order.

void bind_devices() {
  def("driver_name", [] { return driver_name(); });
  def("Faults._install_",
      [](Resource& self, const std::string& rules, std::uint64_t seed) { hold(self, Faults(rules, seed)); });
  def("Faults._count_", [](Faults& self) { return self.hits(); });
  def("_convert_profile", [](const std::string& source) {
    ConvertedProfile profile;
    {
      const nb::gil_scoped_release released;  // another thread may be writing to the pipe
      profile = convert_profile(source);
    }
    return std::tuple(std::move(profile.json), std::move(profile.notes));
  });
  def("fork_init", [] { enable_fork_support(); });
  def("is_fork_initialized", [] { return fork_status(); });
  def("_list_devices", [] {
    std::vector<std::tuple<std::string, std::uint64_t, NodeType, Transport, int>> list;
    for (const Device& device : devices()) {
      list.emplace_back(device.name(), device.guid(), device.node_type(), device.transport(), device.index());
    }
    return list;
  });
}

void bind_context() {
  def("Context._find_",
      [](Resource&, const std::string& name) { return std::string(Device::find(name).name()); });
  def("Context._open_", [](Resource& self, const std::string& name) { hold(self, Context::open(name)); });
  def("Context._import_",
      [](Resource& self, int command_fd) { hold(self, Context::import_from(command_fd)); });
  def("Context._share_", [](Resource& self, Context& other) { hold(self, other); });
  def("Context._device_name_", [](Context& self) { return self.name(); });
  def("Context.query_device", [](Context& self) { return self.query_device(); });
  def("Context.query_device_ex", [](Context& self, ibv_query_device_ex_input* input) {
    return self.query_device_ex(input ? *input : ibv_query_device_ex_input{});
  });
  def("Context.query_port", [](Context& self, std::uint8_t port) { return self.query_port(port); });
  def("Context.query_inline_limit",
      [](Context& self, int type) { return self.query_inline_limit(static_cast<QpType>(type)); });
  def("Context.query_port_speed",
      [](Context& self, std::uint32_t port) { return self.query_port_speed(port); });
  def("Context.query_pkey",
      [](Context& self, std::uint8_t port, int index) { return htobe16(self.query_pkey(port, index)); });
  def("Context.get_pkey_index", [](Context& self, std::uint8_t port, std::uint16_t pkey) {
    return self.pkey_index(port, be16toh(pkey));
  });
  def("Context._query_gid_", [](Context& self, std::uint8_t port, int index) {
    return nb::bytes(self.query_gid(port, index).bytes.data(), sizeof(ibv_gid));
  });
  def("Context.query_gid_ex",
      [](Context& self, std::uint32_t port, std::uint32_t index, std::uint32_t flags) {
        return native_entry(self.query_gid_entry(port, index, flags));
      });
  def("Context._pick_gid_", [](Context& self, std::uint8_t port, ibv_gid* peer) {
    return native_entry(self.pick_gid(port, peer ? std::optional(Gid::from_native(*peer)) : std::nullopt));
  });
  def("Context._query_gid_table_", [](Context& self, std::size_t capacity, std::uint32_t flags) {
    constexpr std::size_t more_than_any_table = 1 << 16;
    std::vector<ibv_gid_entry> entries(std::min(capacity, more_than_any_table));
    entries.resize(self.query_gid_table(entries, flags).size());
    return entries;
  });
  def("Context.query_rt_values_ex", [](Context& self, std::uint32_t mask) {
    const timespec clock = self.query_clock(mask).raw_clock;
    return std::pair(clock.tv_sec, clock.tv_nsec);
  });
  def("Context._wait_event_", [](Context& self, Timeout timeout) {
    const AsyncEvent event =
        blocking({&self}, timeout, [&](const Wait& wait) { return self.wait_event(wait); });
    const bool lives = event.qp() || event.cq() || event.srq() || event.work_queue();
    const auto address = reinterpret_cast<std::uintptr_t>(lives ? event.native().element.qp : nullptr);
    return std::tuple(event.native(), event.qp_num(), event.port(), address);
  });
}

void bind_device_memory() {
  def("DM._allocate_", [](Resource& self, Context& context, ibv_alloc_dm_attr& attributes) {
    hold(self, context.allocate_device_memory(attributes));
  });
  def("DM._import_", [](Resource& self, Context& context, std::uint32_t handle) {
    hold(self, context.import_device_memory(handle));
  });
  def("DM.export_dmabuf_fd", [](DeviceMemory& self) { return self.export_dmabuf(); });
  def("DM.copy_to_dm", [](DeviceMemory& self, std::uint64_t offset, Bytes data, std::size_t length) {
    if (data.size() >= length) return self.write(offset, data.first(length));
    // calloc touches no page, so an absurd length is refused at once.
    const std::unique_ptr<std::byte, void (*)(void*)> padded(static_cast<std::byte*>(std::calloc(length, 1)),
                                                             std::free);
    if (!padded) throw std::bad_alloc();
    std::ranges::copy(data, padded.get());
    self.write(offset, {padded.get(), length});
  });
  def("DM.copy_from_dm", [](DeviceMemory& self, std::uint64_t offset, std::uint32_t length) {
    nb::object result = checked(PyBytes_FromStringAndSize(nullptr, length));
    self.read(offset, {reinterpret_cast<std::byte*>(PyBytes_AS_STRING(result.ptr())), length});
    return result;
  });
}

const Binder device_binder([] {
  bind_devices();
  bind_context();
  bind_device_memory();
});

}  // namespace
}  // namespace verbsmith::python

// What a device, its ports and its tables look like.
#include <endian.h>

#include <algorithm>
#include <cstring>

#include "schema/schema.hpp"
#include "soft/frontend/ibverbs/call.hpp"
#include "soft/frontend/ibverbs/operations.hpp"
#include "soft/os/clock.hpp"
#include "soft/soft.hpp"

namespace verbsmith::soft {
namespace {

constexpr __be16 default_partition = 0xffff;

Device& device_of(ibv_context* context) { return ContextHandle::of(context).device; }

// The caller's struct may be older and shorter than ours, or newer and longer.
template <typename Struct>
void copy_sized(void* to, std::size_t size, const Struct& from) {
  std::memset(to, 0, size);
  std::memcpy(to, &from, std::min(size, sizeof from));
}

int query_port_sized(ibv_context* context, std::uint8_t number, ibv_port_attr* attributes, std::size_t size) {
  return errno_result({"ibv_query_port", context}, [&] {
    const CallGuard guard;
    copy_sized(attributes, size, device_of(context).port(number).attributes());
  });
}

int query_device_ex(ibv_context* context, const ibv_query_device_ex_input* input,
                    ibv_device_attr_ex* attributes, std::size_t size) {
  return errno_result({"ibv_query_device", context}, [&] {
    if (input != nullptr) refuse_unknown(input->comp_mask, 0, "comp_mask", EINVAL);
    copy_sized(attributes, size, device_of(context).features());
  });
}

int query_rt_values(ibv_context* context, ibv_values_ex* values) {
  return errno_result({"ibv_query_rt_values_ex", context}, [&] {
    const Device& device = device_of(context);
    refuse_unknown(values->comp_mask, IBV_VALUES_MASK_RAW_CLOCK, "comp_mask");
    device.require(device.features().completion_timestamp_mask != 0, "a clock");
    // The raw clock counts the ticks of completion timestamps, all in one field.
    if (values->comp_mask != 0) values->raw_clock = {.tv_sec = 0, .tv_nsec = read_clock()};
  });
}

bool is_filled(const ibv_gid_entry& slot) { return kind_of(slot.gid) != GidKind::empty; }

/// Null for an empty slot.
const ibv_gid_entry* gid_slot(ibv_context* context, std::uint32_t port_number, std::uint32_t index) {
  const Port& port = device_of(context).port(port_number);
  if (index >= static_cast<std::uint32_t>(port.attributes().gid_tbl_len)) {
    refuse(EINVAL, "GID index {} is past the table's {} slots", index, port.attributes().gid_tbl_len);
  }
  return index < port.gids().size() && is_filled(port.gids()[index]) ? &port.gids()[index] : nullptr;
}

void check_gid_query(std::uint32_t flags, std::size_t entry_size) {
  refuse_unknown(flags, 0, "flags", EINVAL);
  if (entry_size < sizeof(ibv_gid_entry)) refuse(EINVAL, "{} bytes are too few for a GID entry", entry_size);
}

}  // namespace

void offer_queries(verbs_context& table) {
  table.query_port = query_port_sized;
  table.query_device_ex = query_device_ex;
  table.query_rt_values = query_rt_values;
  table.context.ops._compat_query_device = verbs::query_device;
  table.context.ops._compat_query_port = verbs::query_port;
}

int verbs::query_device(ibv_context* context, ibv_device_attr* attributes) {
  return errno_result({"ibv_query_device", context}, [&] { *attributes = device_of(context).limits(); });
}

int verbs::query_port(ibv_context* context, std::uint8_t number, _compat_ibv_port_attr* attributes) {
  return query_port_sized(context, number, reinterpret_cast<ibv_port_attr*>(attributes),
                          offsetof(ibv_port_attr, port_cap_flags2));
}

int verbs::query_port_speed(ibv_context* context, std::uint32_t port, std::uint64_t* speed) {
  return errno_result({"ibv_query_port_speed", context}, [&] {
    const CallGuard guard;
    const ibv_port_attr& attributes = device_of(context).port(port).attributes();
    *speed = attributes.state == IBV_PORT_ACTIVE ? schema::port_speed(attributes) : 0;
  });
}

int verbs::query_gid(ibv_context* context, std::uint8_t port, int index, ibv_gid* gid) {
  return minus_one_result({"ibv_query_gid", context}, [&] {
    const auto* entry = gid_slot(context, port, index);
    *gid = entry == nullptr ? ibv_gid{} : entry->gid;
  });
}

int verbs::query_gid_ex(ibv_context* context, std::uint32_t port, std::uint32_t index, ibv_gid_entry* entry,
                        std::uint32_t flags, std::size_t entry_size) {
  return errno_result({"ibv_query_gid", context}, [&] {
    check_gid_query(flags, entry_size);
    const auto* found = gid_slot(context, port, index);
    if (found == nullptr) refuse_probe(ENODATA, "GID slot {} is empty", index);
    copy_sized(entry, entry_size, *found);
  });
}

ssize_t verbs::query_gid_table(ibv_context* context, ibv_gid_entry* entries, std::size_t capacity,
                               std::uint32_t flags, std::size_t entry_size) {
  std::size_t count = 0;
  const int error = errno_result({"ibv_query_gid_table", context}, [&] {
    check_gid_query(flags, entry_size);
    for (const auto& port : device_of(context).ports()) {
      for (const auto& entry : port.gids()) {
        if (!is_filled(entry)) continue;
        if (count == capacity) refuse(EINVAL, "the device has more than {} GIDs", capacity);
        copy_sized(reinterpret_cast<std::byte*>(entries) + count++ * entry_size, entry_size, entry);
      }
    }
  });
  return error == 0 ? static_cast<ssize_t>(count) : -error;
}

int verbs::query_pkey(ibv_context* context, std::uint8_t port, int index, __be16* key) {
  return minus_one_result({"ibv_query_pkey", context}, [&] {
    const int slots = device_of(context).port(port).attributes().pkey_tbl_len;
    if (index < 0 || index >= slots)
      refuse(EINVAL, "P_Key index {} is past the table's {} slots", index, slots);
    *key = index == 0 ? default_partition : 0;
  });
}

int verbs::get_pkey_index(ibv_context* context, std::uint8_t port, __be16 key) {
  return minus_one_result({"ibv_get_pkey_index", context}, [&] {
    device_of(context).port(port);
    if (key != default_partition) refuse_probe(ENOENT, "the port is not in partition {:#x}", be16toh(key));
  });
}

}  // namespace verbsmith::soft

// The profile format: what `verbsmith info --json` writes, and VERBSMITH_PROFILE reads.
//
// Saved profiles must load for ever, so keys and names are only ever added.
#pragma once

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace verbsmith::schema {

constexpr unsigned version = 2;

/// The keys that give the document its shape. All others are in the tables below.
namespace key {
constexpr const char* version = "version";
constexpr const char* driver = "driver";
constexpr const char* devices = "devices";
constexpr const char* name = "name";
constexpr const char* ports = "ports";
constexpr const char* mlx5 = "mlx5";
constexpr const char* orig_attr = "orig_attr";
constexpr const char* max_inline_data = "max_inline_data";
constexpr const char* num_comp_vectors = "num_comp_vectors";
constexpr const char* gids = "gids";
constexpr const char* index = "index";
constexpr const char* gid = "gid";
constexpr const char* type = "type";
constexpr const char* interface = "interface";
}  // namespace key

/// How a value is written.
enum class Notation {
  number,
  hex,   ///< A string such as "0x2c9".
  guid,  ///< "0002:c903:0000:0001"
  text,
  mtu,     ///< In bytes.
  choice,  ///< One name.
  flags,   ///< A list of names, and a hex string for any bits that have none.
};

/// What the soft device makes of a value, so that it announces only what it does.
enum class Effect {
  copied,
  limit,     ///< The lower of the value and the device's own.
  features,  ///< The bits that the device has too.
  presence,  ///< The device's own value, or 0 for 0.
  none,      ///< The state of the other machine, not a property of its device.
};

struct Name {
  std::uint64_t value;
  const char* text;
};

/// One member of one of rdma-core's structs.
struct Field {
  std::string_view key;  ///< The member's name in C. Each dot opens a nested object.
  std::size_t offset;
  std::size_t size;
  Effect effect;
  Notation notation = Notation::number;
  std::span<const Name> names{};

  /// These take the struct that the field's table is for. `get` and `set` are not for Notation::text.
  [[nodiscard]] std::uint64_t get(const void* record) const noexcept;
  void set(void* record, std::uint64_t value) const noexcept;
  /// The value in its notation. Flags are joined by commas.
  [[nodiscard]] std::string text(const void* record) const;
  [[nodiscard]] std::uint64_t maximum() const noexcept { return ~std::uint64_t{0} >> (64 - 8 * size); }
};

std::span<const Field> device_fields() noexcept;  ///< Of `ibv_device_attr_ex`.
std::span<const Field> port_fields() noexcept;    ///< Of `ibv_port_attr`.
std::span<const Field> mlx5_fields() noexcept;    ///< Of `mlx5dv_context`.

/// The structs' other members, which are read but never written: they repeat a field above, say nothing
/// about a device, or are missing from the oldest supported headers.
std::span<const Field> other_device_fields() noexcept;
std::span<const Field> other_port_fields() noexcept;
std::span<const Field> other_mlx5_fields() noexcept;

/// What `active_speed` and `active_width` come to, in units of 100 Mb/s. 0 for codes that name no rate.
unsigned port_speed(const ibv_port_attr& port) noexcept;

/// The name of each bit that is set, then one hex number for the bits that have none.
std::vector<std::string> flag_names(std::uint64_t flags, std::span<const Name> names);

}  // namespace verbsmith::schema

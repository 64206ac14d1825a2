// The rules of strict mode, and its settings.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace verbsmith::soft::strict {

/// From `late_completions` on they report nothing: they are the ways in which the device is unkind.
enum class Rule : std::uint8_t {
  buffer_changed,
  buffer_freed,
  region_deregistered,
  ah_destroyed,
  stale_registration,
  missing_fence,
  empty_sge,
  sge_beyond_region,
  read_depth,
  unrequested_field,
  inside_poll,
  batch_without_data,
  scatter_to_iova,
  unknown_gid,
  file_mapping,
  low_port,
  controlled_qkey,
  loopback_listener,
  link_local_scope,
  late_completions,
  unordered_bytes,
  garbage_fields,
  cm_races,
};

struct RuleText {
  std::string_view name;
  std::string_view on_a_nic{};
  std::string_view cure{};
};

const RuleText& text_of(Rule rule) noexcept;

constexpr std::uint32_t bit_of(Rule rule) noexcept { return 1U << static_cast<unsigned>(rule); }

/// The bits of the rules that VERBSMITH_STRICT_OFF names now. Refuses an unknown name.
std::uint32_t rules_switched_off();

struct Settings {
  /// Nothing unless VERBSMITH_STRICT asks for it. Refuses a bad value.
  static std::optional<Settings> from_environment();

  std::uint64_t seed = 0;
  std::string json_file;
  std::string tally_files;  ///< separated by ':'
};

}  // namespace verbsmith::soft::strict

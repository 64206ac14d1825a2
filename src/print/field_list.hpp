// How a struct's members are listed for printing.
#pragma once

#include <ranges>

#include "support/format.hpp"
#include "support/printable.hpp"
#include "verbsmith/print.hpp"

namespace verbsmith::detail {

struct Hex {
  std::uint64_t value;
};

/// Nothing here is hot, and inlining it for every member would double the time to compile.
class FieldList {
 public:
  template <typename Value>
  [[gnu::noinline]] FieldList& add(std::string_view name, const Value& value) {
    if constexpr (HasFields<Value>) {
      for (Field& field : fields(value))
        append(support::format("{}.{}", name, field.name), std::move(field.value));
    } else if constexpr (std::same_as<Value, Hex>) {
      append(name, support::format("{:#x}", value.value));
    } else if constexpr (std::convertible_to<Value, std::string_view>) {
      append(name, support::printable(value));
    } else if constexpr (std::is_pointer_v<Value>) {
      return add(name, Hex{reinterpret_cast<std::uintptr_t>(value)});
    } else if constexpr (std::is_enum_v<Value> && !DescribedEnum<Value>) {
      return add(name, static_cast<std::int64_t>(value));
    } else if constexpr (std::ranges::random_access_range<Value>) {
      for (std::size_t index = 0; index < std::size(value); ++index)
        add(support::format("{}[{}]", name, index), value[index]);
    } else if constexpr (std::same_as<Value, bool>) {
      append(name, value ? "true" : "false");
    } else if constexpr (std::integral<Value>) {
      append(name, std::to_string(value));
    } else {
      append(name, to_string(value));
    }
    return *this;
  }

  template <typename Value>
  FieldList& add(std::string_view name, const std::optional<Value>& value) {
    return value ? add(name, *value) : *this;
  }

  template <typename Value>
  FieldList& add_pointee(std::string_view name, const Value* value) {
    return value != nullptr ? add(name, *value) : add(name, "none");
  }

  template <typename Value>
  FieldList& add(std::string_view name, const std::pair<Value, Value>& values) {
    return add(support::format("{}.first", name), values.first)
        .add(support::format("{}.second", name), values.second);
  }

  template <typename Request>
  FieldList& add_slices(const Request& request) {
    for (int index = 0; index < request.num_sge; ++index) {
      add(support::format("sg_list[{}]", index), Slice(request.sg_list[index]));
    }
    return *this;
  }

  template <typename Options>
  FieldList& add_path(const Options& options) {
    if (!options.device.empty()) add("device", options.device);
    add("traffic_class", options.traffic_class).add("service_level", options.service_level);
    return add("ack_timeout", options.ack_timeout);
  }

  operator Fields() { return std::move(list_); }

 private:
  [[gnu::noinline]] void append(std::string_view name, std::string value) {
    list_.push_back({std::string(name), std::move(value)});
  }

  Fields list_;
};

}  // namespace verbsmith::detail

// These read the member `name` of `record`.
#define MEMBER(name) add(#name, record.name)
#define MEMBER_AS(Type, name) add(#name, static_cast<Type>(record.name))
#define MEMBER_IN_HEX(name) add(#name, Hex{record.name})
#define HAS(name) add(#name, record.name ? "set" : "none")
#define POINTEE(name) add_pointee(#name, record.name)
#define RESULT_OF(name) add(#name, record.name())

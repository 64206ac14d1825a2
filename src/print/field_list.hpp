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

class FieldList {
 public:
  template <typename Value>
  FieldList& add(const std::string& name, const Value& value) {
    if constexpr (HasFields<Value>) {
      for (Field& field : fields(value)) list_.push_back({name + "." + field.name, std::move(field.value)});
    } else if constexpr (std::same_as<Value, Hex>) {
      list_.push_back({name, support::format("{:#x}", value.value)});
    } else if constexpr (std::convertible_to<Value, std::string_view>) {
      list_.push_back({name, support::printable(value)});
    } else if constexpr (std::is_pointer_v<Value>) {
      return add(name, Hex{reinterpret_cast<std::uintptr_t>(value)});
    } else if constexpr (std::is_enum_v<Value> && !DescribedEnum<Value>) {
      return add(name, static_cast<std::int64_t>(value));
    } else if constexpr (std::ranges::random_access_range<Value>) {
      for (std::size_t index = 0; index < std::size(value); ++index)
        add(support::format("{}[{}]", name, index), value[index]);
    } else if constexpr (std::same_as<Value, bool>) {
      list_.push_back({name, value ? "true" : "false"});
    } else if constexpr (std::integral<Value>) {
      list_.push_back({name, std::to_string(value)});
    } else {
      list_.push_back({name, to_string(value)});
    }
    return *this;
  }

  template <typename Value>
  FieldList& add(const std::string& name, const std::optional<Value>& value) {
    return value ? add(name, *value) : *this;
  }

  template <typename Value>
  FieldList& add_pointee(const std::string& name, const Value* value) {
    return value != nullptr ? add(name, *value) : add(name, "none");
  }

  template <typename Value>
  FieldList& add(const std::string& name, const std::pair<Value, Value>& values) {
    return add(name + ".first", values.first).add(name + ".second", values.second);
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

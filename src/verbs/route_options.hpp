// The checks of a connection's traffic class, service level and acknowledgement timeout.
#pragma once

#include <optional>

#include "verbs/failure.hpp"

namespace verbsmith::detail {

/// These throw EINVAL for a value that does not fit its field. Devices would cut it short.
inline void check_option(const char* name, std::optional<int> value, int most, const char* remark = "") {
  if (value && (*value < 0 || *value > most))
    throw Error(EINVAL, format("{} is {}, but must be from 0 to {}{}", name, *value, most, remark));
}

inline void check_traffic_class(std::optional<int> value) { check_option("traffic_class", value, UINT8_MAX); }

inline void check_service_level(std::optional<int> value, bool is_ethernet = false) {
  check_option("service_level", value, 15);
  if (is_ethernet) check_option("service_level", value, 7, " on RoCE, where it is the VLAN priority");
}

inline void check_ack_timeout(const char* name, std::optional<int> value) {
  check_option(name, value, 31, ": the time is 4.096 microseconds times 2 to that power");
}

}  // namespace verbsmith::detail

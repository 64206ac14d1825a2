// What the ways of resolving a host and a service share.
#pragma once

#include <string>
#include <string_view>

#include "verbsmith/cm/address_info.hpp"

namespace verbsmith::detail {

/// Throws EINVAL for a zero byte, and if `is_port` for a number that is no port.
void check_names(std::string_view host, std::string_view service, bool is_port = true);

/// `code` is one of getaddrinfo's.
[[noreturn]] void throw_unresolved(int code, std::string_view host, std::string_view service);

/// A question for librdmacm's name services.
class AddressQuery {
 public:
  AddressQuery(std::string_view host, std::string_view service, const AddressHints& hints);

  [[nodiscard]] std::vector<AddressInfo> ask() const;
  /// The answer comes as an event of `id`.
  void submit(rdma_cm_id* id) const;

 private:
  [[nodiscard]] const char* host() const noexcept { return host_.empty() ? nullptr : host_.c_str(); }
  [[nodiscard]] std::string action() const;

  std::string host_;
  std::string service_;
  rdma_addrinfo hints_{};
};

}  // namespace verbsmith::detail

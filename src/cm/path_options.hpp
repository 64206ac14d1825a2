// The options of `connect` and `listen` that say which way a connection's packets take.
#pragma once

#include <optional>
#include <string>

#include "verbsmith/cm/id.hpp"

namespace verbsmith::detail {

/// Refers to a ConnectionOptions or a PeerOptions.
class PathOptions {
 public:
  template <typename Options>
  explicit PathOptions(const Options& options) noexcept
      : device_(options.device),
        traffic_class_(options.traffic_class),
        service_level_(options.service_level),
        ack_timeout_(options.ack_timeout) {}

  /// Throws EINVAL for a value that no device takes, and ENODEV for an unknown device.
  void check() const;

  /// `source` if there is one. Otherwise the device's address that is most like `destination`, if there is a
  /// device.
  [[nodiscard]] SocketAddress source_for(const SocketAddress& destination, const SocketAddress& source) const;
  /// For an id that has resolved its address and no route yet, or for a request's. It must have no QP.
  void apply(const CmId& id) const;

  /// For an id that is bound, and about to listen.
  void prepare_listener(const CmId& id) const;
  /// What to tell the sender of a request that has come to another device; or nothing.
  [[nodiscard]] std::optional<std::string> objection_to(const CmId& request) const;

 private:
  void check_device_of(const CmId& id, const SocketAddress& address) const;

  const std::string& device_;
  std::optional<int> traffic_class_;
  std::optional<int> service_level_;
  std::optional<int> ack_timeout_;
};

}  // namespace verbsmith::detail

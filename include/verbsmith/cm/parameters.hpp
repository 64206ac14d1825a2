// What the two sides of a connection tell each other while they set it up.
// Threads: any.
// Man: rdma_connect(3).
#pragma once

#include <rdma/rdma_cma.h>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "verbsmith/error.hpp"
#include "verbsmith/reflection.hpp"

namespace verbsmith {

#define VERBSMITH_PORT_SPACE_MEMBERS(X) \
  X(tcp, RDMA_PS_TCP)                   \
  X(udp, RDMA_PS_UDP)                   \
  X(ipoib, RDMA_PS_IPOIB)               \
  X(infiniband, RDMA_PS_IB)
/// `tcp` and `infiniband` are for RC connections, `udp` and `ipoib` for UD. Each has its own port numbers.
/// Man: rdma_create_id(3).
VERBSMITH_ENUM(PortSpace, VERBSMITH_PORT_SPACE_MEMBERS)

/// The application's own bytes in a request (at most 56), an acceptance (196) or a rejection (148); for
/// datagram services 180, 136 and 136. They arrive padded with zeros to that size.
/// iWARP takes up to 255 in each.
class PrivateData {
 public:
  PrivateData() = default;
  /// Copies bytes, or the characters of a text. The call that sends them checks their number.
  /// Throws: nothing.
  template <std::convertible_to<std::span<const std::byte>> Bytes>
  PrivateData(const Bytes& bytes) : bytes_(std::begin(bytes), std::end(bytes)) {}
  template <std::convertible_to<std::string_view> Text>
  PrivateData(const Text& text) : PrivateData(std::as_bytes(std::span(std::string_view(text)))) {}

  /// All of it, with any padding.
  [[nodiscard]] std::span<const std::byte> bytes() const noexcept { return bytes_; }
  /// In bytes, with any padding.
  [[nodiscard]] std::size_t size() const noexcept { return bytes_.size(); }
  /// The bytes before the first zero.
  [[nodiscard]] std::string_view text() const noexcept {
    const std::string_view all(reinterpret_cast<const char*>(bytes_.data()), bytes_.size());
    return all.substr(0, all.find('\0'));
  }

 private:
  std::vector<std::byte> bytes_;
};

/// For `connect` and `accept`.
/// Man: rdma_connect(3).
struct ConnectionParameters {
  /// As many as the device, and when accepting the peer, allow.
  static constexpr std::uint8_t most = RDMA_MAX_RESP_RES;

  PrivateData private_data{};               ///< for the peer's application
  std::uint8_t responder_resources = most;  ///< reads and atomics that the peer may have in flight
  std::uint8_t initiator_depth = most;      ///< reads and atomics that this side may have in flight
  std::uint8_t retry_count = 7;             ///< for both sides; ignored when accepting
  std::uint8_t rnr_retry_count = 7;         ///< how often the peer resends to us; 7 means for ever
  bool flow_control = true;                 ///< whether this side has end-to-end credits
  /// Whether a QP that the application manages itself uses an SRQ.
  bool srq = false;
  /// The number of a QP that the application manages itself.
  std::uint32_t qp_num = 0;
};

/// The peer, or its host, refused a connection. `code()` is ECONNREFUSED.
/// Man: rdma_reject(3).
class Rejected : public Error {
 public:
  /// `reason` and `data` are those of the rejection.
  /// Throws: nothing.
  Rejected(const std::string& message, int reason, PrivateData data)
      : Error(ECONNREFUSED, message), reason_(reason), data_(std::move(data)) {}

  /// The transport's code. On InfiniBand and RoCE, 8 means that nobody listens and 28 that the peer said no.
  /// iWARP has a negative errno instead.
  [[nodiscard]] int reason() const noexcept { return reason_; }
  /// The bytes that the peer sent with its rejection.
  [[nodiscard]] const PrivateData& private_data() const noexcept { return data_; }

 private:
  int reason_;
  PrivateData data_;
};

}  // namespace verbsmith

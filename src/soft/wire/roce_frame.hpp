// The envelope of a RoCE v2 packet: Ethernet, IP and UDP in front, and the invariant CRC behind.
#pragma once

#include <vector>

#include "soft/wire/packet.hpp"
#include "soft/wire/route.hpp"

namespace verbsmith::soft {

class RoceFrame {
 public:
  /// Starts a new frame. What is put next is the base transport header.
  void begin(const Route& route, std::uint32_t source_qp, std::uint32_t destination_qp);

  /// Appends the lowest `size` bytes of `value` in network byte order.
  void put(std::uint64_t value, unsigned size);
  void put(Bytes bytes) { bytes_.insert(bytes_.end(), bytes.begin(), bytes.end()); }

  /// Fills in the lengths and the checksums. The result is good until the next `begin`.
  Bytes finish();

 private:
  [[nodiscard]] std::uint32_t invariant_crc() const;

  std::vector<std::byte> bytes_;
  std::size_t udp_offset_ = 0;
  bool is_ipv4_ = false;
};

}  // namespace verbsmith::soft

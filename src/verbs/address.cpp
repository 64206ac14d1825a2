// Addresses and remote slices, as text and as bytes.
#include "verbsmith/address.hpp"

#include <arpa/inet.h>

#include <algorithm>
#include <bit>

#include "verbs/failure.hpp"
#include "verbsmith/slice.hpp"

namespace verbsmith {
namespace {

using detail::format;

constexpr std::array<std::uint8_t, 12> ipv4_prefix = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};

/// Writes numbers most significant byte first.
template <typename... Numbers>
void put(std::byte* out, Numbers... numbers) noexcept {
  const auto put_one = [&](auto number) {
    for (std::size_t index = sizeof(number); index-- > 0;)
      *out++ = static_cast<std::byte>(number >> (8 * index));
  };
  (put_one(numbers), ...);
}

template <typename... Numbers>
void get(const std::byte* in, Numbers&... numbers) noexcept {
  const auto get_one = [&](auto& number) {
    for (std::size_t index = 0; index < sizeof(number); ++index) {
      number = number << 8 | std::to_integer<std::uint8_t>(*in++);
    }
  };
  (get_one(numbers), ...);
}

template <typename Value>
void require_bytes(std::span<const std::byte> bytes, const char* what) {
  constexpr std::size_t needed = sizeof(typename Value::Bytes);
  if (bytes.size() >= needed) return;
  throw Error(EINVAL, format("{} takes {} bytes, but only {} were given", what, needed, bytes.size()));
}

}  // namespace

Gid Gid::parse(std::string_view text) {
  const std::string terminated(text);
  Gid gid;
  if (inet_pton(AF_INET6, terminated.c_str(), gid.bytes.data()) == 1) return gid;
  std::ranges::copy(ipv4_prefix, gid.bytes.begin());
  if (inet_pton(AF_INET, terminated.c_str(), &gid.bytes[ipv4_prefix.size()]) == 1) return gid;
  throw Error(EINVAL, format("'{}' is not a GID: write it as an IPv6 or IPv4 address", text));
}

Gid Gid::from_native(const ibv_gid& gid) noexcept { return {std::to_array(gid.raw)}; }

ibv_gid Gid::native() const noexcept { return std::bit_cast<ibv_gid>(bytes); }

bool Gid::is_ipv4() const noexcept {
  return std::equal(ipv4_prefix.begin(), ipv4_prefix.end(), bytes.begin());
}

bool Gid::is_multicast() const noexcept { return is_ipv4() ? bytes[12] >> 4 == 0xe : bytes[0] == 0xff; }

std::string to_string(const Gid& gid) {
  char text[INET6_ADDRSTRLEN];
  return inet_ntop(AF_INET6, gid.bytes.data(), text, sizeof(text));
}

QpAddress::Bytes QpAddress::to_bytes() const noexcept {
  Bytes bytes;
  std::ranges::copy(std::as_bytes(std::span(gid.bytes)), bytes.begin());
  put(&bytes[sizeof(gid)], qp_num, psn, lid, static_cast<std::uint8_t>(mtu));
  return bytes;
}

QpAddress QpAddress::from_bytes(std::span<const std::byte> bytes) {
  require_bytes<QpAddress>(bytes, "a QP's address");
  QpAddress address;
  std::copy_n(bytes.begin(), sizeof(Gid), std::as_writable_bytes(std::span(address.gid.bytes)).begin());
  std::uint8_t mtu = 0;
  get(&bytes[sizeof(Gid)], address.qp_num, address.psn, address.lid, mtu);
  if (mtu < IBV_MTU_256 || mtu > IBV_MTU_4096) {
    throw Error(EINVAL, format("these bytes are not a QP's address: {} is no code of an MTU", mtu));
  }
  address.mtu = Mtu{mtu};
  return address;
}

RemoteSlice::Bytes RemoteSlice::to_bytes() const noexcept {
  Bytes bytes;
  put(bytes.data(), address, size, rkey);
  return bytes;
}

RemoteSlice RemoteSlice::from_bytes(std::span<const std::byte> bytes) {
  require_bytes<RemoteSlice>(bytes, "a remote slice");
  RemoteSlice slice;
  get(bytes.data(), slice.address, slice.size, slice.rkey);
  return slice;
}

}  // namespace verbsmith

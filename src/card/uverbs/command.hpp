// One ioctl of the uverbs interface. The kernel's older commands, which were once written, come inside one.
//
// All that it points to is the application's, and is copied in and out as the kernel would: a bad pointer is
// EFAULT.
#pragma once

#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/rdma_user_ioctl_cmds.h>

#include <cstring>
#include <vector>

#include "card/card.hpp"
#include "soft/wire/packet.hpp"

namespace verbsmith::card {

/// Its members throw a Refusal.
class Command {
 public:
  explicit Command(std::uintptr_t header);

  [[nodiscard]] std::uint16_t object() const noexcept { return object_; }
  [[nodiscard]] std::uint16_t method() const noexcept { return method_; }

  [[nodiscard]] bool has(unsigned attribute) const noexcept;
  /// The length of an input, or the room for an output; 0 if there is none.
  [[nodiscard]] std::size_t size(unsigned attribute) const noexcept;

  [[nodiscard]] std::vector<std::byte> bytes(unsigned attribute) const;
  /// What a shorter input leaves out is zero. A longer one is refused, unless the rest is zero too.
  template <typename Value>
  [[nodiscard]] Value value(unsigned attribute) const {
    Value result{};
    read(attribute, std::as_writable_bytes(std::span(&result, 1)));
    return result;
  }
  /// Of an object, or a descriptor.
  [[nodiscard]] std::uint32_t handle(unsigned attribute) const;

  /// Fills an output, as far as it has room, and its rest with zeros. Does nothing if there is none.
  void put_bytes(unsigned attribute, Bytes data);
  void put(unsigned attribute, const auto& value) {
    put_bytes(attribute, std::as_bytes(std::span(&value, 1)));
  }
  void put_handle(unsigned attribute, std::uint32_t handle);

  // The parts of an older command. Any command may have the driver's.

  template <typename Request>
  [[nodiscard]] Request request() const {
    return value<Request>(UVERBS_ATTR_CORE_IN);
  }
  template <typename Request>
  [[nodiscard]] Request driver_request() const {
    return has(UVERBS_ATTR_UHW_IN) ? value<Request>(UVERBS_ATTR_UHW_IN) : Request{};
  }
  /// Sets a `response_length`, if the struct has one.
  void respond(auto response) { put_sized(UVERBS_ATTR_CORE_OUT, response); }
  void respond_as_driver(auto response) { put_sized(UVERBS_ATTR_UHW_OUT, response); }

  /// Refuses a response that cannot be written, while the command has made nothing that its caller would
  /// never hear of.
  void check_responses() const;
  /// Hands the new handles back, and marks the outputs that were filled.
  void finish() const;

 private:
  [[nodiscard]] const ib_uverbs_attr& find(unsigned attribute) const;
  void read(unsigned attribute, std::span<std::byte> to) const;

  void put_sized(unsigned attribute, auto response) {
    if constexpr (requires { response.response_length; })
      response.response_length = std::min(size(attribute), sizeof response);
    put(attribute, response);
  }

  std::uintptr_t header_;
  std::uint16_t object_ = 0;
  std::uint16_t method_ = 0;
  std::vector<ib_uverbs_attr> attributes_;
};

/// False if the application's memory is not there.
bool read_user_memory(std::uintptr_t address, std::span<std::byte> to) noexcept;

}  // namespace verbsmith::card

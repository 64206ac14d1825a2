// A request for a send queue, as a front end hands it in.
#pragma once

#include "rules/opcodes.hpp"
#include "soft/engine/address_handle.hpp"
#include "soft/engine/region.hpp"

namespace verbsmith::soft {

/// The engine copies all that it points to, but for the memory of SGEs that are not inline. The opcode's row
/// of rules::opcodes says which members count.
struct WorkRequest {
  using Extra = rules::Opcode::Extra;

  struct TsoHeader {
    const void* bytes;
    std::uint16_t size;
    std::uint16_t mss;
  };

  [[nodiscard]] const rules::Opcode& info() const noexcept { return rules::opcode_info(opcode); }

  std::uint64_t id = 0;
  unsigned opcode = 0;  ///< an ibv_wr_opcode
  unsigned flags = 0;   ///< ibv_send_flags
  std::span<const ibv_sge> entries{};
  std::uint32_t immediate = 0;  ///< or the key to invalidate
  std::uint64_t remote_address = 0;
  std::uint32_t remote_key = 0;     ///< or the Q_Key
  std::uint32_t remote_number = 0;  ///< of a datagram's QP, or of an XRC SRQ
  const AddressHandle* address = nullptr;
  std::array<std::uint64_t, 2> operands{};  ///< of an atomic: to compare or add, and to swap
  const WindowBind* bind = nullptr;
  TsoHeader tso{};
};

}  // namespace verbsmith::soft

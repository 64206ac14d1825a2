#include "card/mlx5/wqe.hpp"

namespace verbsmith::card::mlx5 {
namespace {

const char* opcode_name(std::uint8_t opcode) noexcept {
#define VERBSMITH_OPCODE(name) \
  case MLX5_OPCODE_##name: return #name
  switch (opcode) {
    VERBSMITH_OPCODE(NOP);
    VERBSMITH_OPCODE(SEND_INVAL);
    VERBSMITH_OPCODE(RDMA_WRITE);
    VERBSMITH_OPCODE(RDMA_WRITE_IMM);
    VERBSMITH_OPCODE(SEND);
    VERBSMITH_OPCODE(SEND_IMM);
    VERBSMITH_OPCODE(TSO);
    VERBSMITH_OPCODE(RDMA_READ);
    VERBSMITH_OPCODE(ATOMIC_CS);
    VERBSMITH_OPCODE(ATOMIC_FA);
    VERBSMITH_OPCODE(ATOMIC_MASKED_CS);
    VERBSMITH_OPCODE(ATOMIC_MASKED_FA);
    VERBSMITH_OPCODE(LOCAL_INVAL);
    VERBSMITH_OPCODE(SET_PSV);
    VERBSMITH_OPCODE(UMR);
    VERBSMITH_OPCODE(TAG_MATCHING);
    VERBSMITH_OPCODE(MMO);
    default: return "unknown";
  }
#undef VERBSMITH_OPCODE
}

}  // namespace

std::string Wqe::describe() const {
  std::string text = support::format("WQE {} (opcode {:#04x} {}, modifier {}, {} bytes:", counter_, opcode(),
                                     opcode_name(opcode()), modifier(), size_);
  for (std::size_t index = 0; index < std::clamp<std::size_t>(size_, unit, MLX5_SEND_WQE_BB); ++index)
    text += support::format("{}{:02x}", index % 4 == 0 ? " " : "", std::to_integer<unsigned>(bytes_[index]));
  return text + (size_ > MLX5_SEND_WQE_BB ? " ...)" : ")");
}

}  // namespace verbsmith::card::mlx5

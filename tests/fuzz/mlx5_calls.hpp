// Good commands that both harnesses of the mlx5 card need.
#pragma once

#include <rdma/mlx5-abi.h>
#include <rdma/mlx5_user_ioctl_cmds.h>

#include "card/mlx5/devx/layouts.hpp"
#include "fuzz/card_node.hpp"

namespace verbsmith::fuzz {

namespace devx = card::mlx5::devx;

inline Call open_mlx5_context() {
  return Call::written(IB_USER_VERBS_CMD_GET_CONTEXT, std::uint64_t{},
                       mlx5_ib_alloc_ucontext_req_v2{.flags = MLX5_IB_ALLOC_UCTX_DEVX, .max_cqe_version = 1});
}

using Fields = std::initializer_list<std::pair<devx::Field, std::uint64_t>>;

/// The input of a DevX command.
inline std::array<std::byte, 320> mailbox(std::uint16_t opcode, Fields fields) {
  std::array<std::byte, 320> bytes{};
  devx::Outbox box(bytes.size());
  box.set(devx::header::opcode, opcode);
  for (const auto& [field, value] : fields) box.set(field, value);
  std::ranges::copy(box.bytes(), bytes.begin());
  return bytes;
}

inline Call create_devx_object(std::uint16_t opcode, Fields fields) {
  return Call{MLX5_IB_OBJECT_DEVX_OBJ, MLX5_IB_METHOD_DEVX_OBJ_CREATE}
      .handle(MLX5_IB_ATTR_DEVX_OBJ_CREATE_HANDLE)
      .in(MLX5_IB_ATTR_DEVX_OBJ_CREATE_CMD_IN, mailbox(opcode, fields))
      .out(MLX5_IB_ATTR_DEVX_OBJ_CREATE_CMD_OUT, devx::header::size);
}

inline Call modify_devx_object(std::uint32_t handle, std::uint16_t opcode, Fields fields) {
  return Call{MLX5_IB_OBJECT_DEVX_OBJ, MLX5_IB_METHOD_DEVX_OBJ_MODIFY}
      .handle(MLX5_IB_ATTR_DEVX_OBJ_MODIFY_HANDLE, handle)
      .in(MLX5_IB_ATTR_DEVX_OBJ_MODIFY_CMD_IN, mailbox(opcode, fields))
      .out(MLX5_IB_ATTR_DEVX_OBJ_MODIFY_CMD_OUT, devx::header::size);
}

/// That of the object that a DevX command has made.
inline std::uint32_t number_of(Call& made) {
  return be32toh(made.word(2, MLX5_IB_ATTR_DEVX_OBJ_CREATE_CMD_OUT));
}

inline Call destroy_devx_object(std::uint32_t handle) {
  return Call{MLX5_IB_OBJECT_DEVX_OBJ, MLX5_IB_METHOD_DEVX_OBJ_DESTROY}.handle(
      MLX5_IB_ATTR_DEVX_OBJ_DESTROY_HANDLE, handle);
}

/// With every right, for one piece of another key.
inline Call create_indirect_key(std::uint32_t pd, const ibv_sge& piece) {
  using namespace devx;
  constexpr std::uint32_t key = create_mkey_in::memory_key_mkey_entry;
  constexpr std::uint32_t list = create_mkey_in::klm_pas_mtt;
  return create_devx_object(0x200, {{key + mkc::qpn, 0xffffff},
                                    {key + mkc::access_mode_1_0, 2},
                                    {key + mkc::pd, pd},
                                    {key + mkc::lw, 1},
                                    {key + mkc::rr, 1},
                                    {key + mkc::rw, 1},
                                    {key + mkc::a, 1},
                                    {key + mkc::start_addr, piece.addr},
                                    {key + mkc::len, piece.length},
                                    {key + mkc::translations_octword_size, 4},
                                    {create_mkey_in::translations_octword_actual_size, 1},
                                    {list + klm::byte_count, piece.length},
                                    {list + klm::mkey, piece.lkey},
                                    {list + klm::address, piece.addr}});
}

}  // namespace verbsmith::fuzz

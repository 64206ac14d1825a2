#include "card/mlx5/local_work.hpp"

namespace verbsmith::card::mlx5 {
namespace {

template <typename... Arguments>
[[noreturn]] void reject_key(fmt::format_string<Arguments...> pattern, Arguments&&... arguments) {
  throw BadEntry{IBV_WC_MW_BIND_ERR, support::format(pattern, std::forward<Arguments>(arguments)...)};
}

void read_list(Wqe& wqe, std::size_t units, IndirectChange& change) {
  constexpr std::uint32_t repeat_block = 0x400;
  auto& pieces = change.pieces.emplace();
  const auto block = wqe.peek<std::array<__be32, 4>>("list");
  if (be32toh(block[1]) != repeat_block) {
    for (std::size_t index = 0; index < units; ++index) {
      const auto piece = wqe.take<mlx5_wqe_umr_klm_seg>("list");
      pieces.push_back({be32toh(piece.mkey), be64toh(piece.address), be32toh(piece.byte_count)});
    }
    return;
  }
  wqe.skip(sizeof block, "repeat block");
  change.rounds = be32toh(block[2]);
  for (std::uint32_t index = 0; index < (be32toh(block[3]) & 0xffff); ++index) {
    const auto piece = wqe.take<mlx5_wqe_umr_repeat_ent_seg>("repeat block");
    pieces.push_back(
        {be32toh(piece.memkey), be64toh(piece.va), be16toh(piece.byte_count), be16toh(piece.stride)});
  }
}

/// The start of `mlx5_wqe_mkey_context_seg`, which ends in an array that C++ cannot copy.
struct KeyContext {
  std::uint8_t free, reserved, access, flags;
  __be32 qp_and_tag;
  std::array<__be32, 2> others;
  __be64 start, length;
};
static_assert(offsetof(KeyContext, length) == offsetof(mlx5_wqe_mkey_context_seg, len));

IndirectChange read_change(Wqe& wqe, const mlx5_wqe_umr_ctrl_seg& control) {
  constexpr std::array<std::array<unsigned, 3>, 4> rights{{
      {MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_LOCAL_WRITE, MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_LOCAL_WRITE,
       IBV_ACCESS_LOCAL_WRITE},
      {MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_REMOTE_READ, MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_REMOTE_READ,
       IBV_ACCESS_REMOTE_READ},
      {MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_REMOTE_WRITE, MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_REMOTE_WRITE,
       IBV_ACCESS_REMOTE_WRITE},
      {MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_ATOMIC, MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_ATOMIC,
       IBV_ACCESS_REMOTE_ATOMIC},
  }};
  const auto context = wqe.peek<KeyContext>("key context");
  wqe.skip(sizeof(mlx5_wqe_mkey_context_seg), "key context");
  std::uint64_t mask = be64toh(control.mkey_mask) & ~std::uint64_t{MLX5_WQE_UMR_CTRL_MKEY_MASK_QPN};
  const auto changes = [&](std::uint64_t field) { return (std::exchange(mask, mask & ~field) & field) != 0; };
  IndirectChange change;
  if (changes(MLX5_WQE_UMR_CTRL_MKEY_MASK_FREE))
    change.is_free = (context.free & MLX5_WQE_MKEY_CONTEXT_FREE) != 0;
  if (changes(MLX5_WQE_UMR_CTRL_MKEY_MASK_MKEY)) change.tag = be32toh(context.qp_and_tag) & 0xff;
  if (changes(MLX5_WQE_UMR_CTRL_MKEY_MASK_START_ADDR)) change.start = be64toh(context.start);
  if (changes(MLX5_WQE_UMR_CTRL_MKEY_MASK_LEN)) change.length = be64toh(context.length);
  for (const auto& [field, flag, right] : rights) {
    if (changes(field)) change.access_mask |= right;
    if ((context.access & flag) != 0) change.access |= right;
  }
  if (mask != 0) reject("the card cannot change the fields {:#x} of a key", mask);
  // An entry that frees a key ends here, though it may count a list.
  if (control.klm_octowords == 0 || (change.is_free == true && wqe.is_at_end())) return change;
  if ((control.flags & MLX5_WQE_UMR_CTRL_FLAG_INLINE) == 0 || control.translation_offset != 0)
    reject("the card takes a key's list only whole, and inline");
  read_list(wqe, be16toh(control.klm_octowords), change);
  return change;
}

void change_window(const Qp& qp, Region& window, std::uint32_t key, const IndirectChange& change,
                   bool checks_qp) {
  const MemoryAccess& memory = qp.memory_access();
  const std::uint32_t tag = change.tag.value_or(0);
  if (change.is_free == true) {
    // libmlx5 asks for the check of the QP when it invalidates, and not when it binds a window of type 1 to
    // nothing.
    if (checks_qp ? memory.invalidate_window(key) : window.bind({.new_key = tag}, nullptr, qp.number()))
      return;
    reject_key("the window {:#x} cannot be unbound so", key);
  }
  if (!change.pieces || change.pieces->empty()) reject_key("it binds a window to no memory");
  const IndirectLayout::Piece& piece = change.pieces->front();
  const unsigned zero_based = change.start.value_or(0) != piece.address ? IBV_ACCESS_ZERO_BASED : 0;
  if (!memory.bind_window({key, tag, piece.key, change.access | zero_based, piece.address, piece.length},
                          qp.number()))
    reject_key("the window {:#x} cannot be bound to {} bytes at {:#x} of the key {:#x}", key, piece.length,
               piece.address, piece.key);
}

void change_key(const Qp& qp, Wqe& wqe) {
  const std::uint32_t key = be32toh(wqe.control().imm);
  const auto control = wqe.take<mlx5_wqe_umr_ctrl_seg>("UMR segment");
  IndirectChange change = read_change(wqe, control);
  Region* region = qp.engine().keys().find_any_tag(key);
  if (region == nullptr || region->kind() == Region::Kind::memory ||
      region->protection() != qp.memory_access().protection())
    reject_key("{:#x} is no window or indirect key of the QP's protection domain", key);
  if ((control.flags & MLX5_WQE_UMR_CTRL_FLAG_CHECK_FREE) != 0 && !region->is_free())
    reject_key("the key {:#x} is not free", key);
  if (region->is_window())
    return change_window(qp, *region, key, change, (control.flags & MLX5_WQE_UMR_CTRL_FLAG_CHECK_QPN) != 0);
  region->change(std::move(change));
}

void copy(const Qp& qp, Wqe& wqe) {
  constexpr std::uint8_t dma_copy = 1;
  if (wqe.modifier() != dma_copy) reject("of the memory-to-memory operations, the card has only the copy");
  wqe.skip(Wqe::unit, "metadata");
  const auto extent = [&](const char* what, unsigned rights) {
    const auto data = wqe.take<mlx5_wqe_data_seg>(what);
    const ibv_sge entry{be64toh(data.addr), length_of_segment(be32toh(data.byte_count)), be32toh(data.lkey)};
    const Extent found = qp.memory_access().local(entry, rights);
    if (found) return std::pair(found, entry.length);
    throw BadEntry{IBV_WC_LOC_PROT_ERR,
                   support::format("the key {:#x} does not allow its {}, {} bytes at {:#x}", entry.lkey, what,
                                   entry.length, entry.addr)};
  };
  const auto [from, length] = extent("source", 0);
  const auto [to, room] = extent("destination", IBV_ACCESS_LOCAL_WRITE);
  if (length > longest_copy)
    throw BadEntry{IBV_WC_LOC_LEN_ERR, support::format("a copy has at most {} bytes", longest_copy)};
  if (room < length) throw BadEntry{IBV_WC_LOC_LEN_ERR, "its destination is shorter than its source"};
  std::vector<std::byte> buffer(from.mapping != nullptr ? std::min(length, max_fragment) : 0);
  for (std::size_t done = 0; done < length;) {
    const Bytes part = buffer.empty() ? Bytes(from.data, length)
                                      : Bytes(buffer).first(std::min(buffer.size(), length - done));
    if ((!buffer.empty() &&
         !copy_out({from.data + done, from.mapping}, std::span(buffer).first(part.size()))) ||
        !copy_in({to.data + done, to.mapping}, part, nullptr))
      throw BadEntry{IBV_WC_LOC_PROT_ERR, "a part of its memory is not there"};
    done += part.size();
  }
}

}  // namespace

void execute_local(const Qp& qp, Wqe& wqe) {
  if (wqe.opcode() == MLX5_OPCODE_NOP) return;
  if (qp.type() == IBV_QPT_RAW_PACKET) reject("a raw packet QP does not have that opcode");
  // The application may have changed the entry since it was decoded.
  wqe.opcode() == MLX5_OPCODE_UMR ? change_key(qp, wqe) : copy(qp, wqe);
}

}  // namespace verbsmith::card::mlx5

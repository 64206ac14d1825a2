#include "soft/strict/unkindness.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include "soft/engine/scatter_list.hpp"
#include "soft/os/clock.hpp"
#include "soft/strict/range_index.hpp"

namespace verbsmith::soft::strict {

Dice::Dice(std::uint64_t seed, std::uint64_t stream) noexcept {
  std::seed_seq mixer{seed, seed >> 32, stream, stream >> 32};
  generator_.seed(mixer);
}

bool Scrambler::write(std::byte* to, Bytes from, RemotePayload* remote) noexcept {
  constexpr std::uintptr_t word = sizeof(std::uint64_t);
  const Range target = Range::of(to, from.size());
  const Range words = target.widened(word);
  if (from.size() <= word || (remote == nullptr && target.overlaps(Range::of(from.data(), from.size()))))
    return copy_in({to}, from, remote);
  // Chance costs a mispredicted branch at each step, so in a long run most packets are just cut in half.
  constexpr unsigned writes_all_by_chance = 4096;
  ++writes_;
  const bool is_by_chance = writes_ <= writes_all_by_chance || writes_ % 61 == 0;
  const std::size_t count = words.size() / word;
  const std::size_t cut =
      words.start + word * (is_by_chance ? 1 + dice_.below(count - 1) : count / 2) - target.start;
  const auto write_part = [&](bool is_later) {
    return is_later ? copy_in({to + cut}, from.subspan(cut), remote) : copy_in({to}, from.first(cut), remote);
  };
  const bool is_reversed = !is_by_chance || dice_.below(4) != 0;
  if (!write_part(is_reversed)) return false;
  std::atomic_thread_fence(std::memory_order_release);
  // A program that watches its memory sees the gap only if it gets to run. That is costly, so it gets rarer.
  constexpr unsigned writes_that_all_pause = 16;
  if (is_by_chance && dice_.below(writes_ / writes_that_all_pause + 1) == 0) {
    const timespec pause = as_timespec(50 * microsecond);
    ::syscall(SYS_nanosleep, &pause, nullptr);
  }
  return write_part(!is_reversed);
}

void fill_with_garbage(ibv_wc& completion, std::uint64_t seed) noexcept {
  // With these, a tag-matching SRQ reports an outcome, and the members have their meaning.
  if (completion.status == IBV_WC_TM_ERR || completion.status == IBV_WC_TM_RNDV_INCOMPLETE) return;
  Dice dice(seed, completion.wr_id + completion.status);
  completion.opcode = static_cast<ibv_wc_opcode>(dice.below(256));
  completion.byte_len = dice.below(UINT32_MAX);
  completion.imm_data = dice.below(UINT32_MAX);
  completion.src_qp = dice.below(1 << 24);
  completion.wc_flags = dice.below(1 << 7);
  completion.pkey_index = dice.below(1 << 16);
  completion.slid = dice.below(1 << 16);
  completion.sl = dice.below(1 << 8);
  completion.dlid_path_bits = dice.below(1 << 8);
}

}  // namespace verbsmith::soft::strict

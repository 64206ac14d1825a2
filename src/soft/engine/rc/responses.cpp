#include "soft/engine/rc/responses.hpp"

namespace verbsmith::soft {

void Responses::add_read(const Header& request, std::uint32_t protection) noexcept {
  queue_[added_++ % capacity] = {.is_read = true,
                                 .psn = request.psn,
                                 .address = request.address,
                                 .key = request.key,
                                 .protection = protection,
                                 .offset = request.offset,
                                 .total = request.total};
}

void Responses::add_atomic(std::uint32_t psn, std::uint64_t original) noexcept {
  atomics_[atomics_done_++ % capacity] = {psn, original};
  queue_[added_++ % capacity] = {.psn = psn, .address = original};
}

void Responses::repeat_atomic(std::uint32_t psn) noexcept {
  // The newest first: after the PSNs have wrapped, an older atomic may have had the same one.
  for (std::uint64_t age = 1; age <= std::min<std::uint64_t>(atomics_done_, capacity); ++age) {
    const Atomic& atomic = atomics_[(atomics_done_ - age) % capacity];
    if (atomic.psn != psn) continue;
    if (make_room()) queue_[added_++ % capacity] = {.psn = psn, .address = atomic.original};
    return;
  }
}

void Responses::mark_repeat(std::uint32_t psn) noexcept {
  Response& latest = queue_[(added_ - 1) % capacity];
  if (!empty() && latest.psn == psn) latest.is_repeat = true;
}

void Responses::drop_from(std::uint32_t psn) noexcept {
  while (!empty() && psn_distance(psn, queue_[(added_ - 1) % capacity].psn) < psn_window) --added_;
}

// Null if the memory has gone. May make the packet a single-copy transfer.
const std::byte* Responses::payload_of(const Response& response, Path& path, Header& header) const noexcept {
  const std::uint32_t rest = response.total - response.offset;
  const Extent extent = MemoryAccess(qp_.engine().keys(), response.protection)
                            .remote(response.key, qp_.number(), IBV_ACCESS_REMOTE_READ,
                                    response.address + response.offset, rest);
  if (!extent) return nullptr;
  const bool is_in_place = lies_in_place(extent, rest);
  // The fast path does not ask the path about a short response either.
  const bool may_stay = is_in_place && rest >= min_single_copy;
  if (const std::uint32_t size = may_stay ? path.single_copy_size(header, rest, rest) : 0) {
    header.flags = Header::single_copy;
    header.length = size;
    return extent.data;
  }
  std::byte* buffer = path.reserve(header);
  if (buffer == nullptr && is_in_place) return extent.data;
  if (buffer == nullptr) buffer = qp_.scheduler().scratch();
  return copy_out(extent, {buffer, header.length}) ? buffer : nullptr;
}

std::optional<std::uint32_t> Responses::transmit() noexcept {
  while (!empty()) {
    Response& response = queue_[sent_ % capacity];
    Header header = header_of(response);
    Path* path = qp_.path().admit(qp_, header);
    if (path == nullptr) break;

    const std::byte* payload = header.length == 0 ? nullptr : payload_of(response, *path, header);
    if (payload == nullptr && header.length != 0) {
      clear();
      return header.psn;
    }
    response.offset += header.length;
    const std::uint32_t packets = psn_count(header.length, qp_.attributes().path_mtu);
    response.psn = (response.psn + packets) & psn_mask;
    qp_.traffic().count_sent(packets, header.length);
    if (response.offset == response.total) ++sent_;
    header.has(Header::single_copy) ? path->commit_single_copy(header, payload, response.key)
                                    : path->commit(header, payload);
  }
  return std::nullopt;
}

}  // namespace verbsmith::soft

#include "soft/transport/responses.hpp"

#include "soft/link/outlet.hpp"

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
  const auto known = std::span(atomics_).first(std::min<std::uint64_t>(atomics_done_, capacity));
  const auto atomic = std::ranges::find(known, psn, &Atomic::psn);
  if (atomic != known.end() && has_room())
    queue_[added_++ % capacity] = {.psn = psn, .address = atomic->original};
}

void Responses::drop_from(std::uint32_t psn) noexcept {
  while (!empty() && psn_distance(psn, queue_[(added_ - 1) % capacity].psn) < psn_window) --added_;
}

std::optional<std::uint32_t> Responses::transmit() noexcept {
  while (!empty()) {
    Response& response = queue_[sent_ % capacity];
    Header header{.operation = response.is_read ? Operation::read_response : Operation::atomic_response,
                  .service = service_,
                  .destination = qp_.attributes.dest_qp_num,
                  .psn = response.psn,
                  .length = std::min(response.total - response.offset, max_fragment),
                  .total = response.total,
                  .offset = response.offset,
                  .address = response.is_read ? 0 : response.address,
                  .source = qp_.number()};
    Outlet outlet(Node::get(), header.destination);
    if (!outlet.admit(qp_, header.length)) break;

    std::byte* payload = outlet.buffer(header.length);
    if (header.length != 0) {
      const std::uint32_t rest = response.total - response.offset;
      const Region* region = KeyTable::get().remote(response.key, qp_.number());
      const auto extent = region == nullptr ? Extent{}
                                            : region->extent(response.protection, IBV_ACCESS_REMOTE_READ,
                                                             response.address + response.offset, rest);
      const std::uint32_t loan_size = outlet.loan_size(rest, rest);
      if (extent && !extent.on_demand && (loan_size != 0 || outlet.takes_any_memory())) {
        payload = extent.data;
        if (loan_size != 0) {
          header.flags = Header::lent;
          header.length = loan_size;
        }
      } else if (!extent || !copy_out(extent, {payload, header.length})) {
        clear();
        return header.psn;
      }
    }
    response.offset += header.length;
    response.psn = (response.psn + psn_count(header.length, qp_.attributes.path_mtu)) & psn_mask;
    if (response.offset == response.total) ++sent_;
    header.flags == Header::lent ? outlet.link()->lend(header, payload, response.key)
                                 : outlet.send(header, payload);
  }
  return std::nullopt;
}

}  // namespace verbsmith::soft

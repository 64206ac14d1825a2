#include "verbsmith/completion.hpp"

#include "support/format.hpp"
#include "verbs/qp_resource.hpp"

namespace verbsmith {
namespace {

using support::format;

struct Explanation {
  Status status;
  std::string_view meaning;
  std::string_view causes;
};

constexpr std::string_view only_reliable_datagram = "only reliable datagram QPs report this";

constexpr Explanation explanations[] = {
    {Status::success, "success", ""},
    {Status::local_length_error, "local length error",
     "the receive is shorter than the message (a datagram needs 40 more bytes), the message is longer than "
     "the port allows (for a datagram or a frame, its MTU; for TSO, max_tso), a frame is shorter than an "
     "Ethernet header, or the slice of an atomic is not 8 bytes long"},
    {Status::local_qp_operation_error, "local QP operation error",
     "the request does not suit this QP: its opcode, its number of slices, a TSO header that does not end "
     "with TCP's, or an address handle of another protection domain; on the soft device, also a lack of "
     "memory; on rxe, also a receive that is too short or names bad memory"},
    {Status::local_eec_operation_error, "local EE context operation error", only_reliable_datagram},
    {Status::local_protection_error, "local protection error",
     "a slice has a wrong lkey or lies outside its region, or the region is gone, is in another protection "
     "domain, lacks local write access, or is on demand and its memory is not mapped"},
    {Status::flushed, "work request flushed",
     "the QP is in the error state, after a disconnect, an earlier failure (look at the first failed "
     "completion), a request of the peer's that it refused, an overrun of its CQ or the device's removal"},
    {Status::window_bind_error, "memory window bind error",
     "the region lacks window_bind or the access asked for, is zero-based or is gone; the range, the key or "
     "the protection domain is wrong; a type 2 window is still bound or gets no bytes; a type 1 window is to "
     "be zero-based; or the key to invalidate is not that of a type 2 window"},
    {Status::bad_response, "bad response",
     "the peer answered with an opcode or a length that does not fit the request"},
    {Status::local_access_error, "local access error",
     "the peer's write with immediate data broke the protection of memory on this side: its rkey, its range "
     "or its rights are wrong"},
    {Status::remote_invalid_request, "remote invalid request",
     "the peer's receive is too short, its QP or device does not allow this operation, an atomic is not "
     "aligned to 8 bytes, its max_dest_rd_atomic is 0 or less than the reads and atomics in flight, the two "
     "QPs differ in path MTU, or its XRC domain has no SRQ of that number; for a receive, the path MTUs "
     "differ, or the key that the peer's send invalidates is no type 2 window bound to this QP"},
    {Status::remote_access_error, "remote access error",
     "the rkey is wrong, withdrawn, of another protection domain or of a window that another QP bound, the "
     "range lies outside the peer's region or is not mapped, or the region or the peer's QP lacks that "
     "remote access"},
    {Status::remote_operation_error, "remote operation error",
     "the peer could not finish the request, most often because its receive names bad memory (on rxe, also "
     "because it is too short)"},
    {Status::retry_exceeded, "transport retries exceeded",
     "the peer did not answer: it is gone, its QP is not in RTR or RTS or is of another type, a port is "
     "down, packets are lost or later than the timeout, or the QP number, PSN, GID, LID or MTU given when "
     "connecting is wrong; on the soft device, a peer of another user or network namespace needs "
     "--fabric-dir"},
    {Status::rnr_retry_exceeded, "receiver-not-ready retries exceeded",
     "the peer had no receive posted, which a write with immediate data needs too, or could not start a "
     "tag's rendezvous: post receives earlier, or raise rnr_retry (7 retries for ever)"},
    {Status::local_rdd_violation, "local RD domain violation", only_reliable_datagram},
    {Status::remote_invalid_rd_request, "remote invalid RD request",
     "the peer refused the Q_Key, or the XRC SRQ number or domain"},
    {Status::remote_aborted, "remote abort", "the peer gave up the operation"},
    {Status::invalid_eec_number, "invalid EE context number", only_reliable_datagram},
    {Status::invalid_eec_state, "invalid EE context state", only_reliable_datagram},
    {Status::fatal_error, "fatal error", "the device failed or was removed: see the kernel's log"},
    {Status::response_timeout, "response timeout", "the peer did not answer in time"},
    {Status::general_error, "general error", "the device gives no reason but its vendor error"},
    {Status::tag_matching_error, "tag matching error",
     "the tag to remove has been matched or removed already, or the list is full"},
    {Status::rendezvous_incomplete, "rendezvous incomplete",
     "the matching receive is too short, or the rendezvous request too long or too short, so the program "
     "must fetch the data itself"},
};

Explanation explain(Status status) noexcept {
  for (const Explanation& explanation : explanations) {
    if (explanation.status == status) return explanation;
  }
  return {status, "unknown status", "the device reported a status that this library does not know"};
}

class StatusCategory final : public std::error_category {
 public:
  [[nodiscard]] const char* name() const noexcept override { return "completion status"; }
  [[nodiscard]] std::string message(int status) const override {
    return std::string(meaning(Status{status}));
  }
};

std::string describe(const Completion& completion, std::string_view peer) {
  std::string text = format("request {} on QP {}", completion.id(), completion.qp_num());
  const std::string other_end = peer.empty() ? detail::peer_of(completion.qp_num()) : std::string(peer);
  if (!other_end.empty()) text += format(" to {}", other_end);
  text += format(" failed with status {}, {}", to_native(completion.status()), meaning(completion.status()));
  if (completion.vendor_error() != 0) text += format(" (vendor error {:#x})", completion.vendor_error());
  return format("{}: {}{}", text, likely_causes(completion.status()),
                detail::has_fault_rules() ? "; or a fault rule struck" : "");
}

}  // namespace

std::string_view meaning(Status status) noexcept { return explain(status).meaning; }

std::string_view likely_causes(Status status) noexcept { return explain(status).causes; }

const std::error_category& status_category() noexcept {
  static const StatusCategory category;
  return category;
}

void Completion::fail() const { throw CompletionError(*this); }

CompletionError::CompletionError(const Completion& completion, std::string_view peer)
    : Error(make_error_code(completion.status()), describe(completion, peer)), completion_(completion) {}

}  // namespace verbsmith

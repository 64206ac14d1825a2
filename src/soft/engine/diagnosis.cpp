#include "soft/engine/diagnosis.hpp"

#include "rules/rules.hpp"
#include "soft/log.hpp"

namespace verbsmith::soft {
namespace {

using support::format;

struct Access {
  const char* key_name;
  const char* action;
  rules::Opcode::Right right;
};

constexpr Access local_read{"lkey", "entry", {}};
constexpr Access local_write{"lkey", "entry", {IBV_ACCESS_LOCAL_WRITE, "IBV_ACCESS_LOCAL_WRITE"}};

Access access_of(const rules::Opcode& request) {
  using Kind = rules::Opcode::Kind;
  const Kind kind = request.kind;
  const char* action = kind == Kind::read ? "read" : kind == Kind::write ? "write" : "request";
  return {"rkey", kind == Kind::atomic ? "atomic" : action, request.right};
}

/// Empty if the key allows it.
std::string key_problem(const Access& access, const ibv_sge& range, const MemoryAccess& memory) {
  const auto key = format("{} {:#x}", access.key_name, range.lkey);
  const Region* region = memory.keys().find(range.lkey);
  if (region == nullptr) return key + " is not the key of any region or window; it may be deregistered";
  if (region->protection() != memory.protection()) return key + " belongs to another protection domain";
  if (region->is_free())
    return key + (region->is_window() ? " is of a window that is not bound"
                                      : " is of an indirect key that is free");
  if (!region->allows(access.right.flag)) return format("{} lacks {}", key, access.right.name);
  if (range.addr < region->start()) {
    return format("{} starts at {:#x}, the {} at {:#x}", key, region->start(), access.action, range.addr);
  }
  if (region->covers(range.addr, range.length)) return {};
  return format("{} covers {} bytes, the {} ends at {}", key, region->length(), access.action,
                range.addr - region->start() + range.length);
}

std::string list_problem(const Access& access, std::span<const ibv_sge> entries, const MemoryAccess& memory) {
  for (const auto& entry : entries) {
    if (auto problem = key_problem(access, entry, memory); entry.length != 0 && !problem.empty())
      return problem;
  }
  return "its memory is not mapped, or its lkey is a window's";
}

std::string remote_problem(const Qp& qp, const Header& request, const MemoryAccess& memory) {
  if (request.type == PacketType::send) {
    return format("rkey {:#x} cannot be invalidated: it is no type 2 window that this QP bound",
                  request.immediate);
  }
  const Access access = access_of(request_info(request.type));
  if ((qp.attributes().qp_access_flags & access.right.flag) == 0)
    return format("qp_access_flags lacks {}", access.right.name);
  if (request_info(request.type).has_response() && qp.attributes().max_dest_rd_atomic == 0)
    return "its max_dest_rd_atomic is 0, so it serves no read or atomic";
  if (access.right.flag == IBV_ACCESS_REMOTE_ATOMIC && request.address % 8 != 0) {
    return format("an atomic's address must be a multiple of 8, and {:#x} is not", request.address);
  }
  if (auto problem = key_problem(access, {request.address, request.total, request.key}, memory);
      !problem.empty())
    return problem;
  if (memory.remote_region(request.key, qp.number()) == nullptr) {
    return format("rkey {:#x} is of a window that another QP bound", request.key);
  }
  return format("the memory is not mapped, or more reads and atomics came than max_dest_rd_atomic = {}",
                qp.attributes().max_dest_rd_atomic);
}

std::string send_problem(const Qp& qp, SendRequest& request, ibv_wc_status status) {
  const std::uint32_t peer = qp.attributes().dest_qp_num;
  switch (status) {
    case IBV_WC_LOC_PROT_ERR:
      return list_problem(request.info().list == rules::Opcode::List::scatter ? local_write : local_read,
                          request.entries(), qp.memory_access());
    case IBV_WC_LOC_LEN_ERR:
      return format("{} bytes are not a length that this operation allows", request.length);
    case IBV_WC_RETRY_EXC_ERR:
      return qp.engine().fabric().is_connected(peer)
                 ? format("QP {:#x} did not answer PSN {:#x}", peer, request.first_psn)
                 : format("no process on this fabric has QP {:#x}", peer);
    case IBV_WC_RNR_RETRY_EXC_ERR:
      return format("QP {:#x} had no receive in {} retries", peer, qp.attributes().rnr_retry);
    case IBV_WC_REM_INV_REQ_ERR:
    case IBV_WC_REM_ACCESS_ERR:
    case IBV_WC_REM_OP_ERR: return format("QP {:#x} refused it; that process's log says why", peer);
    case IBV_WC_REM_INV_RD_REQ_ERR: return format("there is no QP {:#x} that receives with that Q_Key", peer);
    default: return "see the status";
  }
}

/// A card never sees a `wr_id`. Its requests have the counter of their entry in the id's low bits.
std::string name_of(const Cq* cq, std::uint64_t id) {
  return cq != nullptr && cq->sink() != nullptr ? format("in WQE {}", id & 0xffff)
                                                : format("with wr_id {}", id);
}

template <typename Line>
void log_line(Line line) noexcept {
  if (is_logging()) errno_result([&] { log_error("{}", line()); });
}

}  // namespace

void log_remote_access(const Qp& qp, const Header& request, const MemoryAccess& memory) noexcept {
  log_line([&] {
    return format("QP {:#x} refused a request of QP {:#x}: {}", qp.number(), request.source,
                  remote_problem(qp, request, memory));
  });
}

void log_failed_receive(const Qp& qp, const Receive& receive, std::uint32_t length) noexcept {
  log_line([&] {
    return format("QP {:#x} failed the receive {}: {}", qp.number(), name_of(qp.receive_cq(), receive.id),
                  length > receive.capacity()
                      ? format("it holds {} bytes, and {} came", receive.capacity(), length)
                      : list_problem(local_write, receive.entries, receive.memory));
  });
}

void log_failed_send(const Qp& qp, SendRequest& request, ibv_wc_status status) noexcept {
  log_line([&] {
    return format(
        "QP {:#x} failed the request {} with status {}: {}", qp.number(), name_of(qp.send_cq(), request.id),
        static_cast<int>(status),
        request.has_injected_status ? "a fault rule asked for it" : send_problem(qp, request, status));
  });
}

}  // namespace verbsmith::soft

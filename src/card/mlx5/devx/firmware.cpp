#include "card/mlx5/devx/firmware.hpp"

#include "soft/log.hpp"

namespace verbsmith::card::mlx5::devx {
namespace {

struct FirmwareCommand {
  std::uint16_t opcode;
  const char* name;
  Way way;
  void (*handle)(Call& call);
};

constexpr FirmwareCommand firmware_commands[] = {
    {0x100, "QUERY_HCA_CAP", Way::general, query_hca_cap},
    {0x200, "CREATE_MKEY", Way::create, create_mkey},
    {0x400, "CREATE_CQ", Way::create, create_cq},
    {0x500, "CREATE_QP", Way::create, create_qp},
    {0x502, "RST2INIT_QP", Way::modify, rst2init_qp},
    {0x503, "INIT2RTR_QP", Way::modify, init2rtr_qp},
    {0x504, "RTR2RTS_QP", Way::modify, rtr2rts_qp},
    {0x505, "RTS2RTS_QP", Way::modify, rts2rts_qp},
    {0x507, "2ERR_QP", Way::modify, qp_to_error},
    {0x50a, "2RST_QP", Way::modify, qp_to_reset},
    {0x50b, "QUERY_QP", Way::query, query_qp},
    {0x50e, "INIT2INIT_QP", Way::modify, init2init_qp},
    {0x710, "CREATE_DCT", Way::create, create_dct},
    {0x762, "QUERY_HCA_VPORT_CONTEXT", Way::general, query_hca_vport_context},
    {0x842, "QUERY_LAG", Way::general, query_lag},
    {0x90c, "CREATE_RMP", Way::create, create_rmp},
    {0x913, "MODIFY_TIS", Way::modify, modify_tis},
    {0x915, "QUERY_TIS", Way::query, query_tis},
    {0xa00, "CREATE_GENERAL_OBJECT", Way::create, create_general_object},
    {0xa01, "MODIFY_GENERAL_OBJECT", Way::modify, modify_general_object},
};

Status status_of(const Refusal& refusal) noexcept {
  switch (refusal.code) {
    case ENOENT: return Status::bad_resource;
    case EBUSY: return Status::resource_busy;
    case ENOMEM: return Status::limit_exceeded;
    default: return Status::bad_parameter;
  }
}

void run_handler(const FirmwareCommand& known, Call& call) {
  // The kernel writes over it.
  call.in.ignore({header::uid});
  try {
    known.handle(call);
  } catch (Refusal& refusal) {
    throw BadCommand{status_of(refusal), std::move(refusal.detail)};
  }
  call.in.check_all_read();
}

void check_sizes(std::size_t input, std::size_t output) {
  if (std::min(input, output) < header::size)
    refuse(EINVAL, "a DevX command and its answer have at least {} bytes each", header::size);
}

/// Null for an opcode that the card lacks.
const FirmwareCommand* find_command(std::uint32_t opcode, Way way) {
  const auto* known = std::ranges::find(firmware_commands, opcode, &FirmwareCommand::opcode);
  if (known == std::end(firmware_commands)) return nullptr;
  if (known->way != way) refuse(EINVAL, "{} cannot be sent by this DevX call", known->name);
  return known;
}

/// If the command is bad, its answer has only a status.
std::optional<BadCommand> carry_out(const FirmwareCommand* known, Call& call) {
  try {
    if (known == nullptr) fail(Status::bad_opcode, "the card does not have that opcode");
    run_handler(*known, call);
    return std::nullopt;
  } catch (const BadCommand& bad) {
    call.out = Outbox(call.out.bytes().size());
    call.out.set(header::status, static_cast<std::uint8_t>(bad.status));
    return bad;
  }
}

}  // namespace

Object* execute(Session& session, Way way, Object* object, Command& command, unsigned input,
                unsigned output) {
  check_sizes(command.size(input), command.size(output));
  Call call{session, Inbox(command.bytes(input)), Outbox(command.size(output)), object};
  const std::uint32_t opcode = call.in.get(header::opcode);
  const FirmwareCommand* known = find_command(opcode, way);
  // So that an output that cannot be written is found before anything has changed.
  command.put_bytes(output, call.out.bytes());
  const std::optional<BadCommand> bad = carry_out(known, call);
  command.put_bytes(output, call.out.bytes());
  if (!bad) return call.object;
  // Programs take EOPNOTSUPP as a sign to do without, and EREMOTEIO as a fault.
  refuse(known != nullptr ? EREMOTEIO : EOPNOTSUPP, "the DevX command {} ({:#x}) has the status {:#x}: {}",
         known != nullptr ? known->name : "of no name", opcode, static_cast<unsigned>(bad->status),
         bad->problem);
}

std::vector<std::byte> answer_query(Session& session, Object& object, std::vector<std::byte> query,
                                    std::size_t answer_size) {
  check_sizes(query.size(), answer_size);
  Call call{session, Inbox(std::move(query)), Outbox(answer_size), &object};
  if (const auto bad = carry_out(find_command(call.in.get(header::opcode), Way::query), call))
    log_error("an asynchronous DevX query has the status {:#x}: {}", static_cast<unsigned>(bad->status),
              bad->problem);
  return {call.out.bytes().begin(), call.out.bytes().end()};
}

}  // namespace verbsmith::card::mlx5::devx

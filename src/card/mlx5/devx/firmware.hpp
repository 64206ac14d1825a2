// The commands of the card's firmware. To add one, write its handler and enter it in the table in
// firmware.cpp.
#pragma once

#include "card/mlx5/devx/layouts.hpp"
#include "card/uverbs/session.hpp"

namespace verbsmith::card::mlx5::devx {

/// The kernel's method that a command comes through. Each opcode has one.
enum class Way : std::uint8_t { general, create, modify, query };

/// One command, as its handler sees it. Input that a handler leaves unread must be zero. That is checked when
/// it returns, so one that changes an object calls `in.check_all_read` itself, before it does.
struct Call {
  /// An object that the command names by its number.
  template <typename Kind>
  [[nodiscard]] Kind& named(Field field) {
    const std::uint32_t number = in.get(field);
    Kind* found = session.find_or_null<Kind>(number);
    if (found == nullptr) fail(Status::bad_resource, "this context has no {} {:#x}", Kind::kind, number);
    return *found;
  }
  /// The object that is modified or queried. It may have been made by ordinary verbs.
  template <typename Kind>
  [[nodiscard]] Kind& subject() const {
    auto* found = dynamic_cast<Kind*>(object);
    if (found == nullptr)
      fail(Status::bad_resource, "its object is no {} that takes this command", Kind::kind);
    return *found;
  }
  /// Hands a new object to the session, and answers with its number.
  template <typename Kind>
  void add(std::unique_ptr<Kind> made, std::uint32_t number) {
    in.check_all_read();
    out.set(header::number, number);
    object = &session.add(std::move(made));
  }

  Session& session;
  Inbox in;
  Outbox out;
  Object* object = nullptr;
};

/// Marks the objects that commands have made, which are the only ones that DevX may destroy.
class FirmwareObject {
 public:
  virtual ~FirmwareObject() = default;
};

/// Carries out the command in the attribute `input`, and answers in `output`. Returns `object`, or the one
/// that it has made. A command that fails has its status in the output, and is refused with EREMOTEIO, or
/// with EOPNOTSUPP if the card lacks its opcode.
Object* execute(Session& session, Way way, Object* object, Command& command, unsigned input, unsigned output);

/// The answer to a query whose status only that answer reports.
std::vector<std::byte> answer_query(Session& session, Object& object, std::vector<std::byte> query,
                                    std::size_t answer_size);

// In device_commands.cpp.
void query_hca_cap(Call& call);
void query_hca_vport_context(Call& call);
void query_lag(Call& call);

// In general_objects.cpp.
void create_general_object(Call& call);
void modify_general_object(Call& call);

// In key_commands.cpp.
void create_mkey(Call& call);

// In queue_commands.cpp.
void create_cq(Call& call);
void create_rmp(Call& call);
void create_qp(Call& call);
void create_dct(Call& call);

// In qp_commands.cpp.
void rst2init_qp(Call& call);
void init2init_qp(Call& call);
void init2rtr_qp(Call& call);
void rtr2rts_qp(Call& call);
void rts2rts_qp(Call& call);
void qp_to_error(Call& call);
void qp_to_reset(Call& call);
void query_qp(Call& call);
void modify_tis(Call& call);
void query_tis(Call& call);

}  // namespace verbsmith::card::mlx5::devx

// CQs and their channels.
#include "card/uverbs/provider_calls.hpp"
#include "card/uverbs/verbs.hpp"

namespace verbsmith::card {
namespace {

void create_channel(Session& session, Command& command) { command.respond(session.open_channel()->number()); }

ib_uverbs_create_cq_resp make_cq(Session& session, Command& command, const ib_uverbs_ex_create_cq& wanted) {
  constexpr unsigned timestamps = 1;
  constexpr unsigned ignore_overrun = 2;
  refuse_unknown(wanted.comp_mask, 0, "comp_mask", EINVAL);
  refuse_unknown(wanted.flags, timestamps | ignore_overrun, "flags");
  const std::uint32_t vectors = session.device().profile().completion_vectors;
  if (wanted.comp_vector >= vectors)
    refuse(EINVAL, "comp_vector is {}, and the device has {}", static_cast<int>(wanted.comp_vector), vectors);
  CardCq& cq = session.add(session.create_cq(
      {.user_handle = wanted.user_handle,
       .entries = wanted.cqe,
       .channel = wanted.comp_channel < 0 ? nullptr : session.find_channel(wanted.comp_channel),
       .wants_timestamps = (wanted.flags & timestamps) != 0,
       .ignores_overrun = (wanted.flags & ignore_overrun) != 0},
      command));
  wrap_context_of(cq);
  return {cq.handle(), cq.cq().granted_size()};
}

void create_cq(Session& session, Command& command) {
  const auto wanted = command.request<ib_uverbs_create_cq>();
  command.respond(
      make_cq(session, command, {wanted.user_handle, wanted.cqe, wanted.comp_vector, wanted.comp_channel}));
}

void create_cq_ex(Session& session, Command& command) {
  ib_uverbs_ex_create_cq_resp response{};
  const ib_uverbs_create_cq_resp made = make_cq(session, command, command.request<ib_uverbs_ex_create_cq>());
  response.base.cq_handle = made.cq_handle;
  response.base.cqe = made.cqe;
  command.respond(response);
}

void resize_cq(Session& session, Command& command) {
  const auto wanted = command.request<ib_uverbs_resize_cq>();
  auto& cq = session.find<CardCq>(wanted.cq_handle);
  cq.resize(wanted.cqe, command);
  command.respond(cq.cq().granted_size());
}

void modify_cq(Session& session, Command& command) {
  const auto wanted = command.request<ib_uverbs_ex_modify_cq>();
  session.device().require(session.device().features().cq_mod_caps.max_cq_count != 0, "CQ moderation");
  if (wanted.attr_mask != IBV_CQ_ATTR_MODERATE) refuse(EINVAL, "attr_mask must be IBV_CQ_ATTR_MODERATE");
  session.find<CardCq>(wanted.cq_handle).cq().moderate(wanted.attr.cq_count, wanted.attr.cq_period);
}

void destroy_cq(Session& session, Command& command) {
  auto& cq = session.find<CardCq>(command.request<ib_uverbs_destroy_cq>().cq_handle);
  cq.check_can_be_destroyed();
  const ib_uverbs_destroy_cq_resp read{cq.withdraw_completion_events(), cq.withdraw_events()};
  session.destroy(cq);
  command.respond(read);
}

}  // namespace

std::span<const Verb> completion_verbs() {
  static constexpr Verb verbs[] = {
      {IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL, "ibv_create_comp_channel", create_channel},
      {IB_USER_VERBS_CMD_CREATE_CQ, "ibv_create_cq", create_cq},
      {Verb::extended | IB_USER_VERBS_EX_CMD_CREATE_CQ, "ibv_create_cq", create_cq_ex},
      {IB_USER_VERBS_CMD_RESIZE_CQ, "ibv_resize_cq", resize_cq},
      {Verb::extended | IB_USER_VERBS_EX_CMD_MODIFY_CQ, "ibv_modify_cq", modify_cq},
      {IB_USER_VERBS_CMD_DESTROY_CQ, "ibv_destroy_cq", destroy_cq, true},
  };
  return verbs;
}

}  // namespace verbsmith::card

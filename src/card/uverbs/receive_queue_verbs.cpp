// SRQs and XRC domains; work queues and their tables.
#include "card/uverbs/provider_calls.hpp"
#include "card/uverbs/verbs.hpp"
#include "soft/runtime/xrc_domain_file.hpp"

namespace verbsmith::card {
namespace {

void open_xrcd(Session& session, Command& command) {
  const auto wanted = command.request<ib_uverbs_open_xrcd>();
  const auto descriptor = static_cast<int>(wanted.fd);
  session.device().require(session.device().has(IBV_DEVICE_XRC), "XRC");
  auto file = descriptor == -1 ? nullptr
                               : XrcDomainFile::open(Runtime::get(), session.device(), descriptor,
                                                     static_cast<int>(wanted.oflags));
  auto opened = std::make_unique<CardXrcDomain>(session);
  opened->domain = file ? file->domain : std::make_shared<const XrcDomain>();
  opened->file = std::move(file);
  command.respond(session.add(std::move(opened)).handle());
}

void close_xrcd(Session& session, Command& command) {
  session.destroy(session.find<CardXrcDomain>(command.request<ib_uverbs_close_xrcd>().xrcd_handle));
}

void make_srq(Session& session, Command& command, const ib_uverbs_create_xsrq& wanted) {
  session.device().require(wanted.srq_type <= IBV_SRQT_XRC, "that type of SRQ");
  Runtime::get().join();
  SrqRequest request{.user_handle = wanted.user_handle,
                     .options = {.type = static_cast<ibv_srq_type>(wanted.srq_type),
                                 .domain = &session.domain(wanted.pd_handle)},
                     .size = {wanted.max_wr, wanted.max_sge, 0}};
  if (wanted.srq_type == IBV_SRQT_XRC) {
    request.xrc_domain = &session.find<CardXrcDomain>(wanted.xrcd_handle);
    request.options.xrc_domain = request.xrc_domain->domain;
    request.options.cq = &wrapped_cq(session, wanted.cq_handle);
  }
  CardSrq& srq = session.add(session.create_srq(request, command));
  const ibv_srq_attr size = srq.srq().query();
  command.respond(ib_uverbs_create_srq_resp{srq.handle(), size.max_wr, size.max_sge, srq.number()});
}

void create_srq(Session& session, Command& command) {
  const auto wanted = command.request<ib_uverbs_create_srq>();
  make_srq(session, command,
           {0, wanted.user_handle, IBV_SRQT_BASIC, wanted.pd_handle, wanted.max_wr, wanted.max_sge});
}

void create_xsrq(Session& session, Command& command) {
  make_srq(session, command, command.request<ib_uverbs_create_xsrq>());
}

void modify_srq(Session& session, Command& command) {
  const auto wanted = command.request<ib_uverbs_modify_srq>();
  refuse_unknown(wanted.attr_mask, IBV_SRQ_LIMIT, "attr_mask", EINVAL);
  session.find<CardSrq>(wanted.srq_handle)
      .srq()
      .modify(nullptr, wanted.attr_mask != 0 ? std::optional(wanted.srq_limit) : std::nullopt);
}

void query_srq(Session& session, Command& command) {
  const ibv_srq_attr size =
      session.find<CardSrq>(command.request<ib_uverbs_query_srq>().srq_handle).srq().query();
  command.respond(ib_uverbs_query_srq_resp{size.max_wr, size.max_sge, size.srq_limit});
}

/// Returns how many of its events were read.
std::uint32_t destroy_queue(Session& session, Queue& queue) {
  queue.check_can_be_destroyed();
  const std::uint32_t events = queue.withdraw_events();
  session.destroy(queue);
  return events;
}

void destroy_srq(Session& session, Command& command) {
  command.respond(
      destroy_queue(session, session.find<CardSrq>(command.request<ib_uverbs_destroy_srq>().srq_handle)));
}

void create_wq(Session& session, Command& command) {
  const auto wanted = command.request<ib_uverbs_ex_create_wq>();
  refuse_unknown(wanted.comp_mask, 0, "comp_mask");
  session.device().require(wanted.wq_type == IBV_WQT_RQ, "that type of work queue");
  static_cast<void>(Wq::allocate(session.device(), wanted.max_wr, wanted.max_sge, {}));  // for its checks
  CardWq& wq = session.add(session.create_wq(
      {wanted.user_handle, &session.domain(wanted.pd_handle), &wrapped_cq(session, wanted.cq_handle),
       wanted.max_wr, wanted.max_sge, wanted.create_flags},
      command));
  command.respond(ib_uverbs_ex_create_wq_resp{
      .wq_handle = wq.handle(), .max_wr = wanted.max_wr, .max_sge = wanted.max_sge, .wqn = wq.wq().number()});
}

void modify_wq(Session& session, Command& command) {
  const auto wanted = command.request<ib_uverbs_ex_modify_wq>();
  const auto state_of = [](std::uint32_t state) {
    return static_cast<ibv_wq_state>(std::min<unsigned>(state, IBV_WQS_UNKNOWN));
  };
  auto& wq = session.find<CardWq>(wanted.wq_handle);
  wrap_calls(wq);
  wq.modify({wanted.attr_mask, state_of(wanted.wq_state), state_of(wanted.curr_wq_state), wanted.flags,
             wanted.flags_mask});
}

void destroy_wq(Session& session, Command& command) {
  auto& wq = session.find<CardWq>(command.request<ib_uverbs_ex_destroy_wq>().wq_handle);
  command.respond(ib_uverbs_ex_destroy_wq_resp{.events_reported = destroy_queue(session, wq)});
}

void create_table(Session& session, Command& command) {
  const std::vector<std::byte> bytes = command.bytes(UVERBS_ATTR_CORE_IN);
  const std::span words(reinterpret_cast<const std::uint32_t*>(bytes.data()),
                        bytes.size() / sizeof(std::uint32_t));
  constexpr std::size_t header_words = 2;  // comp_mask and log_ind_tbl_size
  if (words.size() < header_words || words[0] != 0) refuse(EINVAL, "the table's header is wrong");
  IndirectionTable::check_size(session.device(), words[1]);
  const std::size_t count = std::size_t{1} << words[1];
  if (words.size() < header_words + count) refuse(EINVAL, "the table is cut short");
  std::vector<Wq*> queues;
  for (const std::uint32_t handle : words.subspan(header_words, count))
    queues.push_back(&session.find<CardWq>(handle).wq());
  const auto& table = session.add(std::make_unique<CardIndirectionTable>(session, queues));
  command.respond(ib_uverbs_ex_create_rwq_ind_table_resp{.ind_tbl_handle = table.handle(),
                                                         .ind_tbl_num = table.handle()});
}

void destroy_table(Session& session, Command& command) {
  session.destroy(session.find<CardIndirectionTable>(
      command.request<ib_uverbs_ex_destroy_rwq_ind_table>().ind_tbl_handle));
}

}  // namespace

std::span<const Verb> receive_queue_verbs() {
  static constexpr Verb verbs[] = {
      {IB_USER_VERBS_CMD_OPEN_XRCD, "ibv_open_xrcd", open_xrcd},
      {IB_USER_VERBS_CMD_CLOSE_XRCD, "ibv_close_xrcd", close_xrcd, true},
      {IB_USER_VERBS_CMD_CREATE_SRQ, "ibv_create_srq", create_srq},
      {IB_USER_VERBS_CMD_CREATE_XSRQ, "ibv_create_srq", create_xsrq},
      {IB_USER_VERBS_CMD_MODIFY_SRQ, "ibv_modify_srq", modify_srq},
      {IB_USER_VERBS_CMD_QUERY_SRQ, "ibv_query_srq", query_srq},
      {IB_USER_VERBS_CMD_DESTROY_SRQ, "ibv_destroy_srq", destroy_srq, true},
      {Verb::extended | IB_USER_VERBS_EX_CMD_CREATE_WQ, "ibv_create_wq", create_wq},
      {Verb::extended | IB_USER_VERBS_EX_CMD_MODIFY_WQ, "ibv_modify_wq", modify_wq},
      {Verb::extended | IB_USER_VERBS_EX_CMD_DESTROY_WQ, "ibv_destroy_wq", destroy_wq, true},
      {Verb::extended | IB_USER_VERBS_EX_CMD_CREATE_RWQ_IND_TBL, "ibv_create_rwq_ind_table", create_table},
      {Verb::extended | IB_USER_VERBS_EX_CMD_DESTROY_RWQ_IND_TBL, "ibv_destroy_rwq_ind_table", destroy_table,
       true},
  };
  return verbs;
}

}  // namespace verbsmith::card

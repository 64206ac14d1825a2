// pyverbs.qp, but for the batches of QPEx, and pyverbs.flow.
#include "queue_pair.hpp"

#include <cstring>

#include "framework/function.hpp"
#include "links.hpp"
#include "request.hpp"
#include "verbsmith/context.hpp"
#include "verbsmith/flow.hpp"
#include "verbsmith/protection_domain.hpp"
#include "verbsmith/shared_receive_queue.hpp"
#include "verbsmith/work_queue.hpp"

namespace verbsmith::python {
namespace {

/// A datagram must keep its address handle, and a bound window its region.
void retain(Pair& pair, SendRequest& first) {
  for (auto* request = &first; request; request = request->successor()) {
    if (PyObject* route = request->references[Request::route])
      pair.keep_route(Argument<AddressHandle&>(route, {}).get());
    if (request->native().opcode != IBV_WR_BIND_MW) continue;
    Argument<MemoryWindow&> window(request->references[Request::window], {});
    window.get().keep_alive(Argument<MemoryRegion&>(request->references[Request::region], {}).get());
  }
}

template <typename Attributes>
void link_queues(Attributes& attributes, Links& links, bool has_queues, CompletionQueue* send_cq,
                 CompletionQueue* recv_cq, SharedReceiveQueue* srq) {
  const bool sends = has_queues && attributes.qp_type != IBV_QPT_XRC_RECV;
  attributes.send_cq = links.needed_if(sends, send_cq, "a send CQ");
  attributes.recv_cq =
      links.needed_if(sends && attributes.qp_type != IBV_QPT_XRC_SEND, recv_cq, "a receive CQ");
  attributes.srq = links.optional(srq);
}

void bind_creation() {
  def("QP._create_", [](Resource& self, ProtectionDomain& pd, ibv_qp_init_attr& given,
                        CompletionQueue* send_cq, CompletionQueue* recv_cq, SharedReceiveQueue* srq) {
    ibv_qp_init_attr attributes = given;
    Links links;
    link_queues(attributes, links, true, send_cq, recv_cq, srq);
    hold<QueuePair>(self, Pair{pd.create_qp(attributes, links.take())});
    given.cap = attributes.cap;
  });
  def("QP._create_extended_",
      [](Resource& self, Context& context, ibv_qp_init_attr_ex& given, CompletionQueue* send_cq,
         CompletionQueue* recv_cq, SharedReceiveQueue* srq, ProtectionDomain* pd, XrcDomain* xrcd,
         IndirectionTable* table, ibv_rx_hash_conf* hash, Bytes key) {
        open_extended(self, given, {send_cq, recv_cq, srq, pd, xrcd, table, hash, key},
                      [&](ibv_qp_init_attr_ex& attributes, Parents parents) {
                        return context.create_qp(attributes, std::move(parents));
                      });
      });
  def("QP._open_existing_", [](Resource& self, XrcDomain& xrcd, std::uint32_t number) {
    hold<QueuePair>(self, Pair{xrcd.open_qp(number)});
  });
  def("Flow._create_", [](Resource& self, QueuePair& qp, Bytes rule) {
    std::vector<ibv_flow_attr> aligned(rule.size() / sizeof(ibv_flow_attr) + 1);
    std::memcpy(aligned.data(), rule.data(), rule.size());
    hold(self, qp.create_flow(aligned.front()));
  });
}

void bind_control() {
  def("QP.modify", [](QueuePair& self, ibv_qp_attr& attributes, int mask) { self.modify(attributes, mask); });
  def("QP.modify_rate_limit",
      [](QueuePair& self, ibv_qp_rate_limit_attr& limit) { self.set_rate_limit(limit); });
  def("QP._required_mask_", [](QueuePair& self, QpState from, QpState to) {
    return required_attributes(self.sends_datagrams() ? QpType::ud : self.type(), from, to);
  });
  def("QP._query_", [](QueuePair& self, int mask) {
    const auto [attributes, creation] = self.query(mask);
    return std::pair(
        attributes, ibv_qp_init_attr{
                        .cap = creation.cap, .qp_type = creation.qp_type, .sq_sig_all = creation.sq_sig_all});
  });
  def("QP._is_at_", is_at<QueuePair>);
  def("QP.query_ece", [](QueuePair& self) { return self.query_ece(); });
  def("QP.set_ece", [](QueuePair& self, ibv_ece& options) { options = self.set_ece(options); });
  def("QP.query_data_in_order", [](QueuePair& self, Opcode opcode, std::uint32_t flags) {
    return self.query_data_in_order(opcode, flags);
  });
  def("QP.attach_mcast", [](QueuePair& self, ibv_gid& group, std::uint16_t lid) {
    self.attach_multicast(Gid::from_native(group), lid);
  });
  def("QP.detach_mcast", [](QueuePair& self, ibv_gid& group, std::uint16_t lid) {
    self.detach_multicast(Gid::from_native(group), lid);
  });
}

void bind_posting() {
  def("QP.post_recv", [](Pair& self, RecvRequest& first, RecvRequest* refused) {
    self.check_receives();
    link(first);
    post_chain(self, first, refused);
  });
  def("QP.post_send", [](Pair& self, SendRequest& first, SendRequest* refused) {
    self.check_no_batch();
    link(first, self.sends_datagrams());
    retain(self, first);
    post_chain(self, first, refused);
  });
  def("QP.try_post_recv", [](Pair& self, RecvRequest& first) {
    self.check_receives();
    link(first);
    return self.try_post(first.native()).count;
  });
  def("QP.try_post_send", [](Pair& self, SendRequest& first) {
    self.check_no_batch();
    link(first, self.sends_datagrams());
    retain(self, first);
    return self.try_post(first.native()).count;
  });
  def("QP._bind_mw_", [](Pair& self, MemoryWindow& window, ibv_mw_bind& given, MemoryRegion& region) {
    self.check_no_batch();
    ibv_mw_bind request = given;
    request.bind_info.mr = region.native();
    self.post_bind(window, request, region);
  });
}

const Binder queue_pair_binder([] {
  bind_creation();
  bind_control();
  bind_posting();
});

}  // namespace

void open_extended(Resource& self, ibv_qp_init_attr_ex& given, const QpLinks& linked,
                   const std::function<QueuePair(ibv_qp_init_attr_ex&, Parents)>& create) {
  const auto& [send_cq, recv_cq, srq, pd, xrcd, table, hash, key] = linked;
  ibv_qp_init_attr_ex attributes = given;
  const std::uint32_t mask = given.comp_mask;
  const bool receives_xrc = given.qp_type == IBV_QPT_XRC_RECV;
  Links links;
  link_queues(attributes, links, (mask & IBV_QP_INIT_ATTR_IND_TABLE) == 0, send_cq, recv_cq, srq);
  attributes.pd = links.needed_if((mask & IBV_QP_INIT_ATTR_PD) || !receives_xrc, pd, "pd");
  attributes.xrcd = links.needed_if((mask & IBV_QP_INIT_ATTR_XRCD) || receives_xrc, xrcd, "xrcd");
  attributes.rwq_ind_tbl = links.needed_if(mask & IBV_QP_INIT_ATTR_IND_TABLE, table, "ind_table");
  if (hash) {
    if (hash->rx_hash_key_len > key.size())
      throw Error(EINVAL, "rx_hash_key is shorter than rx_hash_key_len");
    attributes.rx_hash_conf = *hash;
    attributes.rx_hash_conf.rx_hash_key = reinterpret_cast<std::uint8_t*>(const_cast<std::byte*>(key.data()));
  }
  const Pair& pair = hold<QueuePair>(self, Pair{create(attributes, links.take())});
  if (pair.native_ex()) show(self, pair.native_ex());
  given.cap = attributes.cap;
}

}  // namespace verbsmith::python

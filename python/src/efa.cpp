// pyverbs.providers.efa.efadv.
#include "framework/function.hpp"
#include "links.hpp"
#include "queue_pair.hpp"
#include "verbsmith/efa/completions.hpp"
#include "verbsmith/efa/srd.hpp"

namespace verbsmith::python {
namespace {

void open_srd(Resource& self, const Context& context, ibv_qp_init_attr_ex& given, const efa::QpInitAttr& own,
              const QpLinks& linked) {
  open_extended(self, given, linked, [&](ibv_qp_init_attr_ex& attributes, Parents parents) {
    return efa::create_qp(context, attributes, own, std::move(parents));
  });
}

void bind_srd() {
  def("SRDQP._create_", [](Resource& self, ProtectionDomain& pd, ibv_qp_init_attr& given,
                           CompletionQueue* send_cq, CompletionQueue* recv_cq, SharedReceiveQueue* srq) {
    ibv_qp_init_attr_ex attributes{.cap = given.cap,
                                   .qp_type = given.qp_type,
                                   .sq_sig_all = given.sq_sig_all,
                                   .comp_mask = IBV_QP_INIT_ATTR_PD};
    open_srd(self, pd.context(), attributes, {}, {send_cq, recv_cq, srq, &pd});
    given.cap = attributes.cap;
  });
  def("SRDQPEx._create_srd_",
      [](Resource& self, Context& context, ibv_qp_init_attr_ex& given, efa::QpInitAttr& own,
         CompletionQueue* send_cq, CompletionQueue* recv_cq, SharedReceiveQueue* srq,
         ProtectionDomain* pd) { open_srd(self, context, given, own, {send_cq, recv_cq, srq, pd}); });
  def("SRDQPEx.wr_set_processing_hints",
      [](Pair& self, efa::ProcessingHints hints) { efa::set_processing_hints(self.builder(), hints); });
}

void bind_efa_cq() {
  def("EfaCQ._create_efa_",
      [](Resource& self, Context& context, ibv_cq_init_attr_ex& given, CompletionChannel* channel,
         ProtectionDomain* parent_domain, efa::Fields fields) {
        Links links;
        const ibv_cq_init_attr_ex attributes = links.of_cq(given, channel, parent_domain);
        efa::Cq cq = efa::create_cq(context, attributes, fields, links.take());
        show(self, hold<ExtendedCompletionQueue, CompletionQueue>(self, std::move(cq)).native_ex());
      });
  def("EfaCQ.read_sgid", [](efa::Cq& self) {
    const std::optional<Gid> source = self.source_gid();
    return source ? std::optional(source->native()) : std::nullopt;
  });
  def("EfaCQ.is_unsolicited", [](efa::Cq& self) { return self.is_unsolicited(); });
}

const Binder efa_binder([] {
  def("EfaContext.query_efa_device", [](Context& self) { return efa::query_device(self); });
  def("EfaAH.query_efa_ah", [](AddressHandle& self) { return efa::query_route(self); });
  def("EfaMR.query", [](MemoryRegion& self) { return efa::query_region(self); });
  def("EfaDVSQDepthAttr.max_depth",
      [](efa::SendShape& self, Context& context) { return efa::max_depth(context, self); });
  def("EfaDVRQDepthAttr.max_depth",
      [](efa::ReceiveShape& self, Context& context) { return efa::max_depth(context, self); });
  bind_srd();
  bind_efa_cq();
});

}  // namespace
}  // namespace verbsmith::python

// pyverbs.srq and pyverbs.wq.
#include "framework/function.hpp"
#include "links.hpp"
#include "request.hpp"
#include "verbsmith/context.hpp"
#include "verbsmith/protection_domain.hpp"
#include "verbsmith/shared_receive_queue.hpp"
#include "verbsmith/work_queue.hpp"

namespace verbsmith::python {
namespace {

template <typename Queue, typename Chain>
void def_post(const char* name) {
  def(name, [](Queue& self, Chain& first, Chain* refused) {
    link(first);
    post_chain(self, first, refused);
  });
}

template <typename Queue>
void def_try_post(const char* name) {
  def(name, [](Queue& self, RecvRequest& first) {
    link(first);
    return self.try_post(first.native()).count;
  });
}

void bind_shared_queue() {
  def("SRQ._create_", [](Resource& self, ProtectionDomain& pd, ibv_srq_init_attr& attributes) {
    hold(self, pd.create_srq(attributes));
  });
  def("SRQ._create_extended_", [](Resource& self, Context& context, ibv_srq_init_attr_ex& given,
                                  ProtectionDomain* pd, XrcDomain* xrcd, CompletionQueue* cq) {
    ibv_srq_init_attr_ex attributes = given;
    Links links;
    attributes.pd = links.needed_if(true, pd, "pd");
    attributes.xrcd = links.needed_if(given.comp_mask & IBV_SRQ_INIT_ATTR_XRCD, xrcd, "xrcd");
    attributes.cq = links.needed_if(given.comp_mask & IBV_SRQ_INIT_ATTR_CQ, cq, "cq");
    hold(self, context.create_srq(attributes, links.take()));
    given.attr = attributes.attr;
  });
  def("SRQ.get_srq_num", [](SharedReceiveQueue& self) { return self.number(); });
  def("SRQ.query", [](SharedReceiveQueue& self) { return self.query(); });
  def("SRQ.modify",
      [](SharedReceiveQueue& self, ibv_srq_attr& attributes, int mask) { self.modify(attributes, mask); });
  def_post<SharedReceiveQueue, RecvRequest>("SRQ.post_recv");
  def_try_post<SharedReceiveQueue>("SRQ.try_post_recv");
  def("SRQ._is_at_", is_at<SharedReceiveQueue>);
  def_post<SharedReceiveQueue, TagRequest>("SRQ.post_srq_ops");
}

void bind_work_queue() {
  def("WQ._create_", [](Resource& self, Context& context, ibv_wq_init_attr& given, ProtectionDomain* pd,
                        CompletionQueue* cq) {
    ibv_wq_init_attr attributes = given;
    Links links;
    attributes.pd = links.needed_if(true, pd, "wq_pd");
    attributes.cq = links.needed_if(true, cq, "wq_cq");
    hold(self, context.create_work_queue(attributes, links.take()));
    given.max_wr = attributes.max_wr;
    given.max_sge = attributes.max_sge;
  });
  def("WQ.modify", [](WorkQueue& self, ibv_wq_attr& attributes) { self.modify(attributes); });
  def_post<WorkQueue, RecvRequest>("WQ.post_recv");
  def_try_post<WorkQueue>("WQ.try_post_recv");
  def("WQ._is_at_", is_at<WorkQueue>);
  def("RwqIndTable._create_",
      [](Resource& self, Context& context, ibv_rwq_ind_table_init_attr& given, nb::handle list) {
        Links links;
        std::vector<ibv_wq*> queues;
        for (const nb::handle item : list) {
          queues.push_back(
              links.optional(&Argument<WorkQueue&>(item.ptr(), {"", "An item of wqs_list", "a WQ"}).get()));
        }
        if (given.log_ind_tbl_size >= 32 || queues.size() < std::size_t{1} << given.log_ind_tbl_size) {
          throw Error(EINVAL, "log_ind_tbl_size is " + std::to_string(given.log_ind_tbl_size) +
                                  ", but there are only " + std::to_string(queues.size()) + " WQs");
        }
        hold(self, context.create_indirection_table({given.log_ind_tbl_size, queues.data(), given.comp_mask},
                                                    links.take()));
      });
}

const Binder receive_queues_binder([] {
  bind_shared_queue();
  bind_work_queue();
});

}  // namespace
}  // namespace verbsmith::python

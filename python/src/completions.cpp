// pyverbs.cq.
#include <algorithm>
#include <cerrno>

#include "framework/function.hpp"
#include "framework/threads.hpp"
#include "links.hpp"
#include "verbsmith/context.hpp"
#include "verbsmith/extended_completion_queue.hpp"

namespace verbsmith::python {
namespace {

nb::object poll(const CompletionQueue& cq, std::uint32_t wanted) {
  std::array<ibv_wc, 64> few;
  std::vector<ibv_wc> many;
  std::span buffer(few.data(), std::min<std::size_t>(wanted, few.size()));
  if (wanted > few.size()) {
    many.resize(std::min<std::size_t>(wanted, cq.capacity()));
    buffer = many;
  }
  const std::span entries = cq.poll(buffer);
  nb::object list = checked(to_python(entries));
  nb::object result = checked(PyTuple_New(2));
  PyTuple_SET_ITEM(result.ptr(), 1, list.release().ptr());
  PyTuple_SET_ITEM(result.ptr(), 0, checked(to_python(entries.size())).release().ptr());
  return result;
}

void bind_channel() {
  def("CompChannel._create_", [](Resource& self, Context& context) { hold(self, context.create_channel()); });
  def("CompChannel.get_cq_event", [](CompletionChannel& self, CompletionQueue& expected, Timeout timeout) {
    if (expected.native()->channel != self.native())
      throw std::invalid_argument("The CQ was not created with this channel, so its event would never come");
    if (blocking({&self, &expected}, timeout, [&](const Wait& wait) { return self.wait(wait); }) !=
        expected) {
      throw Error(EINVAL, "the event is for another CQ of this channel");
    }
  });
}

void bind_queue() {
  def("cqe_status_to_str", [](Status status) { return meaning(status); });
  def("CQ._create_",
      [](Resource& self, Context& context, int entries, CompletionChannel* channel, int vector) {
        hold(self, context.create_cq({.entries = entries,
                                      .channel = channel ? *channel : CompletionChannel(),
                                      .own_channel = false,
                                      .vector = vector}));
      });
  def("CQ.poll", [](CompletionQueue& self, std::uint32_t wanted) { return poll(self, wanted); });
  def("CQ._resize_", [](CompletionQueue& self, int entries) { self.resize(entries); });
  def("BaseCQ.req_notify",
      [](Brief<CompletionQueue> self, bool solicited_only) { self->arm(solicited_only); });
  def("BaseCQ._is_at_", is_at<CompletionQueue>);
  def("BaseCQ.ack_events", [](Brief<CompletionQueue> /*self*/, std::uint32_t /*count*/) {});
  def("WC._check_", [](ibv_wc& self) { Completion(self).check(); });
  def("WC.__init__",
      [](ibv_wc& self, std::uint64_t id, std::uint32_t status, std::uint32_t opcode,
         std::uint32_t vendor_error, std::uint32_t byte_len, std::uint32_t qp_num, std::uint32_t src_qp,
         std::uint32_t immediate, std::uint32_t flags, std::uint16_t pkey_index, std::uint16_t slid,
         std::uint8_t sl, std::uint8_t path_bits) {
        self = {id,
                ibv_wc_status(status),
                ibv_wc_opcode(opcode),
                vendor_error,
                byte_len,
                {immediate},
                qp_num,
                src_qp,
                flags,
                pkey_index,
                slid,
                sl,
                path_bits};
      });
}

using Extended = Brief<ExtendedCompletionQueue>;

template <auto read>
void def_reader(const char* name) {
  def(name, [](Extended self) { return (self->latest().*read)(); });
}

const Layout* poll_attr_layout = nullptr;

[[gnu::always_inline]] inline PyObject* start_poll_fast(PyObject* self, PyObject* const* arguments) {
  const auto& attributes = *reinterpret_cast<Object*>(arguments[0]);
  Box* box = reinterpret_cast<Resource*>(self)->box;
  constexpr const void* tag = &tag_of<ExtendedCompletionQueue>;
  if (Py_TYPE(arguments[0]) != poll_attr_layout->python_class || attributes.size == 0) return nullptr;
  if (!box || !box->holds(tag)) return nullptr;
  const auto* cq = static_cast<ExtendedCompletionQueue*>(box->find(tag));
  verbsmith::detail::PollState& state = verbsmith::detail::poll_state_of(*cq);
  if (!can_start_in_turn(state)) return nullptr;
  const int result = start_in_turn(state, reinterpret_cast<ibv_poll_cq_attr*>(attributes.data));
  if (result == 0) return to_python(0);
  if (result != ENOENT) verbsmith::detail::throw_poll_failure(ibv_cq_ex_to_cq(state.cq), result);
  return to_python(ENOENT);
}

[[gnu::always_inline]] inline PyObject* end_poll_fast(PyObject* self,
                                                      PyObject* const* /*arguments*/) noexcept {
  const verbsmith::detail::PollState* state = verbsmith::detail::locking_steps;
  if (!state || static_cast<void*>(state->cq) != reinterpret_cast<Object*>(self)->data) return nullptr;
  verbsmith::detail::end_in_turn();
  Py_RETURN_NONE;
}

void bind_extended_queue() {
  poll_attr_layout = &layout_of<ibv_poll_cq_attr>();
  verbsmith::detail::concurrent_callers = 0;  // the GIL has Python's threads take turns
  def("CQEX._create_", [](Resource& self, Context& context, ibv_cq_init_attr_ex& given,
                          CompletionChannel* channel, ProtectionDomain* parent_domain) {
    Links links;
    const ibv_cq_init_attr_ex attributes = links.of_cq(given, channel, parent_domain);
    show(self, hold<CompletionQueue>(self, context.create_extended_cq(attributes, links.take())).native_ex());
  });
  def_fast<start_poll_fast>("CQEX.start_poll", [](Extended self, ibv_poll_cq_attr* attributes) {
    return self->start_poll(attributes ? *attributes : ibv_poll_cq_attr{}) ? 0 : ENOENT;
  });
  def("CQEX.poll_next", [](Extended self) { return self->next_poll() ? 0 : ENOENT; });
  def_fast<end_poll_fast>("CQEX.end_poll", [](Extended self) { self->end_poll(); });
  def("CQEX.check", [](Extended self) { self->current().check(); });
  def_reader<&CompletionView::opcode>("CQEX.read_opcode");
  def_reader<&CompletionView::vendor_error>("CQEX.read_vendor_err");
  def_reader<&CompletionView::byte_len>("CQEX.read_byte_len");
  def_reader<&CompletionView::raw_immediate>("CQEX.read_imm_data");
  def_reader<&CompletionView::qp_num>("CQEX.read_qp_num");
  def_reader<&CompletionView::src_qp>("CQEX.read_src_qp");
  def_reader<&CompletionView::flags>("CQEX.read_wc_flags");
  def_reader<&CompletionView::slid>("CQEX.read_slid");
  def_reader<&CompletionView::sl>("CQEX.read_sl");
  def_reader<&CompletionView::dlid_path_bits>("CQEX.read_dlid_path_bits");
  def_reader<&CompletionView::timestamp>("CQEX.read_timestamp");
  def_reader<&CompletionView::cvlan>("CQEX.read_cvlan");
  def_reader<&CompletionView::flow_tag>("CQEX.read_flow_tag");
  def_reader<&CompletionView::tag_info>("CQEX.read_tm_info");
  def("CQEX.read_completion_wallclock_ns", [](Extended self) { return self->latest().wallclock().count(); });
}

const Binder completions_binder([] {
  bind_channel();
  bind_queue();
  bind_extended_queue();
});

}  // namespace
}  // namespace verbsmith::python

#include "verbsmith/completion_counter.hpp"

#include "verbs/resource.hpp"
#include "verbsmith/context.hpp"
#include "verbsmith/queue_pair.hpp"

namespace verbsmith {

using namespace detail;

namespace {

ibv_context* context_of(const CompletionCounter& counter) {
  return newer::layout_of<newer::CompCntr>(live(counter)).context;
}

template <typename Argument>
void call(int (*verb)(ibv_comp_cntr*, Argument), const CompletionCounter& counter, Argument argument,
          std::string_view action) {
  if (const int result = verb(live(counter), argument); result != 0)
    fail(result, context_of(counter), action);
}

}  // namespace

newer::CompCntrCaps Context::query_completion_counters() const {
  newer::CompCntrCaps limits;
  check(verbs().query_comp_cntr_caps(live(*this), newer::native_of(limits), sizeof limits), native(),
        "query the completion counters");
  return limits;
}

CompletionCounter Context::create_completion_counter(CountedUnit unit) const {
  return create_completion_counter(newer::CompCntrInitAttr{.type = static_cast<std::uint32_t>(unit)});
}

CompletionCounter Context::create_completion_counter(newer::CompCntrInitAttr attributes) const {
  ibv_comp_cntr* counter = verbs().create_comp_cntr(live(*this), newer::native_of(attributes));
  return CompletionCounter::adopt(check(counter, native(), "create a completion counter"), {*this});
}

Context CompletionCounter::context() const { return parent_of<Context>(*this, context_of(*this)); }

void CompletionCounter::attach(const QueuePair& qp, CountedOperations operations) const {
  attach(qp, newer::QpAttachCompCntrAttr{.op_mask = to_native(operations)});
}

void CompletionCounter::attach(const QueuePair& qp, newer::QpAttachCompCntrAttr attributes) const {
  const ibv_context* own = context_of(*this);
  if (live(qp)->context != own) throw Error(EINVAL, "the completion counter belongs to another context");
  if (const int result = verbs().qp_attach_comp_cntr(qp.native(), native(), newer::native_of(attributes));
      result != 0) {
    const Failure failure(result);
    throw failure.explained(own, format("attach a completion counter to QP {}", qp.native()->qp_num),
                            [&]() -> Problem {
                              if (failure.has_detail()) return std::nullopt;
                              if (failure.code() == EBUSY)
                                return "one of the operations has a counter already";
                              if (failure.code() != EINVAL || qp.state() <= QpState::init)
                                return std::nullopt;
                              return "the QP must be in RESET or INIT";
                            });
  }
  Internals::state(qp).replace_parent(native(), *this);
}

std::uint64_t CompletionCounter::read() const {
  std::uint64_t value = 0;
  call(verbs().read_comp_cntr, *this, &value, "read a completion counter");
  return value;
}

std::uint64_t CompletionCounter::read_errors() const {
  std::uint64_t value = 0;
  call(verbs().read_err_comp_cntr, *this, &value, "read a completion counter's errors");
  return value;
}

void CompletionCounter::set(std::uint64_t value) const {
  call(verbs().set_comp_cntr, *this, value, "set a completion counter");
}

void CompletionCounter::set_errors(std::uint64_t value) const {
  call(verbs().set_err_comp_cntr, *this, value, "set a completion counter's errors");
}

void CompletionCounter::add(std::uint64_t amount) const {
  call(verbs().inc_comp_cntr, *this, amount, "add to a completion counter");
}

void CompletionCounter::add_errors(std::uint64_t amount) const {
  call(verbs().inc_err_comp_cntr, *this, amount, "add to a completion counter's errors");
}

}  // namespace verbsmith

#include "verbsmith/efa/completions.hpp"

#include "efa/library.hpp"
#include "verbs/completion_state.hpp"
#include "verbs/creators.hpp"

namespace verbsmith::efa {

using detail::live;
namespace libefa = detail::libefa;

namespace {

template <bool may_be_unsolicited>
detail::VendorFields read_efa_fields(ibv_cq_ex* cq) noexcept {
  detail::VendorFields fields{};
  // libefa would read any other entry as if it were a receive's.
  if (cq->status != IBV_WC_SUCCESS || (cq->read_opcode(cq) & IBV_WC_RECV) == 0) return fields;
  libefa::CqFunctions* const own = libefa::cq_from_ibv_cq_ex.if_any()(cq);
  if constexpr (may_be_unsolicited) fields.is_unsolicited = own->is_unsolicited(own);
  fields.has_source = own->read_sgid != nullptr && own->read_sgid(own, &fields.source) == 0;
  return fields;
}

detail::CqCreator efa_cq_creator(const Context& context, Fields fields) {
  ibv_context* const native = live(context);
  return {.create =
              [=, create = libefa::create_cq.on(native)](ibv_cq_init_attr_ex& attributes) {
                libefa::CqInitAttr own{.fields = fields};
                return create(native, &attributes, &own, sizeof own);
              },
          .explain = [&context, fields]() -> detail::Problem {
            if (const Fields other = fields & ~(Fields::source_gid | Fields::unsolicited);
                other != Fields::none)
              return detail::format("EFA has no fields {:#x}", to_native(other));
            Capabilities needed = Capabilities::none;
            if (has(fields, Fields::source_gid)) needed |= Capabilities::source_gid;
            if (has(fields, Fields::unsolicited)) needed |= Capabilities::unsolicited_writes;
            return libefa::capability_problem(context, needed);
          }};
}

}  // namespace

Cq::Cq(ExtendedCompletionQueue cq, Fields fields) noexcept
    : ExtendedCompletionQueue(std::move(cq)), fields_(fields) {
  if (fields == Fields::none) return;
  detail::PollState& poll = detail::Internals::state<detail::CqState>(*this).poll;
  poll.read_vendor_fields = has(fields, Fields::unsolicited) ? read_efa_fields<true> : read_efa_fields<false>;
}

detail::VendorFields Cq::read(Fields field, std::optional<CompletionView> entry) const {
  live(*this);
  if (!has(fields_, field)) detail::throw_missing_field(to_string(field).c_str());
  detail::PollState& poll = detail::Internals::state<detail::CqState>(*this).poll;
  // On libefa each step of a poll leaves a copy of its entry.
  ibv_cq_ex* const source = entry ? entry->native() : &poll.saved.face;
  if (source == poll.cq) return poll.read_vendor_fields(source);
  if (const detail::SavedEntry* const copy = detail::SavedEntry::of(poll.cq, source)) return copy->vendor;
  throw Error(EINVAL,
              entry ? "the entry is not one of this CQ's" : "no poll of the CQ has found an entry yet");
}

std::optional<Gid> Cq::source_gid(std::optional<CompletionView> entry) const {
  const detail::VendorFields fields = read(Fields::source_gid, entry);
  return fields.has_source ? std::optional(Gid::from_native(fields.source)) : std::nullopt;
}

bool Cq::is_unsolicited(std::optional<CompletionView> entry) const {
  return read(Fields::unsolicited, entry).is_unsolicited;
}

Cq create_cq(const Context& context, const ExtendedCqOptions& options, Fields fields) {
  return {detail::create_cq_with(efa_cq_creator(context, fields), context, options), fields};
}

Cq create_cq(const Context& context, const ibv_cq_init_attr_ex& attributes, Fields fields, Parents parents) {
  return {detail::create_cq_with(efa_cq_creator(context, fields), context, attributes, std::move(parents)),
          fields};
}

CqLayout query_cq(const CompletionQueue& cq) {
  ibv_cq* const native = live(cq);
  CqLayout result{};
  detail::check(libefa::query_cq.on(native->context)(native, &result, sizeof result), native->context,
                "query a CQ");
  return result;
}

CompletionCounter create_completion_counter(const Context& context, const CounterMemory& memory,
                                            newer::CompCntrInitAttr attributes, Parents parents) {
  constexpr std::uint32_t with_completions = 1 << 0, with_errors = 1 << 1;
  ibv_context* const native = live(context);
  libefa::CounterInitAttr own{.completions = {memory.completions}, .errors = {memory.errors}};
  if (memory.completions != nullptr) own.flags |= with_completions;
  if (memory.errors != nullptr) own.flags |= with_errors;
  if (ibv_comp_cntr* const created =
          libefa::create_comp_cntr.on(native)(native, newer::native_of(attributes), &own, sizeof own)) {
    return CompletionCounter::adopt(created, detail::with(std::move(parents), context));
  }
  throw detail::Failure(detail::see_errno).explained(native, "create a completion counter", [&] {
    return libefa::capability_problem(context, Capabilities::completion_counters);
  });
}

}  // namespace verbsmith::efa

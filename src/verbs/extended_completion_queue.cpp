#include "verbsmith/extended_completion_queue.hpp"

#include "driver/waiver.hpp"
#include "verbs/completion_state.hpp"
#include "verbs/creators.hpp"
#include "verbs/explain.hpp"
#include "verbs/provider.hpp"

namespace verbsmith {

using namespace detail;

namespace {

ExtendedCompletionQueue wrap_extended(ibv_cq_ex* cq, Ownership ownership, Parents parents,
                                      CqFlags flags = CqFlags::none) {
  std::shared_ptr<Resource> resource = wrap(ibv_cq_ex_to_cq(cq), ownership, std::move(parents));
  const Provider provider = provider_of(cq->context);
  const bool is_lockless = provider.has_lockless_cqs && has(flags, CqFlags::single_threaded);
  static_cast<CqState&>(*resource).poll = {.cq = cq,
                                           .cq_for_loops = provider.needs_one_entry_per_batch ? nullptr : cq,
                                           .steps_pause = provider.shares_cq_lock,
                                           .posts_take_lock = provider.posts_take_cq_lock && !is_lockless,
                                           .steps_keep_lock = provider.keeps_last_entry};
  return ExtendedCompletionQueue(std::move(resource));
}

ExtendedCompletionQueue create_with(const CqCreator& creator, const Context& context,
                                    const ExtendedCqOptions& options, const CompletionChannel& channel) {
  ibv_cq_init_attr_ex attributes{.cqe = static_cast<std::uint32_t>(options.entries),
                                 .cq_context = options.user_context,
                                 .channel = channel.native(),
                                 .comp_vector = static_cast<std::uint32_t>(options.vector),
                                 .wc_flags = to_native(options.fields),
                                 .flags = to_native(options.flags),
                                 .parent_domain = options.parent_domain.native()};
  if (has(options.fields, CompletionFields::wallclock) &&
      detail::provider_of(context.native()).packs_wallclock)
    attributes.wc_flags |= IBV_WC_EX_WITH_COMPLETION_TIMESTAMP;
  if (options.flags != CqFlags::none) attributes.comp_mask |= IBV_CQ_INIT_ATTR_MASK_FLAGS;
  if (options.parent_domain) attributes.comp_mask |= IBV_CQ_INIT_ATTR_MASK_PD;
  try {
    return create_cq_with(creator, context, attributes, {channel, options.parent_domain});
  } catch (const Error& error) {
    if (!is_unsupported(error) || !has(options.fields, CompletionFields::standard)) throw;
  }
  // irdma has every standard field but this one, which means nothing outside InfiniBand.
  attributes.wc_flags &= ~to_native(CompletionFields::dlid_path_bits);
  return create_cq_with(creator, context, attributes, {channel, options.parent_domain});
}

}  // namespace

void detail::throw_missing_field(const char* field) {
  throw Error(EINVAL, format("cannot read a completion's {}: the CQ was not created with that field", field));
}

void detail::throw_out_of_order(const char* message) { throw Error(EINVAL, message); }

ExtendedCompletionQueue Context::create_extended_cq(int entries) const {
  return create_extended_cq(ExtendedCqOptions{.entries = entries});
}

ExtendedCompletionQueue detail::create_cq_with(const CqCreator& creator, const Context& context,
                                               const ExtendedCqOptions& options) {
  return create_with_channel(context, options, [&](const CompletionChannel& channel) {
    return create_with(creator, context, options, channel);
  });
}

ExtendedCompletionQueue detail::create_cq_with(const CqCreator& creator, const Context& context,
                                               ibv_cq_init_attr_ex attributes, Parents parents) {
  require_own(live(context), attributes.channel, "completion channel");
  if (ibv_cq_ex* cq =
          creator.create ? creator.create(attributes) : ibv_create_cq_ex(context.native(), &attributes)) {
    const bool has_flags = (attributes.comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS) != 0;
    return wrap_extended(cq, Ownership::owned, with(std::move(parents), context),
                         has_flags ? CqFlags{attributes.flags} : CqFlags::none);
  }
  const Failure failure(see_errno);
  const CompletionFields unusual = CompletionFields{attributes.wc_flags} & ~CompletionFields::standard;
  const std::string with_fields = unusual == CompletionFields::none ? "" : " with " + to_string(unusual);
  throw failure.explained(context.native(), "create an extended CQ" + with_fields, [&] {
    if (Problem problem = creator.explain ? creator.explain() : std::nullopt) return problem;
    return cq_problem(context, static_cast<int>(attributes.cqe), static_cast<int>(attributes.comp_vector));
  });
}

ExtendedCompletionQueue Context::create_extended_cq(const ExtendedCqOptions& options) const {
  return create_cq_with({}, *this, options);
}

ExtendedCompletionQueue Context::create_extended_cq(ibv_cq_init_attr_ex attributes, Parents parents) const {
  return create_cq_with({}, *this, attributes, std::move(parents));
}

ExtendedCompletionQueue::ExtendedCompletionQueue(std::shared_ptr<Resource> resource) noexcept
    : CompletionQueue(std::move(resource)) {
  if (*this) state_ = &Internals::state<CqState>(*this).poll;
}

ExtendedCompletionQueue ExtendedCompletionQueue::borrow(ibv_cq_ex* native, Parents parents) {
  return wrap_extended(native, Ownership::borrowed, std::move(parents));
}

ExtendedCompletionQueue ExtendedCompletionQueue::adopt(ibv_cq_ex* native, Parents parents) {
  return wrap_extended(native, Ownership::owned, std::move(parents));
}

ibv_cq_ex* ExtendedCompletionQueue::ended_entry() const {
  if (!state_->in_batch && state_->is_latest_in_ring) return native_ex();
  const bool has_copy = !state_->in_batch && state_->saved.face.read_opcode != nullptr;
  return has_copy ? &state_->saved.face : current().native();
}

Completion CompletionView::copy() const {
  ibv_cq_ex* const source = cq();
  const driver::Waiver looks_for_null_readers("unrequested-field");
  const auto read_if_present = [&](auto reader) { return reader != nullptr ? reader(source) : 0; };
  ibv_wc entry{.wr_id = id(), .status = source->status, .vendor_err = vendor_error()};
  entry.qp_num = read_if_present(source->read_qp_num);
  if (!ok()) return Completion(entry);
  entry.opcode = source->read_opcode(source);
  entry.wc_flags = to_native(flags());
  entry.byte_len = read_if_present(source->read_byte_len);
  entry.imm_data = read_if_present(source->read_imm_data);
  entry.src_qp = read_if_present(source->read_src_qp);
  entry.slid = read_if_present(source->read_slid);
  entry.sl = read_if_present(source->read_sl);
  entry.dlid_path_bits = read_if_present(source->read_dlid_path_bits);
  return Completion(entry);
}

void CompletionView::fail(ibv_cq_ex* cq) { throw CompletionError(CompletionView(cq).copy()); }

}  // namespace verbsmith

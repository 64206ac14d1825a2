#include "verbsmith/extended_completion_queue.hpp"

#include <dlfcn.h>

#include "verbs/completion_state.hpp"
#include "verbs/explain.hpp"

namespace verbsmith {

using namespace detail;

namespace {

/// The fault is in rxe's provider library, so its file name says more than a device's name, which users
/// choose. One entry for each batch is right on every version of it.
bool needs_one_entry_per_batch(const ibv_cq_ex* cq) {
  Dl_info library{};
  return dladdr(reinterpret_cast<void*>(cq->next_poll), &library) != 0 && library.dli_fname != nullptr &&
         std::string_view(library.dli_fname).find("librxe") != std::string_view::npos;
}

ExtendedCompletionQueue wrap_extended(ibv_cq_ex* cq, Ownership ownership, Parents parents) {
  std::shared_ptr<Resource> resource = wrap(ibv_cq_ex_to_cq(cq), ownership, std::move(parents));
  static_cast<CqState&>(*resource).poll.one_entry_per_batch = needs_one_entry_per_batch(cq);
  return ExtendedCompletionQueue(std::move(resource));
}

}  // namespace

void detail::throw_missing_field(const char* field) {
  throw Error(EINVAL, format("cannot read a completion's {}: the CQ was not created with that field", field));
}

void detail::throw_out_of_order(const char* message) { throw Error(EINVAL, message); }

ExtendedCompletionQueue Context::create_extended_cq(int entries) const {
  return create_extended_cq(ExtendedCqOptions{.entries = entries});
}

ExtendedCompletionQueue Context::create_extended_cq(const ExtendedCqOptions& options) const {
  const CompletionChannel channel = channel_for(*this, options);
  ibv_cq_init_attr_ex attributes{.cqe = static_cast<std::uint32_t>(options.entries),
                                 .cq_context = options.user_context,
                                 .channel = channel.native(),
                                 .comp_vector = static_cast<std::uint32_t>(options.vector),
                                 .wc_flags = to_native(options.fields),
                                 .flags = to_native(options.flags),
                                 .parent_domain = options.parent_domain.native()};
  if (options.flags != CqFlags::none) attributes.comp_mask |= IBV_CQ_INIT_ATTR_MASK_FLAGS;
  if (options.parent_domain) attributes.comp_mask |= IBV_CQ_INIT_ATTR_MASK_PD;
  return create_extended_cq(attributes, {channel, options.parent_domain});
}

ExtendedCompletionQueue Context::create_extended_cq(ibv_cq_init_attr_ex attributes, Parents parents) const {
  require_own(live(*this), attributes.channel, "completion channel");
  if (ibv_cq_ex* cq = ibv_create_cq_ex(native(), &attributes)) {
    return ExtendedCompletionQueue::adopt(cq, with(std::move(parents), *this));
  }
  const Failure failure(see_errno);
  const CompletionFields unusual = CompletionFields{attributes.wc_flags} & ~CompletionFields::standard;
  const std::string with_fields = unusual == CompletionFields::none ? "" : " with " + to_string(unusual);
  throw failure.explained(native(), "create an extended CQ" + with_fields, [&] {
    return cq_fault(*this, static_cast<int>(attributes.cqe), static_cast<int>(attributes.comp_vector));
  });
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

Completion CompletionView::copy() const {
  const auto read_if_present = [&](auto reader) { return reader != nullptr ? reader(cq_) : 0; };
  ibv_wc entry{.wr_id = id(), .status = cq_->status, .vendor_err = vendor_error()};
  entry.qp_num = read_if_present(cq_->read_qp_num);
  if (!ok()) return Completion(entry);
  entry.opcode = cq_->read_opcode(cq_);
  entry.wc_flags = to_native(flags());
  entry.byte_len = read_if_present(cq_->read_byte_len);
  entry.imm_data = read_if_present(cq_->read_imm_data);
  entry.src_qp = read_if_present(cq_->read_src_qp);
  entry.slid = read_if_present(cq_->read_slid);
  entry.sl = read_if_present(cq_->read_sl);
  entry.dlid_path_bits = read_if_present(cq_->read_dlid_path_bits);
  return Completion(entry);
}

void CompletionView::fail(ibv_cq_ex* cq) { throw CompletionError(CompletionView(cq).copy()); }

}  // namespace verbsmith

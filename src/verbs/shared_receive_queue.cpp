#include "verbsmith/shared_receive_queue.hpp"

#include "verbs/explain.hpp"
#include "verbs/qp_resource.hpp"
#include "verbsmith/protection_domain.hpp"

namespace verbsmith {

using namespace detail;

namespace {

[[noreturn]] void fail_to_create(const Context& context, SrqType type, const ibv_srq_attr& capacity) {
  const Failure failure(see_errno);
  throw failure.explained(context.native(), format("create an SRQ of type {}", to_string(type)),
                          [&] { return rules::srq_capacity_problem(capacity, context.query_device()); });
}

/// The first object that the type needs and the struct lacks. Providers would follow the null pointer.
const char* missing_object(const ibv_srq_init_attr_ex& attributes, SrqType type) {
  const auto lacks = [&](unsigned bit, const void* object) {
    return (attributes.comp_mask & bit) == 0 || object == nullptr;
  };
  if (lacks(IBV_SRQ_INIT_ATTR_PD, attributes.pd)) return "a protection domain";
  if (type == SrqType::xrc && lacks(IBV_SRQ_INIT_ATTR_XRCD, attributes.xrcd)) return "an XRC domain";
  if (type != SrqType::basic && lacks(IBV_SRQ_INIT_ATTR_CQ, attributes.cq)) return "a CQ";
  return nullptr;
}

ibv_ops_wr tag_operation(ibv_ops_wr_opcode opcode, const TagOptions& options) {
  ibv_ops_wr request{.wr_id = options.id, .opcode = opcode};
  if (options.signaled) request.flags |= IBV_OPS_SIGNALED;
  if (options.unexpected_count) request.flags |= IBV_OPS_TM_SYNC;
  request.tm.unexpected_cnt = options.unexpected_count.value_or(0);
  return request;
}

}  // namespace

template <>
std::shared_ptr<Resource> detail::wrap(ibv_srq* native, Ownership ownership, Parents parents) {
  return wrap_as<SrqResource>(native, ownership, std::move(parents));
}

SharedReceiveQueue ProtectionDomain::create_srq(ibv_srq_init_attr& attributes) const {
  const Context owner = context();
  ibv_srq* srq = verbs().create_srq(native(), &attributes);
  if (srq == nullptr) fail_to_create(owner, SrqType::basic, attributes.attr);
  return SharedReceiveQueue::adopt(srq, {*this});
}

SharedReceiveQueue ProtectionDomain::create_srq(const SrqOptions& options) const {
  ibv_srq_init_attr_ex attributes{.srq_context = options.user_context,
                                  .attr = {options.max_wr, options.max_sge, 0},
                                  .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD,
                                  .srq_type = IBV_SRQT_BASIC,
                                  .pd = live(*this),
                                  .xrcd = options.xrc_domain.native(),
                                  .cq = options.cq.native()};
  if (options.xrc_domain && options.max_tags != 0) throw Error(EINVAL, "an XRC SRQ cannot match tags");
  if (options.xrc_domain) {
    attributes.srq_type = IBV_SRQT_XRC;
    attributes.comp_mask |= IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ;
  } else if (options.max_tags != 0) {
    attributes.srq_type = IBV_SRQT_TM;
    attributes.comp_mask |= IBV_SRQ_INIT_ATTR_TM | IBV_SRQ_INIT_ATTR_CQ;
    attributes.tm_cap = {options.max_tags, options.max_tag_operations};
  }
  return context().create_srq(attributes, {*this, options.xrc_domain, options.cq});
}

SharedReceiveQueue Context::create_srq(ibv_srq_init_attr_ex& attributes, Parents parents) const {
  ibv_context* context = live(*this);
  const SrqType type = (attributes.comp_mask & IBV_SRQ_INIT_ATTR_TYPE) != 0
                           ? static_cast<SrqType>(attributes.srq_type)
                           : SrqType::basic;
  if (const char* missing = missing_object(attributes, type)) {
    throw Error(EINVAL,
                format("an SRQ of type {} needs {}, with its bit in comp_mask", to_string(type), missing));
  }
  require_own(context, attributes.pd, "protection domain");
  if (type == SrqType::xrc) require_own(context, attributes.xrcd, "XRC domain");
  if (type != SrqType::basic) require_own(context, attributes.cq, "CQ");

  release_cq_lock();  // a tag-matching SRQ has a QP within it
  ibv_srq* srq = nullptr;
  if (type == SrqType::basic && (attributes.comp_mask & ~IBV_SRQ_INIT_ATTR_TYPE) == IBV_SRQ_INIT_ATTR_PD) {
    ibv_srq_init_attr basic{attributes.srq_context, attributes.attr};
    srq = verbs().create_srq(attributes.pd, &basic);
    attributes.attr = basic.attr;
  } else if (const verbs_context* extended = verbs_get_ctx_op(context, create_srq_ex)) {
    srq = extended->create_srq_ex(context, &attributes);
  } else {
    errno = EOPNOTSUPP;
  }
  if (srq == nullptr) fail_to_create(*this, type, attributes.attr);
  auto result = SharedReceiveQueue::adopt(srq, with(std::move(parents), *this));
  if (type != SrqType::basic) refuse_bypassed_cq(result, attributes.cq, "an XRC or tag-matching SRQ");
  return result;
}

SharedReceiveQueue::SharedReceiveQueue(std::shared_ptr<Resource> resource) noexcept
    : Handle(std::move(resource)) {
  if (!*this) return;
  const auto& bypass = Internals::state<SrqResource>(*this).bypass;
  posted_to_ = bypass ? bypass->stand_in() : native();
}

Context SharedReceiveQueue::context() const { return parent_of<Context>(*this, live(*this)->context); }

std::uint32_t SharedReceiveQueue::number() const {
  ibv_srq* srq = live(*this);
  std::uint32_t number = 0;
  check(ibv_get_srq_num(srq, &number), srq->context, "get the XRC number of an SRQ");
  return number;
}

ibv_srq_attr SharedReceiveQueue::query() const {
  ibv_srq* srq = live(*this);
  ibv_srq_attr attributes{};
  check(verbs().query_srq(srq, &attributes), srq->context, "query an SRQ");
  return attributes;
}

void SharedReceiveQueue::set_limit(std::uint32_t limit) const { modify({.srq_limit = limit}, IBV_SRQ_LIMIT); }

void SharedReceiveQueue::resize(std::uint32_t max_wr) const { modify({.max_wr = max_wr}, IBV_SRQ_MAX_WR); }

void SharedReceiveQueue::modify(ibv_srq_attr attributes, int mask) const {
  const int result = verbs().modify_srq(live(*this), &attributes, mask);
  if (result == 0) return;
  throw Failure(result).explained(native()->context, "modify an SRQ", [&]() -> Problem {
    ibv_srq_attr wanted = query();
    if ((mask & IBV_SRQ_MAX_WR) != 0) {
      if (!has(context().features(), DeviceFeatures::srq_resize)) return "the device cannot resize an SRQ";
      wanted.max_wr = attributes.max_wr;
    }
    if ((mask & IBV_SRQ_LIMIT) != 0 && attributes.srq_limit > wanted.max_wr) {
      return format("srq_limit is {}, but max_wr is {}", attributes.srq_limit, wanted.max_wr);
    }
    return rules::srq_capacity_problem(wanted, context().query_device());
  });
}

std::uint32_t SharedReceiveQueue::add_tag(Slices local, const TaggedReceive& receive,
                                          const TagOptions& options) const {
  ibv_ops_wr request = tag_operation(IBV_WR_TAG_ADD, options);
  request.tm.add = {receive.id, local.native(), local.count(), receive.tag, receive.mask};
  post(request);
  return request.tm.handle;
}

void SharedReceiveQueue::remove_tag(std::uint32_t handle, const TagOptions& options) const {
  ibv_ops_wr request = tag_operation(IBV_WR_TAG_DEL, options);
  request.tm.handle = handle;
  post(request);
}

void SharedReceiveQueue::sync_tags(const TagOptions& options) const {
  ibv_ops_wr request = tag_operation(IBV_WR_TAG_SYNC, options);
  post(request);
}

}  // namespace verbsmith

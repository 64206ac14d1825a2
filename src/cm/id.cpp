// An id's making, properties, resources and options. Its steps towards a peer are in id_steps.cpp.
#include "verbsmith/cm/id.hpp"

#include "cm/ece.hpp"
#include "cm/state.hpp"
#include "support/format.hpp"

namespace verbsmith {

using detail::check_cm;
using detail::cm;
using Lock = detail::IdState::Lock;

namespace {

template <typename Value>
void set_id_option(const CmId& id, int name, Value value) {
  id.set_option(RDMA_OPTION_ID, name, std::as_bytes(std::span(&value, 1)));
}

}  // namespace

CmId CmId::create(PortSpace space) {
  CmId id = CmChannel::create().create_id(space);
  id.state_->synchronous = true;
  return id;
}

CmId CmId::adopt(rdma_cm_id* native) {
  if (native == nullptr || native->qp != nullptr)
    throw Error(EINVAL, "only an id without a QP can be adopted");
  const auto channel = support::race_detector::make_shared<detail::ChannelState>();
  check_cm(cm().migrate_id(native, channel->native), "adopt the id");
  return CmId(channel->enrol(native, true));
}

detail::IdState& CmId::state() const {
  if (!state_) throw Error(EBADF, "the connection manager id is closed");
  return *state_;
}

rdma_cm_id* CmId::native() const noexcept { return state_ ? state_->native : nullptr; }

PortSpace CmId::port_space() const {
  const Lock lock(state().mutex);
  return static_cast<PortSpace>(state_->native->ps);
}

SocketAddress CmId::local_address() const {
  const Lock lock(state().mutex);
  return SocketAddress(rdma_get_local_addr(state_->native));
}

SocketAddress CmId::peer_address() const {
  const Lock lock(state().mutex);
  // The kernel gives an id that is only bound a wildcard for its peer.
  const SocketAddress address(rdma_get_peer_addr(state().native));
  return address.is_wildcard() ? SocketAddress() : address;
}

bool CmId::has_device() const {
  const Lock lock(state().mutex);
  return state_->known_device || state_->native->verbs != nullptr;
}

Context CmId::context() const {
  const Lock lock(state().mutex);
  return state_->device().context;
}

std::uint8_t CmId::port_number() const {
  const Lock lock(state().mutex);
  return state_->native->port_num;
}

int CmId::fd() const { return state().channel->native->fd; }

ProtectionDomain CmId::pd() const {
  const Lock lock(state().mutex);
  return state_->pd ? state_->pd : state_->device().pd();
}

void CmId::set_pd(ProtectionDomain pd) const {
  const Lock lock(state().mutex);
  if (state_->qp) throw Error(EINVAL, "the id's PD cannot change once it has a QP");
  state_->pd = std::move(pd);
}

bool CmId::has_qp() const {
  const Lock lock(state().mutex);
  return static_cast<bool>(state_->qp);
}

const QueuePair& CmId::qp() const {
  if (!has_qp()) throw Error(EINVAL, "the id has no QP");
  return state_->qp;
}

// The QP is made as any other, so that it has every feature and can outlive the id. librdmacm takes it
// through its states because the id points to it.
const QueuePair& CmId::create_qp(QpOptions options) const {
  const Lock lock(state().mutex);
  if (state_->qp) throw Error(EINVAL, "the id has a QP already");
  const ProtectionDomain domain = pd();
  const std::string_view own_device = state_->device().context.name();
  if (const std::string_view other = domain.native()->context->device->name; other != own_device) {
    throw Error(EINVAL, support::format("the PD is of {}, but the id's address is on {}", other, own_device));
  }
  const bool datagram = state_->native->qp_type == IBV_QPT_UD;
  if (datagram) {
    options.type = QpType::ud;
  } else if (options.type == QpType::ud) {
    throw Error(EINVAL, support::format("port space {} is not for UD QPs", to_string(port_space())));
  }
  const auto [attributes, mask] = transition_to(QpState::init);
  QueuePair qp = domain.create_qp(options);
  if (datagram) {
    qp.activate({.port = attributes.port_num, .qkey = attributes.qkey, .pkey_index = attributes.pkey_index});
  } else {
    const bool negotiates = !state_->has_own_ece;
    if (negotiates && state_->passive) detail::take_offered_ece(state_->native, qp.native());
    qp.modify(attributes, mask);
    if (negotiates) detail::announce_ece(state_->native, qp.native());
  }
  state_->qp = std::move(qp);
  if (!state_->route_changes) state_->show_qp();
  return state_->qp;
}

CmId::Transition CmId::transition_to(QpState target) const {
  Transition transition{.attributes = {.qp_state = static_cast<ibv_qp_state>(target)}};
  if (cm().init_qp_attr(state().native, &transition.attributes, &transition.mask) != 0) {
    const int code = errno;
    state_->throw_if_withdrawn();
    detail::throw_cm_failure(code, "get the attributes for that QP state",
                             "init needs a device, and rtr and rts need the peer's request or response");
  }
  return transition;
}

CmEvent CmId::peer_event() const {
  const Lock lock(state().mutex);
  return state_->peer_event;
}

bool CmId::connected() const {
  const Lock lock(state().mutex);
  return !has_ended() && state_->established;
}

bool CmId::has_ended() const {
  const Lock lock(state().mutex);
  state_->refresh();
  return state_->ended;
}

bool CmId::is_passive() const { return state().passive; }

void CmId::set_local_ece(ibv_ece options) const {
  const Lock lock(state().mutex);
  check_cm(cm().set_local_ece(state_->native, &options), "set the local ECE options");
  state_->has_own_ece = true;
}

ibv_ece CmId::remote_ece() const {
  ibv_ece options{};
  check_cm(cm().get_remote_ece(state().native, &options), "get the peer's ECE options");
  return options;
}

void CmId::set_type_of_service(std::uint8_t tos) const { set_id_option(*this, RDMA_OPTION_ID_TOS, tos); }

void CmId::set_ack_timeout(std::uint8_t exponent) const {
  set_id_option(*this, RDMA_OPTION_ID_ACK_TIMEOUT, exponent);
}

void CmId::set_reuse_address(bool reuse) const { set_id_option<int>(*this, RDMA_OPTION_ID_REUSEADDR, reuse); }

void CmId::set_ipv6_only(bool only) const { set_id_option<int>(*this, RDMA_OPTION_ID_AFONLY, only); }

void CmId::set_option(int level, int name, std::span<const std::byte> value) const {
  const Lock lock(state().mutex);
  check_cm(cm().set_option(state_->native, level, name, const_cast<std::byte*>(value.data()), value.size()),
           "set the id's option");
  state_->options[{level, name}].assign(value.begin(), value.end());
}

void CmId::migrate(const CmChannel& channel) const {
  if (channel) return state().move_to(channel.state(), false);
  if (!state().synchronous)
    state_->move_to(support::race_detector::make_shared<detail::ChannelState>(), true);
}

}  // namespace verbsmith

#include "card/mlx5/devx/general_objects.hpp"

namespace verbsmith::card::mlx5::devx {
namespace {

enum class ObjectType : std::uint8_t { scheduling_element = 0x26, reserved_qpn = 0x2c, av_qp_mapping = 0x3a };

constexpr std::uint32_t object_fields = general_obj_in_cmd_hdr::end;

constexpr std::uint64_t bit_of(ObjectType type) noexcept {
  return std::uint64_t{1} << static_cast<unsigned>(type);
}

/// A QP with no queues that never leaves RESET, so that no other gets its number.
class ReservedNumber final : public CardQp, public FirmwareObject {
 public:
  explicit ReservedNumber(Session& session) : CardQp(session, 0) {
    make({.type = IBV_QPT_XRC_RECV, .xrc_domain = std::make_shared<const XrcDomain>()});
  }
};

/// It tells congestion control which QP an address belongs to, and the card has none.
class AddressMapping final : public Object, public FirmwareObject {
 public:
  using Object::Object;
};

ObjectType type_of_object(Call& call) {
  const std::uint32_t type = call.in.get(general_obj_in_cmd_hdr::obj_type);
  if (type >= 64 || (general_objects_of(call.session.device()) >> type & 1) == 0)
    fail(Status::bad_parameter, "the card has no objects of the type {:#x}", type);
  return static_cast<ObjectType>(type);
}

SchedulingElement::Type read_element(Inbox& in) {
  using Type = SchedulingElement::Type;
  constexpr std::uint32_t of_the_nic = 3;
  constexpr std::uint32_t share_and_rate = 3;
  if (in.get(object_fields + sched_elem::scheduling_hierarchy) != of_the_nic)
    fail(Status::bad_parameter, "the card has only the NIC's scheduling hierarchy");
  if (in.get64(object_fields + sched_elem::modify_field_select) > share_and_rate)
    fail(Status::bad_parameter, "a scheduling element has only a share and a rate");
  in.ignore({object_fields + sched_elem::bw_share, object_fields + sched_elem::max_average_bw});
  const auto type = static_cast<Type>(in.get(object_fields + sched_elem::element_type));
  if (type != Type::arbiter && type != Type::queue_group)
    fail(Status::bad_parameter, "the card has no scheduling elements of the type {}",
         static_cast<unsigned>(type));
  return type;
}

void create_element(Call& call) {
  constexpr Field parent_id = object_fields + sched_elem::parent_element_id;
  const auto type = read_element(call.in);
  auto* parent = call.in.is_set(parent_id) ? &call.named<SchedulingElement>(parent_id) : nullptr;
  if (parent != nullptr && parent->type != SchedulingElement::Type::arbiter)
    fail(Status::bad_parameter, "a leaf cannot be a parent");
  auto element = std::make_unique<SchedulingElement>(call.session, type, parent);
  const std::uint32_t number = element->handle();
  call.add(std::move(element), number);
}

void reserve_number(Call& call) {
  Runtime::get().join();
  auto reserved = std::make_unique<ReservedNumber>(call.session);
  const std::uint32_t number = reserved->qp().number();
  call.add(std::move(reserved), number);
}

void map_address(Call& call) {
  using namespace av_qp_mapping;
  if (const std::uint32_t number = call.in.get(object_fields + qpn);
      call.session.engine().qps().find(number) == nullptr)
    fail(Status::bad_resource, "there is no QP {:#x}", number);
  call.in.ignore({object_fields + sl_or_eth_prio, object_fields + src_addr_index});
  static_cast<void>(call.in.get_gid(object_fields + rgid_or_rip));
  auto mapping = std::make_unique<AddressMapping>(call.session);
  const std::uint32_t number = mapping->handle();
  call.add(std::move(mapping), number);
}

}  // namespace

std::uint64_t general_objects_of(const Device& device) noexcept {
  return bit_of(ObjectType::scheduling_element) |
         (device.has(IBV_DEVICE_XRC) ? bit_of(ObjectType::reserved_qpn) : 0) |
         (device.port(1).is_ethernet() ? bit_of(ObjectType::av_qp_mapping) : 0);
}

void create_general_object(Call& call) {
  switch (type_of_object(call)) {
    case ObjectType::scheduling_element: return create_element(call);
    case ObjectType::reserved_qpn: return reserve_number(call);
    case ObjectType::av_qp_mapping: return map_address(call);
  }
}

void modify_general_object(Call& call) {
  const auto& element = call.subject<SchedulingElement>();
  if (type_of_object(call) != ObjectType::scheduling_element ||
      call.in.get(general_obj_in_cmd_hdr::obj_id) != element.handle())
    fail(Status::bad_resource, "it was sent to the scheduling element {:#x}, and names another object",
         element.handle());
  if (read_element(call.in) != element.type)
    fail(Status::bad_parameter, "a scheduling element keeps its type");
}

}  // namespace verbsmith::card::mlx5::devx

// The objects that share one pair of commands, and are told apart by a type.
#pragma once

#include "card/mlx5/devx/firmware.hpp"

namespace verbsmith::card::mlx5::devx {

/// As a mask of their types.
std::uint64_t general_objects_of(const Device& device) noexcept;

/// A node or a leaf of the tree that shares out a port's bandwidth. The card keeps the tree, and limits no
/// rate.
class SchedulingElement final : public Object, public FirmwareObject {
 public:
  static constexpr const char* kind = "scheduling element";
  enum class Type : std::uint8_t { arbiter = 0, queue_group = 4 };

  SchedulingElement(Session& session, Type own_type, SchedulingElement* parent)
      : Object(session), type(own_type), parent_(parent) {}

  void check_can_be_destroyed() const override { refuse_if_used(kind); }

  const Type type;

 private:
  Use<SchedulingElement*> parent_;
};

}  // namespace verbsmith::card::mlx5::devx

// A page of the card's registers, as the application maps it.
#pragma once

#include "card/uverbs/session.hpp"

namespace verbsmith::card::mlx5 {

/// The doorbells in it are never read: the doorbell records have all that they say.
class Uar final : public Object {
 public:
  static constexpr const char* kind = "UAR";

  explicit Uar(Session& session) : Object(session), page(session.bar().allocate(Bar::page_size())) {}

  const Bar::Pages page;
};

}  // namespace verbsmith::card::mlx5

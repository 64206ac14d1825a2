// Passes on the failure of a soft verb, with its explanation.
#pragma once

#include "soft/refusal.hpp"
#include "soft/soft.hpp"

namespace verbsmith::soft::cm {

inline void checked(int code) {
  if (code != 0) throw Refusal{code > 0 ? code : errno, take_failure_detail()};
}

template <typename Object>
Object* checked(Object* made) {
  if (made == nullptr) throw Refusal{errno, take_failure_detail()};
  return made;
}

}  // namespace verbsmith::soft::cm

#include "driver/profile.hpp"

#include "soft/profile/profile.hpp"
#include "soft/refusal.hpp"

namespace verbsmith::driver {

int convert_profile(const std::string& source, std::string& text, std::vector<std::string>& notes) {
  try {
    text = soft::profile_as_json(soft::profile_bytes(source), source, notes);
    return 0;
  } catch (const soft::Refusal& refusal) {
    text = refusal.detail;
    return refusal.code;
  }
}

}  // namespace verbsmith::driver

#include "verbsmith/profile.hpp"

#include "driver/profile.hpp"
#include "verbsmith/error.hpp"

namespace verbsmith {

ConvertedProfile convert_profile(const std::string& source) {
  ConvertedProfile profile;
  if (const int code = driver::convert_profile(source, profile.json, profile.notes))
    throw Error(code, profile.json);
  return profile;
}

}  // namespace verbsmith

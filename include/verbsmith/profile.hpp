// Profiles, which say what the soft devices look like. docs/profiles.md has their format.
// Threads: any.
// Man: none.
#pragma once

#include <string>
#include <vector>

namespace verbsmith {

/// What `convert_profile` gives.
struct ConvertedProfile {
  std::string json{};                ///< ASCII text, which loads as the same devices
  std::vector<std::string> notes{};  ///< a sentence for each thing that the source left open
};

/// A profile as JSON, with the values that it states. `source` is a built-in name, "-" for standard input, or
/// a file that holds JSON or the output of `ibv_devinfo -v`. It needs no device and chooses no driver.
/// Throws: EINVAL for a bad profile, with the line. EFBIG past 1 MiB. The errno of a file that cannot be
/// read.
[[nodiscard]] ConvertedProfile convert_profile(const std::string& source);

}  // namespace verbsmith

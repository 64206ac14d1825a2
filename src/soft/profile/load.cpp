// Finds the profile that VERBSMITH_PROFILE names: a built-in one, or a file.
#include <cstdio>
#include <cstring>
#include <memory>

#include "soft/profile/built_in.hpp"
#include "soft/profile/profile.hpp"
#include "soft/refusal.hpp"
#include "support/environment.hpp"
#include "support/printable.hpp"

namespace verbsmith::soft {
namespace {

constexpr std::size_t max_file_size = 1 << 20;

[[noreturn]] void refuse_unreadable(const std::string& path) {
  const int code = errno;
  refuse(code, "profile {} cannot be read: {} (VERBSMITH_PROFILE takes a file, or one of {})",
         support::printable(path), std::strerror(code), built_in_profile_names());
}

/// Reads no more than the limit, whatever the file claims: it may be a pipe or a device.
std::string read_stream(std::FILE* file, const std::string& path) {
  std::string bytes(max_file_size + 1, '\0');
  bytes.resize(std::fread(bytes.data(), 1, bytes.size(), file));
  if (std::ferror(file) != 0) refuse_unreadable(path);
  if (bytes.size() > max_file_size) {
    refuse(EFBIG, "profile {} goes on past byte {}: the limit is 1 MiB", support::printable(path),
           max_file_size);
  }
  return bytes;
}

std::string read_named_profile(const std::string& name_or_path) {
  if (std::optional<std::string> json = built_in_profile(name_or_path)) return *json;
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(name_or_path.c_str(), "rbe"),
                                                             std::fclose);
  if (!file) refuse_unreadable(name_or_path);
  return read_stream(file.get(), name_or_path);
}

std::vector<DeviceProfile> profiles_of_the_setting() {
  const std::string choice(support::setting("VERBSMITH_PROFILE"));
  return choice.empty() ? std::vector{default_profile()} : load_profile(choice);
}

constinit auto* profile_source = profiles_of_the_setting;

}  // namespace

void choose_device_profiles(std::vector<DeviceProfile> (*source)()) noexcept { profile_source = source; }

std::string profile_bytes(const std::string& source) {
  return source == "-" ? read_stream(stdin, source) : read_named_profile(source);
}

std::vector<DeviceProfile> load_profile(const std::string& name_or_path) {
  return parse_profile(read_named_profile(name_or_path), name_or_path);
}

const std::vector<DeviceProfile>& device_profiles() {
  // Never destroyed: devices stay usable in other objects' destructors at exit.
  static const auto* const profiles = new std::vector<DeviceProfile>(profile_source());
  return *profiles;
}

}  // namespace verbsmith::soft

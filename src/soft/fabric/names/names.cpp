#include "soft/fabric/names/kinds.hpp"

#include <unistd.h>

#include "soft/refusal.hpp"
#include "support/environment.hpp"

namespace verbsmith::soft {
namespace {

constexpr std::size_t max_fabric_name = 48;

struct ChosenNames {
  Names* names;
  bool is_in_folder;
};

// Read once, so that a process's ports and its slot are on the same fabric.
const ChosenNames& chosen_names() {
  static const ChosenNames chosen = [] {
    const std::string fabric(support::setting("VERBSMITH_FABRIC"));
    if (fabric.size() > max_fabric_name) {
      refuse(EINVAL, "VERBSMITH_FABRIC has {} bytes; the limit is {}", fabric.size(), max_fabric_name);
    }
    const std::string_view folder = support::setting("VERBSMITH_FABRIC_DIR");
    return folder.empty() ? ChosenNames{make_abstract_names(fabric), false}
                          : ChosenNames{make_folder_names(folder, fabric), true};
  }();
  return chosen;
}

}  // namespace

Claim& Claim::operator=(Claim other) noexcept {
  descriptors.swap(other.descriptors);
  file.swap(other.file);
  return *this;
}

// Without its descriptor, the name and so the file may be another process's.
Claim::~Claim() {
  if (file.empty() || descriptors.empty() || descriptors.front().get() < 0) return;
  const int callers_errno = errno;
  ::unlink(file.c_str());
  errno = callers_errno;
}

Names& names() { return *chosen_names().names; }

bool has_fabric_folder() { return chosen_names().is_in_folder; }

// FNV-1a, with a finaliser that spreads the last bytes over all bits.
std::uint64_t name_hash(std::string_view text) noexcept {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const char byte : text) hash = (hash ^ static_cast<std::uint8_t>(byte)) * 0x100000001b3;
  hash = (hash ^ hash >> 32) * 0xbf58476d1ce4e5b9;
  return hash ^ hash >> 29;
}

}  // namespace verbsmith::soft

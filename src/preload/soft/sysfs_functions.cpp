// The functions with which libibverbs lets programs read sysfs.

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <cstdio>

#include "preload/export.hpp"
#include "preload/paths.hpp"

extern "C" {

const char* ibv_get_sysfs_path() { return "/sys"; }

/// Reads a file into `text` as a string with no final newline, and returns its length or -1.
int ibv_read_sysfs_file(const char* folder, const char* file, char* text, size_t size) {
  std::array<char, PATH_MAX> path{};
  std::snprintf(path.data(), path.size(), "%s/%s", folder, file);
  const int fd = ::open(path.data(), O_RDONLY | O_CLOEXEC);
  if (fd < 0) return -1;
  auto length = ::read(fd, text, size);
  ::close(fd);
  if (length < 0) return -1;
  if (length > 0 && text[length - 1] == '\n') --length;
  if (static_cast<size_t>(length) == size) return verbsmith::preload::fail_with(EOVERFLOW);
  text[length] = '\0';
  return static_cast<int>(length);
}
}

VERBSMITH_VERSION(ibv_get_sysfs_path, "IBVERBS_1.0")
VERBSMITH_VERSION(ibv_read_sysfs_file, "IBVERBS_1.0")

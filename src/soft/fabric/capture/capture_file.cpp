#include "soft/fabric/capture/capture_file.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <filesystem>

#include "soft/refusal.hpp"

namespace verbsmith::soft {
namespace {

/// A section header and one Ethernet interface with times in nanoseconds, in this host's byte order.
struct FileHeader {
  std::array<std::uint32_t, 3> section{0x0a0d0d0a, 28, 0x1a2b3c4d};
  std::array<std::uint16_t, 2> version{1, 0};
  std::array<std::uint32_t, 3> unknown_length_and_end{~0U, ~0U, 28};
  std::array<std::uint32_t, 2> interface{1, 32};
  std::array<std::uint16_t, 2> link_type{1, 0};
  std::uint32_t no_snap_length = 0;
  std::array<std::uint16_t, 2> resolution_option{9, 1};
  std::array<std::uint8_t, 4> resolution{9};
  std::array<std::uint32_t, 2> options_and_block_end{0, 32};

  friend bool operator==(const FileHeader&, const FileHeader&) = default;
};

/// Keeps other processes out. Not `flock`, whose lock a forked child would share with its parent.
class FileLock {
 public:
  explicit FileLock(int file) noexcept : file_(file) { set(F_WRLCK); }
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock() { set(F_UNLCK); }

 private:
  void set(short type) const noexcept {
    const flock whole_file{.l_type = type, .l_whence = SEEK_SET};
    ::fcntl(file_, F_SETLKW, &whole_file);
  }

  int file_;
};

}  // namespace

CaptureFile::CaptureFile(std::string path)
    : path_(std::move(path)), absolute_path_(std::filesystem::absolute(path_)) {
  open();
}

void CaptureFile::open() {
  // Without O_NONBLOCK, opening some devices would wait.
  constexpr int flags = O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC | O_NONBLOCK;
  file_ = Descriptor([&] { return ::open(absolute_path_.c_str(), flags, 0666); }, Descriptor::InChild::kept);
  if (!file_) refuse_file(errno);
  const FileLock lock(file_.number());
  struct stat status{};
  if (::fstat(file_.number(), &status) != 0) refuse_file(errno);
  if (!S_ISREG(status.st_mode)) refuse(EINVAL, "cannot capture to {}: it is not a regular file", path_);
  const FileHeader header;
  FileHeader found;
  if (status.st_size == 0) {
    append_locked(std::as_bytes(std::span(&header, 1)));
  } else if (::pread(file_.number(), &found, sizeof found, 0) != sizeof found || found != header) {
    refuse(EEXIST, "cannot capture to {}: it holds something other than a capture of the soft device", path_);
  }
}

void CaptureFile::append(Bytes blocks) {
  if (file_.get() < 0) open();
  const FileLock lock(file_.number());
  append_locked(blocks);
}

void CaptureFile::append_locked(Bytes bytes) const {
  const int file = file_.number();
  const off_t size = ::lseek(file, 0, SEEK_END);
  // Passing this limit would kill the application with SIGXFSZ.
  rlimit limit{};
  if (::getrlimit(RLIMIT_FSIZE, &limit) == 0 && size + bytes.size() > limit.rlim_cur) refuse_file(EFBIG);
  while (!bytes.empty()) {
    const auto written = ::write(file, bytes.data(), bytes.size());
    if (written < 0) {
      const int code = errno;
      // Readers give up at a part of a block, and so would lose all that is appended later.
      refuse_file(::ftruncate(file, size) == 0 ? code : errno);
    }
    bytes = bytes.subspan(written);
  }
}

void CaptureFile::refuse_file(int code) const {
  refuse(code, "cannot capture to {}: {}", path_, std::strerror(code));
}

}  // namespace verbsmith::soft

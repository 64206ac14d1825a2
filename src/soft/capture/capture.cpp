#include "soft/capture/capture.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <memory>

#include "soft/capture/roce.hpp"
#include "soft/link/node.hpp"
#include "soft/refusal.hpp"
#include "support/environment.hpp"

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

class Capture final : public Tap {
 public:
  // Without O_NONBLOCK, opening some devices would wait.
  explicit Capture(const char* path)
      : path_(path), file_(::open(path, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC | O_NONBLOCK, 0666)) {}
  Capture(const Capture&) = delete;
  Capture& operator=(const Capture&) = delete;
  ~Capture() override { ::close(file_); }

  /// The first process writes the header. A file that begins otherwise is someone's data, and is left alone.
  void prepare() const {
    struct stat status{};
    if (file_ < 0 || ::flock(file_, LOCK_EX) != 0 || ::fstat(file_, &status) != 0) refuse_file();
    const FileHeader header;
    FileHeader found;
    if (!S_ISREG(status.st_mode)) refuse(EINVAL, "cannot capture to {}: it is not a regular file", path_);
    if (status.st_size == 0) {
      if (!write_all(std::as_bytes(std::span(&header, 1)))) refuse_file();
    } else if (::pread(file_, &found, sizeof found, 0) != sizeof found || found != header) {
      refuse(EEXIST, "cannot capture to {}: it holds something other than a capture of the soft device",
             path_);
    }
    ::flock(file_, LOCK_UN);
  }

  void observe(const Packet& packet) noexcept override {
    const Header& header = packet.header;
    const bool connectionless = header.service == Service::ethernet || header.service == Service::datagram;
    // A wire carries one packet, however many receivers get a copy.
    if (stopped_ || (connectionless && header.offset != 0)) return;
    const Uncancellable uncancellable;
    const int code = errno_result([&] {
      blocks_.clear();
      time_ = read_clock(CLOCK_REALTIME);
      if (header.service == Service::ethernet) {
        add_block(packet.payload);
      } else {
        for_each_roce_frame(packet, [this](Bytes frame) { add_block(frame); });
      }
      // One appending write, so that the blocks of different processes cannot mix.
      if (!write_all(blocks_)) refuse_file();
    });
    if (code == 0) return;
    // The traffic must go on, and no verb can report this; but a capture that ends in silence would mislead.
    stopped_ = true;
    std::fprintf(stderr, "verbsmith: the capture to %s has stopped: %s\n", path_.c_str(),
                 std::strerror(code));
  }

 private:
  [[noreturn]] void refuse_file() const {
    const int code = errno;
    refuse(code, "cannot capture to {}: {}", path_, std::strerror(code));
  }

  [[nodiscard]] bool write_all(Bytes bytes) const noexcept {
    while (!bytes.empty()) {
      const auto written = ::write(file_, bytes.data(), bytes.size());
      if (written < 0 && errno != EINTR) return false;
      if (written > 0) bytes = bytes.subspan(written);
    }
    return true;
  }

  void add_block(Bytes frame) {
    constexpr std::uint32_t enhanced_packet = 6;
    const auto length = static_cast<std::uint32_t>(frame.size());
    const std::uint32_t size = 8 * sizeof size + (length + 3) / 4 * 4;
    const std::array<std::uint32_t, 7> head{enhanced_packet,
                                            size,
                                            0,
                                            static_cast<std::uint32_t>(time_ >> 32U),
                                            static_cast<std::uint32_t>(time_),
                                            length,
                                            length};
    blocks_.resize(blocks_.size() + size);
    const std::span block = std::span(blocks_).last(size);
    std::memcpy(block.data(), head.data(), sizeof head);
    std::memcpy(&block[sizeof head], frame.data(), length);
    std::memcpy(&block[size - sizeof size], &size, sizeof size);
  }

  std::string path_;
  int file_;
  bool stopped_ = false;
  std::uint64_t time_ = 0;
  std::vector<std::byte> blocks_;
};

Capture* running = nullptr;  // never destroyed, like the node

}  // namespace

void start_capture_from_environment() {
  const std::string path(support::setting("VERBSMITH_CAPTURE"));
  if (path.empty()) return;
  const ControlTurn turn;
  if (running != nullptr) return;
  auto capture = std::make_unique<Capture>(path.c_str());
  capture->prepare();
  turn.node.add_tap(*capture);
  running = capture.release();
}

void capture_unreceived(const Packet& packet) noexcept {
  if (running != nullptr) running->observe(packet);
}

}  // namespace verbsmith::soft

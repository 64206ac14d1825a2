// Copies a file of any size to another process by RDMA write, through 8 MiB of memory on each side.
//
// The receiver offers a ring of slots as it accepts. The sender writes each piece of the file into the next
// slot, with its length as immediate data; an empty piece ends the file. The receiver answers each piece
// with an empty message once it is stored, which frees the slot.

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <stdexcept>
#include <string>
#include <verbsmith/verbsmith.hpp>

namespace fs = std::filesystem;
namespace vs = verbsmith;
using namespace std::chrono_literals;

namespace {

constexpr const char* usage = R"(usage: copy-file receive|send FILE ADDRESS [PORT]
Start the receiver first. ADDRESS is that of its RDMA interface; 127.0.0.1 on the soft device.
)";

constexpr std::size_t slot_count = 8;
constexpr std::size_t slot_size = 1 << 20;

using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

void require(bool success, const std::string& action, const fs::path& path) {
  if (!success) throw vs::Error(errno, "cannot " + action + " " + path.string());
}

/// Grows under another name, so that the final name never holds a partial file.
class NewFile {
 public:
  explicit NewFile(const fs::path& path)
      : path_(path),
        partial_(path.parent_path() / ("copy-file." + std::to_string(::getpid()) + ".part")),
        file_(std::fopen(partial_.c_str(), "wbx"), std::fclose) {
    require(file_ != nullptr, "create", path_);
  }
  ~NewFile() { std::remove(partial_.c_str()); }

  void append(std::span<const std::byte> bytes) {
    require(std::fwrite(bytes.data(), 1, bytes.size(), file_.get()) == bytes.size(), "write", path_);
  }

  void finish() {
    require(std::fflush(file_.get()) == 0 && ::fsync(::fileno(file_.get())) == 0, "write", path_);
    require(std::rename(partial_.c_str(), path_.c_str()) == 0, "replace", path_);
  }

 private:
  fs::path path_;
  fs::path partial_;
  File file_;
};

class ProgressBar {
 public:
  explicit ProgressBar(std::uintmax_t total) : total_(total) {}
  ~ProgressBar() {
    if (shown_ >= 0) std::fputs("\r\033[K", stderr);
  }

  void show(std::uintmax_t done) {
    const int percent = done < total_ ? static_cast<int>(done * 100 / total_) : 100;
    if (!on_terminal_ || percent == shown_) return;
    shown_ = percent;
    std::fprintf(stderr, "\r[%-50s] %3d%%", std::string(percent / 2, '#').c_str(), percent);
  }

 private:
  std::uintmax_t total_;
  bool on_terminal_ = ::isatty(STDERR_FILENO) != 0;
  int shown_ = -1;
};

/// Lets Ctrl-C end the copy with an exception, so that destructors run.
const vs::Cancellation& catch_interruptions() {
  static const vs::Cancellation interruption;
  for (const int number : {SIGINT, SIGTERM}) std::signal(number, [](int) { interruption.cancel(); });
  return interruption;
}

void receive_file(const fs::path& path, const vs::SocketAddress& address) {
  if (fs::exists(path) && !fs::is_regular_file(path))
    throw std::runtime_error(path.string() + " is not a regular file");
  const auto& interruption = catch_interruptions();
  const auto wait = vs::Wait::forever().cancelled_by(interruption);
  NewFile file(path);
  const auto listener = vs::Listener::bind(address);
  std::printf("listening on %s\n", to_string(listener.address()).c_str());
  std::fflush(stdout);

  const auto peer = listener.next_request(wait);
  const auto ring =
      peer.pd().allocate(slot_count * slot_size, vs::Access::local_write | vs::Access::remote_write);
  for (std::size_t slot = 0; slot < slot_count; ++slot) peer.qp().post_recv({});
  peer.establish({.private_data = ring.remote().to_bytes()}, wait);

  for (std::size_t piece = 0;; ++piece) {
    const std::size_t length = peer.wait_recv(wait).immediate().value();
    if (interruption.cancelled()) throw std::runtime_error("interrupted");
    if (length == 0) break;
    if (length > slot_size) throw std::runtime_error("the sender announced more than a slot holds");
    file.append(ring.bytes().subspan(piece % slot_count * slot_size, length));
    peer.qp().post_recv({});
    peer.qp().post_send({});
    peer.wait_send(wait);
  }
  file.finish();
  peer.qp().post_send({});
  peer.wait_disconnect(wait);
}

void send_file(const fs::path& path, const vs::SocketAddress& address) {
  const File file(std::fopen(path.c_str(), "rb"), std::fclose);
  require(file != nullptr, "open", path);
  const auto peer = vs::Connection::connect(address.host(), address.port(), 30s);
  const auto remote_ring = vs::RemoteSlice::from_bytes(peer.private_data().bytes());
  const auto ring = peer.pd().allocate(slot_count * slot_size);

  const auto start = std::chrono::steady_clock::now();
  std::uintmax_t total = 0;
  {
    std::error_code size_unknown;  // of a pipe
    ProgressBar bar(fs::file_size(path, size_unknown));
    std::size_t sent = 0;
    std::size_t stored = 0;
    for (bool ended = false; !ended || stored < sent;) {
      if (ended || sent - stored == slot_count) {
        peer.wait_send();
        peer.wait_recv();
        ++stored;
        continue;
      }
      const std::size_t offset = sent++ % slot_count * slot_size;
      const auto length =
          static_cast<std::uint32_t>(std::fread(&ring.bytes()[offset], 1, slot_size, file.get()));
      require(std::ferror(file.get()) == 0, "read", path);
      peer.qp().post_recv({});
      ended = length == 0;
      const vs::Slice piece = ring.slice(offset, length);
      // Some cards take a slice of no bytes for one of 2 GiB.
      peer.qp().post_write(ended ? vs::Slices() : vs::Slices(piece), remote_ring.slice(offset, length),
                           {.immediate = length});
      bar.show(total += length);
    }
  }
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  std::printf("copied %ju bytes over %s in %.3f s\n", total, std::string(peer.context().name()).c_str(),
              time.count());
  std::printf("throughput: %.1f MB/s, from file to disk\n", static_cast<double>(total) / time.count() / 1e6);
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string role = argc == 4 || argc == 5 ? argv[1] : "";
  if (role != "receive" && role != "send") {
    std::fputs(usage, stderr);
    return 2;
  }
  (role == "receive" ? receive_file : send_file)(
      argv[2], vs::SocketAddress::resolve(argv[3], argc == 5 ? argv[4] : "7471"));
} catch (const std::exception& error) {
  const auto* failure = dynamic_cast<const vs::Error*>(&error);
  const bool cancelled = failure != nullptr && failure->code() == std::errc::operation_canceled;
  std::fprintf(stderr, "copy-file: %s\n", cancelled ? "interrupted" : error.what());
  return 1;
}

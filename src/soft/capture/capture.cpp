#include "soft/capture/capture.hpp"

#include <cstring>
#include <memory>

#include "soft/capture/capture_file.hpp"
#include "soft/capture/roce.hpp"
#include "soft/link/node.hpp"
#include "soft/log.hpp"
#include "soft/refusal.hpp"
#include "support/environment.hpp"

namespace verbsmith::soft {
namespace {

class Capture final : public Tap {
 public:
  explicit Capture(std::string path) : file_(std::move(path)) {}

  void observe(const Packet& packet) noexcept override {
    const Header& header = packet.header;
    const bool connectionless = header.service == Service::ethernet || header.service == Service::datagram;
    // A wire carries one packet, however many receivers get a copy.
    if (stopped_ || (connectionless && header.offset != 0)) return;
    const Uninterrupted uninterrupted;
    const int code = errno_result([&] {
      blocks_.clear();
      time_ = read_clock(CLOCK_REALTIME);
      if (header.service == Service::ethernet) {
        add_block(packet.payload);
      } else {
        for_each_roce_frame(packet, [this](Bytes frame) { add_block(frame); });
      }
      file_.append(blocks_);
    });
    if (code == 0) return;
    // The traffic must go on, and no verb can report this; but a capture that ends in silence would mislead.
    stopped_ = true;
    warn("the capture to {} has stopped: {}", file_.path(), std::strerror(code));
  }

 private:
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

  CaptureFile file_;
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
  auto capture = std::make_unique<Capture>(path);
  turn.node.add_tap(*capture);
  running = capture.release();
}

void capture_unreceived(const Packet& packet) noexcept {
  if (running != nullptr) running->observe(packet);
}

}  // namespace verbsmith::soft

// TSO against posting the same frames one by one, on the soft device and one thread.
#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <span>
#include <stdexcept>
#include <vector>

#include "verbsmith/verbsmith.hpp"

namespace {

namespace vs = verbsmith;

constexpr std::uint16_t mss = 1460;
constexpr std::size_t payload_size = 256 << 10;
constexpr std::uint32_t frame_count = (payload_size + mss - 1) / mss;
constexpr std::size_t slot_size = 1536;
// Rounds are short, so that most of them run without being preempted.
constexpr int rounds = 201;
constexpr int sends_a_round = 20;

constexpr unsigned char tcp_header[] = {
    2,    0,    0, 0,  0, 2, 2,    0, 0,  0, 0, 1, 0x08, 0x00,                                // Ethernet
    0x45, 0,    0, 0,  0, 0, 0x40, 0, 64, 6, 0, 0, 198,  51,   100,  1,    198, 51, 100, 2,   // IPv4
    0x9c, 0x40, 0, 80, 0, 0, 0,    0, 0,  0, 0, 1, 0x50, 0x10, 0xff, 0xff, 0,   0,  0,   0};  // TCP
constexpr std::size_t header_size = sizeof tcp_header;

vs::QueuePair raw_qp(const vs::ProtectionDomain& pd) {
  vs::QueuePair qp =
      pd.create_qp({.type = vs::QpType::raw_packet,
                    .capacity = {.max_send_wr = frame_count, .max_recv_wr = frame_count, .max_send_sge = 2},
                    .max_tso_header = header_size});
  qp.activate();
  return qp;
}

void await(const vs::CompletionQueue& cq, std::size_t count) {
  std::array<vs::Completion, 64> buffer;
  while (count > 0) {
    const auto found = cq.poll(buffer);
    for (const vs::Completion& completion : found) completion.check();
    count -= found.size();
  }
}

/// A sender and a receiver. Both ways of sending leave the checksums to the device, and take one completion.
class Loop {
 public:
  Loop() {
    for (std::size_t index = 0; index < payload_size; ++index)
      payload_.bytes()[index] = static_cast<std::byte>(index % 251);
    for (std::uint32_t index = 0; index < frame_count; ++index) {
      write_header(index);
      slots_[index] = inbox_.slice(index * slot_size, slot_size).native();
      receives_[index] = {index, index + 1 < frame_count ? &receives_[index + 1] : nullptr, &slots_[index],
                          1};
    }
  }

  void send_tso() const {
    sender_.post_tso(payload_.slice(), {std::as_bytes(std::span(tcp_header)), mss},
                     {.flags = vs::SendFlags::ip_checksum | vs::SendFlags::signaled});
  }

  /// The headers were written ahead of time, which favours this way.
  void send_one_by_one() const {
    for (std::uint32_t index = 0; index < frame_count; ++index) {
      const vs::SendFlags signal = index + 1 == frame_count ? vs::SendFlags::signaled : vs::SendFlags::none;
      sender_.post_send(
          {headers_.slice(index * header_size, header_size), payload_.slice(index * mss, size_of(index))},
          {.flags = vs::SendFlags::ip_checksum | signal});
    }
  }

  using Send = void (Loop::*)() const;

  /// In GB/s of payload, counting the receiver's work.
  [[nodiscard]] double rate(Send send, int count) const {
    const auto start = std::chrono::steady_clock::now();
    for (int done = 0; done < count; ++done) {
      receiver_.post(receives_[0]);
      (this->*send)();
      await(sent_, 1);
      await(received_, frame_count);
    }
    const std::chrono::duration<double, std::nano> time = std::chrono::steady_clock::now() - start;
    return static_cast<double>(payload_size) * count / time.count();
  }

  [[nodiscard]] std::vector<std::byte> frames_of(Send send) const {
    std::ranges::fill(inbox_.bytes(), std::byte{});
    static_cast<void>(rate(send, 1));
    return {inbox_.bytes().begin(), inbox_.bytes().end()};
  }

 private:
  static std::size_t size_of(std::uint32_t index) {
    return std::min<std::size_t>(mss, payload_size - index * mss);
  }

  void write_header(std::uint32_t index) const {
    constexpr std::size_t ethernet_size = 14, ip_length = 16, tcp_sequence = 38;
    std::byte* header = &headers_.bytes()[index * header_size];
    const std::uint32_t length_and_id =
        htobe32((header_size - ethernet_size + size_of(index)) << 16U | index);
    const std::uint32_t sequence = htobe32(index * mss);
    std::memcpy(header, tcp_header, header_size);
    std::memcpy(header + ip_length, &length_and_id, sizeof length_and_id);
    std::memcpy(header + tcp_sequence, &sequence, sizeof sequence);
  }

  vs::ProtectionDomain pd_ = vs::Context::open().create_pd();
  vs::MemoryRegion payload_ = pd_.allocate(payload_size);
  vs::MemoryRegion headers_ = pd_.allocate(frame_count * header_size);
  vs::MemoryRegion inbox_ = pd_.allocate(frame_count * slot_size);
  vs::QueuePair sender_ = raw_qp(pd_);
  vs::QueuePair receiver_ = raw_qp(pd_);
  vs::CompletionQueue sent_ = sender_.send_cq();
  vs::CompletionQueue received_ = receiver_.recv_cq();
  vs::Flow flow_ = receiver_.create_flow({.specs = {vs::TcpSpec{.dst_port = 80}}});
  std::array<ibv_sge, frame_count> slots_{};
  std::array<ibv_recv_wr, frame_count> receives_{};
};

void print_row(const char* title, std::vector<double> values) {
  std::ranges::sort(values);
  std::printf("%-30s%.3g (%.3g to %.3g)\n", title, values[values.size() / 2], values[values.size() / 10],
              values[values.size() * 9 / 10]);
}

void run() {
  if (vs::driver_name() != "soft")
    throw std::runtime_error("set VERBSMITH_DRIVER=soft: a NIC would put the frames on its wire");
  const Loop loop;
  if (loop.frames_of(&Loop::send_tso) != loop.frames_of(&Loop::send_one_by_one)) {
    throw std::runtime_error("the two ways of sending gave different frames");
  }
  std::vector<double> tso, one_by_one, ratio;
  for (int round = 0; round < rounds; ++round) {
    tso.push_back(loop.rate(&Loop::send_tso, sends_a_round));
    one_by_one.push_back(loop.rate(&Loop::send_one_by_one, sends_a_round));
    ratio.push_back(tso.back() / one_by_one.back());
  }
  std::printf(
      "256 KiB at MSS %u with checksums, sent and received on one core\nMedian (10th to 90th percentile) of "
      "%d interleaved rounds\n",
      unsigned{mss}, rounds);
  print_row("TSO, GB/s", tso);
  print_row("Frames one by one, GB/s", one_by_one);
  print_row("TSO / one by one", ratio);
}

}  // namespace

int main() {
  try {
    run();
    return EXIT_SUCCESS;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "bench-tso: %s\n", error.what());
    return EXIT_FAILURE;
  }
}

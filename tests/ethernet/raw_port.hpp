// Raw packet QPs for the tests that send frames through the device.
#pragma once

#include <gtest/gtest.h>

#include "ethernet/frames.hpp"
#include "support/fixture.hpp"

namespace verbsmith::frames {

using test::patience;

constexpr std::uint16_t max_tso_header = 160;

class RawPort {
 public:
  static constexpr std::uint32_t slots = 1024;
  static constexpr std::size_t slot_size = 2048;

  explicit RawPort(QpFlags flags = QpFlags::none)
      : qp(pd.create_qp({.type = QpType::raw_packet,
                         .capacity = {.max_recv_wr = slots, .max_send_sge = 3},
                         .operations = Operations::tso,
                         .flags = flags,
                         .max_tso_header = max_tso_header})) {
    qp.activate();
  }

  explicit RawPort(const FlowOptions& rule, QpFlags flags = QpFlags::none) : RawPort(flags) {
    inbox_ = pd.allocate(slots * slot_size);
    for (std::uint32_t slot = 0; slot < slots; ++slot) post(slot);
    flow = qp.create_flow(rule);
  }

  [[nodiscard]] MemoryRegion copy_of(const Bytes& bytes) const {
    MemoryRegion memory = pd.allocate(bytes.size() + 1);
    std::ranges::copy(bytes, memory.bytes().begin());
    return memory;
  }

  Status send(const Bytes& bytes, SendFlags flags = SendFlags::none) const {
    const MemoryRegion memory = copy_of(bytes);
    qp.post_send(memory.slice(0, bytes.size()), {.flags = flags | SendFlags::signaled});
    return qp.send_cq().wait(patience).status();
  }

  Bytes receive() { return take(qp.recv_cq().wait(patience)); }

  std::vector<Bytes> receive(std::size_t count) {
    std::vector<Bytes> all;
    while (all.size() < count) all.push_back(receive());
    return all;
  }

  /// Within a process, the soft device has delivered a frame by the time that its send completes.
  std::vector<Bytes> arrived() {
    std::vector<Bytes> all;
    while (const auto completion = qp.recv_cq().poll_one()) all.push_back(take(*completion));
    return all;
  }

  ProtectionDomain pd = Context::open().create_pd();
  QueuePair qp;
  Flow flow;
  CompletionFlags last_flags{};

 private:
  void post(std::uint64_t slot) const { qp.post_recv(inbox_.slice(slot * slot_size, slot_size), slot); }

  Bytes take(const Completion& completion) {
    const auto bytes = inbox_.bytes().subspan(completion.check().id() * slot_size, completion.byte_len());
    Bytes copy(bytes.begin(), bytes.end());
    last_flags = completion.flags();
    post(completion.id());
    return copy;
  }

  MemoryRegion inbox_;
};

class RawEthernetTest : public testing::Test {
 protected:
  void SetUp() override {
    // A NIC would put these frames on its wire.
    if (!test::on_soft_engine()) GTEST_SKIP() << "only the soft device loops raw frames back";
  }
};

}  // namespace verbsmith::frames

// One end of a reliable connection: it posts a random list of requests, and checks all that comes of them.
#pragma once

#include <optional>

#include "simulation/network.hpp"
#include "soft/engine/queue_pair.hpp"

namespace verbsmith::simulation {

class Endpoint final : private soft::CqListener {
 public:
  /// With `must_succeed`, any failed request breaks an invariant.
  Endpoint(Host& host, bool must_succeed);
  Endpoint(const Endpoint&) = delete;
  Endpoint& operator=(const Endpoint&) = delete;
  ~Endpoint();

  /// Registers memory for its own requests and the peer's.
  void pair_with(Endpoint& peer);

  /// Each posts at random times from now on.
  void start_receiving();
  void start_sending();
  /// True once every request that it posted has completed.
  [[nodiscard]] bool is_done() const { return completed_ == requests_.size(); }

  void fail();
  /// When nothing happens any more.
  void check_outcome();

  Host& host;
  [[nodiscard]] soft::Qp& qp() { return *qp_; }

 private:
  struct Request {
    [[nodiscard]] const rules::Opcode& info() const { return rules::opcode_info(opcode); }
    [[nodiscard]] bool consumes_receive() const;

    unsigned opcode = 0;
    unsigned flags = 0;
    std::uint32_t length = 0;
    std::uint32_t offset = 0;  ///< of its bytes, in the areas of both ends
    std::uint32_t pieces = 1;
    std::uint64_t addend = 0;  ///< of an atomic
    std::uint64_t before = 0;  ///< what the counter holds if all earlier atomics ran once
  };

  /// A part of the registered memory.
  enum class Area : std::uint8_t { counter, local, written, readable };

  Request make_request(std::uint32_t offset, std::uint64_t counter);
  [[nodiscard]] std::span<std::byte> bytes(Area area, const Request& request);
  [[nodiscard]] std::vector<ibv_sge> entries(std::span<std::byte> bytes, std::uint32_t pieces) const;
  [[nodiscard]] std::uint64_t counter() const;

  void post_next_sends();
  void post_next_receive();
  soft::WorkRequest work_request(std::size_t index, std::span<const ibv_sge> list);
  void poll();
  void on_send_completion(const ibv_wc& completion);
  void check_success(const Request& request);
  void on_receive_completion(const ibv_wc& completion);

  void on_event(ibv_event_type event) noexcept override;
  void on_completion() noexcept override {}

  World& world_;
  bool must_succeed_;
  Endpoint* peer_ = nullptr;
  std::vector<Request> requests_;
  std::uint32_t area_size_ = 0;
  std::vector<std::byte> memory_;

  std::shared_ptr<soft::Domain> domain_;
  std::shared_ptr<soft::Region> region_;
  std::optional<soft::Cq> cq_;
  std::optional<soft::Srq> srq_;
  std::optional<soft::Qp> qp_;

  std::size_t posted_ = 0;
  std::size_t completed_ = 0;
  std::size_t succeeded_ = 0;
  std::vector<std::size_t> expected_;  ///< the peer's requests that consume a receive
  std::size_t receives_posted_ = 0;
  std::size_t receives_completed_ = 0;
  std::size_t received_ = 0;
  bool has_fatal_event_ = false;
};

}  // namespace verbsmith::simulation

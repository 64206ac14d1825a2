// The path between two QPs of one engine: the receiver copies straight from the sender's memory.
#pragma once

#include "soft/engine/engine.hpp"

namespace verbsmith::soft {

class LocalPath final : public Path {
 public:
  explicit LocalPath(Engine& engine) noexcept : engine_(engine) {}

  void commit(const Header& header, const std::byte* payload) noexcept override {
    engine_.receive({header, {payload, header.length}});
  }
  void acknowledge(const Header& ack, bool /*is_awaited*/) noexcept override { commit(ack, nullptr); }
  void send_fast(Requester& requester) noexcept override;

 private:
  Engine& engine_;
};

}  // namespace verbsmith::soft

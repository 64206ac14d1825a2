// Writes each packet that the engine sends to a pcapng file, as the frames that a NIC would send.
#pragma once

#include <vector>

#include "soft/engine/engine.hpp"
#include "soft/fabric/capture/capture_file.hpp"
#include "soft/fabric/path_layer.hpp"

namespace verbsmith::soft {

class CaptureLayer;

class CapturedPath final : public ForwardingPath {
 public:
  void commit(const Header& header, const std::byte* payload) noexcept override;
  void post(const Header& header, const std::byte* payload) noexcept override;
  void acknowledge(const Header& ack, bool is_awaited) noexcept override;
  void commit_single_copy(const Header& header, const std::byte* payload,
                          std::uint32_t key) noexcept override;

  CaptureLayer* layer = nullptr;
};

class CaptureLayer final : public PathLayer<CaptureLayer, CapturedPath> {
 public:
  /// Throws a Refusal if the file cannot be used.
  CaptureLayer(Engine& engine, Router& inner, std::string file)
      : PathLayer(inner), engine_(engine), file_(std::move(file)) {}

  void record(const Header& header, const std::byte* payload) noexcept;

 private:
  void add_block(Bytes frame);

  Engine& engine_;
  CaptureFile file_;
  bool stopped_ = false;
  std::uint64_t time_ = 0;
  std::vector<std::byte> blocks_;
};

}  // namespace verbsmith::soft

#include "soft/engine/mapping.hpp"

#include "soft/engine/scatter_list.hpp"
#include "soft/os/user_memory.hpp"

namespace verbsmith::soft {
namespace {

class OnDemandMapping final : public Mapping {
 public:
  [[nodiscard]] bool read(const std::byte* from, std::span<std::byte> to) const noexcept override {
    return copy_without_fault(to.data(), from, to.size());
  }

  [[nodiscard]] bool write(std::byte* to, Bytes from, RemotePayload* remote) const noexcept override {
    return remote != nullptr ? remote->copy(to, from) : copy_without_fault(to, from.data(), from.size());
  }

  [[nodiscard]] std::byte* word_at(std::byte* place, std::size_t size) const noexcept override {
    return prefetch(reinterpret_cast<std::uintptr_t>(place), size, true) ? place : nullptr;
  }
};

/// Plain memory in all but `lies_in_place`.
class DmaBufMapping final : public Mapping {
 public:
  [[nodiscard]] bool read(const std::byte* from, std::span<std::byte> to) const noexcept override {
    return copy_out({const_cast<std::byte*>(from)}, to);
  }

  [[nodiscard]] bool write(std::byte* to, Bytes from, RemotePayload* remote) const noexcept override {
    return copy_in({to}, from, remote);
  }

  [[nodiscard]] std::byte* word_at(std::byte* place, std::size_t) const noexcept override { return place; }
};

}  // namespace

const Mapping& Mapping::dma_buf() noexcept {
  static constinit const DmaBufMapping mapping;
  return mapping;
}

const Mapping& Mapping::on_demand() noexcept {
  static constinit const OnDemandMapping mapping;
  return mapping;
}

}  // namespace verbsmith::soft

// What the handles of a queue pair share.
#pragma once

#include <cstdint>
#include <mutex>
#include <utility>
#include <vector>

#include "verbs/resource.hpp"
#include "verbsmith/address.hpp"

namespace verbsmith::detail {

class QpResource final : public Resource {
 public:
  QpResource(ibv_qp* qp, Destroy destroy, Parents parents) noexcept;

  /// Random, so that packets of an earlier connection with the same numbers are not taken for new ones.
  const std::uint32_t first_psn;

  std::mutex mutex;
  std::vector<std::pair<Gid, std::uint16_t>> multicast_groups;

 private:
  int destroy() noexcept override;
};

}  // namespace verbsmith::detail

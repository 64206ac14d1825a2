// Finds the peer of the QP that a failed completion names.
#include <algorithm>
#include <unordered_map>

#include "verbs/mutex.hpp"
#include "verbs/qp_resource.hpp"

namespace verbsmith::detail {
namespace {

struct Entry {
  ibv_qp* qp;
  bool owned;
};

struct Directory {
  Uninterrupted<std::mutex> mutex;
  std::unordered_multimap<std::uint32_t, Entry> by_number;
};

Directory& directory() { return process_wide<Directory>(); }

}  // namespace

void remember_qp(std::uint32_t number, ibv_qp* qp, bool owned) {
  const std::lock_guard lock(directory().mutex);
  directory().by_number.emplace(number, Entry{qp, owned});
}

void forget_qp(std::uint32_t number, const ibv_qp* qp, bool owned) noexcept {
  const std::lock_guard lock(directory().mutex);
  const auto [first, last] = directory().by_number.equal_range(number);
  const auto found = std::find_if(
      first, last, [&](const auto& entry) { return entry.second.qp == qp && entry.second.owned == owned; });
  if (found != last) directory().by_number.erase(found);
}

std::string peer_of(std::uint32_t qp_num) {
  const std::lock_guard lock(directory().mutex);
  const auto [first, last] = directory().by_number.equal_range(qp_num);
  const auto owned = std::find_if(first, last, [](const auto& entry) { return entry.second.owned; });
  if (owned == last) return {};
  ibv_qp* qp = owned->second.qp;
  // Two devices may each have a QP of this number, and a wrong name would be worse than none.
  if (std::any_of(first, last, [&](const auto& entry) { return entry.second.qp != qp; })) return {};

  ibv_qp_attr attributes{};
  ibv_qp_init_attr creation{};
  if (verbs().query_qp(qp, &attributes, IBV_QP_AV | IBV_QP_DEST_QPN, &creation) != 0) return {};
  if (qp->qp_type == IBV_QPT_UD || attributes.dest_qp_num == 0) return {};
  const ibv_ah_attr& route = attributes.ah_attr;
  return format(
      "QP {} at {}", attributes.dest_qp_num,
      route.is_global != 0 ? to_string(Gid::from_native(route.grh.dgid)) : format("LID {}", route.dlid));
}

}  // namespace verbsmith::detail

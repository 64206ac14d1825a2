#include "soft/engine/islands.hpp"

#include <unordered_map>
#include <unordered_set>

namespace verbsmith::soft {
namespace {

/// Layers, fault rules and a checker see all QPs' work, and any QP can change what a window's key allows.
bool shares_state_between_qps(Engine& engine) {
  const auto has_windows = [](const Device& device) { return device.in_use(Device::Resource::mw) != 0; };
  return &engine.router() != &engine.fabric() || engine.checker() != nullptr ||
         std::ranges::any_of(engine.devices(), has_windows);
}

bool is_self_contained(const Qp& qp) {
  return (qp.type() == IBV_QPT_RC || qp.type() == IBV_QPT_UC) && qp.srq() == nullptr &&
         !qp.counters().any() && !qp.transport().is_sending();
}

class Finder {
 public:
  explicit Finder(Engine& engine) {
    for (Qp* qp : engine.qps().owners()) {
      if (qp == nullptr) continue;
      all_.push_back(qp);
      for (const Cq* cq : {qp->send_cq(), qp->receive_cq()}) neighbours_[cq].push_back(qp);
      if (!qp->is_receiving()) continue;
      Qp* peer = engine.qps().find(qp->attributes().dest_qp_num);
      if (peer == nullptr) {
        reach_outside_.insert(qp);
      } else {
        neighbours_[qp].push_back(peer);
        neighbours_[peer].push_back(qp);
      }
    }
  }

  std::vector<Island> islands() {
    std::vector<Island> found;
    for (Qp* qp : all_) {
      if (!seen_.insert(qp).second) continue;
      if (Island group = group_around(*qp); is_closed(group)) found.push_back(std::move(group));
    }
    return found;
  }

 private:
  Island group_around(Qp& first) {
    Island group{.qps = {&first}};
    const auto add_neighbours = [&](const void* object) {
      for (Qp* qp : neighbours_[object]) {
        if (seen_.insert(qp).second) group.qps.push_back(qp);
      }
    };
    for (std::size_t next = 0; next < group.qps.size(); ++next) {  // NOLINT(modernize-loop-convert): it grows
      const Qp& qp = *group.qps[next];
      add_neighbours(&qp);
      for (Cq* cq : {qp.send_cq(), qp.receive_cq()}) {
        if (cq == nullptr || !seen_.insert(cq).second) continue;
        group.cqs.push_back(cq);
        add_neighbours(cq);
      }
    }
    return group;
  }

  bool is_closed(const Island& group) {
    const auto stays_inside = [&](const Qp* qp) {
      return is_self_contained(*qp) && !reach_outside_.contains(qp);
    };
    // Its other users would be SRQs or work queues.
    const auto is_private = [&](const Cq* cq) {
      return !cq->is_armed() && cq->sink() == nullptr && cq->users() == neighbours_[cq].size();
    };
    return std::ranges::all_of(group.qps, stays_inside) && std::ranges::all_of(group.cqs, is_private);
  }

  std::vector<Qp*> all_;
  /// For a CQ, the QPs that use it; for a QP, those that it is connected with.
  std::unordered_map<const void*, std::vector<Qp*>> neighbours_;
  std::unordered_set<const Qp*> reach_outside_;
  std::unordered_set<const void*> seen_;
};

}  // namespace

std::vector<Island> find_islands(Engine& engine) {
  return shares_state_between_qps(engine) ? std::vector<Island>() : Finder(engine).islands();
}

}  // namespace verbsmith::soft

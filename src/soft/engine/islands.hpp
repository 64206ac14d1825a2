// Groups of QPs and CQs that have nothing to do with any other, so that threads can work on them side by
// side.
#pragma once

#include <vector>

#include "soft/engine/queue_pair.hpp"

namespace verbsmith::soft {

/// RC and UC QPs that are connected only to each other, and the CQs that only they use. Posting to those QPs
/// and polling those CQs changes nothing outside the island, but for the QPs' Scheduler and the listeners.
struct Island {
  std::vector<Qp*> qps;
  std::vector<Cq*> cqs;
};

/// They stay islands until any other call is made. The engine must have no timer.
std::vector<Island> find_islands(Engine& engine);

}  // namespace verbsmith::soft

// What a CMID holds.
#pragma once

#include "verbsmith/cm/id.hpp"
#include "verbsmith/extended_completion_queue.hpp"

namespace verbsmith::python {

/// The id, with the handles that its data path needs at hand. They are empty until it has a QP.
struct Endpoint : CmId {
  struct Queue {
    CompletionQueue cq;
    /// Nothing else completes on the CQ, and nobody else can poll it.
    bool is_private = false;
    ExtendedCompletionQueue extended;  ///< the same CQ, if it is one
  };

  QueuePair pair;
  SharedReceiveQueue srq;
  Queue sends;
  Queue receives;
};

}  // namespace verbsmith::python

// What a QP or a QPEx holds.
#pragma once

#include <cerrno>
#include <deque>
#include <functional>
#include <memory>
#include <stdexcept>
#include <vector>

#include "framework/convert.hpp"
#include "verbsmith/request_builder.hpp"

namespace verbsmith::python {

struct Pair : QueuePair {
  std::vector<AnyHandle> used;  ///< what the open batch points to
  std::unique_ptr<RequestBuilder> lazy_builder;

  std::deque<AddressHandle> routes;  ///< of the latest datagrams
  std::size_t send_depth = 0;

  /// A device may read an address handle after the post has returned. No more requests are outstanding than
  /// the queue holds, so that many handles are enough to keep.
  void keep_route(const AddressHandle& route) {
    if (!routes.empty() && routes.back() == route) return;
    if (send_depth == 0) send_depth = capacity().max_send_wr;
    // Twice the depth, since a post that the full queue refuses also comes here.
    if (routes.size() > 2 * send_depth) routes.pop_front();
    routes.push_back(route);
  }

  RequestBuilder& builder() {
    if (!lazy_builder) lazy_builder = std::make_unique<RequestBuilder>(*this);
    return *lazy_builder;
  }

  void check_receives() const {
    if (native()->srq) throw Error(EINVAL, "this QP receives through an SRQ: post to that");
  }

  /// Devices hold the send queue's lock during a batch, so any other post would deadlock.
  void check_no_batch() const {
    if (lazy_builder && lazy_builder->in_batch()) {
      throw std::invalid_argument("A batch is open on this QP: call wr_complete or wr_abort first");
    }
  }
};

/// What a QPInitAttrEx refers to. Any of it may be null.
struct QpLinks {
  CompletionQueue* send_cq;
  CompletionQueue* recv_cq;
  SharedReceiveQueue* srq;
  ProtectionDomain* pd;
  XrcDomain* xrcd;
  IndirectionTable* table;
  ibv_rx_hash_conf* hash;
  Bytes hash_key;
};

/// Opens `self` with the QP that `create` makes of these attributes, whose `cap` gets what was granted.
void open_extended(Resource& self, ibv_qp_init_attr_ex& given, const QpLinks& linked,
                   const std::function<QueuePair(ibv_qp_init_attr_ex&, Parents)>& create);

}  // namespace verbsmith::python

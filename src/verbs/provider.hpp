// Where rdma-core's providers differ in ways that no query reports.
#pragma once

#include <infiniband/verbs.h>

namespace verbsmith::detail {

struct Provider {
  /// The lock that an extended poll holds is also taken by other calls.
  bool shares_cq_lock = false;
  /// Posting is among them: to a full queue, or on ionic to any.
  bool posts_take_cq_lock = false;
  /// An extended poll holds no lock on a CQ that was created as single-threaded.
  bool has_lockless_cqs = false;
  /// The last entry that an extended poll found can still be read after it, until the CQ is resized.
  bool keeps_last_entry = false;
  /// Before rdma-core 55, rxe overruns its queue if a batch is ended after ibv_next_poll found nothing.
  bool needs_one_entry_per_batch = false;
  /// It has no extended QPs, and ibv_qp_to_qp_ex may read past the end of its plain ones.
  bool has_bare_qps = false;
  /// It finishes a batched request by counting its setters, so one too many garbles the send queue.
  bool counts_setters = false;
  /// It writes a batched request that does not fit over the previous one, even if there is none.
  bool overflows_batches = false;
  /// A small message arrives within its CQ entry, and the CPU copies it to the address in the request.
  bool scatters_to_cq = false;
  /// Unless the CQ has raw timestamps too, its wall clock may be seconds and nanoseconds in one word.
  bool packs_wallclock = false;
  /// It crashes when it frees a QP of `ibv_open_qp`, at a doorbell record that such a QP lacks.
  bool cannot_free_opened_qps = false;
  /// It takes a retry count of 7 to mean for ever, which the specification does only for RNR retries.
  bool has_endless_retries = false;
  /// Its QPs of type IBV_QPT_DRIVER are SRD ones, and it takes only signaled requests on any QP.
  bool has_srd = false;
};

/// By the file name of the provider's library, which says more than a device's name, since users choose that.
Provider provider_of(const ibv_context* context) noexcept;

/// For a provider that `overflows_batches`, and a QP with no open batch. A UD QP must have room for an SGE.
bool is_send_queue_full(ibv_qp* qp) noexcept;

/// ibv_create_qp_ex for a provider that `scatters_to_cq`, with that turned off.
ibv_qp* create_qp_without_scatter(ibv_context* context, ibv_qp_init_attr_ex& attributes);

/// ibv_destroy_qp for a provider that `cannot_free_opened_qps`. Its struct is lost.
int close_opened_qp(ibv_qp* qp) noexcept;

}  // namespace verbsmith::detail

// Batches on a plain QP. A recorder stands in for the extended QP: its builders gather a chain of requests,
// so the inline code of Batch is the same for both kinds.
#include <vector>

#include "verbs/qp_resource.hpp"
#include "verbsmith/queue_pair.hpp"

namespace verbsmith {

using namespace detail;

namespace {

/// Recorders are used again and never freed, so their number is that of the batches that were open at once.
class Recorder : public ibv_qp_ex {
 public:
  static Recorder& open(const QueuePair& qp, const ibv_qp_cap& capacity) {
    static constinit thread_local Recorder* latest = nullptr;
    if (latest == nullptr || !latest->claim()) latest = &claim_any();
    latest->qp_ = qp;
    latest->capacity_ = capacity;
    latest->qp_base.qp_type = qp.native()->qp_type;
    return *latest;
  }
  static Recorder& of(ibv_qp_ex* qp) noexcept { return static_cast<Recorder&>(*qp); }

  /// Calls `post(qp, first request)` unless there is none, and ends the batch.
  template <typename Post>
  Posted submit(Post post) {
    const std::unique_ptr<Recorder, void (*)(Recorder*)> closer(this, [](Recorder* self) { self->close(); });
    if (lacks_memory_) throw std::bad_alloc();
    if (requests_.empty()) return {.all = true};
    // What the device would refuse halfway through the chain.
    size_.requests = requests_.size();
    check_batch_size(*qp_.native(), capacity_, size_);
    check_opcodes();
    link();
    return post(qp_, requests_.front());
  }

 private:
  Recorder() : ibv_qp_ex{} {
    offer_operations();
    offer_setters();
  }

  bool claim() noexcept { return !in_use_.exchange(true, std::memory_order_acquire); }

  static Recorder& claim_any() {
    static constinit std::atomic<Recorder*> newest = nullptr;
    for (Recorder* known = newest.load(); known != nullptr; known = known->older_) {
      if (known->claim()) return *known;
    }
    auto* made = new Recorder;
    while (!newest.compare_exchange_weak(made->older_, made)) {
    }
    return *made;
  }

  void close() noexcept {
    qp_ = {};
    requests_.clear();
    entries_.clear();
    bytes_.clear();
    size_ = {};
    lacks_memory_ = false;
    in_use_.store(false, std::memory_order_release);
  }

  /// Builders run within a destructor, so they leave a failure to `submit`.
  template <typename Change>
  static void record(ibv_qp_ex* qp, Change change) noexcept {
    Recorder& self = of(qp);
    try {
      if (!self.lacks_memory_) change(self);
    } catch (const std::exception&) {
      self.lacks_memory_ = true;
    }
  }

  template <typename Fill>
  static void add(ibv_qp_ex* qp, ibv_wr_opcode opcode, Fill fill) noexcept {
    record(qp, [&](Recorder& self) {
      ibv_send_wr& request = self.requests_.emplace_back();
      request.wr_id = qp->wr_id;
      request.opcode = opcode;
      request.send_flags = qp->wr_flags;
      fill(request);
    });
  }

  /// The key to invalidate shares its place with the immediate data.
  template <ibv_wr_opcode opcode>
  static void add_with_word(ibv_qp_ex* qp, std::uint32_t word) {
    add(qp, opcode, [&](ibv_send_wr& request) { request.imm_data = word; });
  }

  template <ibv_wr_opcode opcode, typename... Immediate>
  static void add_rdma(ibv_qp_ex* qp, std::uint32_t rkey, std::uint64_t address, Immediate... immediate) {
    add(qp, opcode, [&](ibv_send_wr& request) {
      request.wr.rdma = {address, rkey};
      ((request.imm_data = immediate), ...);
    });
  }

  template <ibv_wr_opcode opcode, typename... Desired>
  static void add_atomic(ibv_qp_ex* qp, std::uint32_t rkey, std::uint64_t address, std::uint64_t operand,
                         Desired... desired) {
    add(qp, opcode,
        [&](ibv_send_wr& request) { request.wr.atomic = {address, operand, (desired + ... + 0), rkey}; });
  }

  void offer_operations() noexcept {
    wr_start = [](ibv_qp_ex*) {};
    wr_abort = [](ibv_qp_ex* qp) { of(qp).close(); };
    wr_complete = [](ibv_qp_ex* qp) {
      const Posted posted = of(qp).submit([](const QueuePair& target, const ibv_send_wr& first) {
        target.post(first);
        return Posted{.all = true};
      });
      return posted ? 0 : ENOMEM;
    };
    wr_send = [](ibv_qp_ex* qp) { add_with_word<IBV_WR_SEND>(qp, 0); };
    wr_send_imm = add_with_word<IBV_WR_SEND_WITH_IMM>;
    wr_send_inv = add_with_word<IBV_WR_SEND_WITH_INV>;
    wr_local_inv = add_with_word<IBV_WR_LOCAL_INV>;
    wr_rdma_read = add_rdma<IBV_WR_RDMA_READ>;
    wr_rdma_write = add_rdma<IBV_WR_RDMA_WRITE>;
    wr_rdma_write_imm = add_rdma<IBV_WR_RDMA_WRITE_WITH_IMM, __be32>;
    wr_atomic_fetch_add = add_atomic<IBV_WR_ATOMIC_FETCH_AND_ADD>;
    wr_atomic_cmp_swp = add_atomic<IBV_WR_ATOMIC_CMP_AND_SWP, std::uint64_t>;
    wr_send_tso = [](ibv_qp_ex* qp, void* header, std::uint16_t size, std::uint16_t mss) {
      add(qp, IBV_WR_TSO, [&](ibv_send_wr& request) {
        request.tso = {reinterpret_cast<void*>(of(qp).keep(header, size)), size, mss};
      });
    };
  }

  void offer_setters() noexcept {
    wr_set_ud_addr = [](ibv_qp_ex* qp, ibv_ah* route, std::uint32_t qp_num, std::uint32_t qkey) {
      record(qp, [&](Recorder& self) { self.requests_.back().wr.ud = {route, qp_num, qkey}; });
    };
    wr_set_xrc_srqn = [](ibv_qp_ex* qp, std::uint32_t number) {
      record(qp, [&](Recorder& self) { self.requests_.back().qp_type.xrc.remote_srqn = number; });
    };
    wr_set_sge = [](ibv_qp_ex* qp, std::uint32_t lkey, std::uint64_t address, std::uint32_t length) {
      const ibv_sge entry{address, length, lkey};
      qp->wr_set_sge_list(qp, 1, &entry);
    };
    wr_set_sge_list = [](ibv_qp_ex* qp, std::size_t count, const ibv_sge* entries) {
      record(qp, [&](Recorder& self) {
        self.entries_.insert(self.entries_.end(), entries, entries + count);
        self.requests_.back().num_sge = static_cast<int>(count);
        // As on an extended QP, where only bytes go inline.
        self.requests_.back().send_flags &= ~unsigned{IBV_SEND_INLINE};
        self.size_.add_slices(count);
      });
    };
    wr_set_inline_data = [](ibv_qp_ex* qp, void* bytes, std::size_t size) {
      record(qp, [&](Recorder& self) {
        self.size_.add_inline(size);
        if (size == 0 || size > self.capacity_.max_inline_data) return;
        self.entries_.push_back({self.keep(bytes, size), static_cast<std::uint32_t>(size), 0});
        self.requests_.back().num_sge = 1;
        self.requests_.back().send_flags |= IBV_SEND_INLINE;
      });
    };
  }

  /// Copies bytes that the caller may change before `submit`. The lists move as they grow, so the result is
  /// an offset, which `link` turns into an address.
  std::uintptr_t keep(const void* bytes, std::size_t size) {
    const auto* first = static_cast<const std::byte*>(bytes);
    bytes_.insert(bytes_.end(), first, first + size);
    return bytes_.size() - size;
  }

  void check_opcodes() const {
    for (const ibv_send_wr& request : requests_) {
      if (qp_base.qp_type == IBV_QPT_DRIVER || rules::supports_opcode(qp_base.qp_type, request.opcode))
        continue;
      throw Error(EINVAL, format("cannot post a batch to QP {}: a QP of type {} cannot do {}", qp_.number(),
                                 rules::qp_type_name(qp_base.qp_type),
                                 to_string(static_cast<Opcode>(request.opcode))));
    }
  }

  void link() noexcept {
    const auto kept = reinterpret_cast<std::uintptr_t>(bytes_.data());
    ibv_sge* entries = entries_.data();
    for (ibv_send_wr& request : requests_) {
      request.next = &request == &requests_.back() ? nullptr : &request + 1;
      request.sg_list = entries;
      if ((request.send_flags & IBV_SEND_INLINE) != 0 && request.num_sge != 0) entries->addr += kept;
      if (request.opcode == IBV_WR_TSO)
        request.tso.hdr = bytes_.data() + reinterpret_cast<std::uintptr_t>(request.tso.hdr);
      entries += request.num_sge;
    }
  }

  std::atomic<bool> in_use_ = true;
  Recorder* older_ = nullptr;

  QueuePair qp_;
  ibv_qp_cap capacity_{};
  std::vector<ibv_send_wr> requests_;
  std::vector<ibv_sge> entries_;
  std::vector<std::byte> bytes_;
  BatchSize size_;
  bool lacks_memory_ = false;
};

}  // namespace

BatchTarget QueuePair::batch_target() const {
  static constinit BatchState recorded{.is_shared = true, .is_recorded = true};
  static constinit BatchState recorded_srd{.is_shared = true, .is_srd = true, .is_recorded = true};
  if (ibv_qp_ex* extended = native_ex()) return {extended, batch_state_};
  return {&Recorder::open(*this, capacity_of(native(), *batch_state_)),
          batch_state_->is_srd ? &recorded_srd : &recorded};
}

Posted detail::try_submit_recorded(ibv_qp_ex* recorder) {
  return Recorder::of(recorder).submit(
      [](const QueuePair& qp, const ibv_send_wr& first) { return qp.try_post(first); });
}

}  // namespace verbsmith

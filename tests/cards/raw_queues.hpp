// An RC QP of the real libmlx5, connected to itself, whose rings the program writes and reads as UCX does.
#pragma once

#include <infiniband/mlx5dv.h>

#include <cstdint>
#include <initializer_list>

#include "programs/host_verbs.hpp"

inline std::uint64_t address_of(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }

/// A send queue's entry. It has a control segment, which asks for a completion.
struct Entry {
  static constexpr std::size_t unit = 16;

  explicit Entry(std::uint8_t opcode, std::uint8_t modifier = 0) : opcode(opcode), modifier(modifier) {}

  /// To the next whole unit.
  Entry& segment(const void* data, std::size_t length) {
    std::memcpy(&bytes[units * unit], data, length);
    units += (length + unit - 1) / unit;
    return *this;
  }
  Entry& words(std::initializer_list<std::uint32_t> values) {
    std::uint32_t swapped[16]{};
    std::size_t count = 0;
    for (const std::uint32_t value : values) swapped[count++] = htobe32(value);
    return segment(swapped, count * sizeof *swapped);
  }
  Entry& remote(const void* address, std::uint32_t key) {
    const mlx5_wqe_raddr_seg remote{htobe64(address_of(address)), htobe32(key)};
    return segment(&remote, sizeof remote);
  }
  Entry& data(const void* address, std::uint32_t length, std::uint32_t key) {
    const mlx5_wqe_data_seg data{htobe32(length), htobe32(key), htobe64(address_of(address))};
    return segment(&data, sizeof data);
  }
  Entry& inline_data(const void* data, std::uint32_t length) {
    std::memcpy(&bytes[units * unit + sizeof length], data, length);
    words({MLX5_INLINE_SEG | length});
    units += (sizeof length + length - 1) / unit;
    return *this;
  }
  Entry& sized(std::size_t claimed_units) {
    units = claimed_units;
    return *this;
  }

  std::uint8_t opcode;
  std::uint8_t modifier;
  std::size_t units = 1;
  alignas(mlx5_wqe_ctrl_seg) char bytes[64 * unit]{};
};

struct RawQueues : Connection {
  static constexpr std::uint32_t depth = 8;
  static constexpr int all_rights = access | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;

  explicit RawQueues(std::uint16_t cqe_size = 64, std::uint32_t completions = 31, bool scatters = true) {
    REQUIRE(ibv_destroy_qp(qp) == 0 && ibv_destroy_cq(cq) == 0 && ibv_dereg_mr(region) == 0);
    REQUIRE(region = ibv_reg_mr(pd, memory, size, all_rights));
    key = region->lkey;
    ibv_cq_init_attr_ex plain_cq{.cqe = completions};
    mlx5dv_cq_init_attr direct_cq{.comp_mask = MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE, .cqe_size = cqe_size};
    REQUIRE(cq = ibv_cq_ex_to_cq(mlx5dv_create_cq(context, &plain_cq, &direct_cq)));
    ibv_qp_init_attr_ex plain_qp{.send_cq = cq,
                                 .recv_cq = cq,
                                 .cap = {depth, depth, 2, 1, 0},
                                 .qp_type = IBV_QPT_RC,
                                 .comp_mask = IBV_QP_INIT_ATTR_PD,
                                 .pd = pd};
    mlx5dv_qp_init_attr direct_qp{.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS};
    if (!scatters) direct_qp.create_flags = MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE;
    REQUIRE(qp = mlx5dv_create_qp(context, &plain_qp, &direct_qp));
    connect(address(), all_rights);
    mlx5dv_obj objects{.qp = {qp, &rings}, .cq = {cq, &completion_ring}};
    REQUIRE(mlx5dv_init_obj(&objects, MLX5DV_OBJ_QP | MLX5DV_OBJ_CQ) == 0);
  }

  /// A responder that refuses a request fails too, and would flush it before the requester has the answer.
  void connect_to_another_qp() {
    Connection other = *this;
    ibv_qp_init_attr options{.send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_RC};
    ibv_qp_attr reset{.qp_state = IBV_QPS_RESET};
    REQUIRE((other.qp = ibv_create_qp(pd, &options)) && ibv_modify_qp(qp, &reset, IBV_QP_STATE) == 0);
    other.connect(address(), all_rights);
    connect(other.address());
  }

  static void ring(__be32& record, std::uint32_t count) {
    __atomic_store_n(&record, htobe32(count), __ATOMIC_RELEASE);
  }

  /// Leaves the doorbell record alone.
  void store(Entry entry) {
    mlx5dv_set_ctrl_seg(reinterpret_cast<mlx5_wqe_ctrl_seg*>(entry.bytes), sent, entry.opcode, entry.modifier,
                        qp->qp_num, MLX5_WQE_CTRL_CQ_UPDATE, entry.units, 0, 0);
    std::size_t done = 0;
    do {
      std::memcpy(
          static_cast<char*>(rings.sq.buf) + std::size_t{sent++ % rings.sq.wqe_cnt} * MLX5_SEND_WQE_BB,
          entry.bytes + done, MLX5_SEND_WQE_BB);
      done += MLX5_SEND_WQE_BB;
    } while (done < entry.units * Entry::unit);
  }

  void post(const Entry& entry) {
    store(entry);
    ring(rings.dbrec[MLX5_SND_DBR], sent);
  }

  void post_receive(const void* address, std::uint32_t length, std::uint32_t with_key) {
    char* place =
        static_cast<char*>(rings.rq.buf) + std::size_t{received++ % rings.rq.wqe_cnt} * rings.rq.stride;
    mlx5dv_set_data_seg(reinterpret_cast<mlx5_wqe_data_seg*>(place), length, with_key, address_of(address));
    ring(rings.dbrec[MLX5_RCV_DBR], received);
  }

  /// Waits for the next one, which stays in the ring until that has gone round.
  mlx5_cqe64& completion() {
    const std::size_t end = std::size_t{polled % completion_ring.cqe_cnt + 1} * completion_ring.cqe_size;
    auto& entry = reinterpret_cast<mlx5_cqe64*>(static_cast<char*>(completion_ring.buf) + end)[-1];
    const unsigned owner = polled / completion_ring.cqe_cnt % 2;
    for (;;) {
      const unsigned last = __atomic_load_n(&entry.op_own, __ATOMIC_ACQUIRE);
      if (last >> 4 != MLX5_CQE_INVALID && (last & MLX5_CQE_OWNER_MASK) == owner) break;
      if (!spins) usleep(100);
    }
    ring(completion_ring.dbrec[0], ++polled);
    return entry;
  }

  /// Posts an entry that must succeed, and takes no receive.
  void run(const Entry& entry) {
    const std::uint16_t first_block = sent;
    post(entry);
    mlx5_cqe64& done = completion();
    REQUIRE(mlx5dv_get_cqe_opcode(&done) == MLX5_CQE_REQ && be16toh(done.wqe_counter) == first_block);
    REQUIRE(be32toh(done.sop_drop_qpn) == (std::uint32_t{entry.opcode} << 24 | qp->qp_num));
  }

  [[nodiscard]] ibv_event_type event() const {
    ibv_async_event event{};
    REQUIRE(ibv_get_async_event(context, &event) == 0);
    ibv_ack_async_event(&event);
    return event.event_type;
  }

  [[nodiscard]] ibv_qp_state state() const {
    ibv_qp_attr attributes{};
    ibv_qp_init_attr options{};
    REQUIRE(ibv_query_qp(qp, &attributes, IBV_QP_STATE, &options) == 0);
    return attributes.qp_state;
  }

  bool spins = false;
  mlx5dv_qp rings{};
  mlx5dv_cq completion_ring{};
  std::uint32_t key = 0;
  std::uint16_t sent = 0;  ///< in blocks
  std::uint16_t received = 0;
  std::uint32_t polled = 0;
};

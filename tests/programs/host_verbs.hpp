// Plain verbs for the program that plays host to the soft device. Any failure ends it with status 1.
#pragma once

#include <infiniband/verbs.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>

#define REQUIRE(condition) require(static_cast<bool>(condition), #condition, __LINE__)

inline void require(bool holds, const char* condition, int line) {
  if (holds) return;
  dprintf(STDERR_FILENO, "line %d: %s does not hold; errno is %d\n", line, condition, errno);
  _exit(1);
}

struct Address {
  std::uint64_t memory;
  std::uint32_t key;
  std::uint32_t qp;
};

/// A context with one QP and one region.
struct Connection {
  static constexpr std::size_t size = 8192;
  static constexpr int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;

  Connection() {
    ibv_device** devices = ibv_get_device_list(nullptr);
    REQUIRE(devices != nullptr && (context = ibv_open_device(devices[0])));
    ibv_free_device_list(devices);
    REQUIRE((pd = ibv_alloc_pd(context)) && (cq = ibv_create_cq(context, 16, nullptr, nullptr, 0)));
    memory =
        static_cast<char*>(mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    REQUIRE(region = ibv_reg_mr(pd, memory, size, access));
    ibv_qp_init_attr options{.send_cq = cq, .recv_cq = cq, .cap = {4, 4, 1, 1}, .qp_type = IBV_QPT_RC};
    REQUIRE(qp = ibv_create_qp(pd, &options));
  }

  [[nodiscard]] Address address() const {
    return {reinterpret_cast<std::uintptr_t>(memory), region->rkey, qp->qp_num};
  }

  void connect(const Address& to, unsigned rights = access) {
    peer = to;
    ibv_qp_attr wanted{.path_mtu = IBV_MTU_1024,
                       .dest_qp_num = to.qp,
                       .qp_access_flags = rights,
                       .ah_attr = {.grh = {.sgid_index = 1, .hop_limit = 1}, .is_global = 1, .port_num = 1},
                       .max_rd_atomic = 1,
                       .max_dest_rd_atomic = 1,
                       .port_num = 1,
                       .timeout = 14,
                       .retry_cnt = 7,
                       .rnr_retry = 7};
    REQUIRE(ibv_query_gid(context, 1, 1, &wanted.ah_attr.grh.dgid) == 0);
    const auto move = [&](ibv_qp_state state, int mask) {
      wanted.qp_state = state;
      REQUIRE(ibv_modify_qp(qp, &wanted, IBV_QP_STATE | mask) == 0);
    };
    move(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
    move(IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                          IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    move(IBV_QPS_RTS,
         IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC);
  }

  /// Writes the first half of the region to the second half of the peer's.
  void post_write() const {
    ibv_sge entry{reinterpret_cast<std::uintptr_t>(memory), size / 2, region->lkey};
    ibv_send_wr request{
        .sg_list = &entry, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED};
    request.wr.rdma = {peer.memory + size / 2, peer.key};
    ibv_send_wr* bad = nullptr;
    REQUIRE(ibv_post_send(qp, &request, &bad) == 0);
  }

  [[nodiscard]] bool try_write() const {
    post_write();
    ibv_wc completion{};
    while (ibv_poll_cq(cq, 1, &completion) == 0) {
    }
    return completion.status == IBV_WC_SUCCESS;
  }

  void write() const { REQUIRE(try_write()); }

  void close() const {
    REQUIRE(ibv_destroy_qp(qp) == 0 && ibv_dereg_mr(region) == 0 && ibv_destroy_cq(cq) == 0);
    REQUIRE(ibv_dealloc_pd(pd) == 0 && ibv_close_device(context) == 0);
  }

  ibv_context* context = nullptr;
  ibv_pd* pd = nullptr;
  ibv_cq* cq = nullptr;
  ibv_mr* region = nullptr;
  ibv_qp* qp = nullptr;
  char* memory = nullptr;
  Address peer{};
};

inline Connection looped_back() {
  Connection connection;
  connection.connect(connection.address());
  return connection;
}

/// Forks, and leaves a socket between the two.
class Child {
 public:
  Child() {
    int ends[2];
    REQUIRE(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) == 0 && (process_ = fork()) >= 0);
    if (is_me()) prctl(PR_SET_PDEATHSIG, SIGKILL);
    socket_ = ends[is_me() ? 0 : 1];
    ::close(ends[is_me() ? 1 : 0]);
  }

  [[nodiscard]] bool is_me() const { return process_ == 0; }

  template <typename Value>
  Value exchange(Value value) const {
    REQUIRE(send(socket_, &value, sizeof value, 0) > 0 && recv(socket_, &value, sizeof value, 0) > 0);
    return value;
  }
  void meet() const { exchange('.'); }

  [[nodiscard]] Connection connect() const {
    Connection connection;
    connection.connect(exchange(connection.address()));
    meet();
    return connection;
  }

  [[nodiscard]] int status() const {
    int status = -1;
    REQUIRE(waitpid(process_, &status, 0) == process_);
    return status;
  }

 private:
  pid_t process_ = 0;
  int socket_ = -1;
};

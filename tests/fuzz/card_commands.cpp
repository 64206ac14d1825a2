// What an application can say to an mlx5 card by ioctl: the uverbs commands, and those of DevX.
//
// The input chooses good commands, which name the newest objects, and spoils them. An address in a command is
// moved into an arena, since the card may use whatever memory the application gives it.
#include <infiniband/mlx5dv.h>
#include <sys/mman.h>

#include <functional>
#include <optional>

#include "card/mlx5/devx/methods.hpp"
#include "fuzz/mlx5_calls.hpp"

namespace {

using namespace verbsmith::fuzz;
using namespace devx;
using verbsmith::fuzz::Call;

constexpr std::uint32_t extended = verbsmith::card::Verb::extended;
constexpr std::uint32_t rights = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;

/// Memory that the card may change, and behind it memory that is not there.
class Arena {
 public:
  static constexpr std::size_t size = 1 << 16;

  Arena() : data_(mmap(nullptr, 2 * size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) {
    require(mprotect(data_, size, PROT_READ | PROT_WRITE) == 0, "there is memory for the arena");
  }

  void clear() const { std::memset(data_, 0, size); }
  [[nodiscard]] std::uint64_t at(std::uint64_t offset) const {
    return address_of(data_) + offset % (2 * size);
  }

  /// Turns the offset at that byte of an attribute into an address.
  void confine(Call::Attribute* attribute, std::size_t place) const {
    if (attribute == nullptr) return;
    const bool is_whole = place + sizeof(std::uint64_t) <= attribute->bytes.size();
    attribute->set(place, is_whole ? at(attribute->at<std::uint64_t>(place)) : 0);
  }

 private:
  void* data_;
};

enum Kind : std::uint8_t {
  none,
  pd,
  region,
  window,
  memory,
  channel,
  cq,
  xrcd,
  srq,
  work_queue,
  table,
  qp,
  address,
  flow,
  uar,
  umem,
  devx_channel,
  key,
  element,
  var,
  pacing,
  kinds
};

struct Choice {
  Call call;
  Kind makes = none;
  std::uint16_t handle_attribute = UVERBS_ATTR_CORE_OUT;
  std::size_t handle_word = 0;
};

class Application {
 public:
  explicit Application(const Arena& arena) : arena_(arena) {
    arena.clear();
    add_basics();
    basic_count_ = commands_.size();
    add_queries_and_memory();
    add_queues();
    add_devx();
    add_bookkeeping();
    good_count_ = commands_.size();
    add_doubtful();
  }

  void send_basics(std::size_t at_most) { send_unspoilt(std::min(at_most, basic_count_)); }
  void send_all_that_are_good() { send_unspoilt(good_count_); }

  /// Returns the errno.
  int send(std::size_t number, Input& input) {
    variant_ = input.take<std::uint8_t>();
    Choice choice = commands_[number % commands_.size()]();
    Call& call = choice.call;
    for (unsigned count = input.take<std::uint8_t>() % 4; count != 0; --count) spoil(call, input);
    confine(call);
    const int next_descriptor = dup(STDERR_FILENO);
    close(next_descriptor);
    const int error = node_.attempt(call);
    // The card's own descriptors are its to close.
    if (opens_descriptor(call) && fcntl(next_descriptor, F_GETFD) >= 0) node_.close_at_end(next_descriptor);
    require(error >= 0 && error != ENOTTY, "a command succeeds, or has an errno");
    if (error == 0) remember(choice);
    change_queues([] {});
    return error;
  }

 private:
  void send_unspoilt(std::size_t count) {
    for (std::size_t number = 0; number < count; ++number) {
      Input nothing;
      if (send(number, nothing) != 0) require(false, verbsmith::soft::take_failure_detail().c_str());
    }
  }

  static std::optional<std::uint32_t> command_of(Call& call) {
    if (call.object != UVERBS_OBJECT_DEVICE || call.method != UVERBS_METHOD_INVOKE_WRITE) return std::nullopt;
    return call.word(0, UVERBS_ATTR_WRITE_CMD);
  }

  static bool opens_descriptor(Call& call) {
    return command_of(call) == IB_USER_VERBS_CMD_GET_CONTEXT ||
           command_of(call) == IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL ||
           call.object == MLX5_IB_OBJECT_DEVX_ASYNC_EVENT_FD;
  }

  void spoil(Call& call, Input& input) const {
    const auto how = input.take<std::uint8_t>();
    if (call.attributes.empty()) return;
    const auto attribute = call.attributes.begin() + input.take<std::uint8_t>() % std::ssize(call.attributes);
    const std::size_t place = input.take<std::uint16_t>() % (attribute->bytes.size() + 1);
    switch (how % 16) {
      case 0: return attribute->bytes.resize(input.take<std::uint16_t>() % 512);
      case 1: attribute->pointer = arena_.at(Arena::size + place); return;
      case 2: call.attributes.erase(attribute); return;
      case 3: call.length_error = input.take<std::int16_t>(); return;
      case 4: return attribute->set(place / 4 * 4, newest_[input.take<std::uint8_t>() % kinds]);
      case 5: return attribute->set(place / 4 * 4, htobe32(newest_[input.take<std::uint8_t>() % kinds]));
      case 6: return attribute->set(place / 4 * 4, input.take<std::uint32_t>());
      case 7: return attribute->set(place / 8 * 8, input.take<std::uint64_t>());
      default: return attribute->set(place, input.take<std::uint8_t>());
    }
  }

  // After the spoiling, which can make one command of another.
  void confine(Call& call) const {
    if (call.object == MLX5_IB_OBJECT_DEVX_UMEM && call.method == MLX5_IB_METHOD_DEVX_UMEM_REG)
      arena_.confine(call.find(MLX5_IB_ATTR_DEVX_UMEM_REG_ADDR), 0);
    Call::Attribute* const request = call.find(UVERBS_ATTR_CORE_IN);
    Call::Attribute* const layout = call.find(UVERBS_ATTR_UHW_IN);
    switch (command_of(call).value_or(IB_USER_VERBS_CMD_GET_CONTEXT)) {
      case IB_USER_VERBS_CMD_REG_MR: return arena_.confine(request, offsetof(ib_uverbs_reg_mr, start));
      case IB_USER_VERBS_CMD_REREG_MR: return arena_.confine(request, offsetof(ib_uverbs_rereg_mr, start));
      case IB_USER_VERBS_CMD_RESIZE_CQ: return arena_.confine(layout, 0);
      case IB_USER_VERBS_CMD_CREATE_QP:
      case extended | IB_USER_VERBS_EX_CMD_CREATE_QP:
        // A QP with a table has a hash in place of its queues.
        if (command_of(call) != IB_USER_VERBS_CMD_CREATE_QP && request != nullptr &&
            request->at<std::uint32_t>(offsetof(ib_uverbs_ex_create_qp, comp_mask)) != 0)
          return;
        arena_.confine(layout, offsetof(mlx5_ib_create_qp, sq_buf_addr));
        [[fallthrough]];
      case IB_USER_VERBS_CMD_CREATE_CQ:
      case extended | IB_USER_VERBS_EX_CMD_CREATE_CQ:
      case IB_USER_VERBS_CMD_CREATE_SRQ:
      case IB_USER_VERBS_CMD_CREATE_XSRQ:
      case extended | IB_USER_VERBS_EX_CMD_CREATE_WQ:
        arena_.confine(layout, 0);  // the buffer, and the doorbell record
        return arena_.confine(layout, sizeof(std::uint64_t));
      default: return;
    }
  }

  void remember(Choice& choice) {
    Call& call = choice.call;
    newest_[choice.makes] = call.word(choice.handle_word, choice.handle_attribute);
    if (choice.makes == region) region_key_ = call.word(1);
    if (choice.makes == qp)
      qp_number_ = call.object == MLX5_IB_OBJECT_DEVX_OBJ ? number_of(call) : call.word(1);
  }

  [[nodiscard]] Call naming(std::uint32_t command, Kind kind) const {
    return Call::written(command, newest_[kind]);
  }
  /// For a request that begins with the pointer to its response.
  [[nodiscard]] Call asking(std::uint32_t command, Kind kind, std::uint32_t more = 0) const {
    return Call::written(command, std::array{0U, 0U, newest_[kind], more});
  }
  [[nodiscard]] Call naming_ex(std::uint32_t command, Kind kind) const {
    return Call::written(extended | command, std::array{0U, newest_[kind]});
  }

  Call create_qp(unsigned variant) {
    constexpr std::array types{IBV_QPT_RC,       IBV_QPT_UC,       IBV_QPT_UD,     IBV_QPT_RAW_PACKET,
                               IBV_QPT_XRC_SEND, IBV_QPT_XRC_RECV, IBV_QPT_DRIVER, IBV_QPT_DRIVER};
    type_ = types[variant % 8];
    is_target_ = variant % 8 == 7;
    const ib_uverbs_ex_create_qp request{1,
                                         newest_[type_ == IBV_QPT_XRC_RECV ? xrcd : pd],
                                         newest_[cq],
                                         newest_[cq],
                                         newest_[srq],
                                         4,
                                         4,
                                         1,
                                         1,
                                         0,
                                         0,
                                         static_cast<std::uint8_t>(type_),
                                         is_target_ || (variant & 8) != 0};
    mlx5_ib_create_qp layout{4096, 64, 4, 4, 4};
    if (type_ == IBV_QPT_DRIVER) layout.flags = is_target_ ? MLX5_QP_FLAG_TYPE_DCT : MLX5_QP_FLAG_TYPE_DCI;
    layout.sq_buf_addr = 8192;
    return Call::written(extended | IB_USER_VERBS_EX_CMD_CREATE_QP, request, layout);
  }

  [[nodiscard]] Call change_by_devx(unsigned variant) const {
    constexpr std::array<std::uint16_t, 7> opcodes{0x502, 0x503, 0x504, 0x505, 0x50e, 0x507, 0x50a};
    constexpr std::uint32_t context = rts2rts_qp_in::qpc;
    const unsigned has_context = variant % opcodes.size() < 5 ? 1 : 0;
    return modify_devx_object(newest_[qp], opcodes[variant % opcodes.size()],
                              {{header::number, qp_number_},
                               {context + qpc::mtu, has_context},
                               {context + qpc::remote_qpn, has_context * qp_number_},
                               {context + qpc::primary_address_path + ads::vhca_port_num, has_context}});
  }

  [[nodiscard]] ibv_sge piece() const { return {0, 4096, region_key_}; }

  // The commands, in an order in which each can succeed.

  void add(std::function<Choice()> command) { commands_.push_back(std::move(command)); }

  /// What most others need.
  void add_basics() {
    add([&] { return Choice{open_mlx5_context()}; });
    add([&] { return Choice{Call::written(IB_USER_VERBS_CMD_ALLOC_PD, std::uint64_t{}), pd}; });
    add([&] {
      return Choice{Call::written(extended | IB_USER_VERBS_EX_CMD_CREATE_CQ,
                                  ib_uverbs_ex_create_cq{
                                      2, 7, 0, variant_ % 2 == 0 ? -1 : static_cast<int>(newest_[channel])},
                                  mlx5_ib_create_cq{1024, 0, 64}),
                    cq};
    });
    add([&] {
      return Choice{
          Call::written(IB_USER_VERBS_CMD_REG_MR,
                        ib_uverbs_reg_mr{0, 0, 4096, 0, newest_[pd],
                                         variant_ % 2 == 0 ? rights | IBV_ACCESS_ON_DEMAND : rights}),
          region};
    });
    add([&] {
      return Choice{Call{MLX5_IB_OBJECT_UAR, MLX5_IB_METHOD_UAR_OBJ_ALLOC}
                        .handle(MLX5_IB_ATTR_UAR_OBJ_ALLOC_HANDLE)
                        .out(MLX5_IB_ATTR_UAR_OBJ_ALLOC_MMAP_OFFSET, 8),
                    uar, MLX5_IB_ATTR_UAR_OBJ_ALLOC_HANDLE};
    });
    add([&] {
      return Choice{Call{MLX5_IB_OBJECT_DEVX_UMEM, MLX5_IB_METHOD_DEVX_UMEM_REG}
                        .handle(MLX5_IB_ATTR_DEVX_UMEM_REG_HANDLE)
                        .in(MLX5_IB_ATTR_DEVX_UMEM_REG_ADDR, std::uint64_t{16384})
                        .in(MLX5_IB_ATTR_DEVX_UMEM_REG_LEN, std::uint64_t{16384})
                        .in(MLX5_IB_ATTR_DEVX_UMEM_REG_ACCESS, rights),
                    umem, MLX5_IB_ATTR_DEVX_UMEM_REG_HANDLE};
    });
    add([&] {
      return Choice{Call::written(IB_USER_VERBS_CMD_OPEN_XRCD, ib_uverbs_open_xrcd{0, ~0U, O_CREAT}), xrcd};
    });
    add([&] {
      return Choice{Call::written(IB_USER_VERBS_CMD_CREATE_XSRQ,
                                  ib_uverbs_create_xsrq{0, 3, variant_ % 2U, newest_[pd], 3, 1, 0, 0,
                                                        newest_[xrcd], newest_[cq]},
                                  mlx5_ib_create_srq{2048, 128}),
                    srq};
    });
  }

  void add_queries_and_memory() {
    add([&] {
      return Choice{Call::written(IB_USER_VERBS_CMD_QUERY_DEVICE | variant_ % 2 * extended, std::uint64_t{})};
    });
    add([&] { return Choice{Call::written(IB_USER_VERBS_CMD_QUERY_PORT, std::array{0U, 0U, 1U})}; });
    add([&] {
      return Choice{Call{UVERBS_OBJECT_DEVICE, UVERBS_METHOD_QUERY_GID_ENTRY}
                        .in(UVERBS_ATTR_QUERY_GID_ENTRY_PORT, 1U)
                        .in(UVERBS_ATTR_QUERY_GID_ENTRY_GID_INDEX, 0U)
                        .in(UVERBS_ATTR_QUERY_GID_ENTRY_FLAGS, 0U)
                        .out(UVERBS_ATTR_QUERY_GID_ENTRY_RESP_ENTRY, 32)};
    });
    add([&] {
      return Choice{Call{UVERBS_OBJECT_DEVICE, UVERBS_METHOD_QUERY_GID_TABLE}
                        .in(UVERBS_ATTR_QUERY_GID_TABLE_ENTRY_SIZE, 32U)
                        .in(UVERBS_ATTR_QUERY_GID_TABLE_FLAGS, 0U)
                        .out(UVERBS_ATTR_QUERY_GID_TABLE_RESP_ENTRIES, 8192)};
    });
    add([&] {
      return Choice{Call::written(IB_USER_VERBS_CMD_REREG_MR,
                                  ib_uverbs_rereg_mr{0, newest_[region], variant_ % 7U + 1, 0, 8192, 0,
                                                     newest_[pd], rights | IBV_ACCESS_ON_DEMAND})};
    });
    add([&] {
      return Choice{Call{UVERBS_OBJECT_MR, UVERBS_METHOD_ADVISE_MR}
                        .handle(UVERBS_ATTR_ADVISE_MR_PD_HANDLE, newest_[pd])
                        .in(UVERBS_ATTR_ADVISE_MR_ADVICE, variant_ % 3U)
                        .in(UVERBS_ATTR_ADVISE_MR_FLAGS, 1U)
                        .in(UVERBS_ATTR_ADVISE_MR_SGE_LIST, piece())};
    });
    add([&] {
      return Choice{
          Call::written(IB_USER_VERBS_CMD_ALLOC_MW, ib_uverbs_alloc_mw{0, newest_[pd], IBV_MW_TYPE_2}),
          window};
    });
    add([&] {
      return Choice{Call{UVERBS_OBJECT_DM, UVERBS_METHOD_DM_ALLOC}
                        .handle(UVERBS_ATTR_ALLOC_DM_HANDLE)
                        .in(UVERBS_ATTR_ALLOC_DM_LENGTH, std::uint64_t{64})
                        .in(UVERBS_ATTR_ALLOC_DM_ALIGNMENT, 0U),
                    memory, UVERBS_ATTR_ALLOC_DM_HANDLE};
    });
    add([&] {
      return Choice{Call{UVERBS_OBJECT_MR, UVERBS_METHOD_DM_MR_REG}
                        .handle(UVERBS_ATTR_REG_DM_MR_HANDLE)
                        .handle(UVERBS_ATTR_REG_DM_MR_PD_HANDLE, newest_[pd])
                        .handle(UVERBS_ATTR_REG_DM_MR_DM_HANDLE, newest_[memory])
                        .in(UVERBS_ATTR_REG_DM_MR_OFFSET, std::uint64_t{})
                        .in(UVERBS_ATTR_REG_DM_MR_LENGTH, std::uint64_t{64})
                        .in(UVERBS_ATTR_REG_DM_MR_ACCESS_FLAGS, rights | IBV_ACCESS_ZERO_BASED),
                    region, UVERBS_ATTR_REG_DM_MR_HANDLE};
    });
  }

  void add_queues() {
    add([&] {
      return Choice{Call::written(IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL, std::uint64_t{}), channel};
    });
    add([&] {
      return Choice{Call::written(IB_USER_VERBS_CMD_RESIZE_CQ, ib_uverbs_resize_cq{0, newest_[cq], 15},
                                  mlx5_ib_resize_cq{12288, 64})};
    });
    add([&] {
      return Choice{Call::written(extended | IB_USER_VERBS_EX_CMD_MODIFY_CQ,
                                  ib_uverbs_ex_modify_cq{newest_[cq], IBV_CQ_ATTR_MODERATE, {2, 2}})};
    });
    add([&] {
      return Choice{Call::written(IB_USER_VERBS_CMD_MODIFY_SRQ,
                                  ib_uverbs_modify_srq{newest_[srq], IBV_SRQ_LIMIT, 0, 1})};
    });
    add([&] { return Choice{asking(IB_USER_VERBS_CMD_QUERY_SRQ, srq)}; });
    add([&] {
      ib_uverbs_create_ah wanted{.pd_handle = newest_[pd], .attr = {.is_global = 1, .port_num = 1}};
      std::ranges::copy(own_gid().raw, wanted.attr.grh.dgid);
      return Choice{Call::written(IB_USER_VERBS_CMD_CREATE_AH, wanted), address};
    });
    add([&] {
      return Choice{Call::written(extended | IB_USER_VERBS_EX_CMD_CREATE_WQ,
                                  ib_uverbs_ex_create_wq{0, IBV_WQT_RQ, 4, newest_[pd], newest_[cq], 4, 1},
                                  mlx5_ib_create_wq{3072, 192, 4, 4}),
                    work_queue, UVERBS_ATTR_CORE_OUT, 2};
    });
    add([&] {
      return Choice{
          Call::written(extended | IB_USER_VERBS_EX_CMD_MODIFY_WQ,
                        ib_uverbs_ex_modify_wq{IBV_WQ_ATTR_STATE, newest_[work_queue], (variant_ + 1U) % 3})};
    });
    add([&] {
      return Choice{Call::written(extended | IB_USER_VERBS_EX_CMD_CREATE_RWQ_IND_TBL,
                                  std::array{0U, 1U, newest_[work_queue], newest_[work_queue]}),
                    table, UVERBS_ATTR_CORE_OUT, 2};
    });
    add([&] {
      return Choice{
          Call::written(extended | IB_USER_VERBS_EX_CMD_CREATE_QP,
                        ib_uverbs_ex_create_qp{.pd_handle = newest_[pd],
                                               .qp_type = IBV_QPT_RAW_PACKET,
                                               .comp_mask = IB_UVERBS_CREATE_QP_MASK_IND_TABLE,
                                               .rwq_ind_tbl_handle = newest_[table]},
                        mlx5_ib_create_qp_rss{MLX5_RX_HASH_SRC_IPV4, MLX5_RX_HASH_FUNC_TOEPLITZ, 40}),
          qp};
    });
    add([&] {
      return Choice{
          Call::written(extended | IB_USER_VERBS_EX_CMD_CREATE_FLOW,
                        FlowRequest{.qp_handle = newest_[qp], .type = IBV_FLOW_ATTR_NORMAL, .count = 1}),
          flow, UVERBS_ATTR_CORE_OUT, 1};
    });
    add([&] { return Choice{create_qp(variant_), qp}; });
    add([&] {
      std::vector<Call> moves = moves_of(type_, newest_[qp], qp_number_, is_target_);
      return Choice{moves[variant_ % moves.size()]};
    });
    add([&] { return Choice{asking(IB_USER_VERBS_CMD_QUERY_QP, qp)}; });
  }

  void add_devx() {
    static constexpr std::uint16_t devx_handle = MLX5_IB_ATTR_DEVX_OBJ_CREATE_HANDLE;
    static constexpr std::uint32_t of_cq = create_cq_in::cqc, of_qp = create_qp_in::qpc;
    static constexpr std::uint32_t of_dct = create_dct_in::dct_context_entry;
    static constexpr std::uint32_t of_rmp = create_rmp_in::rmp_context + rmpc::wq;
    add([&] {
      return Choice{
          Call{MLX5_IB_OBJECT_DEVX, MLX5_IB_METHOD_DEVX_OTHER}
              .in(MLX5_IB_ATTR_DEVX_OTHER_CMD_IN, mailbox(std::array{0x100, 0x762, 0x842}[variant_ % 3], {}))
              .out(MLX5_IB_ATTR_DEVX_OTHER_CMD_OUT, 256)};
    });
    add([&] {
      return Choice{Call{MLX5_IB_OBJECT_DEVX, MLX5_IB_METHOD_DEVX_QUERY_EQN}
                        .in(MLX5_IB_ATTR_DEVX_QUERY_EQN_USER_VEC, 0U)
                        .out(MLX5_IB_ATTR_DEVX_QUERY_EQN_DEV_EQN, 4)};
    });
    add([&] { return Choice{create_indirect_key(newest_[pd], piece()), key, devx_handle}; });
    add([&] {
      return Choice{create_devx_object(0x400, {{of_cq + cqc::uar_page, newest_[uar]},
                                               {of_cq + cqc::c_eqn, event_queue_of(0)},
                                               {of_cq + cqc::log_cq_size, 3},
                                               {of_cq + cqc::dbr_umem_id, newest_[umem]},
                                               {create_cq_in::cq_umem_id, newest_[umem]},
                                               {create_cq_in::cq_umem_offset, 4096},
                                               {of_cq + cqc::dbr_addr, 2048}}),
                    cq, devx_handle};
    });
    add([&] {
      return Choice{create_devx_object(0x90c, {{create_rmp_in::rmp_context + rmpc::state, 1},
                                               {of_rmp + wq::pd, newest_[pd]},
                                               {of_rmp + wq::log_wq_sz, 2},
                                               {of_rmp + wq::log_wq_stride, 5},
                                               {of_rmp + wq::wq_umem_id, newest_[umem]},
                                               {of_rmp + wq::dbr_umem_id, newest_[umem]},
                                               {of_rmp + wq::dbr_addr, 2112}}),
                    srq, devx_handle};
    });
    add([&] {
      return Choice{create_devx_object(0x710, {{of_dct + dctc::pd, newest_[pd]},
                                               {of_dct + dctc::cqn, newest_[cq]},
                                               {of_dct + dctc::srqn_xrqn, newest_[srq]},
                                               {of_dct + dctc::mtu, 1},
                                               {of_dct + dctc::port, 1}}),
                    qp, devx_handle};
    });
    add([&] {
      return Choice{create_devx_object(0x500, {{of_qp + qpc::st, variant_ % 2 * 5},
                                               {of_qp + qpc::uar_page, newest_[uar]},
                                               {of_qp + qpc::pd, newest_[pd]},
                                               {of_qp + qpc::cqn_snd, newest_[cq]},
                                               {of_qp + qpc::cqn_rcv, newest_[cq]},
                                               {of_qp + qpc::log_rq_size, 2},
                                               {of_qp + qpc::log_sq_size, 2},
                                               {create_qp_in::wq_umem_id, newest_[umem]},
                                               {create_qp_in::wq_umem_offset, 8192},
                                               {of_qp + qpc::dbr_umem_id, newest_[umem]},
                                               {of_qp + qpc::dbr_addr, 2176}}),
                    qp, devx_handle};
    });
    add([&] { return Choice{change_by_devx(variant_)}; });
    add([&] {
      return Choice{Call{MLX5_IB_OBJECT_DEVX_OBJ, MLX5_IB_METHOD_DEVX_OBJ_QUERY}
                        .handle(MLX5_IB_ATTR_DEVX_OBJ_QUERY_HANDLE, newest_[qp])
                        .in(MLX5_IB_ATTR_DEVX_OBJ_QUERY_CMD_IN,
                            mailbox(variant_ % 2 == 0 ? 0x50b : 0x915, {{header::number, qp_number_}}))
                        .out(MLX5_IB_ATTR_DEVX_OBJ_QUERY_CMD_OUT, 256)};
    });
    add([&] {
      return Choice{Call{MLX5_IB_OBJECT_DEVX_ASYNC_EVENT_FD, MLX5_IB_METHOD_DEVX_ASYNC_EVENT_FD_ALLOC}
                        .handle(MLX5_IB_ATTR_DEVX_ASYNC_EVENT_FD_ALLOC_HANDLE)
                        .in(MLX5_IB_ATTR_DEVX_ASYNC_EVENT_FD_ALLOC_FLAGS, variant_ % 2U),
                    devx_channel, MLX5_IB_ATTR_DEVX_ASYNC_EVENT_FD_ALLOC_HANDLE};
    });
    add([&] {
      return Choice{
          Call{MLX5_IB_OBJECT_DEVX, MLX5_IB_METHOD_DEVX_SUBSCRIBE_EVENT}
              .handle(MLX5_IB_ATTR_DEVX_SUBSCRIBE_EVENT_FD_HANDLE, newest_[devx_channel])
              .handle(MLX5_IB_ATTR_DEVX_SUBSCRIBE_EVENT_OBJ_HANDLE, newest_[variant_ % 2 == 0 ? cq : qp])
              .in(MLX5_IB_ATTR_DEVX_SUBSCRIBE_EVENT_TYPE_NUM_LIST, std::uint16_t{variant_})
              .in(MLX5_IB_ATTR_DEVX_SUBSCRIBE_EVENT_COOKIE, std::uint64_t{5})};
    });
  }

  void add_bookkeeping() {
    using general_obj_in_cmd_hdr::obj_type;
    static constexpr std::uint32_t fields = general_obj_in_cmd_hdr::end;
    static constexpr Field hierarchy = fields + sched_elem::scheduling_hierarchy;
    add([&] {
      return Choice{create_devx_object(0xa00, {{obj_type, 0x26},
                                               {hierarchy, 3},
                                               {fields + sched_elem::element_type, variant_ % 8},
                                               {fields + sched_elem::parent_element_id, newest_[element]}}),
                    element, MLX5_IB_ATTR_DEVX_OBJ_CREATE_HANDLE};
    });
    add([&] {
      return Choice{modify_devx_object(
          newest_[element], 0xa01,
          {{obj_type, 0x26}, {hierarchy, 3}, {general_obj_in_cmd_hdr::obj_id, newest_[element]}})};
    });
    add([&] {
      return Choice{create_devx_object(0xa00, {{obj_type, 0x3a}, {fields + av_qp_mapping::qpn, qp_number_}})};
    });
    // A reserved number is a QP to the card, so the commands for QPs must cope with one.
    add([&] {
      return Choice{create_devx_object(0xa00, {{obj_type, 0x2c}}), qp, MLX5_IB_ATTR_DEVX_OBJ_CREATE_HANDLE};
    });
    add([&] {
      return Choice{
          Call{MLX5_IB_OBJECT_VAR, MLX5_IB_METHOD_VAR_OBJ_ALLOC}.handle(MLX5_IB_ATTR_VAR_OBJ_ALLOC_HANDLE),
          var, MLX5_IB_ATTR_VAR_OBJ_ALLOC_HANDLE};
    });
    add([&] {
      return Choice{Call{UVERBS_OBJECT_DEVICE, MLX5_IB_METHOD_QUERY_PORT}
                        .in(MLX5_IB_ATTR_QUERY_PORT_PORT_NUM, 1U)
                        .out(MLX5_IB_ATTR_QUERY_PORT, 64)};
    });
    add([&] {
      return Choice{Call{MLX5_IB_OBJECT_PP, MLX5_IB_METHOD_PP_OBJ_ALLOC}
                        .handle(MLX5_IB_ATTR_PP_OBJ_ALLOC_HANDLE)
                        .in(MLX5_IB_ATTR_PP_OBJ_ALLOC_FLAGS, 0U)
                        .in(MLX5_IB_ATTR_PP_OBJ_ALLOC_CTX, 1U),
                    pacing, MLX5_IB_ATTR_PP_OBJ_ALLOC_HANDLE};
    });
  }

  /// These may find their object in use, or of the wrong kind. The last is of any method, with no attribute.
  void add_doubtful() {
    add([&] {
      return Choice{modify_devx_object(
          newest_[qp], 0x913,
          {{header::number, qp_number_}, {modify_tis_in::changes_lag_tx_port_affinity, 1}})};
    });
    add([&] {
      return Choice{Call{MLX5_IB_OBJECT_VAR, MLX5_IB_METHOD_VAR_OBJ_DESTROY}.handle(
          MLX5_IB_ATTR_VAR_OBJ_DESTROY_HANDLE, newest_[var])};
    });
    add([&] {
      return Choice{Call{MLX5_IB_OBJECT_PP, MLX5_IB_METHOD_PP_OBJ_DESTROY}.handle(
          MLX5_IB_ATTR_PP_OBJ_DESTROY_HANDLE, newest_[pacing])};
    });
    add([&] {
      return Choice{
          Call::written(variant_ % 2 == 0 ? IB_USER_VERBS_CMD_ATTACH_MCAST : IB_USER_VERBS_CMD_DETACH_MCAST,
                        ib_uverbs_attach_mcast{{0xff, 0x0e}, newest_[qp], 0xc001})};
    });
    add([&] {
      return Choice{Call::written(IB_USER_VERBS_CMD_OPEN_QP,
                                  ib_uverbs_open_qp{0, 6, newest_[xrcd], qp_number_, IBV_QPT_XRC_RECV}),
                    qp};
    });
    add([&] {
      return Choice{
          std::array{naming(IB_USER_VERBS_CMD_DEALLOC_PD, pd), naming(IB_USER_VERBS_CMD_DEREG_MR, region),
                     naming(IB_USER_VERBS_CMD_DEALLOC_MW, window), naming(IB_USER_VERBS_CMD_CLOSE_XRCD, xrcd),
                     naming(IB_USER_VERBS_CMD_DESTROY_AH, address), asking(IB_USER_VERBS_CMD_DESTROY_CQ, cq),
                     asking(IB_USER_VERBS_CMD_DESTROY_SRQ, srq), asking(IB_USER_VERBS_CMD_DESTROY_QP, qp),
                     naming_ex(IB_USER_VERBS_EX_CMD_DESTROY_WQ, work_queue),
                     naming_ex(IB_USER_VERBS_EX_CMD_DESTROY_FLOW, flow),
                     naming_ex(IB_USER_VERBS_EX_CMD_DESTROY_RWQ_IND_TBL, table)}[variant_ % 11]};
    });
    add([&] { return Choice{destroy_devx_object(newest_[variant_ % kinds])}; });
    add([&] {
      return Choice{
          Call{UVERBS_OBJECT_DM, UVERBS_METHOD_DM_FREE}.handle(UVERBS_ATTR_FREE_DM_HANDLE, newest_[memory])};
    });
    add([&] {
      return Choice{Call{MLX5_IB_OBJECT_UAR, MLX5_IB_METHOD_UAR_OBJ_DESTROY}.handle(
          MLX5_IB_ATTR_UAR_OBJ_DESTROY_HANDLE, newest_[uar])};
    });
    add([&] {
      return Choice{Call{MLX5_IB_OBJECT_DEVX_UMEM, MLX5_IB_METHOD_DEVX_UMEM_DEREG}.handle(
          MLX5_IB_ATTR_DEVX_UMEM_DEREG_HANDLE, newest_[umem])};
    });
    add([&] {
      return Choice{Call{static_cast<std::uint16_t>(variant_ / 128 << 12 | variant_ / 8 % 16),
                         static_cast<std::uint16_t>(variant_ / 128 << 12 | variant_ % 8)}};
    });
  }

  const Arena& arena_;
  Node node_{"mlx5"};
  std::array<std::uint32_t, kinds> newest_{};  ///< handles
  std::vector<std::function<Choice()>> commands_;
  std::size_t basic_count_ = 0;
  std::size_t good_count_ = 0;
  std::uint8_t variant_ = 0;  ///< of the command that is being made
  std::uint32_t region_key_ = 0;
  std::uint32_t qp_number_ = 0;
  ibv_qp_type type_ = IBV_QPT_RC;
  bool is_target_ = false;
};

}  // namespace

VERBSMITH_FUZZ {
  static const Arena arena;
  // It keeps the card's threads from starting anew for each input.
  [[maybe_unused]] static const Node& lasting = *new Node("mlx5");
  // A harness whose unspoilt commands failed would find nothing behind the first check.
  [[maybe_unused]] static const bool is_proven = [] {
    Application(arena).send_all_that_are_good();
    return true;
  }();

  Application application(arena);
  application.send_basics(input.take<std::uint8_t>() / 8);
  for (unsigned steps = 0; steps < 30 && !input.rest.empty(); ++steps)
    application.send(input.take<std::uint8_t>(), input);
}

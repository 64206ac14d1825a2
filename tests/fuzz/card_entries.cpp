// What an application can put in the rings and the doorbell records of an mlx5 card.
//
// Random bytes are almost never an entry. So the input chooses a good one, and then spoils any of its bytes.
#include <infiniband/mlx5dv.h>

#include "fuzz/mlx5_calls.hpp"

namespace {

using namespace verbsmith::fuzz;
using verbsmith::card::Verb;

constexpr std::uint32_t region_size = 2 * verbsmith::soft::max_fragment + 100;
constexpr std::uint32_t send_blocks = 32;
constexpr std::uint32_t receive_count = 8;
constexpr std::uint32_t log_receive_size = 6;
constexpr std::uint64_t dc_key = 0x1234;
constexpr std::byte untouched{0x5a};

/// It is the heap's, so that AddressSanitizer sees an access beyond it.
class Buffer {
 public:
  explicit Buffer(std::size_t size) : blocks_((size + sizeof(Block) - 1) / sizeof(Block)) {}

  std::span<std::byte> bytes() { return std::as_writable_bytes(std::span(blocks_)); }
  std::byte* at(std::size_t offset) { return &bytes()[offset % bytes().size()]; }
  std::uint64_t address() { return address_of(blocks_.data()); }
  void set_word(std::size_t index, std::uint32_t value) {
    value = htobe32(value);
    std::memcpy(at(index * sizeof value), &value, sizeof value);
  }

 private:
  struct alignas(64) Block {
    std::array<std::byte, 64> bytes{};
  };

  std::vector<Block> blocks_;
};

/// A region, between guards that are in none.
struct Memory {
  static constexpr std::size_t guard = 64;

  Memory(const Node& node, std::uint32_t pd, std::size_t size, std::uint32_t access)
      : size(size), buffer(size + 2 * guard), start(buffer.address() + guard) {
    std::ranges::fill(buffer.bytes(), untouched);
    key =
        node.run(Call::written(IB_USER_VERBS_CMD_REG_MR, ib_uverbs_reg_mr{0, start, size, start, pd, access}))
            .word(1);
  }

  bool is_intact(bool may_be_written) {
    const auto is_untouched = [](std::span<std::byte> part) {
      return std::ranges::count(part, untouched) == std::ssize(part);
    };
    return is_untouched(buffer.bytes().first(may_be_written ? guard : guard + size)) &&
           is_untouched(buffer.bytes().subspan(guard + size));
  }

  std::size_t size;
  Buffer buffer;
  std::uint64_t start;
  std::uint32_t key = 0;
};

std::uint32_t allocate_domain(const Node& node) {
  return node.run(Call::written(IB_USER_VERBS_CMD_ALLOC_PD, std::uint64_t{})).word(0);
}

struct Lasting {
  static constexpr std::uint32_t all_rights = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
                                              IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC |
                                              IBV_ACCESS_MW_BIND;

  Node node{"mlx5"};
  Call context = node.run(open_mlx5_context());
  std::uint32_t pd = allocate_domain(node);
  std::uint32_t xrc_domain =
      node.run(Call::written(IB_USER_VERBS_CMD_OPEN_XRCD, ib_uverbs_open_xrcd{0, ~0U, O_CREAT})).word(0);
  Memory open{node, pd, region_size, all_rights};
  Memory read_only{node, pd, 64, IBV_ACCESS_REMOTE_READ | IBV_ACCESS_MW_BIND};
  Memory foreign{node, allocate_domain(node), 64, all_rights};
};

/// Bytes in the card's order.
struct Entry {
  void words(std::initializer_list<std::uint32_t> values) {
    for (const std::uint32_t value : values) put(htobe32(value));
  }
  void put(const auto& value) { append(std::as_bytes(std::span(&value, 1))); }
  void append(std::span<const std::byte> more) { bytes.insert(bytes.end(), more.begin(), more.end()); }
  void pad(std::size_t unit) { bytes.resize((bytes.size() + unit - 1) / unit * unit); }
  void data(const ibv_sge& range) {
    words({range.length, range.lkey});
    put(htobe64(range.addr));
  }
  void spoil(Input& input) {
    for (unsigned count = input.take<std::uint8_t>() % 8; count != 0; --count) {
      std::byte& byte = bytes[input.take<std::uint8_t>() % bytes.size()];
      byte ^= input.take<std::byte>();
    }
  }

  std::vector<std::byte> bytes;
};

constexpr std::array types{IBV_QPT_RC,       IBV_QPT_UC,     IBV_QPT_UD,
                           IBV_QPT_XRC_SEND, IBV_QPT_DRIVER, IBV_QPT_RAW_PACKET};

/// A QP that sends and one that receives, with one CQ.
class Queues {
 public:
  enum Option : std::uint8_t {
    wide_cqes = 1,
    small_cq = 2,
    scatters = 4,
    shares_receives = 8,
    has_streams = 16
  };

  Queues(Lasting& lasting, ibv_qp_type type, unsigned options)
      : lasting_(lasting),
        type_(type),
        has_srq_(type == IBV_QPT_XRC_SEND || type == IBV_QPT_DRIVER ||
                 ((options & shares_receives) != 0 && (type == IBV_QPT_RC || type == IBV_QPT_UD))),
        cqe_size_((options & wide_cqes) != 0 ? 128 : 64),
        cqe_count_((options & small_cq) != 0 ? 4 : 64) {
    cq_ = make(IB_USER_VERBS_CMD_DESTROY_CQ,
               Call::written(
                   IB_USER_VERBS_CMD_CREATE_CQ, ib_uverbs_create_cq{0, 0, cqe_count_ - 1, 0, -1},
                   mlx5_ib_create_cq{completions_.address(), records_.address() + cq_word * 4, cqe_size_}))
              .word(0);
    if (has_srq_) make_srq();
    make_qps(options);
    for (const std::uint8_t window_type : {IBV_MW_TYPE_1, IBV_MW_TYPE_2}) {
      keys_.push_back(
          make(IB_USER_VERBS_CMD_DEALLOC_MW,
               Call::written(IB_USER_VERBS_CMD_ALLOC_MW, ib_uverbs_alloc_mw{0, lasting.pd, window_type}))
              .word(1));
    }
    Call key = lasting.node.run(create_indirect_key(lasting.pd, {lasting.open.start, 256, lasting.open.key}));
    undoing_.push_back(destroy_devx_object(key.word(0, MLX5_IB_ATTR_DEVX_OBJ_CREATE_HANDLE)));
    keys_.push_back(number_of(key) << 8);
  }
  Queues(const Queues&) = delete;
  Queues& operator=(const Queues&) = delete;
  ~Queues() {
    for (; !undoing_.empty(); undoing_.pop_back()) lasting_.node.run(undoing_.back());
  }

  void step(Input& input) {
    const unsigned action = input.take<std::uint8_t>() % 16;
    if (action == 15) return change_state(input);
    change_queues([&] {
      if (action < 8) return post_send(input, action != 7);
      if (action < 12) return post_receive(input);
      if (action == 12) return records_.set_word(cq_word, consumed_ += input.take<std::uint8_t>() % 4);
      const std::size_t place = input.take<std::uint16_t>();
      if (action == 13) return records_.set_word(place % record_words, input.take<std::uint32_t>());
      *(place % 2 == 0 ? sends_ : receives_).at(place / 2) = input.take<std::byte>();
      if (place % 2 == 0) *written_sends_.at(place / 2) = *sends_.at(place / 2);
    });
  }

  void check() {
    change_queues([&] {
      require(std::ranges::equal(sends_.bytes(), written_sends_.bytes()), "the card only reads a send queue");
      require(lasting_.open.is_intact(true), "no byte beside a region changes");
      require(lasting_.read_only.is_intact(false), "no byte of a region without write access changes");
      require(lasting_.foreign.is_intact(false), "no byte of another protection domain changes");
    });
  }

  /// That of the CQE at that place.
  unsigned kind_of_completion(std::size_t index) {
    return std::to_integer<unsigned>(*completions_.at((index + 1) * cqe_size_ - 1)) >> 4;
  }

 private:
  // The words of `records_`: two for each QP, two for the CQ, and the SRQ's.
  static constexpr std::size_t receiver_word = 2, cq_word = 4, srq_word = 6, record_words = 7;

  Call make(std::uint32_t undoing, const Call& call) {
    Call made = lasting_.node.run(call);
    const std::uint32_t handle = made.word(0);
    // Only a command with a response begins with a pointer to that.
    const bool has_response = undoing == IB_USER_VERBS_CMD_DESTROY_CQ ||
                              undoing == IB_USER_VERBS_CMD_DESTROY_QP ||
                              undoing == IB_USER_VERBS_CMD_DESTROY_SRQ;
    undoing_.push_back(has_response ? Call::written(undoing, std::array{0U, 0U, handle})
                                    : Call::written(undoing, handle));
    return made;
  }

  void make_srq() {
    const ib_uverbs_create_xsrq request{.srq_type = type_ == IBV_QPT_XRC_SEND ? IBV_SRQT_XRC : IBV_SRQT_BASIC,
                                        .pd_handle = lasting_.pd,
                                        .max_wr = receive_count - 1,
                                        .max_sge = 3,
                                        .xrcd_handle = lasting_.xrc_domain,
                                        .cq_handle = cq_};
    Call made =
        make(IB_USER_VERBS_CMD_DESTROY_SRQ,
             Call::written(IB_USER_VERBS_CMD_CREATE_XSRQ, request,
                           mlx5_ib_create_srq{receives_.address(), records_.address() + srq_word * 4}));
    srq_ = made.word(0);
    srq_number_ = made.word(3);
  }

  void make_qps(unsigned options) {
    const bool is_dc = type_ == IBV_QPT_DRIVER;
    ib_uverbs_ex_create_qp request{.pd_handle = lasting_.pd,
                                   .send_cq_handle = cq_,
                                   .recv_cq_handle = cq_,
                                   .srq_handle = srq_,
                                   .max_send_sge = 4,
                                   .qp_type = static_cast<std::uint8_t>(type_)};
    mlx5_ib_create_qp sender{
        .buf_addr = sends_.address(), .db_addr = records_.address(), .sq_wqe_count = send_blocks};
    sender.sq_buf_addr = sends_.address();
    if (is_dc)
      sender.flags = MLX5_QP_FLAG_TYPE_DCI | ((options & has_streams) != 0 ? MLX5_QP_FLAG_DCI_STREAM : 0);
    sender.dci_streams = {2, 1};
    const auto make_qp = [&](const mlx5_ib_create_qp& layout) {
      return make(IB_USER_VERBS_CMD_DESTROY_QP,
                  Call::written(Verb::extended | IB_USER_VERBS_EX_CMD_CREATE_QP, request, layout));
    };
    Call first = make_qp(sender);

    mlx5_ib_create_qp receiver{.buf_addr = receives_.address(),
                               .db_addr = records_.address() + receiver_word * 4,
                               .rq_wqe_count = has_srq_ ? 0 : receive_count,
                               .rq_wqe_shift = log_receive_size};
    if (is_dc) receiver.flags |= MLX5_QP_FLAG_TYPE_DCT;
    if ((options & scatters) != 0) receiver.flags |= MLX5_QP_FLAG_SCATTER_CQE;
    receiver.access_key = dc_key;
    request.is_srq = has_srq_ ? 1 : 0;
    if (type_ == IBV_QPT_XRC_SEND) request = {.pd_handle = lasting_.xrc_domain, .qp_type = IBV_QPT_XRC_RECV};
    Call second = make_qp(receiver);

    handles_ = {first.word(0), second.word(0)};
    destination_ = second.word(1);
    moves_[1] = moves_of(static_cast<ibv_qp_type>(request.qp_type), handles_[1], first.word(1), true);
    for (Call move : moves_[1]) {
      move = lasting_.node.run(move.out(UVERBS_ATTR_UHW_OUT, sizeof(mlx5_ib_modify_qp_resp)));
      if (is_dc) destination_ = move.word(1, UVERBS_ATTR_UHW_OUT);
    }
    moves_[0] = moves_of(type_, handles_[0], destination_);
    for (const Call& move : moves_[0]) lasting_.node.run(move);
    if (type_ != IBV_QPT_RAW_PACKET) return;
    Call flow = lasting_.node.run(Call::written(Verb::extended | IB_USER_VERBS_EX_CMD_CREATE_FLOW,
                                                FlowRequest{.qp_handle = handles_[1]}));
    undoing_.push_back(
        Call::written(Verb::extended | IB_USER_VERBS_EX_CMD_DESTROY_FLOW, std::array{0U, flow.word(1)}));
  }

  void change_state(Input& input) {
    const auto choice = input.take<std::uint8_t>();
    const std::size_t side = choice % 2;
    ib_uverbs_ex_modify_qp wanted{};
    wanted.base.qp_handle = handles_[side];
    wanted.base.attr_mask = IBV_QP_STATE;
    wanted.base.qp_state = choice / 2 % IBV_QPS_UNKNOWN;
    Call move = Call::written(Verb::extended | IB_USER_VERBS_EX_CMD_MODIFY_QP, wanted);
    if (lasting_.node.attempt(move) != 0 || wanted.base.qp_state != IBV_QPS_RESET) return;
    if (side == 0 && choice < 128) change_queues([&] { records_.set_word(MLX5_SND_DBR, sent_ = 0); });
    for (Call again : moves_[side]) lasting_.node.attempt(again);
  }

  /// Near a region's start or its end, with any of the keys.
  ibv_sge range(Input& input) const {
    const auto choice = input.take<std::uint8_t>();
    const Memory& memory = choice % 8 == 6   ? lasting_.read_only
                           : choice % 8 == 7 ? lasting_.foreign
                                             : lasting_.open;
    const std::uint32_t key = choice % 8 / 3 == 1 ? keys_[choice % 8 - 3] : memory.key;
    const std::uint32_t length = (choice & 8) != 0 ? input.take<std::uint32_t>() % (region_size + 2)
                                                   : 64 + input.take<std::int8_t>() % 64;
    return {memory.start + ((choice & 16) != 0 ? memory.size - length : 0) + input.take<std::int8_t>(),
            length, key};
  }

  void put_address(Entry& entry, Input& input) const {
    if (type_ == IBV_QPT_XRC_SEND) entry.words({srq_number_, 0, 0, 0});
    if (type_ != IBV_QPT_UD && type_ != IBV_QPT_DRIVER) return;
    mlx5_wqe_av vector{.dqp_dct = htobe32(MLX5_EXTENDED_UD_AV | destination_), .hop_limit = 1};
    if (type_ == IBV_QPT_DRIVER) vector.key.dc_key = htobe64(dc_key + input.take<std::uint8_t>() / 224);
    std::ranges::copy(own_gid().raw, vector.rgid);
    entry.put(vector);
  }

  static void put_ethernet(Entry& entry, Input& input) {
    // To everyone, with IPv4 and TCP, as TSO needs it.
    constexpr std::array<std::uint8_t, 54> header{
        255, 255, 255, 255, 255, 255, 2,   0, 0, 0, 0, 1, 8, 0, 0x45, 0, 0, 40, 0, 0, 0, 0, 64,  6,
        0,   0,   127, 0,   0,   1,   127, 0, 0, 1, 0, 1, 0, 1, 0,    0, 0, 0,  0, 0, 0, 0, 0x50};
    entry.words({0, input.take<std::uint32_t>(), 0});
    entry.put(htobe16(header.size()));
    entry.put(header);
    entry.pad(16);
  }

  void put_key_change(Entry& entry, Input& input) const {
    constexpr std::uint32_t fields =
        MLX5_WQE_UMR_CTRL_MKEY_MASK_LEN | MLX5_WQE_UMR_CTRL_MKEY_MASK_START_ADDR |
        MLX5_WQE_UMR_CTRL_MKEY_MASK_MKEY | MLX5_WQE_UMR_CTRL_MKEY_MASK_FREE |
        MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_REMOTE_READ | MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_REMOTE_WRITE |
        MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_ATOMIC;
    const auto choice = input.take<std::uint8_t>();
    const std::uint32_t key = keys_[choice % 3];
    const ibv_sge piece = range(input);
    const __be32 named = htobe32(key);
    std::memcpy(&entry.bytes[offsetof(mlx5_wqe_ctrl_seg, imm)], &named, sizeof named);
    entry.put(mlx5_wqe_umr_ctrl_seg{
        .flags = static_cast<std::uint8_t>(MLX5_WQE_UMR_CTRL_FLAG_INLINE | (choice & 0x28)),
        .klm_octowords = htobe16(2),
        .mkey_mask = htobe64(fields)});
    entry.words({((choice & 2) != 0 ? MLX5_WQE_MKEY_CONTEXT_FREE << 24 : 0) | 0x7800U, key & 0xff, 0, 0});
    entry.put(std::array{htobe64(piece.addr), htobe64(piece.length)});
    entry.pad(64);
    if ((choice & 4) != 0) entry.words({piece.length, 0x400, 1, 1});  // a repeat block
    entry.data(piece);
    entry.data(piece);
  }

  void put_transfer(Entry& entry, Input& input, std::uint32_t opcode, std::uint32_t word_size) const {
    put_address(entry, input);
    if (type_ == IBV_QPT_RAW_PACKET) put_ethernet(entry, input);
    const bool is_atomic = opcode >= MLX5_OPCODE_ATOMIC_CS;
    if (opcode >= MLX5_OPCODE_RDMA_READ || opcode == MLX5_OPCODE_RDMA_WRITE ||
        opcode == MLX5_OPCODE_RDMA_WRITE_IMM) {
      const ibv_sge remote = range(input);
      entry.put(mlx5_wqe_raddr_seg{htobe64(remote.addr), htobe32(remote.lkey)});
    }
    if (is_atomic) {
      entry.put(input.take<std::array<std::uint64_t, 2>>());
      if (opcode == MLX5_OPCODE_ATOMIC_MASKED_CS && word_size == 8)
        entry.put(input.take<std::array<std::uint64_t, 2>>());
      const ibv_sge result = range(input);
      return entry.data({result.addr, word_size, result.lkey});
    }
    for (unsigned shape = input.take<std::uint8_t>() + 2; shape > 1; shape /= 2) {
      if (shape % 2 == 0) {
        entry.data(range(input));
        continue;
      }
      const std::uint32_t length = input.take<std::uint8_t>();
      entry.words({MLX5_INLINE_SEG | length});
      entry.bytes.resize(entry.bytes.size() + length, std::byte{1});
      entry.pad(16);
    }
  }

  void post_send(Input& input, bool rings) {
    constexpr std::array<std::uint32_t, 14> opcodes{MLX5_OPCODE_SEND,
                                                    MLX5_OPCODE_SEND_IMM,
                                                    MLX5_OPCODE_SEND_INVAL,
                                                    MLX5_OPCODE_RDMA_WRITE,
                                                    MLX5_OPCODE_RDMA_WRITE_IMM,
                                                    MLX5_OPCODE_RDMA_READ,
                                                    MLX5_OPCODE_ATOMIC_CS,
                                                    MLX5_OPCODE_ATOMIC_FA,
                                                    MLX5_OPCODE_ATOMIC_MASKED_CS,
                                                    MLX5_OPCODE_ATOMIC_MASKED_FA,
                                                    MLX5_OPCODE_TSO,
                                                    MLX5_OPCODE_NOP,
                                                    MLX5_OPCODE_UMR,
                                                    MLX5_OPCODE_MMO};
    const auto choice = input.take<std::uint8_t>();
    const std::uint32_t opcode = opcodes[choice % 128 % opcodes.size()];
    const bool is_masked = opcode == MLX5_OPCODE_ATOMIC_MASKED_CS || opcode == MLX5_OPCODE_ATOMIC_MASKED_FA;
    const std::uint32_t word_size = is_masked && choice >= 128 ? 4 : 8;
    const std::uint32_t modifier = is_masked ? 7 + word_size / 4 : opcode == MLX5_OPCODE_MMO ? 1 : 0;
    Entry entry;
    entry.words({modifier << 24 | opcode, 0,
                 std::uint32_t{input.take<std::uint16_t>()} ^ MLX5_WQE_CTRL_CQ_UPDATE, keys_[1]});
    if (opcode == MLX5_OPCODE_UMR) {
      put_key_change(entry, input);
    } else if (opcode == MLX5_OPCODE_MMO) {
      entry.words({0, 0, 0, 0});
      entry.data(range(input));
      entry.data(range(input));
    } else if (opcode != MLX5_OPCODE_NOP) {
      put_transfer(entry, input, opcode, word_size);
    }
    entry.bytes[7] = static_cast<std::byte>(entry.bytes.size() / 16);
    entry.spoil(input);
    entry.pad(MLX5_SEND_WQE_BB);
    for (std::size_t done = 0; done < entry.bytes.size(); done += MLX5_SEND_WQE_BB, ++sent_) {
      for (Buffer* ring : {&sends_, &written_sends_})
        std::memcpy(ring->at(std::size_t{sent_} * MLX5_SEND_WQE_BB), &entry.bytes[done], MLX5_SEND_WQE_BB);
    }
    if (rings) records_.set_word(MLX5_SND_DBR, sent_);
  }

  void post_receive(Input& input) {
    Entry entry;
    if (has_srq_) entry.words({(received_ + 1) % receive_count, 0, 0, 0});
    for (unsigned count = input.take<std::uint8_t>() % 3 + 1; count != 0; --count) entry.data(range(input));
    entry.data({0, 0, MLX5_INVALID_LKEY});
    entry.bytes.resize(1 << log_receive_size);
    entry.spoil(input);
    std::ranges::copy(entry.bytes, receives_.at(received_++ << log_receive_size));
    records_.set_word(has_srq_ ? srq_word : receiver_word + MLX5_RCV_DBR, received_);
  }

  Lasting& lasting_;
  ibv_qp_type type_;
  bool has_srq_;
  std::uint32_t cqe_size_;
  std::uint32_t cqe_count_;
  Buffer completions_{std::size_t{cqe_size_} * cqe_count_};
  Buffer sends_{std::size_t{send_blocks} * MLX5_SEND_WQE_BB};
  Buffer written_sends_ = sends_;
  Buffer receives_{receive_count << log_receive_size};
  Buffer records_{record_words * 4};
  std::uint32_t cq_ = 0, srq_ = 0, srq_number_ = 0, destination_ = 0;
  std::uint32_t sent_ = 0, received_ = 0, consumed_ = 0;
  std::array<std::uint32_t, 2> handles_{};
  std::array<std::vector<Call>, 2> moves_;
  std::vector<std::uint32_t> keys_;  ///< one of each type, and an indirect key
  std::vector<Call> undoing_;
};

/// A harness whose unspoilt entries failed would find nothing behind the first check.
Lasting& proven() {
  auto& lasting = *new Lasting;
  for (const ibv_qp_type type : types) {
    Queues queues(lasting, type, 0);
    constexpr std::array<std::uint8_t, 5> large_receive{8, 0, 8, 0, 1};
    for (Input input : {Input{std::as_bytes(std::span(large_receive))}, Input{}}) queues.step(input);
    const std::array kinds{queues.kind_of_completion(0), queues.kind_of_completion(1)};
    require(std::ranges::is_permutation(kinds, std::array<unsigned, 2>{MLX5_CQE_REQ, MLX5_CQE_RESP_SEND}),
            "a good send arrives");
  }
  return lasting;
}

}  // namespace

VERBSMITH_FUZZ {
  static Lasting& lasting = proven();
  const ibv_qp_type type = types[input.take<std::uint8_t>() % types.size()];
  Queues queues(lasting, type, input.take<std::uint8_t>());
  for (unsigned steps = 0; steps < 100 && !input.rest.empty(); ++steps) queues.step(input);
  queues.check();
}

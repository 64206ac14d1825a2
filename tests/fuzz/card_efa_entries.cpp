// What an application can put in the rings and the doorbells of an EFA card.
//
// Random bytes are almost never an entry. So the input chooses a good one, and then spoils any of its bytes.
#include <rdma/efa-abi.h>
#include <sys/mman.h>

#include "card/efa/formats.hpp"
#include "fuzz/card_node.hpp"

namespace {

using namespace verbsmith::fuzz;
using namespace verbsmith::card::efa;
using verbsmith::card::Verb;

constexpr std::uint32_t ring_entries = 8;
constexpr std::uint32_t region_size = 2 * verbsmith::soft::max_fragment + 100;

/// A region, between guards that are in none.
struct Memory {
  static constexpr std::size_t guard = 64;
  static constexpr std::byte untouched{0x5a};

  Memory(const Node& node, std::uint32_t pd, std::uint32_t size, std::uint32_t access)
      : size(size), bytes(size + 2 * guard, untouched), start(address_of(&bytes[guard])) {
    key =
        node.run(Call::written(IB_USER_VERBS_CMD_REG_MR, ib_uverbs_reg_mr{0, start, size, start, pd, access}))
            .word(1);
  }

  [[nodiscard]] bool is_intact(bool may_be_written) const {
    const auto is_untouched = [](std::span<const std::byte> part) {
      return std::ranges::count(part, untouched) == std::ssize(part);
    };
    return is_untouched(std::span(bytes).first(may_be_written ? guard : guard + size)) &&
           is_untouched(std::span(bytes).last(guard));
  }

  std::uint32_t size;
  std::vector<std::byte> bytes;
  std::uint64_t start;
  std::uint32_t key = 0;
};

std::uint32_t allocate_domain(const Node& node) {
  return node.run(Call::written(IB_USER_VERBS_CMD_ALLOC_PD, std::uint64_t{})).word(0);
}

std::uint16_t make_address(const Node& node, std::uint32_t pd) {
  ib_uverbs_create_ah wanted{.pd_handle = pd, .attr = {.is_global = 1, .port_num = 1}};
  std::ranges::copy(own_gid().raw, wanted.attr.grh.dgid);
  return node.run(Call::written(IB_USER_VERBS_CMD_CREATE_AH, wanted, std::uint64_t{}))
      .word(1, UVERBS_ATTR_UHW_OUT);
}

struct Lasting {
  static constexpr std::uint32_t all_rights =
      IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;

  Node node{"efa"};
  Call context = node.run(Call::written(IB_USER_VERBS_CMD_GET_CONTEXT, std::uint64_t{}, std::uint64_t{}));
  std::uint32_t pd = allocate_domain(node);
  std::uint16_t address = make_address(node, pd);
  Memory open{node, pd, region_size, all_rights};
  Memory read_only{node, pd, 64, IBV_ACCESS_REMOTE_READ};
  Memory foreign{node, allocate_domain(node), 64, all_rights};
};

/// One of the card's, as a provider maps it.
class Page {
 public:
  Page(const Node& node, std::uint64_t key)
      : data_(mmap(nullptr, getpagesize(), PROT_READ | PROT_WRITE, MAP_SHARED, node.descriptor(),
                   static_cast<off_t>(key))) {
    require(data_ != MAP_FAILED, "the card's memory can be mapped");
  }
  Page(const Page&) = delete;
  Page& operator=(const Page&) = delete;
  ~Page() { munmap(data_, getpagesize()); }

  [[nodiscard]] std::byte* at(std::size_t offset) const { return static_cast<std::byte*>(data_) + offset; }
  void put(std::size_t offset, const auto& value) const { std::memcpy(at(offset), &value, sizeof value); }

 private:
  void* data_;
};

template <typename Response>
Response driver_response(Call& call) {
  return call.find(UVERBS_ATTR_UHW_OUT)->at<Response>(0);
}

/// A QP that sends to itself, with its CQ.
class Queues {
 public:
  enum Option : std::uint8_t { is_ud = 1, has_long_sends = 2, has_short_completions = 4 };

  Queues(Lasting& lasting, unsigned options)
      : lasting_(lasting),
        send_size_((options & has_long_sends) != 0 ? long_send : short_send),
        completion_size_(sizeof(CompletionEntry) / ((options & has_short_completions) != 0 ? 2 : 1)),
        cq_(make_cq()),
        qp_(make_qp((options & is_ud) != 0 ? IBV_QPT_UD : IBV_QPT_DRIVER)) {
    start();
  }
  Queues(const Queues&) = delete;
  Queues& operator=(const Queues&) = delete;
  ~Queues() {
    lasting_.node.run(Call::written(IB_USER_VERBS_CMD_DESTROY_QP, std::array{0U, 0U, qp_.word(0)}));
    lasting_.node.run(Call::written(IB_USER_VERBS_CMD_DESTROY_CQ, std::array{0U, 0U, cq_.word(0)}));
  }

  void step(Input& input) {
    const unsigned action = input.take<std::uint8_t>() % 16;
    if (action == 15) return change_state(input);
    change_queues([&] {
      if (action < 8) return post_send(input, action != 7);
      if (action < 14) return post_receive(input, action != 13);
      const std::array doorbells{&send_doorbell_, &receive_doorbell_, &cq_doorbell_};
      const Page& doorbell = *doorbells[input.take<std::uint8_t>() % doorbells.size()];
      doorbell.put(0, input.take<std::uint32_t>());
    });
  }

  void check() const {
    change_queues([&] {
      require(lasting_.open.is_intact(true), "no byte beside a region changes");
      require(lasting_.read_only.is_intact(false), "no byte of a region without write access changes");
      require(lasting_.foreign.is_intact(false), "no byte of another protection domain changes");
      require(Input{{completions_.at(ring_entries * completion_size_), 8}}.take<std::uint64_t>() == 0,
              "no byte behind a CQ changes");
    });
  }

  [[nodiscard]] bool has_succeeded(std::size_t index) const {
    const auto entry =
        Input{{completions_.at(index * completion_size_), completion_size_}}.take<CompletionEntry>();
    return (entry.flags & CompletionEntry::phase) != 0 && entry.status == Status::ok;
  }

 private:
  [[nodiscard]] Call make_cq() const {
    const std::uint8_t flags = completion_size_ == sizeof(CompletionEntry) ? EFA_CREATE_CQ_WITH_SGID : 0;
    return lasting_.node.run(Call::written(IB_USER_VERBS_CMD_CREATE_CQ,
                                           ib_uverbs_create_cq{0, 0, ring_entries, 0, -1},
                                           efa_ibv_create_cq{0, completion_size_, 1, flags}));
  }

  Call make_qp(std::uint8_t type) {
    const ib_uverbs_ex_create_qp wanted{.pd_handle = lasting_.pd,
                                        .send_cq_handle = cq_.word(0),
                                        .recv_cq_handle = cq_.word(0),
                                        .max_send_wr = ring_entries,
                                        .qp_type = type};
    return lasting_.node.run(
        Call::written(Verb::extended | IB_USER_VERBS_EX_CMD_CREATE_QP, wanted,
                      efa_ibv_create_qp{0, ring_entries * sizeof(ReceiveBuffer), ring_entries * send_size_}));
  }

  void start() {
    sent_ = received_ = 0;
    for (const Call& move : moves_of(IBV_QPT_UD, qp_.word(0), 0)) lasting_.node.run(move);
  }

  void change_state(Input& input) {
    ib_uverbs_ex_modify_qp wanted{};
    wanted.base.qp_handle = qp_.word(0);
    wanted.base.attr_mask = IBV_QP_STATE;
    wanted.base.qp_state = input.take<std::uint8_t>() % IBV_QPS_UNKNOWN;
    Call move = Call::written(Verb::extended | IB_USER_VERBS_EX_CMD_MODIFY_QP, wanted);
    if (lasting_.node.attempt(move) == 0 && wanted.base.qp_state == IBV_QPS_RESET) start();
  }

  /// Near a region's start or its end.
  SendBuffer range(Input& input, std::uint32_t length) const {
    const auto choice = input.take<std::uint8_t>();
    const Memory& memory = choice % 8 == 6   ? lasting_.read_only
                           : choice % 8 == 7 ? lasting_.foreign
                                             : lasting_.open;
    return {length, memory.key,
            memory.start + ((choice & 8) != 0 ? memory.size - length : 0) + input.take<std::int8_t>()};
  }

  static std::uint32_t length(Input& input) {
    const auto choice = input.take<std::uint8_t>();
    return choice < 192 ? choice % 66 : input.take<std::uint32_t>() % (region_size + 2);
  }

  static void spoil(Input& input, std::byte* entry, std::size_t size) {
    for (unsigned count = input.take<std::uint8_t>() % 4; count != 0; --count) {
      std::byte& byte = entry[input.take<std::uint8_t>() % size];
      byte ^= input.take<std::byte>();
    }
  }

  void post_send(Input& input, bool rings) {
    const auto choice = input.take<std::uint8_t>();
    const bool is_rdma = choice % 4 % 3 != 0;
    const std::uint32_t size = length(input);
    SendHeader header{.id = sent_,
                      .control = SendHeader::is_header | SendHeader::is_first | SendHeader::is_last |
                                 SendHeader::wants_completion,
                      .destination = static_cast<std::uint16_t>(qp_.word(1)),
                      .length = 1,
                      .address_handle = lasting_.address};
    header.control |= choice % 4 % 3 | (choice & (SendHeader::has_immediate | SendHeader::is_inline));
    if ((choice & SendHeader::is_inline) != 0) {
      header.length = static_cast<std::uint16_t>(size);
    } else if (!is_rdma) {
      header.length += choice / 128;
    }
    const std::size_t place = std::size_t{sent_++ % ring_entries} * send_size_;
    sends_.put(place, header);
    sends_.put(place + sizeof header, std::array{range(input, size), range(input, size)});
    spoil(input, sends_.at(place), send_size_);
    if (rings) send_doorbell_.put(0, std::uint32_t{sent_});
  }

  void post_receive(Input& input, bool rings) {
    const unsigned count = input.take<std::uint8_t>() % 4 + 1;
    for (unsigned index = 0; index < count; ++index) {
      const SendBuffer buffer = range(input, length(input) + 64);
      const std::uint32_t flags =
          (index == 0 ? ReceiveBuffer::is_first : 0) | (index + 1 == count ? ReceiveBuffer::is_last : 0);
      const std::size_t place = received_ % ring_entries * sizeof(ReceiveBuffer);
      receives_.put(place, ReceiveBuffer{buffer.address, received_++,
                                         static_cast<std::uint16_t>(buffer.length), buffer.key | flags});
      spoil(input, receives_.at(place), sizeof(ReceiveBuffer));
    }
    if (rings) receive_doorbell_.put(0, std::uint32_t{received_});
  }

  Lasting& lasting_;
  std::uint32_t send_size_;
  std::uint32_t completion_size_;
  Call cq_;
  Call qp_;
  Page completions_{lasting_.node, driver_response<efa_ibv_create_cq_resp>(cq_).q_mmap_key};
  Page cq_doorbell_{lasting_.node, driver_response<efa_ibv_create_cq_resp>(cq_).db_mmap_key};
  Page sends_{lasting_.node, driver_response<efa_ibv_create_qp_resp>(qp_).llq_desc_mmap_key};
  Page send_doorbell_{lasting_.node, driver_response<efa_ibv_create_qp_resp>(qp_).sq_db_mmap_key};
  Page receives_{lasting_.node, driver_response<efa_ibv_create_qp_resp>(qp_).rq_mmap_key};
  Page receive_doorbell_{lasting_.node, driver_response<efa_ibv_create_qp_resp>(qp_).rq_db_mmap_key};
  std::uint16_t sent_ = 0;
  std::uint16_t received_ = 0;
};

/// A harness whose unspoilt entries failed would find nothing behind the first check.
Lasting& proven() {
  auto& lasting = *new Lasting;
  for (unsigned options = 0; options < 8; ++options) {
    Queues queues(lasting, options);
    constexpr std::array receive{std::byte{8}};
    for (Input input : {Input{receive}, Input{}}) queues.step(input);
    require(queues.has_succeeded(0) && queues.has_succeeded(1), "a good send arrives");
  }
  return lasting;
}

}  // namespace

VERBSMITH_FUZZ {
  static Lasting& lasting = proven();
  Queues queues(lasting, input.take<std::uint8_t>());
  for (unsigned steps = 0; steps < 100 && !input.rest.empty(); ++steps) queues.step(input);
  queues.check();
}

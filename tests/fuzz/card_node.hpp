// What the cards' harnesses share: they stand where libibverbs and a provider would, and need neither.
#pragma once

#include <fcntl.h>
#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <unistd.h>

#include <array>
#include <string>
#include <vector>

#include "card/uverbs/node.hpp"
#include "card/uverbs/verbs.hpp"
#include "fuzz/fuzz.hpp"
#include "soft/runtime/guards.hpp"
#include "soft/soft.hpp"

namespace verbsmith::fuzz {

inline std::uint64_t address_of(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }

inline ibv_gid own_gid() { return soft::Runtime::get().devices()[0].port(1).gids()[0].gid; }

/// One ioctl, with the memory that its attributes point to.
struct Call {
  struct Attribute {
    enum class Kind : std::uint8_t { input, output, handle };

    /// Past the end there are zeros.
    template <typename Value>
    [[nodiscard]] Value at(std::size_t offset) const {
      return Input{std::span(bytes).subspan(std::min(offset, bytes.size()))}.take<Value>();
    }
    /// As far as it has room.
    void set(std::size_t offset, const auto& value) {
      if (offset < bytes.size())
        std::memcpy(&bytes[offset], &value, std::min(sizeof value, bytes.size() - offset));
    }

    std::uint16_t id;
    Kind kind;
    std::vector<std::byte> bytes;
    std::uint64_t pointer = 0;  ///< if not 0, it stands for that of `bytes`
  };

  /// One of the commands that were once written.
  static Call written(std::uint32_t command, const auto& request) {
    return std::move(Call{UVERBS_OBJECT_DEVICE, UVERBS_METHOD_INVOKE_WRITE}
                         .in(UVERBS_ATTR_WRITE_CMD, command)
                         .in(UVERBS_ATTR_CORE_IN, request)
                         .out(UVERBS_ATTR_CORE_OUT, 64));
  }
  static Call written(std::uint32_t command, const auto& request, const auto& driver_request) {
    return std::move(
        written(command, request).in(UVERBS_ATTR_UHW_IN, driver_request).out(UVERBS_ATTR_UHW_OUT, 128));
  }

  Call& in(std::uint16_t id, const auto& value) { return add(id, Attribute::Kind::input, value); }
  Call& handle(std::uint16_t id, std::uint64_t value = 0) { return add(id, Attribute::Kind::handle, value); }
  Call& out(std::uint16_t id, std::size_t size) {
    attributes.push_back({id, Attribute::Kind::output, std::vector<std::byte>(size)});
    return *this;
  }

  [[nodiscard]] Attribute* find(std::uint16_t id) {
    const auto found = std::ranges::find(attributes, id, &Attribute::id);
    return found == attributes.end() ? nullptr : &*found;
  }
  /// A word of an output, or a new handle.
  [[nodiscard]] std::uint32_t word(std::size_t index, std::uint16_t id = UVERBS_ATTR_CORE_OUT) {
    return find(id) != nullptr ? find(id)->at<std::uint32_t>(index * sizeof(std::uint32_t)) : 0;
  }

  std::uint16_t object = 0;
  std::uint16_t method = 0;
  std::vector<Attribute> attributes{};
  std::int16_t length_error = 0;  ///< in its header

 private:
  Call& add(std::uint16_t id, Attribute::Kind kind, const auto& value) {
    const auto bytes = std::as_bytes(std::span(&value, 1));
    attributes.push_back({id, kind, {bytes.begin(), bytes.end()}});
    return *this;
  }
};

/// An opening of a card's node. A process has only one kind of card.
class Node {
 public:
  explicit Node(const char* card) {
    [[maybe_unused]] static const bool is_chosen =
        setenv("VERBSMITH_CARD", card, 1) == 0 &&
        setenv("VERBSMITH_FABRIC", ("fuzz-" + std::to_string(getpid())).c_str(), 1) == 0;
    descriptors_.push_back(card::open_node(0, O_CLOEXEC));
    require(descriptors_[0] >= 0, "the node opens");
  }
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  ~Node() {
    for (const int descriptor : descriptors_) {
      card::note_close(descriptor);
      close(descriptor);
    }
  }

  [[nodiscard]] int descriptor() const { return descriptors_[0]; }

  /// For a descriptor that a command has made.
  void close_at_end(int descriptor) { descriptors_.push_back(descriptor); }

  /// Returns the errno. The card copies through the kernel, past the sanitizer, so each output has a guard.
  int attempt(Call& call) const {
    using Kind = Call::Attribute::Kind;
    constexpr std::size_t header_words = offsetof(ib_uverbs_ioctl_hdr, attrs) / sizeof(std::uint64_t);
    constexpr std::uint64_t guard = 0x5aa55aa55aa55aa5;
    const std::size_t count = call.attributes.size();
    std::vector<std::uint64_t> words(header_words + 2 * count + 1, guard);
    auto& header = *reinterpret_cast<ib_uverbs_ioctl_hdr*>(words.data());
    header.length = (words.size() - 1) * sizeof words[0] + call.length_error;
    header.object_id = call.object;
    header.method_id = call.method;
    header.num_attrs = count;
    const std::span attributes(reinterpret_cast<ib_uverbs_attr*>(&words[header_words]), count);
    for (std::size_t index = 0; index < count; ++index) {
      Call::Attribute& from = call.attributes[index];
      const auto size = static_cast<std::uint16_t>(from.bytes.size());
      const bool is_inside = from.kind == Kind::handle || (from.kind == Kind::input && size <= sizeof guard);
      attributes[index] = {.attr_id = from.id, .len = from.kind == Kind::handle ? std::uint16_t{0} : size};
      attributes[index].data = from.at<std::uint64_t>(0);
      from.bytes.resize(size + sizeof guard);
      from.set(size, guard);
      if (!is_inside)
        attributes[index].data = from.pointer != 0 ? from.pointer : address_of(from.bytes.data());
    }
    const int error = card::serve_ioctl(descriptors_[0], address_of(words.data()));
    require(words.back() == guard, "a command stays within its header");
    for (std::size_t index = 0; index < count; ++index) {
      Call::Attribute& to = call.attributes[index];
      const std::size_t size = to.bytes.size() - sizeof guard;
      require(to.at<std::uint64_t>(size) == guard, "a command stays within its attributes");
      to.bytes.resize(size);
      if (to.kind == Kind::handle) to.set(0, attributes[index].data);
    }
    return error;
  }

  /// For a command that must succeed. Returns it with its outputs.
  Call run(Call call) const {  // NOLINT(modernize-use-nodiscard)
    if (attempt(call) != 0) require(false, soft::take_failure_detail().c_str());
    return call;
  }

 private:
  std::vector<int> descriptors_;
};

/// Calls `write`, which may change the queues, and has the card do all that it then can. The lock keeps the
/// card's own thread out, so that an input does the same each time.
inline void change_queues(auto write) {
  const soft::LockGuard guard;
  write();
  card::Watcher::get().look_at_all();
}

/// The moves of a QP from RESET to RTS, with the attributes that its type needs. IBV_QPT_DRIVER stands for a
/// DCI, or with `is_target` for a DCT.
inline std::vector<Call> moves_of(ibv_qp_type type, std::uint32_t handle, std::uint32_t peer,
                                  bool is_target = false) {
  constexpr int port = IBV_QP_PKEY_INDEX | IBV_QP_PORT;
  constexpr int path = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
  constexpr int responder = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
  constexpr int requester =
      IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
  std::vector<int> masks{port | IBV_QP_ACCESS_FLAGS, path | responder, requester};
  if (type == IBV_QPT_UC) masks = {masks[0], path, IBV_QP_SQ_PSN};
  if (type == IBV_QPT_UD) masks = {port | IBV_QP_QKEY, 0, IBV_QP_SQ_PSN};
  if (type == IBV_QPT_RAW_PACKET) masks = {IBV_QP_PORT, 0, 0};
  if (type == IBV_QPT_XRC_SEND) masks[1] = path;
  if (type == IBV_QPT_XRC_RECV) masks.pop_back();
  if (type == IBV_QPT_DRIVER && is_target)
    masks = {masks[0], IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_MIN_RNR_TIMER};
  if (type == IBV_QPT_DRIVER && !is_target) masks = {port, IBV_QP_PATH_MTU, requester};

  ib_uverbs_ex_modify_qp wanted{};
  wanted.base.dest = {.hop_limit = 1, .is_global = 1, .port_num = 1};
  std::ranges::copy(own_gid().raw, wanted.base.dest.dgid);
  wanted.base.qp_handle = handle;
  wanted.base.dest_qp_num = peer;
  wanted.base.qp_access_flags = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
  wanted.base.path_mtu = IBV_MTU_256;
  wanted.base.max_rd_atomic = wanted.base.max_dest_rd_atomic = 2;
  wanted.base.port_num = 1;
  std::vector<Call> moves;
  for (const int mask : masks) {
    ++wanted.base.qp_state;
    wanted.base.attr_mask = IBV_QP_STATE | mask;
    moves.push_back(Call::written(card::Verb::extended | IB_USER_VERBS_EX_CMD_MODIFY_QP, wanted));
  }
  return moves;
}

/// The command for a flow rule that takes every frame, or with `count` 1 those to the broadcast address.
struct FlowRequest {
  std::uint32_t comp_mask = 0, qp_handle = 0, type = IBV_FLOW_ATTR_SNIFFER;
  std::uint16_t size = 40, priority = 0;
  std::uint8_t count = 0, reserved[2]{}, port = 1;
  std::uint32_t flags = 0, spec_type = IBV_FLOW_SPEC_ETH, spec_size = 40;
  ib_uverbs_flow_eth_filter value{{255, 255, 255, 255, 255, 255}}, mask = value;
};

}  // namespace verbsmith::fuzz

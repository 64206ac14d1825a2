// Seeded random verbs, valid and invalid, must have the same results on the soft device and on rxe.
// What rxe is known to get wrong (docs/cpp.md) is left out of the sequences; all else is compared.
#include <filesystem>
#include <random>

#include "support/format.hpp"
#include "support/peers.hpp"

namespace verbsmith::test {
namespace {

using support::format;

/// Makes random calls, and writes down each with its result.
class Script {
 public:
  explicit Script(unsigned seed) : random_(seed) {}

  void register_memory() {
    const ProtectionDomain pd = Context::open().create_pd();
    for (int step = 0; step < 20; ++step) {
      const Access access{below(32)};
      note(format("register {}", to_string(access)),
           [&] { return std::to_string(pd.allocate(100, access).size()); });
    }
  }

  void change_states() {
    const QpType type = one_of({QpType::rc, QpType::uc, QpType::ud});
    const Side side({.qp = {.type = type}});
    ibv_qp_attr attributes{.path_mtu = IBV_MTU_1024,
                           .dest_qp_num = side.qp.number(),
                           .ah_attr = side.context.route_to(side.qp.address().gid),
                           .max_rd_atomic = 1,
                           .max_dest_rd_atomic = 1,
                           .port_num = 1};
    for (int step = 0; step < 40; ++step) {
      const QpState from = side.qp.state();
      const bool onward = from < QpState::rts && below(3) != 0;
      const QpState to =
          onward ? QpState{to_native(from) + 1}
                 : one_of({QpState::reset, QpState::init, QpState::rtr, QpState::rts, QpState::error});
      int mask = required_attributes(type, from, to) | IBV_QP_STATE;
      if (below(2) == 0) {
        mask ^= one_of({IBV_QP_ACCESS_FLAGS, IBV_QP_PKEY_INDEX, IBV_QP_PORT, IBV_QP_QKEY, IBV_QP_AV,
                        IBV_QP_PATH_MTU, IBV_QP_TIMEOUT, IBV_QP_RETRY_CNT, IBV_QP_RNR_RETRY, IBV_QP_RQ_PSN,
                        IBV_QP_MAX_QP_RD_ATOMIC, IBV_QP_MIN_RNR_TIMER, IBV_QP_SQ_PSN,
                        IBV_QP_MAX_DEST_RD_ATOMIC, IBV_QP_DEST_QPN});
      }
      attributes.qp_state = static_cast<ibv_qp_state>(to);
      note(format("{}: {} to {} with {:#x}", to_string(type), to_string(from), to_string(to), mask), [&] {
        side.qp.modify(attributes, mask);
        return to_string(side.qp.state());
      });
    }
  }

  /// Until a request fails, after which the next must be flushed.
  void transfer() {
    const Access access =
        below(4) != 0 ? full_access : Access::local_write | (Access{below(16)} & full_access);
    const SideOptions client_options = {
        .connect = {.mtu = Mtu::bytes_1024, .rnr_retry = 1, .min_rnr_timer = 1}};
    const Pair pair(client_options, {.access = access});
    fill(pair.client.memory.bytes(), below(100));
    fill(pair.server.memory.bytes(), below(100));
    for (int step = 0; step < 30; ++step) {
      if (!one_request(pair)) break;
    }
    one_request(pair);
    note("state", [&] { return to_string(pair.client.qp.state()); });
  }

  std::vector<std::string> lines;

 private:
  bool one_request(const Pair& pair) {
    using enum Opcode;
    const auto& [client, server] = pair;
    const Opcode opcode =
        one_of({send, send_with_immediate, write, write_with_immediate, read, fetch_add, compare_swap});
    const bool atomic = opcode == fetch_add || opcode == compare_swap;
    const std::uint32_t size = atomic ? 8 : 1 + below(one_of({8, 1100, 4000}));
    const std::uint32_t cut = atomic ? size : below(size + 1);
    const std::uint32_t offset = 8 * below(500);
    std::vector<Slice> local = {client.memory.slice(below(2000), cut)};
    if (cut < size) local.push_back(client.memory.slice(4096, size - cut));
    if (cut == 0) local.erase(local.begin());

    const std::string_view flaw = below(12) != 0 ? "" : one_of({"key", "range", "no receive"});
    RemoteSlice remote = client.remote.slice(offset);
    if (flaw == "key") remote.rkey ^= 0x55;
    if (flaw == "range") remote.address += remote.size - (atomic ? 0 : size - 1);
    const bool immediate = opcode == send_with_immediate || opcode == write_with_immediate;
    const bool receives =
        (immediate || opcode == send) && flaw != "no receive" && client.qp.state() == QpState::rts;
    if (receives) server.qp.post_recv(server.memory.slice(offset));

    const SendOptions options = {.immediate = immediate ? std::optional(below(1000)) : std::nullopt};
    switch (opcode) {
      case send:
      case send_with_immediate: client.qp.post_send(local, options); break;
      case read: client.qp.post_read(local, remote); break;
      case fetch_add: client.qp.post_fetch_add(local[0], remote, below(1000)); break;
      case compare_swap:
        client.qp.post_compare_swap(local[0], remote, word_at(server.memory, offset) + below(2), 7);
        break;
      default: client.qp.post_write(local, remote, options);
    }

    const Completion sent = client.next_send();
    note(format("{} of {} bytes at {}, flaw '{}'", to_string(opcode), size, offset, flaw), [&] {
      if (!sent.ok()) return to_string(sent.status());
      std::string result = to_string(sent.opcode());
      if (receives) {
        const Completion received = server.received();
        result += format(", {} of {} with {}", to_string(received.opcode()), received.byte_len(),
                         received.immediate().value_or(0));
      }
      return format("{}, memory {:x} and {:x}", result, digest(client.memory), digest(server.memory));
    });
    return sent.ok();
  }

  template <typename Call>
  void note(const std::string& what, Call call) {
    try {
      lines.push_back(what + " -> " + call());
    } catch (const Error& error) {
      lines.push_back(format("{} -> errno {}", what, error.code().value()));
    }
  }

  static std::size_t digest(const MemoryRegion& region) {
    return std::hash<std::string_view>()(
        {reinterpret_cast<const char*>(region.bytes().data()), region.size()});
  }
  std::uint32_t below(std::uint32_t limit) { return random_() % limit; }
  template <typename Value>
  Value one_of(std::initializer_list<Value> values) {
    return values.begin()[below(values.size())];
  }

  std::mt19937 random_;
};

using Text = std::array<char, 160>;

/// Plays every seed's script on a driver, and hands its lines over; an empty one ends a script.
Half player(const char* driver, unsigned seeds, void (Script::*part)()) {
  return [=](const Line& line) {
    setenv("VERBSMITH_DRIVER", driver, 1);
    for (unsigned seed = 0; seed < seeds; ++seed) {
      Script script(seed);
      (script.*part)();
      script.lines.emplace_back();
      for (const std::string& entry : script.lines) {
        Text text{};
        entry.copy(text.data(), text.size() - 1);
        line.exchange(text);
      }
    }
  };
}

std::vector<std::string> next_script(const Peer& peer) {
  std::vector<std::string> lines;
  while (!lines.emplace_back(peer.line().exchange(Text{}).data()).empty()) {
  }
  return lines;
}

void compare(void (Script::*part)()) {
  if (!std::filesystem::exists("/sys/class/infiniband/rxe0"))
    GTEST_SKIP() << "there is no rxe0 to compare with";
  const char* stress = std::getenv("VERBSMITH_STRESS");
  const unsigned seeds = stress != nullptr && stress == std::string_view("full") ? 500 : 12;
  const Peer soft(Placement::processes, player("soft", seeds, part));
  const Peer rxe(Placement::processes, player("system", seeds, part));
  for (unsigned seed = 0; seed < seeds; ++seed) {
    const std::vector<std::string> ours = next_script(soft);
    const std::vector<std::string> theirs = next_script(rxe);
    ASSERT_GT(ours.size(), 1U);
    const auto [our_line, their_line] = std::ranges::mismatch(ours, theirs);
    if (our_line == ours.end()) continue;
    ADD_FAILURE() << "seed " << seed << "\nsoft: " << *our_line << "\nrxe:  " << *their_line;
  }
}

TEST(SoftBesideRxe, Registration) { compare(&Script::register_memory); }

TEST(SoftBesideRxe, ChangesOfState) { compare(&Script::change_states); }

TEST(SoftBesideRxe, Transfers) { compare(&Script::transfer); }

}  // namespace
}  // namespace verbsmith::test

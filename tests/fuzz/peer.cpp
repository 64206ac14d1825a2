// What a peer can put in a link's ring, read by a real link and handed to real QPs of every kind.
#include <sys/mman.h>

#include <vector>

#include "fuzz/fuzz.hpp"
#include "soft/fabric/shm/directory.hpp"
#include "soft/runtime/guards.hpp"
#include "verbsmith/verbsmith.hpp"

namespace {

namespace vs = verbsmith;
using namespace verbsmith::soft;
using verbsmith::fuzz::Input;
using verbsmith::fuzz::require;

constexpr std::size_t region_size = 2 * max_fragment + 100;
constexpr std::uint32_t peer_slot = 0;  // No process has it, so nothing is ever sent to a real one.
constexpr vs::Access all_rights =
    vs::Access::local_write | vs::Access::remote_write | vs::Access::remote_read | vs::Access::remote_atomic;

/// The memory is the heap's, so that AddressSanitizer sees an access beyond a region.
struct Memory {
  Memory(const vs::ProtectionDomain& pd, std::size_t size, vs::Access access)
      : bytes(size), region(pd.register_memory(bytes, access)) {}

  std::vector<std::byte> bytes;
  vs::MemoryRegion region;
};

vs::ProtectionDomain open_domain() {
  setenv("VERBSMITH_DRIVER", "soft", 1);
  setenv("VERBSMITH_FABRIC", ("fuzz-" + std::to_string(getpid())).c_str(), 1);
  return vs::Context::open().create_pd();
}

struct Lasting {
  Lasting() { bystander.connect(bystander.address()); }

  vs::ProtectionDomain pd = open_domain();
  /// On a file, so that the peer can speak of its receive QP.
  vs::XrcDomain xrc = pd.context().open_xrc_domain(memfd_create("domain", 0));
  Memory open{pd, region_size, all_rights};
  Memory read_only{pd, 64, vs::Access::remote_read};
  vs::QueuePair bystander = pd.create_qp({});
  /// Stays in RESET, where it ignores what the victims send.
  vs::QueuePair listener = pd.create_qp({});
  vs::QpAddress silent = listener.address();
};

/// QPs with receives posted and requests under way.
class Victims {
 public:
  explicit Victims(const Lasting& lasting) : lasting_(lasting) {
    const vs::Slice small = lasting.open.region.slice(0, 100);
    const vs::Slice large = lasting.open.region.slice();
    const vs::RemoteSlice remote = lasting.open.region.remote();
    for (const vs::SharedReceiveQueue& srq : {xrc_srq_, tag_srq_}) srq.post_recv(large);
    tag_srq_.add_tag(small, {});
    for (const vs::QpType type : {vs::QpType::rc, vs::QpType::uc, vs::QpType::ud, vs::QpType::raw_packet}) {
      add(lasting.pd.create_qp({.type = type, .send_cq = cq_, .recv_cq = cq_, .capacity = {8, 8, 1, 2}}));
      qps_.back().post_recv({small.slice(0, 10), small.slice(10)});
      qps_.back().post_recv(large);
    }
    add(lasting.xrc.create_qp());
    add(lasting.pd.create_qp({.send_cq = cq_, .recv_cq = cq_, .srq = tag_srq_, .capacity = {8}}));
    qps_[0].post_send(small);
    qps_[0].post_read(small, remote);
    qps_[0].post_fetch_add(small.slice(0, 8), remote, 1);
    qps_[0].post_read(large, remote);
  }

  /// Turns small numbers into the QP numbers, keys, addresses and PSNs that a peer would know.
  void aim(Header& header) const {
    const std::size_t index = header.destination % qps_.size();
    header.destination = qps_[index].number();
    if (!is_request(header.type)) header.psn += first_psns_[index];
    if (header.srq == 0) header.srq = xrc_number_;
    if (is_request(header.type) && header.key < 2 && header.service != Service::datagram) {
      const vs::MemoryRegion& region = header.key == 0 ? lasting_.open.region : lasting_.read_only.region;
      header.key = region.rkey();
      header.address += region.iova();
    }
  }

 private:
  void add(const vs::QueuePair& qp) {
    if (qp.type() == vs::QpType::ud || qp.type() == vs::QpType::raw_packet) {
      qp.activate({.qkey = 0});
    } else {
      qp.connect({.gid = lasting_.silent.gid, .qp_num = lasting_.silent.qp_num},
                 {.mtu = vs::Mtu::bytes_256, .timeout = 0});
    }
    first_psns_.push_back(qp.query().attributes.sq_psn);
    qps_.push_back(qp);
  }

  const Lasting& lasting_;
  vs::CompletionQueue cq_ = lasting_.pd.context().create_cq({.entries = 63, .own_channel = false});
  vs::SharedReceiveQueue xrc_srq_ =
      lasting_.pd.create_srq({.max_wr = 2, .xrc_domain = lasting_.xrc, .cq = cq_});
  vs::SharedReceiveQueue tag_srq_ = lasting_.pd.create_srq({.max_wr = 2, .cq = cq_, .max_tags = 2});
  std::uint32_t xrc_number_ = xrc_srq_.number();  ///< asking takes the lock that `aim` runs under
  std::vector<vs::QueuePair> qps_;
  std::vector<std::uint32_t> first_psns_;
};

/// Has it name the victims' receive QP, or a neighbour in the same domain.
void aim_notice(Engine& engine, std::byte* bytes) {
  SharedQpNotice notice;
  std::memcpy(&notice, bytes, sizeof notice);
  const SharedQpNotice real = engine.shared_qps().own_holds().at(0);
  notice.domain = real.domain;
  notice.number = real.number + notice.number % 2;
  std::memcpy(bytes, &notice, sizeof notice);
}

void read_from_peer(Input& input, const Victims& victims) {
  auto* rings = static_cast<RingMemory*>(
      mmap(nullptr, 2 * sizeof(RingMemory), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  require(rings != MAP_FAILED, "there is memory for the rings");
  RingWriter peer(rings[0]);
  const LockGuard guard;
  Link link({Descriptor(), Link::Rings(rings), false, 1, peer_slot});
  Subscriptions subscriptions;
  Directory directory(subscriptions, guard.engine().shared_qps());
  while (!input.rest.empty()) {
    auto header = input.take<Header>();
    victims.aim(header);
    const std::uint32_t room = std::min(ring_room(header), max_fragment);
    if (!peer.has_room(room)) break;
    const auto piggybacked_ack = input.take<std::uint32_t>();
    std::ranges::copy(input.take_bytes(std::min<std::size_t>(room, input.take<std::uint8_t>())),
                      peer.payload(room));
    if (header.type == Directory::shared_qp && room == sizeof(SharedQpNotice))
      aim_notice(guard.engine(), peer.payload(room));
    peer.commit(header, piggybacked_ack);
    link.read(1, [&](const Packet& packet) {
      Directory::handles(packet.header.type) ? directory.receive(link, packet)
                                             : guard.engine().receive(packet);
    });
    guard.engine().scheduler().settle();
  }
  directory.forget(link);
}

}  // namespace

VERBSMITH_FUZZ {
  static const Lasting lasting;
  const Victims victims(lasting);
  read_from_peer(input, victims);

  require(std::ranges::count(lasting.read_only.bytes, std::byte{}) == std::ssize(lasting.read_only.bytes),
          "a peer cannot change memory that it may only read");
  lasting.bystander.post_recv({});
  lasting.bystander.post_send({});
  for (const vs::CompletionQueue& cq : {lasting.bystander.recv_cq(), lasting.bystander.send_cq()}) {
    const auto completion = cq.poll_one();
    require(completion && completion->ok(), "other connections keep working");
  }
}

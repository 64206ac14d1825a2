// Traffic for test_capture.py to judge: `capture_scenes SCENE` plays one, and prints the numbers that it
// used.
#include <cstdio>
#include <map>

#include "ethernet/raw_port.hpp"
#include "support/peers.hpp"

namespace verbsmith::test {
namespace {

constexpr std::uint32_t immediate = 0x01020304;

void print(const char* name, std::uint64_t value) {
  std::printf("%s %s\n", name, std::to_string(value).c_str());
}

struct End {
  explicit End(QpType type = QpType::rc) : qp(pd.create_qp({.type = type})) {
    for (std::size_t index = 0; index < 100; ++index)
      memory.bytes()[index] = static_cast<std::byte>(index + 1);
  }

  /// With no timeout, a slow machine adds no retry to the traffic.
  void connect(const QpAddress& peer) const {
    qp.connect(peer, {.source = source, .mtu = Mtu::bytes_1024, .timeout = 0});
  }
  void finish() const { qp.send_cq().wait(patience).check(); }
  [[nodiscard]] Slice first(std::size_t size) const { return memory.slice(0, size); }

  ProtectionDomain pd = Context::open().create_pd();
  MemoryRegion memory = pd.allocate(1 << 17, full_access);
  QueuePair qp;
  Source source{.gid_index = 1};
};

RemoteSlice meet(const End& requester, const QpAddress& responder, const RemoteSlice& remote) {
  print("requester", requester.qp.number());
  print("responder", responder.qp_num);
  print("psn", requester.qp.address().psn);
  print("rkey", remote.rkey);
  print("address", remote.address);
  requester.connect(responder);
  return remote;
}

RemoteSlice meet(const End& requester, const End& responder) {
  responder.connect(requester.qp.address(requester.source));
  return meet(requester, responder.qp.address(responder.source), responder.memory.remote().slice(1024));
}

void messages(Placement placement, std::uint8_t gid_index) {
  const Peer peer(placement, [&](const Line& line) {
    End responder;
    responder.source.gid_index = gid_index;
    responder.connect(line.exchange(responder.qp.address(responder.source)));
    for (int count = 0; count < 5; ++count) responder.qp.post_recv(responder.memory.slice());
    line.exchange(responder.memory.remote());
    line.meet();
  });
  End end;
  end.source.gid_index = gid_index;
  const QpAddress responder = peer.line().exchange(end.qp.address(end.source));
  const RemoteSlice remote = meet(end, responder, peer.line().exchange(RemoteSlice{}));
  const SendOptions plain;
  const SendOptions marked{.immediate = immediate};
  const SendOptions urgent{.flags = SendFlags::signaled | SendFlags::solicited, .immediate = immediate};
  for (const auto& [size, options] : {std::pair(61, plain), {0, marked}, {100 * 1024, urgent}}) {
    end.qp.post_send(end.first(size), options);
    end.finish();
  }
  for (const auto& [size, options] : {std::pair(0, plain), {64, marked}, {2049, plain}, {2048, marked}}) {
    end.qp.post_write(end.first(size), remote, options);
    end.finish();
  }
  peer.line().meet();
}

void reads() {
  const End end;
  const End responder;
  const RemoteSlice remote = meet(end, responder);
  end.qp.post_read(end.first(64), remote);
  end.qp.post_read(end.first(3000), remote);
  end.qp.post_fetch_add(end.first(8), remote, 5);
  end.qp.post_compare_swap(end.first(8), remote, 5, 9);
  for (int count = 0; count < 4; ++count) end.finish();
}

void invalidation_and_atomic_write() {
  End end;
  end.qp = end.pd.create_qp({.operations = Operations::atomic_write});
  const End responder;
  const RemoteSlice remote = meet(end, responder);
  const MemoryRegion target = responder.pd.allocate(64, Access::local_write | Access::window_bind);
  for (const std::size_t size : {64, 1025}) {
    const MemoryWindow window = responder.pd.create_window(WindowType::type_2);
    const std::uint32_t key = responder.qp.post_bind(window, {target, 0, 64, Access::remote_read}).rkey;
    responder.finish();
    responder.qp.post_recv(responder.memory.slice());
    end.qp.post_send_with_invalidate(end.first(size), key);
    end.finish();
    print(size == 64 ? "first_key" : "second_key", key);
  }
  const std::uint64_t value = htobe64(0x0102030405060708);
  auto batch = end.qp.batch();
  batch.atomic_write(value, remote).signaled();
  batch.submit();
  end.finish();
}

void refusals() {
  const End end;
  const End responder;
  RemoteSlice remote = meet(end, responder);
  end.qp.post_send(end.first(64));
  responder.qp.post_recv(responder.first(64));
  end.finish();
  ++remote.rkey;
  end.qp.post_write(end.first(64), remote);
  static_cast<void>(end.qp.send_cq().wait(patience));
}

void uc_and_xrc() {
  const End uc(QpType::uc);
  uc.connect(uc.qp.address(uc.source));
  uc.qp.post_send(uc.first(2000));
  uc.finish();

  const End sender(QpType::xrc_send);
  const XrcDomain domain = sender.pd.context().open_xrc_domain();
  const QueuePair target = domain.create_qp();
  const SharedReceiveQueue srq =
      sender.pd.create_srq({.xrc_domain = domain, .cq = sender.pd.context().create_cq()});
  sender.connect(target.address(sender.source));
  target.connect(sender.qp.address(sender.source), {.source = sender.source, .mtu = Mtu::bytes_1024});
  srq.post_recv(sender.memory.slice(1024));
  sender.qp.post_send(sender.first(64), {.remote_srq = srq.number()});
  sender.finish();
  print("srq", srq.number());
}

/// The group and the frames go out twice: to nobody, then to two receivers.
void connectionless() {
  const End sender(QpType::ud);
  const End receiver(QpType::ud);
  sender.qp.activate();
  receiver.qp.activate();
  print("sender", sender.qp.number());
  print("receiver", receiver.qp.number());
  const auto send_to = [&](const QpAddress& address, const SendOptions& options) {
    const AddressHandle route = sender.pd.create_address_handle(address, sender.source);
    sender.qp.post_send_to(sender.first(64), {route.native(), address.qp_num, default_qkey}, options);
    sender.finish();
  };
  const QpAddress group{.gid = Gid::parse("239.1.2.3"), .qp_num = multicast_qp_num};
  send_to(receiver.qp.address(receiver.source), {.immediate = immediate});
  send_to(group, {});
  for (const End* member : {&sender, &receiver}) member->qp.attach_multicast(group.gid);
  send_to(group, {});

  const frames::RawPort port;
  const auto send_frames = [&](std::uint32_t sequence) {
    const MemoryRegion payload = port.pd.allocate(1500);
    const frames::Bytes header = frames::frame({.sequence = sequence});
    port.qp.post_tso(payload.slice(), {header, 1000},
                     {.flags = SendFlags::signaled | SendFlags::ip_checksum});
    port.qp.send_cq().wait(patience).check();
  };
  send_frames(0);
  const frames::RawPort first({.type = FlowType::sniffer});
  const frames::RawPort second({.type = FlowType::sniffer});
  send_frames(1500);
}

void play(const std::string& scene) {
  const std::map<std::string, void (*)()> scenes = {
      {"rc", [] { messages(Placement::threads, 1); }},
      {"rc-two-processes", [] { messages(Placement::processes, 1); }},
      {"rc-ipv6", [] { messages(Placement::threads, 2); }},
      {"reads", reads},
      {"invalidation-atomic-write", invalidation_and_atomic_write},
      {"refusals", refusals},
      {"uc-xrc", uc_and_xrc},
      {"connectionless", connectionless}};
  scenes.at(scene)();
}

}  // namespace
}  // namespace verbsmith::test

int main(int argc, char** argv) {
  try {
    verbsmith::test::play(argc == 2 ? argv[1] : "");
    return EXIT_SUCCESS;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return EXIT_FAILURE;
  }
}

// What librdmacm does with a device that has gone, and what a card with ECE or an old librdmacm answers.
#include <map>
#include <mutex>
#include <set>

#include "altered_driver/altered.hpp"
#include "driver/tables.hpp"

namespace verbsmith::test {
namespace {

/// librdmacm closes the context of a removed device unless an id, or one of these lists, has it.
class Replug : public Altered {
 protected:
  void SetUp() override {
    Altered::SetUp();
    table().cm.get_devices = [](int* count) { return *lists.insert(soft.cm.get_devices(count)).first; };
    table().cm.free_devices = [](ibv_context** list) {
      lists.erase(list);
      soft.cm.free_devices(list);
    };
  }

  static bool is_held(const ibv_context* context) {
    for (ibv_context** list : lists) {
      for (; *list != nullptr; ++list) {
        if (*list == context) return true;
      }
    }
    return false;
  }

  static CmId bound() {
    CmId id = CmId::create();
    id.bind(own_address());
    return id;
  }

  static void replug() { const Faults removal("remove-device"); }

  static inline std::set<ibv_context**> lists;
};

TEST_F(Replug, AContextStaysOpenForWhatOutlivesItsIdAndNoLonger) {
  replug();
  CmId id = bound();
  const ibv_context* old = id.native()->verbs;
  MemoryRegion region = id.pd().allocate(64);
  QueuePair qp = id.create_qp();
  id.close();

  replug();
  const CmId next = bound();
  EXPECT_NE(next.context().native(), old);
  EXPECT_EQ(next.pd().allocate(64).size(), 64U);
  EXPECT_TRUE(is_held(old));
  region = {};
  EXPECT_TRUE(is_held(old));
  qp = {};
  EXPECT_FALSE(is_held(old));
  EXPECT_TRUE(is_held(next.native()->verbs));
}

TEST_F(Replug, AWildcardListenerHoldsTheDeviceOfItsFirstRequest) {
  replug();
  const Listener listener = Listener::bind("0.0.0.0", 0);
  const ibv_context* old = connect_to(listener).server.id().native()->verbs;
  replug();
  const Ends ends = connect_to(listener);
  expect_delivery(ends.client.qp(), ends.server.qp());
  EXPECT_EQ(listener.id().context().native(), old);
  EXPECT_TRUE(is_held(old));
}

TEST_F(Replug, AnIdWhoseDeviceWentBeforeItsFirstUseSaysSo) {
  replug();
  const CmId id = bound();
  replug();
  EXPECT_ERROR(id.pd(), ENODEV, "removed");
}

/// A card that can do the options 0b0111, and of which a QP has those that it was last set to.
class Ece : public Altered {
 protected:
  static constexpr std::uint32_t vendor = 0x15b3;
  static constexpr std::uint32_t abilities = 0b0111;

  void SetUp() override {
    Altered::SetUp();
    options.clear();
    table().verbs.query_ece = [](ibv_qp* qp, ibv_ece* ece) {
      const std::lock_guard lock(mutex);
      *ece = {.vendor_id = vendor, .options = options.try_emplace(qp, abilities).first->second};
      return 0;
    };
    table().verbs.set_ece = [](ibv_qp* qp, ibv_ece* ece) {
      const std::lock_guard lock(mutex);
      options[qp] = ece->options &= abilities;
      return ece->vendor_id == vendor && qp->state == IBV_QPS_RESET ? 0 : EINVAL;
    };
  }

  /// The options of the server's QP, and those that it answers with, for a client that manages its own QP.
  static std::pair<std::uint32_t, std::uint32_t> answer_to(ibv_ece offer) {
    const Listener listener = Listener::bind(own_host(), 0);
    const CmChannel channel = CmChannel::create();
    const CmId client = channel.create_id();
    client.resolve_address(listener.address());
    channel.wait(patience).check();
    client.resolve_route();
    channel.wait(patience).check();
    client.set_local_ece(offer);
    client.connect({.qp_num = 1});
    const Connection server = listener.next_request(patience);
    const auto accepting = in_thread([&] { server.establish({}, patience); });
    EXPECT_EQ(channel.wait(patience).type, CmEventType::connect_response);
    client.establish();
    return {server.qp().query_ece().options, client.remote_ece().options};
  }

  static inline std::mutex mutex;
  static inline std::map<const ibv_qp*, std::uint32_t> options;
};

TEST_F(Ece, ARequestCarriesTheOptionsOfItsQp) {
  const CmId listener = CmId::create();
  listener.bind(own_address());
  listener.listen();
  const Connection client = Connection::prepare(listener.local_address(), {}, patience);
  const auto connecting = in_thread([&] { EXPECT_ERROR(client.establish({}, patience), ECONNREFUSED); });
  const CmId request = listener.next_request(patience);
  EXPECT_THAT(request.remote_ece(), testing::FieldsAre(vendor, abilities, 0));
  request.reject();
}

TEST_F(Ece, AnAcceptanceHasWhatBothSidesCanDo) {
  EXPECT_THAT(answer_to({.vendor_id = vendor, .options = 0b1101}), testing::Pair(0b0101, 0b0101));
  EXPECT_THAT(answer_to({.vendor_id = vendor + 1, .options = 0b1101}), testing::Pair(0, 0));
}

using OldLibrary = Altered;

TEST_F(OldLibrary, ConnectsAndNamesTheCallsThatItLacks) {
  const driver::Driver lacking = driver::refusing_driver("soft");
  table().cm.resolve_addrinfo = lacking.cm.resolve_addrinfo;
  table().cm.query_addrinfo = lacking.cm.query_addrinfo;
  table().cm.get_remote_ece = lacking.cm.get_remote_ece;
  table().cm.set_local_ece = lacking.cm.set_local_ece;
  table().take_failure_detail = lacking.take_failure_detail;
  EXPECT_ERROR(CmId::create().resolve_addrinfo("127.0.0.1", "1"), EOPNOTSUPP, "rdma_resolve_addrinfo");
  EXPECT_ERROR(CmId::create().query_addrinfo(), EOPNOTSUPP, "rdma_query_addrinfo");
  const Ends ends = connected_pair();
  expect_delivery(ends.client.qp(), ends.server.qp());
}

}  // namespace
}  // namespace verbsmith::test

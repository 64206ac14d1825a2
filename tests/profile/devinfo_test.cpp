// The output of `ibv_devinfo` as a profile. The card of stored/devinfo-roce.txt is made up.
#include <gmock/gmock.h>

#include "soft/profile/profile.hpp"
#include "soft/refusal.hpp"
#include "verbsmith/newer_verbs.hpp"

namespace verbsmith::soft {
namespace {

using testing::ElementsAre;
using testing::FieldsAre;
using testing::HasSubstr;

std::string posted() { return profile_bytes(STORED_PROFILES "/devinfo-roce.txt"); }

DeviceProfile card(const std::string& text) { return parse_profile(text, "card.txt").at(0); }

std::string as_json(const std::string& text) {
  std::vector<std::string> notes;
  return profile_as_json(text, "card.txt", notes);
}

std::vector<std::string> notes_on(const std::string& text) {
  std::vector<std::string> notes;
  profile_as_json(text, "card.txt", notes);
  return notes;
}

std::string complaint_about(const std::string& text) {
  try {
    parse_profile(text, "card.txt");
  } catch (const Refusal& refusal) {
    return refusal.detail;
  }
  return "accepted";
}

std::string replaced(std::string text, std::string_view from, std::string_view to) {
  for (std::size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size())
    text.replace(at, from.size(), to);
  return text;
}

TEST(Devinfo, LinesThatOnlyLookLikeItsOwnDoNoHarm) {
  const std::string text = posted();
  for (const std::string& noisy : {"I use hca_id: lab_0 on both nodes.\n" + text,
                                   "$ ibv_devinfo -v | grep -A200 'hca_id:.*lab'\n" + text,
                                   text + "\nThe log:\nport: 18\n", text + text.substr(text.find("GID["))}) {
    EXPECT_EQ(as_json(noisy), as_json(text));
  }
}

TEST(Devinfo, ValuesThatSayNothingAreLeftOut) {
  const std::string start = "hca_id: old_0\nmax_ah: 0\nphys_port_cnt: 255\nport: 1\nport_lid: xx\n";
  const DeviceProfile found = card(start + "GID[0]: 2001:db8:xxxx::1, RoCE v2\n");
  EXPECT_EQ(found.attributes.orig_attr.max_ah, default_profile().attributes.orig_attr.max_ah);
  EXPECT_EQ(found.ports.size(), 8U);
  EXPECT_THAT(as_json(start + "GID[0]: 2001:db8:xxxx::1\n"), HasSubstr("2001:db8::1"));
}

TEST(Devinfo, SaysWhatACutHasLost) {
  const auto notes_before = [](const char* label) {
    return notes_on(posted().substr(0, posted().find(label)));
  };
  EXPECT_THAT(notes_before("max_sge:"), testing::Contains(HasSubstr("limits of lab_0 are cut short")));
  EXPECT_THAT(notes_before("sm_lid:"), testing::Contains(HasSubstr("no link layer")));
  EXPECT_THAT(notes_before("GID["), testing::Contains(HasSubstr("no GID")));
  EXPECT_THAT(notes_on(R"({"devices": [{"ports": [{"state": "DOWN"}]}]})"),
              ElementsAre(HasSubstr("no version")));
}

TEST(Devinfo, GivesTheCardsLimitsAndFeatures) {
  for (const DeviceProfile& found : {card(posted()), card(as_json(posted()))}) {
    const ibv_device_attr_ex& features = found.attributes;
    EXPECT_EQ(found.name, "lab_0");
    EXPECT_EQ(found.completion_vectors, 17U);
    EXPECT_STREQ(features.orig_attr.fw_ver, "7.1.20");
    EXPECT_EQ(features.orig_attr.max_sge, 12) << "tag matching has a max_sge too";
    EXPECT_EQ(features.orig_attr.atomic_cap, IBV_ATOMIC_HCA);
    EXPECT_EQ(features.device_cap_flags_ex, 0x24101000U);
    EXPECT_EQ(features.odp_caps.general_caps, IBV_ODP_SUPPORT);
    EXPECT_THAT(features.odp_caps.per_transport_caps,
                FieldsAre(IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_SRQ_RECV, 0, 0));
    EXPECT_EQ(features.raw_packet_caps, IBV_RAW_PACKET_CAP_IP_CSUM);
    EXPECT_THAT(features.tso_caps, FieldsAre(65536, 1U << IBV_QPT_RAW_PACKET));
    EXPECT_THAT(features.packet_pacing_caps, FieldsAre(500, 25'000'000, 1U << IBV_QPT_RAW_PACKET));
    EXPECT_THAT(features.tm_caps, FieldsAre(48, 31, IBV_TM_CAP_RC, 200, 1));
    EXPECT_THAT(features.cq_mod_caps, FieldsAre(255, 100));
    EXPECT_EQ(features.max_dm_size, 4096U);
    EXPECT_EQ(features.rss_caps.supported_qpts, 0U) << "what is not shown is absent";
  }
  EXPECT_THAT(notes_on(posted()), ElementsAre());
}

TEST(Devinfo, GivesThePortsAndTheShapeOfTheirGidTables) {
  using enum GidKind;
  const DeviceProfile found = card(posted());
  ASSERT_EQ(found.ports.size(), 2U);
  EXPECT_EQ(found.ports[0].state, IBV_PORT_DOWN);
  EXPECT_EQ(found.ports[0].phys_state, 3);
  EXPECT_EQ(found.ports[1].active_mtu, IBV_MTU_1024);
  EXPECT_EQ(found.ports[1].active_speed, 32);
  EXPECT_EQ(found.ports[1].gid_tbl_len, 128);
  const GidShape shape{{0, IBV_GID_TYPE_ROCE_V1, link_local, 0},
                       {1, IBV_GID_TYPE_ROCE_V2, link_local, 0},
                       {4, IBV_GID_TYPE_ROCE_V1, ipv4, 0},
                       {5, IBV_GID_TYPE_ROCE_V2, ipv4, 0},
                       {70, IBV_GID_TYPE_ROCE_V2, ipv6, 0}};
  EXPECT_EQ(found.gid_shapes.at(1), shape);

  const std::string untyped = replaced(replaced(posted(), ", RoCE v1", ""), "1, RoCE v2", "1");
  EXPECT_EQ(card(untyped).gid_shapes.at(1), shape);
  const std::string blacked_out =
      replaced(replaced(posted(), "cb00:7107", "xxxx:xxxx"), "203.0.113.7", "x.x.x.x");
  EXPECT_EQ(card(blacked_out).gid_shapes.at(1), shape);
}

TEST(Devinfo, ReadsTheSameHoweverItWasPosted) {
  const std::string text = posted();
  const std::string forms[] = {
      replaced(text, "\t", "        "),
      replaced(text, "\t", ""),
      replaced(text, "\t", "\u00a0 "),
      replaced(text, "\n", "\r\n"),
      replaced(text, "\n", "\r"),
      replaced(text, "\n", "  \n\n"),
      replaced(text, "\n", "\n> "),
      replaced(text, "\n", "\nnode17: "),
      replaced(text, "hca_id", "\x1b[01;31m\x1b[Khca_id\x1b[m"),
      replaced(text, "(4)", "(4)   <-- looks fine"),
      text.substr(0, text.size() - 2),
      "\xef\xbb\xbf[root@lab ~]# ibv_devinfo -v\n" + text,
      "{lab} $ echo\nMy card, with max_qp: 3\n```text\n" + text + "```\nport: 18515\nstate: 1: DOWN\n",
      "hca_id: lab_0\nnode_guid: 0200:00ff:fe00:0a01\n" + text,
  };
  const std::string expected = as_json(text);
  for (const std::string& form : forms) EXPECT_EQ(as_json(form), expected) << form;
}

TEST(Devinfo, ACutNeverBecomesAWrongValue) {
  const std::string text = posted();
  const ibv_device_attr own = default_profile().attributes.orig_attr;
  // The step is odd and small, so the cuts fall into labels, values and line ends alike.
  for (std::size_t size = text.find("\ttransport"); size < text.size(); size += 13) {
    const DeviceProfile found = card(text.substr(0, size));
    EXPECT_THAT(found.attributes.orig_attr.max_qp_wr, testing::AnyOf(4000, own.max_qp_wr)) << size;
    EXPECT_THAT(found.attributes.orig_attr.max_cqe, testing::AnyOf(70'000, own.max_cqe)) << size;
    EXPECT_THAT(found.ports.back().gid_tbl_len, testing::AnyOf(128, 64)) << size;
  }
  EXPECT_THAT(notes_on(text.substr(0, text.find("4000") + 2)),
              ElementsAre("line 15 may be cut short, so it is left out", HasSubstr("default limits"),
                          HasSubstr("no port of lab_0")));
}

TEST(Devinfo, OlderAndShorterFormsLoad) {
  const auto devices = parse_profile(R"(hca_id: old0
    node_guid: xxxx:xxxx:xxxx:xxxx
    phys_port_cnt: 2
    Device ports:
      port: 2
        state: PORT_ACTIVE (4)
        active_mtu: 2048 (4)
        port_lid: 9
hca_id: old1
    device_cap_flags: 0x00001000
    device_cap_exp_flags: 0x5000401600000000
    log atomic arg sizes (mask) 0x8
    max_ah: -1
    hca_core_clock: 427000
    general_odp_caps:
        ODP_SUPPORT
    ud_odp_caps:
        NO SUPPORT
    dc_odp_caps:
        SUPPORT_SEND
    num_comp_vectors: 0
      port: 1
        state: PORT_INIT (2)
        port_lid: 0
        link_layer: IB
        active_speed: 200.0 Gbps (256)
)",
                                     "card.txt");
  ASSERT_EQ(devices.size(), 2U);
  EXPECT_EQ(devices[0].attributes.device_cap_flags_ex & IBV_DEVICE_XRC, IBV_DEVICE_XRC);
  EXPECT_EQ(devices[0].ports.at(0).state, IBV_PORT_DOWN);
  EXPECT_EQ(devices[0].ports.at(1).link_layer, IBV_LINK_LAYER_INFINIBAND);
  EXPECT_EQ(devices[0].ports.at(1).lid, 9);
  EXPECT_EQ(devices[1].attributes.odp_caps.per_transport_caps.ud_odp_caps, 0U);
  EXPECT_EQ(devices[1].attributes.max_dm_size, 0U);
  EXPECT_EQ(devices[1].ports.at(0).state, IBV_PORT_INIT);
  EXPECT_EQ(devices[1].ports.at(0).lid, 0);
  EXPECT_EQ(devices[1].ports.at(0).active_speed, 128);
}

TEST(Devinfo, AnOlderKernelsOwnFlagsAreNotTakenForFlush) {
  const auto flags = [](const std::string& value) {
    return card("hca_id: a\ndevice_cap_flags_ex: " + value + '\n').attributes.device_cap_flags_ex;
  };
  EXPECT_EQ(flags("0x4000000000"), newer::IB_UVERBS_DEVICE_FLUSH_GLOBAL);
  EXPECT_EQ(flags("0x4100000000"), 0U);
}

TEST(Devinfo, FaultsNameTheLine) {
  const std::pair<std::string, std::string> cases[] = {
      {replaced(posted(), "5000\n", "5,000\n"), R"(line 14: max_qp is "5,000", but must be a whole number)"},
      {replaced(posted(), "1024 (3)", "1500 (3)"), "line 78: devices[0].ports[1].active_mtu is 1500"},
      {replaced(posted(), "2001:db8::7", "here"), R"(line 91: GID[ 70] is "here, RoCE v2")"},
      {replaced(posted(), "[ 70]", "[200]"), "the GID table ends at index 127"},
      {replaced(posted(), "port:\t2", "port:\t9"), "over the limit of 8"},
      {posted() + replaced(posted(), "0a01\n", "0a02\n"), R"(line 94: devices[1] has the name "lab_0")"},
      {"hca_id:\tlab", "followed by a device's name"},
      {"No IB devices found\n", "nor the output of `ibv_devinfo -v`"},
  };
  for (const auto& [text, expected] : cases) EXPECT_THAT(complaint_about(text), HasSubstr(expected));
}

TEST(Devinfo, JsonMayQuoteItInAComment) {
  EXPECT_EQ(card("/* hca_id: lab_0\n*/ {\"devices\": [{\"name\": \"mine\"}]}").name, "mine");
  EXPECT_EQ(card("{\n// hca_id: lab_0\n}").name, "soft0");
}

}  // namespace
}  // namespace verbsmith::soft

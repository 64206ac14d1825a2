#include "soft/profile/profile.hpp"

#include <endian.h>
#include <gmock/gmock.h>

#include <random>

#include "soft/engine/gid_table.hpp"
#include "soft/refusal.hpp"
#include "soft/wire/gid.hpp"

namespace verbsmith::soft {
namespace {

using testing::HasSubstr;

std::string with_device(const std::string& members) {
  return R"({"version": 1, "devices": [{)" + members + "}]}";
}
std::string with_gids(const std::string& rows) {
  return R"({"version": 2, "devices": [{"ports": [{"gids": [)" + rows + "]}]}]}";
}
DeviceProfile device(const std::string& members) {
  return parse_profile(with_device(members), "p.json").at(0);
}

template <typename Call>
std::string refusal_of(Call call) {
  try {
    call();
  } catch (const Refusal& refusal) {
    return refusal.detail;
  }
  return "accepted";
}

std::string fault(const std::string& text) {
  return refusal_of([&] { parse_profile(text, "p.json"); });
}

TEST(Profile, MissingKeysKeepTheirDefaults) {
  const DeviceProfile own = default_profile();
  for (const DeviceProfile& found :
       {device(""), device(R"("ports": [{}])"), parse_profile("{}", "p").at(0)}) {
    EXPECT_EQ(found.name, "soft0");
    EXPECT_EQ(found.attributes.orig_attr.max_qp, own.attributes.orig_attr.max_qp);
    EXPECT_EQ(found.attributes.orig_attr.device_cap_flags, own.attributes.orig_attr.device_cap_flags);
    EXPECT_EQ(found.ports.at(0).flags, own.ports[0].flags);
    EXPECT_FALSE(found.mlx5);
  }
}

TEST(Profile, LowersLimitsAndFeaturesButNeverRaisesThem) {
  const ibv_device_attr_ex own = default_profile().attributes;
  const ibv_device_attr_ex found = device(R"("max_qp_wr": 64, "max_sge": 4000000000, "hca_core_clock": 156250,
      "device_cap_flags": ["XRC", "AUTO_PATH_MIG", "0x100000000"], "completion_timestamp_mask": 0,
      "tso_caps": {"max_tso": 65536}, "odp_caps": {"per_transport_caps": {"ud_odp_caps": ["SEND", "READ"]}})")
                                       .attributes;
  EXPECT_EQ(found.orig_attr.max_qp_wr, 64);
  EXPECT_EQ(found.orig_attr.max_sge, own.orig_attr.max_sge);
  EXPECT_EQ(found.hca_core_clock, own.hca_core_clock);
  EXPECT_EQ(found.completion_timestamp_mask, 0U);
  EXPECT_EQ(found.orig_attr.device_cap_flags, IBV_DEVICE_XRC);
  EXPECT_EQ(found.device_cap_flags_ex, IBV_DEVICE_XRC);
  EXPECT_EQ(found.tso_caps.max_tso, 65536U);
  EXPECT_EQ(found.tso_caps.supported_qpts, own.tso_caps.supported_qpts);
  EXPECT_EQ(found.odp_caps.per_transport_caps.ud_odp_caps, IBV_ODP_SUPPORT_SEND);
}

TEST(Profile, AnnouncesNothingThatIsBuiltOnARemovedFeature) {
  const auto without_paging = device(R"("odp_caps": {"general_caps": []})").attributes;
  EXPECT_THAT(without_paging.odp_caps.per_transport_caps, testing::FieldsAre(0, 0, 0));
  EXPECT_EQ(without_paging.xrc_odp_caps, 0U);

  const auto found =
      device(R"("atomic_cap": "NONE", "max_srq": 0, "device_cap_flags": ["MEM_WINDOW_TYPE_2B"])").attributes;
  EXPECT_EQ(found.odp_caps.per_transport_caps.rc_odp_caps, IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV |
                                                               IBV_ODP_SUPPORT_WRITE | IBV_ODP_SUPPORT_READ |
                                                               0x40U | 0x80U);
  EXPECT_EQ(found.xrc_odp_caps, 0U);
  EXPECT_EQ(found.orig_attr.device_cap_flags, 0U);
}

TEST(Profile, AFlagThatHasGainedANameIsStillReadAsANumber) {
  for (const std::string flag : {"0x80", "ATOMIC_WRITE"}) {
    const auto found = device(R"("xrc_odp_caps": ["SEND", ")" + flag + R"("])").attributes;
    EXPECT_EQ(found.xrc_odp_caps, IBV_ODP_SUPPORT_SEND | 0x80U);
  }
}

TEST(Profile, ItsTextAndItsPathStayTextInAnError) {
  EXPECT_THAT(fault(with_device(R"("name": "a\u001b[31m\nb")")), HasSubstr(R"(name is "a\x1b[31m\nb")"));
  EXPECT_THAT(fault(with_device(R"("\u009b2J": 1)")), testing::Not(HasSubstr("\xc2\x9b")));
  EXPECT_THAT(refusal_of([] { parse_profile("[]", "p\x1b.json"); }),
              HasSubstr(R"(profile p\x1b.json, line 1)"));
  EXPECT_THAT(refusal_of([] { load_profile("/no/\nsuch"); }), HasSubstr(R"(/no/\nsuch cannot be read)"));
}

TEST(Profile, GivesEachDeviceAndInfinibandPortAnIdentity) {
  const auto devices = parse_profile(R"({"devices": [
      {"ports": [{"link_layer": "InfiniBand", "state": "DOWN", "lid": 65535}, {"link_layer": "infiniband", "lid": 1}]},
      {"ports": [{"link_layer": "InfiniBand", "lid": 1, "max_mtu": 2048}]}]})",
                                     "p");
  ASSERT_EQ(devices.size(), 2U);
  EXPECT_EQ(devices[1].name, "soft1");
  EXPECT_NE(devices[0].attributes.orig_attr.node_guid, devices[1].attributes.orig_attr.node_guid);
  EXPECT_EQ(devices[0].attributes.orig_attr.phys_port_cnt, 2);
  EXPECT_EQ(devices[0].attributes.tso_caps.max_tso, 0U);
  EXPECT_EQ(devices[0].ports[0].state, IBV_PORT_ACTIVE);
  EXPECT_EQ(devices[0].ports[0].flags, 0);
  EXPECT_EQ(devices[0].ports[0].lid, 2);
  EXPECT_EQ(devices[0].ports[1].lid, 1);
  EXPECT_EQ(devices[1].ports[0].lid, 3);
  EXPECT_EQ(devices[1].ports[0].active_mtu, IBV_MTU_2048);
}

TEST(Profile, OnlyVersion2KeepsAPortsStateAndGids) {
  const std::string devices = R"("devices": [{"max_mw": 0, "packet_pacing_caps": {"qp_rate_limit_min": 50},
      "ports": [{"state": "DOWN", "gid_tbl_len": 255, "gids": [{"index": 3, "gid": "192.0.2.1"}]}]}]})";
  for (const char* start : {"{", R"({"version": 1,)"}) {
    const DeviceProfile old = parse_profile(start + devices, "p").at(0);
    EXPECT_EQ(old.ports.at(0).state, IBV_PORT_ACTIVE);
    EXPECT_EQ(old.ports[0].gid_tbl_len, 64);
    EXPECT_FALSE(old.gid_shapes.at(0));
    EXPECT_EQ(old.attributes.packet_pacing_caps.qp_rate_limit_min, 1U);
    EXPECT_NE(old.attributes.device_cap_flags_ex & IBV_DEVICE_MEM_WINDOW, 0U);
  }
  const DeviceProfile found = parse_profile(R"({"version": 2,)" + devices, "p").at(0);
  EXPECT_EQ(found.ports.at(0).state, IBV_PORT_DOWN);
  EXPECT_EQ(found.ports[0].phys_state, 2);
  EXPECT_EQ(found.ports[0].gid_tbl_len, 255);
  EXPECT_EQ(found.gid_shapes.at(0), (GidShape{{3, IBV_GID_TYPE_ROCE_V2, GidKind::ipv4, 0}}));
  EXPECT_EQ(found.attributes.packet_pacing_caps.qp_rate_limit_min, 50U);
  EXPECT_EQ(found.attributes.device_cap_flags_ex & IBV_DEVICE_MEM_WINDOW, 0U);
}

TEST(Profile, MembersThatRepeatOthersHaveTheirEffect) {
  EXPECT_EQ(device(R"("phys_port_cnt": 3)").ports.size(), 3U);
  EXPECT_EQ(device(R"("phys_port_cnt_ex": 2)").ports.size(), 2U);
  EXPECT_EQ(device(R"("phys_port_cnt": 3, "ports": [{}])").ports.size(), 1U);
  EXPECT_EQ(device(R"("device_cap_flags_ex": ["XRC"])").attributes.orig_attr.device_cap_flags,
            IBV_DEVICE_XRC);
  EXPECT_EQ(device(R"("orig_attr": {"device_cap_flags": "XRC"}, "device_cap_flags_ex": "0x4000000000")")
                .attributes.device_cap_flags_ex,
            IBV_DEVICE_XRC | 0x4000000000U);
}

TEST(Profile, ARowOfTheGidTableGetsTheHostsAddressOfTheSameRank) {
  const DeviceProfile found =
      parse_profile(with_gids(R"({"gid": "192.0.2.1", "type": "RoCE v1"}, {"gid": "192.0.2.1"},
                                 {"gid": "192.0.2.2"}, {"gid": "192.0.2.3"}, {"gid": "fe80::9", "index": 5})"),
                    "p")
          .at(0);
  const auto gid = [](const char* text) { return parse_gid(text).value(); };
  const ibv_gid_entry host[] = {{gid("10.0.0.1")}, {gid("::1")}, {gid("127.0.0.1")}};
  std::vector<std::string> table;
  for (const auto& entry : fill_gid_table(found.ports[0], found.gid_shapes[0], gid("fe80::1"), host))
    table.push_back(gid_text(entry.gid));
  EXPECT_THAT(table, testing::ElementsAre("::ffff:10.0.0.1", "::ffff:10.0.0.1", "::ffff:127.0.0.1",
                                          "::ffff:10.0.0.1", "::", "fe80::1"));
}

TEST(Profile, BuiltInNamesNeedNoFile) {
  EXPECT_EQ(load_profile("ib").at(0).ports.at(0).link_layer, IBV_LINK_LAYER_INFINIBAND);
  const DeviceProfile mlx5 = load_profile("mlx5").at(0);
  EXPECT_THAT(mlx5.attributes.orig_attr.fw_ver, HasSubstr("illustration"));
  EXPECT_EQ(mlx5.mlx5.value().striding_rq_caps.supported_qpts, 1U << IBV_QPT_RAW_PACKET);
}

TEST(Profile, LoadsHoweverItWasSaved) {
  const std::u16string wide = u"{\r\n\"devices\": [{\"fw_ver\": \"\u00e9\U0001f600\"}] // \u00e9\r\n}\r\n";
  std::string little;
  std::string big;
  for (const char16_t unit : wide) {
    little += {static_cast<char>(unit), static_cast<char>(unit >> 8U)};
    big += {static_cast<char>(unit >> 8U), static_cast<char>(unit)};
  }
  const std::string utf8 = "\xef\xbb\xbf{\r\n\"devices\": [{\"fw_ver\": \"\u00e9\U0001f600\"}]\r\n}";
  for (const std::string& bytes : {utf8, little, big, "\xff\xfe" + little, "\xfe\xff" + big}) {
    EXPECT_STREQ(parse_profile(bytes, "p").at(0).attributes.orig_attr.fw_ver, "\u00e9\U0001f600");
  }
  EXPECT_THAT(fault(little + "x"), HasSubstr("line 4: the UTF-16 text ends within a character"));
}

TEST(Profile, Utf16MayHaveStrayMarksAndHalfACharacterInAComment) {
  const auto little_endian = [](std::u16string_view wide) {
    std::string bytes;
    for (const char16_t unit : wide) bytes += {static_cast<char>(unit), static_cast<char>(unit >> 8U)};
    return bytes;
  };
  const std::string odd =
      little_endian(u"\ufeff// \xdc00 \xd800\n\ufeff{\"devices\": [{\"fw_ver\": \"\u20ac\"}]} // \xd800");
  EXPECT_STREQ(parse_profile(odd, "p").at(0).attributes.orig_attr.fw_ver, "\u20ac");
  EXPECT_THAT(fault(little_endian(u"{\"devices\":\n[{\"fw_ver\": \"\xd800\"}]}")),
              HasSubstr("line 2: not valid JSON"));
}

TEST(Profile, TakesNumbersAsOtherToolsRewriteThem) {
  const ibv_device_attr found =
      device(R"("max_qp": 4.0, "max_cq": "5", "max_pd": "0x10", "max_mr_size": 18446744073709552000)")
          .attributes.orig_attr;
  EXPECT_EQ(found.max_qp, 4);
  EXPECT_EQ(found.max_cq, 5);
  EXPECT_EQ(found.max_pd, 16);
  EXPECT_EQ(found.max_mr_size, default_profile().attributes.orig_attr.max_mr_size);
}

TEST(Profile, FaultsNameTheFileAndThePlace) {
  EXPECT_EQ(
      fault(with_device("\n\n\"tso_caps\": {\"max_tos\": 1\n}")),
      R"(profile p.json, line 3: devices[0].tso_caps.max_tos is an unknown key; did you mean "max_tso"?)");
  const std::pair<std::string, std::string> cases[] = {
      {"", "line 1: not valid JSON"},
      {"{\n\"devices\": [}\n", "line 2: not valid JSON: column 13"},
      {"{} {}", "not valid JSON"},
      {R"({"version": 1e999})", "not valid JSON: number overflow"},
      {std::string("{}\n\0{", 5), "line 2: a zero byte"},
      {"[]", "the profile is a list, but must be an object"},
      {std::string(100'000, '['), "nested too deeply"},
      {R"({"new": 1, "version": 3})", "version is 3, but this release of Verbsmith reads versions 1 to 2"},
      {R"({"colour of the card": 1})", "colour of the card is an unknown key"},
      {R"({"devices": {}})", "devices is an object, but must be a list"},
      {R"({"devices": [{"name": "soft1"}, {}]})", R"(devices[1] has the name "soft1")"},
      {with_device(R"("max_qp": 1, "max_qp": 2)"), R"("max_qp" appears twice)"},
      {with_device(R"("max_qp": -1)"), "max_qp is -1, but must be a whole number"},
      {with_device(R"("max_qp": 1.5)"), "max_qp is 1.5"},
      {with_device(R"("max_qp": null)"), "max_qp is null"},
      {with_device(R"("name": "a/b")"), R"(name is "a/b")"},
      {with_device(R"("node_guid": "12")"), "must be a GUID"},
      {with_device(R"("fw_ver": ")" + std::string(64, 'x') + '"'), "at most 63 bytes"},
      {with_device(R"("device_cap_flags": ["XRC", "XCR"])"),
       R"(device_cap_flags[1] is "XCR", but must be one of)"},
      {with_device(R"("mlx5": true)"), "mlx5 is true, but must be an object"},
      {with_device(R"("ports": [])"), "ports is empty"},
      {with_device(R"("ports": [{},{},{},{},{},{},{},{},{}])"), "over the limit of 8"},
      {with_device(R"("ports": [{"lid": 65536}])"), "ports[0].lid is 65536, but must be at most 65535"},
      {with_device(R"("ports": [{"active_mtu": 1500}])"), "256, 512, 1024, 2048 or 4096"},
      {with_device(R"("ports": [{"active_mtu": 1024, "max_mtu": 512}])"), "active_mtu over its max_mtu"},
      {with_device(R"("ports": [{"gid_tbl_len": 0}])"), "gid_tbl_len of 1 or more"},
      {with_device(R"("phys_port_cnt": 9)"), "phys_port_cnt of 9, but that must be 1 to 8"},
      {with_device(R"("num_comp_vectors": 0)"), "num_comp_vectors is 0, but must be 1 or more"},
      {with_device(R"("max_qp": 1, "orig_attr": {"max_qp": 2})"), "max_qp is in orig_attr too"},
      {with_gids(R"({"index": 1})"), R"(gids[0] needs a "gid")"},
      {with_gids(R"({"gid": "host"})"), R"(gids[0].gid is "host", but must be a GID)"},
      {with_gids(R"({"gid": "::1", "type": "RoCE v3"})"), "one of RoCE v1, RoCE v2"},
      {with_gids(R"({"gid": "::1", "index": 256})"), "the GID table ends at index 255"},
      {with_gids(R"({"gid": "::1"}, {"gid": "::2", "index": 0})"), "index 0, as an earlier GID does"},
  };
  for (const auto& [text, expected] : cases) EXPECT_THAT(fault(text), HasSubstr(expected));
}

TEST(Profile, FilesThatCannotBeReadSayWhy) {
  EXPECT_THAT(refusal_of([] { load_profile("/no/such.json"); }),
              HasSubstr("/no/such.json cannot be read: No such file"));
  EXPECT_THAT(refusal_of([] { load_profile("/"); }), HasSubstr("Is a directory"));
  EXPECT_THAT(refusal_of([] { load_profile("/dev/zero"); }),
              HasSubstr("/dev/zero goes on past byte 1048576"));
}

TEST(Profile, DamagedTextLoadsOrIsRefusedInPlainAscii) {
  const std::string good =
      with_device(R"("name": "a", "mlx5": {"flags": ["CQE_V1"]}, "ports": [{"lid": 3}])");
  std::mt19937 random(3);
  for (int round = 0; round < 1000; ++round) {
    std::string text = good;
    text[random() % text.size()] = static_cast<char>(random());
    const std::string message = fault(text);
    EXPECT_TRUE(message == "accepted" || message.starts_with("profile p.json, line ")) << message;
    EXPECT_THAT(message, testing::Each(testing::AllOf(testing::Ge(' '), testing::Le('~'))));
  }
}

}  // namespace
}  // namespace verbsmith::soft

// The structs of the direct verbs as text, which needs no device. test_printing.py holds this file to them.
#include <gmock/gmock.h>

#include <sstream>

#include "verbsmith/efa/completions.hpp"
#include "verbsmith/efa/srd.hpp"
#include "verbsmith/mlx5/crypto.hpp"
#include "verbsmith/mlx5/dc.hpp"
#include "verbsmith/mlx5/devx.hpp"
#include "verbsmith/mlx5/devx_events.hpp"
#include "verbsmith/mlx5/flow.hpp"
#include "verbsmith/mlx5/memory_key.hpp"
#include "verbsmith/mlx5/scheduling.hpp"
#include "verbsmith/mlx5/steering.hpp"
#include "verbsmith/mlx5/vfio.hpp"
#include "verbsmith/print.hpp"

namespace verbsmith::test {
namespace {

using testing::HasSubstr;

std::string shown(const auto& value) { return (std::ostringstream() << value).str(); }

TEST(Printing, CoversEfa) {
  EXPECT_THAT(shown(efa::CounterMemory{}), HasSubstr("completions: 0x0, errors: 0x0"));
  EXPECT_THAT(shown(efa::CqLayout{.entry_size = 32}), HasSubstr("entry_size: 32"));
  EXPECT_THAT(shown(efa::DeviceAttributes{.device_caps = efa::Capabilities::read}),
              HasSubstr("device_caps: read"));
  EXPECT_THAT(shown(efa::QpInitAttr{.sl = 8}), HasSubstr("sl: 8"));
  EXPECT_THAT(shown(efa::QueueLayouts{.receive = efa::WorkQueueLayout{.max_batch = 9}}),
              HasSubstr("receive.max_batch: 9"));
  EXPECT_THAT(shown(efa::ReceiveShape{.max_recv_sge = 3}), HasSubstr("max_recv_sge: 3"));
  EXPECT_THAT(shown(efa::RegionAttributes{.recv_ic_id = 2}), HasSubstr("recv_ic_id: 2"));
  EXPECT_THAT(shown(efa::RouteAttributes{.ahn = 5}), HasSubstr("ahn: 5"));
  EXPECT_THAT(shown(efa::SendShape{.max_rdma_sge = 1}), HasSubstr("max_rdma_sge: 1"));
  EXPECT_THAT(shown(efa::SrdOptions{.operations = Operations::read}), HasSubstr("operations: read"));
}

TEST(Printing, CoversMlx5) {
  const std::array strides{mlx5::Stride{.length = 3, .skip = 13}};
  EXPECT_THAT(shown(mlx5::KeyConfiguration{.interleaved = strides}),
              HasSubstr("interleaved[0].skip: 13, rounds: 1, signature: none"));
  EXPECT_THAT(shown(mlx5::CqExtras{.entry_size = 128}), HasSubstr("entry_size: 128"));
  EXPECT_THAT(shown(mlx5::DcAddress{.key = 0x77}), HasSubstr("key: 0x77"));
  EXPECT_THAT(shown(mlx5::DcInitiatorOptions{.streams = 4}), HasSubstr("streams: 4"));
  EXPECT_THAT(shown(mlx5::DcTargetOptions{.min_rnr_timer = 3}), HasSubstr("min_rnr_timer: 3"));
  EXPECT_THAT(shown(mlx5::DevxEvent{0x21, mlx5::Answer(64)}), HasSubstr("cookie: 0x21, data.size: 64"));
  EXPECT_THAT(shown(mlx5::ExportSizes{.umem = 9}), HasSubstr("umem: 9"));
  EXPECT_THAT(shown(mlx5::FlowMatcherOptions{.table_type = MLX5DV_FLOW_TABLE_TYPE_NIC_TX}),
              HasSubstr("table_type: 1"));
  EXPECT_THAT(shown(mlx5::KeyOptions{}), HasSubstr("max_entries: 4, flags: indirect"));
  EXPECT_THAT(shown(mlx5::LagPort{1, 2}), HasSubstr("configured: 1, active: 2"));
  EXPECT_THAT(shown(mlx5::NewerCapabilities{.max_out_of_order_receives = {0, 9}}),
              HasSubstr("max_out_of_order_receives[1]: 9"));
  EXPECT_THAT(shown(mlx5::QpExtras{.requests = mlx5::Requests::copy}), HasSubstr("requests: copy"));
  EXPECT_THAT(shown(mlx5::Share{.max_mbps = 9}), HasSubstr("{max_mbps: 9}"));
  EXPECT_THAT(shown(mlx5::UmemOptions{.dmabuf = 9}), HasSubstr("dmabuf: 9"));
  EXPECT_THAT(shown(mlx5::VfioOptions{"0000:08:00.0"}), HasSubstr("pci_name: 0000:08:00.0"));
  EXPECT_THAT(shown(mlx5::WorkQueueExtras{mlx5::Striding{}}), HasSubstr("striding.log_strides: 9"));
  EXPECT_THAT(shown(mlx5::dr::Branch{}), HasSubstr("destination: none, reformat: none"));
  EXPECT_THAT(shown(mlx5::dr::MeterOptions{.reg_c_index = 2}), HasSubstr("reg_c_index: 2"));
  EXPECT_THAT(shown(mlx5::dr::SamplerOptions{.ratio = 9}), HasSubstr("ratio: 9"));
}

TEST(Printing, CoversLibmlx5sStructs) {
  EXPECT_THAT(to_string(mlx5dv_ah{}), HasSubstr("av: 0x0"));
  EXPECT_THAT(to_string(mlx5dv_clock_info{.mult = 9}), HasSubstr("mult: 9"));
  EXPECT_THAT(to_string(mlx5dv_cq{.cqn = 9}), HasSubstr("cqn: 9"));
  EXPECT_THAT(to_string(mlx5dv_dm{.length = 9}), HasSubstr("length: 9"));
  EXPECT_THAT(to_string(mlx5dv_dr_matcher_layout{.log_num_of_rules_hint = 9}),
              HasSubstr("log_num_of_rules_hint: 9"));
  EXPECT_THAT(to_string(mlx5dv_mkey_conf_attr{1}), HasSubstr("conf_flags: 0x1"));
  EXPECT_THAT(to_string(mlx5dv_mkey_err{MLX5DV_MKEY_SIG_BLOCK_BAD_GUARD, {{1, 2, 512}}}),
              HasSubstr("err.sig.offset: 512"));
  EXPECT_THAT(to_string(mlx5dv_pd{9}), HasSubstr("pdn: 9"));
  EXPECT_THAT(to_string(mlx5dv_port{.vport = 9}), HasSubstr("vport: 9"));
  EXPECT_THAT(to_string(mlx5dv_qp{.rq = {.stride = 16}}), HasSubstr("rq.stride: 16"));
  EXPECT_THAT(to_string(mlx5dv_rwq{.wqe_cnt = 9}), HasSubstr("wqe_cnt: 9"));
  EXPECT_THAT(to_string(mlx5dv_srq{.srqn = 9}), HasSubstr("srqn: 9"));

  const mlx5dv_sig_t10dif dif{.app_tag = 0x12};
  const mlx5dv_sig_crc crc{.seed = 0xff};
  const mlx5dv_sig_block_domain memory{MLX5DV_SIG_TYPE_T10DIF, {.dif = &dif}};
  const mlx5dv_sig_block_domain wire{MLX5DV_SIG_TYPE_CRC, {.crc = &crc}};
  EXPECT_THAT(to_string(mlx5dv_sig_block_attr{&memory}), HasSubstr("mem.sig.dif.app_tag: 0x12"));
  EXPECT_THAT(to_string(mlx5dv_sig_block_attr{nullptr, &wire}), HasSubstr("wire.sig.crc.seed: 0xff"));
}

TEST(Printing, LeavesOutKeysAndCredentials) {
  const std::array<std::byte, 48> credential{std::byte{'s'}};
  EXPECT_EQ(shown(mlx5::CryptoLoginOptions{credential, 1, 2}),
            "{credential.size: 48, credential_id: 1, import_kek_id: 2}");
  EXPECT_EQ(to_string(mlx5dv_crypto_login_attr{1, 2, "secret"}),
            "{credential_id: 1, import_kek_id: 2, comp_mask: 0x0}");
  EXPECT_EQ(to_string(mlx5dv_dek_init_attr{.opaque = "secret", .key = "secret"}),
            "{key_size: 0, has_keytag: false, key_purpose: 0, pd: none, comp_mask: 0x0}");
  EXPECT_EQ(to_string(mlx5dv_dek_attr{.opaque = "secret"}), "{state: 0, comp_mask: 0x0}");
  EXPECT_EQ(
      to_string(mlx5dv_crypto_attr{.initial_tweak = "secret", .keytag = "secret"}),
      "{crypto_standard: 0, encrypt_on_tx: false, signature_crypto_order: 0, data_unit_size: 0, dek: none, "
      "comp_mask: 0x0}");
}

}  // namespace
}  // namespace verbsmith::test

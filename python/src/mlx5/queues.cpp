// Of pyverbs.providers.mlx5: Mlx5QP, Mlx5CQ and mlx5dv_mkey.
#include "framework/function.hpp"
#include "links.hpp"
#include "mlx5/entries.hpp"
#include "mlx5/lists.hpp"
#include "queue_pair.hpp"
#include "request.hpp"
#include "verbsmith/mlx5/dc.hpp"
#include "verbsmith/mlx5/request_builder.hpp"

namespace verbsmith::python {
namespace {

using mlx5::MemoryKey;
using std::uint16_t;
using std::uint32_t;
using std::uint64_t;

/// An Mlx5SigBlockAttr, with all that it points to.
struct BlockSignature {
  struct Domain {
    mlx5dv_sig_block_domain domain;
    mlx5dv_sig_t10dif dif;
    mlx5dv_sig_crc crc;
  };
  mlx5dv_sig_block_attr attributes{};
  std::array<Domain, 2> domains{};

  mlx5dv_sig_block_attr* native() { return &attributes; }
};

std::vector<mlx5dv_mr_interleaved> strides_of(nb::handle list) {
  return list_of<mlx5dv_mr_interleaved>(list, "mr_interleaved_lst", "an Mlx5MrInterleaved");
}

void bind_mlx5_queues() {
  def("Mlx5QP._create_mlx5_",
      [](Resource& self, mlx5dv_qp_init_attr* extras, Context& context, ibv_qp_init_attr_ex& given,
         CompletionQueue* send_cq, CompletionQueue* recv_cq, SharedReceiveQueue* srq, ProtectionDomain* pd,
         XrcDomain* xrcd, IndirectionTable* table, ibv_rx_hash_conf* hash, Bytes key) {
        open_extended(self, given, {send_cq, recv_cq, srq, pd, xrcd, table, hash, key},
                      [&](ibv_qp_init_attr_ex& attributes, Parents parents) {
                        return mlx5::create_qp(context, attributes, extras, std::move(parents));
                      });
      });
  def("Mlx5CQ._create_mlx5_", [](Resource& self, Context& context, ibv_cq_init_attr_ex& given,
                                 mlx5dv_cq_init_attr* extras, CompletionChannel* channel,
                                 ProtectionDomain* parent_domain) {
    Links links;
    const ibv_cq_init_attr_ex attributes = links.of_cq(given, channel, parent_domain);
    show(self,
         hold<CompletionQueue>(self, mlx5::create_cq(context, attributes, extras, links.take())).native_ex());
  });
  def("Mlx5QP.cancel_posted_send_wrs", [](Pair& self, uint64_t id) {
    self.check_no_batch();
    return mlx5::cancel_sends(self, id);
  });
  def("_mlx5_dc_mask", [](uint32_t type, QpState state) {
    return mlx5::required_dc_attributes(type == MLX5DV_DCTYPE_DCT ? MLX5DV_DCTYPE_DCT : MLX5DV_DCTYPE_DCI,
                                        state);
  });
  def("_mlx5_query_lag_port", [](QueuePair& qp) {
    const mlx5::LagPort port = mlx5::query_lag_port(qp);
    return std::pair(port.configured, port.active);
  });
  def("_mlx5_set_lag_port", [](QueuePair& qp, std::uint8_t port) { mlx5::set_lag_port(qp, port); });
  def("_mlx5_set_udp_sport", [](QueuePair& qp, uint16_t port) { mlx5::set_udp_source_port(qp, port); });
  def("_mlx5_map_ah",
      [](AddressHandle& route, uint32_t qp_num) { mlx5::share_congestion_control(route, qp_num); });
  def("_mlx5_reset_stream", [](QueuePair& qp, uint16_t stream) { mlx5::reset_stream(qp, stream); });
}

// libmlx5 copies what an address handle holds, so a request need not keep one.
void bind_mlx5_requests() {
  def("Mlx5QP.wr_set_dc_addr", [](Pair& self, AddressHandle& route, uint32_t target, uint64_t key) {
    self.builder().set_target({route.native(), key, target});
  });
  def("Mlx5QP.wr_set_dc_addr_stream",
      [](Pair& self, AddressHandle& route, uint32_t target, uint64_t key, uint16_t stream) {
        self.builder().set_target({route.native(), key, target, stream});
      });
  def("Mlx5QP.wr_raw_wqe",
      [](Pair& self, HandMadeEntry& entry) { mlx5::add_raw(self.builder(), entry.bytes()); });
  def("Mlx5QP.wr_memcpy",
      [](Pair& self, uint32_t to_key, uint64_t to, uint32_t from_key, uint64_t from, std::size_t length) {
        mlx5::add_copy(self.builder(), to_key, to, from_key, from, length);
      });
  def("Mlx5QP.wr_mr_list", [](Pair& self, MemoryKey& key, Access access, nb::handle list) {
    const std::vector<ibv_sge> pieces = to_entries(list);
    mlx5::add_list(self.builder(), key, access, pieces);
  });
  def("Mlx5QP.wr_mr_interleaved",
      [](Pair& self, MemoryKey& key, Access access, uint32_t rounds, nb::handle list) {
        const std::vector<mlx5dv_mr_interleaved> strides = strides_of(list);
        mlx5::add_interleaved(self.builder(), key, access, strides, rounds);
      });
  def("Mlx5QP.wr_mkey_configure",
      [](Pair& self, MemoryKey& key, std::uint8_t setters, mlx5dv_mkey_conf_attr& attributes) {
        mlx5::add_configuration(self.builder(), key, setters, attributes);
      });
  def("Mlx5QP.wr_set_mkey_access_flags",
      [](Pair& self, Access access) { mlx5::set_key_access(self.builder(), access); });
  def("Mlx5QP.wr_set_mkey_layout_list",
      [](Pair& self, nb::handle list) { mlx5::set_key_list(self.builder(), to_entries(list)); });
  def("Mlx5QP.wr_set_mkey_layout_interleaved", [](Pair& self, uint32_t rounds, nb::handle list) {
    mlx5::set_key_interleaved(self.builder(), strides_of(list), rounds);
  });
  def("Mlx5QP.wr_set_mkey_sig_block", [](Pair& self, BlockSignature& signature) {
    mlx5::set_key_signature(self.builder(), signature.attributes);
  });
}

void bind_keys() {
  def("Mlx5Mkey._create_", [](Resource& self, ProtectionDomain& pd, mlx5::KeyFlags flags, uint16_t entries) {
    hold(self, mlx5::create_key(pd, {entries, flags}));
  });
  def_property("Mlx5Mkey.max_entries", [](MemoryKey& self) { return self.max_entries(); });
  def("Mlx5Mkey.mkey_check", [](MemoryKey& self) { return self.check_signature(); });
  def("Mlx5MkeyConfAttr.__init__",
      [](mlx5dv_mkey_conf_attr& self, uint32_t flags, uint64_t mask) { self = {flags, mask}; });
  def("Mlx5MrInterleaved.__init__",
      [](mlx5dv_mr_interleaved& self, uint64_t address, uint32_t length, uint32_t skip, uint32_t lkey) {
        self = {address, length, skip, lkey};
      });
  def("Mlx5SigBlockAttr._create_",
      [](Resource& self, uint32_t flags, std::uint8_t check, std::uint8_t copy, uint64_t mask) {
        hold(self, BlockSignature{{nullptr, nullptr, flags, check, copy, mask}});
      });
  def("Mlx5SigBlockAttr._set_domain_", [](BlockSignature& self, bool is_wire, mlx5dv_sig_block_domain& given,
                                          mlx5dv_sig_t10dif* dif, mlx5dv_sig_crc* crc) {
    BlockSignature::Domain& own = self.domains[is_wire ? 1 : 0];
    own.domain = given;
    own.domain.sig = {};
    if (given.sig_type == MLX5DV_SIG_TYPE_CRC) {
      if (crc != nullptr) own.domain.sig.crc = &(own.crc = *crc);
    } else if (dif != nullptr) {
      own.domain.sig.dif = &(own.dif = *dif);
    }
    (is_wire ? self.attributes.wire : self.attributes.mem) = &own.domain;
  });
}

const Binder mlx5_queues_binder([] {
  bind_mlx5_queues();
  bind_mlx5_requests();
  bind_keys();
});

}  // namespace
}  // namespace verbsmith::python

#include "card/mlx5/session.hpp"

#include <infiniband/mlx5dv.h>
#include <rdma/mlx5-abi.h>
#include <rdma/mlx5_user_ioctl_cmds.h>

#include "card/mlx5/driver_methods.hpp"
#include "card/mlx5/wqe.hpp"
#include "soft/os/clock.hpp"

namespace verbsmith::card::mlx5 {
namespace {

/// The provider puts a command into the number of a page that it maps.
constexpr std::uint64_t first_page_of(mlx5_ib_mmap_cmd command) { return std::uint64_t{command} << 8; }

}  // namespace

Mlx5Session::Mlx5Session(Device& device)
    : Session(device),
      clock_(bar().map(first_page_of(MLX5_IB_MMAP_CORE_CLOCK), Bar::page_size())),
      clock_info_(
          bar().map(first_page_of(MLX5_IB_MMAP_CLOCK_INFO) + MLX5_IB_CLOCK_INFO_V1, Bar::page_size())) {
  // A tick is a nanosecond, so this never needs an update.
  const mlx5_ib_clock_info info{.nsec = static_cast<std::uint64_t>(read_clock(CLOCK_REALTIME)),
                                .cycles = static_cast<std::uint64_t>(read_clock()),
                                .mult = 1,
                                .mask = INT64_MAX,
                                .overflow_period = second};
  std::memcpy(clock_info_.data.get(), &info, sizeof info);
  update_clock();
}

void Mlx5Session::update_clock() noexcept {
  std::atomic_ref(*reinterpret_cast<std::uint64_t*>(clock_.data.get())).store(htobe64(read_clock()));
}

void Mlx5Session::describe_context(Command& command) {
  // What libmlx5 keeps of an RC entry for its other segments.
  constexpr std::uint32_t beside_inline_data = 196;
  constexpr std::uint32_t largest_entry = 1024;
  const auto wanted = command.driver_request<mlx5_ib_alloc_ucontext_req_v2>();
  refuse_unknown(wanted.flags, MLX5_IB_ALLOC_UCTX_DEVX, "the driver's flags");
  if (wanted.max_cqe_version < 1) refuse(EOPNOTSUPP, "the card writes only CQEs of version 1");
  if (wanted.flags != 0) devx_.emplace(*this);
  const ibv_device_attr& limits = device().limits();
  const bool has_clock = device().features().completion_timestamp_mask != 0;
  const std::uint32_t entry_size =
      std::clamp(device().profile().max_inline_data + beside_inline_data, 256U, largest_entry);
  const std::uint32_t clock_flags =
      MLX5_IB_ALLOC_UCONTEXT_RESP_MASK_CORE_CLOCK_OFFSET | MLX5_IB_ALLOC_UCONTEXT_RESP_MASK_REAL_TIME_TS;
  command.respond_as_driver(mlx5_ib_alloc_ucontext_resp{
      .qp_tab_size = std::bit_ceil(static_cast<std::uint32_t>(limits.max_qp)),
      .bf_reg_size = 512,
      // With none of its own, a newer provider allocates UARs as it needs them.
      .tot_bfregs = (wanted.lib_caps & MLX5_LIB_CAP_DYN_UAR) != 0 ? 0 : wanted.total_num_bfregs,
      .cache_line_size = 64,
      .max_sq_desc_sz = static_cast<std::uint16_t>(entry_size / MLX5_SEND_WQE_BB * MLX5_SEND_WQE_BB),
      .max_rq_desc_sz = max_entries_a_request * Wqe::unit,
      .max_send_wqebb = std::bit_ceil(static_cast<std::uint32_t>(limits.max_qp_wr)),
      .max_recv_wr = static_cast<std::uint32_t>(limits.max_qp_wr),
      .max_srq_recv_wr = std::bit_floor(static_cast<std::uint32_t>(limits.max_srq_wr) + 1),
      .num_ports = limits.phys_port_cnt,
      .comp_mask = has_clock ? clock_flags : 0,
      .cqe_version = 1,
      .cmds_supp_uhw = MLX5_USER_CMDS_SUPP_UHW_QUERY_DEVICE | MLX5_USER_CMDS_SUPP_UHW_CREATE_AH,
      .eth_min_inline = MLX5_USER_INLINE_MODE_NONE,
      .clock_info_versions = static_cast<std::uint8_t>(has_clock ? 1 << MLX5_IB_CLOCK_INFO_V1 : 0),
      .log_uar_size = 12,
      .num_uars_per_page = 1});
}

void Mlx5Session::describe_device(Command& command) {
  const ibv_device_attr_ex& features = device().features();
  const ibv_packet_pacing_caps& pacing = features.packet_pacing_caps;
  command.respond_as_driver(mlx5_ib_query_device_resp{
      .tso_caps = {features.tso_caps.max_tso, features.tso_caps.supported_qpts},
      .rss_caps = {features.rss_caps.rx_hash_fields_mask, features.rss_caps.rx_hash_function},
      .packet_pacing_caps = {pacing.qp_rate_limit_min, pacing.qp_rate_limit_max, pacing.supported_qpts,
                             static_cast<std::uint8_t>(pacing.supported_qpts != 0 ? MLX5_IB_PP_SUPPORT_BURST
                                                                                  : 0)},
      .flags = MLX5_IB_QUERY_DEV_RESP_FLAGS_CQE_128B_PAD | MLX5_IB_QUERY_DEV_RESP_FLAGS_SCAT2CQE_DCT,
      .dci_streams_caps = {max_log_streams, max_log_failed_streams}});
}

void Mlx5Session::describe_domain(Command& command, const Domain& domain) {
  command.respond_as_driver(mlx5_ib_alloc_pd_resp{domain.handle()});
}

// The provider asks only on RoCE, for the peer's MAC address. Packets here go by the GID.
std::unique_ptr<CardAddress> Mlx5Session::create_address(const Domain& domain, const ibv_ah_attr& attributes,
                                                         Command& command) {
  auto address = std::make_unique<CardAddress>(*this, domain, attributes);
  mlx5_ib_create_ah_resp response{.dmac = {2}};
  std::copy_n(&attributes.grh.dgid.raw[12], 4, &response.dmac[2]);
  command.respond_as_driver(response);
  return address;
}

std::shared_ptr<std::byte[]> Mlx5Session::place_device_memory(std::size_t size, Command& command) {
  device().require(!command.has(MLX5_IB_ATTR_ALLOC_DM_REQ_TYPE) ||
                       command.value<std::uint64_t>(MLX5_IB_ATTR_ALLOC_DM_REQ_TYPE) == MLX5DV_DM_TYPE_MEMIC,
                   "memory for steering");
  auto& used = *device_pages_;
  if (size == 0 || size > used.size() * Bar::page_size())
    refuse(EINVAL, "device memory cannot have {} bytes", size);
  const std::size_t count = (size + Bar::page_size() - 1) / Bar::page_size();
  const auto wanted = ~std::bitset<256>() >> (used.size() - count);
  for (std::size_t first = 0; first + count <= used.size(); ++first) {
    if ((used & wanted << first).any()) continue;
    const auto pages = bar().map(first_page_of(MLX5_IB_MMAP_DEVICE_MEM) + first, size).data;
    command.put(MLX5_IB_ATTR_ALLOC_DM_RESP_START_OFFSET, std::uint64_t{0});
    command.put(MLX5_IB_ATTR_ALLOC_DM_RESP_PAGE_INDEX, static_cast<std::uint16_t>(first));
    used |= wanted << first;
    return {pages.get(), [pages, all = device_pages_, own = wanted << first](std::byte*) { *all &= ~own; }};
  }
  refuse(ENOMEM, "all {} pages of device memory are in use", used.size());
}

bool Mlx5Session::serve_driver_method(Command& command) {
  return serve_plain_method(*this, command) || (devx_ && devx_->serve(command));
}

}  // namespace verbsmith::card::mlx5

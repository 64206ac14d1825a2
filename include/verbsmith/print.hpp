// Attributes and results as text, for logs and for bindings.
// Throws: nothing.
// Threads: any.
// Man: none.
#pragma once

#include <iosfwd>
#include <string>
#include <vector>

#include "verbsmith/address.hpp"
#include "verbsmith/cluster.hpp"
#include "verbsmith/cm/column.hpp"
#include "verbsmith/cm/id.hpp"
#include "verbsmith/completion.hpp"
#include "verbsmith/context.hpp"
#include "verbsmith/qp_options.hpp"
#include "verbsmith/slice.hpp"

struct mlx5_ib_uapi_query_port;  // mlx5dv_port
struct mlx5dv_ah;
struct mlx5dv_clock_info;
struct mlx5dv_context;
struct mlx5dv_context_attr;
struct mlx5dv_cq;
struct mlx5dv_crypto_attr;
struct mlx5dv_crypto_login_attr;
struct mlx5dv_dek_attr;
struct mlx5dv_dek_init_attr;
struct mlx5dv_dm;
struct mlx5dv_dr_matcher_layout;
struct mlx5dv_mkey_conf_attr;
struct mlx5dv_mkey_err;
struct mlx5dv_pd;
struct mlx5dv_qp;
struct mlx5dv_rwq;
struct mlx5dv_sig_block_attr;
struct mlx5dv_sig_block_domain;
struct mlx5dv_sig_crc;
struct mlx5dv_sig_t10dif;
struct mlx5dv_srq;

namespace verbsmith {

class CompletionView;
class FlowSpec;
struct ConnectionOptions;
struct ConvertedProfile;
struct DatagramPeer;
struct DcDestination;
struct DmaBuf;
struct FlowOptions;
template <typename Value>
struct Match;
struct PeerOptions;
struct ReadPair;
struct WorkQueueOptions;
struct WritePair;

namespace efa {
struct CounterMemory;
struct CqLayout;
struct DeviceAttributes;
struct QpInitAttr;
struct QueueLayouts;
struct ReceiveShape;
struct RegionAttributes;
struct RouteAttributes;
struct SendShape;
struct SrdOptions;
struct WorkQueueLayout;
}  // namespace efa

namespace mlx5 {
struct CqExtras;
struct CryptoLoginOptions;
struct DcAddress;
struct DcInitiatorOptions;
struct DcTargetOptions;
struct DevxEvent;
struct ExportSizes;
struct FlowMatcherOptions;
struct KeyConfiguration;
struct KeyOptions;
struct LagPort;
struct NewerCapabilities;
struct QpExtras;
struct Share;
struct Stride;
struct Striding;
struct UmemOptions;
struct VfioOptions;
struct WorkQueueExtras;
}  // namespace mlx5

namespace mlx5::dr {
struct Branch;
struct MeterOptions;
struct SamplerOptions;
}  // namespace mlx5::dr

/// One member of a struct, as text.
struct Field {
  std::string name{};   ///< as in the struct; a dot leads into a nested one
  std::string value{};  ///< enums and flags by name

  /// Compares the name and the value.
  friend bool operator==(const Field&, const Field&) = default;
};

/// A struct's members, as text.
using Fields = std::vector<Field>;

/// Lists the members of one of rdma-core's structs that mean something, with enums and flags by name. A list
/// that the struct points to must be valid.
[[nodiscard]] Fields fields(const ibv_device_attr& record);
[[nodiscard]] Fields fields(const ibv_device_attr_ex& record);
[[nodiscard]] Fields fields(const ibv_port_attr& record);
[[nodiscard]] Fields fields(const ibv_ah_attr& record);
[[nodiscard]] Fields fields(const ibv_qp_cap& record);
[[nodiscard]] Fields fields(const ibv_qp_attr& record);
[[nodiscard]] Fields fields(const ibv_qp_init_attr& record);
[[nodiscard]] Fields fields(const ibv_srq_attr& record);
[[nodiscard]] Fields fields(const ibv_ece& record);
[[nodiscard]] Fields fields(const ibv_send_wr& record);
[[nodiscard]] Fields fields(const ibv_recv_wr& record);
[[nodiscard]] Fields fields(const ibv_odp_caps& record);
[[nodiscard]] Fields fields(const ibv_tso_caps& record);
[[nodiscard]] Fields fields(const mlx5dv_context& record);
[[nodiscard]] Fields fields(const ibv_global_route& record);
[[nodiscard]] Fields fields(const ibv_grh& record);
[[nodiscard]] Fields fields(const ibv_sge& record);
[[nodiscard]] Fields fields(const ibv_wc& record);
[[nodiscard]] Fields fields(const ibv_qp_init_attr_ex& record);
[[nodiscard]] Fields fields(const ibv_srq_init_attr_ex& record);
[[nodiscard]] Fields fields(const ibv_cq_init_attr_ex& record);
[[nodiscard]] Fields fields(const ibv_wq_init_attr& record);
[[nodiscard]] Fields fields(const ibv_mw_bind_info& record);
[[nodiscard]] Fields fields(const ibv_alloc_dm_attr& record);
[[nodiscard]] Fields fields(const ibv_async_event& record);
[[nodiscard]] Fields fields(const ibv_data_buf& record);
[[nodiscard]] Fields fields(const ibv_flow_attr& record);
[[nodiscard]] Fields fields(const ibv_gid& record);
[[nodiscard]] Fields fields(const ibv_gid_entry& record);
[[nodiscard]] Fields fields(const ibv_modify_cq_attr& record);
[[nodiscard]] Fields fields(const ibv_mw_bind& record);
[[nodiscard]] Fields fields(const ibv_ops_wr& record);
[[nodiscard]] Fields fields(const ibv_parent_domain_init_attr& record);
[[nodiscard]] Fields fields(const ibv_poll_cq_attr& record);
[[nodiscard]] Fields fields(const ibv_qp_open_attr& record);
[[nodiscard]] Fields fields(const ibv_qp_rate_limit_attr& record);
[[nodiscard]] Fields fields(const ibv_query_device_ex_input& record);
[[nodiscard]] Fields fields(const ibv_rwq_ind_table_init_attr& record);
[[nodiscard]] Fields fields(const ibv_srq_init_attr& record);
[[nodiscard]] Fields fields(const ibv_values_ex& record);
[[nodiscard]] Fields fields(const ibv_wc_tm_info& record);
[[nodiscard]] Fields fields(const ibv_wq_attr& record);
[[nodiscard]] Fields fields(const ibv_xrcd_init_attr& record);
[[nodiscard]] Fields fields(const mlx5dv_context_attr& record);
[[nodiscard]] Fields fields(const rdma_cm_join_mc_attr_ex& record);
[[nodiscard]] Fields fields(const newer::CompCntrCaps& record);
[[nodiscard]] Fields fields(const newer::CompCntrInitAttr& record);
[[nodiscard]] Fields fields(const newer::DmahInitAttr& record);
[[nodiscard]] Fields fields(const newer::MrInitAttr& record);
[[nodiscard]] Fields fields(const newer::QpAttachCompCntrAttr& record);

/// The same for libmlx5's structs, whose enums are shown as numbers. Keys and credentials are left out.
[[nodiscard]] Fields fields(const mlx5dv_ah& record);
[[nodiscard]] Fields fields(const mlx5dv_clock_info& record);
[[nodiscard]] Fields fields(const mlx5dv_cq& record);
[[nodiscard]] Fields fields(const mlx5dv_crypto_attr& record);
[[nodiscard]] Fields fields(const mlx5dv_crypto_login_attr& record);
[[nodiscard]] Fields fields(const mlx5dv_dek_attr& record);
[[nodiscard]] Fields fields(const mlx5dv_dek_init_attr& record);
[[nodiscard]] Fields fields(const mlx5dv_dm& record);
[[nodiscard]] Fields fields(const mlx5dv_dr_matcher_layout& record);
[[nodiscard]] Fields fields(const mlx5dv_mkey_conf_attr& record);
[[nodiscard]] Fields fields(const mlx5dv_mkey_err& record);
[[nodiscard]] Fields fields(const mlx5dv_pd& record);
[[nodiscard]] Fields fields(const mlx5_ib_uapi_query_port& record);
[[nodiscard]] Fields fields(const mlx5dv_qp& record);
[[nodiscard]] Fields fields(const mlx5dv_rwq& record);
[[nodiscard]] Fields fields(const mlx5dv_sig_block_attr& record);
[[nodiscard]] Fields fields(const mlx5dv_sig_block_domain& record);
[[nodiscard]] Fields fields(const mlx5dv_sig_crc& record);
[[nodiscard]] Fields fields(const mlx5dv_sig_t10dif& record);
[[nodiscard]] Fields fields(const mlx5dv_srq& record);

/// Lists the members of one of the library's types that mean something, with enums and flags by name.
/// Throws: what the accessors of `record` throw.
[[nodiscard]] Fields fields(const Device& record);
[[nodiscard]] Fields fields(const CqOptions& record);
[[nodiscard]] Fields fields(const ExtendedCqOptions& record);
[[nodiscard]] Fields fields(const QpOptions& record);
[[nodiscard]] Fields fields(const ConnectOptions& record);
[[nodiscard]] Fields fields(const SrqOptions& record);
[[nodiscard]] Fields fields(const WorkQueueOptions& record);
[[nodiscard]] Fields fields(const FlowSpec& record);
[[nodiscard]] Fields fields(const FlowOptions& record);
[[nodiscard]] Fields fields(const ConnectionParameters& record);
[[nodiscard]] Fields fields(const DatagramPeer& record);
[[nodiscard]] Fields fields(const AddressHints& record);
[[nodiscard]] Fields fields(const AddressInfo& record);
[[nodiscard]] Fields fields(const CmEvent& record);
[[nodiscard]] Fields fields(const AsyncEvent& record);
[[nodiscard]] Fields fields(const Completion& record);
[[nodiscard]] Fields fields(const GidEntry& record);
[[nodiscard]] Fields fields(const QpAddress& record);
[[nodiscard]] Fields fields(const QpAttributes& record);
[[nodiscard]] Fields fields(const QpCapacity& record);
[[nodiscard]] Fields fields(const RemoteSlice& record);
[[nodiscard]] Fields fields(const Slice& record);
[[nodiscard]] Fields fields(const ActivateOptions& record);
[[nodiscard]] Fields fields(const CmId::JoinOptions& record);
[[nodiscard]] Fields fields(const CmId::Transition& record);
[[nodiscard]] Fields fields(const CompletionView& record);
[[nodiscard]] Fields fields(const ConnectionOptions& record);
[[nodiscard]] Fields fields(const Destination& record);
[[nodiscard]] Fields fields(const DmaHandleOptions& record);
[[nodiscard]] Fields fields(const ParentDomainOptions& record);
[[nodiscard]] Fields fields(const PeerOptions& record);
[[nodiscard]] Fields fields(const PostOptions& record);
[[nodiscard]] Fields fields(const Posted& record);
[[nodiscard]] Fields fields(const QpQuery& record);
[[nodiscard]] Fields fields(const RegisterOptions& record);
[[nodiscard]] Fields fields(const ResolveOptions& record);
[[nodiscard]] Fields fields(const Segmentation& record);
[[nodiscard]] Fields fields(const SendOptions& record);
[[nodiscard]] Fields fields(const Source& record);
[[nodiscard]] Fields fields(const TaggedReceive& record);
[[nodiscard]] Fields fields(const TagOptions& record);
[[nodiscard]] Fields fields(const WindowBinding& record);
[[nodiscard]] Fields fields(const Column::Strided& record);
[[nodiscard]] Fields fields(const DcDestination& record);
[[nodiscard]] Fields fields(const DmaBuf& record);
[[nodiscard]] Fields fields(const ReadPair& record);
[[nodiscard]] Fields fields(const WritePair& record);
[[nodiscard]] Fields fields(const ConvertedProfile& record);
[[nodiscard]] Fields fields(const cluster::ListenerStatus& record);
[[nodiscard]] Fields fields(const cluster::Outcome& record);
[[nodiscard]] Fields fields(const cluster::PortStatus& record);
[[nodiscard]] Fields fields(const cluster::Process& record);
[[nodiscard]] Fields fields(const cluster::QpStatus& record);
[[nodiscard]] Fields fields(const cluster::QueueStatus& record);
[[nodiscard]] Fields fields(const cluster::RegionStatus& record);
[[nodiscard]] Fields fields(const cluster::RuleStatus& record);
[[nodiscard]] Fields fields(const cluster::Target& record);
[[nodiscard]] Fields fields(const cluster::Traffic& record);
[[nodiscard]] Fields fields(const efa::CounterMemory& record);
[[nodiscard]] Fields fields(const efa::CqLayout& record);
[[nodiscard]] Fields fields(const efa::DeviceAttributes& record);
[[nodiscard]] Fields fields(const efa::QpInitAttr& record);
[[nodiscard]] Fields fields(const efa::QueueLayouts& record);
[[nodiscard]] Fields fields(const efa::ReceiveShape& record);
[[nodiscard]] Fields fields(const efa::RegionAttributes& record);
[[nodiscard]] Fields fields(const efa::RouteAttributes& record);
[[nodiscard]] Fields fields(const efa::SendShape& record);
[[nodiscard]] Fields fields(const efa::SrdOptions& record);
[[nodiscard]] Fields fields(const efa::WorkQueueLayout& record);
[[nodiscard]] Fields fields(const mlx5::CqExtras& record);
[[nodiscard]] Fields fields(const mlx5::CryptoLoginOptions& record);
[[nodiscard]] Fields fields(const mlx5::DcAddress& record);
[[nodiscard]] Fields fields(const mlx5::DcInitiatorOptions& record);
[[nodiscard]] Fields fields(const mlx5::DcTargetOptions& record);
[[nodiscard]] Fields fields(const mlx5::DevxEvent& record);
[[nodiscard]] Fields fields(const mlx5::ExportSizes& record);
[[nodiscard]] Fields fields(const mlx5::FlowMatcherOptions& record);
[[nodiscard]] Fields fields(const mlx5::KeyConfiguration& record);
[[nodiscard]] Fields fields(const mlx5::KeyOptions& record);
[[nodiscard]] Fields fields(const mlx5::LagPort& record);
[[nodiscard]] Fields fields(const mlx5::NewerCapabilities& record);
[[nodiscard]] Fields fields(const mlx5::QpExtras& record);
[[nodiscard]] Fields fields(const mlx5::Share& record);
[[nodiscard]] Fields fields(const mlx5::Stride& record);
[[nodiscard]] Fields fields(const mlx5::Striding& record);
[[nodiscard]] Fields fields(const mlx5::UmemOptions& record);
[[nodiscard]] Fields fields(const mlx5::VfioOptions& record);
[[nodiscard]] Fields fields(const mlx5::WorkQueueExtras& record);
[[nodiscard]] Fields fields(const mlx5::dr::Branch& record);
[[nodiscard]] Fields fields(const mlx5::dr::MeterOptions& record);
[[nodiscard]] Fields fields(const mlx5::dr::SamplerOptions& record);
/// A region is not the slice that it converts to.
Fields fields(const MemoryRegion& record) = delete;
/// For the values that the flow specifications match.
template <typename Value>
[[nodiscard]] Fields fields(const Match<Value>& record);

/// A type that `fields` takes.
template <typename Record>
concept HasFields = requires(const Record& record) { verbsmith::fields(record); };

/// Joins them as "{name: value, name: value}".
[[nodiscard]] std::string to_string(const Fields& fields);

/// The `fields` of `record`, joined.
/// Throws: what `fields` throws.
template <HasFields Record>
[[nodiscard]] std::string to_string(const Record& record) {
  return to_string(fields(record));
}

/// Prints `to_string(value)`. C++ does not look here for rdma-core's own structs: call `verbsmith::to_string`
/// on those.
/// Throws: what `fields` or the stream throws.
/// Threads: as the stream allows.
template <typename Traits, typename Value>
  requires HasFields<Value> || std::same_as<Value, Gid> || std::same_as<Value, SocketAddress>
std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& stream, const Value& value) {
  return stream << to_string(value);
}

// Argument-dependent look-up searches only the namespace of the struct itself.
namespace cluster {
using verbsmith::operator<<;
}  // namespace cluster
namespace efa {
using verbsmith::operator<<;
}  // namespace efa
namespace mlx5 {
using verbsmith::operator<<;
}  // namespace mlx5
namespace mlx5::dr {
using verbsmith::operator<<;
}  // namespace mlx5::dr

}  // namespace verbsmith

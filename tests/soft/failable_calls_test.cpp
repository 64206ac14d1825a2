// Every function of the soft device either can be failed by a rule, or cannot fail on hardware.
#include "soft/fabric/faults/failable_calls.hpp"

#include <deque>
#include <functional>
#include <iterator>
#include <map>
#include <set>
#include <sstream>

#include "soft/frontend/mlx5/mlx5.hpp"
#include "soft/soft.hpp"
#include "support/fixture.hpp"

namespace verbsmith::test {
namespace {

/// Makes arguments. A rule strikes before a verb looks at more than its object's context, so most can be
/// blank.
class Caller {
 public:
  template <typename Result, typename... Parameters>
  void call(Result (*function)(Parameters...)) {
    function(make<Parameters>()...);
  }

  Side side;

 private:
  template <typename Parameter>
  Parameter make() {
    if constexpr (std::is_same_v<Parameter, ibv_context*>) {
      return side.context.native();
    } else if constexpr (std::is_same_v<Parameter, ibv_device*>) {
      return side.context.native()->device;
    } else if constexpr (std::is_same_v<Parameter, ibv_qp*>) {
      return side.qp.native();
    } else if constexpr (std::is_same_v<Parameter, ibv_cq*>) {
      return side.qp.send_cq().native();
    } else if constexpr (std::is_same_v<Parameter, ibv_mr*>) {
      return side.memory.native();
    } else if constexpr (std::is_same_v<Parameter, const char*>) {
      return "7";  // a host and a port that need no look-up
    } else if constexpr (std::is_same_v<Parameter, const rdma_addrinfo*>) {
      return nullptr;
    } else if constexpr (std::is_pointer_v<Parameter>) {
      return reinterpret_cast<Parameter>(blanks_.emplace_back(Blank{side.context.native()}).data());
    } else {
      return {};
    }
  }

  /// Every object of libibverbs, and an id of librdmacm, begins with its context.
  using Blank = std::array<ibv_context*, 256>;
  std::deque<Blank> blanks_;
};

using Calls = std::multimap<std::string, std::function<void()>>;

std::string plain_name(const std::string& name) {
  static const std::map<std::string, std::string> others{
      {"_ibv_query_comp_cntr_caps", "ibv_query_comp_cntr_caps"},
      {"_ibv_query_gid_ex", "ibv_query_gid"},
      {"_ibv_query_gid_table", "ibv_query_gid_table"},
      {"ibv_create_ah_from_wc", "ibv_init_ah_from_wc"},
      {"rdma_reject_ece", "rdma_reject"}};
  if (others.contains(name)) return others.at(name);
  if (name.starts_with("ibv_reg_")) return "ibv_reg_mr";
  const bool is_extended =
      name.ends_with("_ex") && name != "ibv_query_rt_values_ex" && name != "ibv_qp_to_qp_ex";
  return is_extended ? name.substr(0, name.size() - 3) : name;
}

Calls all_calls(Caller& caller, const DeviceMemory& memory, const WorkQueue& queue) {
  Calls calls;
  const auto add = [&](const char* name, auto* function) {
    calls.emplace(plain_name(name), [&caller, function] { caller.call(function); });
  };
#define VERB(name, symbol, version) add(#symbol, soft::verbs::name);
#define CM(name, symbol, version) add(#symbol, soft::cm::name);
  VERBSMITH_VERBS_FUNCTIONS(VERB)
  VERBSMITH_CM_FUNCTIONS(CM)
  add("mlx5dv_open_device", soft::mlx5::open_device);
  add("mlx5dv_query_device", soft::mlx5::query_device);

  // rdma-core's inline functions reach these through tables.
  const verbs_context& table = *verbs_get_ctx(caller.side.context.native());
#define EXTENDED(name) add("ibv_" #name, table.name);
#define PLAIN(name) add("ibv_" #name, table.context.ops.name);
  // clang-format off
  EXTENDED(advise_mr) EXTENDED(alloc_dm) EXTENDED(alloc_parent_domain) EXTENDED(alloc_td) EXTENDED(close_xrcd)
  EXTENDED(create_cq_ex) EXTENDED(create_qp_ex) EXTENDED(create_rwq_ind_table) EXTENDED(create_srq_ex)
  EXTENDED(create_wq) EXTENDED(dealloc_td) EXTENDED(destroy_rwq_ind_table) EXTENDED(destroy_wq) EXTENDED(free_dm)
  EXTENDED(get_srq_num) EXTENDED(modify_cq) EXTENDED(modify_qp_rate_limit) EXTENDED(modify_wq) EXTENDED(open_qp)
  EXTENDED(open_xrcd) EXTENDED(post_srq_ops) EXTENDED(query_device_ex) EXTENDED(query_port) EXTENDED(reg_dm_mr)
  PLAIN(alloc_mw) PLAIN(bind_mw) PLAIN(dealloc_mw) PLAIN(poll_cq) PLAIN(post_recv) PLAIN(post_send)
  PLAIN(post_srq_recv) PLAIN(req_notify_cq)
  add("ibv_query_rt_values_ex", table.query_rt_values);
  // clang-format on
  add("ibv_create_flow", table.ibv_create_flow);
  add("ibv_destroy_flow", table.ibv_destroy_flow);
  add("ibv_memcpy_to_dm", memory.native()->memcpy_to_dm);
  add("ibv_memcpy_from_dm", memory.native()->memcpy_from_dm);
  add("ibv_post_wq_recv", queue.native()->post_recv);
  return calls;
}

std::set<std::string> words(std::string_view text) {
  std::istringstream stream{std::string(text)};
  return {std::istream_iterator<std::string>(stream), {}};
}

TEST(FailableCalls, AreAllThatCanFailOnHardware) {
  const auto infallible = words(
      "ibv_ack_async_event ibv_ack_cq_events ibv_close_device ibv_free_buf ibv_free_device_list "
      "ibv_get_device_guid ibv_get_device_index ibv_get_device_name ibv_is_fork_initialized ibv_qp_to_qp_ex "
      "ibv_query_qp_data_in_order ibv_unimport_dm ibv_unimport_mr ibv_unimport_pd rdma_ack_cm_event "
      "rdma_destroy_ep rdma_destroy_event_channel rdma_destroy_qp rdma_destroy_srq rdma_free_devices "
      "rdma_freeaddrinfo rdma_get_dst_port rdma_get_src_port");
  Caller caller;
  const Side& side = caller.side;
  const DeviceMemory memory = side.context.allocate_device_memory(64);
  const WorkQueue queue = side.pd.create_work_queue({.cq = side.context.create_cq()});

  std::set<std::string> failed;
  for (const auto& [name, call] : all_calls(caller, memory, queue)) {
    if (infallible.contains(name)) continue;
    SCOPED_TRACE(name);
    const Faults rule("verb:errno=77,name=" + name);
    errno = 0;
    call();
    EXPECT_EQ(errno, 77);
    EXPECT_EQ(rule.hits(), 1U);
    failed.insert(name);
  }
  EXPECT_EQ(failed, words(soft::failable_calls));
}

TEST(FailableCalls, AnObjectWhoseDestructionFailedStillWorks) {
  const Pair pair;
  {
    const Faults rule("verb:name=ibv_destroy_qp,errno=EBUSY");
    EXPECT_EQ(soft::verbs::destroy_qp(pair.client.qp.native()), EBUSY);
  }
  pair.client.qp.post_write(pair.client.memory.slice(0, 8), pair.client.remote);
  EXPECT_TRUE(pair.client.next_send().ok());
}

}  // namespace
}  // namespace verbsmith::test

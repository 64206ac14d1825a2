// What providers other than the one at hand refuse or report, played by standing in for the driver's calls.
#include "verbs/provider.hpp"

#include <dlfcn.h>
#include <link.h>

#include <filesystem>

#include "driver/driver.hpp"
#include "support/fixture.hpp"

namespace verbsmith::test {
namespace {

/// Puts `replacement` in the place of a function until the end of the scope.
template <typename Function>
class StandIn {
 public:
  static inline Function* original = nullptr;

  StandIn(Function* const& entry, std::type_identity_t<Function*> replacement)
      : entry_(const_cast<Function*&>(entry)) {
    original = std::exchange(entry_, replacement);
  }
  StandIn(const StandIn&) = delete;
  StandIn& operator=(const StandIn&) = delete;
  ~StandIn() { entry_ = original; }

 private:
  Function*& entry_;
};

using CreateCq = StandIn<decltype(ibv_create_cq)>;
using CreateExtendedCq = StandIn<ibv_cq_ex*(ibv_context*, ibv_cq_init_attr_ex*)>;

std::nullptr_t refuse() {
  errno = EOPNOTSUPP;
  return nullptr;
}

void expect_a_wait_to_work(const CompletionQueue& cq) {
  const Side side({.qp = {.send_cq = cq}}, cq.context());
  side.qp.connect(side.qp.address());
  EXPECT_ERROR(cq.wait(1ms), ETIMEDOUT);
  side.qp.post_write({}, side.memory.remote(), {.id = 5});
  EXPECT_EQ(side.sent().id(), 5U);
}

TEST(Irdma, GivesTheStandardFieldsThatItHas) {
  const Context context = Context::open();
  const CreateExtendedCq irdma(verbs_get_ctx(context.native())->create_cq_ex,
                               [](ibv_context* owner, ibv_cq_init_attr_ex* wanted) {
                                 return (wanted->wc_flags & IBV_WC_EX_WITH_DLID_PATH_BITS) != 0
                                            ? refuse()
                                            : CreateExtendedCq::original(owner, wanted);
                               });
  const ExtendedCompletionQueue cq = context.create_extended_cq();
  EXPECT_TRUE(cq.channel());
  expect_a_wait_to_work(cq);
  EXPECT_ERROR(context.create_extended_cq({.fields = CompletionFields::dlid_path_bits}), EOPNOTSUPP);
}

TEST(Efa, WithoutEventsGivesCqsWithoutAChannel) {
  const Context context = Context::open();
  const CreateCq plain(driver::get().verbs.create_cq, [](ibv_context* owner, int entries, void* user,
                                                         ibv_comp_channel* channel, int vector) {
    return channel != nullptr ? refuse() : CreateCq::original(owner, entries, user, channel, vector);
  });
  const CreateExtendedCq extended(
      verbs_get_ctx(context.native())->create_cq_ex, [](ibv_context* owner, ibv_cq_init_attr_ex* wanted) {
        return wanted->channel != nullptr ? refuse() : CreateExtendedCq::original(owner, wanted);
      });
  for (const CompletionQueue& cq :
       std::array<CompletionQueue, 2>{context.create_cq(), context.create_extended_cq()}) {
    EXPECT_FALSE(cq.channel());
    expect_a_wait_to_work(cq);
  }
  EXPECT_ERROR(context.create_cq({.channel = context.create_channel()}), EOPNOTSUPP);
}

TEST(Siw, IsNotAskedWhetherAPlainQpIsExtended) {
  const StandIn bare(driver::get().verbs.qp_to_qp_ex, [](ibv_qp*) -> ibv_qp_ex* {
    ADD_FAILURE() << "that reads past the end of a bare ibv_qp";
    return nullptr;
  });
  const Side side;
  EXPECT_EQ(side.qp.native_ex(), nullptr);
  side.qp.batch().submit();
  EXPECT_EQ(QueuePair::borrow(side.qp.native()).number(), side.qp.number());
}

TEST(BnxtRe, HasBareQpsInTheReleasesThatCreateNoOthers) {
  Dl_info verbs_library{};
  void* verbs = dlopen("libibverbs.so.1", RTLD_LAZY);
  if (verbs == nullptr || dladdr(dlsym(verbs, "ibv_get_device_list"), &verbs_library) == 0) GTEST_SKIP();
  const auto folder = std::filesystem::path(verbs_library.dli_fname).parent_path();
  void* provider = dlopen((folder / "libibverbs/libbnxt_re-rdmav34.so").c_str(), RTLD_LAZY);
  link_map* mapping = nullptr;
  if (provider == nullptr || dlinfo(provider, RTLD_DI_LINKMAP, static_cast<void*>(&mapping)) != 0)
    GTEST_SKIP();

  // Only where these lie matters: they are never called.
  const auto provider_with = [](void* post_send, void* create_qp_ex) {
    verbs_context context{};
    context.sz = sizeof context;
    context.context.abi_compat = __VERBS_ABI_IS_EXTENDED;
    context.context.ops.post_send = reinterpret_cast<decltype(ibv_context_ops::post_send)>(post_send);
    context.create_qp_ex = reinterpret_cast<decltype(verbs_context::create_qp_ex)>(create_qp_ex);
    return detail::provider_of(&context.context);
  };
  EXPECT_TRUE(provider_with(mapping->l_ld, verbs_library.dli_saddr).has_bare_qps);
  EXPECT_FALSE(provider_with(mapping->l_ld + 1, mapping->l_ld).has_bare_qps);
}

TEST(DataInOrder, WithinEach128BytesIsNotInOrder) {
  const StandIn card(driver::get().verbs.query_qp_data_in_order,
                     [](ibv_qp*, ibv_wr_opcode opcode, std::uint32_t) -> int {
                       return newer::IBV_QUERY_QP_DATA_IN_ORDER_ALIGNED_128_BYTES |
                              (opcode == IBV_WR_SEND ? newer::IBV_QUERY_QP_DATA_IN_ORDER_WHOLE_MSG : 0);
                     });
  const Side side;
  constexpr std::uint32_t as_mask = newer::IBV_QUERY_QP_DATA_IN_ORDER_RETURN_CAPS;
  EXPECT_EQ(side.qp.query_data_in_order(Opcode::write, as_mask), 2);
  EXPECT_FALSE(side.qp.writes_in_order(Opcode::write, as_mask));
  EXPECT_TRUE(side.qp.writes_in_order(Opcode::send, as_mask));
}

}  // namespace
}  // namespace verbsmith::test

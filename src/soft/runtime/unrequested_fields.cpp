#include "soft/runtime/unrequested_fields.hpp"

#include "soft/runtime/guards.hpp"
#include "soft/strict/strict.hpp"

namespace verbsmith::soft {
namespace {

void report_field(const char* flag) noexcept {
  if (strict::is_waived(strict::Rule::unrequested_field)) return;
  const LockGuard guard;
  if (guard.is_nested()) return;
  strict::report_call(strict::Rule::unrequested_field, nullptr, [flag] {
    return support::format("a field is read from an extended CQ that was made without {}", flag);
  });
}

/// `lacks` is given a reader and its flag.
void replace_readers(ibv_cq_ex& cq, auto lacks) noexcept {
#define VERBSMITH_REPLACE(reader, flag)                                       \
  if (lacks(cq.reader, flag)) {                                               \
    cq.reader = [](ibv_cq_ex*) {                                              \
      report_field(#flag);                                                    \
      return std::invoke_result_t<decltype(ibv_cq_ex::reader), ibv_cq_ex*>{}; \
    };                                                                        \
  }
  VERBSMITH_REPLACE(read_byte_len, IBV_WC_EX_WITH_BYTE_LEN)
  VERBSMITH_REPLACE(read_imm_data, IBV_WC_EX_WITH_IMM)
  VERBSMITH_REPLACE(read_qp_num, IBV_WC_EX_WITH_QP_NUM)
  VERBSMITH_REPLACE(read_src_qp, IBV_WC_EX_WITH_SRC_QP)
  VERBSMITH_REPLACE(read_slid, IBV_WC_EX_WITH_SLID)
  VERBSMITH_REPLACE(read_sl, IBV_WC_EX_WITH_SL)
  VERBSMITH_REPLACE(read_dlid_path_bits, IBV_WC_EX_WITH_DLID_PATH_BITS)
  VERBSMITH_REPLACE(read_completion_ts, IBV_WC_EX_WITH_COMPLETION_TIMESTAMP)
  VERBSMITH_REPLACE(read_cvlan, IBV_WC_EX_WITH_CVLAN)
  VERBSMITH_REPLACE(read_flow_tag, IBV_WC_EX_WITH_FLOW_TAG)
  VERBSMITH_REPLACE(read_completion_wallclock_ns, IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK)
#undef VERBSMITH_REPLACE
  if (!lacks(cq.read_tm_info, IBV_WC_EX_WITH_TM_INFO)) return;
  cq.read_tm_info = [](ibv_cq_ex*, ibv_wc_tm_info* info) {
    report_field("IBV_WC_EX_WITH_TM_INFO");
    *info = {};
  };
}

}  // namespace

void report_unrequested_fields(ibv_cq_ex& cq, std::uint64_t wc_flags) noexcept {
  if (strict::is_on(strict::Rule::unrequested_field))
    replace_readers(cq, [wc_flags](auto*, std::uint64_t flag) { return (wc_flags & flag) == 0; });
}

void report_unrequested_fields(ibv_cq_ex& cq) noexcept {
  if (strict::is_on(strict::Rule::unrequested_field))
    replace_readers(cq, [](auto* reader, std::uint64_t) { return reader == nullptr; });
}

}  // namespace verbsmith::soft

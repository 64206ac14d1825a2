#include "soft/strict/report/rules.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <filesystem>

#include "soft/fabric/faults/rule.hpp"
#include "soft/refusal.hpp"
#include "support/environment.hpp"
#include "support/words.hpp"

namespace verbsmith::soft::strict {
namespace {

constexpr auto rule_texts = std::to_array<RuleText>({
    {"buffer-changed",
     "It reads and writes a request's memory at any time until the completion, and again for a retry. It "
     "would send the new bytes, or overwrite them.",
     "Leave the buffer alone until you have polled this request's completion, or a later one of its send "
     "queue. Small data can go inline."},
    {"buffer-freed",
     "It goes on using the pages. It would send, or overwrite, whatever the allocator puts there next.",
     "Free the buffer after you have polled a completion that covers the request, or have destroyed its "
     "queue."},
    {"region-deregistered",
     "It looks the key up when it gets to the request, which would then fail with a protection error, and "
     "the QP with it.",
     "Deregister after you have polled a completion that covers the request, or have destroyed its queue."},
    {"ah-destroyed",
     "Some cards, such as EFA, look the handle up when they get to the request. It would fail, or go to the "
     "next owner of that handle.",
     "Destroy the handle after you have polled a completion that covers the request."},
    {"stale-registration",
     "It pinned the pages when they were registered, and still uses those. It would send old data, or write "
     "where the program cannot see, and report success.",
     "Deregister before the memory goes, and register the new memory. A cache of registrations must drop the "
     "entry. Or register with IBV_ACCESS_ON_DEMAND."},
    {"missing-fence",
     "It starts a request without waiting for the responses to earlier ones, and a responder may answer a "
     "read late. Either request could see the wrong bytes.",
     "Give the later request IBV_SEND_FENCE, or poll the earlier one's completion first. Only polling helps "
     "for inline data, for a receive, between QPs, and on SRD."},
    {"empty-sge", "Some cards take a length of 0 for 2 GiB, or fail the request.",
     "Leave the SGE out. A request may have none."},
    {"sge-beyond-region",
     "Some cards check the whole SGE, however little of it the message fills, and fail it with a protection "
     "error.",
     "End the SGE within the region, or register more."},
    {"read-depth",
     "Once that many are in flight, the responder fails the connection with an invalid request. With a limit "
     "of 0, some cards never send the request.",
     "Set max_rd_atomic to at least 1, and to at most the peer's max_dest_rd_atomic."},
    {"unrequested-field",
     "mlx5 leaves the function that reads it null, so the program would crash. Other cards give any value.",
     "Add the field's flag to wc_flags of ibv_create_cq_ex."},
    {"inside-poll",
     "The provider holds the CQ's lock from ibv_start_poll to ibv_end_poll. mlx5 takes it again here, and "
     "spins for ever.",
     "Call ibv_end_poll first. Count the free slots, so that no post inside a poll meets a full queue."},
    {"batch-without-data",
     "mlx5 finishes a request when it gets its data. It would drop this one, and report success.",
     "Call ibv_wr_set_sge_list with no SGEs."},
    {"scatter-to-iova",
     "mlx5 delivers up to 32 bytes within the completion, and the CPU copies them to the SGE's address. It "
     "would crash, or overwrite other memory.",
     "Use a region whose iova is its address, or set MLX5_SCATTER_TO_CQE=0."},
    {"unknown-gid", "Nobody would answer: the address fails to resolve, or the requests run out of retries.",
     "Use a GID that ibv_query_gid gives on the peer's port."},
    {"file-mapping",
     "From about Linux 6.5 the registration fails with EFAULT. Before that, the file system does not learn "
     "of the writes, and can lose them.",
     "Register anonymous memory, a private mapping, or a file on tmpfs or hugetlbfs. Or register for reading "
     "only, or with IBV_ACCESS_ON_DEMAND."},
    {"low-port", "The kernel refuses with EACCES.",
     "Use a port from 1024 on, or give the program CAP_NET_BIND_SERVICE."},
    {"controlled-qkey", "The kernel refuses with EPERM.",
     "Use a Q_Key below 0x80000000, or give the program CAP_NET_RAW."},
    {"loopback-listener",
     "The kernel takes a loopback address for a wildcard, so any host of the fabric could connect.",
     "Listen at an address of the RDMA interface, or at the wildcard if that is meant. Verbsmith's own "
     "listeners reject other hosts."},
    {"link-local-scope", "The kernel refuses with EINVAL.", "Set sin6_scope_id to the interface's index."},
    {"late-completions"},
    {"unordered-bytes"},
    {"garbage-fields"},
    {"cm-races"},
});
static_assert(rule_texts.size() == static_cast<std::size_t>(Rule::cm_races) + 1);

[[noreturn]] void refuse_rule_name(std::string_view name) {
  std::vector<std::string> known;
  known.reserve(rule_texts.size());
  for (const RuleText& text : rule_texts) known.emplace_back(text.name);
  refuse(EINVAL, "strict mode has no rule '{}'; it has {}", name, support::joined(known));
}

}  // namespace

const RuleText& text_of(Rule rule) noexcept { return rule_texts[static_cast<std::size_t>(rule)]; }

std::uint32_t rules_switched_off() {
  std::uint32_t off = 0;
  for (std::string_view rest = support::setting("VERBSMITH_STRICT_OFF"); !rest.empty();) {
    const std::string_view name = rest.substr(0, rest.find_first_of(", \n"));
    rest.remove_prefix(std::min(name.size() + 1, rest.size()));
    if (name.empty()) continue;
    const auto found = std::ranges::find(rule_texts, name, &RuleText::name);
    if (found == rule_texts.end()) refuse_rule_name(name);
    off |= 1U << (found - rule_texts.begin());
  }
  return off;
}

std::optional<Settings> Settings::from_environment() {
  const std::string_view wanted = support::setting("VERBSMITH_STRICT", "0");
  if (wanted == "0") return std::nullopt;
  if (wanted != "1") refuse(EINVAL, "VERBSMITH_STRICT is '{}'; it can be 1 or 0", wanted);
  rules_switched_off();
  Settings settings{.seed = seed_from_environment(),
                    .json_file = std::string(support::setting("VERBSMITH_STRICT_JSON")),
                    .tally_files = std::string(support::setting("VERBSMITH_STRICT_FILES"))};
  if (settings.json_file.empty()) return settings;
  settings.json_file = std::filesystem::absolute(settings.json_file);
  const int file =
      ::open(settings.json_file.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_NONBLOCK | O_CLOEXEC, 0666);
  const int error = errno;
  if (file < 0)
    refuse(error, "strict mode's reports cannot go to {}: {}", settings.json_file, std::strerror(error));
  ::close(file);
  return settings;
}

}  // namespace verbsmith::soft::strict

// What another process can ask of this one, and what it can give `verbsmith ps` for its status.
#include <sys/socket.h>
#include <unistd.h>

#include <array>

#include "cluster/members.hpp"
#include "fuzz/fuzz.hpp"
#include "soft/runtime/guards.hpp"
#include "verbsmith/faults.hpp"

namespace {

using namespace verbsmith::soft;
using verbsmith::fuzz::Input;
using verbsmith::fuzz::require;
namespace cluster = verbsmith::cluster;

void read_status(std::string_view bytes) {
  const Member member{.outcome = Member::Outcome::replied, .status = decode_status(bytes)};
  if (!member.status) return;
  require(bytes.starts_with(encode_status(*member.status)), "a status is written as it was read");
  const cluster::Process process = cluster::detail::process_of(member);
  require(cluster::to_json({&process, 1}).ends_with('}'), "any status can be shown");
}

/// Inputs seldom get the counts right, so this one makes the frame and leaves them the contents.
std::string framed_status(Input& input) {
  Status status{.process = input.take<ProcessRecord>()};
  const auto fill = [&](auto& part) {
    part.resize(input.take<std::uint8_t>() % 4);
    for (auto& record : part) record = input.take<std::remove_reference_t<decltype(record)>>();
  };
  std::apply([&](auto&... parts) { (fill(parts), ...); },
             std::tie(status.command, status.rules, status.rule_hits, status.addresses, status.partitions,
                      status.ports, status.listeners, status.qps, status.cqs, status.srqs, status.regions));
  return encode_status(status);
}

ManagementReply ask(const ManagementRequest& request) {
  std::array<int, 2> ends{};
  require(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data()) == 0, "there is a socket pair");
  const Descriptor asker([&] { return ends[0]; });
  const Descriptor asked([&] { return ends[1]; });
  send(ends[0], &request, sizeof request, 0);
  Runtime::get().management().answer(asked);
  ManagementReply reply;
  require(recv(ends[0], &reply, sizeof reply, MSG_DONTWAIT) == sizeof reply, "each request is answered");
  return reply;
}

void answer_request(Input& input) {
  using Kind = ManagementRequest::Kind;
  ManagementRequest request{.kind = Kind{input.take<std::uint8_t>() % 8U},
                            .partition = input.take<Partition>()};
  input.text().copy(request.rules.data(), request.rules.size());
  const ManagementReply reply = ask(request);
  require(reply.error == 0 || !text_in(reply.detail).empty(), "a refusal says why");
  const std::uint32_t undone =
      ask({.kind = Kind::lift_rules}).changes + ask({.kind = Kind::heal_all}).changes;
  require(undone == reply.changes, "what was added can be lifted");
}

}  // namespace

VERBSMITH_FUZZ {
  [[maybe_unused]] static const verbsmith::Faults joined = [] {
    setenv("VERBSMITH_DRIVER", "soft", 1);
    setenv("VERBSMITH_ADDRESS", "10.9.0.1", 1);
    setenv("VERBSMITH_FABRIC", ("fuzz-" + std::to_string(getpid())).c_str(), 1);
    return verbsmith::Faults("");
  }();
  switch (input.take<std::uint8_t>() % 3) {
    case 0: return read_status(input.text());
    case 1: return read_status(framed_status(input));
    default: return answer_request(input);
  }
}

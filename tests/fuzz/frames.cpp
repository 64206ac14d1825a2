// Frames, TSO headers and flow rules.
#include <bit>
#include <vector>

#include "fuzz/fuzz.hpp"
#include "soft/refusal.hpp"
#include "soft/wire/ethernet/checksum.hpp"
#include "soft/wire/ethernet/flow_rule.hpp"
#include "soft/wire/ethernet/tso.hpp"

namespace {

using namespace verbsmith::soft;
using verbsmith::fuzz::Input;
using verbsmith::fuzz::require;
using Frame = std::vector<std::byte>;

/// The program that makes a rule vouches for its memory, so each specification gets the room that it claims.
void match_rule(Input& input, const FrameFields& fields) {
  auto attributes = input.take<std::array<std::uint8_t, sizeof(ibv_flow_attr)>>();
  // Keep the enum within the values that its type can hold.
  std::memset(&attributes[offsetof(ibv_flow_attr, type)], 0, sizeof(ibv_flow_attr_type));
  auto head = std::bit_cast<ibv_flow_attr>(attributes);
  head.type = static_cast<ibv_flow_attr_type>(input.take<std::uint8_t>() % 4);
  head.num_of_specs %= 8;
  Frame packed(sizeof head);
  std::memcpy(packed.data(), &head, sizeof head);
  for (unsigned index = 0; index < head.num_of_specs; ++index) {
    const std::uint32_t type = input.take<std::uint16_t>();
    const std::uint16_t size = input.take<std::uint8_t>();
    constexpr std::size_t head_size = 8;
    const std::size_t start = packed.size();
    packed.resize(start + std::max<std::size_t>(size, head_size));
    std::ranges::copy(input.take_bytes(size), &packed[start]);
    std::memcpy(&packed[start], &type, sizeof type);
    std::memcpy(&packed[start + sizeof type], &size, sizeof size);
  }
  errno_result([&] {
    const FlowRule rule = parse_flow(*reinterpret_cast<const ibv_flow_attr*>(packed.data()));
    require(matches(rule, rule.value), "a rule matches its own values");
    static_cast<void>(matches(rule, fields));
  });
}

void segment(const Frame& frame, std::uint16_t mss) {
  const auto header = std::span(frame).first(frame_layout(frame).payload);
  const auto segmenter = TsoSegmenter::parse(header, mss, true);
  if (!segmenter) return;
  Frame finished = frame;
  Frame written(frame.size());
  segmenter->finish_frame(finished, mss, false);
  segmenter->write_frame(written, frame.data() + header.size(), mss, false);
  require(finished == written, "both ways of building a segment agree");
  fill_checksums(written);
  require(finished == written, "a segment has the checksums that a plain send would get");
}

}  // namespace

VERBSMITH_FUZZ {
  const auto mss = input.take<std::uint16_t>();
  const auto bytes = input.take_bytes(input.take<std::uint16_t>());
  Frame frame(bytes.begin(), bytes.end());

  const FrameFields fields = parse_frame(frame);
  match_rule(input, fields);
  static_cast<void>(rss_hash(fields, mss, input.take<std::array<std::uint8_t, 40>>()));
  static_cast<void>(TsoSegmenter::parse(frame, mss, false));
  segment(frame, mss);
  const bool good = fill_checksums(frame);
  require(checksums_good(frame) == good, "checksums that were filled in are good");
}

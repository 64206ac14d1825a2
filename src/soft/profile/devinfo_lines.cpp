#include "soft/profile/devinfo_lines.hpp"

#include <algorithm>

#include "support/format.hpp"

namespace verbsmith::soft {
namespace {

std::string_view without(std::string_view text, std::string_view front, std::string_view back) {
  text.remove_prefix(std::min(text.find_first_not_of(front), text.size()));
  return text.substr(0, text.find_last_not_of(back) + 1);
}

/// Browsers and word processors put these in place of blanks and line ends, and terminals add colour codes.
std::string with_plain_blanks(std::string_view text) {
  constexpr std::pair<std::string_view, std::string_view> replacements[] = {
      {"\r\n", "\n"},  {"\r", "\n"},    {"\t", " "},     {"\u00a0", " "}, {"\u2002", " "}, {"\u2003", " "},
      {"\u202f", " "}, {"\u3000", " "}, {"&nbsp;", " "}, {"\u200b", ""},  {"\ufeff", ""},  {"\x1a", ""}};
  std::string plain;
  while (!text.empty()) {
    if (text.starts_with("\x1b[")) {
      text.remove_prefix(std::min(text.find_first_not_of("0123456789;?", 2), text.size() - 1) + 1);
      continue;
    }
    const auto* found =
        std::ranges::find_if(replacements, [&](const auto& pair) { return text.starts_with(pair.first); });
    const bool is_plain = found == std::end(replacements);
    plain += is_plain ? text.substr(0, 1) : found->second;
    text.remove_prefix(is_plain ? 1 : found->first.size());
  }
  return plain;
}

/// Tools that gather output put the same text before each line, such as a host's name, or the same but for
/// its digits, such as the time or the line's number.
bool starts_like(std::string_view line, std::string_view margin) {
  const auto is_figure = [](char letter) { return letter == ' ' || (letter >= '0' && letter <= '9'); };
  return std::ranges::equal(line.substr(0, margin.size()), margin, [&](char one, char other) {
    return one == other || (is_figure(one) && is_figure(other));
  });
}

DevinfoLine split_line(std::string_view line, std::size_t number) {
  line = without(line, " >|#*`", " |`");
  const std::size_t colon = line.find(':');
  if (colon == std::string_view::npos) return {number, line, {}, false};
  return {number, without(line.substr(0, colon), "", " "), without(line.substr(colon + 1), " ", ""), true};
}

/// Whether the value shows by itself that nothing is missing from its end. "13" could have been "131072".
bool is_whole(const DevinfoLine& line) {
  constexpr std::size_t guid_length = 19;
  constexpr std::size_t gid_length = 39;
  const std::string_view value = line.value;
  if (line.label.starts_with("GID["))
    return value.size() >= gid_length || value.find(',') != std::string::npos;
  if (line.label.ends_with("_guid")) return value.size() == guid_length;
  constexpr std::string_view ends[] = {")", "kbps", "kHZ", "Bytes", " us", "Ethernet", "InfiniBand", "IB"};
  return value.empty() ||
         std::ranges::any_of(ends, [&](std::string_view end) { return value.ends_with(end); });
}

}  // namespace

std::vector<DevinfoLine> devinfo_lines(std::string& text, std::vector<std::string>& notes) {
  text = with_plain_blanks(text);
  const std::string device_start = std::string(devinfo_device_label) + ':';
  std::vector<DevinfoLine> lines;
  std::string_view margin;
  std::string_view rest = text;
  for (std::size_t number = 1; !rest.empty(); ++number) {
    std::string_view raw = rest.substr(0, rest.find('\n'));
    const bool is_ended = raw.size() != rest.size();
    rest.remove_prefix(raw.size() + (is_ended ? 1 : 0));
    const std::size_t start = raw.find(device_start);
    if (start != std::string_view::npos) margin = raw.substr(0, start);
    if (start == std::string_view::npos && lines.empty()) continue;
    if (starts_like(raw, margin)) raw.remove_prefix(margin.size());

    const DevinfoLine line = split_line(raw, number);
    const bool is_elided = line.value.ends_with("...") || line.value.ends_with("\u2026");
    if ((is_ended && !is_elided) || is_whole(line)) {
      lines.push_back(line);
    } else {
      notes.push_back(support::format("line {} may be cut short, so it is left out", number));
    }
  }
  return lines;
}

}  // namespace verbsmith::soft

#include "cli/terminal.hpp"

#include <unistd.h>

#include <cerrno>
#include <cstdio>

#include "support/environment.hpp"
#include "support/format.hpp"
#include "support/printable.hpp"
#include "verbsmith/error.hpp"

namespace verbsmith::cli {
namespace {

/// Up to and with the first separator outside backquotes.
std::string_view first_piece(std::string_view text, std::string_view separator) {
  bool quoted = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '`') quoted = !quoted;
    if (!quoted && text.substr(at).starts_with(separator)) return text.substr(0, at + separator.size());
  }
  return text;
}

std::string_view trimmed(std::string_view text) { return text.substr(0, text.find_last_not_of(' ') + 1); }

}  // namespace

void print(const std::string& text) {
  if (std::fputs(text.c_str(), stdout) == EOF || std::fflush(stdout) == EOF) {
    throw Error(errno, "cannot write to standard output");
  }
}

void complain(std::string_view message, std::string_view who) {
  std::fputs(support::format("{}: {}\n", who, support::printable(message)).c_str(), stderr);
}

bool is_coloured() {
  return ::isatty(STDOUT_FILENO) != 0 && support::setting("NO_COLOR").empty() &&
         support::setting("TERM") != "dumb";
}

std::string styled(Style style, std::string_view text) {
  static const bool colour = is_coloured();
  if (!colour || style == Style::plain) return std::string(text);
  return support::format("\033[{}m{}\033[0m", static_cast<int>(style), text);
}

std::string wrapped(std::string_view text, std::size_t column, std::string_view separator) {
  std::string lines;
  std::string line;
  while (!text.empty()) {
    const std::string_view piece = first_piece(text, separator);
    if (!line.empty() && column + line.size() + trimmed(piece).size() > line_width) {
      lines += support::format("{}\n{:{}}", trimmed(line), "", column);
      line.clear();
    }
    line += piece;
    text.remove_prefix(piece.size());
  }
  return lines + line + '\n';
}

}  // namespace verbsmith::cli

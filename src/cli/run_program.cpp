// Finding, examining and starting the program of `verbsmith run`.

#include <dlfcn.h>
#include <elf.h>
#include <unistd.h>

#include <CLI/Error.hpp>
#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <cstring>
#include <fstream>
#include <sstream>

#include "cli/run.hpp"
#include "cli/terminal.hpp"
#include "support/environment.hpp"

namespace verbsmith::cli::launch {
namespace {

/// The file that `execvp` would start, or "".
std::string find_program(const std::string& name) {
  const auto can_start = [](const std::string& file) {
    std::error_code ignored;
    return std::filesystem::is_regular_file(file, ignored) && ::access(file.c_str(), X_OK) == 0;
  };
  if (name.find('/') != std::string::npos) return can_start(name) ? name : "";
  std::istringstream folders(std::string(support::setting("PATH", "/bin:/usr/bin")) + ':');
  for (std::string folder; std::getline(folders, folder, ':');) {
    if (auto file = (std::filesystem::path(folder) / name).string(); can_start(file)) return file;
  }
  return "";
}

template <typename Record>
bool read_record(std::istream& file, std::uint64_t offset, Record& record) {
  return !file.seekg(static_cast<std::streamoff>(offset))
              .read(reinterpret_cast<char*>(&record), sizeof record)
              .fail();
}

/// Whether it is a program that names no loader. The loader itself names none either, but has a soname.
template <typename Header, typename Segment, typename Tag>
bool is_static(std::istream& file) {
  constexpr std::uint64_t most_tags = 1024;
  Header header{};
  if (!read_record(file, 0, header) || (header.e_type != ET_EXEC && header.e_type != ET_DYN)) return false;
  for (std::uint64_t index = 0; index < header.e_phnum; ++index) {
    Segment segment{};
    if (!read_record(file, header.e_phoff + index * sizeof segment, segment) || segment.p_type == PT_INTERP)
      return false;
    if (segment.p_type != PT_DYNAMIC) continue;
    for (std::uint64_t place = 0; place < std::min<std::uint64_t>(segment.p_filesz / sizeof(Tag), most_tags);
         ++place) {
      Tag tag{};
      if (!read_record(file, segment.p_offset + place * sizeof tag, tag) || tag.d_tag == DT_SONAME)
        return false;
    }
  }
  return header.e_phnum != 0;
}

}  // namespace

void fail(int status, const std::string& message) {
  complain(message, "verbsmith run");
  throw CLI::RuntimeError(status);
}

void check_card(const std::string& card, const std::string& program) {
  if (card != "mlx5" && card != "efa")
    fail(status_usage, "there is no card '" + card + "'; choose mlx5 or efa");
  const std::string provider = "lib" + card + ".so.1";
  // A program of a conda environment brings its own.
  const auto prefix = std::filesystem::path(find_program(program)).parent_path().parent_path();
  if (::access((prefix / "lib" / provider).c_str(), R_OK) == 0 ||
      ::dlopen(provider.c_str(), RTLD_LAZY) != nullptr)
    return;
  fail(status_usage, "the " + card + " card needs its provider, " + provider + "; install ibverbs-providers");
}

void warn_if_static(const std::string& program) {
  std::ifstream file(find_program(program), std::ios::binary);
  std::array<char, EI_NIDENT> start{};
  if (!read_record(file, 0, start) || std::memcmp(start.data(), ELFMAG, SELFMAG) != 0) return;
  if (start[EI_CLASS] == ELFCLASS64 ? is_static<Elf64_Ehdr, Elf64_Phdr, Elf64_Dyn>(file)
                                    : is_static<Elf32_Ehdr, Elf32_Phdr, Elf32_Dyn>(file)) {
    complain(
        "warning: " + program +
            " is statically linked, so it cannot use the soft device, though programs that it starts can",
        "verbsmith run");
  }
}

void become(std::vector<std::string> command) {
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (auto& word : command) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  ::execvp(arguments[0], arguments.data());
  const int code = errno;
  if (code == ENOENT) fail(status_not_found, command[0] + ": command not found");
  fail(status_not_executable, command[0] + ": " + std::strerror(code));
}

}  // namespace verbsmith::cli::launch

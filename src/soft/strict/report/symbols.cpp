#include "soft/strict/report/symbols.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <map>
#include <sstream>

#include "soft/os/descriptor.hpp"
#include "support/format.hpp"

namespace verbsmith::soft::strict {
namespace {

/// Has the module and the offset.
Frame locate(std::uintptr_t address) {
  struct Search {
    std::uintptr_t address;
    const char* name = nullptr;
  } search{address};
  ::dl_iterate_phdr(
      [](dl_phdr_info* module, std::size_t, void* argument) {
        auto& wanted = *static_cast<Search*>(argument);
        const std::uintptr_t offset = wanted.address - module->dlpi_addr;
        const auto holds = [&](const auto& segment) {
          return segment.p_type == PT_LOAD && offset - segment.p_vaddr < segment.p_memsz;
        };
        if (std::none_of(module->dlpi_phdr, module->dlpi_phdr + module->dlpi_phnum, holds)) return 0;
        wanted = {offset, module->dlpi_name};
        return 1;
      },
      &search);
  if (search.name == nullptr) return {.module = "?", .offset = address};
  std::error_code ignored;
  return {.module = *search.name != '\0' ? search.name
                                         : std::filesystem::read_symlink("/proc/self/exe", ignored).string(),
          .offset = search.address};
}

/// Empty if it cannot be run.
std::string output_of(std::vector<std::string> command) {
  int write_end = -1;
  const Descriptor output([&] {
    std::array<int, 2> ends{-1, -1};
    if (::pipe2(ends.data(), O_CLOEXEC) == 0) write_end = ends[1];
    return ends[0];
  });
  if (!output) return {};
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (std::string& word : command) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  posix_spawn_file_actions_t actions{};
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_adddup2(&actions, write_end, STDOUT_FILENO);
  ::posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
  pid_t child = 0;
  // With no environment, so that it gets neither the preload library nor a server of debug information.
  const int error =
      ::posix_spawnp(&child, arguments[0], &actions, nullptr, arguments.data(), &arguments.back());
  ::posix_spawn_file_actions_destroy(&actions);
  ::close(write_end);
  if (error != 0) return {};
  std::string text;
  std::array<char, 4096> part{};
  for (ssize_t size = 0; (size = ::read(output.number(), part.data(), part.size())) > 0;)
    text.append(part.data(), size);
  ::waitpid(child, nullptr, 0);
  return text;
}

using Names = std::map<std::uintptr_t, std::vector<Frame>>;

/// By offset. For each, addr2line prints the address, and then a function and a FILE:LINE for each call.
Names ask_addr2line(const std::string& module, const std::vector<std::uintptr_t>& offsets) {
  std::vector<std::string> command{"addr2line", "-a", "-f", "-i", "-C", "-e", module};
  for (const std::uintptr_t offset : offsets) command.push_back(support::format("{:#x}", offset));
  std::string output = output_of(command);
  command.front() = "llvm-addr2line";
  std::istringstream lines(output.empty() ? output_of(command) : output);
  Names names;
  std::uintptr_t offset = 0;
  for (std::string function, source; std::getline(lines, function);) {
    if (function.starts_with("0x")) {
      offset = std::strtoull(function.c_str(), nullptr, 16);
    } else if (std::getline(lines, source)) {
      const std::size_t colon = std::min(source.rfind(':'), source.size() - 1);
      const auto line = static_cast<unsigned>(std::strtoul(&source[colon + 1], nullptr, 10));
      names[offset].push_back(
          {function == "??" ? "" : function, line == 0 ? "" : source.substr(0, colon), line, module, offset});
    }
  }
  return names;
}

/// Of all addresses so far, these among them.
const Names& names_for(const std::vector<std::uintptr_t>& calls) {
  static auto& known = *new Names;  // never destroyed: there are reports at exit
  std::map<std::string, std::vector<std::uintptr_t>> offsets;
  std::vector<std::uintptr_t> fresh;
  for (const std::uintptr_t call : calls) {
    if (known.contains(call)) continue;
    const Frame& frame = known[call].emplace_back(locate(call));
    offsets[frame.module].push_back(frame.offset);
    fresh.push_back(call);
  }
  std::map<std::string, Names> answers;
  for (const auto& [module, wanted] : offsets) answers[module] = ask_addr2line(module, wanted);
  for (const std::uintptr_t call : fresh) {
    std::vector<Frame>& frames = known[call];
    if (auto& answer = answers[frames[0].module][frames[0].offset]; !answer.empty()) {
      frames = answer;
    } else if (Dl_info symbol{};
               ::dladdr(reinterpret_cast<void*>(call), &symbol) != 0 && symbol.dli_sname != nullptr) {
      frames[0].function = symbol.dli_sname;
    }
  }
  return known;
}

bool is_of_the_device(const Frame& frame) {
  const auto has = [](const std::string& text, const char* part) {
    return text.find(part) != std::string::npos;
  };
  const std::string file = std::filesystem::path(frame.module).filename();
  return file == "libverbsmith-preload.so" || file == "libverbsmith-card.so" ||
         has(frame.function, "verbsmith::soft::");
}

}  // namespace

std::vector<Frame> frames_of(const Place& place) {
  if (!place.python_frames.empty()) return place.python_frames;
  std::vector<std::uintptr_t> calls = place.return_addresses;
  for (std::uintptr_t& call : calls) --call;
  // The preload library's own frames would only be dropped again.
  calls.erase(calls.begin(),
              std::ranges::find_if_not(calls, [](auto call) { return is_of_the_device(locate(call)); }));
  // What is left of a thread of the device's own is how the C library started it.
  if (std::ranges::all_of(calls, [](auto call) { return locate(call).module.ends_with("/libc.so.6"); }))
    return {};
  const Names& names = names_for(calls);
  std::vector<Frame> frames;
  for (const std::uintptr_t call : calls) {
    for (const Frame& frame : names.at(call)) {
      is_of_the_device(frame) ? frames.clear() : frames.push_back(frame);
      if (frame.function == "main") return frames;
    }
  }
  return frames;
}

}  // namespace verbsmith::soft::strict

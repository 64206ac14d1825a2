#include "soft/strict/report/python_stack.hpp"

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <sstream>

#include "soft/os/descriptor.hpp"

namespace verbsmith::soft::strict {
namespace {

constexpr std::size_t most_python_frames = 8;

template <typename Function>
bool look_up(Function*& function, const char* name) noexcept {
  function = reinterpret_cast<Function*>(::dlsym(RTLD_DEFAULT, name));
  return function != nullptr;
}

}  // namespace

PythonStack::PythonStack() noexcept {
  is_loaded_ = look_up(own_thread_, "PyGILState_GetThisThreadState") &&
               (look_up(current_thread_, "PyThreadState_GetUnchecked") ||
                look_up(current_thread_, "_PyThreadState_UncheckedGet")) &&
               look_up(frame_of_thread_, "PyThreadState_GetFrame") &&
               look_up(frame_before_, "PyFrame_GetBack") && look_up(code_of_, "PyFrame_GetCode") &&
               look_up(line_of_, "PyFrame_GetLineNumber") &&
               look_up(attribute_of_, "PyObject_GetAttrString") && look_up(utf8_of_, "PyUnicode_AsUTF8") &&
               look_up(release_, "Py_DecRef") && look_up(retain_, "Py_IncRef") &&
               look_up(stop_collecting_, "PyGC_Disable") && look_up(start_collecting_, "PyGC_Enable") &&
               look_up(fetch_error_, "PyErr_Fetch") && look_up(restore_error_, "PyErr_Restore");
  if (!look_up(instruction_of_, "PyFrame_GetLasti")) instruction_of_ = line_of_;
  look_up(dump_, "_Py_DumpTraceback");
  ::dlerror();
}

bool PythonStack::is_running_here() const noexcept {
  Object thread = current_thread_();
  return thread != nullptr && thread == own_thread_();
}

// Asking for a frame may allocate one, and a collection would then run finalizers under the device's lock.
void PythonStack::for_each_frame(auto visit) const {
  const bool was_collecting = stop_collecting_() != 0;
  Object frame = frame_of_thread_(current_thread_());
  for (std::size_t count = 1; frame != nullptr; ++count) {
    Object code = code_of_(frame);
    visit(frame, code);
    Object before = count < most_python_frames ? frame_before_(frame) : nullptr;
    release_(code);
    release_(frame);
    frame = before;
  }
  if (was_collecting) start_collecting_();
}

std::uint64_t PythonStack::identity() const noexcept {
  std::uint64_t hash = 0;
  for_each_frame([&](Object frame, Object code) {
    hash = mix(hash, reinterpret_cast<std::uintptr_t>(code), instruction_of_(frame));
  });
  return hash;
}

std::string PythonStack::text_of(Object code, const char* attribute) const {
  Object value = attribute_of_(code, attribute);
  const char* text = value != nullptr ? utf8_of_(value) : nullptr;
  std::string result = text != nullptr ? text : "";
  release_(value);
  return result;
}

std::vector<Frame> PythonStack::frames() const {
  std::vector<Frame> found;
  std::array<Object, 3> error{};
  fetch_error_(&error[0], &error[1], &error[2]);
  for_each_frame([&](Object frame, Object code) {
    retain_(code);  // for good, so that no other code gets its address
    found.push_back(
        {text_of(code, "co_name"), text_of(code, "co_filename"), static_cast<unsigned>(line_of_(frame))});
  });
  restore_error_(error[0], error[1], error[2]);
  return found;
}

// By the function behind the module `faulthandler`.
std::vector<Frame> PythonStack::dumped_frames() const {
  Object thread = dump_ != nullptr ? own_thread_() : nullptr;
  if (thread == nullptr) return {};
  const Descriptor file([] { return ::memfd_create("verbsmith-stack", MFD_CLOEXEC); });
  if (!file) return {};
  dump_(file.number(), thread);
  std::array<char, 8192> text{};
  if (::pread(file.number(), text.data(), text.size() - 1, 0) < 0) return {};
  std::vector<Frame> found;
  std::istringstream lines(text.data());
  for (std::string line; found.size() < most_python_frames && std::getline(lines, line);) {
    const std::size_t open = line.find('"');
    const std::size_t close = line.rfind("\", line ");
    const std::size_t name = line.rfind(" in ");
    if (close == std::string::npos || name == std::string::npos) continue;
    found.push_back({line.substr(name + 4), line.substr(open + 1, close - open - 1),
                     static_cast<unsigned>(std::strtoul(&line[close + 8], nullptr, 10))});
  }
  return found;
}

}  // namespace verbsmith::soft::strict

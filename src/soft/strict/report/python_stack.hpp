// The calling thread's frames in CPython, if the process has that. Its functions are looked up by name, so
// this serves any binding, and needs no Python to build.
#pragma once

#include <cstdint>
#include <vector>

#include "soft/strict/report/place.hpp"

namespace verbsmith::soft::strict {

class PythonStack {
 public:
  /// Asks the loader, so the caller must hold no lock.
  PythonStack() noexcept;

  [[nodiscard]] bool is_loaded() const noexcept { return is_loaded_; }
  /// True if this thread holds the interpreter's lock, which `identity` and `frames` need. Neither runs
  /// Python code.
  [[nodiscard]] bool is_running_here() const noexcept;
  /// A hash of the frames. It means the same for as long as the process lasts, once `frames` has been called.
  [[nodiscard]] std::uint64_t identity() const noexcept;
  [[nodiscard]] std::vector<Frame> frames() const;
  /// Slower, but for a thread without that lock too.
  [[nodiscard]] std::vector<Frame> dumped_frames() const;

  static std::uint64_t mix(std::uint64_t hash, std::uint64_t code, std::uint64_t position) noexcept {
    hash = (hash + code) * 0x9e3779b97f4a7c15;
    return ((hash ^ hash >> 32) + position) * 0x9e3779b97f4a7c15;
  }

 private:
  using Object = void*;

  void for_each_frame(auto visit) const;
  [[nodiscard]] std::string text_of(Object code, const char* attribute) const;

  bool is_loaded_ = false;
  Object (*current_thread_)() = nullptr;
  Object (*own_thread_)() = nullptr;
  Object (*frame_of_thread_)(Object) = nullptr;
  Object (*frame_before_)(Object) = nullptr;
  Object (*code_of_)(Object) = nullptr;
  int (*line_of_)(Object) = nullptr;
  int (*instruction_of_)(Object) = nullptr;
  Object (*attribute_of_)(Object, const char*) = nullptr;
  const char* (*utf8_of_)(Object) = nullptr;
  void (*release_)(Object) = nullptr;
  void (*retain_)(Object) = nullptr;
  int (*stop_collecting_)() = nullptr;
  int (*start_collecting_)() = nullptr;
  void (*fetch_error_)(Object*, Object*, Object*) = nullptr;
  void (*restore_error_)(Object, Object, Object) = nullptr;
  void (*dump_)(int, Object) = nullptr;
};

}  // namespace verbsmith::soft::strict

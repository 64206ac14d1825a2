// A pcapng file that several processes append to, and that always ends with a whole block.
#pragma once

#include <string>

#include "soft/os/descriptor.hpp"
#include "soft/wire/packet.hpp"

namespace verbsmith::soft {

/// Both calls throw a Refusal that names the file.
class CaptureFile {
 public:
  /// The first process writes the header. A file that begins otherwise is someone's data, and is left alone.
  explicit CaptureFile(std::string path);

  /// Writes all of the blocks, or none.
  void append(Bytes blocks);

  [[nodiscard]] const std::string& path() const noexcept { return path_; }

 private:
  void open();
  void append_locked(Bytes bytes) const;
  [[noreturn]] void refuse_file(int code) const;

  std::string path_;
  std::string absolute_path_;  ///< a daemon changes its folder before it closes our descriptor
  Descriptor file_;
};

}  // namespace verbsmith::soft

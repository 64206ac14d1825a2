// The bytes of masks, values and actions, as libmlx5 takes them.
#pragma once

#include <infiniband/mlx5dv.h>

#include <cstring>
#include <span>
#include <vector>

#include "verbs/failure.hpp"
#include "verbsmith/mlx5/flow.hpp"

namespace verbsmith::detail {

/// An `mlx5dv_flow_match_parameters`, with its bytes behind it.
class MatchParameters {
 public:
  MatchParameters(std::span<const std::byte> bytes, const char* name) {
    if (bytes.size() > mlx5::max_match_size) {
      throw Error(EINVAL, format("the {} has {} bytes, but may have at most {}", name, bytes.size(),
                                 mlx5::max_match_size));
    }
    words_.resize((sizeof(mlx5dv_flow_match_parameters) + bytes.size()) / sizeof(std::uint64_t) + 1);
    const std::size_t size = bytes.size();
    std::memcpy(words_.data(), &size, sizeof size);
    if (size != 0) std::memcpy(native()->match_buf, bytes.data(), size);
  }

  mlx5dv_flow_match_parameters* native() {
    return reinterpret_cast<mlx5dv_flow_match_parameters*>(words_.data());
  }

 private:
  std::vector<std::uint64_t> words_;
};

/// An aligned copy of the commands that modify a header.
template <typename Word>
std::vector<Word> header_commands(std::span<const std::byte> bytes) {
  if (bytes.size() % sizeof(Word) != 0) {
    throw Error(EINVAL, format("the commands that modify a header have {} bytes in all, but each needs {}",
                               bytes.size(), sizeof(Word)));
  }
  std::vector<Word> words(bytes.size() / sizeof(Word));
  if (!words.empty()) std::memcpy(words.data(), bytes.data(), bytes.size());
  return words;
}

/// libmlx5 only reads such data, and refuses a pointer that comes with a size of 0.
inline void* data_or_null(std::span<const std::byte> bytes) {
  return bytes.empty() ? nullptr : const_cast<std::byte*>(bytes.data());
}

}  // namespace verbsmith::detail

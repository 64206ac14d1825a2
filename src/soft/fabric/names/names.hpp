// The names by which the processes of a fabric find each other. A name is free as soon as its holder has
// died. They are abstract sockets of one user and network namespace, or lie in VERBSMITH_FABRIC_DIR.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "soft/os/descriptor.hpp"

namespace verbsmith::soft {

/// Holds names until it is destroyed. A forked child's copy holds none.
struct Claim {
  Claim() = default;
  Claim(Claim&&) noexcept = default;
  Claim& operator=(Claim other) noexcept;
  ~Claim();

  std::vector<Descriptor> descriptors;
  std::string file;  ///< is removed at the end
};

struct ListeningSocket {
  Descriptor socket;
  Claim claim;
};

/// A fact that lasts for as long as any process states it.
struct Mark {
  std::string name;
  std::uint32_t most_holders = 1;
};

/// All sockets are SOCK_SEQPACKET, non-blocking and close-on-exec. The members throw a Refusal for failures
/// other than the ones named. Their callers hold a lock that fork waits for.
class Names {
 public:
  /// Adds a name to `claim`. False if somebody has it.
  virtual bool hold(Claim& claim, std::string_view name) = 0;
  virtual bool is_any_held(std::span<const std::string> names) = 0;

  /// Its socket is empty if somebody has the name.
  virtual ListeningSocket listen(std::string_view name) = 0;
  /// Empty, with errno set, if no member listens (ECONNREFUSED), or its backlog is full (EAGAIN).
  virtual Descriptor connect(std::string_view name) = 0;
  /// The next waiting connection of a member, or empty if there is none. Those of others are dropped.
  virtual Descriptor accept(const Descriptor& listener) = 0;

  /// Only a folder keeps a `value`. Without one it must be 0.
  virtual void set_mark(Claim& claim, const Mark& mark, std::uint32_t value) = 0;
  virtual std::optional<std::uint32_t> find_mark(const Mark& mark) = 0;

  /// Makes a file that members can read without this process's help. It is the claim's last descriptor.
  virtual Claim publish(std::string_view name) = 0;
  /// Empty if there is none. `owner` is 0 if that process cannot be seen.
  virtual Descriptor open_published(std::string_view name, pid_t owner) = 0;

 protected:
  ~Names() = default;
};

/// Those of this process's fabric. Throws a Refusal for as long as a setting is bad.
Names& names();

/// Whether VERBSMITH_FABRIC_DIR is set.
bool has_fabric_folder();

/// 64 bits that stand for something too long for a name.
std::uint64_t name_hash(std::string_view text) noexcept;

}  // namespace verbsmith::soft

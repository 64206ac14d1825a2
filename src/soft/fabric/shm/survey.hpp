// Sends a management request to the processes of the fabric, and gathers their replies.
#pragma once

#include <sys/types.h>

#include <functional>

#include "soft/os/descriptor.hpp"
#include "soft/time.hpp"
#include "soft/wire/management.hpp"

namespace verbsmith::soft {

/// The names of the socket that holds a slot, and of the status that its process leaves.
std::string node_name(std::uint32_t slot);
std::string status_name(std::uint32_t slot);

struct Member {
  enum class Outcome : std::uint8_t {
    silent,  ///< it is stopped, most likely, and will act on the request when it goes on
    replied,
    unreadable,  ///< it is of another version, or has sent garbage
    gone,
  };

  std::uint32_t slot = 0;
  pid_t pid = 0;  ///< 0 if we cannot see it
  Descriptor socket;
  Outcome outcome = Outcome::silent;
  ManagementReply reply;
  std::optional<Status> status;
};

/// The first and the last step need a lock that fork waits for.
class Survey {
 public:
  /// Sends the request to the process in each slot for which `is_wanted` holds. Throws a Refusal.
  Survey(const ManagementRequest& request, const std::function<bool(std::uint32_t slot)>& is_wanted);

  /// Waits until all have replied, or one reply `is_enough`, or `patience` has passed with no reply.
  void wait(Time patience, const std::function<bool(const Member&)>& is_enough = {});

  /// Leaves out the processes that have ended. A silent one has the status that it has left behind, if any.
  std::vector<Member> finish();

 private:
  std::vector<Member> members_;
};

}  // namespace verbsmith::soft

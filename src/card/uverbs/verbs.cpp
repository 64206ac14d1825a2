#include "card/uverbs/verbs.hpp"

#include "soft/fabric/faults/fault_layer.hpp"
#include "soft/runtime/fault_rules.hpp"

namespace verbsmith::card {
namespace {

const Verb* find_verb(std::uint64_t id) {
  for (const auto verbs :
       {device_verbs, memory_verbs, completion_verbs, queue_pair_verbs, receive_queue_verbs}) {
    for (const Verb& verb : verbs()) {
      if (verb.id == id) return &verb;
    }
  }
  return nullptr;
}

void check_device(const Session& session) {
  if (session.context().is_dead()) refuse(EIO, "{} has been removed", session.device().name());
}

// For these libibverbs falls back on the older command, or on sysfs, or does without.
bool has_fallback(const Command& command) { return command.object() < (1U << UVERBS_ID_NS_SHIFT); }

}  // namespace

void serve(Session& session, Command& command, const char*& name) {
  const bool is_written =
      command.object() == UVERBS_OBJECT_DEVICE && command.method() == UVERBS_METHOD_INVOKE_WRITE;
  const std::uint64_t id = is_written ? command.value<std::uint32_t>(UVERBS_ATTR_WRITE_CMD)
                                      : Verb::method(command.object(), command.method());
  // This answer to its first question makes libibverbs send all older commands by ioctl, and write none.
  if (id == IB_USER_VERBS_CMD_QUERY_DEVICE && command.size(UVERBS_ATTR_CORE_OUT) == 0)
    refuse_probe(ENOSPC, "there is no room for the answer");

  const Verb* verb = find_verb(id);
  if (verb == nullptr) {
    if (is_written) refuse(EOPNOTSUPP, "{} has no command {:#x}", session.device().name(), id);
    if (session.has_begun() && session.serve_driver_method(command)) return;
    throw Refusal{EPROTONOSUPPORT,
                  support::format("{} has no method {:#x} of the object {:#x}", session.device().name(),
                                  command.method(), command.object()),
                  has_fallback(command)};
  }
  name = verb->name;
  if (!session.has_begun() && id != IB_USER_VERBS_CMD_GET_CONTEXT)
    refuse(EINVAL, "the descriptor has no context yet");
  if (!verb->is_teardown) check_device(session);
  if (are_faults_in_use() && session.has_begun()) Runtime::get().faults().check_call(&session.device(), name);
  if (is_written) command.check_responses();
  session.update_clock();
  verb->serve(session, command);
}

}  // namespace verbsmith::card

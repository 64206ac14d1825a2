// Listing, opening, importing and closing devices, and their asynchronous events.
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "soft/fabric/faults/fault_layer.hpp"
#include "soft/frontend/ibverbs/call.hpp"
#include "soft/frontend/ibverbs/operations.hpp"
#include "soft/runtime/settings.hpp"
#include "soft/soft.hpp"
#include "soft/strict/strict.hpp"

namespace verbsmith::soft {
namespace {

std::vector<std::shared_ptr<OpenContext>>& open_contexts() {
  static auto& contexts = *new std::vector<std::shared_ptr<OpenContext>>;
  return contexts;
}

std::pair<dev_t, ino_t> file_of(int descriptor) {
  struct stat status{};
  if (::fstat(descriptor, &status) != 0) refuse_errno("examine a context's command descriptor");
  return {status.st_dev, status.st_ino};
}

/// `open_command_file` is called last, since the context then owns what it returns.
template <typename Open>
ibv_context* open_context(const std::shared_ptr<OpenContext>& shared, Open open_command_file) {
  auto opened = std::make_shared<ContextHandle>(shared);
  opened->sz = sizeof(verbs_context);
  opened->context.device = &DeviceHandle::all().at(opened->device.index());
  opened->context.async_fd = opened->events.descriptor();
  opened->context.num_comp_vectors = static_cast<int>(opened->device.profile().completion_vectors);
  opened->context.abi_compat = __VERBS_ABI_IS_EXTENDED;
  for (const auto offer : {offer_queries, offer_domains, offer_regions, offer_device_memory,
                           offer_completion_queues, offer_polling, offer_queue_pairs, offer_rate_limits,
                           offer_posting, offer_shared_receive_queues, offer_work_queues, offer_flows}) {
    offer(*opened);
  }
  open_contexts().reserve(open_contexts().size() + 1);
  opened->command_file = Descriptor(open_command_file, Descriptor::InChild::kept);
  if (!opened->command_file) refuse_errno("open a command descriptor");
  opened->context.cmd_fd = opened->command_file.number();
  if (shared->handles == 0) shared->command_file = file_of(opened->context.cmd_fd);
  opened->device.add_listener(*opened);
  if (shared->handles++ == 0) open_contexts().push_back(shared);
  opened->while_open = opened;
  return &opened->context;
}

EventSource* source_of(const ibv_async_event& event) {
  switch (event.event_type) {
    case IBV_EVENT_CQ_ERR: return &CqHandle::of(event.element.cq);
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_COMM_EST:
    case IBV_EVENT_SQ_DRAINED:
    case IBV_EVENT_QP_LAST_WQE_REACHED: return &QpHandle::of(event.element.qp);
    case IBV_EVENT_SRQ_LIMIT_REACHED: return &SrqHandle::of(event.element.srq);
    case IBV_EVENT_WQ_FATAL: return &WqHandle::of(event.element.wq);
    default: return nullptr;
  }
}

}  // namespace

ibv_device** verbs::get_device_list(int* count) {
  if (count != nullptr) *count = 0;
  // The rules in the environment must be in force before the call is counted.
  const int error = errno_result("ibv_get_device_list", [] {
    const race_detector::Hidden hidden;
    DeviceHandle::all();
    start_from_environment();
  });
  if (error != 0) return nullptr;
  return pointer_result(Call("ibv_get_device_list"), [&] {
    auto& all = DeviceHandle::all();
    auto* list = new ibv_device* [all.size() + 1] {};
    const LockGuard guard;
    int present = 0;
    for (auto& handle : all) {
      if (!handle.device.is_removed()) list[present++] = &handle;
    }
    if (count != nullptr) *count = present;
    return list;
  });
}

void verbs::free_device_list(ibv_device** list) { delete[] list; }

const char* verbs::get_device_name(ibv_device* device) { return device == nullptr ? nullptr : device->name; }

__be64 verbs::get_device_guid(ibv_device* device) {
  const DeviceHandle* found = DeviceHandle::find(device);
  return found == nullptr ? 0 : found->device.limits().node_guid;
}

// The kernel does not know the device. Given an index, programs would ask it about some other one.
int verbs::get_device_index(ibv_device* /*device*/) { return -1; }

ibv_context* verbs::open_device(ibv_device* device) {
  // Not a Call, whose rules go by a context.
  ibv_context* context = nullptr;
  errno_result("ibv_open_device", [&] {
    refuse_if_interrupted();
    const DeviceHandle* found = DeviceHandle::find(device);
    if (found == nullptr) refuse(ENODEV, "this is not a soft device");
    const ControlGuard guard;
    const auto shared = std::make_shared<OpenContext>(OpenContext{std::make_shared<Context>(found->device)});
    if (are_faults_in_use()) guard.runtime().faults().check_call(&found->device, "ibv_open_device");
    // Other hosts can find this one's addresses only while it has a process on the fabric.
    if (!ThisHost::get().is_default()) guard.runtime().join();
    // A file of its own, so that an import can tell which context a duplicate belongs to.
    context = open_context(shared, [] { return ::memfd_create("verbsmith-context", MFD_CLOEXEC); });
  });
  return context;
}

ibv_context* verbs::import_device(int descriptor) {
  return pointer_result(Call("ibv_import_device"), [&] {
    const ControlGuard guard;
    const auto found = std::ranges::find(open_contexts(), file_of(descriptor), &OpenContext::command_file);
    if (found == open_contexts().end()) {
      refuse(EOPNOTSUPP,
             "descriptor {} is not of a context of this process, and the soft device imports no other",
             descriptor);
    }
    return open_context(std::shared_ptr(*found), [descriptor] { return descriptor; });
  });
}

int verbs::close_device(ibv_context* context) {
  std::shared_ptr<Worker> helper;
  const int result = minus_one_result(Call::teardown("ibv_close_device", context), [&] {
    const ControlGuard guard;
    const auto closing = ContextHandle::of(context).share();
    if (--closing->shared->handles == 0) {
      closing->target.close();
      std::erase(open_contexts(), closing->shared);
    }
    closing->device.remove_listener(*closing);
    closing->command_file.reset();
    closing->events.close();
    closing->while_open.reset();
    if (open_contexts().empty()) helper = guard.runtime().leave_if_idle();
  });
  if (helper) helper->join();
  return result;
}

int verbs::get_async_event(ibv_context* context, ibv_async_event* event) {
  if (errno_result(Call::local("ibv_get_async_event", context), [] {}) != 0) return -1;
  const int result = ContextHandle::of(context).events.wait(*event);
  strict::reveal_completions();
  return result;
}

void verbs::ack_async_event(ibv_async_event* event) {
  const LockGuard guard;
  if (EventSource* source = source_of(*event)) source->acknowledge(1);
}

// The device reaches memory by its virtual address, which fork leaves as it is.
int verbs::fork_init() {
  return errno_result(Call("ibv_fork_init"), [] {});
}
ibv_fork_status verbs::is_fork_initialized() { return IBV_FORK_UNNEEDED; }

}  // namespace verbsmith::soft

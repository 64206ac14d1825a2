// XRC domains. One that is opened on a file is shared by all of the host's processes that do the same.
#include <fcntl.h>
#include <sys/stat.h>

#include <map>

#include "soft/frontend/ibverbs/call.hpp"
#include "soft/frontend/ibverbs/operations.hpp"

namespace verbsmith::soft {

/// A process's share in a domain. It is made and destroyed under the lock.
class XrcDomainFile {
 public:
  XrcDomainFile(Engine& engine, const XrcDomainName& name)
      : domain(std::make_shared<XrcDomain>(XrcDomain{name})), engine_(engine) {
    names().set_mark(claim_, mark_of(name), 0);
  }
  XrcDomainFile(const XrcDomainFile&) = delete;
  XrcDomainFile& operator=(const XrcDomainFile&) = delete;
  ~XrcDomainFile() { engine_.shared_qps().drop_copies(*domain); }

  static bool is_open_anywhere(const XrcDomainName& name) {
    return names().find_mark(mark_of(name)).has_value();
  }

  const std::shared_ptr<const XrcDomain> domain;

 private:
  static Mark mark_of(const XrcDomainName& name) {
    return {support::format("xrc/{}/{}/{}/{}", name.host, name.device, name.file_system, name.inode),
            slot_count};
  }

  Engine& engine_;
  Claim claim_;
};

namespace {

std::shared_ptr<XrcDomainFile> open_domain_file(Runtime& runtime, const Device& device, int descriptor,
                                                int flags) {
  static auto& known = *new std::map<XrcDomainName, std::weak_ptr<XrcDomainFile>>;
  struct stat status{};
  if (::fstat(descriptor, &status) != 0)
    refuse(EBADF, "{} is not an open file for an XRC domain", descriptor);
  const XrcDomainName name{status.st_dev, status.st_ino, ThisHost::get().id(),
                           static_cast<std::uint32_t>(device.index())};
  runtime.follow_subscriptions();
  std::erase_if(known, [](const auto& entry) { return entry.second.expired(); });
  auto file = known[name].lock();
  const auto exists = [&] { return file || XrcDomainFile::is_open_anywhere(name); };
  if ((flags & O_EXCL) != 0 && exists())
    refuse(EINVAL, "the file has an XRC domain already, and O_EXCL is set");
  if ((flags & O_CREAT) == 0 && !exists())
    refuse(EAGAIN, "the file has no XRC domain on this host, and O_CREAT is not set");
  if (!file) known[name] = file = std::make_shared<XrcDomainFile>(runtime.engine(), name);
  return file;
}

ibv_xrcd* open_xrcd(ibv_context* context, ibv_xrcd_init_attr* attributes) {
  return pointer_result({"ibv_open_xrcd", context}, [&]() -> ibv_xrcd* {
    const Device& device = ContextHandle::of(context).device;
    device.require(device.has(IBV_DEVICE_XRC), "XRC");
    constexpr std::uint32_t fields = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS;
    refuse_unknown(attributes->comp_mask, fields, "comp_mask");
    if (attributes->comp_mask != fields) refuse(EINVAL, "comp_mask must have both the FD and the OFLAGS bit");
    const ControlGuard guard;
    const auto file = attributes->fd == -1
                          ? nullptr
                          : open_domain_file(guard.runtime(), device, attributes->fd, attributes->oflags);
    auto domain = file ? file->domain : std::make_shared<const XrcDomain>();
    return new XrcdHandle{{context}, {}, ContextHandle::of(context).share(), std::move(domain), file};
  });
}

int close_xrcd(ibv_xrcd* xrcd) {
  return errno_result(Call::teardown("ibv_close_xrcd", xrcd), [&] {
    const ControlGuard guard;
    XrcdHandle::of(xrcd).refuse_if_used("XRC domain");
    delete &XrcdHandle::of(xrcd);
  });
}

}  // namespace

void offer_xrc_domains(verbs_context& table) {
  table.open_xrcd = open_xrcd;
  table.close_xrcd = close_xrcd;
}

}  // namespace verbsmith::soft

#include "soft/runtime/xrc_domain_file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <map>

#include "soft/fabric/host.hpp"

namespace verbsmith::soft {
namespace {

Mark mark_of(const XrcDomainName& name) {
  return {support::format("xrc/{}/{}/{}/{}", name.host, name.device, name.file_system, name.inode),
          slot_count};
}

}  // namespace

XrcDomainFile::XrcDomainFile(Engine& engine, const XrcDomainName& name, int descriptor)
    : domain(std::make_shared<XrcDomain>(XrcDomain{name})), engine_(engine) {
  names().set_mark(claim_, mark_of(name), 0);
  // Keeps the inode from going to another file. Closing a duplicate of the descriptor would drop the
  // application's locks on this one.
  mapping_ = ::mmap(nullptr, 1, PROT_NONE, MAP_PRIVATE, descriptor, 0);
}

XrcDomainFile::~XrcDomainFile() {
  engine_.shared_qps().drop_copies(*domain);
  if (mapping_ != MAP_FAILED) ::munmap(mapping_, 1);
}

std::shared_ptr<XrcDomainFile> XrcDomainFile::open(Runtime& runtime, const Device& device, int descriptor,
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
  const auto exists = [&] { return file || names().find_mark(mark_of(name)).has_value(); };
  if ((flags & O_EXCL) != 0 && exists())
    refuse(EINVAL, "the file has an XRC domain already, and O_EXCL is set");
  if ((flags & O_CREAT) == 0 && !exists())
    refuse(EAGAIN, "the file has no XRC domain on this host, and O_CREAT is not set");
  if (!file) known[name] = file = std::make_shared<XrcDomainFile>(runtime.engine(), name, descriptor);
  return file;
}

}  // namespace verbsmith::soft

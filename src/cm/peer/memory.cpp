// The application's memory that a connection registers: for its own transfers, or for the peer's.
#include <sys/stat.h>

#include "cm/peer/state.hpp"
#include "support/format.hpp"

namespace verbsmith::detail {
namespace {

MemoryRegion register_part(const ProtectionDomain& pd, const DmaBuf& memory, Access access) {
  struct stat status{};
  if (::fstat(memory.descriptor, &status) != 0) {
    const int code = errno;
    throw Error(code, support::format("cannot register descriptor {} as a dma-buf", memory.descriptor));
  }
  const auto whole = static_cast<std::uint64_t>(status.st_size);
  const std::uint64_t rest = whole - std::min(memory.offset, whole);
  const std::uint64_t size = memory.size.value_or(rest);
  // An old kernel reports no size, and then its own check decides.
  if (size == 0 || (whole != 0 && size > rest)) {
    throw Error(ERANGE,
                support::format("cannot register {} bytes at offset {} of descriptor {}, which has {}", size,
                                memory.offset, memory.descriptor, whole));
  }
  // The iova must lie as far into a page as the offset does.
  return pd.register_dmabuf(memory.descriptor, memory.offset, size, access, memory.offset);
}

}  // namespace

Access PeerState::access_for_peer(bool writable) {
  throw_if_inherited();
  throw_if_interrupted();
  if (!writable) return Access::remote_read;
  const Lock lock(*this);
  return Access::remote_read | Access::local_write | Access::remote_write |
         (device_.atomics ? Access::remote_atomic : Access::none);
}

RemoteSlice PeerState::add_exposed(const MemoryRegion& region) {
  const Lock lock(*this);
  if (closed_) std::rethrow_exception(failure_);
  exposed_.emplace(region.rkey(), region);
  return region.remote();
}

RemoteSlice PeerState::expose(const ConstBuffer& memory, bool writable, Parents keep_alive) {
  const Access access = access_for_peer(writable);
  if (memory.size() == 0) return {};
  if (memory.bytes().empty()) {
    throw Error(EINVAL,
                "a region that the CPU cannot reach cannot be exposed anew: expose its dma-buf, or send its "
                "own remote slice");
  }
  keep_alive.emplace_back(memory.region());
  return add_exposed(id_.pd().register_memory(memory.bytes().data(), memory.size(), access,
                                              {.keep_alive = std::move(keep_alive)}));
}

RemoteSlice PeerState::expose(const DmaBuf& memory, bool writable) {
  const Access access = access_for_peer(writable);
  return add_exposed(register_part(id_.pd(), memory, access));
}

MemoryRegion PeerState::register_dmabuf(const DmaBuf& memory, bool writable) {
  throw_if_inherited();
  const ProtectionDomain pd = id_.pd();
  // On iWARP the answer to a read is a write, and this memory cannot take it through a copy.
  const bool iwarp = pd.native()->context->device->transport_type == IBV_TRANSPORT_IWARP;
  const Access writes = Access::local_write | (iwarp ? Access::remote_write : Access::none);
  return register_part(pd, memory, writable ? writes : Access::none);
}

void PeerState::add_region(const MemoryRegion& region, bool writable) {
  throw_if_inherited();
  throw_if_interrupted();
  if (region.pd() != id_.pd()) throw Error(EINVAL, "the region is not of the connection's PD");
  const Lock lock(*this);
  known_.add(region, writable);
}

void PeerState::withdraw(const RemoteSlice& remote) {
  throw_if_inherited();
  throw_if_interrupted();
  const Lock lock(*this);
  const auto entry = exposed_.find(remote.rkey);
  if (entry == exposed_.end() || entry->second.remote() != remote) {
    if (closed_ || remote == RemoteSlice{}) return;
    throw Error(EINVAL, "cannot withdraw the slice: it is not one that this connection exposes");
  }
  retired_.emplace_back(entry->second);
  exposed_.erase(entry);
}

}  // namespace verbsmith::detail

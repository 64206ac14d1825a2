#include "soft/engine/memory_access.hpp"

namespace verbsmith::soft {

std::uintptr_t MemoryAccess::address_to_prefetch(const ibv_sge& entry, bool writable) const {
  const Region* region = keys_->find(entry.lkey);
  if (region == nullptr || region->kind() != Region::Kind::memory)
    refuse(ENOENT, "no region has lkey {:#x}", entry.lkey);
  if (region->protection() != protection_) refuse(EPERM, "lkey {:#x} is of another domain", entry.lkey);
  if (!region->allows(IBV_ACCESS_ON_DEMAND)) refuse(EINVAL, "lkey {:#x} is not on demand", entry.lkey);
  if (writable && !region->allows(IBV_ACCESS_LOCAL_WRITE)) {
    refuse(EPERM, "lkey {:#x} lacks IBV_ACCESS_LOCAL_WRITE", entry.lkey);
  }
  if (!region->covers(entry.addr, entry.length)) {
    refuse(EFAULT, "lkey {:#x} does not cover {} bytes at {:#x}", entry.lkey, entry.length, entry.addr);
  }
  return region->memory_at(entry.addr);
}

}  // namespace verbsmith::soft

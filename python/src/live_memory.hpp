// An SGE is a bare address, and may outlive its MR. The device checks the key, but when the CPU reads
// through one (SGE.read, an inline send) the address has to be checked here.
#pragma once

#include <infiniband/verbs.h>

#include <cstddef>
#include <memory>
#include <span>

namespace verbsmith::python {

/// Marks the bytes as mapped while the result lives. Like `check_readable`, it needs the GIL.
std::shared_ptr<void> mark_live(std::span<const std::byte> bytes);

/// Throws unless the memory is mapped. Only memory that is not marked costs a system call.
void check_readable(const ibv_sge& entry);

}  // namespace verbsmith::python

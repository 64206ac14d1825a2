// A bare address may outlive its memory. The device checks a key, but where the CPU follows an address
// (SGE.read, inline data, an MR that was given only an address) it has to be checked here.
#pragma once

#include <infiniband/verbs.h>

#include <cstddef>
#include <memory>
#include <span>

#include "host_memory.hpp"

namespace verbsmith::python {

/// Marks memory that has an owner as mapped while the result lives. Like all here, it needs the GIL.
std::shared_ptr<void> mark_live(const HostMemory& memory);

/// These bytes, with the owner of the marked memory that they lie in, if there is any.
HostMemory with_owner(std::span<std::byte> bytes);

/// Throws unless the memory is readable. Memory that is not marked costs a system call for each page.
void check_readable(const ibv_sge& entry);

/// Throws unless the memory is mapped, for one system call.
void check_mapped(std::span<const std::byte> bytes);

}  // namespace verbsmith::python

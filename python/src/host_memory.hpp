// The memory of a Python object, held in place for the device.
#pragma once

#include <nanobind/nanobind.h>

#include <cstddef>
#include <memory>
#include <span>

#include "support/fork.hpp"
#include "verbsmith/flags.hpp"

namespace verbsmith::python {

struct HostMemory {
  std::span<std::byte> bytes;
  bool writable = true;
  /// Keeps the object alive, and stops it from moving the bytes. Any thread may drop it.
  std::shared_ptr<PyObject> owner;
  /// In Fortran order only.
  bool transposed = false;
  support::ProcessMark process;

  /// A forked child lacks the pages that were kept from it, whoever owns them.
  [[nodiscard]] bool is_surely_mapped() const noexcept { return owner && !process.inherited(); }

  /// All bytes of a buffer, a DLPack tensor or a DLPack capsule, in C or Fortran order and without a copy.
  /// Throws the reason why the device cannot use them. It needs the GIL.
  static HostMemory of(nanobind::handle source);

  /// Throws if `access` lets the device write to read-only memory.
  void check(Access access) const;
};

}  // namespace verbsmith::python

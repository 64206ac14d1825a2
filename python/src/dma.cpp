// pyverbs.dma_util.
#include "verbsmith/dma.hpp"

#include <endian.h>

#include "framework/function.hpp"
#include "live_memory.hpp"

namespace verbsmith::python {
namespace {

void* register_at(std::uintptr_t address, std::size_t size) {
  check_mapped({reinterpret_cast<const std::byte*>(address), size});
  return reinterpret_cast<void*>(address);
}

const Binder dma_binder([] {
  def("udma_to_dev_barrier", [] { to_device_barrier(); });
  def("udma_from_dev_barrier", [] { from_device_barrier(); });
  def("mmio_write32_as_be", [](std::uintptr_t address, std::uint32_t value) {
    write_register_be32(register_at(address, sizeof value), be32toh(value));
  });
  def("mmio_write64_as_be", [](std::uintptr_t address, std::uint64_t value) {
    write_register_be64(register_at(address, sizeof value), be64toh(value));
  });
});

}  // namespace
}  // namespace verbsmith::python

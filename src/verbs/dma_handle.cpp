#include "verbsmith/dma_handle.hpp"

#include "verbs/resource.hpp"
#include "verbsmith/context.hpp"

namespace verbsmith {

using namespace detail;

DmaHandle Context::create_dma_handle(const DmaHandleOptions& options) const {
  return create_dma_handle(newer::DmahInitAttr{
      .comp_mask = (options.cpu ? newer::IBV_DMAH_INIT_ATTR_MASK_CPU_ID : 0) |
                   (options.processing_hint ? newer::IBV_DMAH_INIT_ATTR_MASK_PH : 0) |
                   (options.memory_type ? newer::IBV_DMAH_INIT_ATTR_MASK_TPH_MEM_TYPE : 0),
      .cpu_id = options.cpu.value_or(0),
      .ph = options.processing_hint.value_or(0),
      .tph_mem_type = static_cast<std::uint8_t>(options.memory_type.value_or(MemoryType::volatile_memory))});
}

DmaHandle Context::create_dma_handle(newer::DmahInitAttr attributes) const {
  ibv_dmah* handle = verbs().alloc_dmah(live(*this), newer::native_of(attributes));
  return DmaHandle::adopt(check(handle, native(), "create a DMA handle"), {*this});
}

Context DmaHandle::context() const {
  return parent_of<Context>(*this, newer::layout_of<newer::Dmah>(live(*this)).context);
}

}  // namespace verbsmith

#include "verbsmith/provider_buffer.hpp"

#include "verbs/resource.hpp"
#include "verbsmith/protection_domain.hpp"

namespace verbsmith {

using namespace detail;

namespace {

struct BufferState final : Resource {
  using Resource::Resource;

  ibv_pd* pd = nullptr;
  std::span<std::byte> bytes;
};

BufferState& state_of(const ProviderBuffer& buffer) {
  live(buffer);
  return Internals::state<BufferState>(buffer);
}

}  // namespace

template <>
std::shared_ptr<Resource> detail::wrap(ibv_buf* native, Ownership ownership, Parents parents) {
  return wrap_as<BufferState>(native, ownership, std::move(parents));
}

ProviderBuffer ProtectionDomain::allocate_buffer(std::size_t size) const {
  ibv_buf* handle = nullptr;
  void* address = verbs().alloc_buf(live(*this), size, &handle);
  if (address == nullptr) {
    const Failure failure(see_errno);
    throw failure.error(native()->context, format("allocate a buffer of {} bytes", size));
  }
  ProviderBuffer buffer = ProviderBuffer::adopt(handle, {*this});
  state_of(buffer).pd = native();
  state_of(buffer).bytes = {static_cast<std::byte*>(address), size};
  return buffer;
}

std::span<std::byte> ProviderBuffer::bytes() const { return state_of(*this).bytes; }

ProtectionDomain ProviderBuffer::pd() const { return parent_of<ProtectionDomain>(*this, state_of(*this).pd); }

int ProviderBuffer::export_dmabuf() const {
  const int descriptor = verbs().export_buf_dmabuf_fd(live(*this));
  if (descriptor >= 0) return descriptor;
  const Failure failure(see_errno);
  throw failure.error(
      nullptr, "export a buffer",
      failure.code() == ENODATA ? Problem("it is ordinary memory, not a dma-buf") : Problem());
}

}  // namespace verbsmith

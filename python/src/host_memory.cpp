#include "host_memory.hpp"

#include <nanobind/ndarray.h>

#include <stdexcept>
#include <string>
#include <string_view>

#include "framework/errors.hpp"
#include "framework/threads.hpp"

namespace verbsmith::python {
namespace {

using Tensor = nb::ndarray<nb::ro>;

[[noreturn]] void refuse_strided() {
  throw std::invalid_argument(
      "The device needs contiguous memory, but this is strided: use the whole array, or a contiguous copy");
}

template <typename T>
std::shared_ptr<PyObject> owner_of(std::unique_ptr<T> held) {
  const nb::capsule capsule(held.get(), [](void* pointer) noexcept { delete static_cast<T*>(pointer); });
  static_cast<void>(held.release());
  return share(capsule);
}

struct View : Py_buffer {
  View() : Py_buffer{} {}
  View(const View&) = delete;
  ~View() { PyBuffer_Release(this); }
};

/// In the struct module's notation, where the names of a record's fields stand between colons.
bool has_references(std::string_view format) {
  bool in_name = false;
  for (const char code : format) {
    if (code == ':') in_name = !in_name;
    if (code == 'O' && !in_name) return true;
  }
  return false;
}

HostMemory of_buffer(nb::handle source) {
  auto view = std::make_unique<View>();
  bool references = false;
  if (PyObject_GetBuffer(source.ptr(), view.get(), PyBUF_FULL_RO) == 0) {
    references = view->format != nullptr && has_references(view->format);
  } else {
    // numpy has no format for dates or bfloat16, but gives their bytes to those who ask for none.
    if (!PyErr_ExceptionMatches(PyExc_ValueError)) throw nb::python_error();
    PyErr_Clear();
    if (PyObject_GetBuffer(source.ptr(), view.get(), PyBUF_INDIRECT) != 0) throw nb::python_error();
    references = nb::getattr(nb::getattr(source, "dtype", nb::none()), "hasobject", nb::none()).is(Py_True);
  }
  if (references) {
    throw std::invalid_argument("The array holds references to Python objects, which are not data to move");
  }
  if (PyBuffer_IsContiguous(view.get(), 'A') == 0) refuse_strided();
  const std::span bytes(static_cast<std::byte*>(view->buf), view->len);
  const bool writable = view->readonly == 0;
  const bool transposed = PyBuffer_IsContiguous(view.get(), 'C') == 0;
  return {bytes, writable, owner_of(std::move(view)), transposed};
}

/// Pinned memory is the host's, though DLPack names it after the GPU that it is pinned for.
void check_device(int type) {
  namespace device = nb::device;
  if (type == device::cpu::value || type == device::cuda_host::value || type == device::rocm_host::value) {
    return;
  }
  throw std::invalid_argument("The tensor is in the memory of a GPU or another device (DLPack device type " +
                              std::to_string(type) +
                              "): move it to the CPU, or register its dma-buf with DmaBufMR");
}

nb::object capsule_of(nb::handle tensor) {
  // Asked first, because exporting from a GPU can fail for other reasons, or wait for a stream.
  if (nb::hasattr(tensor, "__dlpack_device__")) {
    check_device(static_cast<int>(nb::int_(nb::object(tensor.attr("__dlpack_device__")()[0]))));
  }
  const nb::object export_tensor = tensor.attr("__dlpack__");
  try {
    try {
      return export_tensor(nb::arg("max_version") = nb::make_tuple(1, 0), nb::arg("copy") = false);
    } catch (const nb::python_error& error) {
      if (!error.matches(PyExc_TypeError)) throw;
    }
    return export_tensor();  // it is older than DLPack 1.0
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_BufferError)) throw;
    throw std::invalid_argument(std::string("The tensor does not share its memory: ") +
                                nb::str(error.value()).c_str());
  }
}

bool is_dense(const Tensor& tensor, bool fortran_order) {
  std::int64_t expected = 1;
  for (std::size_t step = 0; step < tensor.ndim(); ++step) {
    const std::size_t axis = fortran_order ? step : tensor.ndim() - 1 - step;
    if (tensor.shape(axis) != 1 && tensor.stride(axis) != expected) return false;
    expected *= static_cast<std::int64_t>(tensor.shape(axis));
  }
  return true;
}

HostMemory of_capsule(nb::handle capsule) {
  auto tensor = std::make_unique<Tensor>();
  nb::ndarray<> mutable_tensor;
  const bool writable = nb::try_cast(capsule, mutable_tensor, false);
  if (writable) {
    *tensor = Tensor(mutable_tensor);
  } else if (!nb::try_cast(capsule, *tensor, false)) {
    throw std::invalid_argument("The capsule holds no DLPack tensor, or has been used already");
  }
  check_device(tensor->device_type());
  const std::size_t count = tensor->size();
  const bool transposed = count != 0 && !is_dense(*tensor, false);
  if (transposed && !is_dense(*tensor, true)) refuse_strided();
  const std::size_t bits = count * tensor->dtype().bits * tensor->dtype().lanes;
  const std::span bytes(static_cast<std::byte*>(const_cast<void*>(tensor->data())), (bits + 7) / 8);
  return {bytes, writable, owner_of(std::move(tensor)), transposed};
}

}  // namespace

HostMemory HostMemory::of(nb::handle source) {
  if (PyCapsule_CheckExact(source.ptr())) return of_capsule(source);
  // A buffer is preferred: it can say that it is read-only, and stops its exporter from resizing.
  if (PyObject_CheckBuffer(source.ptr()) != 0) {
    try {
      return of_buffer(source);
    } catch (const nb::python_error&) {
      if (!nb::hasattr(source, "__dlpack__")) throw;  // an array type may have buffers only on the CPU
    }
  }
  if (nb::hasattr(source, "__dlpack__")) return of_capsule(capsule_of(source));
  raise(PyExc_TypeError,
        std::string("The memory must be a buffer or a DLPack tensor, not ") + Py_TYPE(source.ptr())->tp_name);
}

void HostMemory::check(Access access) const {
  constexpr Access writes =
      Access::local_write | Access::remote_write | Access::remote_atomic | Access::window_bind;
  if (!writable && (access & writes) != Access::none) {
    throw std::invalid_argument("The memory is read-only, but the access flags let the device write to it");
  }
}

}  // namespace verbsmith::python

// Arrays of integers, as the calls that take columns read them.
#pragma once

#include <bit>
#include <string>
#include <string_view>

#include "framework/errors.hpp"

namespace verbsmith::python {

class ArrayView {
 public:
  ArrayView(PyObject* object, int flags) {
    if (PyObject_GetBuffer(object, &view_, flags) != 0) throw nb::python_error();
  }
  ArrayView(const ArrayView&) = delete;
  ~ArrayView() { PyBuffer_Release(&view_); }
  const Py_buffer* operator->() const { return &view_; }

  /// The letter by which the struct module knows its items, or 0 unless it is a row of native integers.
  [[nodiscard]] char integer_code() const noexcept {
    std::string_view format = view_.format;
    constexpr char native_order = std::endian::native == std::endian::little ? '<' : '>';
    if (format.starts_with('@') || format.starts_with('=') || format.starts_with(native_order))
      format.remove_prefix(1);
    const bool fits = view_.ndim == 1 && format.size() == 1 && format.find_first_of("bBhHiIlLqQnN") == 0;
    return fits ? format[0] : '\0';
  }

  [[nodiscard]] Py_ssize_t stride() const noexcept {
    return view_.strides ? view_.strides[0] : view_.itemsize;
  }

 private:
  Py_buffer view_;
};

}  // namespace verbsmith::python

// Turns C++ exceptions into those of pyverbs.
#pragma once

#include <nanobind/nanobind.h>

#include <string>
#include <string_view>

namespace verbsmith::python {

namespace nb = nanobind;

/// Inside a catch block, sets the Python error that stands for the exception, and returns null:
///   std::system_error  PyverbsRDMAError, with its error_code and with `failure` before its message
///   std::logic_error   PyverbsUserError
PyObject* set_python_error(std::string_view failure = {}) noexcept;

[[noreturn]] void raise(PyObject* type, const std::string& message);
[[noreturn]] void raise_closed(PyObject* object);

/// Takes over the result of a CPython call, or throws its error.
inline nb::object checked(PyObject* result) {
  if (!result) throw nb::python_error();
  return nb::steal(result);
}

/// Never fails on bad UTF-8, which the name of a device or a file may hold.
inline nb::object decode(std::string_view text) {
  return checked(PyUnicode_DecodeUTF8(std::data(text), std::ssize(text), "replace"));
}

}  // namespace verbsmith::python

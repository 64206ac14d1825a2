#include "framework/convert.hpp"

#include <cmath>
#include <cstring>

namespace verbsmith::python {

void Parameter::refuse(PyObject* object) const {
  const std::string found = object == Py_None ? "None" : Py_TYPE(object)->tp_name;
  raise(PyExc_TypeError, subject() + " must be " + expected + ", not " + found);
}

// The interpreter has these ready-made, so this neither allocates nor fails.
const std::array<PyObject*, 257> small_ints = [] {
  std::array<PyObject*, 257> numbers{};
  for (long value = 0; PyObject * &number : numbers) number = PyLong_FromLong(value++);
  return numbers;
}();

std::uint64_t to_integer(PyObject* object, const Parameter& parameter, std::int64_t min, std::uint64_t max) {
  nb::object number;
  if (PyFloat_Check(object)) {
    const double value = PyFloat_AS_DOUBLE(object);
    if (!std::isfinite(value) || value != std::trunc(value)) {
      raise(PyExc_TypeError,
            parameter.subject() + " must be a whole number, not " + nb::repr(object).c_str());
    }
    number = checked(PyLong_FromDouble(value));
  } else if (PyIndex_Check(object)) {
    number = checked(PyNumber_Index(object));
  } else {
    parameter.refuse(object);
  }
  if (number < nb::int_(min) || number > nb::int_(max)) {
    raise(PyExc_OverflowError, parameter.subject() + " must be from " + std::to_string(min) + " to " +
                                   std::to_string(max) + ", not " + nb::str(number).c_str());
  }
  return PyLong_AsUnsignedLongLongMask(number.ptr());
}

Argument<double>::Argument(PyObject* object, const Parameter& parameter) {
  if (!PyNumber_Check(object)) parameter.refuse(object);
  value_ = PyFloat_AsDouble(object);
  if (PyErr_Occurred()) throw nb::python_error();
}

Argument<std::string>::Argument(PyObject* object, const Parameter& parameter) {
  if (!PyUnicode_Check(object) && !PyBytes_Check(object)) parameter.refuse(object);
  const Bytes bytes = Argument<Bytes>(object, parameter).get();
  value_.assign(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  if (value_.find('\0') != std::string::npos)
    raise(PyExc_ValueError, parameter.subject() + " has a null byte");
}

Argument<Bytes>::Argument(PyObject* object, const Parameter& parameter) {
  view_.obj = nullptr;
  const void* data = nullptr;
  Py_ssize_t size = 0;
  if (PyBytes_Check(object)) {
    data = PyBytes_AS_STRING(object);
    size = PyBytes_GET_SIZE(object);
  } else if (PyUnicode_Check(object)) {
    data = PyUnicode_AsUTF8AndSize(object, &size);
    if (!data) throw nb::python_error();
  } else {
    if (!PyObject_CheckBuffer(object)) parameter.refuse(object);
    if (PyObject_GetBuffer(object, &view_, PyBUF_SIMPLE) != 0) throw nb::python_error();
    data = view_.buf;
    size = view_.len;
  }
  value_ = {static_cast<const std::byte*>(data), static_cast<std::size_t>(size)};
}

}  // namespace verbsmith::python

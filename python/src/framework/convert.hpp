// Converts the arguments and results of native functions.
//
//   parameter              accepts
//   integer or enum        an int, or a float with a whole value; OverflowError if it does not fit
//   bool, double, string   what Python would
//   Bytes                  a str or any contiguous buffer
//   optional<T>            None, or a T
//   CStruct&               a Struct of that c_type
//   Handle&                an open Resource that holds one
//   CStruct*, Handle*      the same, or None
//   Brief<Handle>          as Handle&, for the `self` of the shortest methods
//   Struct&, Resource&     the object itself; a Resource may be closed, or not open yet
//   nb::handle             anything
#pragma once

#include <limits>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>

#include "framework/errors.hpp"
#include "framework/object.hpp"

namespace verbsmith::python {

using Bytes = std::span<const std::byte>;

/// What an error message needs to know about a parameter or an attribute.
struct Parameter {
  std::string prefix;
  std::string name;
  std::string expected;
  /// For the `self` of a resource's method: its class, which saves a search among the bases.
  PyTypeObject* resource_class = nullptr;

  [[nodiscard]] std::string subject() const { return prefix + name; }
  [[noreturn]] void refuse(PyObject* object) const;
};

/// The slow and complete conversion. A negative result comes back in two's complement.
std::uint64_t to_integer(PyObject* object, const Parameter& parameter, std::int64_t min, std::uint64_t max);

/// The value of an int that can be read in place, which saves a call; or else -1.
inline long short_value(PyObject* number) {
  auto* digits = reinterpret_cast<PyLongObject*>(number);
#if PY_VERSION_HEX >= 0x030C0000
  if (PyUnstable_Long_IsCompact(digits)) return PyUnstable_Long_CompactValue(digits);
#else
  if (Py_SIZE(number) == 1) return digits->ob_digit[0];
  if (Py_SIZE(number) == 0) return 0;
  // An address.
  if (sizeof(long) == 8 && Py_SIZE(number) == 2) {
    return static_cast<long>(digits->ob_digit[1]) << PyLong_SHIFT | digits->ob_digit[0];
  }
#endif
  return -1;
}

/// The value of an int, or -1 if it does not fit.
inline long quick_value(PyObject* number) {
  const long value = short_value(number);
  int overflow = 0;
  return value != -1 ? value : PyLong_AsLongAndOverflow(number, &overflow);
}

template <typename T>
concept Integer = (std::is_integral_v<T> && !std::is_same_v<T, bool>) || std::is_enum_v<T>;
template <typename T>
concept CStruct =
    (std::is_class_v<T> || std::is_union_v<T>) && std::is_trivial_v<T> && !std::is_base_of_v<Object, T>;
template <typename T>
concept Handle = std::is_class_v<T> && !std::is_trivial_v<T>;

template <typename T>
class Argument;

template <Integer T>
class Argument<T> {
  using Limits = std::numeric_limits<
      typename std::conditional_t<std::is_enum_v<T>, std::underlying_type<T>, std::type_identity<T>>::type>;

 public:
  Argument(PyObject* object, const Parameter& parameter) {
    if (PyLong_Check(object)) [[likely]] {
      const long value = quick_value(object);
      value_ = static_cast<T>(value);
      if (value >= 0 && static_cast<std::uint64_t>(value) <= Limits::max()) return;
    }
    value_ = static_cast<T>(to_integer(object, parameter, Limits::min(), Limits::max()));
  }
  T get() { return value_; }

 private:
  T value_;
};

template <>
class Argument<bool> {
 public:
  Argument(PyObject* object, const Parameter& parameter) : value_(object, parameter) {}
  bool get() { return value_.get() != 0; }

 private:
  Argument<std::int64_t> value_;
};

template <>
class Argument<double> {
 public:
  Argument(PyObject* object, const Parameter& parameter);
  double get() { return value_; }

 private:
  double value_;
};

template <>
class Argument<std::string> {
 public:
  Argument(PyObject* object, const Parameter& parameter);
  std::string get() { return std::move(value_); }

 private:
  std::string value_;
};

template <>
class Argument<const std::string&> : public Argument<std::string> {
  using Argument<std::string>::Argument;
};

template <>
class Argument<Bytes> {
 public:
  Argument(PyObject* object, const Parameter& parameter);
  Argument(const Argument&) = delete;
  ~Argument() {
    if (view_.obj) PyBuffer_Release(&view_);
  }
  Bytes get() { return value_; }

 private:
  Py_buffer view_;
  Bytes value_;
};

template <>
class Argument<nb::handle> {
 public:
  Argument(PyObject* object, const Parameter& /*parameter*/) : object_(object) {}
  nb::handle get() { return object_; }

 private:
  PyObject* object_;
};

template <>
class Argument<Resource&> {
 public:
  Argument(PyObject* object, const Parameter& parameter) : object_(reinterpret_cast<Resource*>(object)) {
    if (!PyObject_TypeCheck(object, resource_type)) parameter.refuse(object);
  }
  Resource& get() { return *object_; }

 private:
  Resource* object_;
};

/// An open Struct, of the given layout unless that is null.
inline Struct& to_struct(PyObject* object, const Parameter& parameter, const Layout* layout) {
  auto* self = reinterpret_cast<Struct*>(object);
  const bool is_struct =
      (layout && Py_TYPE(object) == layout->python_class) || PyObject_TypeCheck(object, struct_type);
  if (!is_struct || (layout && self->layout != layout)) parameter.refuse(object);
  if (self->size == 0) raise_closed(object);
  return *self;
}

template <>
class Argument<Struct&> {
 public:
  Argument(PyObject* object, const Parameter& parameter) : object_(to_struct(object, parameter, nullptr)) {}
  Struct& get() { return object_; }

 private:
  Struct& object_;
};

template <CStruct T>
class Argument<T&> {
 public:
  Argument(PyObject* object, const Parameter& parameter)
      : value_(
            reinterpret_cast<T*>(to_struct(object, parameter, &layout_of<std::remove_const_t<T>>()).data)) {}
  T& get() { return *value_; }

 private:
  T* value_;
};

/// The handle that a Resource holds under `tag`, if it is open.
inline void* handle_of(PyObject* object, const Parameter& parameter, const void* tag) {
  Box* box = reinterpret_cast<Resource*>(object)->box;
  if (!box) raise_closed(object);
  if (box->holds(tag)) [[likely]]
    return box->find(tag);
  void* handle = box->find(tag);
  if (!handle) parameter.refuse(object);
  return handle;
}

/// Keeps a resource's handle alive for the length of a call.
class Use {
 public:
  Use(PyObject* object, const Parameter& parameter, const void* tag) {
    if (Py_TYPE(object) != parameter.resource_class && !PyObject_TypeCheck(object, resource_type)) {
      parameter.refuse(object);
    }
    handle_ = handle_of(object, parameter, tag);
    box_ = reinterpret_cast<Resource*>(object)->box;
    box_->acquire();
  }
  Use(const Use&) = delete;
  ~Use() { box_->release(); }

 protected:
  void* handle_;

 private:
  Box* box_;
};

template <Handle T>
class Argument<T&> : Use {
 public:
  Argument(PyObject* object, const Parameter& parameter)
      : Use(object, parameter, &tag_of<std::remove_const_t<T>>) {}
  T& get() { return *static_cast<T*>(handle_); }
};

/// The `self` of a resource's method, whose class the interpreter has checked. It is not kept alive, so the
/// call must hold the GIL throughout and run no Python code.
template <Handle T>
struct Brief {
  T* operator->() const { return handle; }

  T* handle;
};

template <Handle T>
class Argument<Brief<T>> {
 public:
  Argument(PyObject* object, const Parameter& parameter) : object_(object), parameter_(parameter) {}
  /// Only now, since converting the other arguments may have closed it.
  Brief<T> get() { return {static_cast<T*>(handle_of(object_, parameter_, &tag_of<T>))}; }

 private:
  PyObject* object_;
  const Parameter& parameter_;
};

template <typename T>
class Argument<T*> {
 public:
  Argument(PyObject* object, const Parameter& parameter) {
    if (object != Py_None) pointer_ = &value_.emplace(object, parameter).get();
  }
  T* get() { return pointer_; }

 private:
  std::optional<Argument<T&>> value_;
  /// If `get` asked `value_` instead, GCC 12 would lose track of whether that is set, and warn.
  T* pointer_ = nullptr;
};

template <typename T>
class Argument<std::optional<T>> {
 public:
  Argument(PyObject* object, const Parameter& parameter) {
    if (object != Py_None) value_.emplace(object, parameter);
  }
  std::optional<T> get() { return value_ ? std::optional<T>(value_->get()) : std::nullopt; }

 private:
  std::optional<Argument<T>> value_;
};

/// Statuses, opcodes and counts, at hand without a call into the interpreter.
extern const std::array<PyObject*, 257> small_ints;

/// A new reference, or null with the error set. A C struct is copied into an instance of its class.
template <typename T>
PyObject* to_python(const T& value) {
  if constexpr (std::is_same_v<T, bool>) {
    return PyBool_FromLong(value);
  } else if constexpr (std::is_enum_v<T>) {
    return to_python(static_cast<std::underlying_type_t<T>>(value));
  } else if constexpr (std::is_integral_v<T>) {
    if (const auto index = static_cast<std::size_t>(+value); index < small_ints.size())
      return Py_NewRef(small_ints[index]);
    if constexpr (std::is_signed_v<T> || sizeof(T) < sizeof(long)) return PyLong_FromLong(value);
    return std::in_range<long>(value) ? PyLong_FromLong(value) : PyLong_FromUnsignedLongLong(value);
  } else if constexpr (std::is_convertible_v<T, std::string_view>) {
    return decode(value).release().ptr();
  } else if constexpr (std::is_base_of_v<nb::handle, T>) {
    return nb::handle(value).inc_ref().ptr();
  } else if constexpr (std::is_same_v<T, Bytes>) {
    return PyBytes_FromStringAndSize(reinterpret_cast<const char*>(value.data()), std::ssize(value));
  } else if constexpr (CStruct<T>) {
    return copy_struct(layout_of<T>(), &value).release().ptr();
  } else if constexpr (requires { value.has_value(); }) {
    return value ? to_python(*value) : Py_NewRef(Py_None);
  } else if constexpr (requires { value.begin(); }) {
    nb::object list = checked(PyList_New(std::ssize(value)));
    Py_ssize_t index = 0;
    for (const auto& item : value)
      PyList_SET_ITEM(list.ptr(), index++, checked(to_python(item)).release().ptr());
    return list.release().ptr();
  } else {
    return std::apply(
        [](const auto&... item) { return PyTuple_Pack(sizeof...(item), checked(to_python(item)).ptr()...); },
        value);
  }
}

}  // namespace verbsmith::python

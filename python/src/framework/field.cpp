// Attributes that read and write a member of a C struct. They are plain CPython descriptors, one
// getter for each integer type, because nanobind's properties are slower than those of pyverbs.
#include "framework/object.hpp"

#include <cerrno>
#include <cstring>

#include "framework/convert.hpp"
#include "framework/errors.hpp"
#include "verbsmith/error.hpp"

namespace verbsmith::python {
namespace {

/// Making an int is a third of the cost of reading an attribute, so the latest one is kept: as it is while
/// the value repeats, and to be written over once nobody else holds it.
class LatestInt {
 public:
  template <typename T>
  PyObject* of(T value) noexcept {
    const auto bits = static_cast<std::uint64_t>(+value);
    if (bits == value_) return Py_NewRef(number_);
    if (bits < small_ints.size()) return Py_NewRef(small_ints[bits]);
    if (Py_REFCNT(number_) != 1) return ++misses_ != 0 ? to_python(value) : replace(value);
    if ((bits | value_) >> 2 * PyLong_SHIFT != 0 || (bits < PyLong_BASE) != (value_ < PyLong_BASE))
      return replace(value);
    digits()[0] = bits & PyLong_MASK;
    if (bits >= PyLong_BASE) digits()[1] = static_cast<digit>(bits >> PyLong_SHIFT);
    value_ = bits;
    return Py_NewRef(number_);
  }

 private:
  template <typename T>
  [[gnu::noinline]] PyObject* replace(T value) noexcept {
    PyObject* number = to_python(value);
    if (number == nullptr) return nullptr;
    value_ = static_cast<std::uint64_t>(+value);
    misses_ = 0;
    Py_SETREF(number_, Py_NewRef(number));
    return number;
  }

  digit* digits() noexcept {
#if PY_VERSION_HEX >= 0x030C0000
    return reinterpret_cast<PyLongObject*>(number_)->long_value.ob_digit;
#else
    return reinterpret_cast<PyLongObject*>(number_)->ob_digit;
#endif
  }

  std::uint8_t misses_ =
      255;  ///< while the program holds the int; each time it comes round, we let go of that
  std::uint64_t value_ = 0;
  PyObject* number_ = PyLong_FromLong(0);  ///< shared, so never written over
};

struct Field {
  Member member;
  Parameter value;
  std::string doc;
  PyGetSetDef definition;
  LatestInt latest;
};

std::byte* locate(PyObject* self, const Field& field) {
  const auto& object = *reinterpret_cast<Object*>(self);
  if (field.member.offset + field.member.size > object.size) [[unlikely]] {
    if (object.size == 0) raise_closed(self);
    // The object shows only the plain struct, with which the extended one begins.
    throw Error(EINVAL, field.value.subject() + " needs an object that was created as an extended one");
  }
  return object.data + field.member.offset;
}

/// Null if the object is closed.
template <typename T>
std::byte* find(PyObject* self, const Field& field) noexcept {
  const auto& object = *reinterpret_cast<Object*>(self);
  return field.member.offset + sizeof(T) <= object.size ? object.data + field.member.offset : nullptr;
}

[[gnu::noinline]] PyObject* get_bytes(PyObject* self, void* closure) noexcept {
  const auto& field = *static_cast<const Field*>(closure);
  try {
    return nb::bytes(locate(self, field), field.member.size).release().ptr();
  } catch (...) {
    return set_python_error();
  }
}

template <typename T>
PyObject* get(PyObject* self, void* closure) noexcept {
  auto& field = *static_cast<Field*>(closure);
  const std::byte* member = find<T>(self, field);
  if (member == nullptr) [[unlikely]] {
    return get_bytes(self, closure);  // which raises
  }
  T value;
  std::memcpy(&value, member, sizeof value);
  return field.latest.of(value);
}

template <typename T>
[[gnu::noinline]] int set_any(PyObject* self, PyObject* object, void* closure) noexcept {
  const auto& field = *static_cast<const Field*>(closure);
  try {
    if (!object) raise(PyExc_AttributeError, field.value.subject() + " cannot be deleted");
    Argument<T> argument(object, field.value);
    const T value = argument.get();
    if constexpr (std::is_same_v<T, Bytes>) {
      if (value.size() != field.member.size) {
        throw std::invalid_argument(field.value.subject() + " takes " + std::to_string(field.member.size) +
                                    " bytes, not " + std::to_string(value.size()));
      }
      std::memcpy(locate(self, field), value.data(), value.size());
    } else {
      std::memcpy(locate(self, field), &value, sizeof value);
    }
    return 0;
  } catch (...) {
    set_python_error();
    return -1;
  }
}

/// `member` is null if the object is closed.
template <typename T>
[[gnu::always_inline]] inline int store(std::byte* member, PyObject* self, PyObject* object,
                                        void* closure) noexcept {
  if (member != nullptr && object != nullptr && PyLong_CheckExact(object)) [[likely]] {
    const long number = short_value(object);
    if (number >= 0 && std::in_range<T>(number)) [[likely]] {
      const auto value = static_cast<T>(number);
      std::memcpy(member, &value, sizeof value);
      return 0;
    }
  }
  return set_any<T>(self, object, closure);
}

template <typename T>
int set(PyObject* self, PyObject* object, void* closure) noexcept {
  return store<T>(find<T>(self, *static_cast<const Field*>(closure)), self, object, closure);
}

/// For a member of a Struct's own small buffer. With a constant offset, the store waits for no load.
template <typename T, std::size_t offset>
int set_small(PyObject* self, PyObject* object, void* closure) noexcept {
  auto& target = *reinterpret_cast<Struct*>(self);
  const bool is_there = target.data == target.small.data() && offset + sizeof(T) <= target.size;
  return store<T>(is_there ? &target.small[offset] : nullptr, self, object, closure);
}

template <typename T>
setter setter_of_struct(std::size_t offset) {
  constexpr auto setters = []<std::size_t... index>(std::index_sequence<index...>) {
    return std::array<setter, sizeof...(index)>{set_small<T, index * sizeof(T)>...};
  }(std::make_index_sequence<sizeof(Struct::small) / sizeof(T)>());
  return offset % sizeof(T) == 0 && offset / sizeof(T) < setters.size() ? setters[offset / sizeof(T)]
                                                                        : set<T>;
}

template <typename T>
constexpr std::pair<getter, setter> accessors{get<T>, set<T>};

std::pair<getter, setter> accessors_of(const Member& member) {
  if (member.kind == Member::Kind::bytes) return {get_bytes, set_any<Bytes>};
  const bool is_signed = member.kind == Member::Kind::signed_integer;
  switch (member.size) {
    case 1: return is_signed ? accessors<std::int8_t> : accessors<std::uint8_t>;
    case 2: return is_signed ? accessors<std::int16_t> : accessors<std::uint16_t>;
    case 4: return is_signed ? accessors<std::int32_t> : accessors<std::uint32_t>;
    default: return is_signed ? accessors<std::int64_t> : accessors<std::uint64_t>;
  }
}

}  // namespace

nb::object make_field(nb::handle owner, const std::string& name, const std::string& doc, const Member& member,
                      bool writable) {
  auto* type = reinterpret_cast<PyTypeObject*>(owner.ptr());
  const char* expected = member.kind == Member::Kind::bytes ? "bytes" : "int";
  // CPython keeps pointers into the definition for as long as the class exists.
  auto* field = new Field{member, {std::string(type->tp_name) + ".", name, expected}, doc, {}};
  auto [read, write] = accessors_of(member);
  if (PyType_IsSubtype(type, struct_type) != 0 && member.kind == Member::Kind::unsigned_integer) {
    if (member.size == 8) write = setter_of_struct<std::uint64_t>(member.offset);
    if (member.size == 4) write = setter_of_struct<std::uint32_t>(member.offset);
  }
  field->definition = {field->value.name.c_str(), read, writable ? write : nullptr, field->doc.c_str(),
                       field};
  return checked(PyDescr_NewGetSet(type, &field->definition));
}

}  // namespace verbsmith::python

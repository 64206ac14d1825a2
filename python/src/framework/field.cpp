// Attributes that read and write a member of a C struct. They are plain CPython descriptors, one
// getter for each integer type, because nanobind's properties are slower than those of pyverbs.
#include "framework/object.hpp"

#include <cstring>

#include "framework/convert.hpp"
#include "framework/errors.hpp"

namespace verbsmith::python {
namespace {

struct Field {
  Member member;
  Parameter value;
  std::string doc;
  PyGetSetDef definition;
  // Keys, lengths and statuses repeat, so the latest int is kept to save making it again.
  std::uint64_t latest_value = 0;
  PyObject* latest = PyLong_FromLong(0);
};

std::byte* locate(PyObject* self, const Field& field) {
  const auto& object = *reinterpret_cast<Object*>(self);
  if (field.member.offset + field.member.size > object.size) [[unlikely]] {
    raise_closed(self);
  }
  return object.data + field.member.offset;
}

template <typename T>
[[gnu::noinline]] PyObject* get_anew(PyObject* self, Field& field) noexcept {
  try {
    const std::byte* member = locate(self, field);
    if constexpr (std::is_same_v<T, Bytes>) {
      return nb::bytes(member, field.member.size).release().ptr();
    } else {
      T value;
      std::memcpy(&value, member, sizeof value);
      PyObject* number = checked(to_python(value)).release().ptr();
      field.latest_value = static_cast<std::make_unsigned_t<T>>(value);
      Py_SETREF(field.latest, Py_NewRef(number));
      return number;
    }
  } catch (...) {
    return set_python_error();
  }
}

template <typename T>
PyObject* get(PyObject* self, void* closure) noexcept {
  auto& field = *static_cast<Field*>(closure);
  if constexpr (std::is_integral_v<T>) {
    const auto& object = *reinterpret_cast<Object*>(self);
    if (field.member.offset + sizeof(T) <= object.size) {
      std::make_unsigned_t<T> value;
      std::memcpy(&value, object.data + field.member.offset, sizeof value);
      if (value == field.latest_value) return Py_NewRef(field.latest);
    }
  }
  return get_anew<T>(self, field);
}

template <typename T>
int set(PyObject* self, PyObject* object, void* closure) noexcept {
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

template <typename T>
constexpr std::pair<getter, setter> accessors{get<T>, set<T>};

std::pair<getter, setter> accessors_of(const Member& member) {
  if (member.kind == Member::Kind::bytes) return accessors<Bytes>;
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
  const auto [read, write] = accessors_of(member);
  field->definition = {field->value.name.c_str(), read, writable ? write : nullptr, field->doc.c_str(),
                       field};
  return checked(PyDescr_NewGetSet(type, &field->definition));
}

}  // namespace verbsmith::python

// The native base classes of pyverbs: objects whose attributes are the members of a C struct.
#pragma once

#include <nanobind/nanobind.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <typeinfo>
#include <utility>
#include <vector>

namespace verbsmith::python {

namespace nb = nanobind;

/// Where a member lies in its C struct. Python sees what is not an integer or a pointer as bytes.
struct Member {
  enum class Kind : std::uint8_t { bytes, signed_integer, unsigned_integer };
  std::string_view path;
  std::uint32_t offset;
  std::uint32_t size;
  Kind kind;
};

/// A C struct that some Python class names as its `c_type`.
struct Layout {
  std::string_view name;
  const std::type_info* type;
  std::size_t size;
  std::vector<Member> members;
  PyTypeObject* python_class = nullptr;  ///< the last to name it: what native functions return
};

Layout& find_layout(std::string_view name);
Layout& find_layout(const std::type_info& type);

template <typename CStruct>
const Layout& layout_of() {
  static const Layout* layout = nullptr;  // guarded by the GIL
  if (layout == nullptr) [[unlikely]] {
    layout = &find_layout(typeid(CStruct));
  }
  return *layout;
}

/// The head of every object. `size` is 0 once it is closed, so one comparison guards each attribute.
struct Object {
  PyObject ob_base;
  std::byte* data;
  std::size_t size;

  PyObject* python() { return &ob_base; }
};

/// An object that owns its C struct.
struct Struct : Object {
  PyObject* weak_references;  ///< must come first
  const Layout* layout;
  alignas(8) std::array<std::byte, 128> small;  ///< holds the structs of the data path without an allocation
};

/// A C++ handle. Each call that uses it counts, so that close() cannot destroy it under a wait.
class Box {
 public:
  Box(const void* tag, void* handle) : tag_(tag), handle_(handle) {}
  virtual ~Box() = default;
  /// The handle as the given type, or null.
  void* find(const void* tag) noexcept { return tag == tag_ ? handle_ : find_base(tag); }
  /// Whether that is the handle's own type.
  bool holds(const void* tag) const noexcept { return tag == tag_; }
  /// Whether that is the address of the handle or of a part of it.
  virtual bool contains(const void* address) const noexcept = 0;

  void acquire() noexcept { ++uses_; }
  void release() noexcept {
    if (--uses_ == 0) [[unlikely]] {
      delete this;
    }
  }

 private:
  virtual void* find_base(const void* tag) noexcept = 0;

  const void* tag_;
  void* handle_;
  int uses_ = 1;  // guarded by the GIL
};

/// An object that holds a C++ handle, and shows the members of the handle's C struct.
struct Resource : Object {
  Box* box;
};

extern PyTypeObject* object_type;
extern PyTypeObject* struct_type;
extern PyTypeObject* resource_type;

/// Adds a native base class to the module.
PyTypeObject* add_type(nb::module_& module, const char* name, PyTypeObject* base, std::size_t size,
                       std::vector<PyType_Slot> slots, unsigned flags = 0);
void add_base_types(nb::module_& module);

/// Python gives every class a place in the garbage collector. This takes it from one that has no instances
/// yet, if they can refer to nothing: making and dropping them then costs half as much.
void spare_the_collector(PyTypeObject& type);

/// A zeroed instance, on which no `__init__` has run.
nb::object new_struct(PyTypeObject* type, const Layout& layout);
nb::object copy_struct(const Layout& layout, const void* value);
/// The last step in destroying a Struct, for derived native types.
void deallocate_struct(PyObject* self);

/// The descriptor through which `owner` shows a member of a C struct.
nb::object make_field(nb::handle owner, const std::string& name, const std::string& doc, const Member& member,
                      bool writable);

template <typename Handle>
inline constexpr char tag_of = 0;

template <typename Handle, typename... Bases>
class BoxOf final : public Box {
 public:
  explicit BoxOf(Handle&& handle) : Box(&tag_of<Handle>, &this->handle), handle(std::move(handle)) {}

  void* find_base([[maybe_unused]] const void* tag) noexcept override {
    void* found = nullptr;
    ((found = tag == &tag_of<Bases> ? static_cast<Bases*>(&handle) : found), ...);
    return found;
  }

  bool contains(const void* address) const noexcept override {
    return reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(&handle) <
           sizeof handle;
  }

  Handle handle;
};

/// Makes a resource show the members of `native` as its fields.
template <typename CStruct>
void show(Resource& self, CStruct* native) {
  self.data = reinterpret_cast<std::byte*>(native);
  self.size = native ? sizeof(CStruct) : 0;
}

void install_box(Resource& self, Box* box);

/// Opens a resource. Native functions then receive it as a `Handle&`, or as any of `Bases`.
/// Its fields show `*handle.native()`, if the handle has that and it is not opaque.
template <typename... Bases, typename Handle>
Handle& hold(Resource& self, Handle handle) {
  auto* box = new BoxOf<Handle, Bases...>(std::move(handle));
  install_box(self, box);
  if constexpr (requires { sizeof(*box->handle.native()); }) show(self, box->handle.native());
  return box->handle;
}

}  // namespace verbsmith::python

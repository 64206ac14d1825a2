#include "framework/object.hpp"

#include <structmember.h>

#include <cstring>

#include "framework/convert.hpp"
#include "framework/errors.hpp"
#include "framework/function.hpp"
#include "framework/threads.hpp"

namespace verbsmith::python {

PyTypeObject* object_type = nullptr;
PyTypeObject* struct_type = nullptr;
PyTypeObject* resource_type = nullptr;

namespace {

void free_object(PyObject* self) {
  PyTypeObject* type = Py_TYPE(self);
  type->tp_free(self);
  Py_DECREF(type);
}

PyObject* construct_struct(PyTypeObject* type, PyObject* /*arguments*/, PyObject* /*keywords*/) {
  try {
    const nb::object c_type = nb::getattr(reinterpret_cast<PyObject*>(type), "_c_type_", nb::none());
    if (c_type.is_none()) raise(PyExc_TypeError, std::string(type->tp_name) + " is only a base class");
    return new_struct(type, find_layout(nb::str(c_type).c_str())).release().ptr();
  } catch (...) {
    return set_python_error();
  }
}

void release(Resource& self) {
  self.data = nullptr;
  self.size = 0;
  if (Box* box = std::exchange(self.box, nullptr)) box->release();
}

void deallocate_resource(PyObject* self) {
  release(*reinterpret_cast<Resource*>(self));
  free_object(self);
}

const Binder object_binder([] {
  def("Struct._raw_", [](Struct& self) { return nb::bytes(self.data, self.size); });
  def("Struct._load_", [](Struct& self, Bytes raw) {
    if (raw.size() != self.size) throw std::invalid_argument("the bytes do not have the size of the struct");
    std::memcpy(self.data, raw.data(), self.size);
  });
  def("Resource._address_", [](Resource& self) {
    if (!self.box) raise_closed(self.python());
    return reinterpret_cast<std::uintptr_t>(self.data);
  });
  def("PyverbsCM._release_", [](nb::handle self) {
    if (PyObject_TypeCheck(self.ptr(), resource_type)) {
      auto& resource = *reinterpret_cast<Resource*>(self.ptr());
      if (resource.box) cancel_waits(*resource.box);
      release(resource);
    }
    reinterpret_cast<Object*>(self.ptr())->size = 0;
  });
  def_property("PyverbsObject._is_open_", [](nb::handle self) {
    if (!PyObject_TypeCheck(self.ptr(), resource_type))
      return reinterpret_cast<Object*>(self.ptr())->size != 0;
    return reinterpret_cast<Resource*>(self.ptr())->box != nullptr;
  });
});

}  // namespace

PyTypeObject* add_type(nb::module_& module, const char* name, PyTypeObject* base, std::size_t size,
                       std::vector<PyType_Slot> slots, unsigned flags) {
  slots.push_back({0, nullptr});
  PyType_Spec spec{name, static_cast<int>(size), 0,
                   static_cast<unsigned>(Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | flags), slots.data()};
  PyObject* type = PyType_FromSpecWithBases(&spec, reinterpret_cast<PyObject*>(base));
  if (!type) throw nb::python_error();
  module.attr(std::strrchr(name, '.') + 1) = nb::handle(type);
  return reinterpret_cast<PyTypeObject*>(type);
}

void add_base_types(nb::module_& module) {
  object_type = add_type(module, "pyverbs._native.Object", nullptr, sizeof(Object), {});
  static std::array<PyMemberDef, 2> members{{{"__weaklistoffset__", T_PYSSIZET, sizeof(Object), READONLY}}};
  struct_type = add_type(module, "pyverbs._native.Struct", object_type, sizeof(Struct),
                         {{Py_tp_members, members.data()},
                          {Py_tp_new, reinterpret_cast<void*>(construct_struct)},
                          {Py_tp_dealloc, reinterpret_cast<void*>(deallocate_struct)}});
  resource_type = add_type(module, "pyverbs._native.Resource", object_type, sizeof(Resource),
                           {{Py_tp_dealloc, reinterpret_cast<void*>(deallocate_resource)}});
}

void spare_the_collector(PyTypeObject& type) {
  if (type.tp_basicsize != sizeof(Struct) || type.tp_dictoffset != 0 || type.tp_finalize) return;
  type.tp_flags &= ~Py_TPFLAGS_HAVE_GC;
  type.tp_dealloc = deallocate_struct;
  type.tp_free = PyObject_Free;
}

nb::object new_struct(PyTypeObject* type, const Layout& layout) {
  nb::object object = checked(type->tp_alloc(type, 0));
  auto& self = *reinterpret_cast<Struct*>(object.ptr());
  self.data = layout.size <= self.small.size() ? self.small.data()
                                               : static_cast<std::byte*>(PyMem_Calloc(1, layout.size));
  if (!self.data) throw std::bad_alloc();
  self.size = layout.size;
  self.layout = &layout;
  return object;
}

nb::object copy_struct(const Layout& layout, const void* value) {
  if (!layout.python_class) throw std::runtime_error("no class was imported for " + std::string(layout.name));
  nb::object object = new_struct(layout.python_class, layout);
  std::memcpy(reinterpret_cast<Struct*>(object.ptr())->data, value, layout.size);
  return object;
}

void deallocate_struct(PyObject* self) {
  auto& object = *reinterpret_cast<Struct*>(self);
  if (object.weak_references) PyObject_ClearWeakRefs(self);
  if (object.data != object.small.data()) PyMem_Free(object.data);
  free_object(self);
}

void install_box(Resource& self, Box* box) {
  if (self.box) {
    box->release();
    throw std::invalid_argument(std::string("The ") + Py_TYPE(self.python())->tp_name + " is open already");
  }
  self.box = box;
}

}  // namespace verbsmith::python

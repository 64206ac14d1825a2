#include "framework/function.hpp"

#include <algorithm>
#include <unordered_map>
#include <variant>

namespace verbsmith::python {
namespace {

using Bind = std::variant<void (*)(), void (*)(nb::module_&)>;

std::vector<Bind>& binders() {
  static std::vector<Bind> all;
  return all;
}

std::unordered_map<std::string, Function*>& functions() {
  static std::unordered_map<std::string, Function*> all;
  return all;
}

Function& find_function(const std::string& name, std::size_t arity) {
  const auto found = functions().find(name);
  if (found == functions().end()) raise(PyExc_ImportError, name + " has no native code");
  if (found->second->arity != arity)
    raise(PyExc_ImportError, name + " differs from its code in its parameters");
  return *found->second;
}

[[noreturn]] void refuse_call(const Function& function, const std::string& fault) {
  raise(PyExc_TypeError, function.name + "() " + fault);
}

std::size_t find_keyword(const Function& function, PyObject* name) {
  auto found = std::ranges::find(function.keywords, name);
  if (found == function.keywords.end()) {
    found = std::ranges::find_if(function.keywords,
                                 [&](PyObject* key) { return PyUnicode_Compare(key, name) == 0; });
  }
  if (found == function.keywords.end()) {
    refuse_call(function, std::string("got an unexpected keyword argument ") + nb::repr(name).c_str());
  }
  return found - function.keywords.begin();
}

struct Accessor {
  Function* read;
  Function* write;
  PyGetSetDef definition;
};

PyObject* read_accessor(PyObject* self, void* closure) noexcept {
  const Function& function = *static_cast<Accessor*>(closure)->read;
  try {
    return function.body(function, &self);
  } catch (...) {
    return set_python_error();
  }
}

int write_accessor(PyObject* self, PyObject* value, void* closure) noexcept {
  const Function& function = *static_cast<Accessor*>(closure)->write;
  try {
    if (!value) raise(PyExc_AttributeError, function.parameters[1].subject() + " cannot be deleted");
    checked(function.body(function, std::array{self, value}.data()));
    return 0;
  } catch (...) {
    set_python_error();
    return -1;
  }
}

std::string text(nb::handle object) { return nb::str(object).c_str(); }

PyTypeObject* as_class(nb::handle owner) {
  auto* type = reinterpret_cast<PyTypeObject*>(owner.ptr());
  if (!PyType_Check(owner.ptr()) || !PyType_IsSubtype(type, object_type))
    throw nb::type_error("not a pyverbs class");
  return type;
}

PyTypeObject* keep_if_resource(PyTypeObject* type) {
  return PyType_IsSubtype(type, resource_type) ? reinterpret_cast<PyTypeObject*>(Py_NewRef(type)) : nullptr;
}

/// `declaration` is a `pyverbs._binding.Declaration`; `owner` is a class, or the name of a module.
nb::object install_function(nb::handle owner, nb::handle declaration) {
  const std::string qualified_name = text(declaration.attr("qualified_name"));
  Function& function = find_function(qualified_name, nb::list(declaration.attr("parameters")).size());
  const bool is_constructor = qualified_name.ends_with(".__init__");
  const std::size_t dot = qualified_name.find('.');
  function.is_method = dot != std::string::npos;
  function.name = is_constructor ? qualified_name.substr(0, dot) : qualified_name;
  function.doc = text(declaration.attr("doc"));
  function.failure = text(declaration.attr("failure"));
  function.positional = nb::cast<std::size_t>(declaration.attr("positional"));
  function.required = function.arity - nb::dict(declaration.attr("defaults")).size();
  function.parameters.clear();
  function.keywords.clear();
  function.defaults.clear();
  const nb::object defaults = declaration.attr("defaults");
  // A private method serves a public call, whose name and parameters are the ones that the user knows.
  const bool is_private = qualified_name[dot + 1] == '_';
  const std::string prefix = (is_private ? qualified_name.substr(0, dot) : function.name + "()") + ": ";
  for (const nb::handle parameter : declaration.attr("parameters")) {
    const std::string name = text(parameter[0]);
    function.parameters.push_back({prefix, name, text(parameter[1])});
    function.keywords.push_back(checked(PyUnicode_InternFromString(name.c_str())).release().ptr());
    function.defaults.push_back(Py_XNewRef(PyDict_GetItemString(defaults.ptr(), name.c_str())));
  }
  function.definition.ml_name = is_constructor ? "__init__" : function.name.c_str() + (dot + 1);
  function.definition.ml_flags = METH_FASTCALL | METH_KEYWORDS;
  function.definition.ml_doc = function.doc.c_str();
  if (!function.is_method) return checked(PyCFunction_NewEx(&function.definition, nullptr, owner.ptr()));

  function.quick_positional = function.positional;
  if (function.bare && !is_constructor) {
    function.definition.ml_meth = function.bare;
    function.definition.ml_flags = METH_NOARGS;
  }
  PyTypeObject* type = as_class(owner);
  function.parameters[0].resource_class = keep_if_resource(type);
  if (is_constructor && PyType_IsSubtype(type, struct_type)) {
    // Subclasses don't inherit this short cut, so their own __new__ and __init__ run as usual.
    function.layout = &find_layout(text(owner.attr("_c_type_")));
    type->tp_vectorcall = function.construct;
  }
  return checked(PyDescr_NewMethod(type, &function.definition));
}

nb::object install_inherited(nb::handle owner, const char* name) {
  const nb::object method = owner.attr(name);
  if (Py_TYPE(method.ptr()) != &PyMethodDescr_Type) throw nb::type_error("not a native method");
  return checked(
      PyDescr_NewMethod(as_class(owner), reinterpret_cast<PyMethodDescrObject*>(method.ptr())->d_method));
}

nb::object install_accessor(nb::handle owner, const char* name, const char* expected, const char* doc) {
  PyTypeObject* type = as_class(owner);
  const std::string prefix = std::string(type->tp_name) + ".";
  Function& read = find_function(prefix + name, 1);
  Function* write =
      functions().contains(prefix + name + "=") ? &find_function(prefix + name + "=", 2) : nullptr;
  read.name = name;
  read.doc = doc;
  read.parameters = {{prefix, "self", type->tp_name, keep_if_resource(type)}, {prefix, name, expected}};
  if (write) write->parameters = read.parameters;
  auto* accessor = new Accessor{&read, write, {}};  // CPython points into it for good
  accessor->definition = {read.name.c_str(), read_accessor, write ? write_accessor : nullptr,
                          read.doc.c_str(), accessor};
  return checked(PyDescr_NewGetSet(type, &accessor->definition));
}

nb::object install_field(nb::handle owner, const char* name, const char* path, const char* doc,
                         bool writable) {
  as_class(owner);
  const Layout& layout = find_layout(text(owner.attr("_c_type_")));
  const auto member = std::ranges::find(layout.members, path, &Member::path);
  return member == layout.members.end() ? nb::none() : make_field(owner, name, doc, *member, writable);
}

void install_class(nb::handle owner) {
  Layout& layout = find_layout(text(owner.attr("_c_type_")));
  if (!PyType_IsSubtype(as_class(owner), struct_type)) return;
  layout.python_class = as_class(owner.inc_ref());
  spare_the_collector(*layout.python_class);
}

}  // namespace

Binder::Binder(void (*bind)()) { binders().emplace_back(bind); }
Binder::Binder(void (*bind)(nb::module_&)) { binders().emplace_back(bind); }

void Binder::run_all(nb::module_& module) {
  for (const Bind& bind : binders()) bind.index() == 0 ? std::get<0>(bind)() : std::get<1>(bind)(module);
}

void register_function(const std::string& name, Function& function) { functions()[name] = &function; }

PyObject* Function::call(PyObject* self, PyObject* const* arguments, Py_ssize_t count,
                         PyObject* names) const noexcept {
  try {
    const std::size_t given = count + is_method;
    if (given > positional) [[unlikely]] {
      refuse_call(*this, "takes at most " + std::to_string(positional - is_method) +
                             " positional arguments (" + std::to_string(count) + " given)");
    }
    std::array<PyObject*, max_arity> bound;
    bound[0] = self;
    // One loop, which the compiler cannot turn into calls of memcpy: those cost more for so few items.
    for (std::size_t index = is_method; index < arity; ++index) {
      bound[index] = index < given ? arguments[index - is_method] : defaults[index];
    }
    for (Py_ssize_t keyword = 0; names && keyword < PyTuple_GET_SIZE(names); ++keyword) {
      const std::size_t index = find_keyword(*this, PyTuple_GET_ITEM(names, keyword));
      if (index < given)
        refuse_call(*this, "got multiple values for argument '" + parameters[index].name + "'");
      bound[index] = arguments[count + keyword];
    }
    for (std::size_t index = given; index < arity; ++index) {
      if (!bound[index]) refuse_call(*this, "lacks the argument '" + parameters[index].name + "'");
    }
    return body(*this, bound.data());
  } catch (...) {
    return set_python_error(failure);
  }
}

PyObject* Function::call_class(PyObject* type, PyObject* const* arguments, std::size_t count,
                               PyObject* names) const noexcept {
  try {
    nb::object self = new_struct(reinterpret_cast<PyTypeObject*>(type), *layout);
    const nb::object result = nb::steal(call(self.ptr(), arguments, PyVectorcall_NARGS(count), names));
    return result.is_valid() ? self.release().ptr() : nullptr;
  } catch (...) {
    return set_python_error();
  }
}

void add_installers(nb::module_& module) {
  using nb::arg;
  module.def("install_class", install_class, arg("owner"));
  module.def("install_function", install_function, arg("owner"), arg("declaration"));
  module.def("install_inherited", install_inherited, arg("owner"), arg("name"));
  module.def("install_accessor", install_accessor, arg("owner"), arg("name"), arg("expected"), arg("doc"));
  module.def("install_field", install_field, arg("owner"), arg("name"), arg("path"), arg("doc"),
             arg("writable"));
}

}  // namespace verbsmith::python

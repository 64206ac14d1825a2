// Gives bodies to the functions that the Python modules declare with `@native`.
//
// Names, defaults, annotations and docstrings are written once, in Python; here is only the code.
// The result is a plain CPython method, which is quicker to call than nanobind's, and whose errors
// name the parameter at fault.
#pragma once

#include <array>
#include <string>
#include <utility>
#include <vector>

#include "framework/convert.hpp"

namespace verbsmith::python {

/// Runs its function when the module is imported. Each binding file defines one, named after the file.
class Binder {
 public:
  explicit Binder(void (*bind)());
  explicit Binder(void (*bind)(nb::module_&));
  static void run_all(nb::module_& module);
};

struct Function {
  static constexpr std::size_t max_arity = 16;

  // From C++.
  PyObject* (*body)(const Function&, PyObject* const* arguments) = nullptr;
  std::size_t arity = 0;
  PyMethodDef definition{};
  PyCFunction bare = nullptr;
  vectorcallfunc construct = nullptr;

  // From Python. For a method, the first parameter is `self`.
  std::string name;
  std::string doc;
  std::string failure;
  bool is_method = false;
  std::size_t positional = 0;        ///< how many parameters may be given by position
  std::size_t quick_positional = 0;  ///< the same for a method, and 0 for a function
  std::size_t required = 0;          ///< how many have no default; they must be the first
  std::vector<Parameter> parameters;
  std::vector<PyObject*> keywords;  ///< interned
  std::vector<PyObject*> defaults;  ///< null where there is none
  const Layout* layout = nullptr;   ///< of the class, for a native `__init__`

  PyObject* call(PyObject* self, PyObject* const* arguments, Py_ssize_t count,
                 PyObject* names) const noexcept;
  PyObject* call_class(PyObject* type, PyObject* const* arguments, std::size_t count,
                       PyObject* names) const noexcept;
};

void register_function(const std::string& name, Function& function);

namespace detail {

template <typename Lambda, typename Call = decltype(&Lambda::operator())>
struct Thunks;

template <typename Lambda, typename Result, typename... Parameters>
struct Thunks<Lambda, Result (Lambda::*)(Parameters...) const> {
  static_assert(sizeof...(Parameters) <= Function::max_arity);
  static constexpr std::size_t arity = sizeof...(Parameters);
  static inline Function* function = nullptr;

  /// Converts from left to right, and keeps each conversion alive until the call has returned.
  template <typename... Converted>
  [[gnu::always_inline]] static PyObject* convert_and_call(const Function& self, PyObject* const* arguments,
                                                           Converted&... converted) {
    constexpr std::size_t next = sizeof...(Converted);
    if constexpr (next < sizeof...(Parameters)) {
      Argument<std::tuple_element_t<next, std::tuple<Parameters...>>> argument(arguments[next],
                                                                               self.parameters[next]);
      return convert_and_call(self, arguments, converted..., argument);
    } else if constexpr (std::is_void_v<Result>) {
      Lambda{}(converted.get()...);
      Py_RETURN_NONE;
    } else {
      return to_python(Lambda{}(converted.get()...));
    }
  }

  /// For a method that takes nothing but `self`, which the interpreter calls by a shorter way.
  [[gnu::noinline]] static PyObject* call_bare(PyObject* self, PyObject* /*unused*/) {
    try {
      return convert_and_call(*function, &self);
    } catch (...) {
      return set_python_error(function->failure);
    }
  }

  [[gnu::noinline]] static PyObject* call(PyObject* self, PyObject* const* arguments, Py_ssize_t count,
                                          PyObject* names) {
    const Function& called = *function;
    const std::size_t given = count + 1;
    if (names || given < called.required || given > called.quick_positional) [[unlikely]] {
      return called.call(self, arguments, count, names);
    }
    // The usual call on the data path: a method, with arguments by position.
    std::array<PyObject*, sizeof...(Parameters) + 1> bound{self};
    for (std::size_t index = 1; index < sizeof...(Parameters); ++index) {
      bound[index] = index < given ? arguments[index - 1] : called.defaults[index];
    }
    try {
      return convert_and_call(called, bound.data());
    } catch (...) {
      return set_python_error(called.failure);
    }
  }

  template <auto fast_path>
  static PyObject* call_fast(PyObject* self, PyObject* const* arguments, Py_ssize_t count, PyObject* names) {
    try {
      const bool is_usual = names == nullptr && count + 1 == sizeof...(Parameters);
      if (PyObject* result = is_usual ? fast_path(self, arguments) : nullptr) return result;
    } catch (...) {
      return set_python_error(function->failure);
    }
    return call(self, arguments, count, names);
  }

  template <auto fast_path>
  static PyObject* call_bare_fast(PyObject* self, PyObject* unused) {
    static_assert(noexcept(fast_path(self, nullptr)));
    PyObject* result = fast_path(self, nullptr);
    return result ? result : call_bare(self, unused);
  }

  static PyObject* construct(PyObject* type, PyObject* const* arguments, std::size_t count, PyObject* names) {
    return function->call_class(type, arguments, count, names);
  }

  static Function& describe() {
    function = new Function;  // CPython points into it for good
    function->body = [](const Function& self, PyObject* const* arguments) {
      return convert_and_call(self, arguments);
    };
    function->arity = sizeof...(Parameters);
    function->definition.ml_meth = reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(call));
    if constexpr (sizeof...(Parameters) == 1) function->bare = call_bare;
    function->construct = construct;
    return *function;
  }
};

}  // namespace detail

/// Implements the function of that qualified name, such as "QP.post_send", by a lambda without captures.
template <typename Lambda>
void def(const char* name, Lambda /*body*/) {
  register_function(name, detail::Thunks<Lambda>::describe());
}

/// The same for a method so short that the conversions would outweigh it. A call that has every argument by
/// position goes to `fast_path(self, arguments)` first, which returns null, with nothing done, to pass it on.
template <auto fast_path, typename Lambda>
void def_fast(const char* name, Lambda /*body*/) {
  using Thunks = detail::Thunks<Lambda>;
  Function& function = Thunks::describe();
  if constexpr (Thunks::arity == 1) {
    function.bare = Thunks::template call_bare_fast<fast_path>;
  } else {
    function.definition.ml_meth =
        reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(Thunks::template call_fast<fast_path>));
  }
  register_function(name, function);
}

/// Implements an attribute that Python declares with `accessor()`.
template <typename Getter>
void def_property(const char* name, Getter getter) {
  def(name, getter);
}

template <typename Getter, typename Setter>
void def_property(const char* name, Getter getter, Setter setter) {
  def(name, getter);
  def((std::string(name) + "=").c_str(), setter);
}

/// What `pyverbs._binding` calls to join a declaration to its code.
void add_installers(nb::module_& module);

}  // namespace verbsmith::python

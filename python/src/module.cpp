#include "framework/function.hpp"
#include "verbsmith/scatter.hpp"

NB_MODULE(_native, module) {
  namespace python = verbsmith::python;
  // The classes live until the process ends, and a program need not close what it opened.
  nanobind::set_leak_warnings(false);
  // An MR that is closed or collected before the poll must not crash the interpreter.
  verbsmith::avoid_scatter_to_cq();
  module.attr("version") = VERBSMITH_VERSION;
  python::add_base_types(module);
  python::add_installers(module);
  python::Binder::run_all(module);
}

#include "framework/errors.hpp"

#include <cerrno>
#include <stdexcept>
#include <system_error>

#include "framework/object.hpp"
#include "verbsmith/completion.hpp"
#include "verbsmith/error.hpp"
#include "verbsmith/mlx5/devx.hpp"

namespace verbsmith::python {
namespace {

template <typename... Arguments>
nb::object pyverbs_error_of(const char* name, std::string_view message, Arguments... arguments) {
  const nb::object type = nb::module_::import_("pyverbs.pyverbs_error").attr(name);
  return type(decode(message), arguments...);
}

void set_error(const nb::object& error) { PyErr_SetObject(error.type().ptr(), error.ptr()); }

nb::object rdma_error_of(const std::system_error& error, std::string_view failure,
                         const char* type = "PyverbsRDMAError") {
  std::string message = error.what();
  const int code = error.code().value();
  if (const auto suffix = " (" + error.code().message() + ")"; message.ends_with(suffix)) {
    message.resize(message.size() - suffix.size());  // pyverbs appends the errno in its own way
  }
  if (!failure.empty()) message = std::string(failure) + ": " + message;
  const bool is_errno = error.code().default_error_condition().category() == std::generic_category();
  if (is_errno && code == ETIMEDOUT) type = "PyverbsTimeoutError";
  return pyverbs_error_of(type, message, is_errno ? code : EIO);
}

}  // namespace

PyObject* set_python_error(std::string_view failure) noexcept {
  try {
    try {
      throw;
    } catch (const PostError& error) {
      const nb::object refusal = rdma_error_of(error, failure);
      refusal.attr("position") = error.position();
      set_error(refusal);
    } catch (const mlx5::DevxError& error) {
      const nb::object refusal = rdma_error_of(error, failure, "PyverbsDevxError");
      refusal.attr("opcode") = error.opcode();
      refusal.attr("status") = error.status();
      refusal.attr("syndrome") = error.syndrome();
      set_error(refusal);
    } catch (const CompletionError& error) {
      nb::module_::import_("pyverbs.cq");  // for the class WC
      const nb::object failed = pyverbs_error_of("PyverbsCompletionError", error.what());
      failed.attr("wc") = copy_struct(layout_of<ibv_wc>(), &error.completion().native());
      set_error(failed);
    } catch (const std::system_error& error) {
      set_error(rdma_error_of(error, failure));
    } catch (const std::logic_error& error) {
      set_error(pyverbs_error_of("PyverbsUserError", error.what()));
    }
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return nullptr;
}

void raise(PyObject* type, const std::string& message) {
  PyErr_SetString(type, message.c_str());
  throw nb::python_error();
}

void raise_closed(PyObject* object) {
  const bool is_empty = nb::getattr(object, "_is_empty_", nb::none()).is(Py_True);
  throw std::invalid_argument(std::string("The ") + Py_TYPE(object)->tp_name +
                              (is_empty ? " is empty: it was made without a creator" : " is closed"));
}

}  // namespace verbsmith::python

#include "peer_arguments.hpp"

#include "framework/convert.hpp"

namespace verbsmith::python {
namespace {

std::string type_name_of(nb::handle object) { return Py_TYPE(object.ptr())->tp_name; }

std::string row_label(std::size_t row) { return "row " + std::to_string(row); }

std::int64_t to_cell(nb::handle value, const char* column, std::size_t row) {
  if (PyIndex_Check(value.ptr()) == 0) {
    raise(PyExc_TypeError,
          row_label(row) + " of " + column + " must be an integer, not " + type_name_of(value));
  }
  int overflow = 0;
  const std::int64_t cell = PyLong_AsLongLongAndOverflow(value.ptr(), &overflow);
  if (cell == -1 && PyErr_Occurred()) throw nb::python_error();
  if (overflow != 0) throw std::invalid_argument(row_label(row) + " of " + column + " is out of range");
  return cell;
}

template <typename Row, typename Convert>
std::vector<Row> to_pairs(nb::handle pairs, Convert convert) {
  if (PyObject_CheckBuffer(pairs.ptr()) != 0 || !nb::isinstance<nb::iterable>(pairs)) {
    raise(PyExc_TypeError,
          "Give a list of (buffer, remote) pairs, or else a region, a remote and three columns, "
          "not only this " +
              type_name_of(pairs));
  }
  std::vector<Row> rows;
  for (const nb::handle pair : pairs) {
    const auto named = [&](const char* why) { return row_label(rows.size()) + ": " + why; };
    if (!(PyTuple_Check(pair.ptr()) || PyList_Check(pair.ptr())) || nb::len(pair) != 2) {
      raise(PyExc_TypeError, named("it must be a (buffer, remote) pair"));
    }
    try {
      rows.push_back({convert(nb::object(pair[0])), to_slice(nb::object(pair[1]))});
    } catch (const std::invalid_argument& error) {
      throw std::invalid_argument(named(error.what()));
    } catch (const nb::python_error& error) {
      if (!error.matches(PyExc_TypeError)) throw;
      raise(PyExc_TypeError, named(nb::str(error.value()).c_str()));
    }
  }
  return rows;
}

}  // namespace

RemoteSlice to_slice(nb::handle remote) {
  static const nb::handle type = nb::object(nb::module_::import_("verbsmith").attr("RemoteSlice")).release();
  static const nb::handle address = PyUnicode_InternFromString("address");
  static const nb::handle size = PyUnicode_InternFromString("size");
  static const nb::handle rkey = PyUnicode_InternFromString("rkey");
  if (!nb::isinstance(remote, type)) {
    raise(PyExc_TypeError, "remote must be a RemoteSlice, not " + type_name_of(remote));
  }
  return {nb::cast<std::uint64_t>(remote.attr(address)), nb::cast<std::uint64_t>(remote.attr(size)),
          nb::cast<std::uint32_t>(remote.attr(rkey))};
}

HostMemory in_order(HostMemory memory) {
  if (memory.transposed) {
    throw std::invalid_argument(
        "The array is in Fortran order, so its elements would be mixed up: "
        "use a copy in C order, or its transpose on both sides");
  }
  return memory;
}

std::pair<HostMemory, MemoryRegion> Borrowed::hold_memory(nb::handle memory) {
  HostMemory host;
  MemoryRegion region;
  if (PyObject_TypeCheck(memory.ptr(), resource_type)) {
    region = Argument<MemoryRegion&>(memory.ptr(), {"", "The memory", "an MR"}).get();
    if (!region.bytes().empty()) host = HostMemory::of(memory);
  } else {
    host = in_order(HostMemory::of(memory));
  }
  owners_.push_back(std::move(host.owner));
  return {std::move(host), std::move(region)};
}

ConstBuffer Borrowed::source(nb::handle memory) {
  const auto [host, region] = hold_memory(memory);
  return region ? ConstBuffer(region) : host.bytes;
}

MutableBuffer Borrowed::target(nb::handle memory) {
  const auto [host, region] = hold_memory(memory);
  if (!host.writable) throw std::invalid_argument("The memory is read-only, so nothing can be put into it");
  return region ? MutableBuffer(region) : host.bytes;
}

verbsmith::Column Borrowed::column(nb::handle values, const char* name) {
  if (PyLong_Check(values.ptr())) return to_cell(values, name, 0);
  if (PyObject_CheckBuffer(values.ptr()) == 0 && nb::hasattr(values, "__array__")) {
    const nb::object array = values.attr("__array__")();  // a tensor
    if (PyObject_CheckBuffer(array.ptr()) != 0) return column(array, name);
  }
  if (PyObject_CheckBuffer(values.ptr()) != 0) {
    const ArrayView& view = arrays_.emplace_back(values.ptr(), PyBUF_RECORDS_RO);
    if (view->ndim == 0) return to_cell(values, name, 0);  // a scalar of numpy
    if (const char code = view.integer_code()) {
      return verbsmith::Column({.first = view->buf,
                                .rows = static_cast<std::size_t>(view->shape[0]),
                                .stride = view.stride(),
                                .width = static_cast<std::size_t>(view->itemsize),
                                .is_signed = code >= 'a'});
    }
    if (view->ndim == 1 && view->len == 0)
      return verbsmith::Column(verbsmith::Column::Strided{});  // numpy's are floats
    raise(PyExc_TypeError, std::string(name) + " must be a one-dimensional array of native integers");
  }
  // A set has no order that could match the other columns'.
  if (!nb::isinstance<nb::iterable>(values) || PyAnySet_Check(values.ptr())) {
    if (PyIndex_Check(values.ptr()) != 0) return to_cell(values, name, 0);
    raise(PyExc_TypeError,
          std::string(name) + " must be an integer or an array of them, not " + type_name_of(values));
  }
  std::vector<std::int64_t>& cells = sequences_.emplace_back();
  for (const nb::handle value : values) cells.push_back(to_cell(value, name, cells.size()));
  return cells;
}

std::vector<WritePair> Borrowed::write_pairs(nb::handle pairs) {
  return to_pairs<WritePair>(pairs, [&](nb::handle memory) { return source(memory); });
}

std::vector<ReadPair> Borrowed::read_pairs(nb::handle pairs) {
  return to_pairs<ReadPair>(pairs, [&](nb::handle memory) { return target(memory); });
}

}  // namespace verbsmith::python

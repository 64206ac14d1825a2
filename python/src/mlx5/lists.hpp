// Lists as arguments.
#pragma once

#include <string>
#include <type_traits>
#include <vector>

#include "framework/convert.hpp"

namespace verbsmith::python {

/// Copies the integers or the C structs of an iterable. Each kind of item has one name in errors.
template <typename Item>
std::vector<Item> list_of(nb::handle list, const char* name, const char* expected) {
  static const Parameter parameter{"An item of ", name, expected};
  std::vector<Item> items;
  if (PyList_Check(list.ptr())) items.reserve(PyList_GET_SIZE(list.ptr()));
  for (const nb::handle item : list)
    items.push_back(Argument<std::conditional_t<Integer<Item>, Item, Item&>>(item.ptr(), parameter).get());
  return items;
}

}  // namespace verbsmith::python

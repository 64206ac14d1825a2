// The offsets and types of the C members that the Python classes name.
#include "framework/object.hpp"

#include <infiniband/mlx5dv.h>
#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include <algorithm>
#include <stdexcept>
#include <type_traits>

#include "verbsmith/efa/srd.hpp"
#include "verbsmith/newer_verbs.hpp"

namespace verbsmith::python {
namespace {

template <typename T>
constexpr Member::Kind kind_of() {
  if constexpr (std::is_enum_v<T>) return kind_of<std::underlying_type_t<T>>();
  if (std::is_signed_v<T>) return Member::Kind::signed_integer;
  return std::is_scalar_v<T> ? Member::Kind::unsigned_integer : Member::Kind::bytes;
}

// Inlined for each of several hundred members, this would take the compiler seconds.
[[gnu::noinline]] void add_member(Layout& layout, const char* path, std::uint32_t offset, std::uint32_t size,
                                  Member::Kind kind) {
  layout.members.push_back({path, offset, size, kind});
}

[[gnu::cold]] std::vector<Layout> list_layouts() {
  std::vector<Layout> layouts;
#define VERBSMITH_LAYOUT(type) layouts.push_back({#type, &typeid(::type), sizeof(::type), {}});
  // A member that these headers lack is left out: the class then says whether it can do without.
#define VERBSMITH_MEMBER(type, path)                                                       \
  [&]<typename T>(T* value) {                                                              \
    if constexpr (requires { value->path; }) {                                             \
      using Type = decltype(value->path);                                                  \
      add_member(layouts.back(), #path, offsetof(T, path), sizeof(Type), kind_of<Type>()); \
    }                                                                                      \
  }(static_cast<::type*>(nullptr));
#include "layouts.inc"  // NOLINT(bugprone-sizeof-expression)
  return layouts;
}

std::vector<Layout>& all_layouts() {
  static auto& layouts = *new std::vector<Layout>(list_layouts());  // objects may outlive static destructors
  return layouts;
}

template <typename Predicate>
Layout& find(Predicate matches, std::string_view name) {
  const auto found = std::ranges::find_if(all_layouts(), matches);
  if (found == all_layouts().end()) throw std::runtime_error("no class has the c_type " + std::string(name));
  return *found;
}

}  // namespace

Layout& find_layout(std::string_view name) {
  return find([&](const Layout& layout) { return layout.name == name; }, name);
}

Layout& find_layout(const std::type_info& type) {
  return find([&](const Layout& layout) { return *layout.type == type; }, type.name());
}

}  // namespace verbsmith::python

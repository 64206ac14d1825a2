// Which strings and containers the verbs take as bytes. Not for programs to use.
#pragma once

#include <infiniband/verbs.h>

#include <concepts>
#include <cstddef>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>

namespace verbsmith {

class Slice;

namespace detail {

template <typename Values>
using SpanOf = decltype(std::span(std::declval<Values>()));

/// Values that lie side by side and mean the same to a peer. A list of slices stands for their bytes instead.
/// As an rvalue, only a view satisfies it.
template <typename Values>
concept Container = std::is_trivially_copyable_v<typename SpanOf<Values>::value_type> &&
                    !std::same_as<typename SpanOf<Values>::value_type, Slice> &&
                    !std::same_as<typename SpanOf<Values>::value_type, ibv_sge>;

/// An array of characters that is not const could be text or data, which differ in length.
template <typename Data>
concept CharacterBuffer = std::same_as<std::remove_extent_t<std::remove_reference_t<Data>>, char> &&
                          std::is_array_v<std::remove_reference_t<Data>>;

template <typename Data>
concept Text =
    std::convertible_to<Data, std::string_view> && !std::is_null_pointer_v<std::remove_cvref_t<Data>>;

/// What `bytes_of` takes.
template <typename Data>
concept Copyable = !CharacterBuffer<Data> && (Text<Data> || Container<const std::remove_reference_t<Data>&>);

/// Text goes without its terminating zero.
template <typename Data>
std::span<const std::byte> bytes_of(const Data& data) {
  if constexpr (Text<const Data&>) {
    return std::as_bytes(std::span(std::string_view(data)));
  } else if constexpr (Container<const Data&>) {
    return std::as_bytes(std::span(data));
  } else {
    return data;
  }
}

/// A region, or a slice of a pool.
template <typename Owner>
concept HoldsSlice = requires(Owner&& owner) { std::forward<Owner>(owner).operator const Slice&(); };

}  // namespace detail
}  // namespace verbsmith

// Wraps the provider's calls of the data path, so that the thread that posts or polls does the card's work,
// as it does on the soft device.
//
// Those calls go through pointers in the structs of libibverbs, and the commands tell where the structs are:
// a `user_handle` is the address of one. That works however the program has found the library, by `dlopen`
// too. A caller that is not libibverbs is left alone, and the Watcher serves it. These need the engine's
// lock.
#pragma once

#include "card/uverbs/queues.hpp"

namespace verbsmith::card {

/// For a CQ that is being made.
void wrap_context_of(const CardCq& cq) noexcept;

// For an object that a later command names. The provider has filled in its struct by then.

/// Finds the CQ too. Throws a Refusal if the session has none with that handle.
Cq& wrapped_cq(Session& session, std::uint32_t handle);
void wrap_calls(CardQp& qp) noexcept;
void wrap_calls(CardWq& wq) noexcept;

}  // namespace verbsmith::card

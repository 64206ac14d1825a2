// How the preload library gives a function the name and the symbol version that rdma-core gives it.
#pragma once

/// Puts `symbol`, defined in this file, under the version node `version`.
#define VERBSMITH_VERSION(symbol, version) __asm__(".symver " #symbol ", " #symbol "@@@" version);

/// Defines `symbol`, which a header of rdma-core declares, as a call of `function`. Making it the friend
/// of a template lets the compiler spell out its parameters. Use it in the global namespace.
#define VERBSMITH_FORWARD(symbol, version, function)                                  \
  template <typename Signature>                                                       \
  struct Forward_##symbol;                                                            \
  template <typename Result, typename... Parameters>                                  \
  struct Forward_##symbol<Result(Parameters...)> {                                    \
    friend Result(symbol)(Parameters... arguments) { return function(arguments...); } \
  };                                                                                  \
  template struct Forward_##symbol<decltype(symbol)>;                                 \
  [[gnu::used]] static auto* const emit_##symbol = &symbol;                           \
  VERBSMITH_VERSION(symbol, version)

/// Exports each of the names as an alias of `function`, an `extern "C"` function of this file. The names
/// need no declaration, so they may be newer than the installed headers.
#define VERBSMITH_ALIASES(function, version, ...) \
  VERBSMITH_FOR_NAMES(function, ".symver \\name, \\name\\()@@@" version "\n", __VA_ARGS__)

/// The same with no version, which satisfies an import of any version.
#define VERBSMITH_UNVERSIONED_ALIASES(function, ...) VERBSMITH_FOR_NAMES(function, "", __VA_ARGS__)

/// The same under a version that is not the names' default, for programs that were linked long ago.
#define VERBSMITH_OLD_ALIASES(function, version, ...)                                   \
  __asm__(".irp name, " #__VA_ARGS__ "\n.globl old_\\name\n.set old_\\name, " #function \
          "\n"                                                                          \
          ".symver old_\\name, \\name\\()@" version "\n.endr");

#define VERBSMITH_FOR_NAMES(function, directive, ...) \
  __asm__(".irp name, " #__VA_ARGS__ "\n.globl \\name\n.set \\name, " #function "\n" directive ".endr");

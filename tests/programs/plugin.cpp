// A plugin that holds the library, and leaves a connection's threads running when it returns.
#include "verbsmith/verbsmith.hpp"

extern "C" [[gnu::visibility("default")]] void work() {
  const auto pd = verbsmith::Context::open().create_pd();
  const auto qp = pd.create_qp({});
  qp.connect(qp.address());
  static_cast<void>(verbsmith::listen("127.0.0.1", 0));
  // The soft device keeps the reason for a refusal until the thread ends.
  try {
    static_cast<void>(pd.create_qp({.capacity = {.max_inline_data = 1 << 20}}));
  } catch (const verbsmith::Error&) {  // NOLINT(bugprone-empty-catch)
  }
}

extern "C" [[gnu::visibility("default")]] void keep_a_qp() {
  static const auto qp = verbsmith::Context::open().create_pd().create_qp({});
}

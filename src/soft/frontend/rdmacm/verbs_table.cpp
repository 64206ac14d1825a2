#include "soft/frontend/rdmacm/verbs_table.hpp"

#include "soft/soft.hpp"

namespace verbsmith::soft::cm {
namespace {

const VerbsTable& soft_verbs() {
#define VERBSMITH_SOFT_VERB(name, symbol, version) .name = verbs::name,
  static constexpr VerbsTable table{VERBSMITH_VERBS_FUNCTIONS(VERBSMITH_SOFT_VERB)};
  return table;
}

constinit auto* verbs_source = soft_verbs;

}  // namespace

void use_verbs_of(const VerbsTable& (*source)()) noexcept { verbs_source = source; }

const VerbsTable& libibverbs() { return verbs_source(); }

}  // namespace verbsmith::soft::cm

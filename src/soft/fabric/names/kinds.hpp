// The two kinds of Names. Neither is ever destroyed, since the helper may outlive static destructors.
#pragma once

#include "soft/fabric/names/names.hpp"

namespace verbsmith::soft {

/// `fabric` is VERBSMITH_FABRIC.
Names* make_abstract_names(std::string fabric);
/// Refuses a folder that cannot be used.
Names* make_folder_names(std::string_view folder, std::string fabric);

}  // namespace verbsmith::soft

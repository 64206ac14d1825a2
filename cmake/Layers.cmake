# Runs CheckIncludes.cmake before the library is built, whenever a source has changed.

set(checked_patterns "")
foreach(folder IN ITEMS include src python/src)
  list(APPEND checked_patterns "${folder}/*.hpp" "${folder}/*.cpp")
endforeach()
file(GLOB_RECURSE checked_files CONFIGURE_DEPENDS ${checked_patterns})

set(check "${CMAKE_CURRENT_LIST_DIR}/CheckIncludes.cmake")
# The stamp bears the time at which the check began. A later one would hide an edit made meanwhile, or in the same tick
# of the file system's clock.
add_custom_command(OUTPUT layers-checked
  COMMAND "${CMAKE_COMMAND}" -E touch layers-checking
  COMMAND "${CMAKE_COMMAND}" "-DROOT=${PROJECT_SOURCE_DIR}" -P "${check}"
  COMMAND "${CMAKE_COMMAND}" -E rename layers-checking layers-checked
  DEPENDS "${check}" ${checked_files}
  COMMENT "Checking who includes whom" VERBATIM)
add_custom_target(verbsmith_layers DEPENDS layers-checked)
# Before any compiler, whose own complaint about such an include would not name the rule.
get_directory_property(layer_targets DIRECTORY src BUILDSYSTEM_TARGETS)
foreach(target IN LISTS layer_targets)
  add_dependencies(${target} verbsmith_layers)
endforeach()

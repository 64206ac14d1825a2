file(GLOB cli_sources CONFIGURE_DEPENDS *.cpp)
add_executable(verbsmith_cli ${cli_sources})
verbsmith_unity_build(verbsmith_cli)
set_target_properties(verbsmith_cli PROPERTIES OUTPUT_NAME verbsmith)
target_compile_definitions(verbsmith_cli PRIVATE VERBSMITH_VERSION="${PROJECT_VERSION}")
# Only `perf` has a hot path, and the command's two header-only libraries are slow to optimise.
target_compile_options(verbsmith_cli PRIVATE -O0)
set_source_files_properties(measure.cpp PROPERTIES COMPILE_OPTIONS -O2)
target_link_libraries(verbsmith_cli PRIVATE verbsmith verbsmith_settings verbsmith_check verbsmith_schema verbsmith_rules verbsmith_support CLI11::CLI11)

get_property(preload_files GLOBAL PROPERTY VERBSMITH_PRELOAD_FILES)
get_property(preload_targets GLOBAL PROPERTY VERBSMITH_PRELOAD_TARGETS)
target_compile_definitions(verbsmith_cli PRIVATE "VERBSMITH_PRELOAD_FILES=${preload_files}")
add_dependencies(verbsmith_cli ${preload_targets})

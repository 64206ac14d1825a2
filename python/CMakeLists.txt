# The Python distribution. In a build folder, python/site holds the importable packages: links to
# the sources beside what is generated and compiled. A wheel installs the component `python`.

execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)  # given a version, it would refuse a later major one
if(nanobind_VERSION VERSION_LESS 2.10.2)
  message(FATAL_ERROR "nanobind is ${nanobind_VERSION}, but DLPack 1.0 tensors need 2.10.2 or newer")
endif()

set(site "${CMAKE_CURRENT_BINARY_DIR}/site")
file(GLOB_RECURSE package_files CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}"
  pyverbs/*.py pyverbs/*.pyi pyverbs/py.typed verbsmith/*.py verbsmith/py.typed
  pytest_verbsmith/*.py pytest_verbsmith/py.typed)
file(GLOB_RECURSE old_links "${site}/*.py" "${site}/*.pyi")
file(REMOVE "${site}/none" ${old_links})
foreach(file IN LISTS package_files)
  cmake_path(GET file PARENT_PATH folder)
  file(MAKE_DIRECTORY "${site}/${folder}")
  file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}/${file}" "${site}/${file}" SYMBOLIC)
  install(FILES "${file}" DESTINATION "${folder}" COMPONENT python EXCLUDE_FROM_ALL)
endforeach()

# What lets pytest find the plugin in a build folder. A wheel has it from pyproject.toml.
set(metadata "${site}/verbsmith_build-${PROJECT_VERSION}.dist-info")
file(WRITE "${metadata}/METADATA" "Metadata-Version: 2.1\nName: verbsmith-build\nVersion: ${PROJECT_VERSION}\n")
file(WRITE "${metadata}/entry_points.txt" "[pytest11]\nverbsmith = pytest_verbsmith\n")

# Written while configuring, so that the type checker needs no build.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS generate/constants.py)
execute_process(COMMAND "${Python_EXECUTABLE}" "${CMAKE_CURRENT_SOURCE_DIR}/generate/constants.py"
  "${CMAKE_C_COMPILER}" "${RDMA_CORE_INCLUDE_DIR}" "${site}/pyverbs" COMMAND_ERROR_IS_FATAL ANY)
foreach(file pyverbs/libibverbs_enums.py pyverbs/librdmacm_enums.py pyverbs/providers/efa/efa_enums.py
    pyverbs/providers/mlx5/mlx5_enums.py)
  cmake_path(GET file PARENT_PATH folder)
  install(FILES "${site}/${file}" DESTINATION "${folder}" COMPONENT python EXCLUDE_FROM_ALL)
endforeach()

set(modules ${package_files})
list(FILTER modules INCLUDE REGEX "\\.py$")
list(TRANSFORM modules PREPEND "${CMAKE_CURRENT_SOURCE_DIR}/")
set(list_layouts "${Python_EXECUTABLE}" "${CMAKE_CURRENT_SOURCE_DIR}/generate/layouts.py"
  "${CMAKE_CURRENT_BINARY_DIR}/layouts.inc" ${modules})
execute_process(COMMAND ${list_layouts} COMMAND_ERROR_IS_FATAL ANY)  # for clang-tidy, which builds nothing
add_custom_command(OUTPUT layouts.inc COMMAND ${list_layouts} DEPENDS generate/layouts.py ${modules}
  COMMENT "Listing the C members that pyverbs names" VERBATIM)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
nanobind_add_module(verbsmith_python NOMINSIZE NB_SUPPRESS_WARNINGS ${sources} layouts.inc)
verbsmith_unity_build(verbsmith_python)
# nanobind's own sources are written to be compiled as one.
get_target_property(nanobind_library verbsmith_python LINK_LIBRARIES)
list(FILTER nanobind_library INCLUDE REGEX "^nanobind")
set_target_properties(${nanobind_library} PROPERTIES UNITY_BUILD ${VERBSMITH_UNITY_BUILD} UNITY_BUILD_BATCH_SIZE 0)
target_include_directories(verbsmith_python PRIVATE src "${CMAKE_CURRENT_BINARY_DIR}")
target_link_libraries(verbsmith_python PRIVATE verbsmith::verbsmith verbsmith_settings verbsmith_support)
target_compile_definitions(verbsmith_python PRIVATE VERBSMITH_VERSION="${PROJECT_VERSION}")
target_compile_options(verbsmith_python PRIVATE -fno-plt)
target_link_options(verbsmith_python PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(verbsmith_python PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY "${site}/pyverbs")
install(TARGETS verbsmith_python LIBRARY DESTINATION pyverbs COMPONENT python EXCLUDE_FROM_ALL)

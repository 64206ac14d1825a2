# libverbsmith-preload.so holds the one copy of the soft device, and every symbol. Beside it are empty
# libraries that bear the names of rdma-core's: once they are preloaded, the loader takes them for the real
# ones, whatever a program's search path says, and finds the symbols in their dependency.
#
# libverbsmith-card.so takes its place for an emulated card. It stands in for librdmacm and the kernel alone.

# Where `verbsmith run` looks, from the folder of the command: the same in a build, an install and a wheel.
# Not lib/, which `pip install --target` drops.
set(preload_folder "${PROJECT_BINARY_DIR}/libexec/verbsmith")

# Declares more versions than exist today, as a program does not start if one that it names is absent.
set(versions "IBVERBS_1.0 { local: _Z*; old_glob*; };\nMLX5_1.25.1 {};\n")
string(APPEND versions "GLIBC_2.2.5 {};\nGLIBC_2.17 {};\nGLIBC_2.27 {};\n")  # those of `glob`
foreach(family IN ITEMS "IBVERBS_1.;1;40" "IBVERBS_PRIVATE_;25;99" "RDMACM_1.;0;15" "MLX5_1.;0;50")
  list(POP_FRONT family prefix first last)
  foreach(number RANGE ${first} ${last})
    string(APPEND versions "${prefix}${number} {};\n")
  endforeach()
endforeach()
set(version_script "${CMAKE_CURRENT_BINARY_DIR}/versions.map")
file(CONFIGURE OUTPUT "${version_script}" CONTENT "${versions}")
file(CONFIGURE OUTPUT empty.c CONTENT "typedef int nothing;\n")

function(verbsmith_preloaded_library kind target file soname)
  add_library(${target} SHARED ${ARGN})
  set_target_properties(${target} PROPERTIES
    PREFIX "" OUTPUT_NAME ${file} SUFFIX "" NO_SONAME ON
    LIBRARY_OUTPUT_DIRECTORY "${preload_folder}"
    BUILD_WITH_INSTALL_RPATH ON
    LINK_DEPENDS "${version_script}"
    INTERPROCEDURAL_OPTIMIZATION OFF)  # it would part the symbols from their .symver directives
  target_link_options(${target} PRIVATE "LINKER:-soname,${soname}" "LINKER:--version-script=${version_script}")
  set_property(GLOBAL APPEND PROPERTY VERBSMITH_PRELOAD_TARGETS ${target})
  set_property(GLOBAL APPEND_STRING PROPERTY VERBSMITH_${kind}_FILES "\"${file}\",")
endfunction()

file(GLOB shared_sources CONFIGURE_DEPENDS *.cpp)
add_library(verbsmith_preload_shared OBJECT ${shared_sources})
target_link_libraries(verbsmith_preload_shared PRIVATE verbsmith_settings)
verbsmith_unity_build(verbsmith_preload_shared)
set_target_properties(verbsmith_preload_shared PROPERTIES INTERPROCEDURAL_OPTIMIZATION OFF)

# verbsmith_preload_set(KIND TARGET FILE PREFIX SONAME...) makes the library of the folder KIND, and the empty
# ones that bear the SONAMEs.
function(verbsmith_preload_set kind target file prefix)
  file(GLOB sources CONFIGURE_DEPENDS ${kind}/*.cpp)
  verbsmith_preloaded_library(${kind} ${target} ${file} ${file} ${sources})
  verbsmith_unity_build(${target})
  target_link_libraries(${target} PRIVATE
    verbsmith_preload_shared verbsmith_settings verbsmith_soft verbsmith_rules verbsmith_schema verbsmith_support
    Threads::Threads ${CMAKE_DL_LIBS})
  # A private C++ runtime, so that a program that brings a newer one still gets it.
  target_link_options(${target} PRIVATE -static-libstdc++ LINKER:--exclude-libs,ALL)
  foreach(soname IN LISTS ARGN)
    set(empty ${target}_as_${soname})
    verbsmith_preloaded_library(${kind} ${empty} ${prefix}${soname} ${soname} "${CMAKE_CURRENT_BINARY_DIR}/empty.c")
    target_link_options(${empty} PRIVATE LINKER:--no-as-needed $<TARGET_FILE:${target}>)
    # So that the tools that check packages find that dependency.
    set_target_properties(${empty} PROPERTIES INSTALL_RPATH "$ORIGIN")
    add_dependencies(${empty} ${target})
  endforeach()
endfunction()

verbsmith_preload_set(soft verbsmith_preload libverbsmith-preload.so as-
  libibverbs.so.1 librdmacm.so.1 libmlx5.so.1 libibverbs.so librdmacm.so libmlx5.so)
verbsmith_preload_set(card verbsmith_preload_card libverbsmith-card.so card-as- librdmacm.so.1 librdmacm.so)
target_link_libraries(verbsmith_preload_card PRIVATE verbsmith_card)

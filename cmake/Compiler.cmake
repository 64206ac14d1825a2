# Compiler settings that every target of the project shares, and the helpers that declare its layers.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

add_library(verbsmith_settings INTERFACE)
target_include_directories(verbsmith_settings INTERFACE "${PROJECT_SOURCE_DIR}/include" "${PROJECT_SOURCE_DIR}/src")
target_include_directories(verbsmith_settings SYSTEM INTERFACE
  "${RDMA_CORE_INCLUDE_DIR}"
  $<TARGET_PROPERTY:fmt::fmt-header-only,INTERFACE_INCLUDE_DIRECTORIES>
  $<TARGET_PROPERTY:nlohmann_json::nlohmann_json,INTERFACE_INCLUDE_DIRECTORIES>)
target_compile_options(verbsmith_settings INTERFACE
  -Wall -Wextra -Wno-missing-field-initializers -fno-semantic-interposition
  $<$<BOOL:${VERBSMITH_WERROR}>:-Werror>)

# No data path runs through these folders, so their batches are optimised only lightly, which takes half the time.
set(verbsmith_cold_folders src_card_mlx5_devx src_print src_soft_profile)

# verbsmith_unity_build(TARGET) compiles the sources of each folder in a few batches: parsing the same headers and
# instantiating the same templates is most of a file's cost. So a folder's file-local names must differ.
# Batches end with their folder, so that a program links only the parts of the library that it uses.
function(verbsmith_unity_build target)
  set(largest_batch 20)  # so that an edit rebuilds little, and every core has work
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${VERBSMITH_UNITY_BUILD} UNITY_BUILD_MODE GROUP)
  if(VERBSMITH_UNITY_BUILD)
    # GCC rations inlining in units of more than 10,000 instructions, which would slow the data path.
    target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:--param=large-unit-insns=${largest_batch}0000>)
  endif()
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.cpp$")
  set(folders "")
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(RELATIVE_PATH folder BASE_DIRECTORY "${PROJECT_SOURCE_DIR}")
    string(MAKE_C_IDENTIFIER "${folder}" folder)
    list(APPEND folders ${folder})
    list(APPEND sources_of_${folder} "${source}")
  endforeach()
  list(REMOVE_DUPLICATES folders)
  foreach(folder IN LISTS folders)
    list(LENGTH sources_of_${folder} count)
    math(EXPR batches "(${count} + ${largest_batch} - 1) / ${largest_batch}")
    set(position 0)
    foreach(source IN LISTS sources_of_${folder})
      math(EXPR batch "${position} * ${batches} / ${count}")
      math(EXPR position "${position} + 1")
      set_source_files_properties("${source}" PROPERTIES UNITY_GROUP ${folder}_${batch})
      # On the sources themselves, an option would take them out of their batch.
      if(folder IN_LIST verbsmith_cold_folders)
        set_source_files_properties(
          "${CMAKE_CURRENT_BINARY_DIR}/CMakeFiles/${target}.dir/Unity/unity_${folder}_${batch}_cxx.cxx"
          PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-Og>)
      endif()
    endforeach()
  endforeach()
endfunction()

# verbsmith_layer(NAME FOLDER...) compiles every source below the folders into verbsmith_NAME.
function(verbsmith_layer name)
  list(TRANSFORM ARGN APPEND "/*.cpp" OUTPUT_VARIABLE patterns)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${patterns})
  add_library(verbsmith_${name} OBJECT ${sources})
  target_link_libraries(verbsmith_${name} PRIVATE verbsmith_settings)
  set_target_properties(verbsmith_${name} PROPERTIES CXX_VISIBILITY_PRESET hidden)
  verbsmith_unity_build(verbsmith_${name})
endfunction()

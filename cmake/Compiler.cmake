# Compiler settings that every target of the project shares, and the helper that declares a layer.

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

# verbsmith_layer(NAME FOLDER...) compiles every source below the folders into verbsmith_NAME.
function(verbsmith_layer name)
  list(TRANSFORM ARGN APPEND "/*.cpp" OUTPUT_VARIABLE patterns)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${patterns})
  add_library(verbsmith_${name} OBJECT ${sources})
  target_link_libraries(verbsmith_${name} PRIVATE verbsmith_settings)
  set_target_properties(verbsmith_${name} PROPERTIES CXX_VISIBILITY_PRESET hidden)
endfunction()

cmake_minimum_required(VERSION 3.22)
project(verbsmith VERSION 0.1.0 DESCRIPTION "RDMA for C++ and Python, with a soft device" LANGUAGES C CXX)

option(VERBSMITH_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(VERBSMITH_BUILD_PYTHON "Build the Python package" OFF)
option(VERBSMITH_INSTALL "Generate the install rules" ${PROJECT_IS_TOP_LEVEL})
option(VERBSMITH_WERROR "Treat warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

include(cmake/Layers.cmake)

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")

add_subdirectory(src)
if(VERBSMITH_BUILD_PYTHON)
  add_subdirectory(python)
endif()
if(VERBSMITH_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(VERBSMITH_INSTALL)
  include(cmake/Install.cmake)
endif()

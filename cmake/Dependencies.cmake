# Finds what the chosen parts need, and names everything that is missing in one message.

if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
  message(FATAL_ERROR "Verbsmith runs only on Linux, and this build is for ${CMAKE_SYSTEM_NAME}")
endif()

set(missing "")
set(missing_debian "")
set(missing_fedora "")
macro(verbsmith_require found what debian fedora)
  if(NOT ${found})
    string(APPEND missing "   ${what}\n")
    string(APPEND missing_debian " ${debian}")
    string(APPEND missing_fedora " ${fedora}")
  endif()
endmacro()

find_package(Threads REQUIRED)

# Only the headers: the libraries are loaded at run time, if at all. Linux's own headers have an rdma/ too.
find_path(RDMA_CORE_INCLUDE_DIR NAMES rdma/rdma_cma.h DOC "Folder of rdma-core's headers")
set(rdma_core "rdma-core's headers, 44 or newer")
set(new_in_44 "")
if(EXISTS "${RDMA_CORE_INCLUDE_DIR}/infiniband/verbs.h")
  # The headers state no version.
  file(STRINGS "${RDMA_CORE_INCLUDE_DIR}/infiniband/verbs.h" new_in_44 REGEX IBV_WR_ATOMIC_WRITE)
  string(APPEND rdma_core " (those in ${RDMA_CORE_INCLUDE_DIR} are older)")
endif()
if(NOT new_in_44)
  unset(RDMA_CORE_INCLUDE_DIR CACHE)  # so that the next run looks again
endif()
verbsmith_require(new_in_44 "${rdma_core}" "libibverbs-dev librdmacm-dev" rdma-core-devel)

find_package(fmt 9 QUIET)
verbsmith_require(fmt_FOUND "fmt, 9 or newer" libfmt-dev fmt-devel)
find_package(nlohmann_json 3 QUIET)
verbsmith_require(nlohmann_json_FOUND "nlohmann-json 3" nlohmann-json3-dev json-devel)

if(VERBSMITH_BUILD_COMMAND)
  find_package(CLI11 2 QUIET)
  verbsmith_require(CLI11_FOUND "CLI11 2, for the command" libcli11-dev cli11-devel)
endif()
if(VERBSMITH_BUILD_PYTHON)
  find_package(Python 3.10 QUIET COMPONENTS Interpreter Development.Module)
  verbsmith_require(Python_FOUND "Python, 3.10 or newer, with its headers" python3-dev python3-devel)
endif()
if(VERBSMITH_BUILD_TESTS)
  if(VERBSMITH_GOOGLETEST_SOURCE)
    add_subdirectory("${VERBSMITH_GOOGLETEST_SOURCE}" googletest EXCLUDE_FROM_ALL)
    set(GTest_FOUND TRUE)
  else()
    find_package(GTest QUIET)
  endif()
  verbsmith_require(GTest_FOUND "GoogleTest, unless you pass -DVERBSMITH_BUILD_TESTS=OFF"
    "libgtest-dev libgmock-dev" "gtest-devel gmock-devel")
  find_path(ASIO_INCLUDE_DIR asio/bind_allocator.hpp DOC "Folder of standalone Asio's headers")
  verbsmith_require(ASIO_INCLUDE_DIR "Asio, 1.22 or newer, unless you pass -DVERBSMITH_BUILD_TESTS=OFF"
    libasio-dev asio-devel)
endif()

if(missing)
  message(FATAL_ERROR " Verbsmith cannot be built without:\n${missing}"
    " On Debian or Ubuntu:  sudo apt-get install${missing_debian}\n"
    " On Fedora:            sudo dnf install${missing_fedora}\n"
    " To use copies that are installed elsewhere, set CMAKE_PREFIX_PATH to their prefix.")
endif()

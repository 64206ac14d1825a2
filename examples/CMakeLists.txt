# Builds within the project, or on its own against an installed Verbsmith.
cmake_minimum_required(VERSION 3.22)
project(verbsmith_examples LANGUAGES CXX)

if(NOT TARGET verbsmith::verbsmith)
  find_package(verbsmith REQUIRED)
endif()

foreach(program IN ITEMS copy-file dc-fan-out extended-cq key-value ping-pong srd strided-gather tso)
  string(REPLACE "-" "_" source ${program})
  add_executable(${program} ${source}.cpp)
  target_link_libraries(${program} PRIVATE verbsmith::verbsmith)
endforeach()

# That header came with 1.22.
find_path(ASIO_INCLUDE_DIR asio/bind_allocator.hpp DOC "Folder of standalone Asio's headers")
if(ASIO_INCLUDE_DIR)
  add_executable(asio-echo asio_echo.cpp)
  target_include_directories(asio-echo SYSTEM PRIVATE "${ASIO_INCLUDE_DIR}")
  # Asio 1.22 does not see that Clang has coroutines.
  target_compile_definitions(asio-echo PRIVATE ASIO_HAS_CO_AWAIT ASIO_HAS_STD_COROUTINE)
  target_link_libraries(asio-echo PRIVATE verbsmith::verbsmith)
endif()

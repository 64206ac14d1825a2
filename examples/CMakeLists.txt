# Builds within the project, or on its own against an installed Verbsmith.
cmake_minimum_required(VERSION 3.22)
project(verbsmith_examples LANGUAGES CXX)

if(NOT TARGET verbsmith::verbsmith)
  find_package(verbsmith REQUIRED)
endif()

foreach(program IN ITEMS copy-file extended-cq ping-pong tso)
  string(REPLACE "-" "_" source ${program})
  add_executable(${program} ${source}.cpp)
  target_link_libraries(${program} PRIVATE verbsmith::verbsmith)
endforeach()

# Each NAME.cpp becomes bin/bench-NAME.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  add_executable(bench-${name} "${source}")
  target_link_libraries(bench-${name} PRIVATE verbsmith::verbsmith verbsmith_settings)
endforeach()

# It writes the queues as the tests of the cards do.
target_include_directories(bench-direct PRIVATE "${PROJECT_SOURCE_DIR}/tests")
target_link_libraries(bench-direct PRIVATE ibverbs mlx5)

# Its C loop for DC calls libmlx5.
target_link_libraries(bench-cost PRIVATE mlx5)

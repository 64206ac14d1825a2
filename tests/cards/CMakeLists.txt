# Writes the mlx5 card's queues itself, for test_bad_input.py.
add_executable(raw_queues raw_queues.cpp)
target_include_directories(raw_queues PRIVATE "${PROJECT_SOURCE_DIR}/tests")
target_link_libraries(raw_queues PRIVATE verbsmith_settings ibverbs mlx5)
target_compile_options(raw_queues PRIVATE -O0)

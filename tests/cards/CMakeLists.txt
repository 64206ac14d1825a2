# Writes the mlx5 card's queues itself, for test_bad_input.py.
add_executable(raw_queues raw_queues.cpp)
target_include_directories(raw_queues PRIVATE "${PROJECT_SOURCE_DIR}/tests")
target_link_libraries(raw_queues PRIVATE verbsmith_settings ibverbs mlx5)
target_compile_options(raw_queues PRIVATE -O0)

# verbsmith_card_tests(FOLDER) builds FOLDER_tests. It needs a card, so pytest runs it, and ctest does not.
function(verbsmith_card_tests folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_executable(${folder}_tests ${sources})
  target_include_directories(${folder}_tests PRIVATE "${PROJECT_SOURCE_DIR}/tests")
  target_link_libraries(${folder}_tests PRIVATE verbsmith verbsmith_settings GTest::gmock_main)
  target_compile_options(${folder}_tests PRIVATE -O0)
  verbsmith_unity_build(${folder}_tests)
endfunction()

verbsmith_card_tests(direct)
verbsmith_card_tests(efa)
verbsmith_card_tests(mlx5_verbs)

# For test_offloads.py.
add_executable(offload_scenes offloads/cpp_scenes.cpp)
target_link_libraries(offload_scenes PRIVATE verbsmith verbsmith_settings)
target_compile_options(offload_scenes PRIVATE -O0)

unset(CMAKE_RUNTIME_OUTPUT_DIRECTORY)  # bin/ is for the programs that users run

# verbsmith_tests(FOLDER [LIBRARY...]) builds the folder's sources into the program FOLDER_tests.
function(verbsmith_tests folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS "${folder}/*.cpp")
  add_executable(${folder}_tests ${sources})
  target_include_directories(${folder}_tests PRIVATE "${CMAKE_CURRENT_SOURCE_DIR}")
  target_link_libraries(${folder}_tests PRIVATE verbsmith_settings GTest::gmock_main ${ARGN})
  # Optimising test bodies costs more build time than it saves in running them.
  target_compile_options(${folder}_tests PRIVATE -O0)
  verbsmith_unity_build(${folder}_tests)
  add_test(NAME ${folder} COMMAND ${folder}_tests)
  set_tests_properties(${folder} PROPERTIES TIMEOUT 600)
endfunction()

add_subdirectory(programs)
add_subdirectory(cards)
add_subdirectory(strict)

verbsmith_tests(rules verbsmith_rules verbsmith_support)
# These also call the soft device's own functions, which a shared library hides.
set(soft_layers verbsmith_soft verbsmith_schema verbsmith_rules verbsmith_support)
verbsmith_tests(ethernet verbsmith ${soft_layers})
verbsmith_tests(profile verbsmith ${soft_layers})
target_compile_definitions(profile_tests PRIVATE STORED_PROFILES="${CMAKE_CURRENT_SOURCE_DIR}/profile/stored")
verbsmith_tests(simulation ${soft_layers} Threads::Threads ${CMAKE_DL_LIBS})
target_compile_options(simulation_tests PRIVATE -O1)  # here the running takes longer than the building
verbsmith_tests(mlx5 verbsmith)
add_test(NAME mlx5_profile COMMAND mlx5_tests)
set_tests_properties(mlx5_profile PROPERTIES TIMEOUT 600 ENVIRONMENT "VERBSMITH_DRIVER=soft;VERBSMITH_PROFILE=mlx5")
set_tests_properties(rules ethernet profile simulation mlx5_profile PROPERTIES LABELS soft)
add_subdirectory(scripted_mlx5)

verbsmith_tests(soft verbsmith ${soft_layers})
set_tests_properties(soft PROPERTIES LABELS soft ENVIRONMENT VERBSMITH_DRIVER=soft)
verbsmith_tests(cm verbsmith)
if(NOT BUILD_SHARED_LIBS)  # which hides the driver's table
  verbsmith_tests(altered_driver verbsmith)
  target_sources(altered_driver_tests PRIVATE ../src/cli/measure.cpp)
  set_tests_properties(altered_driver PROPERTIES LABELS soft ENVIRONMENT VERBSMITH_DRIVER=soft)
endif()
verbsmith_tests(asio verbsmith)
target_include_directories(asio_tests SYSTEM PRIVATE "${ASIO_INCLUDE_DIR}")
target_compile_definitions(asio_tests PRIVATE ASIO_HAS_CO_AWAIT ASIO_HAS_STD_COROUTINE)  # for Clang
verbsmith_tests(driver verbsmith ${CMAKE_DL_LIBS})
verbsmith_tests(verbs verbsmith)
verbsmith_tests(threads verbsmith)
verbsmith_tests(stress verbsmith)
set_tests_properties(stress PROPERTIES TIMEOUT 1800 LABELS "stress;soft" ENVIRONMENT VERBSMITH_DRIVER=soft)

add_executable(capture_scenes capture/scenes.cpp)
target_include_directories(capture_scenes PRIVATE "${CMAKE_CURRENT_SOURCE_DIR}")
target_link_libraries(capture_scenes PRIVATE verbsmith verbsmith_settings GTest::gtest)
target_compile_options(capture_scenes PRIVATE -O0)

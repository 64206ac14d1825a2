# A program that knows nothing of Verbsmith: test_library.py starts it under `verbsmith run`.
add_executable(every_function every_function.cpp)
target_link_libraries(every_function PRIVATE verbsmith_settings GTest::gtest_main ibverbs rdmacm)
target_compile_options(every_function PRIVATE -O0)

# What test_guest.py puts the soft device into.
foreach(program IN ITEMS host host_with_tsan)
  add_executable(${program} host.cpp)
  target_link_libraries(${program} PRIVATE verbsmith_settings ibverbs rdmacm Threads::Threads)
  target_compile_options(${program} PRIVATE -O0)
endforeach()
add_executable(library_with_tsan library_with_tsan.cpp)
target_link_libraries(library_with_tsan PRIVATE verbsmith verbsmith_settings)
target_compile_options(library_with_tsan PRIVATE -O0)
if(NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  foreach(program IN ITEMS host_with_tsan library_with_tsan)
    target_compile_options(${program} PRIVATE -fsanitize=thread)
    target_link_options(${program} PRIVATE -fsanitize=thread)
  endforeach()
endif()

add_library(plugin MODULE plugin.cpp)
target_link_libraries(plugin PRIVATE verbsmith verbsmith_settings)
target_compile_options(plugin PRIVATE -O0)
# With C++'s unique symbols exported, the loader would never unload it.
target_link_options(plugin PRIVATE "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/plugin.map")

# Goes through the devices' files for test_discovery.py.
add_executable(walker walker.cpp)
target_link_libraries(walker PRIVATE verbsmith_settings)
target_compile_options(walker PRIVATE -O0)

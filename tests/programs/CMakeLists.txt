# A program that knows nothing of Verbsmith: test_library.py starts it under `verbsmith run`.
add_executable(every_function every_function.cpp)
target_link_libraries(every_function PRIVATE verbsmith_settings GTest::gtest_main ibverbs rdmacm)
target_compile_options(every_function PRIVATE -O0)

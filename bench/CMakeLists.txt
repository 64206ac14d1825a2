# Each NAME.cpp becomes bin/bench-NAME.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  add_executable(bench-${name} "${source}")
  target_link_libraries(bench-${name} PRIVATE verbsmith::verbsmith verbsmith_settings)
endforeach()

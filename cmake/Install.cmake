# What `cmake --install` and the wheel contain.

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(package_folder "${CMAKE_INSTALL_LIBDIR}/cmake/verbsmith")
set_target_properties(verbsmith PROPERTIES
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

install(TARGETS verbsmith EXPORT verbsmith-targets INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
install(DIRECTORY "${PROJECT_SOURCE_DIR}/include/" TYPE INCLUDE)
install(EXPORT verbsmith-targets NAMESPACE verbsmith:: DESTINATION "${package_folder}")

write_basic_package_version_file(verbsmith-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES "${PROJECT_SOURCE_DIR}/cmake/verbsmith-config.cmake" "${PROJECT_BINARY_DIR}/verbsmith-config-version.cmake"
  DESTINATION "${package_folder}")

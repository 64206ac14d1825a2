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

# The paths are relative to the file's own folder, so that the prefix can be moved.
set(pkgconfig_folder "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig")
file(RELATIVE_PATH pkgconfig_to_headers "${pkgconfig_folder}" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
configure_file("${PROJECT_SOURCE_DIR}/cmake/verbsmith.pc.in" verbsmith.pc @ONLY)
install(FILES "${PROJECT_BINARY_DIR}/verbsmith.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")

install(FILES "${PROJECT_SOURCE_DIR}/LICENSE" DESTINATION "${CMAKE_INSTALL_DATAROOTDIR}/doc/verbsmith" RENAME copyright)

if(NOT VERBSMITH_BUILD_COMMAND)
  return()
endif()

# `verbsmith run` looks for the preload libraries in ../libexec/verbsmith from its own folder.
get_property(preload_targets GLOBAL PROPERTY VERBSMITH_PRELOAD_TARGETS)
if(SKBUILD)
  install(TARGETS verbsmith_cli DESTINATION "${SKBUILD_SCRIPTS_DIR}" COMPONENT python)
  install(TARGETS ${preload_targets} DESTINATION "${SKBUILD_DATA_DIR}/libexec/verbsmith" COMPONENT python)
else()
  install(TARGETS verbsmith_cli)
  cmake_path(SET preload_destination NORMALIZE "${CMAKE_INSTALL_BINDIR}/../libexec/verbsmith")
  install(TARGETS ${preload_targets} DESTINATION "${preload_destination}")
endif()
if(BUILD_SHARED_LIBS)
  file(RELATIVE_PATH library_folder "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}")
  set_target_properties(verbsmith_cli PROPERTIES INSTALL_RPATH "$ORIGIN/${library_folder}")
endif()

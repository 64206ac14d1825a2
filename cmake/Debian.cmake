# `cpack` makes one Debian package of what `cmake --install` installs.

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The Verbsmith project")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION "The C++20 library with its headers, and the verbsmith command, which runs
unmodified RDMA programs on a device in user space.")
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
# Our headers include theirs. They also bring the libraries, which dpkg-shlibdeps cannot see being loaded.
set(CPACK_DEBIAN_PACKAGE_DEPENDS "libibverbs-dev (>= 44), librdmacm-dev (>= 44)")
include(CPack)

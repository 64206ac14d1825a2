# The toolchain of `scripts/test arm`: Debian's cross compiler, with qemu-user to run what it builds.

set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
# Debian 12's dynamic build of the emulator aborts when a forked child starts a thread.
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64-static -L /usr/aarch64-linux-gnu)

# The library needs only headers, so the host's packages serve. GoogleTest's has its source too.
set(fmt_DIR "/usr/lib/${CMAKE_HOST_SYSTEM_PROCESSOR}-linux-gnu/cmake/fmt")
set(VERBSMITH_GOOGLETEST_SOURCE /usr/src/googletest)

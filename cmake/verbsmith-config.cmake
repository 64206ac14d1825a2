# Read by find_package(verbsmith), which defines the target verbsmith::verbsmith.

include(CMakeFindDependencyMacro)
find_dependency(Threads)

find_path(RDMA_CORE_INCLUDE_DIR NAMES rdma/rdma_cma.h DOC "Folder of rdma-core's headers")
if(NOT EXISTS "${RDMA_CORE_INCLUDE_DIR}/infiniband/verbs.h")
  set(verbsmith_FOUND FALSE)
  set(verbsmith_NOT_FOUND_MESSAGE "rdma-core's headers are missing: install libibverbs-dev and librdmacm-dev")
  return()
endif()

if(NOT TARGET verbsmith::verbsmith)
  include("${CMAKE_CURRENT_LIST_DIR}/verbsmith-targets.cmake")
  target_include_directories(verbsmith::verbsmith INTERFACE "${RDMA_CORE_INCLUDE_DIR}")
endif()

from fixtures import conda, launcher, mpi_program, namespace, rdma_core  # noqa: F401 - pytest finds them here

from fixtures import (  # noqa: F401 - pytest finds them here
    conda,
    launcher,
    may_mount,
    mpi_program,
    namespace,
    rdma_core,
)

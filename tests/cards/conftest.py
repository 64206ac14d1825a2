from fixtures import conda, launcher, rdma_core  # noqa: F401 - pytest finds them here

"""RDMA verbs under the names of pyverbs, provided by Verbsmith."""

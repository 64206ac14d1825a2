"""RDMA verbs under the names of pyverbs, provided by Verbsmith.

`__version__` is Verbsmith's release, and not one of rdma-core's.
"""

from pyverbs._native import version as __version__

__all__ = ["__version__"]

"""What Verbsmith adds beside the `pyverbs` package, which this distribution also provides."""

from pyverbs import _native
from pyverbs._binding import native

__all__ = ["__version__", "driver_name"]

__version__: str = _native.version


@native
def driver_name() -> str:
    """Return "system" or "soft": the driver that VERBSMITH_DRIVER chose for this process."""

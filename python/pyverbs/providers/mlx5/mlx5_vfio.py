"""An mlx5 card that the process drives itself, through VFIO."""

from __future__ import annotations

from pyverbs._arguments import expect
from pyverbs._binding import field, native
from pyverbs.base import Struct
from pyverbs.providers.mlx5._context import Mlx5Context


class Mlx5VfioAttr(Struct, c_type="mlx5dv_vfio_context_attr"):
    """Which card to open, by a PCI address such as "0000:3b:00.0". It must be bound to vfio-pci."""

    __slots__ = ("_pci_name_",)
    flags = field(doc="Of `mlx5dv_vfio_context_attr_flags`.")
    comp_mask = field(doc="Must be 0.")

    def __init__(self, pci_name: str | bytes, flags: int = 0, comp_mask: int = 0) -> None:
        self.pci_name, self.flags, self.comp_mask = pci_name, flags, comp_mask

    @property
    def pci_name(self) -> bytes:
        """The address. A str may be assigned too."""
        return getattr(self, "_pci_name_", b"")

    @pci_name.setter
    def pci_name(self, name: str | bytes) -> None:
        expect(name, (str, bytes), "Mlx5VfioAttr.pci_name")
        self._pci_name_ = name.encode() if isinstance(name, str) else name


class Mlx5VfioContext(Mlx5Context):
    """A context with no kernel driver behind it. It has PDs, MRs and DevX, and its `name` is the address."""

    def __init__(self, attr: Mlx5VfioAttr) -> None:
        expect(attr, Mlx5VfioAttr, "Mlx5VfioContext: attr")
        self._open_vfio_(attr.pci_name, attr.flags, attr.comp_mask)
        self._found_name_ = attr.pci_name.decode()

    @native(failure="Failed to get VFIO events FD")
    def get_events_fd(self) -> int:
        """Return a descriptor that is readable when `process_events` has work. The context owns it."""

    @native(failure="VFIO process events failed")
    def process_events(self) -> None:
        """Do what the kernel's driver would: check the card's health, and serve its requests for memory."""

    @native(failure="Failed to open mlx5 VFIO device")
    def _open_vfio_(self, pci_name: bytes, flags: int, comp_mask: int) -> None: ...

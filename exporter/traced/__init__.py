"""Models that are not native: optimum traces them, or has done so, and our head goes on their graph."""

from .launch import through_pytorch
from .verify import check
from .write import write_traced

__all__ = ["check", "through_pytorch", "write_traced"]

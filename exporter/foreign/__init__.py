"""Models that are not native: optimum traces them, or has done so, and our head goes on their graph."""

from .checks import check
from .launch import through_pytorch
from .write import write_foreign

__all__ = ["check", "through_pytorch", "write_foreign"]

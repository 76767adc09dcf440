"""The batches of a tpuft cache as NumPy arrays, for training loops in JAX or PyTorch."""

from ._infeed import Batch, Infeed, once
from ._native import VERSION as _VERSION
from ._native import Error

__all__ = ["Batch", "Error", "Infeed", "once"]
__version__ = _VERSION

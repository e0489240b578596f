"""Frees the memory of weights that have a packed copy, without changing the model."""

import ctypes
import mmap
import sys

import torch

_MADV_PAGEOUT = 21
# A small model is not worth reading from disk twice.
_MIN_PAGED_OUT = 2**23


def page_out(weight: torch.Tensor) -> None:
    """Let Linux drop the pages that mirror the checkpoint's file. Any use reads them in again."""
    if sys.platform == "linux" and weight.is_cpu and weight.nbytes >= _MIN_PAGED_OUT:
        start = weight.data_ptr() // mmap.PAGESIZE * mmap.PAGESIZE
        length = weight.data_ptr() + weight.nbytes - start
        ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(length), _MADV_PAGEOUT)

"""Torch's OpenMP threads: lent to the kernels, and kept from hanging a forked process."""

import ctypes
import os

import torch

from textjury.kernels.workers import Workers

# Symbols are looked up through torch's extension module, so that they are those of the runtime that it uses.
_RUNTIME = ctypes.CDLL(torch._C.__file__)
_ADDRESSES = [
    ctypes.cast(getattr(_RUNTIME, name, 0), ctypes.c_void_p).value or 0  # Windows' runtime has other names
    for name in ("GOMP_parallel", "omp_get_thread_num", "omp_get_num_threads")
]
_SOFT_PAUSE = 1


def torch_workers() -> Workers:
    threads = torch.get_num_threads()
    return threads, threads, _ADDRESSES[0], _ADDRESSES[1], _ADDRESSES[2]


# In a child, GNU's runtime would wait for ever for its parent's threads. Released, they restart on demand.
if hasattr(os, "register_at_fork") and hasattr(_RUNTIME, "omp_pause_resource_all"):
    os.register_at_fork(before=lambda: _RUNTIME.omp_pause_resource_all(_SOFT_PAUSE))

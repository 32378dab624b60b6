"""CUB's radix sort on the low bits of a key, as the peer of a bucket sort. It needs nvcc, which has CUB.

It moves its payloads as one column of 8 bytes, which is its fastest way, and its buffers are allocated once.
"""

import ctypes
import functools
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from ctypes import byref, c_size_t, c_void_p
from pathlib import Path

import torch
from torch import Tensor

_SOURCE = """
#include <cub/device/device_radix_sort.cuh>
extern "C" int sort(void *scratch, size_t *size, const unsigned *keys, unsigned *sorted_keys,
                    const uint64_t *rows, uint64_t *sorted_rows, int count, int bits) {
    using Sort = cub::DeviceRadixSort;
    return Sort::SortPairs(scratch, *size, keys, sorted_keys, rows, sorted_rows, count, 0, bits);
}
"""


@functools.cache
def _library() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(folder, "sort.cu"), Path(folder, "sort.so")
        source.write_text(_SOURCE, "utf-8")
        subprocess.run(
            ["nvcc", "-arch=native", "-shared", "-Xcompiler=-fPIC", "-o", library, source], check=True
        )
        return ctypes.CDLL(str(library))


def peers(keys: Tensor, bits: int) -> dict[str, Callable[[], int]]:
    """For int32 keys from 0 up to 2^`bits`. Nothing, without nvcc."""
    if not shutil.which("nvcc"):
        return {}
    rows, size = torch.arange(len(keys), device=keys.device), c_size_t()
    columns = keys, torch.empty_like(keys), rows, torch.empty_like(rows)

    def sort(scratch: Tensor | None) -> int:
        pointers = [c_void_p(each.data_ptr()) for each in columns]
        place = None if scratch is None else c_void_p(scratch.data_ptr())
        return _library().sort(place, byref(size), *pointers, len(keys), bits)

    sort(None)  # which gives the size
    run = functools.partial(sort, keys.new_empty(size.value, dtype=torch.uint8))
    if run() or not torch.equal(columns[3], keys.argsort(stable=True)):
        raise ValueError("CUB's sort failed")
    return {"CUB": run}

"""How one launch serves many tensors. Each is a *job*, with a row in a table of int64s:

    | each job's first tile, then all | each job's first stripe, then all | row | row | ...

A job counts as having a tile and a stripe even if it is empty. A row ends in the version 2 header that the
blob has or is to get, with zeros for the size and the checksum.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from bitwarp.triton_kernels import prepare, ptx
from bitwarp.triton_kernels.search import last_at_most
from bitwarp.triton_kernels.strided import reveal
from bitwarp.triton_kernels.vlc.format import DIMENSIONS_BYTE, FIXED_SIZE, FLOATS, ORDER_BYTE
from bitwarp.triton_kernels.vlc.tile import pad

_DATA, _BASE, _COUNT, _BLOB, _ROOM, _SLOT, COLUMNS = map(tl.constexpr, range(7))
_LONE_TILES = tl.constexpr(2)  # the 32-bit word that counts all the tiles, in a table of one job


class Table(NamedTuple):
    ptr: tl.tensor
    num_jobs: tl.tensor
    pitch: tl.tensor
    """The int64s in a row."""


class Job(NamedTuple):
    data_ptr: tl.tensor
    base_ptr: tl.tensor
    count: tl.tensor
    """The number of elements."""
    blob_ptr: tl.tensor
    room: tl.tensor
    slot: tl.tensor
    """The job's place among the call's statuses or sizes."""
    first_tile: tl.tensor
    first_stripe: tl.tensor
    header_ptr: tl.tensor
    header_size: tl.tensor
    floats: tl.tensor
    """Whether its difference from the base is one of floats."""


@triton.jit
def begin(table_ptr, words):
    """How a call's first kernel starts. Both are launched `early`.

    A lone job's table may come as `words`. Each program then writes it, as it can't wait for another to.
    Otherwise they are zeros, which no table's count of tiles is.
    """
    ptx.wait_for_kernel_ahead()
    if reveal(words[_LONE_TILES]) != 0:
        prepare.lodge(table_ptr, words)
    tl.debug_barrier()


@triton.jit
def _own_job(firsts_ptr, num_jobs):
    return last_at_most(firsts_ptr, tl.zeros_like(num_jobs), num_jobs, tl.program_id(0), num_jobs)


@triton.jit
def of_tile(table):
    """The number of this program's job, in a launch with a program for each tile."""
    return _own_job(table.ptr, table.num_jobs)


@triton.jit
def of_stripe(table):
    """The number of this program's job, in a launch with a program for each stripe."""
    return _own_job(table.ptr + table.num_jobs + 1, table.num_jobs)


@triton.jit
def read(table, number, address=0, room=0):
    """Read a job. Only the fields that are used get loaded, so reading it again later spares registers.

    `address` and `room` give a blob to a job that has none.
    """
    row_ptr = table.ptr + 2 * (table.num_jobs + 1) + number * table.pitch
    BYTES: tl.constexpr = tl.pointer_type(tl.uint8)
    header_ptr = (row_ptr + COLUMNS).to(BYTES)
    return Job(
        tl.load(row_ptr + _DATA).to(BYTES),
        tl.load(row_ptr + _BASE).to(BYTES),
        tl.load(row_ptr + _COUNT),
        (tl.load(row_ptr + _BLOB) + address).to(BYTES),
        tl.load(row_ptr + _ROOM) + room,
        tl.load(row_ptr + _SLOT),
        tl.load(table.ptr + number).to(tl.int32),
        tl.load(table.ptr + table.num_jobs + 1 + number).to(tl.int32),
        header_ptr,
        pad(tl.load(header_ptr + DIMENSIONS_BYTE).to(tl.int32) * 8) + FIXED_SIZE,
        tl.load(header_ptr + ORDER_BYTE) == FLOATS,
    )

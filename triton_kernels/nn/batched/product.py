"""The kernel. Each warpgroup takes up its role, with the registers that this needs."""

import triton.language as tl

from bitwarp.triton_kernels import ptx
from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.nn import layout
from bitwarp.triton_kernels.nn.batched import multipliers, results, shares, unpackers
from bitwarp.triton_kernels.nn.batched import ring as rings

REGISTERS = tl.constexpr(128)  # of each thread, at the start: all that a multiprocessor has


@kernel(any_alignment=["bias_ptr"])
def multiply_batches(
    x_ptr,
    packed_ptr,
    maps_ptr,
    y_ptr,
    partial_ptr,
    bias_ptr,
    biased: tl.int32,
    schedule_ptr,
    tokens: tl.int32,
    outputs: tl.int32,
    most_splits: tl.int32,
    depth: tl.int32,
    experts: tl.int32,
    T: tl.constexpr,
):
    """A program owns the shares of y that `shares` deals to it, and takes them one after another.

    x's rows are padded with zeros to whole vectors. `maps` has room for a map of x for each program.
    """
    FOR_UNPACKERS: tl.constexpr = 88 if T.multipliers == 2 else 112
    FOR_MULTIPLIERS: tl.constexpr = 168 if T.multipliers == 2 else 176
    rows, columns = (depth, outputs) if T.transposed else (outputs, depth)
    warp, blocks = ptx.warp_index(), tl.cdiv(rows, layout.ROWS)
    ring = rings.set_up(warp, T)
    ptx.wait_for_kernel_ahead()
    work = shares.measure(schedule_ptr, tokens, T.batch, outputs, depth, tl.num_programs(0), most_splits)
    if tl.program_id(0) >= work.shares:
        return
    if warp < 4 * T.multipliers:
        ptx.set_registers(FOR_MULTIPLIERS, True)
        map_ptr = maps_ptr + tl.program_id(0) * ptx.MAP_BYTES
        if warp == 0:
            ptx.write_map(map_ptr, rings.draft(ring, T), x_ptr, tokens, depth + 7 & -8, T.batch)
        destination = results.Destination(y_ptr, partial_ptr, bias_ptr, biased)
        multipliers.multiply_shares(map_ptr, destination, work, schedule_ptr, ring, warp, T)
    else:
        ptx.set_registers(FOR_UNPACKERS, False)
        weight = layout.split(packed_ptr, experts * blocks * layout.ROWS, columns)
        unpackers.unpack_shares(weight, work, schedule_ptr, blocks, ring, warp - 4 * T.multipliers, T)

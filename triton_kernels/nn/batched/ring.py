"""A program's shared memory: *slots* for a few steps' operands, used in a ring, and barriers to hand them on.

    | slots: [4 tiles][token][64 columns of x] | barriers | the draft of x's map |

A program counts its steps from 0, through all its shares: that is a step's *turn*. A slot has two barriers,
which pass a phase for each of its turns: `ready` when its operands are there, and `done` when they have been
read. A slot is always filled by the same team, so a warp that waits at a barrier sees its every phase.
Each lane arrives for itself: if one spoke for its warp, racecheck would take the others' accesses for races.

A tile lies as its lanes hold it, in vectors of four pairs: 8 columns of one row. `vector_at` has the order.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx
from bitwarp.triton_kernels.nn.batched.shares import SIDE, WARPGROUPS

X_PITCH = tl.constexpr(2 * SIDE)  # the bytes of a token
TILE_BYTES = tl.constexpr(4096)

_BARRIER_BYTES = tl.constexpr(128)  # a pair takes 16
_ALIGNMENT = tl.constexpr(1024)  # the copy engine's swizzle repeats after this


@triton.constexpr_function
def _slot_bytes(batch: int) -> int:
    return 4 * TILE_BYTES.value + batch * X_PITCH.value


@triton.constexpr_function
def shared_bytes(batch: int, slots: int) -> int:
    return _ALIGNMENT.value + slots * _slot_bytes(batch) + _BARRIER_BYTES.value + ptx.MAP_BYTES.value


@triton.jit
def set_up(warp, T: tl.constexpr):
    """Returns the ring. This is a barrier for the whole program."""
    tl.static_assert(T.slots % (WARPGROUPS - T.multipliers) == 0 and 16 * T.slots <= _BARRIER_BYTES)
    ring = ptx.opted_in_memory(shared_bytes(T.batch, T.slots)) + _ALIGNMENT - 1 & -_ALIGNMENT
    lane = tl.arange(0, ptx.WARP)
    mask = (warp == 0) & (lane < T.slots)
    ptx.set_up_barrier_if(mask, _ready(ring, lane, T), 1 + 4 * ptx.WARP)  # x, and the team
    ptx.set_up_barrier_if(mask, _done(ring, lane, T), 4 * ptx.WARP * T.multipliers)
    tl.debug_barrier()
    return ring


@triton.jit
def _ready(ring, turn, T: tl.constexpr):
    return ring + T.slots * _slot_bytes(T.batch) + 16 * (turn.to(tl.uint32) % T.slots)


@triton.jit
def _done(ring, turn, T: tl.constexpr):
    return _ready(ring, turn, T) + 8


@triton.jit
def draft(ring, T: tl.constexpr):
    return ring + T.slots * _slot_bytes(T.batch) + _BARRIER_BYTES


@triton.jit
def tiles_of(ring, turn, T: tl.constexpr):
    return ring + turn.to(tl.uint32) % T.slots * _slot_bytes(T.batch)


@triton.jit
def x_of(ring, turn, T: tl.constexpr):
    return tiles_of(ring, turn, T) + 4 * TILE_BYTES


@triton.jit
def vector_at(row, vector):
    """Where a tile keeps columns 8 * `vector` on of a row:

        | row // 8 % 2: 1 bit | vector // 4: 1 | row // 16: 1 | row % 8: 3 | vector % 4, XORed: 2 | byte: 4 |

    The XOR spreads the same vector of 8 rows over all banks. The rest is close to a patch's place.
    """
    return (
        row // 8 % 2 * 2048
        + vector // 4 * 1024
        + row // 16 * 512
        + row % 8 * 64
        + (vector % 4 ^ row // 2 % 4) * 16
    )


@triton.jit
def word_at(place):
    """Where a tile keeps the pair that has this place. See `layout` for its bits."""
    return place << 8 & 2048 | (place & 0x7F0 ^ place >> 3 & 0x30) | place << 1 & 8 | ~place << 2 & 4


@triton.jit
def wait_until_free(ring, turn, T: tl.constexpr):
    """Until the slot's last turn is done. The first turns wait for phase -1, or by its parity, 1."""
    ptx.wait_for_phase(_done(ring, turn, T), turn.to(tl.uint32) // T.slots + 1)


@triton.jit
def request_x(ring, turn, map_ptr, token, column, T: tl.constexpr):
    wait_until_free(ring, turn, T)
    ptx.copy_box(x_of(ring, turn, T), map_ptr, token, column, T.batch * X_PITCH, _ready(ring, turn, T))


@triton.jit
def report_tile(ring, turn, T: tl.constexpr):
    ptx.sync_warp()
    ptx.arrive_if(tl.arange(0, ptx.WARP) >= 0, _ready(ring, turn, T))


@triton.jit
def wait_until_ready(ring, turn, T: tl.constexpr):
    ptx.wait_for_phase(_ready(ring, turn, T), turn.to(tl.uint32) // T.slots)


@triton.jit
def report_done_if(mask, ring, turn, T: tl.constexpr):
    ptx.sync_warp()
    ptx.arrive_if(mask & (tl.arange(0, ptx.WARP) >= 0), _done(ring, turn, T))

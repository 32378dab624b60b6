"""How a program learns where its tile's head starts: where the one before ends.

A tile of a stream does the same with its bits, which are then its "head", and the stream its "job".

Each program posts its head's size as soon as it knows it, and adds up the posts before its own, back to one
that tells where its head ends. Then it posts that too. A blob's first tile posts its end at once.

    | end | end | size | size | nothing yet | size | mine |

A GPU may start programs in any order. So each takes a ticket, which names its tile within its job: those that
it waits for are then running or done. A count of the tickets for each job follows the last tile's post.
Tiles of single bytes are so quick that a ticket would add 3 to 4%. They count on programs starting in order.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels.vlc.tile import THREADS

# The flags that say what a post is. An end is the greater, so a size never replaces it.
_SIZE, _END = tl.constexpr(1 << 60), tl.constexpr(1 << 61)


@triton.jit
def own_tile(posts_ptr, job, job_number, WIDTH: tl.constexpr):
    if WIDTH == 1:
        index = tl.program_id(0) - job.first_tile
    else:
        index = tl.atomic_add(posts_ptr + tl.num_programs(0) + job_number, 1, sem="relaxed").to(tl.int32)
    return index


@triton.jit
def post_end(post_ptr, end):
    tl.atomic_max(post_ptr, end + _END, sem="relaxed")


@triton.jit
def find_start(post_ptr, earlier, size):
    """Post this head's size, and wait until the `earlier` tiles' posts tell where it starts."""
    tl.atomic_max(post_ptr, size.to(tl.int64) + _SIZE, sem="relaxed")
    thread, start, added, found = tl.arange(0, THREADS), tl.zeros((), tl.int64), 0, 0
    while found == 0:
        back = added + 1 + thread
        post = tl.load(post_ptr - back, mask=back <= earlier, other=0, volatile=True)
        # The nearest that is no size, and in the lowest bit whether it is an end.
        nearest = tl.min(tl.where(post & _SIZE != 0, 2 * THREADS, 2 * thread + (post != 0)))
        found = nearest & 1
        taken = (nearest >> 1) + found
        start += tl.sum(tl.where(thread < taken, post & (_SIZE - 1), 0))
        added += taken
    return start

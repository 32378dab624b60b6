"""The look-back scan: how a program learns where its part starts, which is where the one before ends.

Each program posts its part's size as soon as it knows it, and adds up the posts before its own, back to one
that tells where a part ends. Then it may post its own end, to spare later programs the way back.

    | end | end | size | size | nothing yet | size | mine |

The posts must start as zeros. A GPU may start programs in any order. So each takes a ticket, which names its
part: those that it waits for are then running or done.
"""

import triton
import triton.language as tl

# The flags that say what a post is. An end is the greater, so a size never replaces it.
_SIZE, _END = tl.constexpr(1 << 60), tl.constexpr(1 << 61)


@triton.jit
def take_ticket(count_ptr):
    return tl.atomic_add(count_ptr, 1, sem="relaxed").to(tl.int32)


@triton.jit
def post_end(post_ptr, end):
    tl.atomic_max(post_ptr, end + _END, sem="relaxed")


@triton.jit
def find_start(post_ptr, earlier, size, AT_ONCE: tl.constexpr):
    """Post this part's size, and wait until the `earlier` parts' posts tell where it starts.

    Before the first part there seems to be one that ends at 0.
    """
    tl.atomic_max(post_ptr, size.to(tl.int64) + _SIZE, sem="relaxed")
    step, start, added, found = tl.arange(0, AT_ONCE), tl.zeros((), tl.int64), 0, 0
    while found == 0:
        back = added + 1 + step
        post = tl.load(post_ptr - back, mask=back <= earlier, other=_END, volatile=True)
        # The nearest that is no size, and in the lowest bit whether it is an end.
        nearest = tl.min(tl.where(post & _SIZE != 0, 2 * AT_ONCE, 2 * step + (post != 0)))
        found = nearest & 1
        taken = (nearest >> 1) + found
        start += tl.sum(tl.where(step < taken, post & (_SIZE - 1), 0))
        added += taken
    return start

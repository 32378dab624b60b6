"""What was chosen for speed in the sort, as measured on Hopper GPUs. None of it decides a result."""


# The sort in one launch

# Each program of the small sort reads every key. Float keys take a division in doubles, slow on most GPUs.
SMALL_ROWS, SMALL_FLOAT_SHARE = 1 << 16, 4
SMALL_COLUMNS = 8  # in one launch
# The small kernel has at least this many programs, if a bucket can have as many places to pad.
PADDING_PROGRAMS = 16

# The sort by tiles

# The scatter is compiled for each mix of column widths, and unrolled over them. This bounds its size.
COLUMNS_PER_LAUNCH = 4
FEW_BITS = 7  # a digit of at most so many is ranked by a shorter kernel
FEW_BUCKETS = 64  # with more, a bucket's share of a tile is short, and worth a larger tile
REGISTERS = 64  # of a thread, so that a multiprocessor holds 32 warps
# Up to so many rows: the warps of a program and the rows of a thread, with few buckets and with more.
# Small tiles keep more of the GPU busy, and large ones write longer runs.
TILES = {
    1 << 17: [(16, 2), (16, 2)],
    1 << 19: [(16, 8), (16, 8)],
    1 << 21: [(16, 16), (16, 16)],
    1 << 32: [(16, 16), (32, 16)],
    1 << 63: [(16, 8), (32, 8)],  # a row's place takes two registers
}

# Wide rows

# Rows of up to so many bytes, in so many words, go through the scatter. Wider ones would leave it tiny tiles.
SCATTERED_BYTES, SCATTERED_WORDS = 32, 8
GATHERED_WORDS = 64  # of up to 8 bytes, in a row. torch gathers longer rows well

# Combining rows

COMBINED_AT_ONCE = 4  # rows that a thread has on their way
LONGEST_COLUMN_STEP = 4  # rows whose values lie further apart, as in a transpose, are copied first

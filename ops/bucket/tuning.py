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
FEW_ROWS = 1 << 18  # up to here, small tiles keep more of the GPU busy
FEW_BUCKETS = 128  # above this, a bucket's share of a tile is short, and worth doubling
SCATTER_REGISTERS = 128

# Combining rows

COMBINED_AT_ONCE = 4  # rows that a thread has on their way
NARROW_COLUMNS = 64  # a program takes this many of several tokens, unless rows are wide

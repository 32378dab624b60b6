"""What was chosen for speed in `vlc`, as measured on Hopper GPUs. None of it decides a stored byte."""


# Results of a guessed size

# The bytes of input from which a second sync is quicker than a second pass: for a blob, and for a stream.
GUESSED_FROM, SAMPLED_FROM = 96 << 20, 512 << 20
LATER_IN_A_LIST = 3  # times the size, as the tensors that are measured share one sync
GUESS_MARGIN = 1.012  # guesses err to the low side, as a sample lacks the rarest symbols
SAMPLED_TILES = 512  # of a stream, at least

# Blobs

# By width, the cap on registers and the shared memory that pack fastest on an H100.
PACKING = {1: (96, 36608), 2: (96, 36608), 4: (128, 47 << 10), 8: (168, 47 << 10)}
CODES_PER_LAUNCH = 4096  # each may take about 4 KiB of scratch memory
# Tensors of a list that must be copied: how many pay for a copy in common, the bytes of each, and of all.
LEAST_COPIED_TOGETHER, LARGEST_COPIED_TOGETHER, COPIED_AT_ONCE = 8, 1 << 20, 32 << 20
HEADROOM = 1.08  # tiles vary about their typical size
MOST_REGISTERS = 128
# By the width of an element: the rooms, and the registers below which the unpacking loops would spill.
BLOB_NEEDS = {1: ([20, 30], 64), 2: ([24, 30], 72), 4: ([37], 128), 8: ([37], 128)}

# Streams

TILES_PER_COPY = 64
# Smaller chunks give more threads, and more maps to keep. The maps may take the greater of these two.
MAPS_SHARE = 16  # one part in this many of the stream
MAPS_SIZE = 1 << 20  # bytes

# The CPU codec

STRIPE_COST = 1 << 13  # in bytes of data that take as long: that of choosing a scheme, or of making tables

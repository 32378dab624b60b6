"""The numbers of the stored formats: streams' indexes and blobs. They never change.

docs/blob-format.md is the specification. `reference/vlc` states them again, and the tests compare the two.
"""

import triton.language as tl

BYTE_VALUES = tl.constexpr(256)
TILE = tl.constexpr(32768)  # symbols
SEGMENT = tl.constexpr(256)

# In a blob, each group of symbols is dealt out to its 8 segments a run at a time. Threads that decode
# neighbouring segments then write neighbouring memory.
RUN = tl.constexpr(16)
GROUP_SEGMENTS = tl.constexpr(8)

MAGIC, VERSION = b"BWVC", 1
MAX_DIMENSIONS = tl.constexpr(64)
BLOB_CODE_BITS = tl.constexpr(11)  # the longest codeword
FIXED_SIZE = tl.constexpr(64)  # of a header, up to the shape
WIDTH_BYTE = tl.constexpr(6)  # the number of dimensions follows it
SIZE_WORD, CHECKSUM_WORD, DATA_SIZE_WORD = tl.constexpr(2), tl.constexpr(4), tl.constexpr(6)  # of 32 bits
LENGTHS_SIZE = tl.constexpr(128)
RECORD_SIZE = tl.constexpr(16)
KEY_FACTOR, END_FACTOR = tl.constexpr(0x9E3779B1), tl.constexpr(0x9E3779B97F4A7C15)

"""What was chosen for speed in `gf2`, as measured on Hopper GPUs. None of it decides a result."""


# Arithmetic on elements

ELEMENT_WARPS = 2  # more would not have the shared memory to stage the widest products
BYTES_PER_THREAD = 32
MOST_LOADS = 8  # by a thread, of single elements. Each takes registers for an address of its own

# Division

INVERTED_FIRST_FROM = 1 << 16  # words of a broadcast divisor. With fewer, a second launch costs more
DIVIDING_PROGRAMS = 16  # that keep a multiprocessor busy
LEAST_TURNS, MOST_TURNS = 2, 32
# From so many bits, a multiprocessor has registers for only so many programs, and an inverse outweighs many
# turns. So the programs take as many turns as lets them all run at once.
LONG_DIVISORS, LONG_DIVIDING_PROGRAMS = 449, 6

# Bitsliced products

# With `clmad`, planes of at least so many bits are converted, multiplied as elements and converted back.
PACKED_FROM = 385
SLICED_FROM = 321  # without it, packed elements of at least so many take the opposite way
FEW_SHIFTS = 32  # in a reduction. Each is a pass over the planes, so more favour packed elements at any size
# Up to so many bits: the levels of Karatsuba's method above the leaves, and a program's words and threads.
# Small leaves let more warps run. Large ones pass less through shared memory, and leave room for more words.
CUTS = {
    128: (2, 32, 128),
    192: (2, 16, 128),
    512: (3, 8, 128),
    640: (4, 4, 128),
    1024: (4, 4, 256),
    2048: (5, 1, 256),
}
LEAF_PROGRAMS = 4  # on a multiprocessor, at most

# Sums and dot products

IN_FLIGHT = 4 << 20  # bytes of partial results that keep a large GPU's memory busy
IN_A_ROW = 64  # bytes that neighbouring threads should read together
LEAST_STEPS = 64  # terms in a partial result, which keeps those few beside the input
LARGE_FOLD = 2 << 20  # bytes, from which reading whole sectors of memory repays a further pass
FEW_STEPS = 12  # terms in a partial result for that, at most
SHORT_ROW = 16  # terms. So few stay in the cache while one thread reads them
CROWDED_FOLD = 8 << 20  # bytes, from which shorter rows repay a pass too, if they crowd the cache
CACHED_BYTES = 16 << 10  # a program's share of the L1 cache
CROSSED_STEPS = 6  # terms in a partial result of a dot product with a transpose, at least
CROSSED_ROWS = 8192  # bytes in a column, from which a dot product with a transpose has work for the whole GPU
JOINED_PARTS = 64 << 20  # bytes of a message's parts that are copied together. Hashing one more takes as long
JOINED_MESSAGE = 160 << 20  # bytes of a message that is copied whole, however long its parts are
LONG_PART = 8 << 20  # bytes in the average part, from which a copy of each is quicker than `torch.cat`

# The additive FFT

TILE_BYTES = 32 << 10
LEAST_RUN_BYTES = 64  # of neighbouring columns. Memory serves shorter runs slowly
MOST_THREADS = 256

# Matrices

FEW_THREADS = 128
LEAST_TILES = 2  # in a band. With fewer, a team's barrier takes longer than its work
TILE_WORD_BITS = 5  # a warp reads this wide a part of a row at least
WIDE_COLUMNS = 512  # with fewer columns, most of a program would idle
WIDE_GAIN = 8  # the wide kernel's speed over a fold's, when its spans are full
WIDE_PROGRAMS = 1024  # fewer take as long
COPY_USES = 16  # an operand is copied into a better layout if each entry takes part in so many products
# The rows, columns and terms from which a product over GF(2) goes by 8-bit integers. A narrower one is bound
# by its copies, so bit products are faster where the GPU has them.
LEAST_BITS, LEAST_BITS_IF_EMULATED = 512, 64

# Products and elimination on the tensor cores, in fields of up to 16 bits. From instruction counts.

BLOCKS, BLOCKS_REGISTERS = 8, 168  # in a warp's share of a product, and what lets 12 warps run at once
SQUARE_ROWS = 96  # getting a square of b ready takes as long as multiplying so many rows by it
BLOCKS_GAIN = 32  # the speed of those multiplications over a fold's
EMULATION_COST = 7  # times as long, where the tensor cores have no product of bits
BLOCKS_PROGRAMS = 1024  # fewer take as long, so the inner dimension is then cut into parts
LEAST_SQUARES = 8  # of b, in such a part
PANELS_FROM = 64  # rows and columns of a matrix that is eliminated by panels,
MOST_ASPECT = 64  # unless it is longer than so many times its width: one program searches it for pivots
PIVOT_THREADS = 256
GATHERED = 512  # elements of a solution, by one program
UNSIFTED_TURNS = 2  # of those threads through a matrix's rows, beyond which missing pivots are sifted for
COMBINING_PROGRAMS, COMBINING_REGISTERS = 16, 128  # that a multiprocessor runs at once, and what lets it

# Erasure codes

SHORT_SHARD = 512  # bytes. A batch of shorter ones is joined in shared memory,
MANY_STRIPES = 2048  # if it has at least so many
SHORT_IN_WORDS = 1536  # the limit for whole words that aren't whole vectors, which spans load more slowly
WIDEST_STEP = 4  # bytes, along shards or across them, that joining takes with no copy first
JOINED_PADDING = 20  # bytes after a joined row, which spread the rows over the banks
JOINING_REGISTERS = 80  # of a thread, so that a multiprocessor holds 24 warps
# Up to so many rows: a tile's columns with that many, a thread's words, and the warps. The first to fit wins.
JOINED_TILES = [(16, 2048, 4, 4), (259, 256, 2, 8), (259, 128, 1, 8)]
OWN_STRIPES = 128  # with so many that each lost other shards, short ones get no recipes
OWN_SHARD, RECIPE_BYTES = 1536, 8  # what is short for them, and more for each k: a recipe takes k squared
OWN_JOBS = 512  # for a program's threads, which repay the filling of its tables

"""What was chosen for speed in `rabin`. None of it decides a cut or a stored byte."""

CHUNKS_PER_REGION = 12  # on average. In fewer, more guesses would be wrong
LEAST_REGION = 1 << 12  # bytes, which keeps the regions' tables small beside the data
# One warp summarizes a region's worth of the bitmap. That pays if regions are this short, or this many.
SUMMARIZED_REGION, SUMMARIZED_REGIONS = 1 << 18, 1 << 10

"""A stable counting sort: find the range, count each tile, scan the counts, scatter. `small` fuses them."""

"""A stable counting sort, in three steps.

    assign    finds the keys' range, and from it each key's bucket
    count     counts each tile's rows of each bucket, and sums those counts
    scatter   moves the rows

For few rows, `small` does all three in one launch. `route` adds the padding and the slots that a
mixture-of-experts layer needs, and `combine` brings its results back.
"""

"""BLAKE3 of many ranges of any lengths. `reference/blake3.py` defines it.

A range is cut into *leaves* of 1,024 bytes. Their values are merged in pairs, level by level, and one that is
left over moves up as it is. The leaves of all ranges are numbered in one row, so one thread has about as much
to do whether the ranges are huge or tiny:

    count_leaves   range 0 has 3 leaves, range 1 has 1, ...       a running total gives each one's first
    hash_leaves    | 0a | 0b | 0c | 1a | 2a | ...                 a thread for each leaf
    merge_groups   |  0abc        |    | ...                      a thread for each 8 nodes, in several passes
    finish_ranges                                                 a program for each range, once few are left

A node's value lies where that of its first leaf did. Whoever makes the first node of a group adds that group
to the next pass's list, so a pass has work only for the ranges that are still unfinished.
"""

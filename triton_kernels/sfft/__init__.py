"""The sparse FFT: `hashing` folds the signal into bins, and `recover` finds the tones in them.

`dense` selects the dense path's bins, and `peaks` turns either's bins into tones.
"""

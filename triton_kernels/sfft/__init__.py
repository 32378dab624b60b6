"""The sparse FFT: `hashing` folds the signal into bins, and `recover` finds the tones in them.

`dense` ends the dense path, and `peaks` turns either's bins into tones.
"""

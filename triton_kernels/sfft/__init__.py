"""Three ways to a signal's largest bins or strongest tones.

- Sparse: `hashing` folds a sample of the signal into bins, and `recover` finds the tones in them.
- In noise: `samples` gathers blocks whose spectra say roughly where the tones are, and `zoom` measures them.
- Dense: after a full FFT, `dense` or `short` selects its largest bins, or the largest of its `heights`.

`peaks` turns the first two ways' bins into tones, and `choose` the last one's. Both use `fit`.
"""

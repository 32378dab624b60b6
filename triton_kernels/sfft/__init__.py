"""The sparse FFT: hash the spectrum into bins, locate the tones by vote, estimate and peel them, rank them."""

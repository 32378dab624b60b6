"""The sparse FFT: hash the spectrum into bins, locate tones by vote, then estimate, peel and rank them."""

"""The torch ops: registration, plans, allocation and launches."""

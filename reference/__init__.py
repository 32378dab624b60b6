"""The definition of each op, in plain Python. CPU tensors run these."""

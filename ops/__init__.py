"""The public API: argument checks, allocation, launches and `torch.library` registration."""

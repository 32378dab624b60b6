"""What `profile.py` runs. Each family's module has `cases(options)`."""

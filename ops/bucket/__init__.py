"""The ops of `bitwarp.bucket`."""

"""The ops of `bitwarp.sfft`."""

"""The ops of `bitwarp.rabin`."""

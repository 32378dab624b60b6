"""The ops of `bitwarp.gf2`."""

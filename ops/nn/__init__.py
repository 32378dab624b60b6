"""The ops behind `bitwarp.nn`."""

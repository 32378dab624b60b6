"""The ops of `bitwarp.vlc`."""

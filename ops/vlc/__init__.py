"""Variable-length (prefix) coding."""

from bitwarp.ops.vlc._api import Encoded, decode, decode_into, encode, encode_into
from bitwarp.ops.vlc._codebook import Codebook, codebook_into

__all__ = ["Codebook", "Encoded", "codebook_into", "decode", "decode_into", "encode", "encode_into"]

"""Variable-length (prefix) coding, and a lossless tensor codec built on it."""

from bitwarp.ops.vlc._blobs import (
    compress,
    compress_bound,
    compress_into,
    compressed_size,
    decompress,
    decompress_into,
)
from bitwarp.ops.vlc._codebook import Codebook, codebook_into, histogram_into
from bitwarp.ops.vlc._streams import Encoded, decode, decode_into, encode, encode_into

__all__ = [
    "Codebook",
    "Encoded",
    "codebook_into",
    "compress",
    "compress_bound",
    "compress_into",
    "compressed_size",
    "decode",
    "decode_into",
    "decompress",
    "decompress_into",
    "encode",
    "encode_into",
    "histogram_into",
]

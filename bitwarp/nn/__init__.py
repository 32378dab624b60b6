"""Linear layers, embeddings and experts that run from losslessly compressed bfloat16 weights."""

from bitwarp._saved import publish
from bitwarp.nn.experts import CompressedExperts
from bitwarp.nn.linear import CompressedLinear
from bitwarp.nn.model import compress_model, decompress_model
from bitwarp.nn.report import Report

__all__ = ["CompressedExperts", "CompressedLinear", "Report", "compress_model", "decompress_model"]

publish(globals())

"""Compressed models in `transformers`. Importing this lets `from_pretrained` open published folders."""

from collections.abc import Iterable
from typing import Any

from bitwarp._checks import check_iterable, check_type
from bitwarp.ops.extras import how_to_install

try:
    from transformers.quantizers import register_quantization_config, register_quantizer
    from transformers.utils.quantization_config import QuantizationConfigMixin

    from bitwarp.nn.transformers.quantizer import Quantizer
except ImportError as error:  # an older transformers lacks some of these names
    error.add_note(f"{__name__} needs transformers 5.17 or later: {how_to_install('transformers')}")
    raise

__all__ = ["BitwarpConfig"]


@register_quantization_config("bitwarp")
class BitwarpConfig(QuantizationConfigMixin):
    """As `from_pretrained`'s `quantization_config`, it compresses the linear layers while they are loaded.

    Nothing is quantized: each weight keeps every bit. `save_pretrained` then writes a compressed folder.

    Args:
        skip: Modules to leave plain, as for `compress_model`.
    """

    def __init__(self, *, skip: str | Iterable[str] = (), quant_method: Any = "bitwarp") -> None:
        if quant_method != "bitwarp":
            raise ValueError(f"quant_method must be 'bitwarp', got {quant_method!r}")
        self.quant_method = quant_method
        self.skip = [skip] if isinstance(skip, str) else list(check_iterable("skip", skip))
        for pattern in self.skip:
            check_type("each of skip", pattern, str)


register_quantizer("bitwarp")(Quantizer)

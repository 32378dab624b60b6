"""The original programs' speeds, from a separate run: rebuilt for this card, and timed with CUDA events."""

import re

from bench.report import Machine, Row

_CARD = "NVIDIA H100 80GB HBM3"
_MULTIPLIES = {32: 54.9e9, 64: 28.8e9, 128: 8.06e9, 256: 2.12e9, 512: 0.536e9, 1024: 0.136e9, 2048: 0.034e9}

# By a pattern for the op and its input: the program, and its seconds or its work per second.
_SECONDS = {
    r"bucket.sort on 2\^14 rows": ("rabinGPU", 28e-6),
    r"bucket.sort on 2\^20 rows": ("rabinGPU", 226e-6),
    r"rabin.fingerprints, \w+ on 2\^14 packets": ("rabinGPU", 115e-6),
    r"sfft.Plan on equal tones, n = 2\^27, k = 1,000": ("GPU-SFFT in complex128", 23e-3),
}
_RATES = {
    r"rabin.fingerprints, \w+ on 2\^20 packets": ("rabinGPU", 415e9),
    r"vlc.encode on source text, 256 MiB": ("PAVLE", 132e9),
    r"vlc.encode on exponents, 256 MiB": ("PAVLE", 181e9),
    **{rf"gf2 mul, .* on GF\(2\^{n}\), 1 GiB": ("GpuBinFieldMult", rate) for n, rate in _MULTIPLIES.items()},
}


def seconds_for(machine: Machine, row: Row) -> dict[str, float]:
    """What each would take for this row's work. On another card there is nothing to quote."""
    known = _SECONDS | {pattern: (name, row.work / rate) for pattern, (name, rate) in _RATES.items()}
    return dict(
        found for pattern, found in known.items() if machine.gpu == _CARD and re.fullmatch(pattern, row.title)
    )

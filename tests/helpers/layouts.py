"""Where the compiler has put the elements of the tensors that inline PTX acts on, read from Triton's IR."""

import json
import math
import re

_WITH_EFFECTS = re.compile(
    r'inline_asm "([^"]*)".*pure = false.*?tensor<([\dx]+)x[^,]*, (#ttg\.slice<[^>]*>|#\w+)'
)
_SPANS = "sizePerThread", "threadsPerWarp", "warpsPerCTA"


def check_layouts(ir, threads):
    """Element i of a short tensor must lie in thread i, and no two threads may count the same element."""
    aliases = dict(re.findall(r"^(#\w+) = (#ttg.*)$", ir, re.MULTILINE))
    found = set(_WITH_EFFECTS.findall(ir))
    assert found or not re.search(r"inline_asm .*pure = false.*tensor<", ir), "the IR has a new form"
    for asm, shape, layout in found:
        layout = re.sub(r"#\w+\b(?!\.)", lambda alias: aliases[alias[0]], layout)
        spans = _spans(layout)
        if shape.isdigit() and int(shape) <= threads:
            assert spans == [(1, 32, threads // 32)], f"{asm} got {shape} elements as {layout}"
        if asm.startswith("red.shared.add"):  # `add_shared_if` serves warps that each have their own 32
            assert len(spans) == 1, f"{asm} got {shape} elements as {layout}"
            assert math.prod(spans[0]) <= int(shape), f"{asm} got {shape} elements as {layout}"


def _spans(layout):
    """For each dimension: the elements in a thread, the threads in a warp, and the warps.

    One that is sliced away counts only if several threads lie along it, and so hold copies.
    """
    assert "blocked" in layout, f"this test doesn't know {layout}"
    spans = list(
        zip(*(json.loads(re.search(rf"{name} = (\[.*?\])", layout)[1]) for name in _SPANS), strict=True)
    )
    if (sliced := re.search(r"dim = (\d)", layout)) and spans[int(sliced[1])][1:] == (1, 1):
        del spans[int(sliced[1])]
    return spans

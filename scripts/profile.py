"""Time bitwarp's ops, check their results, and compare them with their peers.

With no arguments, every family runs on generated input. With a family, it is broken down by stage.
"""

import argparse
import math
import os
import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs" / "benchmarks.md"
FAMILIES = ("bucket", "rabin", "gf2", "vlc", "sfft", "nn")
_TAKE_FILES = ("rabin", "vlc", "sfft", "nn")
_OF_A_RECORDING = ("format", "sample_rate", "axes")


def count(text: str) -> int:
    match = re.fullmatch(r"(\d+)([KMG]?)|2\^(\d\d?)", text.upper())
    if not match or (match[1] and int(match[1]) == 0):
        raise argparse.ArgumentTypeError(
            f"expected a positive count like 5000, 64K, 256M or 2^20, got {text!r}"
        )
    return 1 << int(match[3]) if match[3] else int(match[1]) << {"": 0, "K": 10, "M": 20, "G": 30}[match[2]]


def rate(text: str) -> float:
    match = re.fullmatch(r"(\d+\.?\d*(?:E\d+)?)([KMG]?)", text.upper())
    hertz = float(match[1]) * {"": 1, "K": 1e3, "M": 1e6, "G": 1e9}[match[2]] if match else 0
    if not 0 < hertz < math.inf:
        raise argparse.ArgumentTypeError(f"expected a rate in Hz like 8000, 44.1k or 2.4M, got {text!r}")
    return hertz


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("family", nargs="?", choices=FAMILIES)
    parser.add_argument(
        "file",
        nargs="?",
        type=Path,
        help="any file for rabin and vlc, or a capture for rabin; WAV, FLAC, .npy, raw IQ or SigMF for sfft; "
        ".safetensors for nn",
    )
    parser.add_argument(
        "--size",
        type=count,
        help="rows for bucket, packets for rabin, bytes for gf2 and vlc, samples for sfft, tokens for nn; "
        "bytes with --sweep; like 64K or 2^20",
    )
    parser.add_argument("--fields", type=count, nargs="+", metavar="N", help="for gf2: each n of GF(2^n)")
    parser.add_argument("--tones", type=count, metavar="K", help="for sfft: how many bins or tones to find")
    parser.add_argument("--format", help="for sfft: the file's format, if its suffix doesn't say; like cu8")
    parser.add_argument(
        "--sample-rate", type=rate, metavar="HZ", help="for sfft: the file's sample rate; like 8000 or 2.4M"
    )
    parser.add_argument(
        "--axes",
        type=lambda text: text.split(","),
        metavar="NAMES",
        help="for sfft: which axis of the file's array is which; like channel,time or time,iq",
    )
    parser.add_argument(
        "--plot", type=Path, metavar="IMAGE", help="for sfft: draw the bins over the spectrum"
    )
    parser.add_argument("--json", action="store_true", help="print JSON in place of the table")
    parser.add_argument("--trace", type=Path, metavar="JSON", help="write a profiler trace of one call each")
    parser.add_argument("--page", action="store_true", help="redo the tables and chart of docs/benchmarks.md")
    parser.add_argument(
        "--sweep",
        type=int,
        nargs="?",
        const=0,
        metavar="SEED",
        help="time each op on random awkward inputs beside its easy twin, and list the worst first",
    )
    arguments = parser.parse_intermixed_args()
    for path in filter(None, [arguments.plot, arguments.trace]):
        if path.is_dir() or not path.parent.is_dir():
            parser.error(f"{path} must name a file in a folder that exists")
    given = {name for name, value in vars(arguments).items() if value is not None and value is not False}
    if arguments.page and given - {"page", "json", "sweep"}:
        parser.error("--page goes with --json and --sweep alone")
    if "sweep" in given and given - {"sweep", "family", "size", "json", "trace", "page"}:
        parser.error("--sweep goes with a family, --size, --json, --trace and --page alone")
    if arguments.file and arguments.family not in _TAKE_FILES:
        parser.error(f"{arguments.family} takes no file; {', '.join(_TAKE_FILES)} do")
    if arguments.size and (arguments.file or not (arguments.family or "sweep" in given)):
        parser.error("--size needs a family, and no file")
    if max(arguments.size or 0, arguments.tones or 0) > 1 << 36:
        parser.error("--size and --tones must be at most 2^36")
    if max(arguments.fields or [0]) > 2048:
        parser.error("each of --fields must be at most 2048")
    for option, family in ("fields", "gf2"), ("tones", "sfft"), ("plot", "sfft"):
        if getattr(arguments, option) and arguments.family not in (None, family):
            parser.error(f"--{option} is for {family}, not {arguments.family}")
    for option in _OF_A_RECORDING:
        if getattr(arguments, option) and not (arguments.family == "sfft" and arguments.file):
            parser.error(f"--{option.replace('_', '-')} needs sfft and a file")
    return arguments


def run(arguments: argparse.Namespace) -> None:
    from bench import page, report, runner
    from bench.case import ON_GPU, Options
    from bench.trace import Trace
    from bitwarp.ops.extras import require

    if arguments.page and not ON_GPU:
        raise ValueError("--page needs a GPU")
    if (arguments.page and arguments.sweep is None) or arguments.plot:
        require("matplotlib", "plot", "--page" if arguments.page else "--plot")
    names = "file", "size", "fields", "tones", "plot", "page", "sweep", *_OF_A_RECORDING
    given = {name: getattr(arguments, name) for name in names}
    thorough = bool(arguments.family or arguments.page) and arguments.sweep is None
    options, trace = Options(**given, thorough=thorough), Trace()
    families = [arguments.family] if arguments.family else FAMILIES
    machine, rows = runner.run(families, options, trace if arguments.trace else None)
    if arguments.sweep is not None:
        rows.sort(key=lambda row: min(row.peer_seconds.values(), default=row.seconds) / row.seconds)

    print((report.as_json if arguments.json else report.as_text)(machine, rows))
    if arguments.trace:
        trace.write(arguments.trace)
    if not all(row.correct for row in rows):
        raise ValueError("a result was wrong")
    if arguments.page and arguments.sweep is not None:
        page.update_sweep(PAGE, arguments.sweep, rows)
    elif arguments.page:
        from bench import chart  # it needs the extra

        page.update(PAGE, machine, rows)
        chart.draw(PAGE.with_suffix(".png"), machine, rows)


def main() -> None:
    arguments = parse_arguments()
    # This file would shadow the standard library's `profile`, which torch imports. The checkout goes first.
    sys.path.append(sys.path[0])
    sys.path[0] = str(ROOT)
    import torch

    if not torch.cuda.is_available():
        os.environ["TRITON_INTERPRET"] = "1"  # Triton reads this as each kernel is defined
    try:
        run(arguments)
    except (OSError, ValueError, ModuleNotFoundError, torch.OutOfMemoryError) as error:
        sys.exit(f"profile.py: {str(error).splitlines()[0]}")


if __name__ == "__main__":
    main()

"""Coding source text and the exponents of Gaussian bfloat16 values. `blobs` adds the cases that compress."""

import dataclasses
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from bench import blobs, checkpoints, files
from bench.case import DEVICE, ON_GPU, Case, Options, Verdict, describe_bytes, free_memory
from bitwarp import vlc
from bitwarp.reference.vlc import codebook, stream

_CHECKED = 1 << 18
_PAGE_SIZES = 1 << 20, 1 << 24


def cases(options: Options) -> Iterator[Case]:
    if options.file:
        yield from _byte_cases(*files.read_bytes(options.file))
        return
    if options.page:
        yield from _stream_cases(_source_text(_PAGE_SIZES[0]), "source text")
    for size in _PAGE_SIZES if options.page else ():
        yield from blobs.cases(_source_text(size), "source text")
        yield from blobs.cases(blobs.gaussian(size // 2), "bfloat16")
    for size in options.sizes([1 << 28, _default_size()] if options.page else [_default_size()], 8192):
        if ON_GPU:
            yield from _byte_cases(_source_text(size), "source text")
            yield from _byte_cases((blobs.gaussian(size).view(torch.int16) >> 7).byte(), "exponents")
        else:
            yield from _stream_cases(_source_text(size), "source text")
        yield from blobs.cases(blobs.gaussian(max(1, size // 2)), "bfloat16")
    if not options.thorough:
        yield checkpoints.round_trip_case(1 << 25 if ON_GPU else 1024)
    elif ON_GPU and not options.size:
        yield from blobs.other_cases(min(1 << 28, _default_size()))
        yield from checkpoints.file_cases(2 * _default_size())
        yield from checkpoints.cpu_cases()


def _default_size() -> int:
    """2 GiB, where the host's time matters little, or less where there isn't room for 16 of them."""
    memory = free_memory() if ON_GPU else 0
    return 1 << min(31, (memory // 32).bit_length())


def _byte_cases(symbols: Tensor, name: str) -> Iterator[Case]:
    yield from _stream_cases(symbols, name)
    yield from blobs.cases(symbols, name)


def _source_text(size: int) -> Tensor:
    """torch's own Python files, repeated as needed. Repeats are no help to an entropy coder."""
    text = bytearray()
    for path in sorted(Path(torch.__file__).parent.rglob("*.py")):
        text += path.read_bytes()
        if len(text) >= size:
            break
    return torch.frombuffer(text, dtype=torch.uint8).to(DEVICE).repeat(-(-size // len(text)))[:size]


def _stream_cases(symbols: Tensor, name: str) -> Iterator[Case]:
    name, size = f"{name}, {describe_bytes(len(symbols))}", len(symbols)
    counts = symbols.bincount(minlength=256).tolist()
    lengths = codebook.code_lengths(counts, 11)
    codewords = codebook.canonical_codewords(lengths)
    book = vlc.Codebook(codewords, lengths).to(DEVICE)
    encoded = vlc.encode(symbols, book)
    traffic = size + len(encoded.stream)
    spare, out = vlc.Encoded.empty(size, len(encoded.stream), device=DEVICE), torch.empty_like(symbols)

    def check_book(result: vlc.Codebook) -> Verdict:
        return Verdict(
            torch.equal(result.codewords, book.codewords) and torch.equal(result.lengths, book.lengths)
        )

    def check_stream(result: vlc.Encoded) -> Verdict:
        """Its start is the reference's, its length is exact, and decoding checks the rest."""
        start = stream.encode(symbols[:_CHECKED].tolist(), codewords, lengths)[:-1]
        nbits = sum(count * length for count, length in zip(counts, lengths, strict=True))
        correct = bytes(result.stream[: len(start)].tolist()) == start and result.nbits == nbits
        return Verdict(
            correct and torch.equal(result.stream, encoded.stream), f"{nbits / size:.2f} bits a byte"
        )

    yield Case(
        "vlc.Codebook.from_data",
        name,
        lambda: vlc.Codebook.from_data(symbols),
        check_book,
        *(size, "B", size, [symbols]),
        no_sync=lambda: vlc.Codebook.from_data(symbols),
        peers={"torch.bincount": symbols.bincount},
    )
    yield Case(
        "vlc.encode",
        name,
        lambda: vlc.encode(symbols, book),
        check_stream,
        *(size, "B", traffic, [symbols]),
        no_sync=lambda: vlc.encode_into(spare, symbols, book),
    )
    yield Case(
        "vlc.decode",
        name,
        lambda: vlc.decode(encoded, book),
        lambda result: Verdict(torch.equal(result, symbols)),
        *(size, "B", traffic, [encoded.stream, encoded.tile_starts, encoded.segment_ends]),
        no_sync=lambda: vlc.decode_into(out, encoded, book),
    )
    yield Case(
        "vlc.Encoded.from_stream",
        name,
        lambda: vlc.Encoded.from_stream(encoded.stream, book, size),
        lambda result: Verdict(
            torch.equal(result.tile_starts, encoded.tile_starts)
            and torch.equal(result.segment_ends, encoded.segment_ends)
        ),
        *(size, "B", len(encoded.stream), [encoded.stream]),
        no_sync=partial(vlc.index_into, dataclasses.replace(spare, stream=encoded.stream), book),
    )
    yield _long_code_case(symbols, counts, out, name)


def _long_code_case(symbols: Tensor, counts: list[int], out: Tensor, name: str) -> Case:
    """The Huffman code of up to 15 bits, as in DEFLATE. Every byte has a codeword, so some are that long."""
    lengths = codebook.code_lengths([(count << 8) + 1 for count in counts], 15)
    book = vlc.Codebook(codebook.canonical_codewords(lengths), lengths).to(DEVICE)
    encoded, size = vlc.encode(symbols, book), len(symbols)
    long = sum(count for count, length in zip(counts, lengths, strict=True) if length > 11)
    return Case(
        "vlc.decode",
        f"{name}, {book.max_length}-bit code",
        lambda: vlc.decode(encoded, book),
        lambda result: Verdict(torch.equal(result, symbols), f"{long / size:.2%} over 11 bits"),
        *(size, "B", size + len(encoded.stream), [encoded.stream, encoded.tile_starts, encoded.segment_ends]),
        no_sync=lambda: vlc.decode_into(out, encoded, book),
    )

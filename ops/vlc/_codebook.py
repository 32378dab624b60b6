"""`Codebook`: a prefix code, given by the user or built from counts."""

import copy
import inspect
import traceback
from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor

from bitwarp.ops._checks import INTEGERS, check_buffer, check_int, check_tensor, check_type
from bitwarp.ops._register import fake, op
from bitwarp.ops._results import register_result
from bitwarp.ops._tensors import Device, as_device
from bitwarp.ops.vlc._build import MAX_ALPHABET, MAX_COUNT, codebook_into_op, codebook_op
from bitwarp.ops.vlc._histogram import histogram_into_op, histogram_op
from bitwarp.reference.vlc import codebook as reference
from bitwarp.triton_kernels.vlc.encode import MAX_LENGTH
from bitwarp.triton_kernels.vlc.reader import TABLE_BITS
from bitwarp.triton_kernels.vlc.tile import BYTE_VALUES

_MAX_LENGTH, _TABLE_BITS, _BYTE_VALUES = MAX_LENGTH.value, TABLE_BITS.value, BYTE_VALUES.value
_WIDE_LENGTH = 20  # four bits more than the largest alphabet needs


class Codebook:
    """A prefix code for the symbols 0 to `len(book) - 1`.

    Args:
        codewords: For each symbol, its bits as a number: `0b0101` with length 4 is sent as 0, 1, 0, 1.
        lengths: For each symbol, 1 to 32 bits, or 0 if it has no codeword. Up to 65,536 symbols.

    Example:
        >>> book = Codebook.from_counts([10, 0, 3, 4])
        >>> book.codewords.tolist(), book.lengths.tolist()
        ([0, 0, 2, 3], [1, 0, 2, 2])
    """

    codewords: Tensor
    """int64."""
    lengths: Tensor
    """uint8."""
    max_length: int
    """A limit on the codewords' length. Bytes take the fastest path if it is 11 or less."""

    _unchecked = False

    def __init__(self, codewords: Sequence[int] | Tensor, lengths: Sequence[int] | Tensor) -> None:
        words, sizes = _check_code(codewords, lengths, _MAX_LENGTH)
        device = codewords.device if isinstance(codewords, Tensor) else _default_device()
        self.codewords = torch.tensor(words, dtype=torch.int64, device=device)
        self.lengths = torch.tensor(sizes, dtype=torch.uint8, device=device)
        self.max_length = max(1, *sizes)

    @classmethod
    def from_data(
        cls, symbols: Tensor, *, alphabet_size: int | None = None, max_length: int | None = None
    ) -> Self:
        """The best code for these symbols, as `from_counts` builds it.

        It is built on their device. For uint8 and uint16 it never syncs, with the default arguments; other
        dtypes sync once, to check their range.

        `alphabet_size` is the number of symbols the book covers. The default is every non-negative value of
        the dtype, up to 65,536; a smaller book is quicker to build.
        """
        check_tensor("symbols", symbols, INTEGERS, ndim=1)
        if alphabet_size is None:
            alphabet_size = min(torch.iinfo(symbols.dtype).max + 1, MAX_ALPHABET)
        book = cls.empty(alphabet_size, max_length=max_length, device=symbols.device)
        # The forms that never sync will do wherever they can't fail.
        counts, limits = torch.empty_like(book.codewords), torch.iinfo(symbols.dtype)
        (histogram_into_op if limits.min == 0 and limits.max < len(book) else histogram_op)(symbols, counts)
        build = codebook_into_op if len(book) <= 1 << book.max_length else codebook_op
        build(counts, book.codewords, book.lengths, book.max_length)
        return book

    @classmethod
    def from_counts(cls, counts: Sequence[int] | Tensor, *, max_length: int | None = None) -> Self:
        """The canonical code that is shortest for these counts, among those of at most `max_length` bits.

        It is built where `counts` is, and syncs once to check them. Symbols with no count get no codeword.
        `max_length` defaults to 11 for up to 256 symbols, and to 20 for more.
        """
        if not isinstance(counts, Tensor):
            counts = torch.tensor(_check_table("counts", counts, MAX_COUNT), device=_default_device())
        check_tensor("counts", counts, INTEGERS, ndim=1)
        check_int("len(counts)", len(counts), 1, MAX_ALPHABET)
        book = cls.empty(len(counts), max_length=max_length, device=counts.device)
        codebook_op(counts, book.codewords, book.lengths, book.max_length)
        return book

    @classmethod
    def empty(cls, alphabet_size: int, *, max_length: int | None = None, device: Device = None) -> Self:
        """A book with no codewords yet, for `codebook_into`."""
        alphabet_size = check_int("alphabet_size", alphabet_size, 1, MAX_ALPHABET)
        if max_length is None:
            max_length = _TABLE_BITS if alphabet_size <= _BYTE_VALUES else _WIDE_LENGTH
        codewords = torch.zeros(alphabet_size, dtype=torch.int64, device=as_device(device))
        lengths = torch.zeros_like(codewords, dtype=torch.uint8)
        return cls._of(codewords, lengths, check_int("max_length", max_length, 1, _MAX_LENGTH))

    def to(self, device: torch.device | str | int) -> Self:
        """The same code on another device. `encode` and `decode` copy a book from elsewhere on each call."""
        place = as_device(device)
        return self._of(self.codewords.to(place), self._sound_lengths.to(place), self.max_length)

    def __len__(self) -> int:
        return len(self.lengths)

    def __repr__(self) -> str:
        return f"<Codebook of {len(self)} symbols, up to {self.max_length} bits, on {self.lengths.device}>"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_unchecked"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """torch's older file format fills the tensors only after this, so their check has to wait."""
        vars(self).update(state, _unchecked=True)
        _check_parts("book", self)
        callers = (frame.f_code.co_name for frame, _ in traceback.walk_stack(inspect.currentframe()))
        if "_legacy_load" not in callers:
            self._check_values()

    def __copy__(self) -> Self:
        vars(book := object.__new__(type(self))).update(vars(self))
        return book

    def __deepcopy__(self, memo: dict) -> Self:
        vars(book := object.__new__(type(self))).update(copy.deepcopy(vars(self), memo))
        return book

    @property
    def _sound_lengths(self) -> Tensor:
        """What anything that is made from this book starts from."""
        self._check_values()
        return self.lengths

    def _check_values(self) -> None:
        if self._unchecked:
            self.lengths, self._unchecked = _checked_op(self.codewords, self.lengths, self.max_length), False

    @classmethod
    def _of(cls, codewords: Tensor, lengths: Tensor, max_length: int) -> Self:
        book = object.__new__(cls)
        book.codewords, book.lengths, book.max_length = codewords, lengths, max_length
        return book


register_result(
    Codebook, "bitwarp.vlc.Codebook", ["codewords", "_sound_lengths"], ["max_length"], Codebook._of
)


@op("vlc_checked_lengths", syncs=True)
def _checked_op(codewords: Tensor, lengths: Tensor, max_length: int) -> Tensor:
    """An op, so that compiled code runs the check and fake tensors skip it."""
    try:
        _check_code(codewords, lengths, max_length)
    except ValueError as error:
        raise ValueError(f"book was loaded with an invalid code: {error}") from None
    return lengths.clone()


@fake(_checked_op)
def _(codewords: Tensor, lengths: Tensor, max_length: int) -> Tensor:
    return torch.empty_like(lengths)


def book_on(device: torch.device, book: Codebook, may_copy: bool) -> Codebook:
    """Check the book that an op was given, and bring it to the op's device."""
    _check_parts("book", book)
    book._check_values()
    if book.lengths.device == device:
        return book
    if book.lengths.is_meta:
        raise ValueError(f"book must be on {device}, got one on the meta device, which holds no code")
    if not may_copy and device.type != "meta":
        raise ValueError(f"book must be on {device}, as copying it would sync; got {book.lengths.device}")
    return book._of(book.codewords.to(device), book.lengths.to(device), book.max_length)


def histogram_into(out: Tensor, symbols: Tensor) -> Tensor:
    """Count the symbols into `out`, int64 with one entry per symbol, with no sync.

    With `codebook_into`, this is `Codebook.from_data`. Returns a `Status` tensor: `BAD_DATA` for a symbol out
    of range.
    """
    check_tensor("symbols", symbols, INTEGERS, ndim=1)
    check_buffer("out", out, torch.int64, symbols.device)
    return histogram_into_op(symbols, out)


def codebook_into(out: Codebook, counts: Tensor) -> Tensor:
    """`Codebook.from_counts` with no sync, into a book from `Codebook.empty`.

    Returns a `Status` tensor: `BAD_DATA` for a count out of range, or too many symbols for `out.max_length`.
    """
    _check_parts("out", out)
    check_tensor("counts", counts, INTEGERS, ndim=1)
    check_buffer("out.codewords", out.codewords, torch.int64, counts.device, counts.shape)
    if out._unchecked:
        out._unchecked = False  # whatever was loaded is overwritten
    return codebook_into_op(counts, out.codewords, out.lengths, out.max_length)


def _default_device() -> torch.device:
    """torch's, but never the meta device, which would lose the code. Models are often built under it."""
    device = torch.get_default_device()
    return torch.device("cpu") if device.type == "meta" else device


def _check_parts(name: str, book: Codebook) -> None:
    """All that keeps the kernels inside the book's tensors, whatever their values."""
    check_type(name, book, Codebook)
    check_tensor(f"{name}.lengths", book.lengths, ndim=1)
    check_int(f"len({name})", book.lengths.shape[0], 1, MAX_ALPHABET)
    check_buffer(f"{name}.lengths", book.lengths, torch.uint8, book.lengths.device)
    check_buffer(f"{name}.codewords", book.codewords, torch.int64, book.lengths.device, book.lengths.shape)
    check_int(f"{name}.max_length", book.max_length, 1, _MAX_LENGTH)


def _check_code(
    codewords: Sequence[int] | Tensor, lengths: Sequence[int] | Tensor, longest: int
) -> tuple[list[int], list[int]]:
    words = _check_table("codewords", codewords, (1 << _MAX_LENGTH) - 1)
    sizes = _check_table("lengths", lengths, longest)
    if len(words) != len(sizes):
        raise ValueError(f"codewords and lengths must be equally long, got {len(words)} and {len(sizes)}")
    for symbol, (word, size) in enumerate(zip(words, sizes, strict=True)):
        if word >> size:
            raise ValueError(f"codewords[{symbol}] must fit in its length of {size} bits, got {word:#b}")
    if clash := reference.find_prefix(words, sizes):
        first, second = (f"symbol {symbol}'s {words[symbol]:0{sizes[symbol]}b}" for symbol in clash)
        raise ValueError(f"codewords must be prefix-free, but {first} begins {second}")
    return words, sizes


def _check_table(name: str, table: Sequence[int] | Tensor, highest: int) -> list[int]:
    """One int per symbol, from a sequence, an array or a tensor."""
    if isinstance(table, Tensor) and table.is_meta:
        raise ValueError(f"{name} must have values, got a tensor on the meta device")
    values = table.tolist() if hasattr(table, "tolist") else table
    if not isinstance(values, Sequence):
        raise TypeError(f"{name} must be a sequence of ints, got {type(values).__name__}")
    check_int(f"len({name})", len(values), 1, MAX_ALPHABET)
    return [check_int(f"{name}[{i}]", value, 0, highest) for i, value in enumerate(values)]

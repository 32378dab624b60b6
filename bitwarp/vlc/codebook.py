"""`Codebook`: building a prefix code, moving it, and checking one that was loaded."""

import copy
from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor

from bitwarp._checks import INTEGERS, check_buffer, check_int, check_tensor, check_type
from bitwarp._devices import Device, as_device, device_with_values
from bitwarp._results import register_result
from bitwarp.ops.vlc.build import (
    BYTE_CODE_BITS,
    BYTE_VALUES,
    MAX_ALPHABET,
    MAX_COUNT,
    byte_code_op,
    codebook_op,
)
from bitwarp.ops.vlc.histogram import histogram_op
from bitwarp.ops.vlc.soundness import MAX_LENGTH, checked_lengths_op, find_flaw
from bitwarp.vlc.checks import check_book, check_table

# The default limits on a codeword's length. They decide stored bytes, so they stay whatever the tuning.
_BYTE_LENGTH = 11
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
    """Each symbol's bits as a number, in int64."""
    lengths: Tensor
    """Each symbol's number of bits, in uint8. It is 0 for a symbol with no codeword."""
    max_length: int
    """A limit on the codewords' length. Bytes decode fastest if it is 11 or less."""

    _unchecked = False

    def __init__(self, codewords: Sequence[int] | Tensor, lengths: Sequence[int] | Tensor) -> None:
        words, sizes = check_table("codewords", codewords), check_table("lengths", lengths)
        if flaw := find_flaw(words, sizes, MAX_LENGTH):
            raise ValueError(flaw)
        device = codewords.device if isinstance(codewords, Tensor) else device_with_values()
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
        if (
            symbols.dtype == torch.uint8
            and check_int("alphabet_size", alphabet_size, 1, MAX_ALPHABET) == BYTE_VALUES
        ):
            bits = _BYTE_LENGTH if max_length is None else check_int("max_length", max_length, 1, MAX_LENGTH)
            if 8 <= bits <= BYTE_CODE_BITS:
                return cls._of(*byte_code_op(symbols, max_length=bits), bits)
        book = cls.empty(alphabet_size, max_length=max_length, device=symbols.device)
        # The forms that never sync will do wherever they can't fail.
        counts, limits = torch.empty_like(book.codewords), torch.iinfo(symbols.dtype)
        (histogram_op.into if limits.min == 0 and limits.max < len(book) else histogram_op)(symbols, counts)
        build = codebook_op.into if len(book) <= 1 << book.max_length else codebook_op
        build(counts, book.codewords, book.lengths, max_length=book.max_length)
        return book

    @classmethod
    def from_counts(cls, counts: Sequence[int] | Tensor, *, max_length: int | None = None) -> Self:
        """The canonical code that is shortest for these counts, among those of at most `max_length` bits.

        It is built where `counts` is, and syncs once to check them. Symbols with no count get no codeword.
        `max_length` defaults to 11 for up to 256 symbols, and to 20 for more.
        """
        if not isinstance(counts, Tensor):
            numbers = [
                check_int(f"counts[{i}]", each, 0, MAX_COUNT)
                for i, each in enumerate(check_table("counts", counts))
            ]
            counts = torch.tensor(numbers, device=device_with_values())
        check_tensor("counts", counts, INTEGERS, ndim=1)
        check_int("len(counts)", len(counts), 1, MAX_ALPHABET)
        book = cls.empty(len(counts), max_length=max_length, device=counts.device)
        codebook_op(counts, book.codewords, book.lengths, max_length=book.max_length)
        return book

    @classmethod
    def empty(cls, alphabet_size: int, *, max_length: int | None = None, device: Device = None) -> Self:
        """A book with no codewords yet, for `codebook_into`."""
        alphabet_size = check_int("alphabet_size", alphabet_size, 1, MAX_ALPHABET)
        if max_length is None:
            max_length = _BYTE_LENGTH if alphabet_size <= BYTE_VALUES else _WIDE_LENGTH
        codewords = torch.zeros(alphabet_size, dtype=torch.int64, device=as_device(device))
        lengths = torch.zeros_like(codewords, dtype=torch.uint8)
        return cls._of(codewords, lengths, check_int("max_length", max_length, 1, MAX_LENGTH))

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
        """The values are checked at their first use, as torch's older file format fills them after this."""
        vars(self).update(state, _unchecked=True)
        check_book("book", self.codewords, self.lengths, self.max_length)

    def __copy__(self) -> Self:
        vars(book := object.__new__(type(self))).update(vars(self))
        return book

    def __deepcopy__(self, memo: dict) -> Self:
        vars(book := object.__new__(type(self))).update(copy.deepcopy(vars(self), memo))
        return book

    @property
    def _sound_lengths(self) -> Tensor:
        """What anything that is made from this book starts from."""
        if self._unchecked:
            self.lengths = checked_lengths_op(self.codewords, self.lengths, max_length=self.max_length)
            self._unchecked = False
        return self.lengths

    @classmethod
    def _of(cls, codewords: Tensor, lengths: Tensor, max_length: int) -> Self:
        book = object.__new__(cls)
        book.codewords, book.lengths, book.max_length = codewords, lengths, max_length
        return book


register_result(
    Codebook, "bitwarp.vlc.Codebook", ["codewords", "_sound_lengths"], ["max_length"], Codebook._of
)


def histogram_into(out: Tensor, symbols: Tensor) -> Tensor:
    """Count the symbols into `out`, int64 with one entry per symbol, with no sync.

    With `codebook_into`, this is `Codebook.from_data`. Returns a `Status` tensor: `BAD_DATA` for a symbol out
    of range.
    """
    check_tensor("symbols", symbols, INTEGERS, ndim=1)
    check_buffer("out", out, torch.int64, symbols.device)
    return histogram_op.into(symbols, out)


def codebook_into(out: Codebook, counts: Tensor) -> Tensor:
    """`Codebook.from_counts` with no sync, into a book from `Codebook.empty`.

    Returns a `Status` tensor: `BAD_DATA` for a count out of range, or too many symbols for `out.max_length`.
    """
    check_type("out", out, Codebook)
    check_book("out", out.codewords, out.lengths, out.max_length)
    check_tensor("counts", counts, INTEGERS, ndim=1)
    check_buffer("out.codewords", out.codewords, torch.int64, counts.device, counts.shape)
    if out._unchecked:
        out._unchecked = False  # whatever was loaded is overwritten
    return codebook_op.into(counts, out.codewords, out.lengths, max_length=out.max_length)

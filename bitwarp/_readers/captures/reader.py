"""A capture's frames, a window of the file at a time."""

from bitwarp._readers.captures import pcap, pcapng
from bitwarp._readers.captures.chain import Chain
from bitwarp._readers.captures.records import Format, Frames, UnknownVersionError, UnreadableError
from bitwarp._readers.captures.source import Source
from bitwarp.ops.threads import Workers

# A window has enough records to repay the cost of NumPy's calls, and few enough to keep its arrays cached.
_WINDOW_RECORDS = 48_000
_FIRST_WINDOW, _LARGEST_WINDOW = 1 << 20, 30 << 20  # bytes
_SMALLEST_WINDOW = 1 << 16  # that is taken from a source, to spare it a copy


class Reader:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._format: Format
        self._window, self._unused = _FIRST_WINDOW, 0
        self.has_ended = False
        self.is_cut_off = False
        self.damage: UnreadableError | None = None
        self.next_size = 0
        """The next record has at least this many bytes."""

        start = source.peek(pcap.FILE_HEADER, pcap.FILE_HEADER, Workers(0)).tobytes()
        if start[:4] == pcapng.SECTION_MAGIC and start[8:12] in pcapng.BYTE_ORDERS:
            self._format = pcapng.Pcapng()
        elif start[:4] not in pcap.MAGICS:
            raise ValueError(
                f"{source.name} is not a pcap or pcapng capture: it doesn't start as either does"
            )
        elif len(start) < pcap.FILE_HEADER:
            self._end(None, is_cut_off=True)
        else:
            self._format = pcap.Pcap(start)
            source.advance(pcap.FILE_HEADER)

    def read(self, most_bytes: int, workers: Workers) -> tuple[Frames, int]:
        """The frames of some whole records within so many bytes, and the size of those records.

        A larger record comes alone, after some calls that give nothing. The window only doubles with each, so
        a record that claims more than the file holds takes little memory.
        """
        needed = min(self.next_size, 2 * self._unused + _FIRST_WINDOW)
        most = max(min(most_bytes, self._window), needed)
        least = max(min(most, _SMALLEST_WINDOW), needed)
        buffer = self._source.peek(least, most, workers)
        self._source.read_ahead(self._window, workers)
        chain = Chain(buffer, self._format)
        frames, fault = self._format.frames(buffer, chain.starts)
        self._source.advance(chain.end)
        self._unused, self.next_size = len(buffer) - chain.end, chain.next_size
        if len(chain.starts):
            self._window = min(_WINDOW_RECORDS * chain.end // len(chain.starts), _LARGEST_WINDOW)
        if fault or chain.fault:
            self._end(fault or chain.fault, is_cut_off=False)
        elif len(buffer) < least:
            self._end(None, is_cut_off=self._unused > 0)
        return frames, chain.end

    def _end(self, fault: UnreadableError | None, is_cut_off: bool) -> None:
        if isinstance(fault, UnknownVersionError):
            raise ValueError(f"{self._source.name} {fault}")
        if fault or is_cut_off:
            self._source.vouch("cut off" if is_cut_off else "damaged")
        self.has_ended, self.is_cut_off, self.damage = True, is_cut_off, fault

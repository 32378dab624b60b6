"""WAV: how its samples are stored.

libsndfile shortens a cut file without a word, reads nothing from one whose size was left at 0, and knows one
data chunk. So the chunks are walked here, and it gets only the codecs that work on blocks of samples.
"""

import re
import struct
import tempfile
from typing import BinaryIO

from bitwarp._readers.recordings.file import File
from bitwarp._readers.recordings.numbers import A_LAW, MU_LAW, Number
from bitwarp._readers.recordings.plain import Layout, Plain, Run
from bitwarp._readers.recordings.riff import Chunks
from bitwarp._readers.recordings.source import Source, cut_within_a_sample
from bitwarp._readers.recordings.spare_bits import WithSpareBits
from bitwarp.ops.extras import require

_PCM, _FLOAT, _EXTENSIBLE = 1, 3, 0xFFFE
_MS_ADPCM, _IMA_ADPCM, _GSM, _NMS_ADPCM, _G721 = 2, 0x11, 0x31, 0x38, 0x40
_COMPANDED = {6: A_LAW, 7: MU_LAW}
_EXTENSIBLE_BYTES = 40
_MOST_CODED_BYTES = 0xFFFE0000  # what 32 bits hold, less room for a header
_COPY_BYTES = 1 << 20
_AUXI_FREQUENCY = slice(32, 36)  # after the times of the start and the end
_XML_FREQUENCY = re.compile(rb"""RadioCenterFreq\s*=\s*["'](\d{1,15}(?:\.\d*)?)["']""")


def open_wav(file: File) -> Source:
    chunks = Chunks(file)
    encoding, number, channels, rate, bits = _read_format(chunks.format, chunks.order)
    held, rest = chunks.data[-1].size, 0
    if number is None:
        source = _open_coded(file, chunks)
        source.length = min(source.length, _coded_length(chunks, encoding, channels))
    else:
        layout = Layout(number, channels, 1)
        block = layout.frame_bytes
        if any(each.size % block for each in chunks.data[:-1]):
            raise ValueError("it is damaged: a data chunk ends within a sample, and another follows it")
        runs, rest = [Run(each.offset, each.size // block) for each in chunks.data], held % block
        if number.kind == "i" and bits < 8 * number.size:
            source = WithSpareBits(file, layout, runs, float(rate) or None, bits)
        else:
            source = Plain(file, layout, runs, float(rate) or None)

    frequencies = {_tuned_to(body, chunks.order) for body in chunks.auxi} - {None}
    if len(frequencies) > 1:
        raise ValueError("its center frequency changes midway, with a second auxi chunk")
    source.frequency = next(iter(frequencies), None)
    source.channels_are_iq = channels == 2 and source.frequency is not None

    is_padding = rest == 1 and held % 2 == 0
    if held < chunks.claimed:
        source.warnings.append(
            f"it is cut off after {source.length:,} samples: "
            f"its header claims {chunks.claimed:,} bytes of them, and it has {held:,}"
        )
    elif held > chunks.claimed:
        source.warnings.append(
            f"its header is out of date: the {held - chunks.claimed:,} bytes after those that it claims "
            "are no chunk or tag, and were read as samples"
        )
    elif chunks.is_cut_between_chunks:
        source.warnings.append(f"it is cut off after {source.length:,} samples, between two data chunks")
    elif chunks.stray_bytes:
        source.warnings.append(
            f"its last {chunks.stray_bytes:,} bytes are no chunk or tag, and were left out"
        )
    elif rest and not is_padding:
        source.warnings.append(cut_within_a_sample(source.length))
    return source


def _read_format(body: bytes, order: str) -> tuple[int, Number | None, int, int, int]:
    """The type of the samples is None if a codec has encoded them."""
    encoding, channels, rate, _, block_bytes, bits = struct.unpack_from(f"{order}2H2I2H", body)
    if encoding == _EXTENSIBLE and len(body) >= _EXTENSIBLE_BYTES:
        # It fills half of a GUID's first field. In RIFX, sox and libsndfile differ on which half.
        encoding = max(struct.unpack_from(f"{order}2H", body, 24))
    if channels == 0:
        raise ValueError("it is damaged: its header gives 0 channels")
    number = _COMPANDED.get(encoding)
    if encoding == _FLOAT:
        if bits not in (32, 64):
            raise ValueError(f"its float samples must have 32 or 64 bits, got {bits}")
        number = Number("f", bits // 8, order)
    elif encoding == _PCM:
        if not 1 <= bits <= 64:
            raise ValueError(f"its integer samples must have 1 to 64 bits, got {bits}")
        # A sample may have more bytes than its bits need. A block size that can't be right is passed over.
        width = -(-bits // 8)
        if block_bytes in range(width * channels, 8 * channels + 1, channels):
            width = block_bytes // channels
        number = Number("u" if width == 1 else "i", width, order)
    return encoding, number, channels, rate, bits


def _tuned_to(auxi: bytes, order: str) -> float | None:
    """The chunk is SpectraVue's record, or SDR Console's XML, in UTF-16 or UTF-8. 0 Hz means unknown."""
    text = auxi.replace(b"\0", b"").lstrip(b"\xff\xfe\xef\xbb\xbf")
    if text.startswith((b"<?xml", b"<SDR")):
        found = _XML_FREQUENCY.search(text)
        return (float(found[1]) or None) if found else None
    if len(auxi) < _AUXI_FREQUENCY.stop:
        return None
    return float(struct.unpack(f"{order}I", auxi[_AUXI_FREQUENCY])[0]) or None


def _open_coded(file: File, chunks: Chunks) -> Source:
    require("soundfile", "audio", f"{file.path}: a WAV file with a codec")
    from bitwarp._readers.recordings.decoded import Decoded  # it needs the extra

    (offset, held), *others = chunks.data
    (stated,) = struct.unpack(f"{chunks.order}I", file.read(offset - 4, 4))
    if not others and min(stated, file.size - offset) == held and file.head.startswith(b"RIF"):
        return Decoded(file, file.stream, "WAV")
    copy = file.cleanup.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    _write_tidy(copy, file, chunks)
    return Decoded(file, copy, "WAV")


def _coded_length(chunks: Chunks, encoding: int, channels: int) -> int:
    """The samples that the bytes hold. libsndfile fills up a part of a block, even a pad byte."""
    size = sum(each.size for each in chunks.data)
    block = struct.unpack_from(f"{chunks.order}H", chunks.format, 12)[0] or 1
    blocks, rest = divmod(size, block)

    def in_ima_block(count: int) -> int:
        """Each channel has 4 bytes with the first sample, and then 4 for every 8 more."""
        return max(count // (4 * channels) * 8 - 7, 0)

    lengths = {
        _MS_ADPCM: blocks * (2 * block // channels - 12),  # each channel has 7 bytes with its first 2 samples
        _IMA_ADPCM: blocks * in_ima_block(block) + in_ima_block(rest),
        _GSM: blocks * 320,
        _NMS_ADPCM: blocks * 160,
        _G721: 2 * size,
    }
    if encoding not in lengths:
        raise ValueError(f"its codec, {encoding:#x}, is none of ADPCM, GSM and G.721")
    return lengths[encoding]


def _write_tidy(out: BinaryIO, file: File, chunks: Chunks) -> None:
    """The same samples in one data chunk of the true size, which is all that libsndfile reads."""
    if (total := sum(each.size for each in chunks.data)) > _MOST_CODED_BYTES:
        raise ValueError(f"a codec's samples must take less than 4 GiB, got {total:,} bytes")
    head, format = struct.Struct(f"{chunks.order}4sI").pack, chunks.format + bytes(len(chunks.format) % 2)
    header = b"WAVE" + head(b"fmt ", len(format)) + format + head(b"data", total)
    out.write(head(b"RIFF" if chunks.order == "<" else b"RIFX", len(header) + total) + header)
    for offset, size in chunks.data:
        for at in range(0, size, _COPY_BYTES):
            out.write(file.read(offset + at, min(_COPY_BYTES, size - at)))
    out.seek(0)

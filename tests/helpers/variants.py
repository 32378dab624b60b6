"""Public calls that between them reach every compiled variant of the kernels. Their results don't matter.

`every_kernel` is a short list. `EVERY_VARIANT` has each family's whole one: every dtype, and every choice
that the host makes among kernels, constants and alignments. Where there is no end to the constants, as with
fields and polynomials, it has one for each branch that they decide.
"""

import contextlib
import itertools
from unittest import mock

import torch
import triton

import jobs
from bitwarp import bucket, clmad, gf2, rabin, sfft, vlc
from bitwarp._checks import INTEGERS
from bitwarp.bucket.sorting import _KEY_DTYPES
from bitwarp.ops.clmad.verdicts import assembler
from bitwarp.ops.launch import Launch
from bitwarp.ops.nn import linear, packing, products
from bitwarp.ops.nn.tuning import BATCHINGS, TILINGS, Cut
from bitwarp.ops.sfft import largest, noisy, survey
from bitwarp.ops.sfft import tuning as _sfft_tuning
from bitwarp.ops.sfft.transform import float_of
from bitwarp.triton_kernels import carryless
from support import misaligned, strided

PATHS = contextlib.nullcontext, clmad.disabled
VIEWS = torch.clone, misaligned


def zeros(*shape, dtype=torch.uint8):
    return torch.zeros(shape, dtype=dtype)


def elements(field, *shape):
    zero = field.tensor(0)
    return zero.new_zeros((*shape, *zero.shape))


def partition(ids, *payloads, num_buckets=9):
    order, offsets = zeros(len(ids), dtype=torch.int64), zeros(num_buckets + 1, dtype=torch.int64)
    out = bucket.Partitioned(order, tuple(map(torch.empty_like, payloads)), offsets)
    bucket.partition_into(out, ids, *payloads)


def route(ids, num_buckets=9, block=1):
    bucket.route_into(bucket.Routed.empty(ids.shape, num_buckets, block=block), ids, block=block)


def fingerprints(data, offsets, **options):
    out = rabin.Fingerprints(*zeros(3, len(offsets), dtype=torch.int64))
    rabin.fingerprints_into(out, data, offsets, **options)


def chunk(data, **options):
    rabin.chunk_into(zeros(9, dtype=torch.int64), torch.tensor(0), data, **options)


def link(data, offsets):
    wire, wire_offsets = torch.empty_like(data), offsets.long() + 0
    rabin.Encoder(99, "cpu").encode_into(wire, wire_offsets, data, offsets)
    for out in wire, zeros(3 << 20):
        rabin.Decoder(99, "cpu").decode_into(out, wire_offsets, data, offsets)


def files(data, offsets):
    chunk(data, offsets=offsets)
    rabin.xet_chunks_into(zeros(9, dtype=torch.int64), torch.tensor(0), data)
    rabin.digests_into(digests := zeros(len(offsets) - 1, 32), zeros(3 << 20), offsets)
    jobs.number(digests)


def code(symbols, book, bits=8):
    """As if the symbols took this many bits each."""
    encoded = vlc.Encoded.empty(len(symbols), len(symbols) * bits // 8, dtype=symbols.dtype)
    vlc.encode_into(encoded, symbols, book)
    vlc.decode_into(symbols, encoded, book)


def index(stream, book):
    with contextlib.suppress(ValueError):  # no kernel runs, so the status is arbitrary
        vlc.Encoded.from_stream(stream, book, len(stream))
    vlc.index_into(vlc.Encoded.empty(len(stream), len(stream)), book)


def compress(tensor, bits=8):
    """As if the coded byte of each element took this many bits."""
    blob = zeros(vlc.compress_bound(tensor) - tensor.numel() * (8 - bits) // 8)
    vlc.compress_into(blob, tensor)
    vlc.decompress_into(tensor, blob)


def differences_and_rows(tensor):
    blob = zeros(vlc.compress_bound(tensor))
    for base in None, tensor.clone():
        vlc.compress(tensor, base=base)
        vlc.decompress_into(tensor, blob, base=base)
        vlc.decompress_into(tensor[:2], blob, base=base, rows=[0, 1])


def guessed(symbols, book, *tensors):
    """As if they were large."""
    with (
        mock.patch("bitwarp.ops.vlc.packing.GUESSED_FROM", 1),
        mock.patch("bitwarp.ops.vlc.encode.SAMPLED_FROM", 1),
        mock.patch("bitwarp.ops.vlc.encode.SAMPLED_TILES", 1),
        mock.patch("bitwarp.ops.mailbox.Mailbox.read", return_value=([99], [0])),
        mock.patch("bitwarp.ops.mailbox.Mailbox.read_with", return_value=([99], [0])),
    ):
        vlc.encode(symbols, book)
        for tensor in tensors:
            vlc.compress(tensor)
            vlc.compress(tensor, base=tensor.clone())


def divide(field):
    """As if there were many."""
    a = elements(field, 1024)
    with (
        mock.patch("bitwarp.ops.gf2.power.DIVIDING_PROGRAMS", 1),
        mock.patch("bitwarp.ops.gf2.power.all_multiprocessors", return_value=1),
        mock.patch("bitwarp.ops.plans._plans", {}),
    ):
        field.inv(a)
        field.div(a, strided(a))


def short_stripes(k, size):
    gf2.ReedSolomon(k, 1).encode(zeros(2048, k, size))
    gf2.ReedSolomon(k, 1).verify(zeros(2048, k + 1, size))


def own_losses(m, size):
    gf2.ReedSolomon(1, m).decode_into(zeros(128, 1, size), zeros(128, m + 1, size), zeros(128, m + 1))


def solve(field, size):
    """As if on a GPU with room for a team."""
    a = elements(field, size, size)
    with mock.patch("bitwarp.ops.gf2.linear.multiprocessors", return_value=99):
        field.solve_into(torch.empty_like(a), a, a)
        field.rank(a)


def in_noise(x, count):
    """The kernels of the path for noisy signals, which values that they never wrote would send elsewhere."""
    survey.Survey(x.dtype)._strengths(x, 2, 4096, 0)
    if x.dtype in (torch.float32, torch.complex64):
        noisy.Measure(x.dtype)(x, zeros(99, dtype=torch.int64))
    with mock.patch.object(torch.Tensor, "__getitem__", lambda indices, places: places):
        noisy.NoisyTones(x.dtype)._measure(x, 1, survey.Bands(list(range(count)), 20, 0, 1))


def checked_and_grouped(x):
    """The kernels that only long signals get."""
    with mock.patch.object(_sfft_tuning, "sparse_is_faster", return_value=True):
        sfft.fft(x, 3)
        sfft.tones(x, 3)
    bins = x.to(float_of(x.dtype).to_complex())
    for group in 8, 64, 512:
        with mock.patch.object(_sfft_tuning, "group_size", lambda *_, group=group, **__: group):
            largest.Largest(bins.dtype)(bins.repeat(20), 2)
    for k in (100, 200, 500, 1000) if x.dtype == torch.complex64 else (300,) * (x.dtype == torch.float32):
        sfft.fft(x.repeat(300, 1), k, "dense")


def every_kernel():
    data, rows = zeros(1000), torch.arange(1000)
    bucket.sort(rows.int(), rows.int(), data, zeros(1000, 3))
    partition(rows, num_buckets=9999)
    bucket.sort(zeros(1 << 24))
    bucket.sort(zeros(1 << 17), zeros(1 << 17, 3))
    route(rows)
    route(rows, 9999)
    bucket.assign(rows)
    bucket.assign(rows.double(), num_buckets=9999)
    bucket.combine(rows.bfloat16()[None], rows[None])
    bucket.assign(zeros(1 << 23)[::2])

    fingerprints(data, rows)
    link(data, rows)
    files(data, rows)
    rabin.duplicates_into(rows[1:].clone(), data, rows)
    with clmad.disabled():
        chunk(data, poly=0x11B, window=45, mask_bits=0)

    Launch(carryless.try_clmad, num_warps=1, ptxas=assembler(rows.device))(1, rows)
    small, large = gf2.Field(18), gf2.Field(163)
    for field in small, large:
        sliced = field.bitslice(field.tensor([1]))
        field.unbitslice(field.mul(sliced, field.square(sliced)))
    gf2.clmul(sliced, sliced)
    long = gf2.Field(283)
    long.unbitslice(long.bitslice(long.inv(long.tensor([1]))))
    gf2.clmul(rows, rows)
    gf2.Field(8).matmul(data[:2], data.expand(2, -1))
    gf2.Field(1).matmul(zeros(512, 512), zeros(512, 512))
    gf2.Field(8).matmul(zeros(512, 32, 32), zeros(32, 32))
    divide(gf2.Field(8))
    divide(small)
    short_stripes(1, 1)
    own_losses(1, 1)
    gf2.Field(8).square(data)
    gf2.Field(8).sum(data)
    gf2.ghash(data[:16], data[:32])
    gf2.ReedSolomon(1, 1).encode(data[None])
    gf2.ReedSolomon(1, 1).verify(data.expand(2, -1))
    gf2.ReedSolomon(1, 1, "cauchy").decode_into(
        zeros(1, 1, 9), zeros(1, 2, 9), zeros(1, 2, dtype=torch.int64)
    )
    small.fft(elements(small, 4))
    small.pow(elements(small, 1000), rows)
    solve(gf2.Field(8), 200)
    gf2.Field(8).rank(zeros(1100, 64))
    solve(gf2.Field(8), 4)
    solve(gf2.Field(33), 200)
    with clmad.disabled():
        large.inv(large.tensor([1]))

    code(data, vlc.Codebook.from_data(data))
    code(rows, vlc.Codebook([0], [32]))
    code(data, vlc.Codebook([0], [32]))
    index(data, vlc.Codebook([0], [32]))
    vlc.histogram_into(rows.clone(), data)
    vlc.histogram_into(rows[:256].clone(), data)
    vlc.codebook_into(vlc.Codebook.empty(1000), rows)
    compress(data)
    compress(rows.double())
    differences_and_rows(rows.bfloat16())
    guessed(zeros(1 << 16), vlc.Codebook([0], [11]), rows.bfloat16())

    _nn([TILINGS[1, 16], TILINGS[4, 16], TILINGS[8, 8]], [BATCHINGS[256, True]])

    overrides = {"bins": 1 << 17, "location_loops": 2, "taps": 2, "prefilter": 10}
    sfft.Plan(1000, 3, torch.float64, "cpu", **overrides)(rows.double())
    for x in rows.cfloat(), rows.double():
        sfft.fft(x, 3, "dense")
    sfft.fft(rows.cfloat(), 99, "dense")
    sfft.tones(rows.cfloat(), 3, method="sparse")
    sfft.tones(rows.float(), 3, method="dense")
    in_noise(zeros(1 << 16, dtype=torch.complex64), 3)
    sfft.fft(zeros(20_000, dtype=torch.complex64), 3, "dense")
    checked_and_grouped(rows.float())


def _bucket():
    few, many, most = 1000, 1 << 19, 1 << 22
    for dtype in torch.uint8, torch.int16, torch.int32:
        bucket.assign(zeros(2 * most, dtype=dtype)[::2])
    for dtype in _KEY_DTYPES:
        for view in VIEWS:
            bucket.assign(view(zeros(few, dtype=dtype)))
        for bounds in [{}, *([] if dtype.is_floating_point else [{"hi": 1 << 40}])]:
            bucket.assign(zeros(few, dtype=dtype), **bounds)
            for rows, buckets in (few, 9), (few, 9999), (many, 9), (many, 512), (most, 9), (most, 512):
                bucket.sort(zeros(rows, dtype=dtype), num_buckets=buckets, **bounds)
        if dtype in INTEGERS:
            for rows, buckets in (few, 9), (few, 9999), (many, 9), (most, 9):
                partition(zeros(rows, dtype=dtype), num_buckets=buckets)
                route(zeros(rows, dtype=dtype), buckets)
    floats, slots = [each for each in _KEY_DTYPES if each.is_floating_point], zeros(3, 2, dtype=torch.int64)
    for dtype, width, choices in itertools.product(floats, [5, 8], [1, 2]):
        for weights in None, slots[:, :choices].float():
            bucket.combine(zeros(3, width, dtype=dtype), slots[:, :choices], weights)
    bucket.combine(zeros(6, 2048, dtype=torch.half)[:, ::2], slots)
    for dtype, buckets in itertools.product([torch.int32, torch.int64], [9, 512]):
        bucket.sort(zeros(4 * most, dtype=dtype), num_buckets=buckets)
    for size, buckets in (3, 9), (12, 512), (16, 512), (32, 9999):
        bucket.sort(zeros(most, dtype=torch.int32), zeros(most, size), num_buckets=buckets)
    for rows in few, many:
        bucket.route(zeros(rows, dtype=torch.int64), 9)
    for view, rows in itertools.product(VIEWS, [few, 1 << 17, many, most]):
        keys, *payloads = (
            view(zeros(rows, dtype=d)) for d in (torch.int32, torch.uint8, torch.half, torch.long)
        )
        bucket.sort(keys, *payloads[:2], keys)
        bucket.sort(keys, *payloads, keys)
        partition(keys, *payloads)


def _rabin():
    data, offsets = zeros(1000), torch.arange(9)
    for view in VIEWS:
        fingerprints(data, view(offsets))
        rabin.duplicates_into(view(offsets[1:]), view(data), view(offsets))
        link(view(data), view(offsets))
        files(view(data), view(offsets))
    for path in PATHS:
        with path():
            link(data, offsets)
            for options in {"window": 1, "poly": 0x11B}, {"window": 45, "mask_bits": 25}, {"window": 256}:
                fingerprints(data, offsets, **options)
            chunk(data)
            rabin.chunk(data)
            chunk(data, mask_bits=40)


def _gf2_packed():
    """Fields of each element size, with and without spare bits, and each pair of steps in `strided`."""
    for n in 5, 16, 32, 64, 128, 163, 2048:
        field, paths = gf2.Field(n), PATHS[: 2 if n > 16 else 1]
        matrix, one = elements(field, 32, 32), elements(field)
        pairs = [(matrix, other) for other in (matrix, misaligned(matrix), matrix[0], strided(matrix), one)]
        pairs.append((one, matrix))
        for path, (a, b) in itertools.product(paths, pairs):
            with path():
                for op in field.add, field.mul, field.div, lambda a, b, n=n: gf2.clmul(a, b, n):
                    op(a, b)
                field.square(a)
                field.dot(a, b, 0)
                field.evaluate(a.expand_as(matrix).transpose(0, 1), b.expand_as(matrix)[0])
                field.sum(a.expand_as(matrix), 0)
        for columns in (512, 513) if n <= 16 else ():
            field.matmul(matrix, elements(field, 32, columns))
        if n <= 16:
            field.matmul(matrix.expand(512, -1, -1), matrix)
    gf2.Field(8).mul(zeros(2, 1, 2, 1, 2), zeros(2, 1, 2, 1))
    for path in PATHS:
        with path():
            gf2.ghash(zeros(16), zeros(99), zeros(99))
            gf2.polyval(zeros(16), zeros(99), zeros(99))


def _gf2_fft():
    """Its tile and Triton's own share can fill all 48 KiB, and that share depends on the element's size."""
    for n, path in itertools.product([5, 16, 32, 64, 128, 163, 256, 512, 1024, 2048], PATHS):
        field = gf2.Field(n)
        with path():
            field.extend(elements(field, 4), 2)
            field.fft(elements(field, 4, 3), 0)


def _gf2_jobs():
    for n in 1, 16:
        solve(gf2.Field(n), 80)
        solve(gf2.Field(n), 1100)
    with mock.patch("bitwarp.ops.gf2.linear.multiprocessors", return_value=99):
        gf2.Field(5).rank(zeros(4000, 40))  # too long for panels
    for size in 16, 17:
        gf2.ReedSolomon(1, 1).encode(zeros(1, size))
        gf2.ReedSolomon(1, 1).verify(zeros(2, size))
    for k, size in itertools.product([1, 99], [1, 4]):
        short_stripes(k, size)
    for m, size in itertools.product([1, 3], [1, 12]):
        own_losses(m, size)
    divide(gf2.Field(16))
    for m, dtype in (1, torch.uint8), (255, torch.int64):
        gf2.ReedSolomon(1, m).decode_into(zeros(1, 1, 9), zeros(1, 2, 9), zeros(1, 2, dtype=dtype))
    for n, path in itertools.product([5, 32, 64, 128, 163, 2048], PATHS):
        field = gf2.Field(n)
        with path():
            field.pow(elements(field, 3), torch.arange(3))
            if n < 2048 or path is PATHS[0]:
                divide(field)
            for size in (4, 40, 200) if n in (5, 128) else (200,):
                solve(field, size)


def _gf2_bitsliced():
    for n in 1, 8, 16, 32, 64, 65, 128, 256, 2048:
        field = gf2.Field(n)
        sliced = field.bitslice(elements(field, 9))
        with clmad.disabled():
            field.unbitslice(field.mul(sliced, field.square(sliced)))
            gf2.clmul(sliced, sliced)


def _vlc():
    for dtype, view in itertools.product(INTEGERS, VIEWS):
        symbols = view(zeros(1000, dtype=dtype))
        vlc.histogram_into(view(zeros(16, dtype=torch.int64)), symbols)
        code(symbols, vlc.Codebook([0], [32]))
    code(zeros(1000), vlc.Codebook([0], [15]))
    for longest in 11, 15, 32:
        index(zeros(9999), vlc.Codebook([0], [longest]))
    vlc.encode(zeros(1000), vlc.Codebook.from_counts([1, 2]))
    vlc.compress(zeros(9))
    for tensor in zeros(9), zeros(*[1] * 20):
        compress(tensor)
    for view in VIEWS:
        for bits in range(1, 12):
            code(view(zeros(1 << 16)), vlc.Codebook([0], [11]), bits)
    for dtype in torch.uint8, torch.half, torch.float, torch.double:
        compress(zeros(1 << 16, dtype=dtype))
        differences_and_rows(zeros(1 << 16, dtype=dtype))
        guessed(zeros(1 << 16), vlc.Codebook([0], [11]), zeros(1 << 16, dtype=dtype))


def _sfft():
    for dtype in torch.complex64, torch.complex128, torch.float32, torch.float64, torch.int16, torch.bool:
        x = zeros(1000, dtype=dtype)
        for method in "sparse", "dense":
            sfft.fft(x, 3, method)
            sfft.tones(strided(x), 3, method=method)
        sfft.Plan(1000, 3, dtype, "cpu", bins=1 << 17)(misaligned(x))
        sfft.tones(x, 99, method="dense")
        sfft.fft(x, 99, "dense")
        sfft.fft(zeros(20_000, dtype=dtype), 3, "dense")
        sfft.tones(zeros(256, 3000, dtype=dtype), 3, method="dense")
        checked_and_grouped(x)
        for view, count in (x, 3), (strided(x), 20):
            in_noise(view, count)
    for n, k in itertools.product([16, 500, 2000, 4000, 8000, 16_000], [3, 9]):
        sfft.fft(zeros(2, n, dtype=torch.complex128), k)
    overrides = {"location_loops": 16, "estimation_loops": 16, "votes": 9, "taps": 32, "prefilter": 10}
    sfft.Plan(1000, 3, torch.complex128, "cpu", **overrides)(zeros(1000, dtype=torch.complex128))


def _nn(tilings=None, batchings=None):
    weight, packed = zeros(64, 128, dtype=torch.bfloat16), zeros(packing.packed_size(64, 128))
    packing.pack_op(weight)
    packing.unpack_op(packed, 64, 128)
    for tiling, bias in itertools.product(tilings or TILINGS.values(), [None, weight[0, :64]]):
        with mock.patch.object(linear, "choose_tiling", return_value=tiling):
            linear.linear_op(weight, packed, bias, 64)
    offsets, tilings = torch.tensor([0, 64]), tilings or TILINGS.values()
    packing.rows_op(packed, offsets, 64, 128)
    for tiling in [each for each in tilings if not each.arranged]:
        products.TiledProduct(weight)(tiling, weight, packed, None, 64, offsets)
    if triton.runtime.driver.active.get_current_target().arch == 90:
        for batching, runs in itertools.product(batchings or BATCHINGS.values(), [None, offsets]):
            products.BatchedProduct(weight)(Cut(batching, 3, 2), weight, packed, None, 64, runs)


EVERY_VARIANT = {
    each.__name__[1:]: each
    for each in (_bucket, _rabin, _gf2_packed, _gf2_fft, _gf2_jobs, _gf2_bitsliced, _vlc, _sfft, _nn)
}

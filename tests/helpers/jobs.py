"""Small programs that between them call every op."""

import dataclasses

import torch

import job_inputs
from bitwarp import bucket, gf2, rabin, sfft, vlc
from bitwarp.ops.bucket.combine import spread_op
from bitwarp.ops.nn.experts import experts_op
from bitwarp.ops.nn.linear import linear_op, transposed_op
from bitwarp.ops.nn.packing import pack_op, rows_op, unpack_op
from bitwarp.ops.rabin.index import add_into_op, find_op
from bitwarp.ops.rabin.xet import xet_root_op

BYTE_FIELD, FIELD, WIDE_FIELD = gf2.Field(8), gf2.Field(13), gf2.Field(70)
KEY = bytes(range(32))


def sort(keys, payload):
    result = bucket.sort(keys, payload, num_buckets=9, hi=200)
    return result.keys, *result.payloads, result.offsets


def sort_in_two_passes(keys, payload):
    result = bucket.sort(payload, keys, num_buckets=3000)
    return result.keys, *result.payloads, result.offsets


def partition(keys, payload):
    ids, counts = bucket.assign(keys, num_buckets=9)
    result = bucket.partition(ids, payload, num_buckets=9)
    return counts, result.order, *result.payloads, result.offsets


def partition_into(keys, payload):
    ids, counts = bucket.assign(keys, num_buckets=9)
    out = bucket.Partitioned(
        counts.new_zeros(ids.shape), (payload.new_zeros(payload.shape),), counts.new_zeros(10)
    )
    return bucket.partition_into(out, ids, payload), out.order, *out.payloads, out.offsets


def route(keys, payload):
    ids = keys.unsqueeze(1) % 10 - 1
    return *bucket.route(ids, 9), *bucket.route(ids, 9, block=4)


def route_into(keys, payload):
    ids = keys.unsqueeze(1) % 10 - 1
    out = bucket.Routed.empty(ids.shape, 9, block=4, device=ids.device)
    return bucket.route_into(out, ids, block=4), *out


def combine(keys, payload):
    """Its weights are powers of two, and its rows small integers."""
    ids, x = keys.unsqueeze(1).expand(-1, 2) % 10 - 1, (keys % 7).float().unsqueeze(1).expand(-1, 3)
    bucket.route_into(out := bucket.Routed.empty(ids.shape, 9, device=ids.device), ids)
    return (
        bucket.combine(
            spread_op(x, out.order, out.slots), out.slots, payload.sign().unsqueeze(1).expand(-1, 2) * 2
        ),
    )


def fingerprints(data, offsets):
    return tuple(rabin.fingerprints(data, offsets, mask_bits=2))


def fingerprints_into(data, offsets):
    out = rabin.Fingerprints(*(offsets.new_zeros(data.shape) for _ in range(2)), torch.zeros_like(offsets))
    return rabin.fingerprints_into(out, data, offsets, mask_bits=2), *out


def chunk(data, offsets):
    return rabin.chunk(data, window=4, mask_bits=3, min_size=9), rabin.duplicates(data, offsets)


def chunk_into(data, offsets):
    ends = offsets.new_zeros(data.shape[0] // 9 + 1)
    count = offsets.new_zeros(())
    firsts = offsets.new_zeros(2)
    status = rabin.chunk_into(ends, count, data, window=4, mask_bits=3, min_size=9)
    return status | rabin.duplicates_into(firsts, data, offsets), ends, count, firsts


def chunk_many(data, offsets):
    ends = rabin.chunk(data, window=4, mask_bits=3, min_size=9, offsets=offsets)
    return ends, rabin.digests(data, offsets, KEY)


def chunk_many_into(data, offsets):
    ends, count, digests = (
        offsets.new_zeros(data.shape[0] // 8192 + 2),
        offsets.new_zeros(()),
        data.new_zeros(2, 32),
    )
    status = rabin.xet_chunks_into(ends, count, data, offsets=offsets)
    return status | rabin.digests_into(digests, data, offsets), ends, count, digests


def number(digests):
    """The ops behind an index, whose room compiled code can't change, and behind `xet_hash`."""
    rows = digests.shape[0]
    keys, table = digests.new_zeros(digests.shape), digests.new_zeros(2 * rows + 2, dtype=torch.int64)
    numbers = table.new_zeros(rows)
    status = add_into_op(digests, numbers, keys, table, table.new_zeros(()))
    root = xet_root_op(digests[:3], torch.arange(digests[:3].shape[0] + 1, device=keys.device))
    return status, numbers, find_op(digests.flip(0), keys, table), root


def link(data, offsets):
    encoder, decoder = rabin.Encoder(150, data.device), rabin.Decoder(150, data.device)
    first, second = encoder.encode(data, offsets), encoder.encode(data, offsets)
    return *first, *second, *decoder.decode(*first), *decoder.decode(*second)


def link_into(data, offsets):
    encoder, decoder = rabin.Encoder(150, data.device), rabin.Decoder(150, data.device)
    wire, out = data.new_zeros(data.shape[0] + 15), data.new_zeros(data.shape)
    wire_offsets, out_offsets, status = offsets.new_zeros(3), offsets.new_zeros(3), 0
    for _ in range(2):
        status = status | encoder.encode_into(wire, wire_offsets, data, offsets)
        status = status | decoder.decode_into(out, out_offsets, wire, wire_offsets)
    return status, wire, wire_offsets, out, out_offsets


def mul(a, b):
    return FIELD.mul(a, b), FIELD.add(FIELD.square(a), FIELD.pow(b, -5)), FIELD.div(a, b), gf2.clmul(a, b)


def fold(a, b):
    field = WIDE_FIELD
    return field.sum(a), field.dot(a, b, 0), field.matmul(a, b.transpose(0, 1)), field.evaluate(a, b[:, 0])


def erasure_code(matrix, shards):
    sliced = BYTE_FIELD.bitslice(shards)
    return BYTE_FIELD.matmul(matrix, shards), BYTE_FIELD.mul(sliced, sliced).planes


def reed_solomon(matrix, shards):
    code = gf2.ReedSolomon(4, 2)
    parity = code.encode(shards)
    stripes = torch.stack([torch.cat([shards, parity]), torch.cat([shards, ~parity])])
    return parity, code.decode(shards, [5, 0, 2, 1]), code.verify(stripes)


def spare_shards(matrix, shards):
    code = gf2.ReedSolomon(4, 2)
    return (code.decode(torch.cat([code.encode(shards), shards[1:]]), [4, 5, 1, 2, 3]),)


def _own_losses(shards):
    """Two stripes, with one spare shard each."""
    indices = torch.stack([torch.arange(5, device=shards.device), 5 - torch.arange(5, device=shards.device)])
    return torch.cat([shards, gf2.ReedSolomon(4, 2).encode(shards)])[indices], indices


def own_losses(matrix, shards):
    return (gf2.ReedSolomon(4, 2).decode(*_own_losses(shards)),)


def own_losses_into(matrix, shards):
    out = shards.new_zeros(2, *shards.shape)
    return gf2.ReedSolomon(4, 2).decode_into(out, *_own_losses(shards)), out


def transform(a, b):
    rows = torch.stack([a, b])
    return FIELD.fft(rows, 0), FIELD.ifft(rows, 0), FIELD.extend(rows.T, 2), FIELD.pow(a, b % 16)


def solve(a, b):
    return BYTE_FIELD.solve(a, b), BYTE_FIELD.rank(b)


def solve_into(a, b):
    out = b.new_zeros(b.shape)
    return BYTE_FIELD.solve_into(out, a, b), out


def hashes(key, message):
    return gf2.ghash(key, message, message[:20]), gf2.polyval(key, message, state=key)


def mul_bitsliced(a, b):
    x, y = WIDE_FIELD.bitslice(a), WIDE_FIELD.bitslice(b)
    return WIDE_FIELD.unbitslice(WIDE_FIELD.mul(x, y)), gf2.clmul(x, y).planes


def code(symbols):
    book = vlc.Codebook.from_data(symbols)
    encoded = vlc.encode(symbols, book)
    return encoded.stream, vlc.decode(encoded, book)


def code_into(symbols, counts):
    book = vlc.Codebook.empty(256, device=symbols.device)
    encoded = vlc.Encoded.empty(symbols.shape[0], 0, device=symbols.device)
    encoded = dataclasses.replace(encoded, stream=symbols.new_zeros(2 * symbols.shape[0]))
    out, counted = symbols.new_zeros(symbols.shape), counts.new_zeros(256)
    status = vlc.histogram_into(counted, symbols) | vlc.codebook_into(book, counts + counted)
    status = status | vlc.encode_into(encoded, symbols, book)
    return status | vlc.decode_into(out, encoded, book), encoded.stream, out


def index(symbols):
    book = vlc.Codebook.from_data(symbols, max_length=15)
    encoded = vlc.Encoded.from_stream(vlc.encode(symbols, book).stream, book, symbols.shape[0])
    return encoded.tile_starts, encoded.segment_ends, vlc.decode(encoded, book)


def index_into(stream, counts):
    """Any bytes are a stream in a complete code, and hold at least a symbol for each 11 bits."""
    book = vlc.Codebook.empty(256, device=stream.device)
    encoded = vlc.Encoded.empty(stream.shape[0] // 2, 0, device=stream.device)
    encoded = dataclasses.replace(encoded, stream=stream)
    status = vlc.codebook_into(book, counts) | vlc.index_into(encoded, book)
    return status, encoded.tile_starts, encoded.segment_ends


def compress(tensor):
    blobs = vlc.compress({"whole": tensor, "part": tensor[:9]})
    return blobs["whole"], blobs["part"], vlc.decompress(blobs["whole"], out=tensor.new_empty(tensor.shape))


def compress_into(tensor):
    blob, out = tensor.new_zeros(5 * tensor.shape[0] + 500, dtype=torch.uint8), tensor.new_zeros(tensor.shape)
    return (
        vlc.compress_into(blob, tensor) | vlc.decompress_into(out, blob),
        vlc.compressed_size(blob),
        blob,
        out,
    )


def difference(tensor):
    old, rows = tensor.flip(0), torch.arange(2, device=tensor.device) - 1
    blob = vlc.compress(tensor, base=old)
    return blob, vlc.decompress(blob, base=old, rows=rows, out=tensor.new_empty(2))


def difference_into(tensor):
    blobs = [tensor.new_zeros(5 * tensor.shape[0] + 900, dtype=torch.uint8) for _ in range(2)]
    old = [tensor * 2, None]
    outs, rows = [tensor.new_zeros(4)[::2], tensor.new_zeros(2)], torch.arange(2, device=tensor.device) - 1
    status = vlc.compress_into(blobs, [tensor, tensor], base=old)
    return status | vlc.decompress_into(outs, blobs, base=old, rows=rows), *blobs, *outs


def fft(x):
    result = sfft.fft(x, 3, "sparse")
    return result.indices, result.values, result.residual


def between_bins(x):
    found = sfft.tones(x, 2, 48000.0, method="sparse")
    dense = sfft.tones(x.real, 2, method="dense")
    return (
        found.frequencies,
        found.amplitudes,
        found.phases,
        sfft.ifft(x, 3, "dense").residual,
        dense.amplitudes,
    )


def fft_auto(x):
    return sfft.fft(x, 3).indices, sfft.fft(x, 1, "sparse").indices, sfft.tones(x, 1).amplitudes


def wide_code(symbols):
    book = vlc.Codebook.from_data(symbols, alphabet_size=800)
    return vlc.decode(vlc.encode(symbols, book), book), vlc.Codebook.from_counts(book.lengths).codewords


def pack(weight):
    return pack_op(weight)


def linear(x, packed, bias):
    """A layer's own tests are in `nn/test_layer.py`. These are the ops behind it."""
    return linear_op(x, packed, bias, 63), unpack_op(packed, 63, 126)


def other_products(x, packed, bias):
    offsets = torch.arange(2, device=x.device)
    experts = experts_op(x, packed, bias[None], offsets * (x.shape[0] - 1), 63, False)
    return experts, transposed_op(x[:, :63], packed, 126), rows_op(packed, offsets, 63, 126)


INPUTS = {
    sort: job_inputs.rows,
    sort_in_two_passes: job_inputs.rows,
    partition: job_inputs.rows,
    partition_into: job_inputs.rows,
    route: job_inputs.rows,
    route_into: job_inputs.rows,
    combine: job_inputs.rows,
    fingerprints: job_inputs.packets,
    fingerprints_into: job_inputs.packets,
    chunk: job_inputs.packets,
    chunk_into: job_inputs.packets,
    chunk_many: job_inputs.packets,
    chunk_many_into: job_inputs.packets,
    number: job_inputs.repeating_digests,
    link: job_inputs.repeating_packets,
    link_into: job_inputs.repeating_packets,
    mul: job_inputs.elements,
    mul_bitsliced: job_inputs.wide_elements,
    fold: job_inputs.matrices,
    erasure_code: job_inputs.shards,
    reed_solomon: job_inputs.shards,
    spare_shards: job_inputs.shards,
    own_losses: job_inputs.shards,
    own_losses_into: job_inputs.shards,
    transform: job_inputs.elements,
    solve: job_inputs.systems,
    solve_into: job_inputs.systems,
    hashes: job_inputs.keyed_message,
    code: job_inputs.symbols,
    code_into: job_inputs.counted_symbols,
    wide_code: job_inputs.wide_symbols,
    index: job_inputs.symbols,
    index_into: job_inputs.counted_symbols,
    compress: job_inputs.floats,
    compress_into: job_inputs.floats,
    difference: job_inputs.symbols,
    difference_into: job_inputs.symbols,
    fft: job_inputs.tones,
    between_bins: job_inputs.tones,
    fft_auto: job_inputs.tones,
    pack: job_inputs.weights,
    linear: job_inputs.activations,
    other_products: job_inputs.activations,
}
SYNCING = {
    chunk,
    chunk_many,
    link,
    partition,
    route,
    fingerprints,
    code,
    wide_code,
    index,
    compress,
    difference,
    fft_auto,
    pack,
    solve,
    spare_shards,
    own_losses,
}

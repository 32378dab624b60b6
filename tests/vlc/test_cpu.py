"""The compiled codec for CPU tensors: it is the reference, byte for byte and verdict for verdict."""

import ctypes
import mmap
import os
import random
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import version1
from bitwarp import Status, vlc
from bitwarp.ops import cores
from bitwarp.ops.vlc import decompress
from bitwarp.reference.vlc import blob as reference
from bitwarp.reference.vlc import scheme
from blob_kinds import KINDS, assert_identical, check, describe, make, reference_blob
from support import bits, byte_tensor, misaligned, random_bytes, skewed_bytes
from tests.vlc import test_blob, test_damage, test_rows, test_schemes
from tests.vlc.test_damage import SAMPLES, reseal, sample
from tests.vlc.test_schemes import TILE, outside_the_sample

pytestmark = [pytest.mark.usefixtures("compiled"), pytest.mark.xdist_group("numba")]  # one worker compiles

FLOATS = {1: torch.uint8, 2: torch.half, 4: torch.float, 8: torch.double}


@pytest.fixture
def anywhere(compiled):
    return compiled


@pytest.fixture
def fast_device(compiled):
    return compiled


@pytest.fixture
def interpreted():
    return False


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


# What the kernels and the reference promise holds here too. These take the fixtures above.
test_version_1_blobs_open = test_blob.test_version_1_blobs_open_for_good
test_version_2_blobs_open = test_schemes.test_version_2_blobs_open_for_good_and_are_written_alike
test_every_form_of_tile = test_blob.test_every_form_of_tile_whole_and_ragged
test_every_dtype = test_blob.test_every_dtype_keeps_every_bit
test_odd_shapes_and_views = test_blob.test_odd_shapes_and_views
test_empty_tensors = test_blob.test_nothing_but_empty_tensors
test_fibonacci_counts = test_blob.test_fibonacci_counts
test_into_stays_inside = test_blob.test_into_stays_inside_its_buffers
test_out_of_another_kind = test_blob.test_out_of_another_dtype_or_shape
test_rare_values = test_schemes.test_rare_values_cost_no_more_than_in_version_1
test_any_base = test_schemes.test_any_tensor_against_any_base
test_some_bases_missing = test_schemes.test_bases_are_matched_by_name_and_some_may_be_missing
test_a_base_updated_in_place = test_schemes.test_a_base_can_be_brought_up_to_date_in_place
test_a_wrong_base = test_schemes.test_a_wrong_or_missing_base_is_refused_by_name
test_rows_like_indexing = test_rows.test_rows_are_those_that_indexing_gives
test_rows_of_each_version = test_rows.test_rows_with_a_base_of_integers_and_of_version_1
test_rows_of_several_blobs = test_rows.test_the_same_rows_of_several_blobs
test_rows_check_only_their_tiles = test_rows.test_only_the_tiles_that_hold_the_rows_are_checked
test_a_row_out_of_range = test_rows.test_a_row_out_of_range_is_refused_by_name
test_very_many_empty_rows = test_rows.test_a_slice_of_very_many_empty_rows_takes_no_memory
test_into_with_lists = test_rows.test_the_into_forms_take_lists
test_damage_by_a_flip = test_damage.test_any_flipped_bit_is_caught
test_damage_by_a_cut = test_damage.test_any_cut_is_caught
test_damage_is_named = test_damage.test_the_damaged_one_of_many_is_named


def test_the_reference_plays_no_part(monkeypatch):
    monkeypatch.delattr(reference, "compress")
    monkeypatch.delattr(reference, "_read_tiles")
    tensor = torch.arange(5)
    assert_identical(vlc.decompress(vlc.compress(tensor)), tensor)


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_about_each_bound(kind):
    sizes = 1, 15, 16, 17, 127, 129, 2047, 2048, 2049, 16384, 16385, TILE + 1
    tensors, bases = zip(*(make(kind, size) for size in sizes), strict=True)
    check(*tensors, bases=bases)
    if bases[0] is None:
        check(tensors[8], old=True)


@pytest.mark.parametrize("size", [8 * TILE - 1, 8 * TILE, 8 * TILE + 1])
def test_about_the_end_of_a_stripe(size):
    check(skewed_bytes(size, "cpu"))


def test_stripes_of_several_schemes_against_a_base():
    old = random_bytes(2 * (16 * TILE + 77), "cpu").view(torch.int16)
    sparse = torch.rand(8 * TILE) < 0.05
    steps = torch.cat([sparse, torch.randint(-128, 128, (8 * TILE,)), torch.zeros(77)]).short()
    (blob,) = check(old + steps, bases=[old])
    assert describe(blob)[0] == ["--c", "cc-", "---"]


def test_a_stripe_whose_sample_comes_in_parts():
    """A sample passes 1,024 runs only after 2^28 elements. The reference has time for one code."""
    symbols = skewed_bytes(128 * TILE, "cpu") // (torch.arange(128 * TILE) // (16 * TILE) + 1).byte()
    tensor = torch.zeros(65 * 128 * TILE, dtype=torch.uint8)
    tensor[: len(symbols)] = symbols
    blob, expected = vlc.compress(tensor), scheme.choose([bits(symbols)])
    contents, _ = reference.read_header(bits(blob), len(blob))
    assert contents.stripe_length == 128
    assert bits(blob[contents.tables_size :][:128]) == expected.packed_codes()
    assert torch.equal(vlc.decompress(blob, rows=slice(len(symbols) + 9)), tensor[: len(symbols) + 9])


@pytest.mark.parametrize("kind", ["bfloat16", "zeros", "ids", "pruned", "sparse-bytes", "moved"])
@pytest.mark.parametrize("count", [37, 4095, 4096])
def test_patches(kind, count):
    tensor, base = make(kind, TILE)
    tensor.view(torch.uint8).view(TILE, -1)[outside_the_sample(tensor, count)] = 0xFD
    ((form, patches),) = describe(check(tensor, bases=[base])[0])[1]
    assert (form == "coded" and patches >= count) or count >= 4095


@pytest.mark.parametrize("width", FLOATS)
@settings(max_examples=25)
@given(data=st.data())
def test_any_planes_with_any_share_of_zeros(width, data):
    size = data.draw(st.integers(1, 300) | st.integers(1, 40_000 // width))
    spreads = data.draw(st.lists(st.sampled_from([1, 2, 30, 256]), min_size=width, max_size=width))
    symbols = torch.rand(size, width) ** data.draw(st.sampled_from([1, 9])) * torch.tensor(spreads)
    kept = torch.rand(size, 1) >= data.draw(st.sampled_from([0, 0.07, 0.5, 0.97]))
    tensor = ((symbols.byte() + data.draw(st.sampled_from([0, 200]))) * kept).view(FLOATS[width])
    check(tensor, bases=[data.draw(st.sampled_from([None, tensor.roll(1)]))])


@pytest.mark.parametrize("row_size", [1, 2731, TILE, 70001])
@pytest.mark.parametrize("kind", ["noise", "moved", "ids"])
def test_rows_across_tiles_and_stripes(kind, row_size):
    count = 10 * TILE // row_size + 1
    tensor, base = (None if each is None else each.view(count, -1) for each in make(kind, count * row_size))
    blob = vlc.compress(tensor, base=base)
    for rows in torch.randint(-count, count, (30,)), slice(1, count - 1):
        out = misaligned(torch.zeros_like(tensor[rows]))
        assert_identical(vlc.decompress(blob, base=base, rows=rows), tensor[rows])
        assert_identical(vlc.decompress(blob, base=base, rows=rows, out=out), tensor[rows])


def test_the_ops_refuse_memory_of_the_wrong_size():
    blob = vlc.compress(tensor := torch.ones(9, 4))
    with pytest.raises(ValueError, match="must be 144 contiguous bytes on the CPU, got 16"):
        torch.ops.bitwarp.vlc_compress([tensor], [tensor[0]])
    with pytest.raises(ValueError, match="must be 32 contiguous bytes on the CPU, got 16"):
        torch.ops.bitwarp.vlc_decompress_into([tensor[:1]], [blob], [], torch.tensor([0, 1]), 1)


def fenced(tensor):
    """A copy with a page on each side that faults when touched. It ends within 16 bytes of the second."""
    page = mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, (tensor.nbytes // page + 3) * page), np.uint8)
    for fence in memory, memory[-page:]:
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(fence.ctypes.data), page, 0) == 0
    start = (len(memory) - page - tensor.nbytes) // 16 * 16
    return (
        torch.from_numpy(memory[start:][: tensor.nbytes]).view(tensor.dtype).view(tensor.shape).copy_(tensor)
    )


def agreed_flags(blob, like, base, rows=None):
    """The compiled reader's, which must be the reference's, as must the data."""
    blob, base = fenced(byte_tensor(blob, "cpu")), None if base is None else fenced(base)
    out, expected = fenced(like), like.clone()
    (flags,) = decompress._run_compiled([(out, blob, base)], rows, 1, exact=True)
    assert flags == decompress._run_reference(expected, blob, base, rows, 1, exact=True)
    assert flags or bits(out) == bits(expected)
    return flags


def damaged(blob, ranges, generator):
    blob = bytearray(blob)
    for _ in range(generator.choice([1, 1, 3])):
        at = generator.randrange(*generator.choice(ranges)) % len(blob)
        nearby = blob[at] ^ 1 << generator.randrange(8), (blob[at] + generator.choice([-16, -1, 1, 16])) % 256
        blob[at] = generator.choice([0, 255, generator.randrange(256), *nearby])
    return bytes(blob)


@pytest.mark.parametrize(
    "kind", [*(kind for kind in SAMPLES if "empty" not in kind), "rectified", "sparse-bytes"]
)
def test_resealed_damage_gets_the_references_verdict(kind):
    (tensor, base, blob), generator = sample(kind), random.Random(0)
    contents, _ = reference.read_header(blob, len(blob))
    ranges = (72, len(blob)), (contents.header_size, contents.tables_size), (80, 400), (-48, 0)
    verdicts = set()
    for _ in range(40 if len(tensor) > 10_000 else 150):
        wrong = blob[:72] + damaged(blob, ranges, generator)[72:]
        verdicts.add(agreed_flags(reseal(wrong, blob), tensor, base))
    assert verdicts >= {Status.OK, Status.BAD_DATA}


@pytest.mark.parametrize("old", [False, True])
def test_damage_to_the_tables_of_other_tiles_gets_the_references_verdict(old):
    tensor, generator = torch.zeros(8 * TILE + 300, dtype=torch.uint8), random.Random(0)
    tensor[-300:] = torch.randint(3, (300,))
    blob = version1.compress(tensor) if old else reference_blob(tensor)
    contents, _ = reference.read_header(blob, len(blob))
    ranges, last = [(contents.header_size + 6 * 16, contents.tables_size)], torch.tensor([-1])
    verdicts = {agreed_flags(damaged(blob, ranges, generator), tensor[:1], None, last) for _ in range(300)}
    assert verdicts == {Status.OK, Status.BAD_DATA}


@pytest.mark.parametrize("size", [1, 17, 2049, TILE + 3])
@pytest.mark.parametrize("kind", ["sparse-bytes", "moved", "trained", "rectified-float64"])
def test_the_writer_stays_inside_its_tensors(kind, size):
    tensor, base = (None if each is None else fenced(each) for each in make(kind, size))
    out = fenced(torch.zeros_like(blob := vlc.compress(tensor, base=base)))
    assert vlc.compress_into(out, tensor, base=base) == Status.OK
    assert torch.equal(out, blob)


def test_no_index_is_out_of_bounds():
    """The fences guard the tensors. With `NUMBA_BOUNDSCHECK`, the scratch memory is guarded too."""
    chosen = "verdict or writer_stays or test_patches and 4095 or every_form or fibonacci"
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__, "-k", chosen]
    result = subprocess.run(
        command, env=os.environ | {"NUMBA_BOUNDSCHECK": "1"}, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout


def mixture():
    """Enough work for many tasks, in large tensors and in small ones."""
    sizes = [40 * TILE + 5, 0, *range(1, 9000, 61), 3 * TILE]
    return [torch.randn(size).to(FLOATS[1 << i % 4]) for i, size in enumerate(sizes)]


def test_results_dont_depend_on_the_number_of_threads(threads):
    tensors = mixture()
    expected = [bits(vlc.compress(tensor)) for tensor in tensors]
    for count in 1, 2, 7:
        threads(count)
        blobs = vlc.compress(tensors)
        assert list(map(bits, blobs)) == expected
        assert list(map(bits, vlc.decompress(blobs))) == list(map(bits, tensors))


def test_every_thread_gets_work_and_its_error_is_raised(threads):
    threads(3)
    everyone, caller = threading.Barrier(3, timeout=60), threading.current_thread()

    def run(task, scratch):
        everyone.wait()
        if threading.current_thread() is not caller:
            raise KeyError(scratch)

    with pytest.raises(KeyError, match="scratch"):
        cores.on_all_cores(run, cores.split_work(np.full(3, 1 << 20)), lambda: "scratch", None)


@pytest.mark.parametrize("in_its_task", [False, True])
def test_nothing_is_written_after_an_interrupt(threads, monkeypatch, in_its_task):
    from bitwarp.cpu_kernels.vlc import decompress as reader

    threads(2)
    blob, out = vlc.compress(tensor := torch.randn(1 << 20)), torch.empty(1 << 20)
    assert_identical(vlc.decompress(blob), tensor)
    caller, read, started, running = threading.get_ident(), reader.read_pieces, threading.Event(), set()

    def read_slowly(*args):
        if threading.get_ident() == caller:
            assert started.wait(60)
            if in_its_task:
                raise KeyboardInterrupt
        elif not started.is_set():
            running.add(1)
            started.set()
            time.sleep(0.1)
            signal.pthread_kill(caller, signal.SIGUSR1)
            time.sleep(0.1)
            read(*args)
            running.clear()

    monkeypatch.setattr(reader, "read_pieces", read_slowly)
    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            vlc.decompress(blob, out=out)
        assert not running
    finally:
        signal.signal(signal.SIGUSR1, before)


def test_several_callers_at_once():
    def round_trip(tensor):
        return bits(blob := vlc.compress(tensor)), bits(vlc.decompress(blob))

    tensors = [torch.randn(20 * TILE + i) for i in range(12)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(round_trip, tensors)) == list(map(round_trip, tensors))


def test_all_compiling_is_done_beforehand():
    from bitwarp.ops.vlc.compiled import reader, writer

    vlc.decompress(vlc.compress(mixture()))
    entries = writer.draft_stripes, writer.finish_stripes, reader.read_pieces
    assert [len(each.signatures) for each in entries] == [1, 1, 1]

"""Many files in one call, and from the disk, are cut as each would be alone."""

import errno
import itertools
import os
import random
import subprocess
import sys
import threading
import time

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from bitwarp import Status, rabin
from bitwarp.rabin import files as reading
from bitwarp.rabin import versions
from bitwarp.reference import rabin as reference
from support import ON_GPU, RESTIC_POLY, bits, byte_tensor, random_bytes

OPTIONS = {"poly": RESTIC_POLY, "window": 8, "mask_bits": 5, "min_size": 20, "max_size": 150}


def content(size, seed):
    """Noise, zeros and a short period. Chains of cuts from different starts don't meet in the last two."""
    generator = random.Random(seed)
    kinds = generator.randbytes(size), bytes(size), (generator.randbytes(37) * size)[:size]
    return generator.choice(kinds)[: size // 2] + generator.choice(kinds)[size // 2 :]


def check(files, device, skipped=0, options=OPTIONS):
    offsets = list(itertools.accumulate(map(len, files), initial=skipped))
    data = byte_tensor(bytes(skipped) + b"".join(files) + bytes(skipped), device)
    alone = (reference.chunk(each, *options.values()) for each in files)
    expected = [start + end for start, ends in zip(offsets, alone, strict=False) for end in ends]
    assert rabin.chunk(data, **options, offsets=torch.tensor(offsets, device=device)).tolist() == expected


@pytest.fixture
def small_regions(monkeypatch):
    monkeypatch.setattr("bitwarp.ops.rabin.chunking.CHUNKS_PER_REGION", 2)
    monkeypatch.setattr("bitwarp.ops.rabin.chunking.LEAST_REGION", 1)


@given(
    st.lists(st.integers(0, 30) | st.integers(0, 9000 if ON_GPU else 450), max_size=40 if ON_GPU else 5),
    st.integers(0, 300),
)
def test_cuts_equal_those_of_separate_calls(anywhere, small_regions, sizes, skipped):
    check([content(size, seed) for seed, size in enumerate(sizes, skipped)], anywhere, skipped)


@pytest.mark.sanitize
def test_jumps_stay_within_each_file(device, small_regions):
    check([b"", b"abcdefg" * 90, b"x", b"", bytes(7) + b"\1" + bytes(520), b"\1" * 700, b""], device, 110)


@pytest.mark.gpu
def test_thousands_of_files_with_the_usual_regions(device):
    generator = random.Random(0)
    check([content(int(40_000 ** generator.random()) - 1, seed) for seed in range(600)] * 5, device)


@pytest.mark.sanitize
@pytest.mark.parametrize("offsets", [[0, 5, 4, 9], [0, 10], [-(2**63), 2**63 - 1, 0], [10]], ids=str)
def test_bad_offsets(anywhere, offsets):
    data, offsets = random_bytes(9, anywhere), torch.tensor(offsets, device=anywhere)
    with pytest.raises(ValueError, match="offsets must"):
        rabin.chunk(data, **OPTIONS, offsets=offsets)
    with pytest.raises(ValueError, match="offsets must have one entry more"):
        rabin.chunk(data, **OPTIONS, offsets=offsets[:0])
    out = offsets.new_zeros(5)
    assert rabin.chunk_into(out[1:], out[0], data, **OPTIONS, offsets=offsets) == Status.BAD_DATA


def test_ends_that_do_not_fit(anywhere):
    data, offsets = random_bytes(9, anywhere), torch.tensor([0, 2, 5, 9], device=anywhere)
    out = offsets.new_zeros(3)
    assert rabin.chunk_into(out[1:], out[0], data, **OPTIONS, offsets=offsets) == Status.OVERFLOW
    assert out[0] == 3


@pytest.fixture
def small_loads(monkeypatch):
    for name, value in {
        "_LOAD_BYTES": 500,
        "_WORTH_A_THREAD": 150,
        "_LOAD_FILES": 3,
        "_LOADS_AHEAD": 2,
        "_BATCH_BYTES": 1100,
        "_BATCH_FILES": 5,
    }.items():
        monkeypatch.setattr(reading, name, value)


def write(folder, files):
    for number, each in enumerate(files):
        (folder / str(number)).write_bytes(each)
    return [folder / str(number) for number in range(len(files))]


def chunks_of(paths, device, **others):
    return [
        (file, bits(data[start:stop]))
        for data, offsets, files in rabin.chunk_files(paths, **OPTIONS, **others, device=device)
        for file, (start, stop) in zip(files.tolist(), itertools.pairwise(offsets.tolist()), strict=True)
    ]


def expected_chunks(files):
    return [
        (number, each[start:stop])
        for number, each in enumerate(files)
        for start, stop in itertools.pairwise([0, *reference.chunk(each, *OPTIONS.values())])
    ]


@given(st.lists(st.integers(0, 9) | st.integers(0, 3000), max_size=30))
def test_files_on_disk_in_loads_and_batches_of_any_size(cpu, small_loads, tmp_path, sizes):
    files = [content(size, seed) for seed, size in enumerate(sizes)]
    assert chunks_of(iter(write(tmp_path, files)), cpu) == expected_chunks(files)


@pytest.mark.gpu
def test_files_on_disk_through_pinned_memory(device, small_loads, tmp_path):
    files = [content(size % 2777, size) for size in range(0, 30_000, 211)]
    assert chunks_of(map(str, write(tmp_path, files)), device) == expected_chunks(files)


def test_an_entry_of_scandir_is_read_as_it_is_now(cpu, tmp_path):
    write(tmp_path, [b""])
    (entry,) = os.scandir(tmp_path)
    assert entry.stat().st_size == 0
    write(tmp_path, [b"later"])
    assert chunks_of([entry], cpu) == [(0, b"later")]


def test_files_that_fail_are_reported_and_the_others_go_on(fast_device, small_loads, tmp_path, monkeypatch):
    def open_after_a_change(path, *args, **options):
        """Each comes after the file's size was taken."""
        changes.pop(path, int)()
        return open_file(path, *args, **options)

    files = [content(size, size) for size in (300, 100, 100, 2400, 200, 90, 50)]
    paths, errors, open_file = write(tmp_path, files), [], os.open
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "newer").write_bytes(bytes(300))
    changes = {
        paths[1]: paths[1].unlink,
        paths[3]: lambda: os.truncate(paths[3], 1200),
        paths[4]: lambda: os.truncate(paths[4], 199),
        paths[6]: lambda: os.replace(tmp_path / "newer", paths[6]),
    }
    monkeypatch.setattr(os, "open", open_after_a_change)
    monkeypatch.setattr(reading, "_THREADS", 1)
    found = chunks_of([*paths, tmp_path / "pipe", tmp_path / "missing"], fast_device, on_error=errors.append)
    assert found == expected_chunks([files[0], b"", files[2], b"", b"", files[5]])
    assert sorted((os.path.basename(each.filename), each.errno) for each in errors) == [
        ("1", errno.ENOENT),
        ("3", errno.ENODATA),
        ("4", errno.ENODATA),
        ("6", errno.ESTALE),
        ("missing", errno.ENOENT),
        ("pipe", errno.EINVAL),
    ]
    with pytest.raises(TypeError, match="on_error must be a function"):
        rabin.chunk_files(paths, on_error="ignore")
    with pytest.raises(FileNotFoundError):
        chunks_of(paths, fast_device)
    with pytest.raises(TypeError, match="got a single one"):
        rabin.chunk_files(paths[0])


def overwrite(path):
    with path.open("r+b") as file:
        file.write(b"b" * path.stat().st_size)


def overwrite_and_set_the_time_back(path):
    before = path.stat()
    overwrite(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def replace(path):
    path.with_name("draft").write_bytes(b"b" * path.stat().st_size)
    path.with_name("draft").replace(path)


CHANGES = {
    "grew": lambda path: path.write_bytes(b"b" * 9000),
    "shrank": lambda path: path.write_bytes(b"b" * 50),
    "changed": overwrite,
    "changed while": overwrite_and_set_the_time_back,
    "(was replaced|changed)": replace,
}


@pytest.mark.parametrize("message", CHANGES)
def test_a_file_that_changes_after_its_turn_has_come_is_refused(cpu, tmp_path, message):
    def paths():
        yield path
        CHANGES[message](path)

    (path,) = write(tmp_path, [b"a" * 5000])
    versions.settle([path.stat()])
    with pytest.raises(OSError, match=f"File {message}") as caught:
        chunks_of(paths(), cpu)
    assert caught.value.filename == str(path)


@pytest.mark.parametrize("message", CHANGES)
@pytest.mark.parametrize(("size", "place"), [(100, 0), (400, 0), (1100, 0), (1100, 1000), (4000, 3500)])
def test_a_file_that_changes_during_a_read(
    fast_device, small_loads, tmp_path, monkeypatch, message, size, place
):
    """Only a file that is larger than a batch gives chunks first, and they are true ones."""

    def read_half_and_change(descriptor, buffers, start):
        if start == place and os.path.samestat(os.fstat(descriptor), victim):
            count = read(descriptor, [buffers[0][: len(buffers[0]) // 2]], start)
            CHANGES[message](paths[1])
            return count
        return read(descriptor, buffers, start)

    files = [random.Random(each).randbytes(each) for each in (700, size, 90)]
    paths, errors, read = write(tmp_path, files), [], os.preadv
    victim = paths[1].stat()
    monkeypatch.setattr(os, "preadv", read_half_and_change)
    monkeypatch.setattr(reading, "_THREADS", 1)
    found = chunks_of(paths, fast_device, on_error=errors.append)
    assert [each.filename for each in errors] == [str(paths[1])]
    assert [each for each in found if each[0] != 1] == expected_chunks([files[0], b"", files[2]])
    start = [each for each in found if each[0] == 1]
    assert start == expected_chunks([b"", files[1]])[: len(start)]
    assert bool(start) == (size > reading._BATCH_BYTES)


@pytest.mark.parametrize(("stamp", "least"), [(5_300_000_000, 0.01), (5_000_000_000, 2)])
def test_a_fresh_file_is_read_only_once_a_write_would_change_its_times(monkeypatch, stamp, least):
    waits, version = [], os.stat_result([0] * 10, {"st_ctime_ns": stamp})
    monkeypatch.setattr(time, "sleep", waits.append)
    for age in 0, 3 * 10**9, -(10**9):  # the last is from a server whose clock is ahead
        monkeypatch.setattr(time, "time_ns", lambda age=age: stamp + age)
        versions.settle([version])
    assert len(waits) == 1
    assert least < waits[0] < least + 0.1


def test_a_file_that_is_rewritten_all_the_time_gives_one_version_or_an_error(cpu, tmp_path):
    def rewrite():
        with path.open("r+b", buffering=0) as file:
            for value in itertools.cycle(range(256)):
                os.pwrite(file.fileno(), bytes([value]) * 3000, 0)
                if done.wait(pauses.choice([0, 0.001, 0.03])):
                    return

    (path,), done, pauses, errors = write(tmp_path, [bytes(3000)]), threading.Event(), random.Random(0), []
    (writer := threading.Thread(target=rewrite)).start()
    try:
        reads = [chunks_of([path], cpu, on_error=errors.append) for _ in range(20)]
    finally:
        done.set()
        writer.join()
    contents = [b"".join(chunk for _, chunk in each) for each in reads if each]
    assert all(each == each[:1] * 3000 for each in contents)
    assert len(contents) + len(errors) == 20


@pytest.mark.skipif(not os.path.exists("/proc/version"), reason="needs /proc")
def test_a_file_that_only_claims_to_be_empty_is_refused(cpu):
    with pytest.raises(OSError, match="doesn't have the size that it states: '/proc/version'"):
        chunks_of(["/proc/version"], cpu)


HOLD_A_LEASE = """
import fcntl, os, signal, sys, time
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGIO])
fcntl.fcntl(os.open(sys.argv[1], os.O_RDWR), fcntl.F_SETLEASE, fcntl.F_WRLCK)
print("held", flush=True)
signal.sigtimedwait([signal.SIGIO], 30)
time.sleep(0.1)
"""


@pytest.mark.parametrize("size", [100, 400, 1400])
def test_a_file_under_a_lease_is_waited_for(cpu, small_loads, tmp_path, size):
    paths = write(tmp_path, files := [content(50, 0), content(size, 1), content(50, 2)])
    with subprocess.Popen([sys.executable, "-c", HOLD_A_LEASE, paths[1]], stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("this file system has no leases")
        assert chunks_of(paths, cpu) == expected_chunks(files)


def test_a_lease_that_never_ends_is_an_error(cpu, tmp_path, monkeypatch):
    def refuse(*args):
        raise OSError(errno.EAGAIN, os.strerror(errno.EAGAIN))

    paths = write(tmp_path, [b"text"])
    with monkeypatch.context() as patch:
        patch.setattr(versions, "_LEASE_SECONDS", 0.03)
        patch.setattr(os, "open", refuse)
        with pytest.raises(BlockingIOError):
            chunks_of(paths, cpu)


def test_a_file_takes_five_system_calls(cpu, tmp_path, monkeypatch):
    def noting(name, call):
        return lambda *args, **options: calls.append(name) or call(*args, **options)

    paths, calls = write(tmp_path, [b"text"] * 7), []
    chunks_of(paths, cpu)
    with monkeypatch.context() as patch:
        for name in "stat", "lstat", "open", "lseek", "pread", "preadv", "fstat", "close":
            patch.setattr(os, name, noting(name, getattr(os, name)))
        chunks_of(paths, cpu)
    assert sorted(calls) == sorted(["stat", "open", "preadv", "fstat", "close"] * 7)


@pytest.mark.gpu
def test_a_large_piece_from_the_host_arrives_whole(device):
    data = random_bytes(50_000_001, "cpu")
    for piece in bits(data), data, data.pin_memory(), torch.stack([data, data], 1)[:, 0]:
        assert torch.equal(torch.cat([each.data for each in rabin.chunk_stream([piece])]), data.to(device))

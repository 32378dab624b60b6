"""What can't be saved leaves the old file whole."""

import argparse
import collections
import errno
import os
import re
import resource
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch

from bitwarp import vlc
from states import OLD, assert_same, nested, quantized_tensors, ramp
from support import ROOT, random_bytes, uninterpreted

pytestmark = pytest.mark.filterwarnings("ignore:.*(quantized tensor creation|nested tensors)")


@pytest.fixture
def path(old_checkpoint):
    return old_checkpoint


def assert_untouched(path):
    assert list(path.parent.iterdir()) == [path]
    assert_same(vlc.load(path), OLD)


def cycle():
    (items := []).append({"again": items})
    return items


def freed():
    (tensor := torch.ones(1000)).untyped_storage().resize_(0)
    return tensor


def with_function():
    (tensor := ramp(2)).loader = print
    return tensor


class Subclass(torch.Tensor):
    pass


UNSTORABLE = {
    "object": (lambda: argparse.Namespace(), TypeError, "got argparse.Namespace"),
    "array of objects": (lambda: np.array([None]), TypeError, "got object"),
    "masked array": (lambda: np.ma.zeros(3), TypeError, "MaskedArray"),
    "attribute": (with_function, TypeError, ".__dict__['loader'] must be"),
    "named tuple": (lambda: ramp(3).sort(), TypeError, "got torch.return_types.sort"),
    "defaultdict": (lambda: collections.defaultdict(list), TypeError, "a subclass: convert it with dict()"),
    "version": (lambda: torch.__version__, TypeError, "convert it with str()"),
    "freed": (freed, ValueError, "memory was freed"),
    "packed view": (
        lambda: quantized_tensors()[3].as_strided((2, 2), (1, 2)),
        ValueError,
        "view of a torch.quint4x2",
    ),
    "NaN key": (lambda: {(1, float("nan")): 1}, TypeError, "other than NaN"),
    "tensor key": (lambda: {ramp(1): 1}, TypeError, "keys that are plain values"),
    "invalid sparse": (
        lambda: torch.sparse_coo_tensor([[5]], [1.0], (2,), check_invariants=False),
        ValueError,
        "valid sparse tensor",
    ),
    "nested": (lambda: torch.nested.nested_tensor([ramp(1), ramp(2)]), TypeError, "dense"),
    "subclass": (lambda: ramp(3).as_subclass(Subclass), TypeError, "got a Subclass"),
    "meta": (lambda: torch.empty(3, device="meta"), ValueError, "got meta"),
    "dimensions": (lambda: torch.zeros([1] * 65), ValueError, "at most 64 dimensions"),
    "surrogates": (lambda: "\ud83d\ude00", ValueError, "surrogate"),
    "cycle": (cycle, ValueError, "no cycle"),
    "depth": (lambda: nested(99), ValueError, "at most 100 deep"),
    "values": (lambda: [0] * (1 << 22), ValueError, "at most 4,194,304 values"),
}


@pytest.mark.parametrize("kind", UNSTORABLE)
def test_a_value_that_cannot_be_stored_is_named(path, kind):
    make, error, cause = UNSTORABLE[kind]
    with pytest.raises(error, match=re.escape("obj['config'][1]")) as refusal:
        vlc.save({"weight": ramp(5), "config": [0, make()]}, path)
    assert cause in str(refusal.value)
    assert_untouched(path)


def test_the_deepest_object_and_a_shared_container_are_stored(path):
    shared, deepest = [ramp(3)], ramp(2)
    for _ in range(99):
        deepest = {"in": deepest}
    vlc.save(state := [deepest, shared, shared], path)
    assert_same(vlc.load(path), state)


def test_a_header_that_is_too_large_is_refused(path):
    with pytest.raises(ValueError, match="header of 100,000,000 bytes"):
        vlc.save("x" * 100_000_000, path)
    assert_untouched(path)


def test_a_full_disk_leaves_the_old_file(path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    state = [random_bytes(3000, "cpu")]
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
    try:
        with pytest.raises(OSError, match=re.escape(str(path))) as refusal:
            vlc.save(state, path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert refusal.value.errno == errno.EFBIG
    assert_untouched(path)


def test_a_process_killed_in_mid_write_leaves_the_old_file(path):
    program = f"""
import resource, signal, torch
from bitwarp import vlc
vlc.save([0], "{path}.first")
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
vlc.save(torch.rand(1000), "{path}")
"""
    result = subprocess.run([sys.executable, "-B", "-c", program], env=uninterpreted(ROOT))
    assert result.returncode == -signal.SIGXFSZ
    assert_same(vlc.load(path), OLD)


def test_the_file_is_synced_before_it_counts_and_its_folder_after(path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda file: synced.append((os.fstat(file).st_ino, vlc.load(path) == 1)))
    vlc.save(1, path)
    assert synced == [(path.stat().st_ino, False), (path.parent.stat().st_ino, True)]


def test_links_and_permissions_are_as_with_a_plain_write(path):
    (plain := path.with_name("plain")).touch()
    assert path.stat().st_mode == plain.stat().st_mode
    path.chmod(0o640)
    (link := path.with_name("latest")).symlink_to(path.name)
    vlc.save(8, link)
    assert (link.is_symlink(), vlc.load(path), path.stat().st_mode & 0o777) == (True, 8, 0o640)


@pytest.mark.parametrize("call", [lambda path: vlc.save(1, path), vlc.load, vlc.contents])
def test_a_path_that_names_no_file_is_refused(path, call):
    os.mkfifo(pipe := path.with_name("pipe"))
    for other in path.parent, pipe:
        with pytest.raises(ValueError, match="path must name a regular file"):
            call(other)
    with pytest.raises(FileNotFoundError, match="missing/run"):
        call(path.with_name("missing") / "run")
    with path.open("rb") as file, pytest.raises(TypeError, match="path must be a str or a path"):
        call(file)

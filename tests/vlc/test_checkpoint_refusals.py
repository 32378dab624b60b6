"""What can't be loaded is refused by name."""

import copy
import hashlib
import json
import random
import re
import subprocess
import sys

import numpy as np
import pytest
import safetensors.torch
import torch

from bitwarp import vlc
from states import OLD, assert_same, nested, newer_kinds, one_of_each, quantized_tensors, ramp
from support import ROOT, random_bytes, uninterpreted

pytestmark = pytest.mark.filterwarnings("ignore:.*(quantized tensor creation|nested tensors)")


@pytest.fixture
def path(old_checkpoint):
    return old_checkpoint


def test_a_cut_or_lengthened_file_is_refused(path):
    whole = path.read_bytes()
    for content in [whole[:size] for size in range(0, len(whole), 7)] + [whole + b"\0"]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=re.escape(f"{path} is cut short, damaged or not a checkpoint")):
            vlc.load(path)


def test_every_flipped_byte_is_refused(path):
    whole, generator = path.read_bytes(), random.Random(0)
    for at in range(len(whole)):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1 << generator.randrange(8)]) + whole[at + 1 :])
        with pytest.raises(ValueError, match=re.escape(str(path))):
            vlc.load(path)


def test_a_damaged_tensor_is_named_and_the_others_still_load(path):
    vlc.save(OLD | {"layers": [random_bytes(2000, "cpu")]}, path)
    path.write_bytes(path.read_bytes()[:-16] + bytes(16))
    with pytest.raises(ValueError, match=re.escape("obj['layers'][0] is damaged")):
        vlc.load(path)
    assert_same(vlc.load(path, keys=["weight"]), {"weight": OLD["weight"]})


def test_another_saves_blobs_are_refused(path):
    """As after a copy over an older file that stopped part way. Only the last tile differs."""
    vlc.save({"weight": (weight := random_bytes(100_000, "cpu"))}, path)
    older = path.read_bytes()
    weight[-1] += 1
    vlc.save({"weight": weight}, path)
    size = vlc.contents(path)["weight"].stored_bytes
    path.write_bytes(path.read_bytes()[:-size] + older[-size:])
    with pytest.raises(ValueError, match=re.escape("the blob of obj['weight'] isn't the one")):
        vlc.load(path)


def test_foreign_files_are_refused(path):
    writers = {
        "a plain safetensors file": lambda: safetensors.torch.save_file({"weight": ramp(3)}, path),
        "a zip archive, such as torch.save writes": lambda: torch.save(OLD, path),
        "in the old format of torch.save": lambda: torch.save(
            OLD, path, _use_new_zipfile_serialization=False
        ),
        "a Git LFS pointer": lambda: path.write_text("version https://git-lfs.github.com/spec/v1\nsize 5\n"),
        "a single blob": lambda: path.write_bytes(vlc.compress(ramp(3)).numpy().tobytes()),
    }
    for kind, write in writers.items():
        write()
        with pytest.raises(ValueError, match=f"is not a bitwarp checkpoint. It is {kind}"):
            vlc.load(path)


def rewrite(path, change, version=1):
    """Change a file's contents or its blobs in place, and recompute its checksum."""
    with safetensors.safe_open(path, "pt") as file:
        contents = json.loads(file.metadata()["bitwarp.checkpoint"])["contents"]
        blobs = {name: file.get_tensor(name).clone() for name in file.offset_keys()}
    change(contents, blobs)
    text = json.dumps(contents)
    text = f'{{"version":{version},"sha256":"{hashlib.sha256(text.encode()).hexdigest()}","contents":{text}}}'
    safetensors.torch.save_file(blobs, path, {"bitwarp.checkpoint": text})


def test_a_newer_version_is_refused(path):
    rewrite(path, lambda contents, blobs: contents.clear(), version=3)
    with pytest.raises(ValueError, match="has format version 3, and this bitwarp reads versions 1 and 2"):
        vlc.load(path)


def test_a_file_from_a_gpu_that_is_not_here_loads_on_the_cpu(path):
    rewrite(path, lambda contents, blobs: contents["blobs"][0].__setitem__(2, "cuda:100"))
    assert_same(vlc.load(path), OLD)


@pytest.mark.parametrize(
    "change",
    [
        lambda contents, blobs: blobs.update({"000000": blobs["000001"], "000001": blobs["000000"]}),
        lambda contents, blobs: blobs.pop("000001"),
        lambda contents, blobs: blobs.update({"000001": blobs["000001"].view(torch.int8)}),
        lambda contents, blobs: contents["blobs"][0].__setitem__(1, [2**50]),
        lambda contents, blobs: contents["blobs"][0].__setitem__(0, "load"),
        lambda contents, blobs: contents.update(structure=nested(150)),
        lambda contents, blobs: contents.update(structure={"tensor": -1}),
        lambda contents, blobs: contents.update(structure={"eval": "1"}),
    ],
)
def test_nonsense_with_a_sound_checksum_is_refused(path, change):
    rewrite(path, change)
    with pytest.raises(ValueError, match=re.escape(str(path))):
        vlc.load(path)


@pytest.mark.parametrize("version", [1, 2])
def test_no_change_to_the_structure_does_worse_than_raise(path, version):
    def places(node):
        for key in range(len(node)) if isinstance(node, list) else node if isinstance(node, dict) else ():
            yield node, key
            yield from places(node[key])

    def mutate(contents, blobs):
        node, key = generator.choice(list(places(contents)))
        others = [None, -1, 0, 2, 2**70, 0.5, "", "qint8", [], [0], [[]], {}, {"tensor": 0}, {"Size": [1]}]
        node[key] = generator.choice(others)

    state, generator, refusals = one_of_each(), random.Random(0), []
    state = {key: state[key] for key in ("image", 0, "0", "parameters")} | {"q": state["quantized"][4:6]}
    vlc.save(state if version == 1 else newer_kinds(), path)
    whole = path.read_bytes()
    for _ in range(200):
        path.write_bytes(whole)
        rewrite(path, mutate)
        try:
            vlc.load(path)
        except ValueError as error:
            refusals.append(str(error))
    assert len(refusals) > 100
    assert all(str(path) in each for each in refusals)


def test_max_bytes_counts_what_is_made(path):
    vlc.save({"a": (a := ramp(100)), "tied": a, "view": a[10:], "b": b"x" * 50, "c": np.zeros(5)}, path)
    for options, size in (
        ({}, 490),
        ({"keys": ["b"]}, 50),
        ({"keys": ["a", "c"], "out": {"a": ramp(100)}}, 40),
    ):
        vlc.load(path, max_bytes=size, **options)
        with pytest.raises(ValueError, match=f"at least {size} bytes, which is more than max_bytes"):
            vlc.load(path, max_bytes=size - 1, **options)
    with pytest.raises(ValueError, match="max_bytes must be"):
        vlc.load(path, keys=[], max_bytes=-1)


def test_contents_shows_tensors_in_attributes(path):
    state = torch.nn.Linear(2, 2).state_dict()
    state._metadata, state.extra, state["bias"].twin = [ramp(11)], ramp(12), ramp(13)
    vlc.save(state, path)
    assert all(f"shape=({size},)" in repr(vlc.contents(path)) for size in (11, 12, 13))


def test_small_files_that_describe_much_are_refused_in_little_memory(path):
    def forge(name, **parts):
        vlc.save([b"x" * 64, ramp(4)], other := path.with_name(name))
        rewrite(other, lambda contents, blobs: contents.update(parts))
        return other

    records = [["uint8", [64], "cpu", False, 0], ["float32", [1 << 40], "cpu", False, 0]]
    causes = {
        forge("large", blobs=records): "the default of max_bytes",
        forge(
            "hidden", blobs=records, structure={"OrderedDict": [], "_metadata": {"tensor": 1}}
        ): "max_bytes",
        forge("far", shared=[[[0, 0, [3**25], False, False], [1, 0, [2**40], False, False]]]): "max_bytes",
        forge("copies", structure=[{"bytes": 0, "order": [0]}]): "isn't a plain row of bytes",
        forge("items", structure=[0] * 4_200_000): "at most 4,194,304 values",
        forge("lists", structure=[[[[[[[[[[]]]]]]]]]] * 2_000_000): "more than 4,194,304 values",
    }
    program = """
import resource, sys
from bitwarp import vlc
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (1 << 29),) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
for path in sys.argv[1:]:
    try:
        vlc.load(path, progress=False)
    except ValueError as error:
        print(error)
"""
    settings = uninterpreted(ROOT) | {"CUDA_VISIBLE_DEVICES": ""}
    lines = subprocess.check_output([sys.executable, "-c", program, *causes], env=settings, text=True)
    for line, cause in zip(lines.splitlines(), causes.values(), strict=True):
        assert cause in line


def test_a_wrong_or_missing_base_is_refused(path):
    path.unlink()
    vlc.save(OLD, path, base=copy.deepcopy(OLD))
    for base in None, {"weight": OLD["weight"]}, OLD | {"layers": [ramp(3, 4)]}:
        with pytest.raises(ValueError, match=r"base\['(weight|layers)'\].* must be given"):
            vlc.load(path, base=base)
    with pytest.raises(ValueError, match=re.escape("base is not the tensor that obj['weight'] was")):
        vlc.load(path, base=OLD | {"weight": ramp(40) + 1})
    for base in path, str(path), torch.nn.Linear(1, 1):
        with pytest.raises(TypeError, match="base must be an object like the one saved"):
            vlc.save(OLD, path, base=base)
        with pytest.raises(TypeError, match="base must be an object like the one saved"):
            vlc.load(path, base=base)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"keys": "weight"}, TypeError, "keys must be a list of keys"),
        ({"keys": [["layers", 0]]}, TypeError, "keys must hold keys or tuples"),
        ({"keys": ["wieght"]}, ValueError, "has no ['wieght']"),
        ({"keys": [("layers", 2)]}, ValueError, "has no ['layers'][2]"),
        ({"keys": [("step", 0)]}, ValueError, "has no ['step'][0]"),
        ({"device": "meta"}, ValueError, "vlc.contents lists a file"),
        ({"device": "gpu"}, ValueError, "device must name a device"),
        ({"out": torch.nn.Linear(1, 1)}, TypeError, "out must be a tensor, a dict"),
    ],
)
def test_bad_arguments_are_refused(path, options, error, message):
    with pytest.raises(error, match=re.escape(message)):
        vlc.load(path, **options)


@pytest.mark.parametrize(
    ("other", "error", "message"),
    [
        ({"bias": ramp(1)}, ValueError, "out['bias'] can't be filled"),
        ({"step": ramp(1)}, ValueError, "out['step'] can't be filled"),
        ({"layers": [ramp(3, 4)]}, ValueError, "out['layers'][0] must be torch.float32 of shape (4, 3)"),
        ({"layers": [ramp(4, 3).half()]}, ValueError, "got torch.float16"),
        ({"layers": [ramp(4, 3).to("meta")]}, ValueError, "got meta"),
        ({"layers": [ramp(3).expand(4, 3)]}, ValueError, "out['layers'][0] must not repeat an element"),
        ({"layers": quantized_tensors()[:1]}, TypeError, "out['layers'][0] must not be quantized"),
    ],
)
def test_an_out_that_does_not_fit_is_left_as_it_was(path, other, error, message):
    out = {"weight": torch.zeros(40)} | other
    with pytest.raises(error, match=re.escape(message)):
        vlc.load(path, out=out)
    assert not out["weight"].any()

"""The programs in examples/ run."""

import errno
import os
import re
import runpy
import socket
import subprocess
import sys

import pytest
import safetensors.torch
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from bitwarp import vlc
from support import ON_GPU, ROOT, bits, data_file, gaussian, on_gpu, random_bytes, uninterpreted


def test_compress_weights_example(fast_device, tmp_path, monkeypatch, capsys):
    weights = {"weight": torch.randn(100, 300).bfloat16(), "steps": torch.tensor(7)}
    safetensors.torch.save_file(weights, tmp_path / "model.safetensors")
    monkeypatch.setattr("sys.argv", ["compress_weights.py", str(tmp_path / "model.safetensors")])
    runpy.run_path(str(ROOT / "examples" / "compress_weights.py"), run_name="__main__")
    assert re.fullmatch(
        r"2 tensors, 60,008 bytes, .* \(6\d\.\d%\)\.\nEvery bit came back\.\n", capsys.readouterr().out
    )


def test_page_cache_example(fast_device, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["page_cache.py", "--layers", "1", "--pages", "16"])
    runpy.run_path(str(ROOT / "examples" / "page_cache.py"), run_name="__main__")
    assert re.fullmatch(
        r"Paged out 1,048,576 bytes as .* \(5\d\.\d%\)\.\nFetched 2 of .* every bit came back\.\n",
        capsys.readouterr().out,
    )


@pytest.mark.parametrize("size", [0, 1000])
def test_reed_solomon_example(cpu, tmp_path, monkeypatch, capsys, size):
    (tmp_path / "file").write_bytes(bits(random_bytes(size, "cpu")))
    monkeypatch.setattr(
        "sys.argv", ["reed_solomon.py", str(tmp_path / "file"), "--lose", "9", "0", "1", "10"]
    )
    runpy.run_path(str(ROOT / "examples" / "reed_solomon.py"), run_name="__main__")
    assert capsys.readouterr().out.endswith("Without shards [0, 1, 9, 10], every byte came back.\n")


def test_experts_example(fast_device, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["experts.py", "--tokens", "100"])
    runpy.run_path(str(ROOT / "examples" / "experts.py"), run_name="__main__")
    size, *errors = map(float, re.findall(r"(\S+)%", capsys.readouterr().out))
    assert (size < 71, len(errors), max(errors) < 2) == (True, 2, True)


def deduplicate(monkeypatch, capsys, *arguments):
    monkeypatch.setattr("sys.argv", ["deduplicate.py", *map(str, arguments)])
    runpy.run_path(str(ROOT / "examples" / "deduplicate.py"), run_name="__main__")
    return capsys.readouterr().out


def test_deduplicate_example_across_folders_and_runs(fast_device, tmp_path, monkeypatch, capsys):
    first, second, index = tmp_path / "first", tmp_path / "second", tmp_path / "index.pt"
    old, new = (bits(random_bytes(size, "cpu")) for size in (30_000, 5000))
    for path, content in {
        first / "a" / "b": old,
        first / "c": old,
        second / "d": old,
        second / "e": new,
    }.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    both = deduplicate(monkeypatch, capsys, first, second)
    assert re.findall(r"adds: (.*) \(", both) == ["30,000 of 60,000", "5,000 of 35,000"]
    for folder, added in (first, "30,000"), (second, "5,000"), (second, "0"):
        assert f"adds: {added} of" in deduplicate(monkeypatch, capsys, folder, "--index", index)
    for content in index.read_bytes()[:-30], b"text":
        index.write_bytes(content)
        with pytest.raises(SystemExit, match=re.escape(f"{index} is damaged")):
            deduplicate(monkeypatch, capsys, first, "--index", index)


def test_deduplicate_example_counts_what_it_leaves_out(cpu, tmp_path, monkeypatch, capsys):
    def open_or_fail(path, *args, **options):
        if os.path.basename(path) in failures:
            raise OSError(code := failures[os.path.basename(path)], os.strerror(code))
        return open_file(path, *args, **options)

    failures, open_file = {"secret": errno.EACCES, "gone": errno.ENOENT}, os.open
    for name in "secret", "gone", "kept":
        (tmp_path / name).write_text("some text")
    for name, target in {"up": ".", "itself": "itself", "other": "kept", "broken": "nowhere"}.items():
        (tmp_path / name).symlink_to(target)
    (tmp_path / "empty").touch()
    os.mkfifo(tmp_path / "pipe")
    monkeypatch.setattr(os, "open", open_or_fail)
    text = deduplicate(monkeypatch, capsys, tmp_path)
    assert "1 files in 1 chunks" in text
    assert {cause: int(count) for count, cause in re.findall(r"left out: (\d+) \((.*)\)", text)} == {
        "link": 2,
        "link loop": 2,
        "empty": 1,
        "not a regular file": 1,
        "vanished": 1,
        "unreadable: Permission denied": 1,
    }


def test_deduplicate_example_counts_a_hard_link_once(cpu, tmp_path, monkeypatch, capsys):
    first, second = tmp_path / "first", tmp_path / "second"
    for folder in first, second:
        folder.mkdir()
    for path in first / "file", second / "copy":
        path.write_text("some text")
    for path in first / "link", first / "other link", second / "link":
        path.hardlink_to(first / "file")
    text = deduplicate(monkeypatch, capsys, first, second)
    assert re.findall(r"came before: (.*) \(", text) == ["0 of 9", "9 of 9"]
    assert re.findall(r"(\d) \(another name of a file", text) == ["2", "1"]


@pytest.mark.parametrize("in_batches", [False, True])
def test_deduplicate_example_leaves_out_holes(fast_device, tmp_path, monkeypatch, capsys, in_batches):
    if in_batches:
        monkeypatch.setattr("bitwarp.rabin.files._LOAD_BYTES", 20_000)
        monkeypatch.setattr("bitwarp.rabin.files._BATCH_BYTES", 1)
    with (tmp_path / "sparse").open("wb") as file:
        for place in 8192, 20_480, 200_704:
            os.pwrite(file.fileno(), bits(random_bytes(8192, "cpu")), place)
        file.truncate(300_001)
    if (tmp_path / "sparse").stat().st_blocks * 512 != 3 * 8192:
        pytest.skip("this file system has no holes of 4 KiB")
    (tmp_path / "only a hole").touch()
    os.truncate(tmp_path / "only a hole", 10_000)
    (tmp_path / "written zeros").write_bytes(bytes(8192))
    text = deduplicate(monkeypatch, capsys, tmp_path)
    assert f"left out: {310_001 - 3 * 8192:,} (bytes in holes)" in text
    assert "came before: 8,192 of 32,768" in text


def test_redundancy_example(cpu, tmp_path, monkeypatch, capsys):
    pytest.importorskip("xopen")
    content = bits(random_bytes(30_000, "cpu"))
    for name, each in ("first", content), ("copy", content), ("empty", b""):
        (tmp_path / name).write_bytes(each)
    for path, expected in (
        (tmp_path, "30,000 of 60,000 (50.0%)"),
        (data_file("pcap/dpkt/http.pcap"), "1,430 of 22,777"),
    ):
        monkeypatch.setattr("sys.argv", ["redundancy.py", str(path)])
        runpy.run_path(str(ROOT / "examples" / "redundancy.py"), run_name="__main__")
        assert expected in capsys.readouterr().out


@pytest.mark.parametrize(("backend", "ranks"), [("gloo", 2), *on_gpu(("nccl", 1))])
def test_all_gather_example(backend, ranks):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        place = ["--master-addr=127.0.0.1", f"--master-port={probe.getsockname()[1]}"]
    settings = uninterpreted(ROOT) | {f"{backend.upper()}_SOCKET_IFNAME": "lo"}
    settings |= {"CUDA_VISIBLE_DEVICES": ""} if backend == "gloo" else {}
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}", *place]
    script = ROOT / "examples" / "all_gather.py"
    result = subprocess.run([*command, script], env=settings, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert (
        len(re.findall(rf"sent 6\d\.\d% of the bytes over {backend}, and got the same", result.stdout))
        == ranks
    )


def carriers(monkeypatch, capsys, *arguments):
    """The frequency, the level and the number of frames of each."""
    pytest.importorskip("matplotlib")
    monkeypatch.setattr("sys.argv", ["carriers.py", *map(str, arguments)])
    runpy.run_path(str(ROOT / "examples" / "carriers.py"), run_name="__main__")
    rows = re.findall(r"(\S+) Hz +(\S+) dB  in (\d+)", capsys.readouterr().out.replace(",", ""))
    return [tuple(map(float, row)) for row in rows]


def test_carriers_example(fast_device, tmp_path, monkeypatch, capsys):
    frequencies, levels, frames = zip(*carriers(monkeypatch, capsys, tmp_path / "a.png"), strict=True)
    assert frequencies == pytest.approx((-312_500, -87_300, 120_042, 355_250), abs=2)
    assert levels == pytest.approx((-14, -40, -26, -20), abs=0.5)
    assert frames == (32, 32, 32, pytest.approx(19, abs=2))
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(("amplitude", "noise"), [(0.5, 0.1), (0, 0.1), (0, 0)])
def test_carriers_example_on_a_file(fast_device, tmp_path, monkeypatch, capsys, amplitude, noise):
    x = amplitude * torch.exp(0.5j * torch.pi * torch.arange(5000))
    (x + noise * torch.randn_like(x)).numpy().tofile(tmp_path / "a.cf32")
    arguments = tmp_path / "a.png", tmp_path / "a.cf32", "--frame", 1024
    found = carriers(monkeypatch, capsys, *arguments, "--sample-rate", 1000)
    assert found == [pytest.approx((250, -6, 4), abs=0.2)] * (amplitude > 0)
    with pytest.raises(SystemExit, match="give --sample-rate"):
        carriers(monkeypatch, capsys, *arguments)


def downloaded(name):
    try:
        pytest.importorskip("huggingface_hub").hf_hub_download(name, "model.safetensors")
    except OSError as error:
        pytest.skip(f"{name} can't be downloaded: {error}")
    return name


def test_generate_example(fast_device, monkeypatch, capsys, tmp_path):
    """Without a GPU, there is time for the model's first block alone."""
    name = downloaded("HuggingFaceTB/SmolLM2-135M")
    if not ON_GPU:
        AutoTokenizer.from_pretrained(name).save_pretrained(tmp_path)
        AutoModelForCausalLM.from_pretrained(name, num_hidden_layers=1).save_pretrained(tmp_path)
    options = "--tokens", "1", "--steps", "3", "--prompt", "One, two, three,"
    monkeypatch.setattr("sys.argv", ["generate.py", name if ON_GPU else str(tmp_path), *options])
    runpy.run_path(str(ROOT / "examples" / "generate.py"), run_name="__main__")
    lines = dict(line.split(": ", 1) for line in capsys.readouterr().out.splitlines())
    assert float(re.search(r"(\S+)% of", lines["In memory"])[1]) <= 71
    assert float(re.search(r"(\S+)% of", lines["Published"])[1]) <= 68
    assert (float(re.search(r"(\S+)%", lines["Logits"])[1]) <= 5, lines["Weights"]) == (True, "bit-identical")
    first, last = map(float, re.findall(r"\d+\.\d+", lines["Loss"]))
    assert last < first
    assert lines["Before tuning"].startswith("'One, two, three, four'" if ON_GPU else "'One, two, three,")
    assert lines["After tuning"].startswith("'One, two, three,")


def convert(model, output, monkeypatch, capsys):
    """The shares of the size that the example prints."""
    pytest.importorskip("zstandard")
    monkeypatch.setattr("sys.argv", ["convert_model.py", str(model), str(output)])
    runpy.run_path(str(ROOT / "examples" / "convert_model.py"), run_name="__main__")
    text = capsys.readouterr().out
    assert "every bit came back" in text
    return {name: float(share) for name, share in re.findall(r"(\w+) +[\d,]+ bytes  (\S+)", text)}


def test_convert_model_example_on_a_folder(cpu, tmp_path, monkeypatch, capsys):
    for i in 1, 2:
        weights = {f"weight{i}": gaussian(100, 300), f"steps{i}": torch.tensor(i)}
        safetensors.torch.save_file(weights, tmp_path / f"model-0000{i}-of-00002.safetensors")
    shares = convert(tmp_path, tmp_path / "small", monkeypatch, capsys)
    assert shares["bitwarp"] < 0.69 < shares["zstd"]
    assert sorted(vlc.contents(tmp_path / "small")) == ["steps1", "steps2", "weight1", "weight2"]


@pytest.mark.parametrize("output", ["model.safetensors", "model-00001-of-00002.safetensors", "link"])
def test_convert_model_example_keeps_its_input(cpu, tmp_path, monkeypatch, capsys, output):
    safetensors.torch.save_file({"weight": torch.ones(9)}, plain := tmp_path / "model.safetensors")
    (tmp_path / "link").symlink_to(plain)
    with pytest.raises(SystemExit):
        convert(tmp_path, tmp_path / output, monkeypatch, capsys)
    assert "choose another name" in capsys.readouterr().err
    assert safetensors.torch.load_file(plain)["weight"].tolist() == [1] * 9
    with pytest.raises(SystemExit, match="give the model's folder"):
        convert(plain, tmp_path / "small", monkeypatch, capsys)


def test_convert_model_example_by_name(compiled, tmp_path, monkeypatch, capsys):
    """zipnn 0.5.4 makes 0.428 of it."""
    name = downloaded("openai/whisper-tiny")
    assert convert(name, tmp_path / "small", monkeypatch, capsys)["bitwarp"] <= 0.438


@pytest.mark.parametrize(
    ("name", "module"), [("generate.py", "transformers"), ("convert_model.py", "zstandard")]
)
def test_a_missing_extra_is_named(monkeypatch, name, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(SystemExit, match=re.escape("pip install '.[examples]'")):
        runpy.run_path(str(ROOT / "examples" / name))

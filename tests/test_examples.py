"""The programs in examples/ run."""

import re
import runpy
import socket
import subprocess
import sys

import pytest
import torch

from support import ROOT, bits, data_file, on_gpu, random_bytes, uninterpreted


def test_compress_weights_example(fast_device, tmp_path, monkeypatch, capsys):
    safetensors = pytest.importorskip("safetensors.torch")
    weights = {"weight": torch.randn(100, 300).bfloat16(), "steps": torch.tensor(7)}
    safetensors.save_file(weights, tmp_path / "model.safetensors")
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


@pytest.mark.parametrize("block", [1, 16])
def test_experts_example(device, monkeypatch, capsys, block):
    monkeypatch.setattr("sys.argv", ["experts.py", "--tokens", "100", "--block", str(block)])
    runpy.run_path(str(ROOT / "examples" / "experts.py"), run_name="__main__")
    assert capsys.readouterr().out.startswith("The output and all 5 gradients match the plain layer's")


def test_redundancy_example(cpu, tmp_path, monkeypatch, capsys):
    pytest.importorskip("dpkt")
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


def test_generate_example(fast_device, monkeypatch, capsys):
    hub = pytest.importorskip("huggingface_hub")
    pytest.importorskip("transformers")
    name = "HuggingFaceTB/SmolLM2-135M"
    try:
        hub.hf_hub_download(name, "model.safetensors")
    except OSError as error:
        pytest.skip(f"{name} can't be downloaded: {error}")
    monkeypatch.setattr("sys.argv", ["generate.py", name, "--tokens", "2", "--prompt", "One, two, three,"])
    runpy.run_path(str(ROOT / "examples" / "generate.py"), run_name="__main__")
    size, left, identical, logits, text = capsys.readouterr().out.splitlines()
    assert float(re.fullmatch(r"Converted 210 of 211 linear layers, .* \((.*)%\)\.", size)[1]) <= 72
    assert (left, identical) == (
        "Left lm_head: its weight is tied to another tensor.",
        "Every weight is bit-identical.",
    )
    assert float(re.search(r"by (.*)%", logits)[1]) <= 5
    assert text == "One, two, three, four,"


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "safetensors", None)
    with pytest.raises(SystemExit, match=re.escape("pip install '.[examples]'")):
        runpy.run_path(str(ROOT / "examples" / "compress_weights.py"))

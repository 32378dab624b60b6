"""The examples in the manual and in docstrings run."""

import doctest
import inspect
import re
import runpy

import pytest
import torch

import bitwarp
from support import ROOT, bits, data_file, random_bytes

PAGES = [
    path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```python" in path.read_text()
]
FAMILIES = [getattr(bitwarp, name) for name in bitwarp.__all__ if name.islower()]
DOCSTRINGS = {
    each.__qualname__: (family, each.__doc__)
    for family in FAMILIES
    for thing in map(vars(family).get, family.__all__)
    for each in [thing, *filter(inspect.isfunction, vars(thing).values())]
    if ">>>" in (each.__doc__ or "")
}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(cpu, page):
    names = {}
    for code in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
        exec(code, names)


@pytest.mark.parametrize("name", DOCSTRINGS)
def test_docstring(cpu, name):
    family, text = DOCSTRINGS[name]
    test = doctest.DocTestParser().get_doctest(text, {"torch": torch, **vars(family)}, name, None, 0)
    assert doctest.DocTestRunner().run(test) == (0, text.count(">>>"))


def test_compress_weights_example(fast_device, tmp_path, monkeypatch, capsys):
    safetensors = pytest.importorskip("safetensors.torch")
    weights = {"weight": torch.randn(100, 300).bfloat16(), "steps": torch.tensor(7)}
    safetensors.save_file(weights, tmp_path / "model.safetensors")
    monkeypatch.setattr("sys.argv", ["compress_weights.py", str(tmp_path / "model.safetensors")])
    runpy.run_path(str(ROOT / "examples" / "compress_weights.py"), run_name="__main__")
    assert re.fullmatch(
        r"2 tensors, 60,008 bytes, .* \(6\d\.\d%\)\.\nEvery bit came back\.\n", capsys.readouterr().out
    )


@pytest.mark.parametrize("size", [0, 1000])
def test_reed_solomon_example(cpu, tmp_path, monkeypatch, capsys, size):
    (tmp_path / "file").write_bytes(bits(random_bytes(size, "cpu")))
    monkeypatch.setattr(
        "sys.argv", ["reed_solomon.py", str(tmp_path / "file"), "--lose", "9", "0", "1", "10"]
    )
    runpy.run_path(str(ROOT / "examples" / "reed_solomon.py"), run_name="__main__")
    assert capsys.readouterr().out.endswith("Without shards [0, 1, 9, 10], every byte came back.\n")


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

"""`profile.py --sweep`. Its jobs run on the CPU here, where hundreds of draws take seconds."""

import importlib
import json

import pytest
import torch
from torch.utils._pytree import tree_map_only

from bench import page, runner, sweep
from bench.case import Options
from bench.report import Row
from bench.sweep.draw import Draw
from support import ON_GPU

FAMILIES = "bucket", "rabin", "gf2", "vlc", "sfft", "nn"
JOBS = {
    f"{family}.{op}": build
    for family in FAMILIES
    for op, build in importlib.import_module(f"bench.sweep.{family}").JOBS.items()
}


@pytest.mark.parametrize("name", JOBS)
def test_any_draw_is_a_valid_call_that_passes_its_check(fast_device, name):
    for seed in range(3 if ON_GPU else 12):
        job = JOBS[name](draw := Draw(str(seed), (1, 700, 3000)[seed % 3]))
        assert job.check(job.run()), str(draw)


@pytest.mark.parametrize("name", JOBS)
def test_a_wrong_result_fails_its_check(fast_device, name):
    job = JOBS[name](Draw("1", 3000, is_easy=True))
    try:
        passes = job.check(tree_map_only(torch.Tensor, torch.zeros_like, job.run()))
    except ValueError:  # as when a blob of zeros is opened
        passes = False
    assert not passes


def test_a_sweep_takes_a_size_and_no_family(monkeypatch, capsys, profile_here):
    monkeypatch.setattr("bench.sweep.cases", lambda family, options: print(family, options.size) or [])
    profile_here("--sweep", "--size", "4K")
    assert capsys.readouterr().out.splitlines()[:6] == [f"{family} 4096" for family in FAMILIES]


def test_the_layers_are_compressed(fast_device):
    for seed in range(8):
        layer = JOBS["nn.CompressedLinear"](Draw(str(seed), 256)).run.func
        assert layer.nbytes < layer.weight.nbytes


def test_a_twin_shares_the_settings_and_no_trait(cpu):
    for seed in range(8):
        JOBS["gf2.mul"](draw := Draw(str(seed), 64))
        JOBS["gf2.mul"](twin := draw.twin())
        assert (twin.settings, twin.traits) == (draw.settings, {})


def test_a_seed_draws_the_same_awkward_inputs_again(fast_device):
    first, again, other = (
        [case.input for case in sweep.cases("bucket", Options(size=256, sweep=seed))] for seed in (1, 1, 2)
    )
    assert first == again != other
    assert all(first)


@pytest.mark.parametrize("limbs", [0, 1])
def test_layouts_keep_the_values(limbs):
    tensor, places = torch.arange(60).view(3, 4, 5), set()
    for seed in range(40):
        laid = Draw(str(seed), 0).lay_out(tensor, limbs)
        assert torch.equal(laid, tensor)
        places.add((laid.storage_offset(), laid.stride()))
    assert len(places) == 4


def test_the_worst_ratio_is_listed_first(monkeypatch, capsys, device, profile_here):
    measure, ratios = runner._measure, iter([1, 0.1, 2, 0.5] * 9)

    def with_a_twin(*arguments, **options):
        row = measure(*arguments, **options)
        row.peer_seconds["its twin"] = row.seconds * next(ratios) / 1000
        return row

    monkeypatch.setattr(runner, "_measure", with_a_twin)
    profile_here("bucket", "--sweep", "--size", "256", "--json")
    rows = json.loads(capsys.readouterr().out)["results"]
    listed = [round(1000 * row["peer_seconds"]["its twin"] / row["seconds"], 3) for row in rows]
    assert (listed, listed[0], len({row["op"] for row in rows})) == (sorted(listed), 0.1, 5)


def test_the_page_gets_the_worst_ten_and_keeps_its_other_tables(tmp_path):
    rows = [
        Row("gf2", "mul", f"draw {i}", True, "", 4e-6, 1, "call", None, None, {"its twin": 1e-6}, {}, None)
        for i in range(12)
    ]
    other = "<!-- bucket -->\nkept\n<!-- end -->\n"
    (path := tmp_path / "page.md").write_text(f"<!-- sweep -->\nold\n<!-- end -->\n{other}")
    page.update_sweep(path, 7, rows)
    text = path.read_text("utf-8")
    assert text.startswith("<!-- sweep -->\nThe worst of 12 draws, with seed 7:")
    assert text.endswith(
        f"| draw 9 | 4.00 us | **0.250\N{MULTIPLICATION SIGN}** its twin |\n<!-- end -->\n{other}"
    )

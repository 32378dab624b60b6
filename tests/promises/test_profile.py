import dataclasses
import io
import json
import os
import re
import subprocess
import sys
import threading
import wave

import numpy as np
import pytest

from bench import files, page, quoted, recording, report, runner
from bench.case import Options
from bench.trace import Trace
from support import ON_GPU, ROOT, data_file

SINE = np.sin(2 * np.pi * 50 / 1000 * np.arange(1000)) / 2


def profile(*arguments):
    command = [sys.executable, ROOT / "scripts" / "profile.py", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def wav(width, channels):
    numbers = (SINE * 2 ** (8 * width - 1)).astype("<i4") + (128 if width == 1 else 0)
    with wave.open(content := io.BytesIO(), "wb") as recording:
        recording.setparams((channels, width, 48000, 0, "NONE", ""))
        recording.writeframes(numbers.repeat(channels).view(np.uint8).reshape(-1, 4)[:, :width].tobytes())
    return content.getvalue()


def npy(array):
    np.save(content := io.BytesIO(), array)
    return content.getvalue()


@pytest.mark.xdist_group("huge")
@pytest.mark.main_job
def test_main_job_checks_every_family():
    result = profile("--json")
    assert result.returncode == 0, result.stderr
    output = json.loads(result.stdout)
    assert output["interpreted"] != ON_GPU
    assert {row["family"] for row in output["results"]} == {"bucket", "rabin", "gf2", "vlc", "sfft", "nn"}
    assert all(row["correct"] and row["seconds"] > 0 for row in output["results"])


def table(family, **options):
    machine, rows = runner.run([family], Options(**options, thorough=True))
    return report.as_text(machine, rows)


def test_a_capture_gives_its_payloads(device):
    pytest.importorskip("xopen")
    text = table("rabin", file=data_file("pcap/zeek/q-in-q.pcap"))
    assert "rabin.duplicates on q-in-q.pcap, 4 payloads" in text
    assert "WRONG" not in text


def test_a_zstd_capture_gives_its_payloads(device):
    pytest.importorskip("xopen")
    assert "on ethernet.pcap.zst, 6 payloads" in table("rabin", file=data_file("field/ethernet.pcap.zst"))


def test_one_family_on_a_file_is_broken_down(tmp_path, device):
    (tmp_path / "notes.txt").write_text("to be or not to be " * 20)
    text = table("rabin", file=tmp_path / "notes.txt")
    assert re.search(r"rabin.fingerprints, \w+ on notes.txt, 380 B, by stage:", text)
    assert "mark_hits" in text
    assert "WRONG" not in text
    assert ("host-to-device copy" if ON_GPU else "These are not GPU timings") in text


def test_a_signal_is_compared_with_the_dense_fft_and_plotted(tmp_path, device):
    pytest.importorskip("matplotlib")
    (tmp_path / "$x^$.npy").write_bytes(npy(SINE))
    text = table("sfft", file=tmp_path / "$x^$.npy", tones=2, plot=tmp_path / "plot.png")
    assert text.count("missed 0 of 2") == 2
    assert "recover" in text
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_a_wrong_result_fails_the_run(monkeypatch, capsys, device, profile_here):
    monkeypatch.setattr("bitwarp.reference.gf2.field.mul", lambda a, b, modulus: 0)
    with pytest.raises(SystemExit, match="a result was wrong"):
        profile_here("gf2", "--size", "64", "--fields", "8")
    assert "WRONG" in capsys.readouterr().out


def test_a_trace_holds_one_call_of_each_case(tmp_path, device):
    (tmp_path / 'a"b\\.npy').write_bytes(npy(SINE))
    _, rows = runner.run(["sfft"], Options(tmp_path / 'a"b\\.npy', tones=2), trace := Trace())
    trace.write(tmp_path / "trace.json")
    names = {event.get("name") for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"]}
    assert {f"sfft.Plan on {rows[1].input}", "recover" if ON_GPU else "bitwarp::sfft_fft"} <= names


def test_the_page_keeps_its_prose_and_tells_quoted_peers_apart(tmp_path):
    chart = pytest.importorskip("bench.chart", exc_type=ModuleNotFoundError)
    machine = report.Machine("NVIDIA H100 80GB HBM3", 3e12, {"torch": "1", "Triton": "2"})
    rows = [
        report.Row(
            op.split()[0].split(".")[0], op, name, True, "", 56e-6, 1 << 20, "B", None, 28e-6, peers, {}, None
        )
        for op, name, peers in [
            ("bucket.sort", "2^14 rows", {"torch.sort": 42e-6}),
            ("gf2 mul, bitsliced", "GF(2^32), 1 GiB", {}),
            ("gf2.ghash", "1 GiB", {}),
            ("sfft.Plan", "equal tones, n = 2^27, k = 1,000", {"torch.fft.fft": 280e-6}),
            ("nn.CompressedLinear", "Gaussian, 64 x 64, tokens = 1,024", {"cuBLAS": 84e-6}),
        ]
    ]
    path = tmp_path / "page.md"
    names = "bucket", "fields", "map", "products"
    path.write_text("".join(f"Prose.\n<!-- {name} -->\nold\n<!-- end -->\n" for name in names))
    page.update(path, machine, rows)
    text = path.read_text("utf-8").replace("\N{MULTIPLICATION SIGN}", "x")
    assert (text.count("Prose."), text.count("old")) == (4, 0)
    assert "| **0.750x** torch.sort | **0.500x** rabinGPU |" in text
    assert "| GpuBinFieldMult, quoted | 54.9 |" in text
    assert "| n = 2^27 | 28.0 us: 10.0x (5.00x) |" in text
    assert "| 64 x 64 | 1.50x (56.0 us) |" in text
    assert not quoted.seconds_for(dataclasses.replace(machine, gpu="another card"), rows[0])
    chart.draw(tmp_path / "chart.png", machine, rows)
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")


def test_a_missing_file_gets_one_line(tmp_path):
    result = profile("vlc", tmp_path / "absent")
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr == f"profile.py: {tmp_path / 'absent'}: No such file or directory\n"


@pytest.mark.parametrize(
    "arguments",
    [
        ["bucket", "file"],
        ["--size", "5"],
        ["vlc", "--size", "0"],
        ["vlc", "--tones", "3"],
        ["sfft", "--format", "cu8"],
        ["sfft", "file", "--sample-rate", "0"],
        ["vlc", "--page"],
        ["vlc", "--sweep", "--page"],
        ["vlc", "file", "--sweep"],
        ["--trace", "absent/trace.json"],
    ],
)
def test_arguments_that_make_no_sense(arguments):
    assert profile(*arguments).returncode == 2


SIGNALS = {
    "8-bit.wav": wav(1, 1),
    "stereo.WAV": wav(2, 2),
    "24-bit.wav": wav(3, 2),
    "piped.wav": b"RIFF\xff\xff\xff\xff" + wav(2, 1)[8:40] + b"\xff" * 4 + wav(2, 1)[44:],
    "32-bit.wav": wav(4, 1),
    "column.npy": npy(SINE[:, None]),
    "big-endian.npy": npy(SINE.astype(">c8")),
    "halves.npy": npy(SINE.astype("f2")[None, :, None]),
    "long-doubles.npy": npy(SINE.astype(np.clongdouble)),
    "integers.npy": npy((SINE * 2**63).astype("i8")),
}


def load(path, **options):
    return recording.load(path, Options(**options))


@pytest.mark.parametrize("name", SIGNALS)
def test_signals_as_people_save_them_need_no_extra(tmp_path, monkeypatch, capsys, name):
    monkeypatch.setitem(sys.modules, "soundfile", None)
    (tmp_path / name).write_bytes(SIGNALS[name])
    for channel in load(tmp_path / name).recording.samples:
        assert channel.numpy(force=True) == pytest.approx(SINE, abs=0.01)
    assert capsys.readouterr().err == ""


def test_a_recording_is_read_whole():
    signal = load(data_file("fft/sine.wav"))
    n = signal.recording.samples.shape[1]
    assert (signal.name, n % 48, n > files.INTERPRETER_LIMIT) == ("sine.wav", 0, True)


def test_a_recording_too_large_gives_its_start(tmp_path, monkeypatch):
    monkeypatch.setattr(recording, "free_memory", lambda: 1 << 27)
    with (tmp_path / "long.cs8").open("wb") as file:
        file.truncate(1 << 38)
    assert load(tmp_path / "long.cs8").name == "the start of long.cs8"


def test_a_recording_comes_through_a_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    threading.Thread(target=(tmp_path / "pipe").write_bytes, args=[wav(2, 2)], daemon=True).start()
    assert load(tmp_path / "pipe", format="wav").recording.samples.shape == (2, 1000)


def test_a_cut_recording_gets_one_line(tmp_path, capsys):
    (tmp_path / "half.wav").write_bytes(wav(2, 1)[:1044])
    assert load(tmp_path / "half.wav").recording.samples.shape == (1, 500)
    assert re.fullmatch(r".*half.wav: it is cut off after 500 samples.*\n", capsys.readouterr().err)


def test_each_channel_has_its_tones_in_hertz(device):
    text = table("sfft", file=data_file("field/opposite-phase.wav"), tones=2)
    assert re.search(r"channel +Hz +amplitude +phase\n +0 +1000.5 +0.5 +\S+\n +1 +1000.5 +0.5 +-?3.14", text)
    assert "WRONG" not in text


def test_flags_say_what_a_file_does_not(tmp_path):
    (tmp_path / "dump").write_bytes(npy(np.stack([0 * SINE, SINE])))
    flags = "--format", "npy", "--sample-rate", "2.4M", "--axes", "channel,time", "--tones", "2", "--json"
    result = profile("sfft", tmp_path / "dump", *flags)
    assert result.returncode == 0, result.stderr
    tones, plan, _ = json.loads(result.stdout)["results"]
    assert [(each["channel"], round(each["Hz"])) for each in tones["findings"]] == [(1, 120_000)]
    assert plan["input"].startswith("channel 1 of dump")


@pytest.mark.parametrize(
    ("fields", "columns"),
    [
        ({}, r"cycles per sample +amplitude +phase\n +0 +0.05 "),
        ({"core:sample_rate": 1000}, r"Hz with the center +amplitude +phase\n +0 +50 +433920050 "),
    ],
)
def test_tones_are_in_the_units_that_the_file_allows(tmp_path, device, fields, columns):
    SINE.astype("<f8").tofile(tmp_path / "a.sigmf-data")
    meta = {"global": {"core:datatype": "rf64_le", **fields}, "captures": [{"core:frequency": 433.92e6}]}
    (tmp_path / "a.sigmf-meta").write_text(json.dumps(meta))
    assert re.search(columns, table("sfft", file=tmp_path / "a.sigmf-meta", tones=2))


def test_a_signal_too_short_for_tones_still_has_its_bins(tmp_path, device):
    (tmp_path / "short.npy").write_bytes(npy(np.arange(5.0)))
    text = table("sfft", file=tmp_path / "short.npy")
    assert ("sfft.Plan" in text, "sfft.tones" in text, "WRONG" in text) == (True, False, False)


BAD_SIGNALS = {
    "empty.wav": (b"", "the file is empty"),
    "text.wav": (b"not a recording", "doesn't start with RIFF"),
    "cut.wav": (wav(2, 1)[:30], "cut off"),
    "silent.wav": (wav(2, 1)[:40] + bytes(4), "no samples"),
    "brace.npy": (npy(SINE).replace(b"}", b" ", 1), "not a usable .npy file"),
    "cut.npy": (npy(SINE)[:-3], "cut off"),
    "matrix.npy": (npy(np.ones((3, 3))), "ambiguous"),
    "nan.npy": (npy(np.array([1, np.nan])), "NaN"),
    "song.mp3": (b"ID3", "format is unknown"),
}


@pytest.mark.parametrize("name", BAD_SIGNALS)
def test_unusable_signals_are_named(tmp_path, name):
    content, message = BAD_SIGNALS[name]
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=f"{name}: .*{message}"):
        load(tmp_path / name)

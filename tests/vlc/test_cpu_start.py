"""The CPU codec's first call: when numba is loaded, what that survives, and its cache on disk."""

import resource
import subprocess
import sys

import pytest

from bitwarp.ops import compiling
from support import ROOT, uninterpreted

pytestmark = [pytest.mark.usefixtures("compiled"), pytest.mark.xdist_group("numba")]  # one worker compiles


def run_program(program, **environment):
    start = "import os, sys, warnings, torch\nfrom bitwarp import vlc\n"
    command, environment = [sys.executable, "-c", start + program], uninterpreted(ROOT) | environment
    return subprocess.check_output(command, env=environment, text=True, timeout=300)


def test_numba_waits_for_a_large_call_and_then_works_after_a_fork_and_at_exit():
    program = """
import atexit, numpy
torch.set_num_threads(2)
vlc.decompress(vlc.compress(torch.ones(100, 100)))
print("numba" in sys.modules)
data = numpy.arange(1 << 20) % 1000
def round_trip():
    print((vlc.decompress(vlc.compress(torch.from_numpy(data))).numpy() == data).all(), flush=True)
round_trip()
if os.fork() == 0:
    round_trip()
    os._exit(0)
os.wait()
atexit.register(round_trip)
"""
    assert run_program(program).split() == ["False", "True", "True", "True"]


def test_without_numba_a_large_tensor_gets_one_warning():
    program = """
sys.modules["numba"] = None
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    for size in 10_000, 1 << 19, 1 << 19:
        tensor = torch.zeros(size, dtype=torch.uint8)
        print(torch.equal(vlc.decompress(vlc.compress(tensor)), tensor), len(caught))
print(caught[0].filename, caught[0].message)
"""
    *counts, warning = run_program(program).splitlines()
    assert counts == ["True 0", "True 1", "True 1"]
    assert warning.startswith("<string> vlc.compress of CPU tensors")
    assert "pip install '.[cpu]'" in warning


def test_many_small_calls_earn_the_compiler(monkeypatch):
    monkeypatch.setattr(compiling, "_SMALL", 10_000)
    monkeypatch.setattr(compiling, "_PATIENCE", 20_000)
    assert [compiling.use_compiled("compress", [8000]) for _ in range(4)] == [False, False, True, True]
    assert [compiling.use_compiled("decompress", sizes) for sizes in ([0], [0] * 10, [0])] == [
        False,
        True,
        True,
    ]


ROUND_TRIP = """
import signal, threading
warnings.simplefilter("ignore")
data = torch.arange(1 << 14)
def round_trip(*_):
    from bitwarp.ops import compiling
    right = torch.equal(vlc.decompress(vlc.compress(data)), data)
    print(right, compiling._obstacles.get("compress", "untried"), flush=True)
def on_import(name, action, actions={}):
    actions[name] = action
    sys.addaudithook(lambda event, args: event == "import" and actions.pop(args[0], int)())
"""


@pytest.mark.parametrize("module", ["numba.core.types", "numba.np.arraymath"])  # the second, as it compiles
@pytest.mark.parametrize("imported", [False, True])
def test_a_first_call_outlasts_ctrl_c_and_a_handlers_own_call(tmp_path, module, imported):
    (tmp_path / "job.py").write_text("from __main__ import round_trip\nround_trip()")
    program = f"""
def handler(*_):
    round_trip()
    raise KeyboardInterrupt
signal.signal(signal.SIGINT, handler)
on_import({module!r}, lambda: os.kill(os.getpid(), signal.SIGINT))
sys.path.append({str(tmp_path)!r})
try:
    {"import job" if imported else "round_trip()"}
except KeyboardInterrupt:
    round_trip()
"""
    assert run_program(ROUND_TRIP + program).splitlines() == ["True None", "True None"]


def test_a_handler_that_interrupts_the_programs_own_use_of_numba_gets_the_reference():
    program = """
signal.signal(signal.SIGUSR1, round_trip)
on_import("numba.core.types", lambda: signal.raise_signal(signal.SIGUSR1))
on_import("numba.np.arraymath", lambda: signal.raise_signal(signal.SIGUSR1))
import numba
numba.njit(lambda: 1)()
round_trip()
"""
    assert run_program(ROUND_TRIP + program).splitlines() == ["True untried", "True untried", "True None"]


def test_a_fork_while_another_thread_compiles_gets_the_reference():
    program = """
compiling, forked = threading.Event(), threading.Event()
on_import("numba.np.arraymath", lambda: (compiling.set(), forked.wait()))
threading.Thread(target=round_trip).start()
compiling.wait()
if os.fork() == 0:
    round_trip()
    os._exit(0)
os.wait()
forked.set()
"""
    child, parent = run_program(ROUND_TRIP + program).splitlines()
    assert (child.startswith("True this process was forked"), parent) == (True, "True None")


@pytest.mark.parametrize(
    ("module", "obstacle"), [("llvmlite.binding", "be imported"), ("numba.np.arraymath", "compile it")]
)
def test_a_broken_numba_leaves_the_reference(module, obstacle):
    program = f"on_import({module!r}, lambda: open('/absent.so'))\nround_trip()"
    assert run_program(ROUND_TRIP + program).startswith(f"True numba can't {obstacle} (FileNotFoundError")


@pytest.fixture
def first_call(tmp_path, monkeypatch):
    """Compiles a function anew, with its cache in `tmp_path`, and says whether that served."""
    from bitwarp.cpu_kernels.jit import entry

    def first_call(number=21):
        doubled = entry(lambda number: 2 * number)
        assert repr(doubled(number)) == repr(2 * number)
        return bool(doubled.stats.cache_hits)

    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    return first_call


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("damage", ["emptied", "cut", "zeroed", "flipped"])
def test_a_damaged_cache_is_rebuilt(first_call, tmp_path, suffix, damage):
    assert [first_call(), first_call()] == [False, True]
    (path,) = tmp_path.rglob(f"*.{suffix}")
    data = path.read_bytes()
    at = max(data.find(b"\x7fELF"), 0)  # the machine code, if any
    flipped = data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]
    path.write_bytes(
        {"emptied": b"", "cut": data[:-9], "zeroed": bytes(len(data)), "flipped": flipped}[damage]
    )
    assert [first_call(), first_call()] == [False, True]


def test_code_that_was_cached_under_another_key_isnt_run(first_call, tmp_path):
    assert [first_call(21), first_call(0.25)] == [False, False]
    for_ints, for_floats = sorted(tmp_path.rglob("*.nbc"))
    for_floats.write_bytes(for_ints.read_bytes())
    assert [first_call(0.25), first_call(0.25)] == [False, True]


def test_a_function_compiles_on_a_full_disk(first_call):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        served = [first_call(), first_call()]
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [*served, first_call(), first_call()] == [False, False, False, True]


def test_a_function_compiles_with_nowhere_to_cache_it(first_call, monkeypatch):
    def refuse(locator):
        raise PermissionError

    monkeypatch.setattr("numba.core.caching._CacheLocator.ensure_cache_path", refuse)
    assert [first_call(), first_call()] == [False, False]

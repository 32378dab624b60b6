"""Any call may interrupt any other, and any call may be cut short, with no wrong result."""

import contextlib
import itertools
import signal
import sys
from pathlib import Path

import pytest
import torch
from triton.runtime.interpreter import interpreter_builder

import bitwarp
from bitwarp import bucket, rabin, vlc
from bitwarp.ops import mailbox, plans
from bitwarp.ops.rabin import turns
from jobs import INPUTS, compress, compress_into, fingerprints, route
from large_jobs import ALL_INPUTS, ALL_SYNCING
from support import ON_GPU, by_reference, gaussian, random_bytes

PACKAGE = str(Path(bitwarp.__file__).parent)
every_job = pytest.mark.parametrize("job", ALL_INPUTS, ids=lambda job: job.__name__)


def assert_same(got, expected):
    torch.testing.assert_close(got, expected, rtol=0, atol=0, check_device=False)


@contextlib.contextmanager
def before_each_line(handler):
    """Call it wherever the package's code could meet a signal. It isn't traced itself."""

    def trace(frame, event, arg):
        if not frame.f_code.co_filename.startswith(PACKAGE):
            return None
        if event == "line":
            handler()
        return trace

    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(None)


def other_calls(device):
    """Calls that leave sizes and a bad verdict in their mailbox, and check their own results."""
    ids, bad = torch.arange(5, device=device), torch.full((3,), 99, device=device)

    def call():
        assert len(bucket.route(ids, 9, block=4).order) == 20
        with pytest.raises(ValueError, match="ids must"):
            bucket.route(bad, 9, block=4)

    call()
    return call


@pytest.mark.parametrize("job", [route, fingerprints, compress], ids=lambda job: job.__name__)
def test_a_call_between_the_wait_and_the_read_changes_nothing(device, job, monkeypatch):
    inputs, others, read, inside = INPUTS[job](device), other_calls(device), mailbox.Mailbox.read, []

    def read_and_interrupt(box):
        values = read(box)
        if not inside:
            inside.append(others)
            others()
            inside.clear()
        return values

    monkeypatch.setattr(mailbox.Mailbox, "read", read_and_interrupt)
    assert_same(job(*inputs), by_reference(job, *inputs))


@pytest.mark.gpu
@every_job
def test_a_call_before_each_line_changes_nothing(device, job):
    inputs, others = ALL_INPUTS[job](device), other_calls(device)
    expected = job(*inputs)
    with before_each_line(others):
        got = job(*inputs)
    assert_same(got, expected)


def test_a_call_may_interrupt_the_making_of_a_plan(cpu, monkeypatch):
    monkeypatch.setattr(plans, "MOST_PLANS", 2)
    keys, counts = torch.arange(9), itertools.count(1)
    with before_each_line(lambda: (n := next(counts)) < 500 and bucket.assign(keys, num_buckets=n)):
        assert bucket.route(keys, 9).order.tolist() == keys.tolist()
    assert (next(counts) > 20, len(plans._plans) <= 3) == (True, True)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "job", sorted(ALL_SYNCING, key=lambda job: job.__name__), ids=lambda job: job.__name__
)
def test_a_call_that_is_cut_short_leaves_later_calls_right(device, job):
    """Its stream is busy, so any kernel that it leaves behind runs during the later calls."""
    inputs, others, busy = ALL_INPUTS[job](device), other_calls(device), torch.cuda.Stream()
    expected, lines = job(*inputs), itertools.count()
    with before_each_line(lambda: next(lines)):
        job(*inputs)
    total = next(lines)
    for last in range(0, total, total // 150 + 1):

        def interrupt(left=iter(range(last))):  # noqa: B008
            if next(left, None) is None:
                raise KeyboardInterrupt

        torch.cuda.synchronize()
        with torch.cuda.stream(busy), contextlib.suppress(KeyboardInterrupt):
            torch.cuda._sleep(1_000_000)
            with before_each_line(interrupt):
                job(*inputs)
        turns._holders.clear()  # a trace, unlike a handler, can cut short the clause that does this
        others()
        while not busy.query():
            others()
    assert_same(job(*inputs), expected)


@pytest.mark.gpu
def test_a_handler_that_runs_during_the_wait(device):
    big, small, sizes = gaussian(1 << 26, device=device), gaussian(100, device=device), []
    expected = vlc.compress(big), len(vlc.compress(small))
    former = signal.signal(signal.SIGALRM, lambda *_: sizes.append(len(vlc.compress(small))))
    try:
        torch.cuda._sleep(400_000_000)
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        blob = vlc.compress(big)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, former)
    assert (torch.equal(blob, expected[0]), sizes) == (True, [expected[1]])


@pytest.mark.skipif(ON_GPU, reason="only the interpreter lets us choose the order")
def test_programs_may_start_in_any_order(device, monkeypatch):
    """Each runs to its end before the next starts. One that waits for a later one would wait for ever."""
    builder = type(interpreter_builder)
    set_index, load, looks = builder.set_grid_idx, builder.create_masked_load, itertools.count()

    def load_or_give_up(self, *args):
        assert not args[-1] or next(looks) < 200, "a program waits for one that hasn't started"
        return load(self, *args)

    monkeypatch.setattr(builder, "set_grid_idx", lambda b, x, y, z: set_index(b, b.grid_dim[0] - 1 - x, y, z))
    monkeypatch.setattr(builder, "create_masked_load", load_or_give_up)

    data = gaussian(70_000)
    assert_same(compress_into(data), by_reference(compress_into, data))
    assert_same(
        vlc.compress([data, data[:40_000]]), by_reference(lambda x: vlc.compress([x, x[:40_000]]), data)
    )
    packets = random_bytes(9000, device), torch.arange(0, 9001, 3)

    def sample(*args):
        return rabin.fingerprints(*args, window=2, mask_bits=2)

    assert_same(sample(*packets), by_reference(sample, *packets))

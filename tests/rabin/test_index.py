"""`rabin.Index` numbers digests as a dict does, and keeps them."""

import copy
import hashlib
import io
import pickle
from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from bitwarp import Status, rabin
from bitwarp.ops.launch import Launch
from bitwarp.ops.rabin.index import _HostTable, add_into_op, find_op
from bitwarp.rabin.index import _add_by_op
from bitwarp.reference import rabin as reference
from signal_steps import interrupt, some_steps, with_handler
from support import ON_GPU, ROOT, byte_tensor, misaligned, random_bytes


def named(numbers, device):
    content = b"".join(hashlib.sha256(str(number).encode()).digest() for number in numbers)
    return byte_tensor(content, device).view(len(content) // 32, 32)


def check(batches, device):
    index, known = rabin.Index(device), {}
    for batch in batches:
        rows = list(map(bytes, batch.cpu().numpy()))
        assert index.find(batch).tolist() == [known.get(row, -1) for row in rows]
        assert index.add(batch).tolist() == reference.number(known, rows)
        assert len(index) == len(known)
    assert list(map(bytes, index.digests.cpu().numpy())) == list(known)


@given(st.lists(st.lists(st.integers(0, 60), max_size=50), min_size=1, max_size=5 if ON_GPU else 3))
def test_numbers_follow_first_appearance(anywhere, batches):
    check([named(batch, anywhere) for batch in batches], anywhere)


@pytest.mark.sanitize
def test_it_grows_through_many_batches(device, monkeypatch):
    monkeypatch.setattr("bitwarp.rabin.index._REHASHED", 5000 if ON_GPU else 150)
    size = 9000 if ON_GPU else 100
    pool = random_bytes(32 * 4 * size, device).view(-1, 32)
    check([misaligned(pool[torch.randint(size * step, (size,))]) for step in range(1, 5)], device)


@pytest.mark.parametrize("rows", [1023, 1024, 4500])
def test_a_batch_whose_marks_take_several_programs_and_steps(device, monkeypatch, rows):
    monkeypatch.setattr("bitwarp.ops.rabin.index.TOTALS_PROGRAMS", 3)
    check([named(torch.randint(rows, (size,)).tolist(), device) for size in (9, rows)], device)


def test_digests_that_differ_in_one_byte_are_told_apart(anywhere):
    check([torch.eye(32, dtype=torch.uint8, device=anywhere).repeat(2, 1), named([], anywhere)], anywhere)


@pytest.mark.parametrize("word", range(4))
def test_digests_that_are_alike_do_not_crowd_together(anywhere, word):
    """Long runs of full slots are what would make it quadratic."""
    digests = torch.zeros((2000, 4), dtype=torch.int64, device=anywhere)
    digests[:, word] = torch.arange(2000) << 48
    index = rabin.Index(anywhere)
    assert index.add(digests.view(torch.uint8)).tolist() == list(range(2000))
    assert (index._arrays.table == 0).nonzero()[:, 0].diff().max() < 150


@pytest.mark.gpu
def test_millions_at_once_and_one_digest_millions_of_times(device):
    pool, picks = (
        random_bytes(32 << 22, device).view(-1, 32),
        torch.randint(1 << 22, (1 << 23,), device=device),
    )
    picks[::2] = 7
    rows = torch.arange(len(picks), device=device)
    earliest = torch.full_like(rows, len(rows)).scatter_reduce(0, picks, rows, "amin")[picks]
    before = torch.cuda.memory_allocated()
    index = rabin.Index(device)
    assert torch.equal(index.add(pool[picks]), ((earliest == rows).cumsum(0) - 1)[earliest])
    index.add(random_bytes(32, device).view(1, 32))
    assert torch.cuda.memory_allocated() - before < 75 * len(index)


def test_with_no_sync_it_adds_all_or_nothing(anywhere):
    index, out = rabin.Index(anywhere), torch.zeros(4, dtype=torch.int64, device=anywhere)
    index.reserve(4)
    assert (index.add_into(out, named([5, 6, 5, 7], anywhere)), out.tolist()) == (Status.OK, [0, 1, 0, 2])
    assert index.add_into(out, named([5, 8, 9, 7], anywhere)) == Status.OVERFLOW
    assert (len(index), index.find(named([8, 7], "cpu")).tolist()) == (3, [-1, 2])
    assert (index.add_into(out, named([9, 9, 5, 7], anywhere)), out.tolist()) == (Status.OK, [3, 3, 0, 2])


@pytest.mark.parametrize("failing_call", [1, 2, 3])
def test_running_out_of_memory_leaves_it_as_it_was(fast_device, monkeypatch, failing_call):
    """Those calls are the first try, the copy of the old digests, and the second try."""

    def add_or_fail(*args):
        calls.append(args)
        if len(calls) == failing_call:
            raise torch.OutOfMemoryError
        return add_into_op(*args)

    index, calls = rabin.Index(fast_device), []
    index.add(named(range(10), fast_device))
    monkeypatch.setattr("bitwarp.rabin.index.add_into_op", add_or_fail)
    monkeypatch.setattr("bitwarp.rabin.index._plan_add", lambda digests: _add_by_op)
    with pytest.raises(torch.OutOfMemoryError):
        index.add(named(range(5, 50), fast_device))
    assert (len(index), index.find(named([9, 10], fast_device)).tolist()) == (10, [9, -1])
    assert index.add(named([20], fast_device)).tolist() == [10]


def holding_three(device, room):
    (index := rabin.Index(device)).reserve(room)
    index.add(named(range(3), device))
    return index


def assert_holds_three_or_eight(index):
    """Return which."""
    count, probes = len(index), named(range(9), index.device)
    assert count in (3, 8)
    assert torch.equal(index.digests, probes[:count])
    assert index.find(probes).tolist() == [*range(count), *[-1] * (9 - count)]
    return count


def steps_of_add(device, room, count):
    digests = named(range(1, 8), device)
    return some_steps(lambda: partial(holding_three(device, room).add, digests), count), digests


@pytest.mark.parametrize("room", [3, 8])
def test_an_interrupted_add_adds_all_or_nothing(fast_device, room):
    (steps, digests), counts = steps_of_add(fast_device, room, 100), set()
    for step in steps:
        interrupt(partial((index := holding_three(fast_device, room)).add, digests), step)
        counts.add(assert_holds_three_or_eight(index))
        assert (index.add(digests).tolist(), assert_holds_three_or_eight(index)) == ([*range(1, 8)], 8)
    assert counts == {3, 8}


@pytest.mark.parametrize("room", [3, 8])
def test_a_handler_may_read_and_save_it_but_not_add(fast_device, room):
    (steps, digests), refusals = steps_of_add(fast_device, room, 30), []

    def handler(index):
        for each in index, torch.load(io.BytesIO(saved(index))):
            assert_holds_three_or_eight(each)
        try:
            assert index.add(digests).tolist() == [*range(1, 8)]
        except RuntimeError as error:
            refusals.append(str(error)[:27])

    for step in steps:
        index = holding_three(fast_device, room)
        numbers, _ = with_handler(partial(index.add, digests), step, partial(handler, index))
        assert (numbers.tolist(), assert_holds_three_or_eight(index)) == ([*range(1, 8)], 8)
    assert set(refusals) == {"another call is using this "}


def test_its_calls_compile_and_follow_its_growth(fast_device):
    def use(digests):
        out = index.find(digests)
        return out.clone(), index.add_into(out, digests), out

    index = holding_three(fast_device, 4)
    compiled = torch.compile(use, fullgraph=True, backend="inductor" if ON_GPU else "aot_eager")
    for count in 3, 4:
        index.reserve(count + 1)
        results = compiled(named([1, count], fast_device))
        assert [each.tolist() for each in results] == [[1, -1], Status.OK, [1, count]]


def test_an_exported_index_works_under_another_processs_seed(fast_device, monkeypatch):
    class Find(torch.nn.Module):
        def forward(self, digests):
            return index.find(digests)

    with monkeypatch.context() as patch:
        patch.setattr("bitwarp.rabin.index.SEED", 12345)
        (index := rabin.Index(fast_device)).add(digests := named(range(20), fast_device))
        torch.export.save(torch.export.export(Find(), (digests,)), file := io.BytesIO())
    assert torch.export.load(io.BytesIO(file.getvalue())).module()(digests).tolist() == [*range(20)]
    with pytest.raises(ValueError, match="export it again"):
        find_op(digests, index._arrays.keys, index._arrays.table[:-1])


def test_the_reference_reads_the_kernels_table(device):
    (index := rabin.Index(device)).add(digests := named(range(50), device))
    host = _HostTable(*(part.cpu() for part in index._arrays[:2]))
    assert [host.find(bytes(row)) for row in digests.tolist()] == [*range(50)]


def capture(call, monkeypatch):
    """The call's result, and a function that replays it. The interpreter's graph is a list of launches."""
    if ON_GPU:
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            result = call()
        return result, graph.replay
    launches = []
    with monkeypatch.context() as patch:
        patch.setattr("bitwarp.ops.rabin.home.is_capturing", lambda like: True)
        patch.setattr(Launch, "__call__", lambda *args: launches.append(args))
        result = call()
    return result, lambda: [launch(*args) for launch, *args in launches]


def test_a_graph_follows_an_index_that_grows(device, monkeypatch):
    index, digests = holding_three(device, 4), named([0, 1], device)
    index.add_into(out := index.find(digests), digests)
    (found, status), replay = capture(
        lambda: (index.find(digests), index.add_into(out, digests)), monkeypatch
    )
    for count in 20, 50:
        left = index._arrays
        index.add(named(range(count), device))
        for part in left:  # as if their memory served other tensors now
            part.fill_(7)
        digests.copy_(named([count, count - 1], device))
        replay()
        assert (int(status), len(index)) == (Status.OVERFLOW, count)
        index.reserve(count + 1)
        replay()
        assert (int(status), found.tolist(), out.tolist()) == (Status.OK, [-1, count - 1], [count, count - 1])
        assert torch.equal(index.digests, named(range(count + 1), device))
        assert index.find(digests).tolist() == [count, count - 1]
        assert all((part == 7).all() for part in left)


@pytest.mark.gpu
def test_calls_on_other_streams_run_in_order(device):
    index, digests = holding_three(device, 8), named(range(8), device)
    index.add_into((out := index.find(digests))[:3], digests[:3])
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        index.add_into(out, digests)
    assert assert_holds_three_or_eight(index) == 8


def saved(index):
    torch.save(index, file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize("count", [0, 30])
def test_copies_go_on_numbering_alike(fast_device, count):
    with torch.inference_mode():
        (index := rabin.Index(fast_device)).add(named(range(count), "cpu"))
    copies = copy.deepcopy(index), pickle.loads(pickle.dumps(index)), index.to("cpu"), index.to(fast_device)
    for each in *copies, torch.load(io.BytesIO(saved(index)), "cpu"), index:
        assert each.add(named([99, *range(count)], "cpu")).tolist() == [count, *range(count)]
    assert repr(index) == f"<Index of {count + 1} digests on {fast_device}>"


def test_what_is_stored_does_not_depend_on_its_room(cpu):
    roomy, grown = rabin.Index(cpu), rabin.Index(cpu)
    roomy.reserve(1000)
    for index in roomy, grown:
        index.add(named(range(7), cpu))
    expected = {"version": 1, "sha256": hashlib.sha256(named(range(7), cpu).numpy()).hexdigest()}
    for state in roomy.__getstate__(), grown.__getstate__():
        assert bytes(state.pop("digests").untyped_storage()) == named(range(7), cpu).numpy().tobytes()
        assert state == expected


def test_an_index_of_version_1_opens_for_good(anywhere):
    index = torch.load(ROOT / "tests" / "blobs" / "index-v1.pt", anywhere)
    assert index.add(named([3, 0, 20], anywhere)).tolist() == [3, 0, 20]


def test_a_damaged_index_is_refused(cpu):
    (index := rabin.Index(cpu)).add(digests := named(range(5), cpu))
    content, first = saved(index), bytes(digests[0].tolist())
    for other in bytes([first[0] ^ 1]) + first[1:], bytes(32):
        with pytest.raises(ValueError, match="the saved index is damaged"):
            torch.load(io.BytesIO(content.replace(first, other)))
    state, twice = index.__getstate__(), digests.repeat(2, 1)
    for change, message in [
        ({"digests": digests[:4]}, "damaged"),
        ({"digests": twice, "sha256": hashlib.sha256(twice.numpy()).hexdigest()}, "damaged"),
        ({"sha256": None}, "damaged"),
        ({"digests": digests.view(10, 16)}, "must have shape"),
        ({"version": 2}, "has format version 2"),
    ]:
        with pytest.raises(ValueError, match=message):
            object.__new__(rabin.Index).__setstate__(state | change)


def test_digests_of_the_wrong_kind_are_refused(cpu):
    index, digests = rabin.Index(cpu), named(range(2), cpu)
    for call in index.add, index.find, lambda digests: index.add_into(torch.zeros(2).long(), digests):
        for wrong in digests[0], digests[:, :16], digests[None]:
            with pytest.raises(ValueError, match=r"digests must have shape \(n, 32\)"):
                call(wrong)
        for wrong in digests.long(), digests.tolist():
            with pytest.raises(TypeError, match="digests must"):
                call(wrong)
    with pytest.raises(ValueError, match="out must have shape"):
        index.add_into(torch.zeros(3).long(), digests)

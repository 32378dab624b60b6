"""Plans: when one is made, what it keeps, and that a warm call has lost none of the first one's checks."""

import gc
import itertools
import threading
import typing
import weakref

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from triton import knobs

from bitwarp import Status, bucket, clmad, gf2, rabin, sfft, vlc
from bitwarp.ops import forms, mailbox, plans, register, status
from bitwarp.ops.gf2.elementwise import mul_op
from bitwarp.ops.launch import Launch
from jobs import INPUTS
from support import random_bytes, use_kernels

every_job = pytest.mark.parametrize("job", INPUTS, ids=lambda job: job.__name__)
FIELD = gf2.Field(8)


@every_job
def test_a_plan_serves_new_sizes_and_keeps_no_tensor(device, job):
    inputs = INPUTS[job](device, 120)
    results = job(*inputs)
    count, tensors = len(plans._plans), [weakref.ref(each.untyped_storage()) for each in (*inputs, *results)]
    del inputs, results
    gc.collect()
    assert [each for each in tensors if each() is not None] == []
    job(*INPUTS[job](device, 168))
    assert len(plans._plans) == count > 0


def calls(device):
    """For each op, a function of its tensors, and good ones."""
    data, offsets = random_bytes(99, device), torch.tensor([0, 50, 99], device=device)
    ids, book, wide = (data % 4).long(), vlc.Codebook.from_data(data), gf2.Field(128)
    encoded, blob = vlc.encode(data, book), vlc.compress(data)

    def longs(*shape):
        return offsets.new_zeros(shape)

    return [
        (bucket.sort, ids, data),
        (bucket.assign, ids),
        (lambda *a: bucket.partition(*a, num_buckets=4), ids, data),
        (
            lambda a, b, c, d, e: bucket.partition_into(bucket.Partitioned(a, (b,), c), d, e),
            longs(99),
            data.clone(),
            longs(5),
            ids,
            data,
        ),
        (lambda a: bucket.route(a, 4), ids),
        (lambda a, *out: bucket.route_into(bucket.Routed(*out), a), ids, longs(99), longs(5), longs(99)),
        (rabin.fingerprints, data, offsets),
        (
            lambda a, b, *out: rabin.fingerprints_into(rabin.Fingerprints(*out), a, b),
            data,
            offsets,
            longs(9),
            longs(9),
            longs(3),
        ),
        (rabin.chunk, data),
        (rabin.chunk_into, longs(9), longs(), data),
        (FIELD.mul, data, data),
        (FIELD.solve, data.new_ones(2, 2).triu(), data[:2]),
        (FIELD.fft, data[:4]),
        (wide.add, longs(5, 2), longs(5, 2)),
        (vlc.compress, data),
        (vlc.compress_into, data.new_zeros(999), data),
        (vlc.decompress, blob),
        (lambda a, b: vlc.decompress(a, out=b), blob, data.clone()),
        (vlc.decompress_into, data.clone(), blob),
        (lambda a, b, c: vlc.encode(a, vlc.Codebook._of(b, c, 11)), data, book.codewords, book.lengths),
        (
            lambda *a: vlc.decode(vlc.Encoded(*a, 99, torch.uint8), book),
            encoded.stream,
            encoded.tile_starts,
            encoded.segment_ends,
        ),
        (lambda a: sfft.fft(a, 50), data.float()),
    ]


def spoilt(tensor, others):
    """Stand-ins for it that may be invalid, some of them with the same key."""
    yield from (None, tensor.to(torch.complex128), tensor.to("meta"), tensor[None], tensor.to_sparse())
    yield tensor.detach().float().requires_grad_()
    if tensor.ndim:
        yield from (tensor[:0], tensor[..., :-1].contiguous(), tensor[:1].expand(tensor.shape))
    yield from (other for other in others if other.dtype == tensor.dtype)


def outcome(call, args):
    try:
        call(*args)
    except (
        TypeError,
        ValueError,
        RuntimeError,
    ) as error:  # the last is torch's, for a size on the meta device
        return type(error), str(error)
    return None


def test_a_bad_call_after_a_good_one_gets_the_error_of_a_first(cpu):
    errors = 0
    for call, *good in calls(cpu):
        for i, tensor in enumerate(good):
            for bad in spoilt(tensor, good):
                args, kept = [*good[:i], bad, *good[i + 1 :]], [each.clone() for each in good]
                plans._plans.clear()
                first = outcome(call, args)
                list(map(torch.Tensor.copy_, good, kept))
                assert (outcome(call, good), outcome(call, args)) == (None, first), (call, i, bad)
                list(map(torch.Tensor.copy_, good, kept))
                errors += first is not None
    assert errors > 250


def test_equal_options_of_another_type_are_checked(cpu):
    keys = torch.arange(9)
    assert bucket.sort(keys, num_buckets=1).offsets.tolist() == [0, 9]
    for bad in True, 1.0:
        with pytest.raises(TypeError, match="num_buckets must be an int"):
            bucket.sort(keys, num_buckets=bad)


def test_a_gradient_is_refused_after_a_call_without_one(cpu):
    x = torch.ones(9, requires_grad=True)
    with torch.no_grad():
        bucket.sort(x)
    with pytest.raises(ValueError, match="must not require grad"):
        bucket.sort(x)


def test_the_cache_is_bounded_and_right_in_threads(cpu, monkeypatch):
    monkeypatch.setattr(plans, "MOST_PLANS", 8)
    keys, sizes = torch.arange(9), []

    def work():
        sizes.extend(len(bucket.assign(keys, num_buckets=n).counts) for n in range(1, 200))

    threads = [threading.Thread(target=work) for _ in range(4)]
    for action, thread in itertools.product([threading.Thread.start, threading.Thread.join], threads):
        action(thread)
    assert (sorted(sizes), len(plans._plans)) == (sorted([*range(1, 200)] * 4), 8)


class SeenByDispatch(TorchDispatchMode):
    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.seen.append(str(op))
        return op(*args, **(kwargs or {}))


class SeenByFunction(TorchFunctionMode):
    __torch_function__ = SeenByDispatch.__torch_dispatch__


@pytest.mark.parametrize("kind", [SeenByDispatch, SeenByFunction])
def test_a_mode_sees_a_warm_call(device, kind):
    a, mode = random_bytes(9, device), kind()
    expected, mode.seen = FIELD.mul(a, a), []
    with mode:
        product = FIELD.mul(a, a)
    assert (torch.equal(product, expected), mode.seen.count("bitwarp.gf2_mul.default")) == (True, 1)


def test_what_isnt_a_plain_tensor_goes_through_the_dispatcher(device):
    x = torch.randn(9, dtype=torch.complex64, device=device)
    a, marked = random_bytes(9, device), type("Marked", (torch.Tensor,), {})
    expected = FIELD.mul(a, a)
    assert torch.equal(product := FIELD.mul(a.as_subclass(marked), a), expected)
    assert type(product) is marked
    assert FIELD.mul(a.to("meta"), a.to("meta")).is_meta
    with FakeTensorMode() as mode:
        assert FIELD.mul(mode.from_tensor(a), mode.from_tensor(a)).shape == a.shape
    assert torch.equal(torch.func.functionalize(FIELD.mul)(a, a), expected)
    for view in x, x.conj():
        assert torch.equal(vlc.decompress(vlc.compress(view)), view)


def test_a_warm_call_follows_clmad_disabled(device, monkeypatch):
    if not clmad.is_used():
        pytest.skip(clmad.explain())
    field, paths, call = gf2.Field(32), [], Launch.__call__
    monkeypatch.setattr(
        Launch, "__call__", lambda self, *args: paths.append(self._ptxas) or call(self, *args)
    )
    a = field.tensor([3, 5], device)
    field.mul(a, a)
    with clmad.disabled():
        assert field.tolist(field.mul(a, a)) == [5, 17]
    field.mul(a, a)
    assert [path is None for path in paths] == [False, True, False]


def test_buffers_get_a_new_version(anywhere):
    ids = torch.arange(4, device=anywhere)
    out = bucket.Routed.empty([4], 4, device=anywhere)
    for _ in range(2):
        before = [part._version for part in out]
        bucket.route_into(out, ids)
        assert all(part._version > version for part, version in zip(out, before, strict=True))


def test_plans_from_inference_mode_serve_outside_it(device, monkeypatch):
    monkeypatch.setattr(mailbox, "_free_pinned", [])
    monkeypatch.setattr(mailbox, "_free_plain", [])

    def work():
        with torch.inference_mode():
            bucket.route(torch.arange(4, device=device), 4)
        results.extend(bucket.route(torch.arange(n, device=device), 4).order for n in (0, 4))

    results, thread = [], threading.Thread(target=work)
    thread.start()
    thread.join()
    assert [(each.tolist(), each.is_inference()) for each in results] == [([], False), ([0, 1, 2, 3], False)]


def test_an_op_keeps_its_functions_type():
    assert typing.get_type_hints(mul_op) == {
        "a": torch.Tensor,
        "b": torch.Tensor,
        "modulus": str,
        "return": torch.Tensor,
    }


def test_an_op_that_syncs_is_refused_where_it_has_no_steps(monkeypatch):
    def copy(values: torch.Tensor) -> torch.Tensor:
        return values.clone()

    values = torch.arange(3)
    with torch.library._scoped_library("bitwarp", "FRAGMENT") as library:
        monkeypatch.setattr(register, "_LIBRARY", library)
        copy_op = forms.syncing("stepless", buffers=["out"])(copy)
        use_kernels(lambda tensor: False, monkeypatch.setattr)
        assert torch.equal(copy_op(values), values)
        use_kernels(lambda tensor: True, monkeypatch.setattr)
        for form, buffers in (copy_op, []), (copy_op.into, [values.clone()]):
            with pytest.raises(NotImplementedError, match="stepless has no steps"):
                form(values, *buffers)
    assert "stepless" not in list(torch.ops.bitwarp)


def test_users_flags_are_the_kernels():
    assert list(map(int, Status)) == [status.OVERFLOW, status.BAD_DATA]


@pytest.mark.gpu
@every_job
def test_the_quick_allocator_gives_the_same_results(device, job):
    """Every other test poisons fresh memory, and so goes without it."""
    inputs = INPUTS[job](device)
    expected = job(*inputs)
    torch.use_deterministic_algorithms(False)
    torch.testing.assert_close(job(*inputs), expected, rtol=0, atol=0, check_stride=True)


def test_a_call_syncs_once_where_its_size_is_known(device, monkeypatch):
    data, offsets = random_bytes(99, device), torch.tensor([0, 50, 99], device=device)
    book, blob = vlc.Codebook.from_data(data), vlc.compress(data)
    encoded, reads, read = vlc.encode(data, book), [], mailbox.Mailbox.read
    clmad.is_used(device)  # its first use tests the instruction, and reads that result
    monkeypatch.setattr(mailbox.Mailbox, "read", lambda *args: reads.append(1) or read(*args))
    for name in "item", "tolist", "cpu", "__bool__", "__int__":
        monkeypatch.setattr(torch.Tensor, name, None)
    bucket.partition(data, num_buckets=256), bucket.route(data, 256, block=4)
    rabin.fingerprints(data, offsets), rabin.chunk(data), rabin.duplicates(data, offsets)
    vlc.encode(data, book), vlc.decode(encoded, book), vlc.compress(data)
    vlc.decompress(blob, out=data), vlc.decompress([blob, blob], out=[data, data.clone()])
    monkeypatch.undo()
    assert len(reads) == 10


@pytest.mark.gpu
def test_a_launch_hook_sees_warm_calls(device):
    data, names = random_bytes(99, device), []
    blob = vlc.compress(data)
    vlc.decompress(blob)
    knobs.runtime.launch_enter_hook.add(hook := lambda metadata: names.append(metadata.get()["name"]))
    try:
        for _ in range(2):
            assert torch.equal(vlc.decompress(blob), data)
    finally:
        knobs.runtime.launch_enter_hook.remove(hook)
    assert names == ["open_stripes", "unpack_tiles"] * 2


def test_the_log_shows_what_each_call_chose(device, caplog):
    keys = torch.arange(9, device=device)
    bucket.sort(keys, num_buckets=4)
    assert not caplog.records
    with caplog.at_level("DEBUG", "bitwarp"):
        bucket.sort(keys, num_buckets=4)
    call, *launches = caplog.messages
    assert call.startswith(f"bucket_sort, by its kernels, on [['int64[9] on {device}']")
    assert (len(launches), "programs, with {'num_warps'" in launches[0]) == (1, True)

"""An end gives the bytes that were sent, or refuses, whatever befalls its state."""

import contextlib
import copy
import io
import random
import threading
from functools import partial

import pytest
import torch

from bitwarp import Status, rabin
from bitwarp.ops.rabin.decoding import decode_op
from bitwarp.ops.rabin.encoding import encode_op
from bitwarp.reference import redundancy as reference
from signal_steps import interrupt, some_steps, with_handler
from support import ON_GPU, ROOT
from traffic import as_batch, as_packets, blank_end, reference_wires

STORE = 300
_CONTENT = random.Random(0).randbytes(STORE)
# Each batch overwrites the part of the ring that it copies from.
BATCHES = [[_CONTENT[shift:] + _CONTENT[:shift], b"x"] for shift in (0, 100, 170)]
WIRES = reference_wires(BATCHES, STORE)

both_ends = pytest.mark.parametrize("kind", [rabin.Encoder, rabin.Decoder])


def send(end, packets):
    call = end.encode if isinstance(end, rabin.Encoder) else end.decode
    return call(*as_batch(packets, end.device))


def send_into(end, packets):
    call = end.encode_into if isinstance(end, rabin.Encoder) else end.decode_into
    data, offsets = as_batch(packets, end.device)
    buffers = data.new_zeros(2 * STORE), torch.zeros_like(offsets)
    return buffers, call(*buffers, data, offsets)


def after_first_batch(kind, device):
    """An end, and all that it is to be given."""
    end, given = kind(STORE, device), BATCHES if kind is rabin.Encoder else WIRES
    send(end, given[0])
    return end, given


def assert_right(kind, results):
    """For the batches from the second on. An encoder that has lost some hints may write another wire."""
    packets = [as_packets(*each) for each in results]
    if kind is rabin.Encoder:
        end, wires, packets = blank_end(STORE), [WIRES[0], *packets], []
        for wire in wires:
            (decoding := reference.Decoding(wire, end)).remember()
            packets.append(decoding.packets)
        del packets[0]
    assert packets == BATCHES[1 : 1 + len(results)]


def reloaded(thing):
    torch.save(thing, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()))


def owing(kind, device):
    """An end whose second call was interrupted at its last step."""
    start, given = after_first_batch(kind, device)
    end = copy.deepcopy(start)
    _, steps = with_handler(partial(send, copy.deepcopy(start), given[1]))
    assert interrupt(partial(send, end, given[1]), steps - 1) is None
    assert end._memory[-1][0] == 2
    return end, given


@both_ends
@pytest.mark.parametrize("form", [send, send_into])
def test_an_interrupted_call_can_be_made_again(anywhere, interpreted, kind, form):
    start, given = after_first_batch(kind, anywhere)
    steps = some_steps(lambda: partial(form, copy.deepcopy(start), given[1]), 2 if interpreted else 60)
    counted = set()
    for step in steps:
        end = copy.deepcopy(start)
        if (result := interrupt(partial(form, end, given[1]), step)) is None:
            counted.add(int(end._memory[-1][0]))
            result = form(end, given[1])
        if form is send_into:
            result, status = result
            assert status == Status.OK
        assert_right(kind, [result] if interpreted else [result, send(end, given[2])])
    assert counted == {1, 2}


@both_ends
def test_an_interrupted_batch_is_due_until_it_is_given_again(fast_device, kind):
    end, given = owing(kind, fast_device)
    for each in reloaded(end), copy.deepcopy(end), end:
        with pytest.raises(ValueError, match="interrupted after it had counted its batch"):
            send(each, given[2])
        assert send_into(each, [given[1][0], b"y"])[1] == Status.BAD_DATA
        assert_right(kind, [send(each, given[1]), send(each, given[2])])


@both_ends
def test_a_reset_forgets_an_interrupted_batch(fast_device, kind):
    end, given = owing(kind, fast_device)
    end.reset(0)
    send(end, given[0])
    assert_right(kind, [send(end, given[1])])


@both_ends
@pytest.mark.parametrize("compiled", [False, True])
def test_a_handler_that_uses_the_same_end_is_right_or_refused(fast_device, kind, compiled):
    """Compiled code calls the op alone."""
    start, given = after_first_batch(kind, fast_device)
    batch, outcomes = as_batch(given[1], fast_device), set()

    def call(end):
        if compiled:
            return (encode_op if kind is rabin.Encoder else decode_op)(*batch, *end._memory)
        return send(end, given[1])

    def handler(end, results):
        try:
            saved = reloaded(end)
        except RuntimeError:
            outcomes.add("refused")
            for use in end.reset, partial(send, end, given[1]):
                with pytest.raises(RuntimeError, match="another call is using this"):
                    use()
        else:
            outcomes.add("saved")
            results.append(saved)

    for step in some_steps(lambda: partial(call, copy.deepcopy(start)), 40):
        end, saves = copy.deepcopy(start), []
        result, _ = with_handler(partial(call, end), step, partial(handler, end, saves))
        assert_right(kind, [result, send(end, given[2])])
        for saved in saves:
            second = result if saved._memory[-1][0] == 2 else send(saved, given[1])
            assert_right(kind, [second, send(saved, given[2])])
    assert outcomes == {"refused", "saved"}


def test_another_thread_is_refused_and_not_kept_waiting(fast_device):
    decoder, _ = after_first_batch(rabin.Decoder, fast_device)
    _, steps = with_handler(partial(send, copy.deepcopy(decoder), WIRES[1]))
    errors = []

    def use():
        try:
            send(decoder, WIRES[1])
        except RuntimeError as error:
            errors.append(str(error))

    def in_a_thread():
        (thread := threading.Thread(target=use)).start()
        thread.join()

    result, _ = with_handler(partial(send, decoder, WIRES[1]), steps - 20, in_a_thread)
    assert_right(rabin.Decoder, [result])
    assert [error[:27] for error in errors] == ["another call is using this "]


@pytest.mark.gpu
@both_ends
def test_calls_on_other_streams_run_in_order(device, kind):
    end, given = after_first_batch(kind, device)
    send_into(copy.deepcopy(end), given[1])
    call = end.encode_into if kind is rabin.Encoder else end.decode_into
    batches = [as_batch(packets, device) for packets in given[1:]]
    results = [(data.new_zeros(2 * STORE), torch.zeros_like(offsets)) for data, offsets in batches]
    torch.cuda.synchronize()
    for batch, buffers, delay in zip(batches, results, (10**8, 1), strict=True):
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(delay)
            call(*buffers, *batch)
    torch.cuda.synchronize()
    assert_right(kind, results)


@pytest.mark.gpu
@both_ends
def test_a_dropped_end_keeps_its_memory_until_its_stream_is_done(device, kind):
    end, given = after_first_batch(kind, device)
    send_into(copy.deepcopy(end), given[1])
    data, offsets = as_batch(given[1], device)
    buffers = data.new_zeros(2 * STORE), torch.zeros_like(offsets)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**9)
        (end.encode_into if kind is rabin.Encoder else end.decode_into)(*buffers, data, offsets)
    sizes = [each.nbytes for each in end._memory]
    del end
    others = [data.new_zeros(size) for size in sizes * 100]
    torch.cuda.synchronize()
    assert not torch.cat(others).any()


@pytest.mark.sanitize
@pytest.mark.parametrize("arrived", [False, True])
def test_a_batch_from_before_a_reset_is_refused(anywhere, arrived):
    encoder, decoder = rabin.Encoder(STORE, anywhere), rabin.Decoder(STORE, anywhere)
    old = []
    for _ in range(2):
        old.append(send(encoder, BATCHES[0]))
        if arrived:
            assert as_packets(*decoder.decode(*old[-1])) == BATCHES[0]
        for end in encoder, decoder:
            end.reset()
        for wire in old:
            with pytest.raises(ValueError, match="from an epoch before the decoder's last reset"):
                decoder.decode(*wire)
    assert as_packets(*decoder.decode(*send(encoder, BATCHES[1]))) == BATCHES[1]


@pytest.mark.sanitize
def test_a_decoder_that_is_reset_once_too_often_names_the_remedy(anywhere):
    encoder, decoder = rabin.Encoder(STORE, anywhere), rabin.Decoder(STORE, anywhere)
    for end in decoder, decoder, encoder:
        end.reset()
    with pytest.raises(ValueError, match=r"reset more often than the encoder.* the same reset\(epoch\)"):
        decoder.decode(*send(encoder, BATCHES[0]))
    for end in encoder, decoder:
        end.reset(1)
    assert as_packets(*decoder.decode(*send(encoder, BATCHES[0]))) == BATCHES[0]


def test_a_new_decoder_joins_an_encoder_that_is_reset(anywhere):
    encoder, decoder = rabin.Encoder(STORE, anywhere), rabin.Decoder(STORE, anywhere)
    for _ in range(9):
        encoder.reset()
    wires = [as_packets(*send(encoder, packets)) for packets in BATCHES[:2]]
    buffers, status = send_into(decoder, wires[0])
    assert (as_packets(*buffers), status) == (BATCHES[0], Status.OK)
    assert as_packets(*send(decoder, wires[1])) == BATCHES[1]
    assert torch.equal(decoder._memory[-1], encoder._memory[-1])
    (decoder := reloaded(decoder)).reset()
    assert send_into(decoder, wires[0])[1] == Status.BAD_DATA


@pytest.mark.parametrize("seed", range(2))
def test_a_decoder_skips_just_so_many_epochs(anywhere, seed):
    epoch = random.Random(seed).getrandbits(63)
    for steps, status in (reference.MOST_STEPS, Status.OK), (reference.MOST_STEPS + 1, Status.BAD_DATA):
        (decoder := rabin.Decoder(STORE, anywhere)).reset(epoch)
        state = [0, 0, epoch + steps * reference.EPOCH_STEP]
        wire = reference.write([b"abc"], [[]], reference.End(bytearray(1), state))
        assert send_into(decoder, wire)[1] == status


def test_a_program_exported_with_a_state_of_three_numbers_still_runs(anywhere):
    ring, state = as_batch([bytes(STORE)], anywhere)[0], torch.zeros(4, dtype=torch.int64, device=anywhere)
    later = reference.write([b"abc"], [[]], reference.End(bytearray(1), [0, 0, reference.EPOCH_STEP]))
    with pytest.raises(ValueError, match="doesn't match its checksum"):
        decode_op(*as_batch(later, anywhere), ring, state[:3])
    assert as_packets(*decode_op(*as_batch(WIRES[0], anywhere), ring, state[:3])) == BATCHES[0]
    assert state[3] == 0


def test_resets_compile_and_count_on_the_device(fast_device):
    compiled, eager = rabin.Encoder(STORE, fast_device), rabin.Encoder(STORE, fast_device)
    reset = torch.compile(compiled.reset, fullgraph=True, backend="inductor" if ON_GPU else "aot_eager")
    for _ in range(5):
        reset()
        eager.reset()
        assert as_packets(*send(compiled, BATCHES[0])) == as_packets(*send(eager, BATCHES[0]))


@both_ends
def test_a_damaged_saved_end_is_right_or_refused(cpu, kind):
    end, _ = after_first_batch(kind, cpu)
    torch.save(end, file := io.BytesIO())
    content, generator, refusals = file.getvalue(), random.Random(0), 0
    for at in generator.sample(range(len(content)), 400):
        damaged = bytearray(content)
        damaged[at] ^= 1 << generator.randrange(8)
        loaded = None
        with contextlib.suppress(Exception):  # torch has errors of many kinds
            loaded = torch.load(io.BytesIO(damaged))
        if hasattr(loaded, "_memory"):
            assert all(map(torch.equal, loaded._memory, end._memory))
        refusals += loaded is None
    assert refusals > 100


@both_ends
def test_every_tensor_of_a_saved_end_is_checked(cpu, kind):
    saved = owing(kind, cpu)[0].__getstate__()
    for part in saved["memory"] + saved["owed"]:
        part[-1] ^= 1
        with pytest.raises(ValueError, match="the saved end is damaged: it doesn't match its checksum"):
            object.__new__(kind).__setstate__(saved)
        part[-1] ^= 1
    for change in {"version": 1}, {"sha256": None}, {"owed": []}, {"memory": saved["memory"][1:]}:
        with pytest.raises(ValueError, match="the saved end is damaged"):
            object.__new__(kind).__setstate__(saved | change)


@both_ends
def test_an_end_may_go_on_while_its_save_is_written(fast_device, kind):
    end, given = after_first_batch(kind, fast_device)
    saved, loaded = end.__getstate__(), object.__new__(kind)
    send(end, given[1])
    loaded.__setstate__(saved)
    assert loaded.device == end.device
    assert_right(kind, [send(loaded, given[1])])


def test_a_loaded_end_does_not_change_with_its_file(cpu, tmp_path):
    torch.save(after_first_batch(rabin.Decoder, cpu)[0], path := tmp_path / "end")
    with torch.inference_mode():
        decoder = torch.load(path, mmap=True)
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))
    assert_right(rabin.Decoder, [send(decoder, WIRES[1])])


@pytest.mark.parametrize("zipped", [False, True])
def test_ends_of_version_1_go_on_to_new_epochs(fast_device, monkeypatch, zipped):
    ends = [after_first_batch(kind, fast_device)[0] for kind in (rabin.Encoder, rabin.Decoder)]

    def as_version_1(end):
        return {"version": 1, "memory": [*end._memory[:-1], end._memory[-1][:3].clone()]}

    with monkeypatch.context() as patch:
        patch.setattr("bitwarp.rabin.end.End.__getstate__", as_version_1)
        torch.save(ends, file := io.BytesIO(), _use_new_zipfile_serialization=zipped)
    encoder, decoder = torch.load(io.BytesIO(file.getvalue()), weights_only=zipped)
    assert as_packets(*decoder.decode(*send(encoder, BATCHES[1]))) == BATCHES[1]
    for _ in range(2):
        for end in encoder, decoder:
            end.reset()
        old = send(encoder, BATCHES[0])
        assert as_packets(*decoder.decode(*old)) == BATCHES[0]
    encoder.reset()
    (decoder := reloaded(decoder)).reset()
    with pytest.raises(ValueError, match="from an epoch before"):
        decoder.decode(*old)
    assert as_packets(*decoder.decode(*send(encoder, BATCHES[0]))) == BATCHES[0]


@pytest.mark.parametrize("kind", [rabin.Encoder, rabin.Decoder])
def test_torchs_old_file_format_is_refused_by_its_name(fast_device, monkeypatch, kind):
    end, file = after_first_batch(kind, fast_device)[0], io.BytesIO()
    with pytest.raises(ValueError, match="_use_new_zipfile_serialization=False"):
        torch.save(end, io.BytesIO(), _use_new_zipfile_serialization=False)
    state = end.__getstate__()
    with monkeypatch.context() as patch:
        patch.setattr("bitwarp.rabin.end.End.__getstate__", lambda end: state)
        torch.save(end, file, _use_new_zipfile_serialization=False)
    with pytest.raises(ValueError, match="_use_new_zipfile_serialization=False"):
        torch.load(io.BytesIO(file.getvalue()), weights_only=False)  # torch 2.16 reads it no other way


def test_ends_of_version_2_open_for_good(anywhere):
    """The encoder was saved after an interrupt. The wire is a first batch after two resets."""
    saved = torch.load(ROOT / "tests" / "blobs" / "link-v2.pt", map_location=anywhere)
    for packets in BATCHES[1:]:
        assert as_packets(*saved["decoder"].decode(*send(saved["encoder"], packets))) == packets
    saved["decoder"].reset()
    assert as_packets(*saved["decoder"].decode(*saved["wire"])) == BATCHES[0]

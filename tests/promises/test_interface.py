"""The public interface, and results that users have saved, stay as they were released."""

import importlib
import inspect
import io
import pickle
import pickletools
import pydoc
import re
import subprocess
import sys

import pytest
import torch
from torch.utils import _pytree as pytree

import bitwarp
from bitwarp import _saved, bucket, gf2, nn, rabin, sfft, vlc
from bitwarp.nn import transformers
from bitwarp.vlc import distributed
from support import FAMILIES, ROOT, uninterpreted

BLOBS = ROOT / "tests" / "blobs"
TEXT = torch.tensor(list(b"to be or not to be, that is the question; " * 9), dtype=torch.uint8)

# The changelog has their upgrade steps.
CHANGED = {
    "nn.CompressedLinear.weight",
    "rabin.Decoder.reset(self, epoch=0)",
    "rabin.Encoder.reset(self, epoch=0)",
}
FOREIGN_BASES = torch.nn.Module, torch.nn.Linear, *transformers.BitwarpConfig.__bases__


def describe(path, thing):
    """A line for a function, and for a class also one for each of its public members."""
    signature = inspect.signature(thing)
    plain = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    yield f"{path}{inspect.Signature(plain)}"
    for name in dir(thing) if inspect.isclass(thing) else ():
        member = getattr(thing, name)
        if any(member == getattr(base, name, None) for base in FOREIGN_BASES):
            continue
        if inspect.isroutine(member) and name[0] != "_" and not hasattr(tuple, name):
            yield from describe(f"{path}.{name}", member)
        elif isinstance(member, property) and name[0] != "_":
            yield f"{path}.{name}"


def interface():
    for family in [*FAMILIES, distributed, transformers]:
        for name in family.__all__:
            yield from describe(f"{family.__name__.removeprefix('bitwarp.')}.{name}", getattr(family, name))


def results():
    book, field = vlc.Codebook.from_data(TEXT), gf2.Field(163)
    return {
        "fingerprints": rabin.fingerprints(TEXT, torch.tensor([0, 100, len(TEXT)]), mask_bits=3),
        "chunks": next(rabin.chunk_stream([TEXT], mask_bits=4, min_size=64, device="cpu")),
        "book": book,
        "encoded": vlc.encode(TEXT, book),
        "bitsliced": field.bitslice(field.tensor([1, 1 << 162])),
        "sorted": bucket.sort(TEXT, num_buckets=4),
        "spectrum": sfft.fft(TEXT.float(), 1),
        "plan": sfft.Plan(1000, 3, device="cpu", seed=7),
        "fields": [gf2.Field(8, 0x11D), gf2.Field(2048), gf2.Polynomials(9)],
        "status": bitwarp.Status.OVERFLOW | bitwarp.Status.BAD_DATA,
    }


def test_the_interface_is_as_listed():
    """Add to the list when the interface grows. What it has must keep working."""
    assert set(interface()) == set((ROOT / "tests" / "promises" / "interface.txt").read_text().splitlines())


def test_ops_keep_their_names_and_schemas():
    """Exported programs hold them. Those of `nn` can't be exported."""
    names = sorted(
        name for name in torch._C._dispatch_get_all_op_names() if re.match("bitwarp::(?!nn_)", name)
    )
    ops = [getattr(torch.ops.bitwarp, name.removeprefix("bitwarp::")).default for name in names]
    lines = [str(op._schema) + " syncs" * (torch.Tag.cudagraph_unsafe in op.tags) for op in ops]
    assert set(lines) == set((ROOT / "tests" / "promises" / "schemas.txt").read_text().splitlines())


def test_attributes_that_the_list_cannot_see_are_there(tmp_path):
    code = gf2.ReedSolomon(10, 4, "cauchy")
    assert (code.k, code.m, code.matrix) == (10, 4, "cauchy")
    assert distributed.StorageWriter(tmp_path).path == distributed.StorageReader(tmp_path).path == tmp_path


@pytest.mark.parametrize("release", ["v1", "v1.1"])
def test_every_call_of_an_earlier_release_still_binds(release):
    """A signature may gain parameters with defaults, as long as no old one moves."""

    def parameters(line):
        names = {"torch": torch}
        return inspect.signature(eval(f"lambda {line.partition('(')[2][:-1]}: 0", names)).parameters

    today = {line.partition("(")[0]: line for line in interface()}
    for line in set((BLOBS / f"{release}-interface.txt").read_text().splitlines()) - CHANGED:
        if (new_line := today[line.partition("(")[0]]) != line:
            old, new = parameters(line), parameters(new_line)
            by_position = [name for name, each in old.items() if each.kind != each.KEYWORD_ONLY]
            assert list(new)[: len(by_position)] == by_position, line
            assert all(new[name] == each for name, each in old.items()), line
            assert all(each.default is not each.empty for name, each in new.items() if name not in old), line


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.__name__)
def test_public_names_have_their_source_and_their_help(family):
    for name in family.__all__:
        thing = getattr(family, name)
        assert inspect.isclass(thing) or re.search(rf"^def {name}\b", inspect.getsource(thing), re.MULTILINE)
        assert thing.__doc__.splitlines()[0] in pydoc.render_doc(thing)
    own = {
        name for name, thing in vars(family).items() if getattr(thing, "__module__", "") == family.__name__
    }
    assert {name for name in own if name[0] != "_"} <= set(family.__all__)


def in_new_process(program):
    command = [sys.executable, "-c", program]
    return subprocess.check_output(command, env=uninterpreted(ROOT), cwd=BLOBS, text=True)


def test_a_family_loads_on_first_use_and_without_the_compiler():
    program = """
import sys, torch, bitwarp
loaded = lambda: [name for name in ("bitwarp.gf2", "bitwarp.vlc", "torch._dynamo") if name in sys.modules]
print(loaded(), "vlc" in dir(bitwarp), bitwarp.gf2.Field(8).n, loaded())
assign = lambda x: bitwarp.bucket.assign(x, num_buckets=2).ids
print(torch.compile(assign, fullgraph=True, backend="eager")(torch.arange(3)).tolist())
"""
    assert in_new_process(program) == "[] True 8 ['bitwarp.gf2']\n[0, 0, 1]\n"


def test_the_extra_for_transformers_is_named(monkeypatch):
    monkeypatch.delitem(sys.modules, "bitwarp.nn.transformers")
    monkeypatch.setitem(sys.modules, "transformers.quantizers", None)
    with pytest.raises(ModuleNotFoundError, match=re.escape("pip install '.[transformers]'")):
        importlib.import_module("bitwarp.nn.transformers")


def test_saved_results_open_before_their_families_are_loaded():
    program = """
import torch, bitwarp
saved = torch.load("v1-results.pt") | torch.load("v1-more-results.pt") | torch.load("v1.1-results.pt")
print(*{type(each).__name__ for each in [*saved.values(), *saved["fields"]]})
print(type(saved["book"]) is bitwarp.vlc.Codebook)
"""
    names = {name for names in _saved.CLASSES.values() for name in names}
    assert set(in_new_process(program).split()) == names | {"Status", "list", "True"}
    classes = {name for family in FAMILIES for name in family.__all__ if name[0].isupper()}
    assert names == classes - {"CompressedExperts", "CompressedLinear"}  # modules need `weights_only=False`


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.__name__)
def test_pickles_name_classes_and_functions_by_their_family(family):
    for name in family.__all__:
        assert pickle.dumps(getattr(family, name), 0).split()[:2] == [
            f"c{family.__name__}".encode(),
            name.encode(),
        ]


@pytest.mark.parametrize("kind", [gf2.ReedSolomon, rabin.Encoder, rabin.Decoder, rabin.Index, vlc.Codebook])
def test_a_wrong_call_names_the_public_class(kind):
    with pytest.raises(TypeError, match=rf"^{kind.__name__}\.__init__\(\)"):
        kind(wrong=1)


def test_saved_results_name_nothing_private(cpu):
    strings = [
        arg
        for _, arg, _ in pickletools.genops(pickle.dumps(results() | results_new_in_1_1()))
        if isinstance(arg, str)
    ]
    private = {each for each in strings if re.match(r"bitwarp\.(ops|reference|\w+\.)|_", each)}
    assert private == {"_rebuild_tensor_v2", "_load_from_bytes"}  # these two are torch's


@pytest.mark.parametrize("pickled", [False, True])
def test_results_saved_by_the_first_release_open_for_good(cpu, pickled):
    saved, fresh = torch.load(BLOBS / "v1-results.pt") | torch.load(BLOBS / "v1-more-results.pt"), results()
    saved = pickle.loads((BLOBS / "v1-results.pickle").read_bytes()) if pickled else saved
    torch.testing.assert_close(saved["assigned"], bucket.assign(TEXT, num_buckets=4))
    torch.testing.assert_close(saved["partitioned"], bucket.partition(TEXT % 4, TEXT, num_buckets=4))
    assert torch.equal(saved["tones"].frequencies, sfft.tones(TEXT.float(), 1).frequencies)
    assert (torch.equal(saved["capture"].data, TEXT), saved["capture"].skipped) == (True, {"udp": 1})
    for name in "fingerprints", "chunks", "sorted":
        torch.testing.assert_close(saved[name], fresh[name])
    assert torch.equal(vlc.decode(saved["encoded"], saved["book"]), TEXT)
    assert gf2.Field(163).tolist(saved["bitsliced"]) == [1, 1 << 162]
    assert (saved["spectrum"].indices.tolist(), saved["spectrum"].method) == ([0], "dense")
    assert (saved["fields"], saved["status"]) == (fresh["fields"], fresh["status"])
    assert saved["plan"].parameters.items() >= {"n": 1000, "k": 3, "seed": 7}.items()


def results_new_in_1_1():
    encoder, decoder, index = rabin.Encoder(99, "cpu"), rabin.Decoder(99, "cpu"), rabin.Index("cpu")
    packets = decoder.decode(*encoder.encode(TEXT, torch.tensor([0, 90])).to("cpu"))
    index.add(TEXT[:64].view(2, 32))
    return {
        "routed": bucket.route(TEXT % 4, 4),
        "code": gf2.ReedSolomon(10, 4, "cauchy"),
        "report": nn.compress_model(torch.nn.Sequential(torch.nn.Linear(2, 2))),
        "encoder": encoder,
        "decoder": decoder,
        "packets": packets,
        "file chunks": rabin.FileChunks(TEXT, torch.tensor([0, len(TEXT)]), torch.tensor([0])),
        "index": index,
        "recording": sfft.Recording(TEXT[None] / 256, 8000.0, 1e8),
        "stored": vlc.StoredTensor(torch.half, (2, 3), torch.device("cpu"), 112, False, 0),
    }


def test_results_saved_by_release_1_1_open_for_good(cpu):
    saved, fresh = torch.load(BLOBS / "v1.1-results.pt"), results_new_in_1_1()
    for name in "code", "stored":
        assert saved[name] == fresh[name]
    assert saved["report"] == fresh["report"]._replace(model_bytes_after=None, largest_left=())
    assert str(saved["report"]).startswith("Converted 0 of 1 layers")
    torch.save(fresh["report"], file := io.BytesIO())
    assert torch.load(io.BytesIO(file.getvalue())) == fresh["report"]
    for name in "routed", "file chunks", "packets":
        torch.testing.assert_close(saved[name], fresh[name])
    assert torch.equal(saved["index"].digests, fresh["index"].digests)
    assert torch.equal(saved["recording"].samples, fresh["recording"].samples)
    assert (saved["recording"].sample_rate, saved["recording"].center_frequency) == (8000, 1e8)
    wire = saved["encoder"].encode(TEXT, torch.tensor([0, 90]))
    assert torch.equal(saved["decoder"].decode(*wire)[0], TEXT[:90])


def every_result_type():
    kinds = ["fingerprints", "chunks", "book", "encoded", "bitsliced", "sorted", "spectrum"]
    others = bucket.assign(TEXT), bucket.partition(TEXT, TEXT, num_buckets=256), sfft.tones(TEXT.float(), 1)
    return [
        *map(results().get, kinds),
        *others,
        bucket.route(TEXT, 256),
        rabin.FileChunks(TEXT, TEXT, TEXT),
        rabin.Packets(TEXT, TEXT),
        sfft.Recording(TEXT.float()[None], 8000.0, None, len(TEXT)),
        rabin.Capture(TEXT, TEXT, TEXT, {"udp": 1}, 0),
    ]


def test_results_are_pytrees_and_can_be_moved(cpu):
    found = every_result_type()
    classes = {
        thing
        for family in FAMILIES
        for thing in map(vars(family).get, family.__all__)
        if isinstance(thing, type)
    }
    assert classes - set(map(type, found)) == {
        gf2.Field,
        gf2.Polynomials,
        gf2.ReedSolomon,
        sfft.Plan,
        nn.CompressedExperts,
        nn.CompressedLinear,
        nn.Report,
        rabin.Decoder,
        rabin.Encoder,
        rabin.Index,
        vlc.StoredTensor,
    }
    for result in found:
        (before, structure), (after, moved) = map(pytree.tree_flatten, [result, result.to("meta")])
        tensors = [pair for pair in zip(before, after, strict=True) if isinstance(pair[0], torch.Tensor)]
        assert (structure, len(tensors) > 0) == (moved, True)
        assert all(there.is_meta and there.shape == here.shape for here, there in tensors)


def test_subclasses_can_be_moved(cpu):
    book = type("Book", (vlc.Codebook,), {})([0, 2, 3], [1, 2, 2])
    encoded = type("Stream", (vlc.Encoded,), {}).empty(9, 9)
    assert (book.to("meta").lengths.is_meta, encoded.to("meta").stream.is_meta) == (True, True)
    assert (type(book.to("meta")), type(encoded.to("meta"))) == (type(book), type(encoded))


def test_the_structure_of_each_result_can_be_saved(cpu):
    for result in every_result_type():
        structure = pytree.tree_structure(result)
        assert pytree.treespec_loads(pytree.treespec_dumps(structure)) == structure


def test_an_exported_result_has_its_size(cpu):
    book = vlc.Codebook.from_data(TEXT)

    class Encode(torch.nn.Module):
        def forward(self, x):
            return vlc.encode(x, book)

    program = torch.export.export(Encode(), (TEXT,), dynamic_shapes=[{0: torch.export.Dim.AUTO}])
    assert torch.equal(vlc.decode(program.module()(TEXT), book), TEXT)


def test_an_exported_program_takes_and_gives_results(cpu):
    field, book = gf2.Field(163), vlc.Codebook.from_data(TEXT)

    class Everything(torch.nn.Module):
        def forward(self, x, sliced, encoded, book):
            return (
                sfft.fft(x, 1),
                sfft.tones(x, 1),
                field.mul(sliced, sliced),
                vlc.decode(encoded, book),
                encoded,
            )

    inputs = TEXT.float(), field.bitslice(field.tensor([3])), vlc.encode(TEXT, book), book
    program = torch.export.export(Everything(), inputs)
    torch.export.save(program, file := io.BytesIO())
    for each in program, torch.export.load(io.BytesIO(file.getvalue())):
        spectrum, tones, squares, text, encoded = each.module()(*inputs)
        assert (spectrum.n, spectrum.indices.tolist(), tones.method) == (len(TEXT), [0], "dense")
        assert (field.tolist(squares), encoded.dtype, torch.equal(text, TEXT)) == ([5], torch.uint8, True)


def test_map_location_moves_plans_and_codebooks(fast_device, tmp_path):
    saved = sfft.Plan(1000, 3, device=fast_device), vlc.Codebook.from_data(TEXT.to(fast_device))
    torch.save(saved, tmp_path / "saved.pt")
    for where, expected in (None, fast_device.type), ("cpu", "cpu"), ("meta", "meta"):
        plan, book = torch.load(tmp_path / "saved.pt", map_location=where)
        assert plan.parameters["device"].type == book.lengths.device.type == expected


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: rabin.pipeline(5), TypeError, "batches must be iterable, got int"),
        (lambda: list(rabin.pipeline([(TEXT, TEXT[:1], 3)])), TypeError, "batch 0 must be a pair"),
        (lambda: list(rabin.chunk_stream([TEXT.float().numpy()])), TypeError, "must hold single bytes"),
        (lambda: list(rabin.chunk_files([None])), TypeError, r"paths\[0\] must be a str or a path"),
        (lambda: rabin.read_capture(None), TypeError, "path must be a str or a path"),
        (lambda: vlc.Codebook([0], [1]).to("nowhere"), ValueError, "device must name a device"),
        (lambda: vlc.Encoded.empty(1, 1, dtype=torch.half), TypeError, "dtype must be torch.uint8 or"),
        (lambda: vlc.decompress(TEXT, out=TEXT.cfloat().conj()), ValueError, "out must be a plain tensor"),
        (lambda: gf2.Field(8).unbitslice(gf2.Bitsliced(TEXT, 8, ())), TypeError, "a.field must be of type"),
    ],
)
def test_errors_name_the_argument(call, error, message):
    with pytest.raises(error, match=message):
        call()

"""Compile every kernel for one GPU architecture, with no GPU: `python compile_kernels.py 90`.

The ops run on CPU tensors against a stand-in driver, and each launch compiles instead. The interpreter and
the compiler can't share a process, so `test_compile.py` starts this one.
"""

import importlib
import pkgutil
import sys
import time
from types import SimpleNamespace

import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler.code_generator import CodeGenerator
from triton.runtime import JITFunction

from bitwarp import bucket, clmad, gf2, rabin, sfft, triton_kernels, vlc
from bitwarp.ops._launch import launch
from bitwarp.ops.clmad import _choice, _probe
from bitwarp.ops.clmad._choice import assembler
from bitwarp.triton_kernels import carryless
from support import use_kernels


def launch_everything():
    data, rows = torch.zeros(1000, dtype=torch.uint8), torch.arange(1000)
    bucket.sort(rows.int(), rows.int(), data)
    bucket.partition_into(bucket.Partitioned(rows.clone(), (), rows.clone()), rows)
    bucket.assign(rows)
    bucket.assign(rows.double())

    out = rabin.Fingerprints(*torch.empty((3, 1000), dtype=torch.int64))
    rabin.fingerprints_into(out, data, rows)
    rabin.duplicates_into(rows[1:].clone(), data, rows)
    with clmad.disabled():
        rabin.chunk_into(rows, torch.tensor(0), data, poly=0x11B, window=45, mask_bits=0)

    launch(carryless.try_clmad, 1, rows, num_warps=1, ptxas=assembler(rows.device))
    small, large = gf2.Field(18), gf2.Field(163)
    for field in small, large:
        sliced = field.bitslice(field.tensor([1]))
        field.unbitslice(field.mul(sliced, sliced))
    gf2.clmul(sliced, sliced)
    gf2.clmul(rows, rows)
    gf2.Field(8).matmul(data[:2], data.expand(2, -1))
    gf2.Field(8).square(data)
    gf2.Field(8).sum(data)
    gf2.ghash(data[:16], data[:32])
    with clmad.disabled():
        large.inv(large.tensor([1]))

    for symbols, book in (data, vlc.Codebook.from_data(data)), (rows, vlc.Codebook([0], [32])):
        encoded = vlc.Encoded.empty(1000, 1000, dtype=symbols.dtype)
        vlc.encode_into(encoded, symbols, book)
        vlc.decode_into(symbols, encoded, book)

    vlc.histogram_into(rows.clone(), rows)
    for tensor in data, rows.bfloat16(), rows.double():
        blob = torch.zeros(vlc.compress_bound(tensor), dtype=torch.uint8)
        vlc.compress_into(blob, tensor)
        vlc.decompress_into(tensor, blob)

    sfft.Plan(1000, 3, torch.float64, "cpu", bins=1 << 17, location_loops=2, taps=2, prefilter=10)(
        rows.double()
    )
    for x in rows.cfloat(), rows.double():
        sfft.fft(x, 3, "dense")
    sfft.tones(rows.cfloat(), 3, method="sparse")


def every_function():
    modules = pkgutil.walk_packages(triton_kernels.__path__, f"{triton_kernels.__name__}.")
    values = [value for module in modules for value in vars(importlib.import_module(module.name)).values()]
    return [value for value in values if isinstance(value, JITFunction)]


def flatten(value):
    if isinstance(value, list | tl.tuple):
        return [leaf for item in value for leaf in flatten(item)]
    return [value.type if isinstance(value, tl.tensor) else value]


def main(architecture):
    target = GPUTarget("cuda", architecture, 32)
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: 0, get_current_stream=lambda _: 0, get_current_target=lambda: target
        )
    )
    run, call = JITFunction.run, CodeGenerator.call_JitFunction
    compiled, variants = set(), {}

    def compile_only(kernel, *args, **kwargs):
        start = time.perf_counter()
        result = run(kernel, *args, **{**kwargs, "warmup": True})
        assert result.asm["cubin"]
        assert result.asm["ptx"].count(".b8 block[") <= 1, "shared memory is declared twice"
        compiled.add(kernel)
        print(f"{kernel.fn.__module__}.{kernel.__name__}: {time.perf_counter() - start:.1f} s")

    def note_helper(generator, helper, args, *rest, **kwargs):
        compiled.add(helper)
        # Triton 3.6 flattens tuples when it names a helper's variants, and would give these one body.
        flat, nested = repr(flatten(args)), repr([len(arg) for arg in args if isinstance(arg, tl.tuple)])
        assert variants.setdefault((generator.module, helper, flat), nested) == nested, helper
        return call(generator, helper, args, *rest, **kwargs)

    JITFunction.run, CodeGenerator.call_JitFunction = compile_only, note_helper
    use_kernels(lambda tensor: True)
    found, verdict = _probe.Verdict(_probe.find_ptxas(), ""), _choice._verdict
    _choice._verdict = lambda device: verdict(device) if _choice._disabled.get() else found
    launch_everything()

    missed = {function.__name__ for function in every_function() if function not in compiled}
    assert missed == {"_in_scratch"}, f"never compiled: {missed}"  # that one serves the interpreter alone
    # In a cache key, Triton puts constants of one name in an order that differs between processes.
    for kernel in compiled:
        constants = {(name, repr(value)) for (name, _), (value, _) in kernel.used_global_vals.items()}
        assert len(dict(constants)) == len(constants), f"two constants share a name in {sorted(constants)}"


if __name__ == "__main__":
    main(int(sys.argv[1]))

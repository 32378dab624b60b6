"""Compile kernels for one GPU architecture, with no GPU, and check that it could launch them.

`python compile_kernels.py 90` takes each kernel once, and `python compile_kernels.py 90 vlc` every variant of
one family's. The interpreter and the compiler can't share a process, so the tests start this one.
"""

import importlib
import pkgutil
import re
import sys
import warnings

import triton.language as tl
from triton import knobs
from triton.compiler.code_generator import CodeGenerator
from triton.runtime import JITFunction

import primitives
import stand_in
import variants
from bitwarp import triton_kernels
from layouts import check_layouts

# On every architecture, a program gets this much unless its launch opts in to more. Triton does so only if
# its own share is larger, and never for ours.
SHARED_LIMIT, OPTED_IN_LIMIT = 48 << 10, 99 << 10
# Triton pipelines these more deeply for sm_90, which has the room.
LIMITS_ON_HOPPER = {"sum_rows": stand_in.SHARED_MEMORY[90] - 1 << 10}
INTERPRETER_ONLY = {"_in_scratch", "_garbage", "_as_floats"}


def every_function():
    modules = pkgutil.walk_packages(triton_kernels.__path__, f"{triton_kernels.__name__}.")
    values = [value for module in modules for value in vars(importlib.import_module(module.name)).values()]
    return [value for value in values if isinstance(value, JITFunction)]


def check_limits(compiled):
    ours = re.findall(r"\.b8 block\[(\d+)\]", compiled.asm["ptx"])
    threads = 32 * compiled.metadata.num_warps
    assert compiled.asm["cubin"]
    assert len(ours) <= 1, "shared memory is declared twice"
    limit = SHARED_LIMIT if ours else OPTED_IN_LIMIT
    if compiled.metadata.target.arch == 90:
        limit = LIMITS_ON_HOPPER.get(compiled.name, limit)
    if ours == ["128"]:  # `ptx.opted_in_memory`, of which only a second launch shows the size
        limit = stand_in.SHARED_MEMORY[compiled.metadata.target.arch] - 1 << 10
    assert sum(map(int, ours)) + compiled.metadata.shared <= limit, (ours, compiled.metadata.shared)
    assert (compiled.metadata.maxnreg or 0) * threads <= stand_in.REGISTERS
    check_products_overlap(compiled)
    check_layouts(compiled.asm["ttgir"], threads)
    check_no_lop3_is_tested(compiled.asm["ptx"])


def check_products_overlap(compiled):
    """If ptxas can't follow a round of `wgmma`s, it waits for each one, and only mentions that."""
    if compiled.name == "multiply_batches":
        assert compiled.metadata.shared == 0 or compiled.metadata.shared > SHARED_LIMIT  # ours alone
        assert compiled.asm["sass"].count("WARPGROUP.DEPBAR.LE gsb0, 0x1") == 4


def check_no_lop3_is_tested(ptx):
    """ptxas fuses a `lop3` with its test against zero, and may then give it the wrong registers."""
    results = set(re.findall(r"lop3\.b32\s+(\S+),", ptx))
    tested = set(re.findall(r"setp\.\S+\s+\S+, (\S+), 0[;,]", ptx))
    assert not results & tested, f"lop3 results are tested against zero: {sorted(results & tested)}"


def check_each_launch():
    """Returns the set to which the kernels are added."""
    run, kernels = JITFunction.run, set()

    def run_and_check(kernel, *args, **kwargs):
        print(kernel.fn.__module__, kernel.__name__, kwargs, flush=True)
        check_limits(compiled := run(kernel, *args, **kwargs))
        kernels.add(kernel)
        return compiled

    JITFunction.run = run_and_check
    return kernels


def flatten(value):
    if isinstance(value, list | tl.tuple):
        return [leaf for item in value for leaf in flatten(item)]
    return [value.type if isinstance(value, tl.tensor) else value]


def check_each_call(functions):
    call, bodies = CodeGenerator.call_JitFunction, {}

    def note_helper(generator, helper, args, *rest, **kwargs):
        functions.add(helper)
        # Triton 3.6 flattens tuples when it names a helper's variants, and would give these one body.
        flat, nested = repr(flatten(args)), repr([len(arg) for arg in args if isinstance(arg, tl.tuple)])
        assert bodies.setdefault((generator.module, helper, flat), nested) == nested, helper
        return call(generator, helper, args, *rest, **kwargs)

    CodeGenerator.call_JitFunction = note_helper


def main(architecture, family=None):
    warnings.simplefilter("error")
    stand_in.pretend(int(architecture))
    check_each_call(compiled := check_each_launch())
    if family == "primitives":
        for name in primitives.KINDS:
            primitives.run(name, "cpu")
    else:
        variants.EVERY_VARIANT.get(family, variants.every_kernel)()

    if family is None and knobs.compilation.always_compile:  # helpers aren't seen in kernels from the cache
        missed = {function.__name__ for function in every_function() if function not in compiled}
        assert missed == INTERPRETER_ONLY, f"never compiled: {missed}"
    # In a cache key, Triton puts constants of one name in an order that differs between processes.
    for kernel in compiled:
        constants = {(name, repr(value)) for (name, _), (value, _) in kernel.used_global_vals.items()}
        assert len(dict(constants)) == len(constants), f"two constants share a name in {sorted(constants)}"


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Checks that ops compile few variants of their kernels. See `stand_in.run_check`."""

import collections
import random
from unittest import mock

import torch
from triton.runtime import JITFunction

import stand_in
import variants
from bitwarp import gf2, vlc
from jobs import INPUTS, SYNCING
from support import misaligned, strided


def variants_of(calls):
    """How many of each kernel Triton would compile for these calls. None is compiled."""
    keys = collections.defaultdict(set)
    with mock.patch.object(
        JITFunction, "_do_compile", lambda kernel, key, *_: keys[kernel.__name__].add(key)
    ):
        for call in calls:
            call()
    return {name: len(found) for name, found in keys.items()}


def field_ops_have_a_handful_of_variants():
    generator = random.Random(0)

    def size():
        return generator.choice([1, 16, 512, generator.randrange(1, 70), generator.randrange(1, 1200)])

    def operand(field, *shape):
        kept = [generator.choice([1, each, each, each]) for each in shape]
        view = generator.choice([torch.clone, torch.clone, misaligned, strided])
        whole = view(variants.elements(field, *kept))
        return whole.expand(*shape, *whole.shape[len(shape) :])

    def matmul(field):
        batch, rows, inner, columns = generator.choice([1, 3]), size(), size() % 600, size()
        field.matmul(operand(field, batch, rows % 99, inner), operand(field, batch, inner, columns))

    def on_pairs(op):
        shape = [generator.choice([1, 3]), size() % 99, size()]
        return lambda field: op(field, operand(field, *shape), operand(field, *shape))

    ops = {
        "matmul": (8, lambda: matmul),  # over three kernels: the wide one, the products' fold and the sums'
        "sum": (2, lambda: on_pairs(lambda field, a, _: field.sum(a, generator.choice([None, 1, 2])))),
        "dot": (6, lambda: on_pairs(lambda field, a, b: field.dot(a, b, generator.randrange(3)))),
        "evaluate": (4, lambda: on_pairs(lambda field, a, b: field.evaluate(a, b.sum(2).to(b.dtype)))),
        "mul": (6, lambda: on_pairs(gf2.Field.mul)),
        "div": (6, lambda: on_pairs(gf2.Field.div)),  # over three: for few divisors, for many, and `mul`'s
    }
    for field in map(gf2.Field, [8, 32, 128]):
        for name, (most, draw) in ops.items():
            counts = variants_of(lambda draw=draw, field=field: draw()(field) for _ in range(100))
            sends = counts.pop("prepare", 0)  # of a chain of products, by one kernel for all fields
            assert sends <= (name == "div"), (field, name, sends)
            assert counts.get("power", 0) <= 2, (field, name, counts)
            assert 0 < sum(counts.values()) <= most, (field, name, counts)


def sizes_add_a_handful_of_variants():
    generator = random.Random(0)
    sizes = [1, 16, *(round(1e6 ** generator.random()) for _ in range(20))]
    for job, inputs in INPUTS.items():
        if job not in SYNCING:
            counts = variants_of(lambda size=size: job(*inputs("cpu", size)) for size in sizes)  # noqa: B023
            assert max(counts.values()) <= 14, (job.__name__, counts)  # 7 lengths, 2 dtypes


def entropy_adds_no_variants():
    def decode_each(bits):
        variants.code(variants.zeros(1 << 16), vlc.Codebook([0], [11]), bits)
        for dtype in torch.uint8, torch.half, torch.float, torch.double:
            variants.compress(variants.zeros(1 << 16, dtype=dtype), bits)

    decode_each(1)
    assert variants_of(lambda bits=bits: decode_each(bits) for bits in range(1, 9)) == {}


if __name__ == "__main__":
    stand_in.run_check(globals())

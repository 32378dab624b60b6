"""Compressing and decompressing a whole model, in place."""

from collections.abc import Iterable

import torch
from torch.nn import Embedding, Module

from bitwarp._checks import check_type
from bitwarp._devices import Device, as_device
from bitwarp._progress import progress_bar
from bitwarp.nn.holder import Holder, is_frozen
from bitwarp.nn.kinds import adopt, compress_weight
from bitwarp.nn.report import Report, largest_kinds
from bitwarp.nn.survey import are_frozen, homes_of, move_back, reasons_to_leave, sizes_of, weights_of
from bitwarp.nn.weight import Compressed, become

_OWN_SEGMENT = 10 << 20  # bytes, from which torch's allocator asks CUDA for a tensor's memory by itself


def compress_model(
    model: Module, device: Device = None, *, skip: str | Iterable[str] = (), progress: bool = True
) -> Report:
    """Compress the bfloat16 weights of a model's linear layers, embeddings and experts, in place and in turn.

    It freezes them, but for embeddings. It leaves alone layers that are of another dtype, don't shrink,
    are adapters, or are trained beside frozen ones. If it fails part way, the model is back on its own
    devices and works, with some layers converted.

    Args:
        device: Where the whole model goes. Only one plain layer is there at a time, so a model fits if its
            compressed form does. By default everything stays where it is.
        skip: Modules to leave, with all that they hold. Each is a name, its last dotted parts, or a pattern
            of either with `*`. One that matches no module raises `ValueError`.
        progress: Whether to show a bar on stderr, once the work has taken two seconds.

    Example:
        >>> model = torch.nn.Sequential(torch.nn.Linear(512, 64).bfloat16(), torch.nn.Linear(64, 9))
        >>> report = compress_model(model)
        >>> report.converted, report.skipped
        (['0'], {'1': 'its weight is torch.float32'})
    """
    check_type("model", model, Module)
    place = None if device is None else as_device(device)
    if place is not None and place.type == "meta":
        raise ValueError("device must be the CPU or a CUDA GPU, got 'meta', which would lose the weights")
    reasons, homes = reasons_to_leave(model, skip), homes_of(model)
    layers = {name: model.get_submodule(name) for name, why in reasons.items() if not why}
    frozen = {name: are_frozen(layer) for name, layer in layers.items()}
    left = {id(each): each.nbytes for layer in layers.values() for each in weights_of(layer).values()}
    tables = {id(each.weight) for each in layers.values() if isinstance(each, Embedding)}
    before = after = 0
    try:
        with progress_bar("Compressing", sum(left.values()), progress) as bar:
            for name, layer in layers.items():
                for key, weight in weights_of(layer).items():
                    size, from_gpu = left.pop(id(weight), 0), weight.is_cuda  # a tied one comes again
                    if (
                        size
                        and not isinstance(weight, Compressed)
                        and (new := compress_weight(layer, key, place, freeze=id(weight) not in tables))
                    ):
                        before, after = before + size, after + new
                    reasons[name] = None if adopt(layer, frozen[name]) else "its weight doesn't shrink"
                    if (from_gpu or weight.ndim > 2) and size >= _OWN_SEGMENT:
                        torch.cuda.empty_cache()  # or the next packed weight would pin this gap
                    bar.update(size)
        if place is not None:
            model.to(place)
    except BaseException:
        move_back(homes)
        raise
    skipped = {name: why for name, why in reasons.items() if why}
    converted, sizes = [name for name in layers if name not in skipped], sizes_of(model)
    packed = {name for name, each in model.named_parameters() if isinstance(each, Compressed)}
    plain = {name: size for name, size in sizes.items() if name not in packed}
    whole = sum(sizes.values())
    return Report(converted, skipped, before, after, whole, largest_kinds(plain, whole))


def decompress_model(model: Module) -> None:
    """Turn a model's compressed layers back into plain ones, in place and one at a time.

    Each weight can be trained again, unless the program froze it, before or after compressing. If memory
    runs out, the model works, with some layers still compressed.

    Example:
        >>> model = torch.nn.Sequential(torch.nn.Linear(512, 64).bfloat16())
        >>> report = compress_model(model)
        >>> decompress_model(model)
        >>> type(model[0]).__name__, model[0].weight.requires_grad
        ('Linear', True)
    """
    check_type("model", model, Module)
    for module in model.modules():
        for parameter in module._parameters.values():
            if isinstance(parameter, Compressed):
                with torch.inference_mode(False):
                    become(parameter, parameter.detach().clone())
        if isinstance(module, Holder):
            for weight in weights_of(module).values():
                if not is_frozen(module, weight):
                    weight.requires_grad_()
            module._release()
    for parameter in model.parameters():
        vars(parameter).pop("kept_frozen", None)
    for module in model.modules():
        if release := getattr(vars(module).get("hf_quantizer"), "release_from_bitwarp", None):
            release(module)

"""Write docs/reference.md from the docstrings, with griffe2md. It reads the source without running it."""

import re
from pathlib import Path
from typing import Any

import griffe
import griffe2md  # type: ignore[import-untyped]
import mdformat

ROOT = Path(__file__).parents[1]
MODULES = "bucket", "clmad", "gf2", "nn", "nn.transformers", "rabin", "sfft", "vlc", "vlc.distributed"
OPENING = """\
# Reference

Every public name, with its signature and its docstring. [Conventions](conventions.md) has the rules that all
ops share, and explains *sync*, *status* and the `_into` forms. Each example assumes `import torch`, and that
its module's names are imported. In a signature, `Device` stands for whatever names a device, or None for
[the default](conventions.md#devices).

`make reference` writes this page. To change it, edit the docstrings.

<!-- fmt:off -->
"""
OPTIONS: griffe2md.ConfigDict = {
    "filters": ["!^_", "^__(call|len)__$"],
    "line_length": 110,
    "members_order": "source",  # within a class, so that a tuple's fields keep their order
    "show_signature_annotations": True,
    "show_submodules": False,
    "summary": False,
}
REPLACEMENTS = {
    r"\[([^][]+)\]\(#[\w.]+\)": r"\1",  # griffe2md links each type, mostly to headings that don't exist
    r"Bases: <code>(_\w+|End|Movable)</code>.*": "",  # private bases
    r"```python": "```py",  # the tests run each `python` block of the manual
}


class Tidy(griffe.Extension):
    def on_object(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring:  # griffe takes only the plural for a heading of code
            obj.docstring.value = re.sub(r"(?m)^Example:$", "Examples:", obj.docstring.value)
            if obj.labels & {"classmethod", "staticmethod"}:
                obj.docstring.value = f"*Call it on the class.* {obj.docstring.value}"
        if isinstance(obj, griffe.Class) and "__init__" in obj.inherited_members:
            obj.members["__init__"] = obj.inherited_members["__init__"]
        if isinstance(obj, griffe.Attribute) and obj.labels == {"instance-attribute"}:
            obj.value = None  # what `__init__` assigns is no default


def section(module: griffe.Object | griffe.Alias) -> str:
    options: griffe2md.ConfigDict = {**OPTIONS, "members": [str(name) for name in module.exports or ()]}
    text = griffe2md.render_object_docs(module, options)
    for pattern, replacement in REPLACEMENTS.items():
        text = re.sub(pattern, replacement, text)
    return text


def main() -> None:
    package = griffe.load(
        "bitwarp",
        search_paths=[ROOT],
        extensions=griffe.load_extensions(Tidy),
        docstring_parser="google",
        docstring_options={"warnings": False},  # one entry may describe several parameters
    )
    links = "".join(f"- [`bitwarp.{name}`](#bitwarp{name.replace('.', '')})\n" for name in MODULES)
    sections = [section(module) for module in [package, *(package[name] for name in MODULES)]]
    (ROOT / "docs" / "reference.md").write_text(mdformat.text("\n".join([OPENING, links, *sections])))


if __name__ == "__main__":
    main()

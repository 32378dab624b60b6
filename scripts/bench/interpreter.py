"""Spare Triton's interpreter two costs that change no result. The tests use this too."""

import dataclasses
from typing import Any

from triton.runtime.interpreter import InterpretedFunction, interpreter_builder


def speed_up() -> None:
    # It checks every sum for overflow, and outside debug mode ignores the verdict.
    interpreter_builder.options = dataclasses.replace(interpreter_builder.options, sanitize_overflow=False)

    # It sets the language up again for each helper call. For our helpers, the launch has done that.
    call = InterpretedFunction.__call__

    def call_helper(helper: InterpretedFunction, *args: Any, **kwargs: Any) -> Any:
        if helper.fn.__module__.startswith("bitwarp."):
            return helper.rewrite()(*args, **kwargs)
        return call(helper, *args, **kwargs)

    InterpretedFunction.__call__ = call_helper

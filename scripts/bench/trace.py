"""The profiler trace that `--trace` writes, in Chrome's format."""

import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.profiler import profile, record_function, supported_activities

from bench.case import ON_GPU


class Trace:
    """One call of each case. Each has a profiler to itself, so that none runs while a case is timed."""

    def __init__(self) -> None:
        self._events: list[dict[str, Any]] = []

    def record(self, name: str, call: Callable[[], Any]) -> None:
        # The profiler writes names into its JSON as they are, and ours may hold a file's.
        with profile(activities=supported_activities(), acc_events=True) as profiler, record_function("case"):
            call()
            if ON_GPU:
                torch.cuda.synchronize()
        with tempfile.TemporaryDirectory() as folder:
            profiler.export_chrome_trace(str(path := Path(folder, "trace.json")))
            events = json.loads(path.read_text())["traceEvents"]
        self._events += [event | {"name": name} if event.get("name") == "case" else event for event in events]

    def write(self, path: Path) -> None:
        path.write_text(json.dumps({"traceEvents": self._events}))

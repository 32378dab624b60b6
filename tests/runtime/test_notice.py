"""The message of a slow first call. `test_launch.py` has a real one."""

import time

import pytest

from bitwarp.ops import notice
from bitwarp.ops.threads import Workers


@pytest.fixture(autouse=True)
def _new_spell(monkeypatch):
    monkeypatch.setattr(notice._Spell, "last_end", time.monotonic() - 60)


def test_short_compilations_add_up_to_one_message(monkeypatch, caplog):
    monkeypatch.setattr(notice, "PATIENCE", 0.2)
    monkeypatch.setattr(notice, "_PAUSE", 30)
    after = 0
    for _ in range(3000):
        with notice.telling_if_slow("some_kernel"):
            time.sleep(0.01)
        if (after := after + bool(caplog.records)) > 30:
            break
    assert [("some_kernel" in each.getMessage()) for each in caplog.records] == [True]


def test_nothing_is_said_or_waited_for_where_no_thread_can_start(monkeypatch, caplog):
    monkeypatch.setattr(notice, "Workers", lambda count: Workers(0))
    with notice.telling_if_slow("some_kernel"):
        assert not caplog.records

"""Fits that would not fit in memory are refused under every kind of limit."""

import ctypes
import struct
import sys
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from sk_tempered import TemperedVBLogisticRegression
from sk_tempered._utils import memory
from sk_tempered._utils.validation import check_memory

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits")


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"memory.max": "500\n"}, [500]),
        ("0::/", {"memory.max": "max\n"}, []),
        ("0::/job/a", {"job/memory.max": "300", "job/a/memory.max": "max"}, [300]),
        ("5:cpu:/a\n4:memory:/docker/a", {"memory/memory.limit_in_bytes": "7"}, [7]),
        ("4:blkio,memory:/a:b", {"memory/a:b/memory.limit_in_bytes": "9"}, [9]),
        ("0::/a", {"b/memory.max": "1"}, []),
    ],
)
def test_control_groups(tmp_path, groups, files, expected):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(memory.cgroup_limits(tmp_path)) == expected


@on_linux
def test_a_container_counts_what_is_held_already(monkeypatch):
    held = psutil.Process().memory_info()
    limit = held.rss - held.shared + 100e6
    monkeypatch.setattr(memory, "cgroup_limits", lambda root: [limit])
    check_memory("These", 50e6, "")
    with pytest.raises(ValueError, match=r"0\.13 GB .* container's limit leaves"):
        check_memory("These", 130e6, "")


@on_linux
@pytest.mark.parametrize(("kind", "used"), [("AS", "vms"), ("DATA", "data")])
def test_a_fit_is_refused_under_a_process_limit(kind, used):
    import resource

    X = np.random.default_rng(0).normal(size=(400, 200))
    TemperedVBLogisticRegression().fit(X[:, :2], np.arange(400) % 2)
    kind = getattr(resource, f"RLIMIT_{kind}")
    before = resource.getrlimit(kind)
    held = getattr(psutil.Process().memory_info(), used)
    resource.setrlimit(kind, (held + 300_000_000, before[1]))
    try:
        with pytest.raises(ValueError, match=r"process's limit leaves.*diagonal"):
            TemperedVBLogisticRegression(family="full").fit(X, np.arange(400) % 30)
    finally:
        resource.setrlimit(kind, before)


@pytest.mark.skipif(sys.maxsize < 2**32, reason="the offsets are those of 64 bits")
@pytest.mark.parametrize(
    ("flags", "expected"), [(0, []), (0x100, [400]), (0x2200, [600])]
)
def test_windows_jobs(monkeypatch, flags, expected):
    def query(job, kind, address, size, _):
        assert (job, kind, size) == (None, 9, 144)
        ctypes.memmove(address, struct.pack("=16xI92xQQ16x", flags, 500, 700), size)

    kernel32 = SimpleNamespace(QueryInformationJobObject=query)
    monkeypatch.setattr(ctypes, "windll", SimpleNamespace(kernel32=kernel32), False)
    allowances = memory._job_allowances(SimpleNamespace(vms=100))
    assert [allowance.size for allowance in allowances] == expected

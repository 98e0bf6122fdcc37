"""How much memory this process may take: the machine's, and every limit below that."""

import ctypes
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import psutil


class Allowance(NamedTuple):
    """A number of bytes, and the words that say whose they are."""

    size: float
    source: str


def least_allowance() -> Allowance:
    """Return the tightest bound on what this process could still allocate."""
    held = psutil.Process().memory_info()
    allowances = [Allowance(psutil.virtual_memory().total, "this machine has")]
    if sys.platform == "win32":
        allowances += _job_allowances(held)
    else:
        allowances += _process_allowances(held)
    if sys.platform == "linux":
        # Pages of mapped files are given back under pressure, so they don't count.
        allowances += [
            Allowance(limit - (held.rss - held.shared), "this container's limit leaves")
            for limit in cgroup_limits(Path("/"))
        ]
    return min(allowances)


def cgroup_limits(root: Path) -> Iterator[int]:
    """Yield the limits of this process's control groups, and of their ancestors.

    Docker, Kubernetes, systemd and Slurm all limit memory through these.
    """
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers:  # version 2
            mount, name = root / "sys/fs/cgroup", "memory.max"
        elif "memory" in controllers.split(","):
            mount, name = root / "sys/fs/cgroup/memory", "memory.limit_in_bytes"
        else:
            continue
        # A container may see its own group at the mount, whatever the path says.
        path = PurePosixPath(group.lstrip("/"))
        for folder in path, *path.parents:
            if (limit := _read(mount / folder / name).strip()).isdigit():
                yield int(limit)


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def _process_allowances(held: Any) -> Iterator[Allowance]:
    """Yield what ``ulimit -v`` and ``ulimit -d`` leave."""
    import resource

    used = {resource.RLIMIT_AS: held.vms}
    if hasattr(held, "data"):  # only Linux counts arrays as data
        used[resource.RLIMIT_DATA] = held.data
    for kind, size in used.items():
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            yield Allowance(limit - size, "this process's limit leaves")


class _JobLimits(ctypes.Structure):
    """Windows' JOBOBJECT_EXTENDED_LIMIT_INFORMATION."""

    _fields_ = (
        ("times", ctypes.c_int64 * 2),
        ("flags", ctypes.c_uint32),
        ("working_set", ctypes.c_size_t * 2),
        ("n_processes", ctypes.c_uint32),
        ("affinity", ctypes.c_size_t),
        ("classes", ctypes.c_uint32 * 2),
        ("transfers", ctypes.c_uint64 * 6),
        ("process_memory", ctypes.c_size_t),
        ("job_memory", ctypes.c_size_t),
        ("peaks", ctypes.c_size_t * 2),
    )


_EXTENDED_LIMITS, _LIMITS_PROCESS, _LIMITS_JOB = 9, 0x100, 0x200


def _job_allowances(held: Any) -> Iterator[Allowance]:
    """Yield what this process's job object leaves. Windows containers are jobs too."""
    job = _JobLimits()  # outside a job the call fails, and the flags stay zero
    query = ctypes.windll.kernel32.QueryInformationJobObject  # type: ignore[attr-defined]
    query(None, _EXTENDED_LIMITS, ctypes.pointer(job), ctypes.sizeof(job), None)
    limits = {_LIMITS_PROCESS: job.process_memory, _LIMITS_JOB: job.job_memory}
    for flag, limit in limits.items():
        if job.flags & flag:
            yield Allowance(limit - held.vms, "this process's job limit leaves")

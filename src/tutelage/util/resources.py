"""The memory, cores and GPUs that this process may use, under a container's or a scheduler's limits."""

import math
import os
import secrets
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

PROCESS = Path("/proc/self")
MEBIBYTE = 2**20


@dataclass
class Neighbours:
    """The numbers of other runs that start beside this process's, and will need as much memory as it does."""

    on_the_host: int = 0
    on_the_card: int = 0


neighbours = Neighbours()


def available_memory() -> int:
    """Returns the bytes that this process can still take."""
    limits = [_slurm_memory()]
    for group in _control_groups("memory"):
        limits += _numbers(group / "memory.max") + _numbers(group / "memory.limit_in_bytes")
    # A group's own count of what it uses includes cached files, which give way.
    taken = psutil.Process().memory_info().rss
    left = [max(limit - taken, 0) for limit in limits if limit]
    return min([psutil.virtual_memory().available, *left])


def usable_cores() -> list[int]:
    """Returns the numbers of as many cores as this process can keep busy."""
    cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else list(range(os.cpu_count() or 1))
    limits = [len(cores), _variable("SLURM_CPUS_ON_NODE")]
    for group in _control_groups("cpu"):
        quota = _numbers(group / "cpu.max")
        quota = quota or _numbers(group / "cpu.cfs_quota_us") + _numbers(group / "cpu.cfs_period_us")
        if len(quota) == 2:  # microseconds of work in each period; without a quota there is only the period
            limits.append(math.ceil(quota[0] / quota[1]))
    count = min(limit for limit in limits if limit)
    # A quota names no cores, and the jobs that share a machine should not all pick its first ones.
    first = secrets.randbelow(len(cores) - count + 1)
    return cores[first : first + count]


def usable_gpus() -> list[str]:
    """Returns the NVIDIA cards that this process may use, by the names that CUDA_VISIBLE_DEVICES takes."""
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [name.strip() for name in visible.split(",") if name.strip() not in ("", "-1")]
    try:
        command = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=30).stdout.split()
    except (OSError, subprocess.SubprocessError):
        return []


def _control_groups(controller: str) -> Iterator[Path]:
    """Yields the folders of this process's cgroups, of either version, and of their parents, whose limits also hold."""
    memberships = {}
    for line in _read(PROCESS / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:
            memberships["cgroup2"] = Path(path)
        elif controller in controllers.split(","):
            memberships["cgroup"] = Path(path)
    for line in _read(PROCESS / "mountinfo").splitlines():
        fields = line.split()
        root, mount_point = fields[3:5]
        kind, options = fields[fields.index("-") + 1], fields[-1].split(",")
        if kind in memberships and (kind == "cgroup2" or controller in options):
            # A container mounts only its own part of the tree.
            own = memberships[kind].relative_to(root) if memberships[kind].is_relative_to(root) else Path()
            yield from (mount_point / group for group in (own, *own.parents))


def _slurm_memory() -> int:
    """Returns the job's share of this node, which SLURM may enforce without a cgroup, or 0 if there is none."""
    by_core = _variable("SLURM_MEM_PER_CPU") * _variable("SLURM_CPUS_ON_NODE")
    return (_variable("SLURM_MEM_PER_NODE") or by_core) * MEBIBYTE


def _variable(name: str) -> int:
    value = os.environ.get(name, "")
    return int(value) if value.isdecimal() else 0


def _numbers(path: Path) -> list[int]:
    """Returns the numbers in a cgroup's file, but for `max` and -1, which stand for no limit."""
    return [int(word) for word in _read(path).split() if word.isdecimal()]


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""

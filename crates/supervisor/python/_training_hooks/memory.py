"""How much memory the hooks may take."""

from __future__ import annotations

import os
import re

# The share of the pod's memory that the hooks leave free.
HEADROOM = 0.1


def _numbers_in(file: str) -> dict[str, int]:
    if not os.path.exists(file):
        return {}
    with open(file) as text:
        return {name: int(number) for name, number in re.findall(r"^(\w*?):? *(\d+)", text.read(), re.M)}


def free_memory() -> float:
    """What this container may still use. The kernel can take back its cache of files."""
    node = _numbers_in("/proc/meminfo")
    free = 1024 * (1 - HEADROOM) * node["MemAvailable"]
    for folder, limit_file, usage_file in (
        ("/sys/fs/cgroup", "memory.max", "memory.current"),
        ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes"),
    ):
        limit, usage = (_numbers_in(f"{folder}/{file}").get("") for file in (limit_file, usage_file))
        if limit and usage:
            stat = _numbers_in(f"{folder}/memory.stat")
            free = min(free, (1 - HEADROOM) * limit - usage + stat.get("active_file", 0) + stat.get("inactive_file", 0))
    return free

"""Measure the time and memory of a process, with its children."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import psutil

KO_EDU = [sys.executable, "-m", "ko_edu_dagster"]


@dataclass(frozen=True)
class ProcessCost:
    wall: float
    cpu: float
    peak_mb: float
    """The largest sum of resident memory over the process and its children, sampled five times a second."""
    output: str


def _sum_resident_bytes(process: psutil.Process) -> int:
    with suppress(psutil.Error):
        return sum(member.memory_info().rss for member in [process, *process.children(recursive=True)])
    return 0


def measure_command(argv: Sequence[object], env: Mapping[str, str] | None = None) -> ProcessCost:
    """Run `argv` with `env` added to the environment. `wall` and `cpu` are in seconds. Exits if the command fails."""
    with tempfile.TemporaryFile("w+") as output:
        start_time = time.perf_counter()
        process = psutil.Popen(
            list(map(str, argv)), stdout=output, stderr=subprocess.STDOUT, env={**os.environ, **(env or {})}
        )
        peak = poll_count = 0
        while not (wait_result := os.wait4(process.pid, os.WNOHANG))[0]:
            if poll_count % 20 == 0:
                peak = max(peak, _sum_resident_bytes(process))
            poll_count += 1
            time.sleep(0.01)
        wall = time.perf_counter() - start_time
        output.seek(0)
        text = output.read()
    _, status, usage = wait_result
    if status:
        raise SystemExit(f"{' '.join(map(str, argv))} failed:\n{text}")
    return ProcessCost(wall, usage.ru_utime + usage.ru_stime, peak / 1e6, text)

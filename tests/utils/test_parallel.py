import signal
import subprocess
import sys
import time

import pytest

SETUP_CODE = """
import asyncio, os, signal, threading
signal.signal(signal.SIGINT, lambda *_: os._exit(7))
import polars
from ko_edu_dagster.utils.asyncio_bridge import run_loop
from ko_edu_dagster.utils.gpu.lock import GpuLock, open_device_directory
from ko_edu_dagster.utils.parallel import map_ordered
lock = GpuLock(open_device_directory("cpu"))
print(flush=True)
"""
BLOCKING_CODE = {
    "worker thread": "list(map_ordered(lambda _: threading.Event().wait(), [0]))",
    "event loop": "run_loop(asyncio.sleep(600))",
    "GPU lock": "with lock.hold(), lock.hold(): pass",
}


@pytest.mark.parametrize("name", BLOCKING_CODE)
def test_sigint_interrupts_a_wait_after_polars_is_imported(name):
    with subprocess.Popen([sys.executable, "-c", SETUP_CODE + BLOCKING_CODE[name]], stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline()
            time.sleep(0.3)
            process.send_signal(signal.SIGINT)
            assert process.wait(20) == 7
        finally:
            process.kill()

"""Running `ko-edu` as a user does."""

import os
import subprocess
import sys

COMMAND = [sys.executable, "-m", "ko_edu_dagster"]


def run_ko_edu(*args, ok=True, env=None, cwd=None, timeout=600):
    """Run the command and return its output; it must succeed (or fail, with `ok=False`) without a traceback."""
    done = subprocess.run(
        [*COMMAND, *map(str, args)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=os.environ | (env or {}),
        cwd=cwd,
        timeout=timeout,
    )
    assert (done.returncode == 0) == ok, done.stdout
    assert "Traceback" not in done.stdout, done.stdout
    return done.stdout

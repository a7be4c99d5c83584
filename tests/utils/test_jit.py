import subprocess
import sys

import pytest

KERNEL_MODULE = """
import sys
from ko_edu_dagster.utils.jit import compile_kernel

@compile_kernel
def add_one(value):
    return value + 1

print(add_one(41), sum(add_one.stats.cache_hits.values()), "numba.np.linalg" in sys.modules)
print("extension" in sys.modules)
"""


@pytest.mark.slow
def test_cached_kernel_loads_without_importing_the_compiler_or_extensions(tmp_path):
    """Fails if numba changes the private API that `compile_kernel` overrides."""
    (path := tmp_path / "kernel.py").write_text(KERNEL_MODULE)
    (tmp_path / "extension.py").write_text("initialize = dict")
    (distribution := tmp_path / "extension-1.dist-info").mkdir()
    (distribution / "entry_points.txt").write_text("[numba_extensions]\ninit = extension:initialize")
    outputs = [subprocess.check_output([sys.executable, path], text=True).split() for _ in range(2)]
    assert outputs == [["42", "0", "True", "True"], ["42", "1", "False", "False"]]

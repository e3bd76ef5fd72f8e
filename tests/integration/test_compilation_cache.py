import os
import subprocess
import sys

SCRIPT = """
from launch import shell
def main():
    import jax
    print(jax.jit(abs)(-3))
shell.run_command(main)
"""


def test_truncated_cache_entry_is_replaced(tmp_path):
    def run_script():
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(tmp_path)}
        result = subprocess.run(
            [sys.executable, "-c", SCRIPT], env=environment, capture_output=True
        )
        assert (result.stdout, result.stderr) == (b"3\n", b"")

    run_script()
    (entry,) = tmp_path.glob("jit_abs*")
    os.truncate(entry, 100)
    run_script()
    assert entry.stat().st_size > 100

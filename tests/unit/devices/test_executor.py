import time

import numpy as np

from debias_vae.devices import executor


def test_concurrent_calls_trace_a_function_once(monkeypatch):
    monkeypatch.setattr(executor, "get_max_concurrency", lambda: 4)
    traces = []

    def multiply(_, gain, x):
        traces.append(time.sleep(0.1))
        return gain * x

    assert executor.BatchExecutor(None, 2, 4)(multiply, np.arange(32)).tolist() == [
        *range(0, 64, 2)
    ]
    assert len(traces) == 1


def test_compiled_functions_use_the_highest_matmul_precision():
    lowered = executor.compile_function(lambda _, x: x @ x).lower(None, np.eye(2, dtype="f4"))
    assert "HIGHEST" in lowered.as_text()

from unittest import mock

import jax
import pytest

from debias_vae import distributed


@pytest.mark.parametrize(("host", "expected"), [("node0", None), ("localhost", "localhost:1")])
def test_coordinator_binds_to_loopback_only_for_a_local_run(host, expected, monkeypatch):
    monkeypatch.setattr(jax.distributed, "initialize", initialize := mock.Mock())
    distributed.initialize_runtime(False, f"{host}:1", 2, 0)
    assert initialize.call_args.kwargs["coordinator_bind_address"] == expected

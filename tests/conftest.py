import ipaddress
import os
import socket
import tempfile

import filelock
import hypothesis
import numpy as np
import pytest

from tests.support import cloud_storage
from tests.support.commands import run_cli
from tests.support.configs import TINY_FLAGS
from tests.support.paths import ROOT

# Set before JAX is imported, and inherited by the commands that the tests run.
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
os.environ["PYTHONPATH"] = str(ROOT)

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None
)
hypothesis.settings.load_profile("seeded")


def pytest_configure(config):
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        cache = tempfile.TemporaryDirectory()
        config.add_cleanup(cache.cleanup)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = os.environ["XDG_CACHE_HOME"] = cache.name


@pytest.fixture(autouse=True)
def restrict_to_loopback(monkeypatch, request):
    """Allow only the tests that request `pretrained_weights` to reach the model hub."""
    if "pretrained_weights" in request.fixturenames:
        return
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")  # for the commands that a test starts
    getaddrinfo = socket.getaddrinfo

    def resolve_loopback_host(host, *args, **kwargs):
        assert host in (None, "localhost") or ipaddress.ip_address(host).is_loopback
        return getaddrinfo(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", resolve_loopback_host)


@pytest.fixture
def bucket(monkeypatch, tmp_path):
    with cloud_storage.serve_bucket() as bucket:
        for name in [name for name in os.environ if name.startswith(("GOOGLE_", "GCSFS_"))]:
            monkeypatch.delenv(name)
        for name, value in bucket.get_environment(tmp_path).items():
            monkeypatch.setenv(name, value)
        yield bucket


@pytest.fixture(scope="session")
def images():
    from debias_vae import demo

    return demo.images()


@pytest.fixture(scope="session")
def workdir(tmp_path_factory, images):
    """Train a small Fashion-MNIST detector once, through the command line. It is read-only."""
    base = tmp_path_factory.getbasetemp()
    base = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    with filelock.FileLock(base / "training.lock"):
        if not (base / "run" / "detector.npz").exists():
            np.save(base / "train.npy", images["fashion_train"][:1000])
            run_cli("train", "--data", base / "train.npy", "--workdir", base / "run", *TINY_FLAGS)
    return base / "run"


@pytest.fixture(scope="session")
def detector(workdir):
    import debias_vae

    return debias_vae.load(workdir)


@pytest.fixture(scope="session")
def pretrained_weights():
    """Load the default backbone's published weights, or skip without the client's retries."""
    import huggingface_hub

    from debias_vae.models.pretrained import _REVISIONS, DEFAULT_BACKBONE, load_backbone_weights

    file, revision = (DEFAULT_BACKBONE, "model.safetensors"), _REVISIONS[DEFAULT_BACKBONE]
    if not huggingface_hub.try_to_load_from_cache(*file, revision=revision):
        try:
            url = huggingface_hub.hf_hub_url(*file, revision=revision)
            huggingface_hub.get_hf_file_metadata(url, timeout=8)
        except Exception as error:
            pytest.skip(f"needs the model hub: {error}")
    return load_backbone_weights(DEFAULT_BACKBONE)


@pytest.fixture
def unoptimized(monkeypatch):
    """Turn off XLA's optimizations, for a test whose commands run only a few steps."""
    flags = os.environ.get("XLA_FLAGS", "")
    monkeypatch.setenv("XLA_FLAGS", f"{flags} --xla_backend_optimization_level=0".strip())


def pytest_collection_modifyitems(items):
    """Run the slowest files first, to balance the workers' load."""
    items.sort(key=lambda item: not item.path.stem.startswith(("test_study", "test_training")))


@pytest.fixture
def float32_backbone(monkeypatch):
    """Keep a CPU with bfloat16 instructions from rounding, which can change a nearest patch."""
    from debias_vae.devices import backend

    settings = backend.get_backend()._replace(matmul_dtype="float32")
    monkeypatch.setattr(backend, "get_backend", lambda: settings)

"""Tests of backbone downloads, with the real hub client and a mock hub."""

import itertools
import os
import socket
import time

import jax
import numpy as np
import pytest
from huggingface_hub import constants

import debias_vae
from debias_vae import UserError
from debias_vae.models import hub as hub_client
from debias_vae.models.pretrained import DEFAULT_BACKBONE, load_backbone_weights
from tests.support.backbones import write_backbone
from tests.support.commands import run_cli
from tests.support.hub import serve_hub
from tests.support.images import make_product_images

REMEDIES = r"--config\.backbone=DIRECTORY.*--config\.backbone=none"
ATTEMPT_COUNT = 6  # the client's default


def set_endpoint(monkeypatch, endpoint):
    template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "ENDPOINT", endpoint)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """Point the client at a mock hub and an empty cache, and skip its backoff."""
    with serve_hub(write_backbone(tmp_path / "repository")) as server:
        set_endpoint(monkeypatch, server.endpoint)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(time, "sleep", lambda _: None)
        yield server


def assert_loads_mock_weights(name, hub):
    actual, expected = load_backbone_weights(name), load_backbone_weights(str(hub.directory))
    jax.tree.map(np.testing.assert_array_equal, actual, expected)


@pytest.mark.parametrize("success_count", range(6))
def test_one_429_at_any_request_is_retried(hub, success_count):
    hub.statuses = iter([200] * success_count + [429])
    assert_loads_mock_weights(DEFAULT_BACKBONE, hub)
    assert next(hub.statuses, None) is None


@pytest.mark.parametrize("status", [429, 500, 503])
def test_persistent_http_error_raises_after_the_clients_retries(hub, status):
    hub.statuses = itertools.repeat(status)
    with pytest.raises(UserError, match=f"{status}.*{REMEDIES}"):
        load_backbone_weights(DEFAULT_BACKBONE)
    assert len(hub.requests) == ATTEMPT_COUNT


@pytest.mark.parametrize("is_listening", [True, False], ids=["silent", "refused"])
def test_unreachable_hub_raises_whatever_the_environments_timeout(hub, monkeypatch, is_listening):
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 20)
    monkeypatch.setattr(hub_client, "_PROBE_TIMEOUT_SECONDS", 0.05)
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if is_listening:
            server.listen()
        set_endpoint(monkeypatch, f"http://127.0.0.1:{server.getsockname()[1]}")
        start = time.monotonic()
        with pytest.raises(UserError, match=REMEDIES):
            load_backbone_weights(DEFAULT_BACKBONE)
    assert time.monotonic() - start < 20


def test_excessive_environment_timeouts_do_not_overflow(hub, monkeypatch):
    for name in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
        monkeypatch.setattr(constants, name, 10**12)
    assert_loads_mock_weights(DEFAULT_BACKBONE, hub)
    assert constants.HF_HUB_ETAG_TIMEOUT == 10**12


@pytest.mark.parametrize("name", [DEFAULT_BACKBONE, "owner/without-preprocessor-config"])
def test_cached_model_loads_without_a_request(hub, name):
    load_backbone_weights(name)
    hub.requests.clear()
    assert_loads_mock_weights(name, hub)
    assert hub.requests == []


def test_preprocessor_config_is_downloaded(hub):
    (hub.directory / "preprocessor_config.json").write_text('{"image_mean": 0, "image_std": 1}')
    assert_loads_mock_weights("owner/model", hub)
    assert ("GET", "preprocessor_config.json") in hub.requests


def test_unsupported_model_raises_before_its_weights_are_downloaded(hub):
    (hub.directory / "config.json").write_text('{"model_type": "resnet"}')
    with pytest.raises(UserError, match="model_type is 'resnet'"):
        load_backbone_weights("owner/model")
    assert {filename for _, filename in hub.requests} == {"config.json"}


@pytest.mark.parametrize("name", ["owner/missing", "./missing/local/directory"])
def test_unknown_name_raises_without_offline_advice(hub, name):
    hub.statuses, hub.headers = itertools.repeat(404), {"X-Error-Code": "RepoNotFound"}
    with pytest.raises(UserError, match="neither a directory nor") as error:
        load_backbone_weights(name)
    assert "hf download" not in str(error.value)


@pytest.mark.parametrize("function", [debias_vae.fit, debias_vae.audit])
def test_auto_backbone_raises_instead_of_falling_back(hub, function):
    hub.statuses = itertools.repeat(503)
    with pytest.raises(UserError, match=REMEDIES):
        function(make_product_images(40))


def test_failed_train_command_leaves_the_backbone_unresolved(hub, tmp_path, unoptimized):
    np.save(tmp_path / "photos.npy", make_product_images(20))
    variables = {"HF_ENDPOINT": hub.endpoint, "HF_HUB_OFFLINE": "0", "HF_HOME": str(tmp_path)}
    variables |= {"HF_HUB_CACHE": str(tmp_path / "cache"), "HF_HUB_DISABLE_TELEMETRY": "1"}
    options = {"env": os.environ | variables, "cwd": tmp_path}
    config = {"filters": 2, "latents": 2, "batch_size": 16, "steps": 2, "validations": 1}
    command = ["train", "--data=photos.npy", "--workdir=run", "--config.backbone_size=56"]
    command += [f"--config.{name}={value}" for name, value in config.items()]
    hub.statuses = itertools.repeat(501)  # the client does not retry this status
    assert "--config.backbone=none" in run_cli(*command, status=1, **options).stderr
    hub.statuses = iter([429])
    run_cli(*command, **options)
    assert debias_vae.load(tmp_path / "run").config.backbone == DEFAULT_BACKBONE

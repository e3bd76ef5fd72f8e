"""Exported detectors, and the lowering of the package's programs for accelerators."""

import functools
import importlib.metadata
import subprocess
import sys

import jax
import numpy as np
import pytest

import debias_vae
from debias_vae import UserError
from debias_vae.data.batch import EncodedBatch
from debias_vae.data.decoding import decode_batch
from debias_vae.devices import backend
from debias_vae.inference import predict
from debias_vae.models import vae
from debias_vae.scorers.base import build_views
from debias_vae.training import optimizers, step
from tests.support.backbones import write_backbone
from tests.support.commands import run_cli
from tests.support.configs import QUICK_CONFIG
from tests.support.images import add_defect, make_product_images

pytestmark = pytest.mark.filterwarnings("ignore::debias_vae.Notice")

# JAX and what it requires, with the serialization library that jax.export names.
JAX_DISTRIBUTIONS = ("jax", "jaxlib", "ml_dtypes", "numpy", "opt_einsum", "scipy", "flatbuffers")
SERVER = """
import importlib.util, pathlib, sys
sys.path.append("packages")
import jax, numpy as np
assert not any(map(importlib.util.find_spec, ["debias_vae", "flax", "PIL"]))
exported = jax.export.deserialize(pathlib.Path("detector.jax").read_bytes())
assert exported.platforms == ("cpu", "cuda", "tpu")
np.savez("outputs.npz", **exported.call(np.load("frames.npy")))
"""


def run_with_jax_alone(directory, frames):
    """Return the outputs of `detector.jax` from an interpreter that can import only JAX."""
    (directory / "packages").mkdir()
    for distribution in map(importlib.metadata.distribution, JAX_DISTRIBUTIONS):
        for name in {path.parts[0] for path in distribution.files} - {"..", "__pycache__"}:
            (directory / "packages" / name).symlink_to(distribution.locate_file(name))
    np.save(directory / "frames.npy", frames)
    subprocess.run([sys.executable, "-S", "-P", "-c", SERVER], cwd=directory, check=True, env={})
    return dict(np.load(directory / "outputs.npz"))


def assert_outputs_match(actual, detector, frames, alpha):
    expected = detector.score(frames, alpha=alpha, scores=["score"])
    assert set(actual) == {"score", "p_value", "outlier", "anomaly_map"}
    np.testing.assert_allclose(actual["score"], expected.score, atol=0.2)
    np.testing.assert_allclose(actual["p_value"], expected.p_value, atol=0.05)
    np.testing.assert_array_equal(actual["outlier"], expected.outlier)
    assert 0 < expected.outlier.sum() < len(frames)
    maps = detector.explain(frames)
    np.testing.assert_allclose(actual["anomaly_map"], maps, atol=0.05 * maps.std())


@pytest.fixture(scope="module")
def photo_workdir(tmp_path_factory):
    backbone, workdir = (
        write_backbone(tmp_path_factory.mktemp("backbone")),
        tmp_path_factory.mktemp("run"),
    )
    settings = {"backbone": backbone, "backbone_size": 70, "region": "0.1,0,1,0.9", **QUICK_CONFIG}
    debias_vae.fit(make_product_images(24), workdir=workdir, **settings)
    return workdir


def test_an_exported_photo_detector_runs_with_jax_alone(photo_workdir, tmp_path, float32_backbone):
    detector = debias_vae.load(photo_workdir)
    flags = ["--workdir", photo_workdir, "--out", tmp_path / "detector.jax"]
    run_cli("export", *flags, "--frame_size", "112,112", "--alpha", "0.1")
    inliers = make_product_images(8, seed=1)
    frames = np.concatenate([inliers, add_defect(inliers[:3])])
    assert_outputs_match(run_with_jax_alone(tmp_path, frames), detector, frames, 0.1)


def test_an_exported_small_image_detector_takes_any_batch_size(detector, images, tmp_path):
    gray = np.concatenate([images["fashion_test"][:20], images["mnist"][:5]])
    frames, path = gray[..., None].repeat(3, 3), tmp_path / "detector.jax"
    path.write_bytes(jax.export.export(jax.jit(lambda: 1))().serialize())  # an earlier export
    detector.export(path, frame_size=(28, 28), platforms=["cpu", "tpu"], alpha=0.1)
    exported = jax.export.deserialize(path.read_bytes())
    assert_outputs_match(exported.call(frames), detector, frames, 0.1)
    assert exported.call(frames[:1])["outlier"].shape == (1,)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"frame_size": "512x512"}, "frame_size must be HEIGHT,WIDTH"),
        ({"frame_size": (28.5, 28)}, "frame_size must be HEIGHT,WIDTH"),
        ({"frame_size": (0, 28)}, "outside the limits"),
        ({"platforms": "gpu"}, "platforms must be one of cpu, cuda, tpu"),
        ({"platforms": []}, "platforms must be one of"),
        ({"alpha": 1e-9}, "alpha 1e-09 needs"),
    ],
)
def test_invalid_arguments_are_named(detector, tmp_path, keywords, message):
    with pytest.raises(UserError, match=message):
        detector.export(tmp_path / "detector.jax", **{"frame_size": (28, 28), **keywords})
    assert not list(tmp_path.iterdir())


def test_an_export_does_not_replace_the_detector(detector, workdir):
    with pytest.raises(UserError, match=r"detector\.npz"):
        detector.export(workdir / "detector.npz", frame_size=(28, 28))


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_the_training_step_lowers_for_accelerators(platform):
    config = debias_vae.load_config(filters=2, latents=4)
    with backend.use_backend(backend.ACCELERATOR):
        model, optimizer = vae.build_vae(config, 3), optimizers.build_optimizer(config, 10)
    state = jax.eval_shape(functools.partial(step.init_train_state, model, optimizer), 0)

    def train_step(state, batch):
        key = jax.random.key(0)
        return step.train_step(key, model, optimizer, step.NO_CORRUPTION, state, batch)

    mapped = jax.vmap(train_step, None, axis_name=step.DEVICE_AXIS, axis_size=1)
    batch = jax.ShapeDtypeStruct((64, 32, 32, 3), "f4")
    module = jax.export.export(jax.jit(mapped), platforms=[platform])(state, batch).mlir_module()
    assert "stablehlo.convolution" in module


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_the_predict_function_lowers_with_a_bfloat16_backbone(photo_workdir, platform):
    with backend.use_backend(backend.ACCELERATOR):
        state = debias_vae.load(photo_workdir).state
        batch = decode_batch(
            EncodedBatch([0, 1], make_product_images(2)), predict.get_decode_options(state)
        )
        arguments = predict.build_params(state), build_views(batch)
        predict_fn = jax.jit(predict.build_predict_fn(state))
        module = jax.export.export(predict_fn, platforms=[platform])(*arguments).mlir_module()
    assert arguments[1].frames.dtype == np.uint8
    convolutions = [line for line in module.splitlines() if "stablehlo.convolution" in line]
    assert convolutions and all("HIGHEST" in line and "bf16" not in line for line in convolutions)
    assert any("dot_general" in line and "xbf16>" in line for line in module.splitlines())

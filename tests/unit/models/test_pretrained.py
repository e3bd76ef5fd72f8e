"""Tests of checkpoint loading, against checkpoints and outputs of the transformers library."""

import json

import jax
import numpy as np
import pytest
import safetensors.numpy

from debias_vae import UserError
from debias_vae.models import dinov2
from debias_vae.models.pretrained import load_backbone_weights
from tests.support.backbones import write_backbone
from tests.unit.models.fixtures import write_checkpoints as reference

PADDED_PATCH_COUNT = 60


@pytest.mark.parametrize("name", reference.VARIANTS)
def test_tokens_match_transformers(name):
    weights = load_backbone_weights(str(reference.DIRECTORY / name))
    assert {leaf.dtype for leaf in jax.tree.leaves(weights)} == {np.dtype("f2")}
    weights, size = jax.tree.map(lambda leaf: leaf.astype("f4"), weights), weights.patch_size

    @jax.jit
    def compute_tokens(weights, patches, grid):
        table, mask = weights.position_embeddings, np.arange(len(patches)) < grid.prod()
        antialias = "register_tokens" in weights.params
        positions = dinov2.interpolate_position_embeddings(
            table, grid, np.arange(len(patches)), antialias
        )
        model = dinov2.Dinov2(16, 2, weights.head_count, 64)
        return model.apply({"params": weights.params}, patches, positions, mask)[-1]

    actual = []
    for rows, columns in reference.GRIDS:
        image = reference.create_image((rows, columns)).astype("f4") / 255
        patches = image.reshape(rows, size, columns, size, 3).swapaxes(1, 2)
        padded = np.resize(patches, (PADDED_PATCH_COUNT, size, size, 3))
        tokens = np.asarray(compute_tokens(weights, padded, np.array([rows, columns])))
        assert tokens.shape == (1 + PADDED_PATCH_COUNT, 16)
        actual.append(tokens[: 1 + rows * columns])
    expected = np.load(reference.DIRECTORY / name / "tokens.npy")
    np.testing.assert_allclose(np.concatenate(actual), expected, atol=0.01)  # float16 weights


def test_imagenet_preprocessor_config_changes_no_weight(tmp_path):
    expected = load_backbone_weights(str(write_backbone(tmp_path)))
    statistics = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
    config = {"rescale_factor": 1 / 255, **statistics}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(config))
    jax.tree.map(np.testing.assert_array_equal, load_backbone_weights(str(tmp_path)), expected)


def assert_load_error(directory, expected):
    with pytest.raises(UserError, match=expected) as error:
        load_backbone_weights(str(directory))
    assert "hf download" not in str(error.value)


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("model_type", "resnet"),
        ("use_swiglu_ffn", True),
        ("hidden_act", "relu"),
        ("layer_norm_eps", 1e-12),
        ("num_channels", 1),
        ("qkv_bias", False),
    ],
)
def test_unsupported_architecture_raises_with_the_field(tmp_path, field, value):
    path = write_backbone(tmp_path) / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {field: value}))
    assert_load_error(tmp_path, f"{field} is {value!r}, expected")


@pytest.mark.parametrize(
    ("name", "tensor", "expected"),
    [
        ("layernorm.bias", None, "no entry 'layernorm.bias'"),
        ("layernorm.bias", np.zeros(32, "i1"), "layernorm.bias has the dtype I8"),
        ("layernorm.bias", np.full(32, 1e6, "f4"), "not finite in float16"),
        ("embeddings.position_embeddings", np.zeros((1, 7, 32), "f4"), "square"),
    ],
)
def test_unsupported_tensor_raises_with_the_cause(tmp_path, name, tensor, expected):
    path = write_backbone(tmp_path) / "model.safetensors"
    tensors = safetensors.numpy.load(path.read_bytes()) | {name: tensor}
    safetensors.numpy.save_file({k: v for k, v in tensors.items() if v is not None}, path)
    assert_load_error(tmp_path, expected)


@pytest.mark.parametrize(
    ("filename", "content", "expected"),
    [
        ("config.json", None, "config.json is missing"),
        ("model.safetensors", None, "model.safetensors is missing"),
        ("config.json", "{", "config.json is invalid"),
        ("model.safetensors", "version https://git-lfs", "model.safetensors is invalid"),
        ("preprocessor_config.json", '{"do_normalize": true}', "no entry 'image_mean'"),
    ],
)
def test_missing_or_invalid_file_raises_with_the_cause(tmp_path, filename, content, expected):
    path = write_backbone(tmp_path) / filename
    path.unlink() if content is None else path.write_text(content)
    assert_load_error(tmp_path, expected)

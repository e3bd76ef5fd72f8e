"""Load a DINOv2 checkpoint of the `transformers` library, from the hub or from a directory."""

import contextlib
import json
import math
import os
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Float
from numpy.typing import DTypeLike

from debias_vae import storage
from debias_vae.errors import UserError, summarize_error
from debias_vae.models import dinov2, hub

DEFAULT_BACKBONE = "facebook/dinov2-small"
_REVISIONS = {DEFAULT_BACKBONE: "ed25f3a31f01632728cabb09d1542f84ab7b0056"}
_DTYPES: dict[str, DTypeLike] = {
    "F64": np.float64,
    "F32": np.float32,
    "F16": np.float16,
    "BF16": jnp.bfloat16,
}
# The values of config.json that `dinov2.Dinov2` implements. The first is transformers' default.
_SUPPORTED_VALUES = {
    "model_type": ("dinov2", "dinov2_with_registers"),
    "use_swiglu_ffn": (False,),
    "hidden_act": ("gelu",),
    "layer_norm_eps": (dinov2.LAYER_NORM_EPSILON,),
    "num_channels": (3,),
    "qkv_bias": (True,),
}
_PROJECTION = "embeddings.patch_embeddings.projection"

_Tensors = dict[str, np.ndarray]


class BackboneWeights(struct.PyTreeNode):
    """A DINOv2 in float16, which halves the size of a saved detector."""

    params: Mapping[str, Any]
    position_embeddings: Float[np.ndarray, "S S D"]
    head_count: int = struct.field(pytree_node=False)
    patch_size: int = struct.field(pytree_node=False)


def _read_file[Content](name: str, filename: str, parse: Callable[[bytes], Content]) -> Content:
    """Return the parsed content of one file of the checkpoint `name`."""
    directory = storage.as_path(name)
    is_directory = storage.is_remote(name) or directory.is_dir() or os.path.isabs(directory)
    try:
        path = (
            directory / filename
            if is_directory
            else hub.download_file(name, filename, _REVISIONS.get(name))
        )
        data = path.read_bytes()
    except FileNotFoundError as error:
        raise FileNotFoundError(f"{filename} is missing") from error
    try:
        return parse(data)
    except Exception as error:  # safetensors' error has no narrower base class
        raise ValueError(f"{filename} is invalid ({summarize_error(error)})") from error


def _require_supported_architecture(model_config: Mapping[str, Any]) -> None:
    for field, supported in _SUPPORTED_VALUES.items():
        value = model_config.get(field, None if field == "model_type" else supported[0])
        if value not in supported:
            raise ValueError(f"{field} is {value!r}, expected {' or '.join(map(repr, supported))}")


def _read_tensors(name: str, model_type: str) -> _Tensors:
    """Return the tensors in float16, without the prefix that a model with a task head adds."""
    import safetensors  # its `numpy.load` does not support bfloat16

    tensors = {}
    for key, entry in _read_file(name, "model.safetensors", safetensors.deserialize):
        key = key.removeprefix(f"{model_type}.")
        if not key.startswith(("embeddings.", "encoder.", "layernorm.")):
            continue
        if entry["dtype"] not in _DTYPES:
            raise ValueError(f"{key} has the dtype {entry['dtype']}, expected one of {[*_DTYPES]}")
        values = np.frombuffer(entry["data"], _DTYPES[entry["dtype"]])
        tensors[key] = values.astype(np.float16).reshape(entry["shape"])
    return tensors


def _fold_normalization(tensors: _Tensors, preprocessor_config: Mapping[str, Any]) -> _Tensors:
    """Return a patch projection for ImageNet-normalized inputs that matches the checkpoint's."""
    mean, std, scale = 0.0, 1.0, 255.0
    if preprocessor_config.get("do_normalize", True):
        mean, std = preprocessor_config["image_mean"], preprocessor_config["image_std"]
    if preprocessor_config.get("do_rescale", True):
        scale *= preprocessor_config.get("rescale_factor", 1 / 255)
    # The checkpoint expects (scale * x - mean) / std, which is gain * standardized_x + shift.
    gain = dinov2.IMAGENET_STD * np.float32(scale) / np.float32(std)
    shift = (dinov2.IMAGENET_MEAN * np.float32(scale) - np.float32(mean)) / np.float32(std)
    kernel, bias = (tensors[f"{_PROJECTION}.{kind}"] for kind in ("weight", "bias"))
    return {
        f"{_PROJECTION}.weight": (kernel * gain[:, None, None]).astype(np.float16),
        f"{_PROJECTION}.bias": (bias + (kernel * shift[:, None, None]).sum((1, 2, 3))).astype(
            np.float16
        ),
    }


def _convert_checkpoint(model_config: Mapping[str, Any], tensors: _Tensors) -> BackboneWeights:
    """Return the weights in the layout of `dinov2.Dinov2`."""

    def convert_dense(*names: str) -> _Tensors:
        kernel, bias = (
            np.concatenate([tensors[f"{name}.{kind}"] for name in names])
            for kind in ("weight", "bias")
        )
        return {"kernel": np.moveaxis(kernel, 1, -1).reshape(len(bias), -1).T, "bias": bias}

    def convert_norm(name: str) -> _Tensors:
        return {"scale": tensors[f"{name}.weight"], "bias": tensors[f"{name}.bias"]}

    def convert_block(prefix: str) -> dict[str, Any]:
        return {
            "qkv": convert_dense(
                *(f"{prefix}.attention.attention.{k}" for k in ("query", "key", "value"))
            ),
            "out": convert_dense(f"{prefix}.attention.output.dense"),
            **{f"fc{i}": convert_dense(f"{prefix}.mlp.fc{i}") for i in (1, 2)},
            **{f"norm{i}": convert_norm(f"{prefix}.norm{i}") for i in (1, 2)},
            **{f"scale{i}": tensors[f"{prefix}.layer_scale{i}.lambda1"] for i in (1, 2)},
        }

    table, depth = tensors["embeddings.position_embeddings"][0], model_config["num_hidden_layers"]
    side, (*_, patch_height, patch_width) = (
        math.isqrt(len(table) - 1),
        tensors[f"{_PROJECTION}.weight"].shape,
    )
    if side**2 != len(table) - 1 or patch_height != patch_width:
        raise ValueError(
            f"it has {len(table) - 1} patches of {patch_height}×{patch_width} pixels, expected a "
            "square grid of square patches"
        )
    params = {
        "embedding": convert_dense(_PROJECTION),
        "class_token": tensors["embeddings.cls_token"][0] + table[:1],
        "norm": convert_norm("layernorm"),
        **{f"block_{i}": convert_block(f"encoder.layer.{i}") for i in range(depth)},
    }
    if model_config["model_type"] == "dinov2_with_registers":
        params["register_tokens"] = tensors["embeddings.register_tokens"][0]
    return BackboneWeights(
        params, table[1:].reshape(side, side, -1), model_config["num_attention_heads"], patch_width
    )


@np.errstate(all="ignore")  # the result is checked for overflow
def _load_checkpoint(name: str) -> BackboneWeights:
    model_config = _read_file(name, "config.json", json.loads)
    _require_supported_architecture(model_config)
    tensors = _read_tensors(name, model_config["model_type"])
    if name != DEFAULT_BACKBONE:  # whose pinned revision has ImageNet's statistics
        with contextlib.suppress(FileNotFoundError):
            tensors |= _fold_normalization(
                tensors, _read_file(name, "preprocessor_config.json", json.loads)
            )
    weights = _convert_checkpoint(model_config, tensors)
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(weights)):
        raise ValueError("some weights are not finite in float16")
    return weights


def load_backbone_weights(name: str) -> BackboneWeights:
    """Load a DINOv2, with or without registers, that the `transformers` library saved.

    Args:
      name: its directory, or its name on the Hugging Face Hub.

    Returns:
      The weights in float16, adapted to inputs with ImageNet's normalization.

    Raises:
      UserError: if the hub is unavailable, or the checkpoint is missing, invalid or unsupported.
    """
    try:
        return _load_checkpoint(name)
    except hub.HubUnavailableError as error:
        raise UserError(
            f"Cannot download the backbone {name} from the Hugging Face Hub ({error}). Try again "
            f"later, or run `hf download {name} --local-dir DIRECTORY` on a machine that is online "
            "and pass --config.backbone=DIRECTORY. To continue without a backbone, which is much "
            "less accurate on photos, pass --config.backbone=none."
        ) from error
    except Exception as error:  # file systems and malformed files raise many types
        cause = (
            f"it has no entry {error}" if isinstance(error, KeyError) else summarize_error(error)
        )
        raise UserError(f"Cannot load config.backbone={name!r}: {cause}.") from error

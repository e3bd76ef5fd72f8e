"""Write a small backbone with random weights."""

import json

import numpy as np


def write_backbone(directory, width=32, depth=2, patch=14):
    """Write a small DINOv2 with random weights, in the format of the transformers library."""
    import safetensors.numpy

    shapes = {
        "embeddings.cls_token": (1, 1, width),
        "embeddings.position_embeddings": (1, 1 + 5 * 5, width),
    }
    layers = {
        "embeddings.patch_embeddings.projection": (width, 3, patch, patch),
        "layernorm": (width,),
    }
    for prefix in (f"encoder.layer.{i}." for i in range(depth)):
        square_layers = ("attention.query", "attention.key", "attention.value", "output.dense")
        layers |= {f"{prefix}attention.{name}": (width, width) for name in square_layers}
        layers |= {f"{prefix}mlp.fc1": (4 * width, width), f"{prefix}mlp.fc2": (width, 4 * width)}
        layers |= {f"{prefix}norm{i}": (width,) for i in (1, 2)}
        shapes |= {f"{prefix}layer_scale{i}.lambda1": (width,) for i in (1, 2)}
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    rng, tensors = np.random.default_rng(0), {}
    for name, shape in shapes.items():
        values = rng.standard_normal(shape) / np.sqrt(np.prod(shape[1:]) if shape[1:] else 100)
        is_gain = len(shape) == 1 and not name.endswith("bias")
        tensors[name] = (values + is_gain).astype("f4")
    directory.mkdir(parents=True, exist_ok=True)
    safetensors.numpy.save_file(tensors, directory / "model.safetensors")
    config = {"num_hidden_layers": depth, "num_attention_heads": 2, "patch_size": patch}
    (directory / "config.json").write_text(json.dumps({"model_type": "dinov2", **config}))
    return directory

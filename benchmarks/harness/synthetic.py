"""Generate a backbone with random weights, and photos, for the sections that need no data."""

import json
import pathlib

import numpy as np
import safetensors.numpy
from PIL import Image, ImageDraw

from benchmarks.harness.datasets import PhotoTask, load_photo_task
from benchmarks.harness.detectors import fit_workdir
from benchmarks.harness.options import Options

PHOTO_SIDE = 512
_SPLIT_SIZE = 200
_WIDTH, _DEPTH, _HEAD_COUNT, _PATCH_SIZE, _GRID_SIDE = 384, 12, 6, 14, 37  # DINOv2-small's
# The cell size in pixels and the amplitude in gray levels of each layer of a texture.
_OCTAVES = ((64, 50), (16, 30), (4, 20), (1, 8))


def _write_random_backbone(directory: pathlib.Path) -> None:
    """Write a checkpoint that both this package and `transformers` load, with config.json last."""
    rng, blocks = np.random.default_rng(0), [f"encoder.layer.{i}" for i in range(_DEPTH)]
    block_kernels = {
        **{f"attention.attention.{name}": (_WIDTH, _WIDTH) for name in ("query", "key", "value")},
        "attention.output.dense": (_WIDTH, _WIDTH),
        "mlp.fc1": (4 * _WIDTH, _WIDTH),
        "mlp.fc2": (_WIDTH, 4 * _WIDTH),
    }
    kernels = {
        "embeddings.patch_embeddings.projection": (_WIDTH, 3, _PATCH_SIZE, _PATCH_SIZE),
        **{f"{block}.{name}": shape for block in blocks for name, shape in block_kernels.items()},
    }
    norms = ["layernorm", *(f"{block}.norm{i}" for block in blocks for i in (1, 2))]
    random_shapes = {
        "embeddings.cls_token": (1, 1, _WIDTH),
        "embeddings.mask_token": (1, _WIDTH),
        "embeddings.position_embeddings": (1, 1 + _GRID_SIDE**2, _WIDTH),
        **{f"{name}.weight": shape for name, shape in kernels.items()},
        **{f"{name}.bias": shape[:1] for name, shape in kernels.items()},
        **{f"{name}.bias": (_WIDTH,) for name in norms},
    }
    scales = [f"{name}.weight" for name in norms]
    scales += [f"{block}.layer_scale{i}.lambda1" for block in blocks for i in (1, 2)]
    tensors = {k: 0.02 * rng.standard_normal(x, np.float32) for k, x in random_shapes.items()}
    tensors |= {name: np.ones(_WIDTH, np.float32) for name in scales}
    config = {
        "model_type": "dinov2",
        "hidden_size": _WIDTH,
        "num_hidden_layers": _DEPTH,
        "num_attention_heads": _HEAD_COUNT,
        "patch_size": _PATCH_SIZE,
        "image_size": _GRID_SIDE * _PATCH_SIZE,
    }
    directory.mkdir(parents=True, exist_ok=True)
    safetensors.numpy.save_file(tensors, directory / "model.safetensors", {"format": "pt"})
    (directory / "config.json").write_text(json.dumps(config))


def prepare_backbone(options: Options) -> pathlib.Path:
    """Return `--backbone`, or else a cached backbone of DINOv2-small's shape with random weights.

    Args:
      options: Supplies the backbone and the cache directory.

    Returns:
      The directory of the checkpoint.
    """
    directory = options.cache_directory / "random_backbone"
    if options.backbone is None and not (directory / "config.json").exists():
        _write_random_backbone(directory)
    return options.backbone or directory


def generate_texture(rng: np.random.Generator, side: int) -> Image.Image:
    """Generate a square color texture, with detail at every scale so that JPEG compresses little.

    Args:
      rng: The source of the noise.
      side: The width and height in pixels.

    Returns:
      The image.
    """
    pixels = np.full((side, side, 3), (120, 110, 90), np.float32)
    for cell_size, amplitude in _OCTAVES:
        noise = Image.fromarray(rng.random((side // cell_size,) * 2, np.float32) - 0.5)
        layer = np.asarray(noise.resize((side, side), Image.Resampling.BICUBIC))
        pixels += 2 * amplitude * layer[..., None]
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def _write_split(directory: pathlib.Path, split: str, count: int) -> list[pathlib.Path]:
    """Return new JPEGs. An outlier has a blue spot, which even random weights detect if opaque."""
    rng = np.random.default_rng(PhotoTask._fields.index(split))
    paths = [directory / f"{split}_{index:03}.jpg" for index in range(count)]
    for path in paths:
        photo = generate_texture(rng, PHOTO_SIDE)
        if split == "bad":
            center, color = rng.uniform(0.2, 0.8, 2) * PHOTO_SIDE, (0, 0, 255, rng.integers(256))
            ImageDraw.Draw(photo, "RGBA").circle(center.tolist(), rng.uniform(4, 40), color)
        photo.save(path, quality=90)
    return paths


def prepare_task(options: Options, max_count: int = _SPLIT_SIZE) -> PhotoTask:
    """Return the first task of `--tasks`, or else write a synthetic one.

    Args:
      options: Supplies the task, the scratch directory and the size limit.
      max_count: The maximum number of photos in each split.

    Returns:
      The files. Synthetic ones have the same content in every call.

    Raises:
      UserError: If the task does not exist below `--data_root`.
    """
    if options.tasks:
        return PhotoTask(*(x[:max_count] for x in load_photo_task(options, options.tasks[0])))
    directory, count = options.scratch_directory, options.limit_count(max_count)
    return PhotoTask(*(_write_split(directory, split, count) for split in PhotoTask._fields))


def fit_offline_workdir(options: Options, task: PhotoTask) -> pathlib.Path:
    """Train a detector with `prepare_backbone`'s backbone, unless the cache has it.

    Args:
      options: Supplies the backbone and the cache directory.
      task: The files.

    Returns:
      The workdir. Its VAE trains for only two steps, which does not change the scoring time.
    """
    backbone = str(prepare_backbone(options))
    return fit_workdir(options, "offline", task.train, backbone=backbone, steps=2)

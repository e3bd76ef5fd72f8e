"""Fit anomalib's AnomalyDINO to several training set sizes, and print its results as JSON.

The model has anomalib's default settings and runs on the CPU without Lightning, which removes its
overhead. Times include reading and decoding the files, but not loading the model.
"""

import argparse
import itertools
import json
import pathlib
from collections.abc import Iterator, Mapping, Sequence
from unittest import mock

import torch
from anomalib.models.image.anomaly_dino.torch_model import AnomalyDINOModel
from PIL import Image
from torch import Tensor
from torchvision.transforms.v2 import InterpolationMode, functional

from benchmarks.harness.timing import time_call
from benchmarks.references import photo_task

_BATCH_SIZE, _IMAGE_SIZE = 4, [252, 252]

type _MemoryBanks = Mapping[int, Tensor]  # by the number of training images


def _read_batches(paths: Sequence[str]) -> Iterator[Tensor]:
    """Yield normalized images of shape [N, 3, H, W]. Resizing is fastest in uint8."""
    for batch_paths in itertools.batched(paths, _BATCH_SIZE):
        frames = (functional.to_image(Image.open(path).convert("RGB")) for path in batch_paths)
        resized = [functional.resize(x, _IMAGE_SIZE, InterpolationMode.BICUBIC) for x in frames]
        pixels = torch.stack(resized) / 255
        yield functional.normalize(pixels, photo_task.IMAGENET_MEAN, photo_task.IMAGENET_STD)


def _build_memory_banks(
    model: AnomalyDINOModel, paths: Sequence[str], train_counts: Sequence[int]
) -> _MemoryBanks:
    """Return the bank of the first `count` paths for each count. Each image is embedded once."""
    paths = paths[: max(train_counts)]
    model.train()  # in this mode, a call stores the embeddings of its batch
    for images in _read_batches(paths):
        model(images)
    model.fit()
    model.eval()
    patch_count = len(model.memory_bank) // len(paths)
    return {count: model.memory_bank[: count * patch_count] for count in train_counts}


def _measure_aurocs(
    model: AnomalyDINOModel, banks: _MemoryBanks, good: list[str], bad: list[str]
) -> dict[int, float]:
    """Return the AUROC of each bank. Each test image is embedded once, and gets no anomaly map."""
    scores: dict[int, list[float]] = {count: [] for count in banks}
    for images in _read_batches(good + bad):
        features = model.extract_features(images)
        with (
            mock.patch.object(model, "extract_features", return_value=features),
            mock.patch.object(model.anomaly_map_generator, "forward", lambda maps, _: maps),
        ):
            for count, bank in banks.items():
                model.memory_bank = bank
                scores[count] += model(images).pred_score.ravel().tolist()
    return {count: photo_task.compute_auroc(x, len(good)) for count, x in scores.items()}


def _measure_milliseconds(
    model: AnomalyDINOModel, banks: _MemoryBanks, good: list[str], bad: list[str]
) -> dict[int, float]:
    """Return the scoring time per image with each bank."""
    paths, durations = good + bad, {}
    for count, bank in banks.items():
        model.memory_bank = bank
        seconds = time_call(lambda: [model(images).pred_score for images in _read_batches(paths)])
        durations[count] = 1e3 * seconds / len(paths)
    return durations


_METRICS = {"auroc": _measure_aurocs, "milliseconds": _measure_milliseconds}


@torch.no_grad()
def main() -> None:
    """Print the metric by task, and then by the number of training images."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("metric", choices=_METRICS)
    parser.add_argument(
        "tasks", type=pathlib.Path, help="a JSON file that maps names to `train`, `good` and `bad`"
    )
    parser.add_argument("--train_counts", type=int, nargs="+", required=True, metavar="N")
    arguments = parser.parse_args()

    model, results = AnomalyDINOModel(), {}
    for name, task in json.loads(arguments.tasks.read_text()).items():
        banks = _build_memory_banks(model, task["train"], arguments.train_counts)
        results[name] = _METRICS[arguments.metric](model, banks, task["good"], task["bad"])
    print(json.dumps(results))


if __name__ == "__main__":
    main()

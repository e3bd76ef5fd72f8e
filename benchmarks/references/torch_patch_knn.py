"""Fit and evaluate a patch k-NN detector that is tuned for a GPU, and print the results as JSON.

The method is AnomalyDINO's: the mean of the largest 1% of the cosine distances from each DINOv2
patch embedding to its nearest training patch. On a GPU it uses float16, fused attention, pinned
memory and one decoding process per core. Times include reading and decoding the files.
"""

import argparse
import functools
import json
import os
import pathlib
import statistics
import time
from collections.abc import Iterable, Sequence

import torch
import transformers
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import DataLoader
from torchvision.transforms.v2.functional import pil_to_tensor

from benchmarks.harness.timing import time_call
from benchmarks.references import photo_task

_QUERY_CHUNK_SIZE = 4096  # limits the memory of the similarity matrix


class PatchKnn:
    """A DINOv2 backbone with an exhaustive search of a memory bank."""

    def __init__(self, backbone: str, device: torch.device) -> None:
        dtype = torch.float32 if device.type == "cpu" else torch.float16
        model = transformers.AutoModel.from_pretrained(
            backbone, dtype=dtype, attn_implementation="sdpa"
        )
        self._model, self._device = model.eval().to(device), device
        # These apply to uint8 values, and promote them to `dtype`.
        channel_statistics = 255 * torch.tensor([photo_task.IMAGENET_MEAN, photo_task.IMAGENET_STD])
        self._mean, self._std = channel_statistics.to(device, dtype)[..., None, None]
        self._memory_bank = torch.empty(0)

    def _embed_patches(self, images: Tensor) -> Tensor:
        """Return unit vectors of shape [N, patches, width], without the class token."""
        inputs = (images.to(self._device, non_blocking=True) - self._mean) / self._std
        tokens = self._model(pixel_values=inputs).last_hidden_state
        return nn.functional.normalize(tokens[:, 1:], dim=2)

    def fit(self, batches: Iterable[Tensor]) -> None:
        """Store the embedding of every training patch, and wait for the device.

        Args:
          batches: uint8 images of shape [N, 3, H, W].
        """
        self._memory_bank = torch.cat(
            [self._embed_patches(batch).flatten(0, 1) for batch in batches]
        )
        torch.get_device_module(self._device).synchronize()

    def score(self, batches: Iterable[Tensor]) -> list[float]:
        """Score images, and wait for the device only after the last batch.

        Args:
          batches: uint8 images of shape [N, 3, H, W].

        Returns:
          The anomaly score of each image. Higher is more anomalous.
        """
        scores = []
        for batch in batches:
            embeddings = self._embed_patches(batch)
            image_count, patch_count, width = embeddings.shape
            maxima = [
                nn.functional.linear(queries, self._memory_bank).amax(dim=1)
                for queries in embeddings.reshape(-1, width).split(_QUERY_CHUNK_SIZE)
            ]
            similarities = torch.cat(maxima).float().reshape(image_count, patch_count)
            lowest = similarities.topk(max(1, patch_count // 100), largest=False).values
            scores.append(1 - lowest.mean(dim=1))
        return torch.cat(scores).tolist()


def _decode_batch(paths: Sequence[pathlib.Path], size: int) -> Tensor:
    """Return uint8 images of shape [N, 3, size, size]."""
    frames = (Image.open(path).convert("RGB") for path in paths)
    resized = (frame.resize((size, size), Image.Resampling.BICUBIC) for frame in frames)
    # In a worker process, `default_collate` stacks directly into shared memory.
    return torch.utils.data.default_collate([pil_to_tensor(frame) for frame in resized])


def _build_loader(paths: Sequence[pathlib.Path], size: int, device: torch.device) -> DataLoader:
    on_gpu = device.type != "cpu"
    return DataLoader(
        paths,
        batch_size=64 if on_gpu else 4,
        collate_fn=functools.partial(_decode_batch, size=size),
        num_workers=len(os.sched_getaffinity(0)) if on_gpu else 0,
        # With Python 3.14's default start method, each new worker would import PyTorch again.
        multiprocessing_context="fork" if on_gpu else None,
        pin_memory=on_gpu,
    )


@torch.inference_mode()
def main() -> None:
    """Measure the AUROC, the fit time, the throughput and the latency of one frame."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backbone", default="facebook/dinov2-small", help="hub name or directory")
    parser.add_argument("--device", type=torch.device, default="cuda", help="cuda or cpu")
    parser.add_argument("--size", type=int, default=252, help="the side of the resized images")
    parser.add_argument("--passes", type=int, default=20, help="timed passes over the test files")
    photo_task.add_task_flags(parser)
    arguments = parser.parse_args()

    detector = PatchKnn(arguments.backbone, arguments.device)
    load = functools.partial(_build_loader, size=arguments.size, device=arguments.device)
    test_paths = arguments.good + arguments.bad
    fit_seconds = time_call(lambda: detector.fit(load(arguments.train)))
    scores = detector.score(load(test_paths))  # also the warm-up
    score_seconds = time_call(lambda: detector.score(load(test_paths * arguments.passes)))
    latencies = []
    for path in arguments.good:
        start = time.perf_counter()
        detector.score([_decode_batch([path], arguments.size)])
        latencies.append(time.perf_counter() - start)
    results = {
        "auroc": photo_task.compute_auroc(scores, len(arguments.good)),
        "fit_seconds": fit_seconds,
        "images_per_second": len(test_paths) * arguments.passes / score_seconds,
        "latency_milliseconds": 1e3 * statistics.median(latencies),
    }
    print(json.dumps(results))


if __name__ == "__main__":
    main()

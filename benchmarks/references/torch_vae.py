"""Time the paper's VAE in PyTorch, and print the milliseconds of one operation as JSON.

The weights and images are random, which does not affect the time. Each operation is timed in every
memory format and batch size that could be the fastest, and the minimum is reported.
"""

import argparse
import functools
import itertools
import json

import torch
from torch import Tensor, nn

from benchmarks.harness.timing import time_call

_LATENT_COUNT = 20
_TRAIN_BATCH_SIZE = 64
_IMPORTANCE_SAMPLE_COUNT = 100
_MAX_LOGIT = 15.94


class Vae(nn.Module):
    """The DCGAN-style VAE for 32×32 images, with a continuous Bernoulli decoder."""

    def __init__(self, channel_count: int) -> None:
        super().__init__()
        filter_count = {1: 32, 3: 64}[channel_count]
        widths = [channel_count, filter_count, 2 * filter_count, 4 * filter_count]
        self.encoder = nn.Sequential()
        self.decoder = nn.Sequential(nn.ConvTranspose2d(_LATENT_COUNT, widths[-1], 4, bias=False))
        stages = list(itertools.pairwise(widths))
        for narrow, wide in stages:
            self.encoder.append(nn.Conv2d(narrow, wide, 4, stride=2, padding=1, bias=False))
            self.encoder.extend([nn.BatchNorm2d(wide), nn.ReLU(inplace=True)])
        self.encoder.append(nn.Conv2d(widths[-1], 2 * _LATENT_COUNT, 4))
        for narrow, wide in reversed(stages):
            is_output = narrow == channel_count
            self.decoder.extend([nn.BatchNorm2d(wide), nn.ReLU(inplace=True)])
            self.decoder.append(
                nn.ConvTranspose2d(wide, narrow, 4, stride=2, padding=1, bias=is_output)
            )

    def forward(self, images: Tensor, sample_count: int = 1) -> Tensor:
        """Compute the importance-weighted bound on log p(x), plus log(`sample_count`).

        Args:
          images: Values in [0, 1], of shape [N, C, 32, 32].
          sample_count: The number of latent samples per image. With 1, the bound is the ELBO.

        Returns:
          The bound of each image, of shape [N].
        """
        statistics = self.encoder(images)[..., 0, 0]
        loc = statistics[:, :_LATENT_COUNT]
        std = nn.functional.softplus(statistics[:, _LATENT_COUNT:]) + 1e-6
        epsilon = torch.randn((sample_count, *loc.shape), device=loc.device)
        latents = torch.addcmul(loc, std, epsilon)
        log_prior_ratio = (std.log() + (epsilon.square() - latents.square()) / 2).sum(2)

        logits = self.decoder(latents.flatten(0, 1)[..., None, None])
        logits = logits.clamp(-_MAX_LOGIT, _MAX_LOGIT).view(sample_count, *images.shape)
        # The normalizer is (exp(l) - 1) / l, which equals exp(max(l, 0)) * expm1(-|l|) / -|l|.
        exponent = -logits.abs().clamp(min=1e-4)
        log_normalizer = logits.clamp(min=0) + (exponent.expm1() / exponent).log()
        log_weights = (images * logits - log_normalizer).sum((2, 3, 4)) + log_prior_ratio
        return log_weights[0] if sample_count == 1 else log_weights.logsumexp(0)


def _take_steps(model: Vae, optimizer: torch.optim.Optimizer, images: Tensor, count: int) -> None:
    for _ in range(count):
        optimizer.zero_grad()
        model(images).mean().neg().backward()
        optimizer.step()


def _time_operation(operation: functools.partial, device: torch.device, repeats: int) -> float:
    """Return the median milliseconds of `operation`, including the device work that it queues."""

    def run_and_wait() -> None:
        operation()
        torch.get_device_module(device).synchronize()

    return 1e3 * time_call(run_and_wait, repeats, warmups=1 + repeats // 10)


def _time_training(model: Vae, images: Tensor, repeats: int | None) -> float:
    """Return the milliseconds per step. A GPU is synchronized only after many steps."""
    step_count, default_repeats = (1, 25) if images.is_cpu else (200, 3)
    optimizer = torch.optim.Adam(model.parameters(), lr=5e-4, fused=True)
    operation = functools.partial(_take_steps, model, optimizer, images, step_count)
    return _time_operation(operation, images.device, repeats or default_repeats) / step_count


@torch.inference_mode()
def _score_batches(model: Vae, images: Tensor, batch_count: int) -> None:
    for _ in range(batch_count):
        model(images, _IMPORTANCE_SAMPLE_COUNT)


def _time_scoring(model: Vae, images: Tensor, repeats: int | None) -> float:
    """Return the milliseconds per image. On a CPU, only small batches stay in cache."""
    sizes, batch_count, default_repeats = ((1, 2), 1, 25) if images.is_cpu else ((16, 64), 16, 3)
    durations = []
    for size in sizes:
        operation = functools.partial(_score_batches, model.eval(), images[:size], batch_count)
        duration = _time_operation(operation, images.device, repeats or default_repeats)
        durations.append(duration / (batch_count * size))
    return min(durations)


_TIMERS = {"train": _time_training, "score": _time_scoring}


def main() -> None:
    """Time the operation that the command line names."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operation", choices=_TIMERS, help="per step (train) or image (score)")
    parser.add_argument("--channels", type=int, choices=(1, 3), default=1)
    parser.add_argument("--device", type=torch.device, default="cpu", help="cpu or cuda")
    parser.add_argument("--repeats", type=int, help="the number of timed calls")
    arguments = parser.parse_args()

    torch.backends.cudnn.benchmark = True
    durations = []
    for memory_format in (torch.contiguous_format, torch.channels_last):
        placement = {"device": arguments.device, "memory_format": memory_format}
        model = Vae(arguments.channels).to(**placement)
        images = torch.rand(_TRAIN_BATCH_SIZE, arguments.channels, 32, 32).to(**placement)
        durations.append(_TIMERS[arguments.operation](model, images, arguments.repeats))
    print(json.dumps({"milliseconds": min(durations)}))


if __name__ == "__main__":
    main()

"""Image outlier detection with de-biased VAE likelihoods.

    detector = debias_vae.fit(images)
    result = detector.score(new_images)

The pure functions underneath are in `debias_vae.maths`.
"""

import importlib
from typing import TYPE_CHECKING, Any

from debias_vae.config import Config, load_config
from debias_vae.errors import UserError
from debias_vae.progress import Notice

if TYPE_CHECKING:
    from debias_vae.auditing.run import audit
    from debias_vae.detector import Detector, fit, load
    from debias_vae.evaluation.run import evaluate
    from debias_vae.inference.scores import Scores
    from debias_vae.maths.debiasing import debias

__version__ = "0.2.0"
__all__ = [
    "Config",
    "Detector",
    "Notice",
    "Scores",
    "UserError",
    "audit",
    "debias",
    "evaluate",
    "fit",
    "load",
    "load_config",
]

# These import JAX, so they load on first use and `--help` stays instant.
_LAZY_MODULES = {
    "Detector": "detector",
    "Scores": "inference.scores",
    "audit": "auditing.run",
    "debias": "maths.debiasing",
    "evaluate": "evaluation.run",
    "fit": "detector",
    "load": "detector",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_LAZY_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__

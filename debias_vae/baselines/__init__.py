"""The baseline scores that the paper compares against. Higher scores are more typical.

To add one, write a module with a function of a `BaselineInputs`, and register it in `BASELINES`.
"""

import functools
from collections.abc import Callable, Iterable
from typing import NamedTuple

from debias_vae.baselines import complexity, ratio, regret, waic
from debias_vae.baselines.inputs import BaselineInputs, ImageScores
from debias_vae.config import require_choice


class Baseline(NamedTuple):
    """A baseline score.

    Attributes:
      label: its name in tables and figures.
      score: the function that returns one score per image.
      needs: the model groups that it requires, as keys of `groups.GROUPS`.
      is_slow: whether the study limits it to `slow_test_images` and `slow_seeds`.
    """

    label: str
    score: Callable[[BaselineInputs], ImageScores]
    needs: tuple[str, ...] = ("plain",)
    is_slow: bool = False


BASELINES = {
    "ic": Baseline("IC", functools.partial(complexity.score, "PNG"), ("foreground",)),
    "ic_jpeg2000": Baseline(
        "IC (JPEG 2000)", functools.partial(complexity.score, "JPEG2000"), ("foreground",)
    ),
    "lrat": Baseline("LRat", ratio.score, ("foreground", "background")),
    "lreg": Baseline("LReg", regret.score, ("foreground",), is_slow=True),
    "waic": Baseline("WAIC", waic.score, ("plain", "ensemble")),
}
BUILTIN_BASELINES = tuple(BASELINES.values())  # excludes any that a program registers at run time


def get_required_groups(names: Iterable[str]) -> list[str]:
    """List the model groups that must be trained for some baselines.

    Args:
      names: keys of `BASELINES`.

    Returns:
      The sorted group names, without "stretched", which is the detector's own VAE.

    Raises:
      UserError: if a name is not in `BASELINES`.
    """
    groups: set[str] = set()
    for name in names:
        require_choice("A baseline", name, BASELINES)
        groups.update(BASELINES[name].needs)
    return sorted(groups - {"stretched"})

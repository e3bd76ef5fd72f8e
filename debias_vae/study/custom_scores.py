"""Load the score functions that a study names, and separate them from the built-in ones."""

import pkgutil
import runpy
from collections.abc import Callable
from typing import Any

from debias_vae.baselines import BASELINES, BUILTIN_BASELINES, Baseline, get_required_groups
from debias_vae.errors import UserError, summarize_error
from debias_vae.study.settings import Study

_RESERVED_NAMES = ("ll", "bc", "default", "ll_stretched", "bc_unstretched")


def _load_function(spec: Any) -> Callable[..., Any]:
    """Return `spec` if it is callable, or the function at FILE.py:FUNCTION or MODULE:FUNCTION."""
    if callable(spec):
        return spec
    path, _, name = str(spec).rpartition(":")
    try:
        return runpy.run_path(path)[name] if path.endswith(".py") else pkgutil.resolve_name(spec)
    except Exception as error:
        raise UserError(
            f"The score {spec!r} must be a function, FILE.py:FUNCTION or MODULE:FUNCTION "
            f"({type(error).__name__}: {summarize_error(error)})."
        ) from error


def get_builtin_baselines(study: Study) -> dict[str, Baseline]:
    """Select the baselines that this package defines, whose scores can be cached.

    Args:
      study: provides `baselines`.

    Returns:
      Those baselines by name.

    Raises:
      UserError: if a name is not in `BASELINES`.
    """
    get_required_groups(study.baselines)  # validates the names
    return {n: BASELINES[n] for n in study.baselines if BASELINES[n] in BUILTIN_BASELINES}


def load_custom_scores(study: Study) -> dict[str, Baseline]:
    """Load the scores that are defined outside this package. This runs their source files.

    Args:
      study: provides `scores`, and `baselines`, which may name some that a program registered.

    Returns:
      Those scores by name.

    Raises:
      UserError: if a function cannot be loaded, or its name is missing or already in use.
    """
    builtin = get_builtin_baselines(study)
    custom = {name: BASELINES[name] for name in study.baselines if name not in builtin}
    for function in map(_load_function, study.scores):
        name = getattr(function, "__name__", "")
        if not name.isidentifier() or name in (*_RESERVED_NAMES, *BASELINES, *custom):
            raise UserError(
                f"Each function in config.scores needs a unique name, not {name!r}. "
                "Define it with def."
            )
        custom[name] = Baseline(name, function, needs=())
    return custom

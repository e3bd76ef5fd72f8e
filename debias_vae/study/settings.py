"""The settings of a study, and of one cell of its grid."""

import dataclasses
from typing import Any, NamedTuple

from debias_vae.config import (
    Config,
    define_field,
    load_config,
    read_file,
    replace_fields,
    validate_fields,
)
from debias_vae.errors import UserError


@dataclasses.dataclass(frozen=True)
class Study:
    """The extent of the grid. The same config file may also set the models' `Config` fields."""

    data_sets: tuple[str, ...] = define_field((), "Data set names; empty for all in --data_dir.")
    seeds: int = define_field(3, "Number of seeds per split.", 1, 64)
    splits: int = define_field(
        2, "Number of splits: 1 validates on the last tenth, and 2 also on the first.", 1, 3
    )
    baselines: tuple[str, ...] = define_field(
        ("ic", "ic_jpeg2000", "lrat", "lreg", "waic"), "Baseline scores to compute."
    )
    scores: tuple[Any, ...] = define_field(
        (), "Custom scores: functions of a BaselineInputs, each given as FILE.py:FUNCTION."
    )
    plain_steps: int = define_field(
        0, "Training steps of the models for ll and waic; 0 uses steps.", 0
    )
    foreground_steps: int = define_field(
        0, "Training steps of the foreground model for ic, lrat and lreg; 0 uses steps.", 0
    )
    foreground_seeds: int = define_field(64, "Maximum seeds for ic, lrat and lreg.", 1)
    background_mutations: tuple[float, ...] = define_field(
        (0.1, 0.2, 0.3),
        "Candidate mutation rates for lrat, selected on validation images; empty uses "
        "background_mutation.",
    )
    background_l2s: tuple[float, ...] = define_field(
        (0.0, 10.0, 100.0),
        "Candidate L2 coefficients for lrat, selected on validation images; empty uses "
        "background_l2.",
    )
    train_images: int = define_field(0, "Maximum training images per data set; 0 for all.", 0)
    test_images: int = define_field(0, "Maximum test images per data set; 0 for all.", 0)
    slow_test_images: int = define_field(500, "Maximum test images per data set for lreg.", 1)
    slow_seeds: int = define_field(64, "Maximum seeds for lreg.", 1)
    other_visibles: tuple[str, ...] = define_field(
        ("bernoulli", "categorical", "truncated_gaussian"),
        "Decoder distributions for Figures 8 to 10.",
    )
    visible_data_sets: tuple[str, ...] = define_field(
        (), "Inlier sets for other_visibles; empty for all."
    )
    visible_steps: int = define_field(0, "Training steps for other_visibles; 0 uses steps.", 0)
    default_score: bool = define_field(True, "Add a column for this package's default detector.")
    default_steps: int = define_field(
        0, "Training steps of the default detector; 0 uses the default config's.", 0
    )

    def __post_init__(self) -> None:
        validate_fields(self)
        for name in ("background_mutation", "background_l2"):
            try:  # list flags are parsed as strings
                values = tuple(map(float, getattr(self, f"{name}s")))
            except (TypeError, ValueError) as error:
                raise UserError(f"config.{name}s must be numbers: {error}.") from error
            for value in values:
                replace_fields(Config(), {name: value})  # validates the range
            object.__setattr__(self, f"{name}s", values)

    def get_step_count(self, group: str) -> int:
        """Return the number of training steps of a model group.

        Args:
          group: a key of `GROUPS`, or "stretched".

        Returns:
          The study's override, or 0 if the `Config` decides.
        """
        step_counts = {
            "plain": self.plain_steps,
            "ensemble": self.plain_steps,
            "foreground": self.foreground_steps,
        }
        return step_counts.get(group, 0)

    def get_seed_count(self, group: str) -> int:
        """Return the number of seeds of a model group.

        Args:
          group: a key of `GROUPS`, or "stretched".

        Returns:
          `seeds`, limited to `foreground_seeds` for the foreground and background models.
        """
        is_limited = group in ("foreground", "background")
        return min(self.seeds, self.foreground_seeds) if is_limited else self.seeds


class Cell(NamedTuple):
    """The unit of work and of caching: one kind of score, for one inlier set and split."""

    kind: str  # a key of `cells.CELL_KINDS`
    inliers: str
    split: int
    seeds: tuple[int, ...]
    config: Config  # each model group derives its own from this


def load_study(name_or_file: str, /, **overrides: Any) -> tuple[Study, Config]:
    """Load a study's config file and apply overrides.

    Args:
      name_or_file: "paper", "cpu", "smoke", or the path of a config file.
      **overrides: values of `Study` and `Config` fields.

    Returns:
      The study, and the config of its models.

    Raises:
      UserError: if the file cannot be loaded, a field does not exist or a value is invalid.
    """
    study, config = Study(), Config()
    for fields in (read_file(name_or_file, "study"), overrides):
        study = replace_fields(study, {k: v for k, v in fields.items() if k in vars(study)})
        config = load_config(config, **{k: v for k, v in fields.items() if k not in vars(study)})
    return study, config

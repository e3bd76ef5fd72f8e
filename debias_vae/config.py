"""The configuration of a detector, and its loading from a file and from overrides."""

import contextlib
import dataclasses
import difflib
import math
import numbers
import os
import pathlib
import runpy
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from debias_vae.errors import UserError, summarize_error

_ACCEPTED_TYPES: Mapping[type, Any] = {
    int: numbers.Integral,
    float: numbers.Real,
    tuple: (list, tuple),
}

_MIN_REGION_SIDE = 0.05  # an anomaly map covers the whole frame at the region's resolution


def define_field(
    default: Any, help_text: str, minimum: float | None = None, limit: float = math.inf
) -> Any:
    """Define a dataclass field that is also a `--config.FIELD` flag.

    Args:
      default: the default value, whose type is the field's type.
      help_text: the flag's help. It must be ASCII, so that any console encoding can print it.
      minimum: the inclusive lower bound of a number, or None to skip the range check.
      limit: the exclusive upper bound of a number.

    Returns:
      A `dataclasses.field` whose metadata has the keys `help` and `range`.
    """
    return dataclasses.field(
        default=default, metadata={"help": help_text, "range": (minimum, limit)}
    )


def validate_fields(settings: Any) -> None:
    """Check each field, and convert it in place to the type of its default.

    Args:
      settings: a dataclass instance whose fields all come from `define_field`.

    Raises:
      UserError: if a value has the wrong type or is out of range.
    """
    for field in dataclasses.fields(settings):
        value = getattr(settings, field.name)
        field_type: type = type(field.default)
        minimum, limit = field.metadata["range"]
        if not isinstance(value, _ACCEPTED_TYPES.get(field_type, field_type)):
            raise UserError(
                f"config.{field.name} must be of type {field_type.__name__}, not {value!r}."
            )
        if minimum is not None and not minimum <= value < limit:
            bounds = f"at least {minimum}" + (f" and below {limit}" if limit < math.inf else "")
            raise UserError(f"config.{field.name} must be {bounds}, not {value}.")
        object.__setattr__(settings, field.name, field_type(value))


def _parse_region(value: Any) -> str:
    """Return "auto", "full" or "LEFT,TOP,RIGHT,BOTTOM" from one of those, or from four numbers."""
    if isinstance(value, str) and value in ("auto", "full"):
        return value
    with contextlib.suppress(TypeError, ValueError):
        left, top, right, bottom = map(float, value.split(",") if isinstance(value, str) else value)
        sides = round(right - left, 6), round(bottom - top, 6)
        if 0 <= left < right <= 1 and 0 <= top < bottom <= 1 and min(sides) >= _MIN_REGION_SIDE:
            return f"{left:g},{top:g},{right:g},{bottom:g}"
    raise UserError(
        "config.region must be auto, full, or LEFT,TOP,RIGHT,BOTTOM as fractions of the frame with "
        f"sides of at least {_MIN_REGION_SIDE}, not {value!r}."
    )


def _parse_intensity_range(value: Any) -> tuple[float, ...]:
    """Return `(low, high)` from a pair or from "LOW,HIGH", or `()` if `value` is empty."""
    try:
        items = value.split(",") if isinstance(value, str) and value else value
        bounds = () if items is None else tuple(map(float, items))
        if not bounds or (len(bounds) == 2 and -math.inf < bounds[0] < bounds[1] < math.inf):
            return bounds
    except (TypeError, ValueError):
        pass
    raise UserError(f"config.intensity_range must be LOW,HIGH with LOW below HIGH, not {value!r}.")


@dataclasses.dataclass(frozen=True)
class Config:
    """The hyperparameters of a detector. `debias-vae train --help` describes each field."""

    image_size: int = define_field(32, "Side of the VAE's square input, in pixels: 32, 64 or 128.")
    channels: int = define_field(0, "Image channels: 1 for gray, 3 for RGB, 0 to infer from data.")
    contrast_stretch: bool = define_field(
        True, "Stretch the contrast of each image (section 3.2 of the paper)."
    )
    intensity_range: tuple[float, ...] = define_field(
        (), "LOW,HIGH: the values that map to black and white. Learned for narrow-band 16-bit data."
    )
    colour_profiles: bool = define_field(True, "Convert images with a color profile to sRGB.")

    backbone: str = define_field(
        "auto",
        "auto, none, or the hub name or directory of a DINOv2 model. auto uses a backbone on "
        "large images.",
    )
    backbone_size: int = define_field(
        0,
        "Side of a square with the same area as the backbone's input; 0 to infer from data.",
        0,
        4097,
    )
    region: str = define_field(
        "auto", "auto learns where the part is. Or full, or LEFT,TOP,RIGHT,BOTTOM as fractions."
    )

    visible: str = define_field(
        "continuous_bernoulli",
        "The decoder's distribution: continuous_bernoulli, bernoulli, categorical or "
        "truncated_gaussian.",
    )
    filters: int = define_field(32, "Channels of the VAE's 16x16 layers (the paper's nf).", 1)
    colour_filters: int = define_field(0, "Replaces filters for color images; 0 uses filters.", 0)
    latents: int = define_field(20, "Latent dimension of the VAE (the paper's nz).", 1)
    logit_bound: float = define_field(
        36.0, "Maximum absolute logit of the optimal lambda in the bias correction.", 1
    )
    num_samples: int = define_field(1, "Importance samples for the likelihood columns.", 1)

    steps: int = define_field(
        0, "Training steps; 0 derives them from epochs, min_steps and max_steps.", 0
    )
    epochs: int = define_field(100, "Training epochs, if steps is 0.", 1)
    min_steps: int = define_field(600, "Minimum training steps, if steps is 0.", 0)
    max_steps: int = define_field(2400, "Maximum training steps, if steps is 0; 0 for no limit.", 0)
    batch_size: int = define_field(64, "Global batch size, over all devices.", 2)
    photo_batch_size: int = define_field(
        16,
        "Replaces batch_size for the VAE of a detector with a backbone, if steps is 0. A few "
        "photos then also get fewer steps. 0 keeps the full schedule.",
        0,
    )
    learning_rate: float = define_field(2e-3, "Peak learning rate of Adam.", 0)
    warmup_steps: int = define_field(50, "Steps of linear learning rate warmup.", 0)
    cosine_decay: bool = define_field(True, "Decay the learning rate to zero by the last step.")
    batch_norm_momentum: float = define_field(
        0.95, "Decay rate of batch normalization's running statistics.", 0, 1
    )
    seed: int = define_field(
        0, "Random seed of the split, the initial weights and all sampling.", 0, 2**31 - 64
    )
    categorical_share: float = define_field(
        1 / 16, "Fraction of the pixels in each training step of a categorical VAE.", 1e-3, 1.001
    )
    categorical_smoothing: float = define_field(
        30.0,
        "Scale of a categorical decoder's second update, which moves neighboring intensity levels "
        "together; 0 disables it.",
        0,
    )
    validations: int = define_field(
        4, "Validations per run, on up to 1,024 images; 0 validates on all after each epoch.", 0
    )

    pose_width: float = define_field(
        0.5, "Filters of the transform classifier, as a multiple of filters.", 0.01
    )
    pose_steps: float = define_field(
        2.5, "Training steps of the transform classifier, as a multiple of the VAE's.", 0.01
    )
    pose_max_steps: int = define_field(2000, "Maximum steps of the transform classifier.", 1)
    pose_learning_rate: float = define_field(
        4e-3, "Peak learning rate of the transform classifier.", 0
    )

    validation_share: float = define_field(
        0.1, "Fraction of the images held out to select the best checkpoint.", 0, 0.5
    )
    calibration_share: float = define_field(
        0.2, "Fraction of the images held out to calibrate the p-values.", 0, 0.5
    )
    group_duplicates: bool = define_field(True, "Assign near-duplicates to the same split.")
    group_variants: bool = define_field(True, "Group mirrored, turned and cropped copies too.")
    calibration_groups: int = define_field(
        99,
        "Target number of duplicate groups in the calibration split, which takes up to about half "
        "of a small data set to reach it.",
        0,
    )
    screen: bool = define_field(
        True, "Exclude blank, mask, foreign and suspected defective images."
    )

    baseline_visible: str = define_field(
        "categorical", "Decoder distribution for ic, lrat and lreg; empty uses visible."
    )
    baseline_latents: int = define_field(
        100, "Latent dimension for ic, lrat and lreg; 0 uses latents.", 0
    )
    background_mutation: float = define_field(
        0.2, "Probability that lrat's background model trains on noise in place of a value.", 0, 1
    )
    background_l2: float = define_field(
        0.0, "Coefficient of the L2 penalty on the kernels of lrat's background model.", 0
    )
    ensemble_size: int = define_field(5, "Number of models in waic's ensemble.", 2, 64)

    def __post_init__(self) -> None:
        object.__setattr__(self, "intensity_range", _parse_intensity_range(self.intensity_range))
        object.__setattr__(self, "region", _parse_region(self.region))
        if self.backbone is None or isinstance(self.backbone, os.PathLike):
            object.__setattr__(self, "backbone", str(self.backbone or "none"))
        validate_fields(self)
        for name, choices in (("image_size", (32, 64, 128)), ("channels", (0, 1, 3))):
            require_choice(f"config.{name}", getattr(self, name), choices)

    def get_explicit_region(self) -> tuple[float, float, float, float]:
        """Return the fractions that `region` names, or those of the full frame."""
        text = "0,0,1,1" if self.region in ("auto", "full") else self.region
        left, top, right, bottom = map(float, text.split(","))
        return left, top, right, bottom

    def get_filter_count(self, channels: int) -> int:
        """Return the width of the VAE.

        Args:
          channels: the number of image channels, 1 or 3.

        Returns:
          `colour_filters` for color images if it is set, and otherwise `filters`.
        """
        return self.colour_filters if channels > 1 and self.colour_filters else self.filters

    def get_step_count(self, image_count: int) -> int:
        """Return the number of training steps.

        Args:
          image_count: the size of the training split.

        Returns:
          `steps` if it is set, and otherwise `epochs` in steps, within `min_steps` and `max_steps`.
        """
        steps = max(self.epochs * math.ceil(image_count / self.batch_size), self.min_steps)
        return self.steps or min(steps, self.max_steps or steps)


def require_choice(name: str, value: object, choices: Collection[object]) -> None:
    """Check that a value is one of a fixed set.

    Args:
      name: the parameter's name, which starts the error message.
      value: the value to check.
      choices: the valid values.

    Raises:
      UserError: if `value` is not in `choices`.
    """
    if value not in choices:
        raise UserError(f"{name} must be one of {', '.join(map(str, choices))}, not {value!r}.")


def parse_names(names: Iterable[str] | None) -> list[str]:
    """Normalize a list of names.

    Args:
      names: an iterable of names, one comma-separated string, or None.

    Returns:
      The non-empty names, stripped and in lowercase.
    """
    items = names.split(",") if isinstance(names, str) else names or ()
    return [name.strip().lower() for name in items if name.strip()]


def replace_fields[Settings](settings: Settings, overrides: Mapping[str, Any]) -> Settings:
    """Copy a settings dataclass with some fields replaced.

    Args:
      settings: a `Config` or a `Study`.
      overrides: the new values by field name.

    Returns:
      The validated copy.

    Raises:
      UserError: if a field does not exist or a value is invalid.
    """
    names = list(vars(settings))
    for name in overrides.keys() - names:
        matches = difflib.get_close_matches(name, names, n=1)
        hint = f"Did you mean {matches[0]}?" if matches else f"The fields are {', '.join(names)}."
        raise UserError(f"There is no config field {name!r}. {hint}")
    return dataclasses.replace(settings, **overrides)  # type: ignore[type-var]


def read_file(name_or_file: str, subdirectory: str = "") -> dict[str, Any]:
    """Run a config file and return its fields.

    Args:
      name_or_file: the name of a built-in config, or the path of a Python file.
      subdirectory: the directory under `configs/` with the built-in names: "" or "study".

    Returns:
      The result of the file's `get_config()`, as a dict.

    Raises:
      UserError: if the file does not exist, fails to run or has no valid `get_config()`.
    """
    package = pathlib.Path(__file__).parent
    # configs/ is inside an installed package, and next to the package in a checkout.
    root = package if (package / "configs").is_dir() else package.parent
    builtin = {path.stem: path for path in (root / "configs" / subdirectory).glob("[!_]*.py")}
    path = builtin.get(name_or_file, pathlib.Path(name_or_file))
    if not path.is_file():
        names = ", ".join(sorted(builtin))
        raise UserError(f"There is no config {name_or_file!r}. Name a Python file, or {names}.")
    try:
        return dict(runpy.run_path(str(path))["get_config"]())
    except Exception as error:
        raise UserError(
            f"{path} must be a Python file whose get_config() returns a ConfigDict or dict "
            f"({type(error).__name__}: {summarize_error(error)})."
        ) from error


def load_config(config: str | Config = "default", /, **overrides: Any) -> Config:
    """Load a config and apply overrides.

    Args:
      config: a `Config`, the name of a built-in one, or the path of a config file.
      **overrides: field values. `filters` also applies to color images, unless `colour_filters`
        is given too.

    Returns:
      The validated config.

    Raises:
      UserError: if the file cannot be loaded, a field does not exist or a value is invalid.
    """
    if not isinstance(config, Config):
        config = replace_fields(Config(), read_file(str(config)))
    if "filters" in overrides:
        overrides = {"colour_filters": 0, **overrides}
    return replace_fields(config, overrides)

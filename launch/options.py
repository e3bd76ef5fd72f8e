"""Define the flags that several commands share.

A function that defines several flags, or converts a value, returns a getter to call after parsing.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

from absl import flags

import debias_vae

flags.disclaim_key_flags()  # attribute each flag to the command's module, for --help

_DEFINE_BY_TYPE: dict[type, Callable[..., flags.FlagHolder[Any]]] = {
    bool: flags.DEFINE_boolean,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    str: flags.DEFINE_string,
    tuple: lambda name, default, help_text: flags.DEFINE_list(name, list(default), help_text),
}

_SOURCE_HELP = (
    "A directory, an image, a glob, a .txt list, a CSV or Parquet table[:COLUMN], a zip or tar "
    "archive, FILE.npy, FILE.npz:KEY, an IDX file, tfds:NAME:SPLIT or noise. May be repeated."
)


def define_source(name: str, help_text: str, required: bool = True) -> Callable[[], Any]:
    """Define a repeatable flag that names a source of images.

    Args:
        name: The flag's name.
        help_text: The role of the images. The list of source types is appended.
        required: Whether omitting the flag is a usage error.

    Returns:
        A getter of one source, a list of several, or None.
    """
    flag = flags.DEFINE_multi_string(name, None, f"{help_text} {_SOURCE_HELP}", required=required)
    flags.register_validator(flag, lambda values: all(values or ()), "It must not be empty.")
    return lambda: flag.value[0] if flag.value and len(flag.value) == 1 else flag.value


def define_required(name: str, help_text: str) -> flags.FlagHolder[str]:
    """Define a string flag that must be present and not empty.

    Args:
        name: The flag's name.
        help_text: Its description in `--help`.

    Returns:
        The flag's holder.
    """
    flag = flags.DEFINE_string(name, None, help_text, required=True)
    flags.register_validator(flag, lambda value: value != "", "It must not be empty.")
    return flag


def define_workdir() -> flags.FlagHolder[str]:
    """Define `--workdir` for a command that loads a detector."""
    return define_required("workdir", "The directory that train wrote.")


def define_out() -> flags.FlagHolder[str]:
    """Define `--out` for a command that writes one row per image."""
    return define_required(
        "out", "Output with one row per image: FILE.csv, .jsonl or .parquet, or - for stdout."
    )


def define_optional_outputs() -> Callable[[], dict[str, Any]]:
    """Define `--report`, `--maps` and `--flagged`, and return a getter of keyword arguments."""
    help_texts = {
        "report": "Also write an HTML report to this file.",
        "maps": "Also write an anomaly map overlay of each flagged image to this directory.",
        "flagged": "Also write the flagged images' paths, one per line, to this file or -.",
    }
    holders = {name: flags.DEFINE_string(name, None, text) for name, text in help_texts.items()}
    return lambda: {name: flag.value for name, flag in holders.items()}


def define_alpha() -> flags.FlagHolder[float | None]:
    """Define `--alpha` for a command that flags outliers."""
    return flags.DEFINE_float(
        "alpha",
        None,
        "False positive rate: the fraction of inliers that may be flagged. (default: the "
        "detector's, initially 0.01 or the minimum that its calibration supports)",
    )


def define_score_options() -> Callable[[], dict[str, Any]]:
    """Define `--scores` and `--num_samples`, and return a getter of keyword arguments."""
    score_names = flags.DEFINE_list(
        "scores",
        None,
        "Compute only these scores, which may include trained baselines. "
        "(default: score,log_likelihood,bias_corrected)",
    )
    num_samples = flags.DEFINE_integer(
        "num_samples",
        None,
        "Importance samples per likelihood estimate. (default: the detector's config.num_samples)",
    )
    return lambda: {"scores": score_names.value, "num_samples": num_samples.value}


def define_config_overrides(*config_classes: type) -> Callable[[], dict[str, Any]]:
    """Define a `--config.FIELD` flag for each field of some dataclasses.

    Args:
        *config_classes: Dataclasses whose fields come from `config.define_field`.

    Returns:
        A getter of the fields that the command line sets, by name.
    """
    holders = {
        field.name: _DEFINE_BY_TYPE[type(field.default)](
            f"config.{field.name}", field.default, field.metadata["help"]
        )
        for config_class in config_classes
        for field in dataclasses.fields(config_class)
    }
    return lambda: {name: flag.value for name, flag in holders.items() if flag.present}


def define_config() -> Callable[[], debias_vae.Config]:
    """Define `--config` and `--config.FIELD`, and return a function that loads the config."""
    name = flags.DEFINE_string("config", "default", "default, paper, or a Python config file.")
    get_overrides = define_config_overrides(debias_vae.Config)
    return lambda: debias_vae.load_config(name.value, **get_overrides())

"""Score images with an Apache Beam pipeline. The rows are those of score, in shards.

debias-vae beam --workdir DIR --data SOURCE --out FILE [--pipeline_option=--runner=... ...]
"""

import importlib.util
import os

from absl import flags

import debias_vae

from . import options, shell

WORKDIR = options.define_workdir()
DATA = options.define_source("data", "The images to score.")
OUT = options.define_required(
    "out", "FILE.csv, .jsonl or .parquet, to which shard numbers are added."
)
ALPHA = options.define_alpha()
SCORE_OPTIONS = options.define_score_options()
PIPELINE_OPTIONS = flags.DEFINE_multi_string(
    "pipeline_option", [], "An option to pass to Beam. May be repeated."
)


def main() -> int:
    """Run the pipeline, and return the number of unreadable images."""
    if importlib.util.find_spec("apache_beam") is None:
        raise debias_vae.UserError(
            "The beam command requires apache_beam. Install this package's 'beam' extra."
        )
    # This process and its local workers share a GPU, so none may preallocate its memory.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    from debias_vae.jobs.beam import score_to_shards

    summary = score_to_shards(
        WORKDIR.value,
        DATA(),
        OUT.value,
        PIPELINE_OPTIONS.value,
        alpha=ALPHA.value,
        **SCORE_OPTIONS(),
    )
    return shell.print_summary(summary)


if __name__ == "__main__":
    shell.run_command(main)

"""Score images with a trained detector, and flag the outliers.

debias-vae score --workdir DIR --data SOURCE --out FILE [--alpha A | --fdr Q]
                 [--report FILE.html] [--maps DIR] [--masks DIR] [--flagged FILE]
                 [--summary FILE.json]
"""

from absl import flags

import debias_vae

from . import options, shell

WORKDIR = options.define_workdir()
DATA = options.define_source("data", "The images to score.")
OUT = options.define_out()
OPTIONAL_OUTPUTS = options.define_optional_outputs()
MASKS = flags.DEFINE_string(
    "masks", None, "Also write a binary mask of each flagged image to this directory."
)
SUMMARY = flags.DEFINE_string(
    "summary", None, "Also write the provenance, counts and drift statistic to FILE.json or -."
)
ALPHA = options.define_alpha()
FDR = flags.DEFINE_float("fdr", None, "False discovery rate to control instead of --alpha.")
SCORE_OPTIONS = options.define_score_options()
flags.mark_flags_as_mutual_exclusive(["alpha", "fdr"])


def main() -> int:
    """Score the images, and return the number of unreadable images."""
    from debias_vae.jobs.scoring import score_to_file

    detector = debias_vae.load(WORKDIR.value)
    kwargs = {"alpha": ALPHA.value, "fdr": FDR.value, **SCORE_OPTIONS(), **OPTIONAL_OUTPUTS()}
    kwargs |= {"masks": MASKS.value, "summary": SUMMARY.value, "workdir": WORKDIR.value}
    summary = score_to_file(detector, DATA(), OUT.value, **kwargs)
    return shell.print_summary(summary, OUT.value, kwargs["flagged"], SUMMARY.value)


if __name__ == "__main__":
    shell.run_command(main)

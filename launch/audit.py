"""Find unreadable, blank, blurry, duplicate, out-of-distribution and mislabeled images.

debias-vae audit --data SOURCE --workdir DIR --out FILE [--labels folders|COLUMN]
                 [--report FILE.html] [--maps DIR] [--flagged FILE]
"""

from absl import flags

from . import options, shell

DATA = options.define_source("data", "The dataset to audit.")
WORKDIR = options.define_required(
    "workdir", "Output directory for a detector trained on the images with no issue."
)
OUT = options.define_out()
OPTIONAL_OUTPUTS = options.define_optional_outputs()
LABELS = flags.DEFINE_string(
    "labels", None, "Class labels: folders for the parent directories' names, or a table's column."
)
ALPHA = flags.DEFINE_float(
    "alpha", None, "False discovery rate of the out-of-distribution flags. (default: 0.05)"
)
CONFIG = options.define_config()


def main() -> int:
    """Run the audit, and return the number of unreadable images."""
    config = CONFIG()
    from debias_vae.jobs.auditing import audit_to_file

    kwargs = {"alpha": ALPHA.value, "labels": LABELS.value, **OPTIONAL_OUTPUTS()}
    summary = audit_to_file(
        DATA(), config, WORKDIR.value, OUT.value, config_file=flags.FLAGS.config, **kwargs
    )
    return shell.print_summary(summary, OUT.value, kwargs["flagged"])


if __name__ == "__main__":
    shell.run_command(main)

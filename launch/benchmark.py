"""Run the paper's study and write Table 1. The same command resumes a stopped run.

debias-vae benchmark --config paper|cpu|smoke|FILE --data_dir DIR --workdir DIR
"""

from absl import flags

import debias_vae
from debias_vae.study.settings import Study, load_study

from . import options, shell

CONFIG_NAME = options.define_required("config", "paper, cpu, smoke, or a Python config file.")
OVERRIDES = options.define_config_overrides(Study, debias_vae.Config)
DATA_DIR = options.define_required(
    "data_dir", "Directory with NAME.npz files, or with official archives in NAME/."
)
WORKDIR = options.define_required(
    "workdir", "Output directory for the grid's cells, scores and tables."
)
TASK = flags.DEFINE_integer("task", 0, "This task's index in a job array, from 0.")
TASKS = flags.DEFINE_integer("tasks", 1, "The number of tasks that the grid is partitioned over.")


def main() -> None:
    """Run the study and print its table."""
    study, config = load_study(CONFIG_NAME.value, **OVERRIDES())
    from debias_vae.study import grid

    print(grid.run_study(study, config, DATA_DIR.value, WORKDIR.value, TASK.value, TASKS.value))


if __name__ == "__main__":
    shell.run_command(main)

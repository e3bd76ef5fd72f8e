"""Draw the paper's Figures 1 to 10 from a finished study. Figure 7 is timed as it is drawn.

debias-vae figures --workdir DIR
"""

from . import options, shell

WORKDIR = options.define_required("workdir", "The directory that benchmark wrote.")


def main() -> None:
    """Draw the figures and print their paths."""
    from debias_vae.study.figures import draw_figures

    print(*draw_figures(WORKDIR.value), sep="\n")


if __name__ == "__main__":
    shell.run_command(main)

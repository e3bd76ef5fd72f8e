"""Train on Fashion-MNIST and detect MNIST digits, before and after the bias correction.

debias-vae demo [--workdir DIR]
"""

from absl import flags

from . import shell

WORKDIR = flags.DEFINE_string(
    "workdir", "demo", "Output directory for the detector, plots and report."
)


def main() -> None:
    """Run the demo and print its results."""
    from debias_vae.demo.run import run_demo

    print(run_demo(WORKDIR.value))


if __name__ == "__main__":
    shell.run_command(main)

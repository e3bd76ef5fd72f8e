"""Install launch/ and configs/ as subpackages of debias_vae. The rest is in pyproject.toml."""

from setuptools import find_packages, setup

SUBPACKAGES = ("launch", "configs")

setup(
    packages=[
        *find_packages(include=["debias_vae", "debias_vae.*"]),
        *(f"debias_vae.{name}" for name in find_packages(include=[*SUBPACKAGES, "configs.*"])),
    ],
    package_dir={f"debias_vae.{name}": name for name in SUBPACKAGES},
)

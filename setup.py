"""Build the package that settings.ini describes."""

from configparser import ConfigParser
from pathlib import Path

from setuptools import find_packages, setup

parser = ConfigParser()
parser.read("settings.ini", encoding="utf-8")
settings = parser["DEFAULT"]

# These folders of nbs/ ship inside the package, so that git holds one copy of each.
shipped = {f"penet_pct.{name}": f"nbs/{name}" for name in ("experiments", "sweeps", "tutorials", "web", "weights")}
patterns = ["*.css", "*.ipynb", "*.js", "*.json", "*.safetensors", "*.yaml", "airborne/*"]

setup(
    name=settings["name"],
    version=settings["version"],
    description=settings["description"],
    long_description=Path("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    author=settings["author"],
    license_expression=settings["license"],
    python_requires=f">={settings['min_python']}",
    packages=[*find_packages(include=["penet_pct*"]), *shipped],
    package_dir=shipped,
    package_data=dict.fromkeys(shipped, patterns),
    install_requires=settings["requirements"].split(),
    extras_require={
        extra: settings[f"{extra}_requirements"].split() for extra in ("bench", "dev", "slurm", "tensorboard")
    },
    entry_points={"console_scripts": settings["console_scripts"].split()},
)

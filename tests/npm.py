"""Installs the JavaScript packages that some tests run."""

import subprocess

from filelock import FileLock


def install(folder, marker):
    """Install what `folder`'s package.json lists, unless the package `marker` is there already."""
    with FileLock(folder / ".install-lock"):
        if not (folder / "node_modules" / marker).exists():
            flags = ["--ignore-scripts", "--no-audit", "--no-fund", "--no-package-lock"]
            subprocess.run(["npm", "install", *flags], cwd=folder, check=True, stdout=2)

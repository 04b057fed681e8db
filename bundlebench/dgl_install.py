"""Installs DGL, whose last wheels are labelled for Python 3.12.

Their C++ library does not depend on the version, and DGL calls it through ctypes where its compiled bindings
do not load. pip takes such a wheel only when told both the version and the folder.
"""

import subprocess
import sys
import sysconfig
from importlib.util import find_spec

from bundlebench.errors import BundleBenchError


def missing_dgl() -> str | None:
    """What to tell a user who needs DGL and lacks it."""
    return None if find_spec("dgl") else "DGL is not installed: run `bundlebench install-dgl`"


def install_dgl() -> None:
    """Install DGL into this Python environment with pip."""
    wheel = ["--no-deps", "--only-binary", ":all:", "--python-version", "3.12", "dgl>=2.1,<2.3"]
    place = ["--upgrade", "--target", sysconfig.get_path("platlib")]
    if subprocess.run([sys.executable, "-m", "pip", "install", *wheel, *place]).returncode:
        raise BundleBenchError("pip could not install DGL.")

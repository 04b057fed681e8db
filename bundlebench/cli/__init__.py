"""Each module here adds its commands to `app` when it is imported."""

from bundlebench.cli import data, experiments, models, plugins
from bundlebench.cli.app import app, main

__all__ = ["app", "data", "experiments", "main", "models", "plugins"]

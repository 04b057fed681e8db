"""Each module here adds its commands to `app` when it is imported."""

from bundlebench.cli import boards as boards
from bundlebench.cli import catalogue as catalogue
from bundlebench.cli import data as data
from bundlebench.cli import models as models
from bundlebench.cli import new_plugin as new_plugin
from bundlebench.cli import run as run
from bundlebench.cli import submit as submit
from bundlebench.cli.app import app, main

__all__ = ["app", "main"]

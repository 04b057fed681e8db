"""BundleBench: bundle recommendation and construction under one evaluator."""

lazy from .boards.formats import render as render
lazy from .boards.paper import compare as compare
lazy from .boards.writing import leaderboard as leaderboard
lazy from .data.audit import audit as audit
lazy from .data.audit import describe_dataset as describe_dataset
lazy from .data.loading import fetch as fetch
lazy from .data.loading import load as load
lazy from .dgl_install import install_dgl as install_dgl
lazy from .errors import BundleBenchError as BundleBenchError
lazy from .errors import DataError as DataError
lazy from .errors import UsageError as UsageError
lazy from .records.frames import results as results
lazy from .running.catalogue import list_plugins as list_plugins
lazy from .running.catalogue import show as show
lazy from .running.command import run as run
lazy from .scaffold import new_plugin as new_plugin
lazy from .serving.command import train as train
lazy from .serving.suggestions import TrainedModel as TrainedModel
lazy from .serving.suggestions import load_model as load_model
lazy from .studies.command import study as study
lazy from .submissions.exporting import export as export
lazy from .submissions.scoring import score as score
lazy from .tuning.command import tune as tune

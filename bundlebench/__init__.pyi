from .errors import BundleBenchError as BundleBenchError
from .errors import DataError as DataError
from .errors import UsageError as UsageError
from .reporting.boards import leaderboard as leaderboard
from .reporting.formats import render as render
from .reporting.results import results as results

"""What a study is handed, and what it makes its page of."""

from bundlebench.boards.figures import Chart, Panel, Point, Series
from bundlebench.records.comparisons import Comparison
from bundlebench.records.statistics import estimate
from bundlebench.studies.fitted import Fitted
from bundlebench.studies.lab import Lab
from bundlebench.studies.latex import Cell, PaperTable
from bundlebench.studies.page import Section
from bundlebench.studies.runs import Method, Runs

__all__ = [
    "Cell",
    "Chart",
    "Comparison",
    "Fitted",
    "Lab",
    "Method",
    "Panel",
    "PaperTable",
    "Point",
    "Runs",
    "Section",
    "Series",
    "estimate",
]

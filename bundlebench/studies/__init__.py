"""What a study is handed, and what it makes its page of."""

from bundlebench.boards.figures import Chart as Chart
from bundlebench.boards.figures import Panel as Panel
from bundlebench.boards.figures import Point as Point
from bundlebench.boards.figures import Series as Series
from bundlebench.boards.figures import style_of as style_of
from bundlebench.boards.latex import Cell as Cell
from bundlebench.boards.latex import PaperTable as PaperTable
from bundlebench.records.comparisons import Comparison as Comparison
from bundlebench.records.statistics import estimate as estimate
from bundlebench.studies.lab import Fitted as Fitted
from bundlebench.studies.lab import Lab as Lab
from bundlebench.studies.page import Section as Section
from bundlebench.studies.runs import Method as Method
from bundlebench.studies.runs import Runs as Runs

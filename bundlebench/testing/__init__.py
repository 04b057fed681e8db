"""Contract tests to inherit: subclass one, name your plugin in it, and run pytest."""

from bundlebench.testing.contracts import BackboneContract as BackboneContract
from bundlebench.testing.contracts import DatasetContract as DatasetContract
from bundlebench.testing.contracts import EnhancerContract as EnhancerContract
from bundlebench.testing.contracts import ScenarioContract as ScenarioContract
from bundlebench.testing.toys import awkward_split as awkward_split
from bundlebench.testing.toys import fitted as fitted
from bundlebench.testing.toys import scores_of as scores_of
from bundlebench.testing.toys import toy_split as toy_split

from bundlebench.testing import BackboneContract, DatasetContract, EnhancerContract, ScenarioContract
from bundlebench_example import Clubs, Example, Jitter, LightUsers


class TestExample(BackboneContract):
    backbone = Example


class TestJitter(EnhancerContract):
    enhancer, backbone = Jitter, Example
    neutral = {"strength": 0}


class TestLightUsers(ScenarioContract):
    scenario = LightUsers


class TestClubs(DatasetContract):
    dataset = Clubs

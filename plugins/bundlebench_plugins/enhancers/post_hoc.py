import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor
from torch.utils.data import BatchSampler, RandomSampler

from bundlebench.interfaces import Context, Scorer, View
from bundlebench.nn import NeuralBackbone, Sampler, TrainingOptions
from bundlebench_plugins.enhancers.rdiffbr import RDiffBR, RDiffBROptions
from bundlebench_plugins.papers import RDIFFBR


class PostHocOptions(RDiffBROptions, TrainingOptions):
    epochs: PositiveInt = 50
    batch_size: PositiveInt = 256
    weight_decay: NonNegativeFloat = 1e-4


class RDiffBRPostHoc(RDiffBR):
    """RDiffBR on a finished model from any library: only the denoiser trains, on the model's own vectors."""

    name, revision = "rdiffbr-post-hoc", 1
    reads = ()
    paper, published = RDIFFBR, ()
    trains = False
    options: PostHocOptions
    presets = {"demo": {"epochs": 10}}

    def fit(self, view: View, context: Context) -> None:
        _Denoising(self, torch.cat(context.tapped("item_level_bundles")), view).fit(view, context)


class _Denoising(NeuralBackbone):
    """The denoiser's training, in the form that the shared loop takes."""

    name = RDiffBRPostHoc.name

    def __init__(self, enhancer: RDiffBR, vectors: Tensor, view: View) -> None:
        super().__init__(enhancer.options, view)
        self.enhancer, self.vectors = enhancer, vectors

    def sampler(self, view: View) -> Sampler:
        return BatchSampler(RandomSampler(range(len(self.vectors))), self.options.batch_size, False)

    def loss(self, rows: list[int]) -> Tensor:
        enhancer = self.enhancer
        return enhancer.options.weight * enhancer.delta**2 * enhancer.error(self.vectors[rows])

    def scorer(self, view: View) -> Scorer:
        raise NotImplementedError("validation scores the finished backbone, with the enhancer attached")

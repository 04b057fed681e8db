"""Where the published figures come from, and helpers that list them."""

from collections.abc import Mapping

from bundlebench.interfaces import Published

RDIFFBR = "Modeling Item-Level Dynamic Variability with Residual Diffusion for Bundle Recommendation"
DIET = "Headache to Overstock? Promoting Long-tail Items through Debiased Product Bundling (arXiv 2411.19107)"

Figures = tuple[float, float]
"""Recall@20 and NDCG@20."""


def second_hand(source: str, figures: Mapping[str, Figures]) -> tuple[Published, ...]:
    """Standard-scenario figures by dataset, taken from others' accounts of a paper."""
    return tuple(Published(dataset, *pair, source, second_hand=True) for dataset, pair in figures.items())


def rdiffbr_table(*youshu: Figures, backbone: str | None = None) -> tuple[Published, ...]:
    """A row of RDiffBR's Table 2, at ρ = −4, −2, 0, 2 and 4."""
    return tuple(
        Published("youshu", *pair, "RDiffBR, Table 2", False, "variability", f"rho={rho}", backbone)
        for rho, pair in zip(range(-4, 5, 2), youshu, strict=True)
    )


def diet_tables(overall: Figures, pop_to_lt: Figures, backbone: str | None = None) -> tuple[Published, ...]:
    """A method's columns in DieT's Tables 3 and 2, whose POG is pog-dense."""
    return (
        Published("pog-dense", *overall, "DieT, Table 3", backbone=backbone),
        Published("pog-dense", *pop_to_lt, "DieT, Table 2", False, "pop-to-lt", "ratio=0.3", backbone),
    )

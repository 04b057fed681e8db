"""Sentence embeddings of item text, computed once for each content."""

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout, suppress
from functools import cache
from importlib.util import find_spec
from io import BytesIO
from typing import Any

import numpy as np
lazy import torch
lazy from sentence_transformers import SentenceTransformer

from bundlebench.errors import DataError, UsageError
from bundlebench.interfaces import Array, Plugin
from bundlebench.storage import cache_dir, digest, if_possible

MODEL = "sentence-transformers/all-MiniLM-L6-v2"


class TextEncoder(Plugin):
    """What `embed_texts` runs. A plugin that calls it names this in `uses`."""

    name, revision = "text-encoder", 1


@cache
def _encoder() -> Any:
    if not find_spec("sentence_transformers"):
        raise UsageError(
            "Embedding item text needs the `text` extra: pip install 'bundlebench[text]'. "
            "Or put ready-made features in text.npy."
        )
    # The local copy comes first, or every run would wait for the hub. The CPU keeps features repeatable.
    for local in (True, False):
        try:
            return SentenceTransformer(MODEL, device="cpu", local_files_only=local)
        except OSError as error:
            failure = error
    raise DataError(f"Could not download {MODEL}, which embeds item text: {failure}")


def _encode(texts: list[str]) -> Array:
    # Building the model draws random numbers, and a fit must not depend on whether the cache was warm.
    with redirect_stdout(sys.stderr), torch.random.fork_rng(devices=[]):
        print(f"Embedding {len(texts):,} item texts; the result is cached.")
        rows = _encoder().encode(texts, show_progress_bar=sys.stderr.isatty())
    return np.asarray(rows, np.float32)


def embed_texts(texts: Sequence[str]) -> Array:
    """A float32 row of all-MiniLM-L6-v2 for each text."""
    path = cache_dir("text") / f"{digest(MODEL, TextEncoder.revision, list(texts))}.npy"
    with suppress(OSError, ValueError, EOFError):
        return np.asarray(np.load(path))
    rows = _encode(list(texts))
    np.save(content := BytesIO(), rows)
    if_possible(path, lambda partial: partial.write_bytes(content.getbuffer()))
    return rows

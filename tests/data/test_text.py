import sys
from types import SimpleNamespace

import numpy as np
import pytest

from bundlebench import UsageError
from bundlebench.data import embed_texts
from bundlebench.data import embedding as text


def test_embeddings_are_cached_by_content_and_keep_stdout_clean(monkeypatch, capsys):
    asked = []

    def encode(texts, **_):
        print("progress")
        asked.append(texts)
        return [[len(words)] for words in texts]

    monkeypatch.setattr(text, "_encoder", lambda: SimpleNamespace(encode=encode))
    for texts in (["a", "bb"], ("a", "bb"), ["ccc"]):
        rows = embed_texts(texts)
        assert rows.dtype == np.float32 and rows[:, 0].tolist() == [*map(len, texts)]
    assert asked == [["a", "bb"], ["ccc"]]
    assert capsys.readouterr().out == ""


def test_without_the_extra_it_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    text._encoder.cache_clear()
    with pytest.raises(UsageError, match=r"pip install 'bundlebench\[text\]'"):
        embed_texts(["tea"])

"""The cache of fits. It is disposable: one that is damaged, full or read-only costs time and nothing else."""

import json
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from typing import Any

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save_file

from bundlebench.interfaces import Array
from bundlebench.storage import cache_dir, if_possible, locked


class CachedFit:
    def __init__(self, key: str, kernels: str = "torch") -> None:
        # Other kernels round otherwise, and whoever asks for them wants to see them run.
        key = key if kernels == "torch" else f"{key}.{kernels}"
        self.path = cache_dir("fits") / f"{key}.safetensors"
        self.checkpoint = self.path.with_suffix(".checkpoint")
        self._notes = self.path.with_suffix(".notes")

    def locked(self) -> AbstractContextManager[None]:
        """Whoever else wants this fit waits, and then finds it here."""
        return locked(self.path.with_suffix(".lock"))

    def read(self) -> tuple[dict[str, Array], str]:
        with safe_open(self.path, "numpy") as file:
            return {name: file.get_tensor(name) for name in file.keys()}, file.metadata()["report"]  # noqa: SIM118

    def write(self, state: Mapping[str, Array], report: str) -> None:
        arrays = {name: np.array(array, order="C") for name, array in state.items()}
        if_possible(self.path, lambda partial: save_file(arrays, partial, {"report": report}))

    def note(self, name: str, value: Any) -> None:
        """Keep what the harness needs beside the backbone's checkpoint, should the fit be interrupted."""
        with suppress(OSError), self._notes.open("a", encoding="utf-8") as notes:
            notes.write("\n" + json.dumps({name: value}))

    def noted(self) -> dict[str, Any]:
        found = dict[str, Any]()
        with suppress(OSError):
            for line in self._notes.read_bytes().splitlines():
                with suppress(ValueError, TypeError):  # the interruption may have cut it short
                    found.update(json.loads(line))
        return found

    def drop_progress(self) -> None:
        for path in (self.checkpoint, self._notes):
            with suppress(OSError):
                path.unlink()

    def forget(self) -> None:
        """Remove it, with the fits whose keys start with its own."""
        for path in self.path.parent.glob(f"{self.path.stem}.*"):
            with suppress(OSError):
                path.unlink()

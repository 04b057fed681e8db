"""Public datasets: pinned files that are fetched when absent and verified whenever they are read."""

import hashlib
import sys
from abc import abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

lazy import pooch

from bundlebench.errors import DataError
from bundlebench.interfaces import Dataset, Tables
from bundlebench.storage import cache_dir, is_writable

RETRIES = 2


def _fault(path: Path, checksum: str | None) -> str | None:
    """Why this cannot be the pinned file. Without a checksum, only gross faults show."""
    with path.open("rb") as file:
        if checksum is None:
            start = file.read(64).lstrip()
            return "is empty or a web page" if not start or start.startswith(b"<") else None
        kind, expected = checksum.split(":")
        header = b"blob %d\0" % path.stat().st_size
        hasher = hashlib.sha1(header) if kind == "git" else hashlib.new(kind)
        found = hashlib.file_digest(file, lambda: hasher).hexdigest()
        return None if found == expected else "fails its checksum"


def _download(url: str, path: Path, checksum: str | None) -> None:
    """pooch tries again, and leaves the file whole or not at all."""

    def checked(url: str, partial: str, _: object) -> None:
        print(f"Fetching {url}", file=sys.stderr)
        pooch.HTTPDownloader(progressbar=sys.stderr.isatty())(url, partial, None)
        if fault := _fault(Path(partial), checksum):
            raise ValueError(f"what arrived {fault}")

    names = {"registry": {path.name: None}, "urls": {path.name: url}}
    pooch.create(path.parent, "", **names, retry_if_failed=RETRIES).fetch(path.name, downloader=checked)


class PublicDataset(Dataset):
    """A dataset that is published as files. A subclass lists them and reads them."""

    files: ClassVar[Mapping[str, str | None]]
    """The checksum of each file under `source`: `sha256:…`, `git:…` for a blob hash, or None."""
    elsewhere: ClassVar[Mapping[str, str]] = {}
    """The addresses of those that are not under `source`."""
    files_of: ClassVar[str | None] = None
    """Another dataset, whose folder holds the files."""
    licence = "none stated"

    @abstractmethod
    def read(self, paths: Mapping[str, Path]) -> Tables:
        """Make the tables from the verified files."""

    @classmethod
    def _folders(cls, data_dir: Path) -> tuple[Path, Path]:
        """The dataset's folder, and the one that stands in when that is read-only."""
        name = cls.files_of or cls.name
        return data_dir / name, cache_dir("datasets") / name

    @classmethod
    def _present(cls, data_dir: Path, file: str) -> Path | None:
        return next((folder / file for folder in cls._folders(data_dir) if (folder / file).is_file()), None)

    @classmethod
    def at_hand(cls, data_dir: Path) -> bool:
        return cls.sealed and all(cls._present(data_dir, file) for file in cls.files)

    @classmethod
    def fetch(cls, data_dir: Path) -> dict[str, Path]:
        """The path of each file, verified, and downloaded first if absent."""
        home, spare = cls._folders(data_dir)
        paths = {}
        for file, checksum in cls.files.items():
            url = cls.elsewhere.get(file, f"{cls.source}/{file}")
            path = cls._present(data_dir, file)
            if path is None:
                path = (home if is_writable(home) else spare) / file
                try:
                    _download(url, path, checksum)
                except (OSError, ValueError) as failure:
                    raise DataError(
                        f"Could not fetch {url}: {failure}\n"
                        f"To do it by hand, put these files in {home}: {', '.join(cls.files)}."
                    ) from None
            elif fault := _fault(path, checksum):
                raise DataError(
                    f"{path} {fault}. Delete it to have it fetched again, or replace it with {url}. "
                    "To run on changed files, give their folder as the dataset."
                )
            paths[file] = path
        return paths

    def load(self, data_dir: Path) -> Tables:
        return self.read(self.fetch(data_dir))

"""Where the public datasets' files are, and what they must hash to."""

import tomllib
from importlib.resources import files

CHECKSUMS: dict[str, dict[str, str]] = tomllib.loads((files(__package__) / "checksums.toml").read_text())


def github(repository: str, commit: str, path: str) -> str:
    return f"https://raw.githubusercontent.com/{repository}/{commit}/{path.replace('+', '%2B')}"

"""Types that several plugins' options share."""

import hashlib
import re
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field, FilePath, PlainSerializer

Share = Annotated[float, Field(ge=0, le=1)]
DropRate = Annotated[float, Field(ge=0, lt=1)]

type Some[T] = Annotated[tuple[T, ...], Field(min_length=1)]

File = Annotated[
    FilePath,
    BeforeValidator(lambda given: Path(re.sub(r"#[0-9a-f]{8}$", "", str(given))).expanduser()),
    PlainSerializer(lambda path: f"{path}#{hashlib.sha256(path.read_bytes()).hexdigest()[:8]}"),
]
"""It is stored as `FILE#hash`, so that results on an edited file are never ranked with the earlier ones."""

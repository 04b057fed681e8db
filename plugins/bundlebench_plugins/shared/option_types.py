"""Ranges that several plugins' options share."""

from typing import Annotated, TypeVar

from pydantic import Field

Share = Annotated[float, Field(ge=0, le=1)]
DropRate = Annotated[float, Field(ge=0, lt=1)]

_Value = TypeVar("_Value")
Some = Annotated[tuple[_Value, ...], Field(min_length=1)]

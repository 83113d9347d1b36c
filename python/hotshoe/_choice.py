"""The base of the enums whose members equal their names."""

from enum import StrEnum
from typing import NoReturn

from ._errors import InvalidArgumentError


class Choice(StrEnum):
    @classmethod
    def _missing_(cls, value: object) -> NoReturn:
        raise InvalidArgumentError(f"a {cls.__name__} is {value!r}, but must be one of: {', '.join(cls)}")

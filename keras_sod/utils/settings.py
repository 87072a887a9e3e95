"""Frozen dataclasses whose fields also define command-line flags."""

import dataclasses
from collections.abc import Mapping
from typing import Any, TypeVar

from keras_sod.errors import InputError, require_choice

Self = TypeVar("Self", bound="Settings")


def define_field(
    default: Any,
    description: str,
    choices: tuple[str, ...] = (),
    minimum: float | None = None,
    maximum: float | None = None,
) -> Any:
    """Return a field with its help text and valid values. Bounds apply to each item of a tuple."""
    metadata = {
        "description": description,
        "choices": choices,
        "minimum": minimum,
        "maximum": maximum,
    }
    return dataclasses.field(default=default, metadata=metadata)


@dataclasses.dataclass(frozen=True)
class Settings:
    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if isinstance(value, list):  # JSON has no tuples
                value = tuple(value)
                object.__setattr__(self, field.name, value)
            for item in value if isinstance(value, tuple) else [value]:
                _validate_value(field.name, item, field.metadata)

    def override(self: Self, **changes: Any) -> Self:
        for name in changes:
            require_choice("option", name, self.get_field_names())
        return dataclasses.replace(self, **changes)

    @classmethod
    def get_field_names(cls) -> list[str]:
        return [field.name for field in dataclasses.fields(cls)]


def _validate_value(name: str, value: Any, constraints: Mapping[str, Any]) -> None:
    if value is None:
        return
    if constraints["choices"]:
        require_choice(name, value, constraints["choices"])
    if constraints["minimum"] is not None and not value >= constraints["minimum"]:
        raise InputError(f"`{name}` must be at least {constraints['minimum']}; got {value}.")
    if constraints["maximum"] is not None and not value <= constraints["maximum"]:
        raise InputError(f"`{name}` must be at most {constraints['maximum']}; got {value}.")

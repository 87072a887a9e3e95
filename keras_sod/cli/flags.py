"""A command's absl flags. Unset flags are not forwarded, so the Python API has the defaults."""

import dataclasses
import re
import textwrap
import typing
from collections.abc import Callable, Sequence
from typing import Any

from absl import flags

from keras_sod.errors import InputError, require_choice
from keras_sod.utils.settings import Settings


class Flags:
    def __init__(self) -> None:
        self._values = flags.FlagValues()
        self._values.set_gnu_getopt()
        self._converters: dict[str, Callable[[Any], Any]] = {}
        self._required: list[str] = []
        self._help_lines = ["Flags:"]

    def add_flag(
        self,
        name: str,
        description: str,
        convert: Callable[[Any], Any] = str,
        choices: Sequence[str] = (),
        required: bool = False,
    ) -> None:
        define_flag = flags.DEFINE_boolean if convert is bool else flags.DEFINE_multi_string
        define_flag(name, None, description, flag_values=self._values)
        self._converters[name] = convert
        self._required += [name] * required
        label = f"--[no]{name}" if convert is bool else f"--{name}"
        text = f"{description} [{'|'.join(choices)}]" if choices else description
        self._help_lines.append(
            textwrap.fill(f"  {label:<24}{text}", 100, subsequent_indent=" " * 26)
        )

    def add_mask_flags(self) -> None:
        self.add_flag(
            "masks", "The mask directory, if --data has only images or a nonstandard layout."
        )
        self.add_flag("foreground", "The object in the masks: ids, colors, any, soft, invert.")

    def add_settings(self, heading: str, *classes: type[Settings]) -> None:
        self._help_lines.append(f"\n{heading}:")
        for field in (field for cls in classes for field in dataclasses.fields(cls)):
            if field.name not in self._converters:
                metadata = field.metadata
                self.add_flag(
                    field.name,
                    metadata["description"],
                    _make_converter(field.type),
                    metadata["choices"],
                )

    def format_help(self) -> str:
        return "\n".join(self._help_lines) if self._converters else ""

    def format_message(self, message: str) -> str:
        """Spell `name` as --name and `name=value` as --name=value, if `name` is a flag."""
        return re.sub(
            r"`((\w+)(?:=[^`]*)?)`",
            lambda match: f"--{match[1]}" if match[2] in self._converters else match[0],
            message,
        )

    def parse_arguments(
        self, arguments: Sequence[str], takes_inputs: bool
    ) -> tuple[dict[str, Any], list[str]]:
        """Return the values of the flags that are set, and the positional arguments."""
        try:
            inputs = self._values(["keras-sod", *arguments])[1:]
        except flags.UnrecognizedFlagError as error:
            names = [f"--{name}" for name in self._converters]
            require_choice("flag", f"--{error.flagname}", names, hint="See --help.")
            raise
        except flags.Error as error:
            raise InputError(f"{error}.") from None
        if inputs and not takes_inputs:
            raise InputError(f"Unexpected argument {inputs[0]!r}. Write flags as --name=value.")
        parsed = {}
        for name, convert in self._converters.items():
            if (value := self._get_single_value(name)) is not None:
                # An unset shell variable gives "", which as a path is the working directory.
                if value == "":
                    raise InputError(f"--{name} is empty. Pass a value, or omit the flag.")
                try:
                    parsed[name] = convert(value)
                except ValueError:
                    raise InputError(f"--{name} cannot be {value!r}. See --help.") from None
            elif name in self._required:
                raise InputError(f"--{name} is required. See --help.")
        return parsed, inputs

    def _get_single_value(self, name: str) -> str | bool | None:
        flag = self._values[name]
        values = list(dict.fromkeys(flag.value)) if isinstance(flag.value, list) else [flag.value]
        if len(values) > 1 or (flag.boolean and flag.present > 1):
            raise InputError(f"--{name} is given more than once. It takes one value.")
        return values[0]


def _make_converter(annotation: Any) -> Callable[[Any], Any]:
    """Return a flag parser for a type such as `int`, `float | None` or `tuple[int, ...]`."""
    type_arguments = typing.get_args(annotation)
    if not type_arguments:
        return annotation
    if typing.get_origin(annotation) is tuple:
        return lambda text: tuple(
            type_arguments[0](item.strip()) for item in text.split(",") if item
        )
    if type_arguments[1] is type(None):
        return lambda text: None if text == "none" else type_arguments[0](text)
    return lambda text: _make_converter(type_arguments["," in text])(text)

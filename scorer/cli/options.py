"""Turns the declarations of `fastppl.options` into click's, and holds the options that commands share."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click

from ..options import ALL_OPTIONS, flag_name

Command = Callable[..., Any]

by = click.option(
    "--by", metavar="COLUMN", help="Group the documents by this column of the inputs, or by file or folder."
)
html = click.option(
    "--html", type=Path, metavar="FILE", help="Also write an HTML page with charts to this file."
)
moved_inputs = click.option(
    "--inputs", metavar="DIR", help="Look for the run's inputs in this folder, if they have moved."
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as one JSON object.")


def from_declarations(names: Iterable[str]) -> Callable[[Command], Command]:
    """Returns a decorator that gives a command these options. `typed` then picks those that were set."""

    def decorate(command: Command) -> Command:
        for name in reversed([name for name in names if not ALL_OPTIONS[name].python_only]):
            command = click.option(flag_name(name), **_click_attributes(name))(command)
        return command

    return decorate


def typed(values: dict[str, Any]) -> dict[str, Any]:
    """Returns those of a command's values that the user typed. The others keep their declared defaults."""
    source_of = click.get_current_context().get_parameter_source
    return {
        name: values[name] for name in values if source_of(name) is not click.core.ParameterSource.DEFAULT
    }


def choice(name: str) -> "click.Choice[str]":
    """Returns the type that accepts the declared choices of an option, in any letter case."""
    return click.Choice(ALL_OPTIONS[name].choices, case_sensitive=False)


def _click_attributes(name: str) -> dict[str, Any]:
    option = ALL_OPTIONS[name]
    if option.default is False:
        return {"help": option.help, "is_flag": True}
    text = option.help if option.default in (None, ()) else f"{option.help}  [default: {option.default}]"
    if option.choices:
        return {"help": text, "type": choice(name)}
    if option.is_count:
        return {"help": text, "type": int, "metavar": "N"}
    return {"help": text, "type": option.parse, "metavar": option.metavar, "multiple": option.repeatable}

"""How an option is declared, and what follows from that for Python callers and for stored runs."""

import inspect
import re
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from numbers import Integral
from typing import Any, Literal, TypeVar

from ..errors import UsageError

Documented = TypeVar("Documented", bound=Callable[..., Any])


@dataclass(frozen=True)
class Option:
    """All that is known of one option, apart from the code that acts on its value."""

    default: Any
    help: str  # Both `--help` and Python's `help()` show these sentences.
    choices: tuple[str, ...] = ()
    is_count: bool = False  # The value is a whole number, 1 or more.

    # The command line converts the value with `parse`, and calls it `metavar` in `--help`.
    parse: Callable[[str], Any] = str
    metavar: str | None = None
    repeatable: bool = False
    python_only: bool = False

    # A run records a stored option, and refuses to resume with another value unless that may change.
    stored: bool = True
    may_change_on_resume: bool = False
    # A run that is older than the option gets this value, or else the default. When a default changes, the
    # old one must therefore be written here.
    former: Any = ...
    # `compare` notes or ignores a difference in the option. If the option changes which texts are read, it
    # must refuse the runs, unless their texts prove to be the same.
    in_compare: Literal["note", "ignore", "refuse"] = "note"

    # An option that the inputs would ignore is an error. With `formats`, one input must have such a format.
    # An option that says where the text lies must fit `every_input`, or something else would be scored.
    formats: tuple[str, ...] = ()
    every_input: bool = False
    fits_any_format: Callable[[Any], bool] = lambda value: not value  # Such a value asks for nothing.
    needs_records: bool = False  # The protocols that join all records into one text refuse it.

    def as_field(self) -> Any:
        """Returns the dataclass field that carries this declaration."""
        return field(default=self.default, metadata={"option": self})


@dataclass(frozen=True, kw_only=True)
class Options:
    """The base of each group of options. It checks the values against their declarations."""

    def __post_init__(self) -> None:
        for name, option in declared(type(self)).items():
            value = getattr(self, name)
            if value is None and option.default is None:
                continue
            if option.default is False:
                self._normalize(name, bool(value))
            if option.choices and value not in option.choices:
                *others, last = option.choices
                raise UsageError(f"{flag_name(name)} is {value!r}; give {', '.join(others)} or {last}.")
            if option.is_count:
                if not isinstance(value, Integral) or int(value) < 1:
                    raise UsageError(f"{flag_name(name)} is {value}; it must be a whole number, 1 or more.")
                self._normalize(name, int(value))

    def settings(self) -> dict[str, Any]:
        """Returns the values that a run records."""
        return {name: getattr(self, name) for name, option in declared(type(self)).items() if option.stored}

    def _normalize(self, name: str, value: object) -> None:
        """Replaces a value by its usual spelling, so that equal options are stored alike."""
        object.__setattr__(self, name, value)


def declared(*groups: type[Options]) -> dict[str, Option]:
    """Returns the declarations of these groups' options, by name."""
    return {member.name: member.metadata["option"] for group in groups for member in fields(group)}


def flag_name(name: str) -> str:
    """Returns how the command line spells an option, such as `--max-bytes` for `max_bytes`."""
    return "--" + name.replace("_", "-")


def keywords_for(group: type[Options], keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Returns those of `keywords` that name an option of this group."""
    names = declared(group)
    return {name: value for name, value in keywords.items() if name in names}


def former_settings(group: type[Options]) -> dict[str, Any]:
    """Returns the value that each setting had in effect before its option existed."""
    options = declared(group)
    changed = {name: option.former for name, option in options.items() if option.former is not ...}
    return group().settings() | changed


def documents_options(*groups: type[Options]) -> Callable[[Documented], Documented]:
    """Returns a decorator that shows these options in `help()`, in place of a callable's `**options`."""

    def decorate(target: Documented) -> Documented:
        signature = inspect.signature(target)
        *parameters, _ = signature.parameters.values()
        lines = [inspect.cleandoc(target.__doc__ or ""), "", "Keyword Args:"]
        for group in groups:
            parameters += inspect.signature(group).parameters.values()
        for name, option in declared(*groups).items():
            text = re.sub(r"--([a-z][a-z-]*)", lambda flag: f"`{flag[1].replace('-', '_')}`", option.help)
            lines += textwrap.wrap(f"{name}: {text}", 100, initial_indent=" " * 4, subsequent_indent=" " * 8)
        target.__doc__ = "\n".join(lines)
        target.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        return target

    return decorate

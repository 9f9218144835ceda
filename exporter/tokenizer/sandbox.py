"""Compiles a chat template in Jinja's sandbox, with the settings and helpers that transformers gives it.

A template comes with a model, so it is not trusted. The sandbox lets it reach only the values it is given.
"""

import json
from functools import lru_cache, partial
from typing import NoReturn

from jinja2 import Template, TemplateError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment


class _GenerationTag(Extension):
    """Renders the body of {% generation %}, by which some templates mark the assistant's turns."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.Scope(body, lineno=line)


@lru_cache(8)
def compile_template(source: str) -> Template:
    """Returns the compiled template, or raises Jinja's TemplateSyntaxError."""
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, loopcontrols]
    )
    # Jinja's own filter escapes HTML and sorts the keys.
    environment.filters["tojson"] = partial(json.dumps, ensure_ascii=False)
    environment.globals["raise_exception"] = _reject
    return environment.from_string(source)


def _reject(message: str) -> NoReturn:
    raise TemplateError(message)

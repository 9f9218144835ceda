"""The command line, the Python keywords and the stored settings all follow from one declaration."""

import inspect

import pytest

from fastppl import Scorer, score_corpus
from fastppl.cli import fastppl
from fastppl.corpus.formats import FORMATS
from fastppl.engine.protocols import PROTOCOLS
from fastppl.options import ALL_OPTIONS, FORMAT_NAMES, ReadingOptions, declared
from fastppl.store.manifest import with_absent_settings
from helpers import write_jsonl


def test_the_declared_formats_and_protocols_are_those_that_exist():
    assert set(FORMAT_NAMES) == FORMATS.keys()
    assert set(ALL_OPTIONS["protocol"].choices) == PROTOCOLS.keys()


def test_the_command_and_the_function_take_the_same_options():
    keywords = inspect.signature(score_corpus).parameters.keys() - {
        "on_progress",
        "int8_graph",
        "rules",
        "chat_date",
        "json_conversations",
    }
    assert {option.name for option in fastppl.commands["score"].params} - {"texts", "as_json"} == keywords


@pytest.mark.parametrize("public", [Scorer, score_corpus])
def test_help_describes_every_argument(public):
    described = {line.split(":")[0].strip() for line in public.__doc__.splitlines()}
    assert {"model", "window", "precision"} <= inspect.signature(public).parameters.keys() <= described


def test_a_reading_option_declares_the_formats_that_it_applies_to():
    for_any_format = {name for name, option in declared(ReadingOptions).items() if not option.formats}
    assert for_any_format == {"format", "max_bytes"}


def test_an_unknown_keyword_is_refused(scorer, tmp_path):
    with pytest.raises(TypeError, match="windw"):
        score_corpus(scorer, write_jsonl(tmp_path / "a.jsonl", ["one"]), windw=8)


def test_a_run_that_lacks_a_setting_gets_the_value_that_held_before_it():
    """These are facts about stored runs. If a default changes, declare the old one as `former`."""
    former = {"rules": 1, "protocol": "document", "per_token": False, "signals": False, "int8_graph": None}
    former |= {"text_column": "text", "encoding": "utf-8", "quoting": "auto", "split": "file"}
    former |= {"keep_columns": [], "column_names": [], "delimiter": None, "max_bytes": None, "context": None}
    former |= dict.fromkeys(["sample", "seed", "limit", "joined"])
    assert former.items() <= with_absent_settings({}).items()
    assert with_absent_settings({"precision": "int8"})["int8_graph"] == "stock"

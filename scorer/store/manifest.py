"""`_run.json`: what the run is. What has been done is in the parts."""

import base64
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import pyarrow as pa

from ..errors import OutputError
from .ledger import FileFailure, Ledger
from .settings import with_absent_settings

FORMAT_VERSION = 1


def drift_severity(drift: dict[str, Any]) -> tuple[int, float]:
    """Orders drifts from the best to the worst."""
    return drift["failed"], drift["mean_absolute"] or -1


def stopped_at_limit(settings: dict[str, Any], documents: int) -> bool:
    """Whether a run that is not complete has all the rows that its limit allows."""
    limit = settings.get("limit")
    return limit is not None and documents == (1 if settings["joined"] else limit)


@dataclass(frozen=True)
class StoredInput:
    """An input as the run last saw it."""

    format: str
    size: int
    sample: str | None  # a hash of some places in it, by which it is found again; None for a pipe
    location: str  # where it was when last scored: an absolute path, or a URL without credentials
    span: list[float]  # its stretch of [0, 1), which decides the shards that read it
    stamp: str | None = None  # its time stamp or ETag when it was last known to hold the saved rows


@dataclass(frozen=True)
class RunManifest:
    settings: dict[str, Any]
    inputs: dict[str, StoredInput]
    kept: dict[str, pa.DataType]  # the types of the kept columns
    drift: dict[str, Any] | None  # the worst of the samples that were taken before scoring
    # The samples taken while scoring are pooled here, with the `rows` and `text_bytes` that they stand for.
    later_drift: dict[str, Any] | None = None

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            found = json.loads(path.read_bytes())
            if (version := found["format_version"]) != FORMAT_VERSION:
                raise OutputError(f"{path.parent} is a run of format {version}; upgrade fastppl to open it.")
            kept = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(found["kept_schema"])))
            stamps = found.get("stamps", {})
            return cls(
                with_absent_settings(dict(found["settings"])),
                {
                    name: StoredInput(**known, stamp=stamps.get(name))
                    for name, known in found["inputs"].items()
                },
                dict(zip(kept.names, kept.types, strict=True)),
                found["drift"],
                found.get("later_drift"),
            )
        except (ValueError, KeyError, TypeError, AttributeError):
            raise OutputError(f"{path} is damaged, or not fastppl's. Name another folder.") from None

    @property
    def worst_drift(self) -> dict[str, Any] | None:
        """The figures of the samples before scoring or of those while scoring, whichever are worse."""
        drifts = filter(None, (self.drift, self.later_drift and self.later_drift["drift"]))
        return max(drifts, key=drift_severity, default=None)

    def is_complete(self, ledger: Ledger) -> bool:
        return all(ledger.is_finished(name, known.size) for name, known in self.inputs.items())

    def failures(self, ledger: Ledger) -> list[FileFailure]:
        return [
            failure for name, known in self.inputs.items() if (failure := ledger.failure(name, known.size))
        ]

    def to_json(self) -> bytes:
        inputs = {name: dict(vars(known)) for name, known in self.inputs.items()}
        stamps = {name: known.pop("stamp") for name, known in inputs.items()}
        content = {
            "format_version": FORMAT_VERSION,
            "settings": self.settings,
            "drift": self.drift,
            "later_drift": self.later_drift,
            "kept_schema": base64.b64encode(pa.schema(self.kept).serialize()).decode(),
            "inputs": inputs,
            "stamps": stamps,  # They stand apart, so that fastppl 0.1.0 can still read the inputs.
        }
        return json.dumps(content, indent=1).encode() + b"\n"

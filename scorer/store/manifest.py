"""`_run.json`, which says what the run is. What has been done is in the parts."""

import base64
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import pyarrow as pa

from ..drift import Drift, PooledDrift
from ..errors import OutputError
from ..options import JobOptions, ReadingOptions, ScoringOptions, former_settings
from .ledger import FileFailure, Ledger

FORMAT_VERSION = 1


@dataclass(frozen=True)
class StoredInput:
    """An input as the run last saw it."""

    format: str
    size: int
    fingerprint: str | None  # This hash of some places in the file finds it again. A pipe has none.
    location: str  # This is the absolute path, or the URL without credentials, at which it was last scored.
    span: list[float]  # This stretch of [0, 1) decides which shards read it.
    stamp: str | None = None  # This was its time stamp or ETag when it last held the saved rows.


@dataclass(frozen=True)
class RunManifest:
    """A run's settings and inputs, the types of its kept columns, and its drift."""

    settings: dict[str, Any]
    inputs: dict[str, StoredInput]
    kept: dict[str, pa.DataType]
    drift: Drift | None  # This is the worst of the samples that were taken before scoring.
    later_drift: PooledDrift | None = None  # This pools the samples that were taken while scoring.

    @classmethod
    def read(cls, path: Path) -> Self:
        """Reads a manifest, or raises OutputError if it is damaged or of a later format."""
        try:
            stored = json.loads(path.read_bytes())
            version = stored["format_version"]
            if version != FORMAT_VERSION:
                raise OutputError(f"{path.parent} is a run of format {version}; upgrade fastppl to open it.")
            kept = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(stored["kept_schema"])))
            stamps = stored.get("stamps", {})
            later = stored.get("later_drift")
            return cls(
                settings=with_absent_settings(dict(stored["settings"])),
                inputs={
                    name: StoredInput(fingerprint=entry.pop("sample"), stamp=stamps.get(name), **entry)
                    for name, entry in stored["inputs"].items()
                },
                kept=dict(zip(kept.names, kept.types, strict=True)),
                drift=stored["drift"] and Drift(**stored["drift"]),
                later_drift=later
                and PooledDrift(Drift(**later["drift"]), later["rows"], later["text_bytes"]),
            )
        except (ValueError, KeyError, TypeError, AttributeError):
            raise OutputError(f"{path} is damaged, or not fastppl's. Name another folder.") from None

    @property
    def worst_drift(self) -> Drift | None:
        """The drift of the samples before scoring or of those while scoring, whichever is worse."""
        drifts = [self.drift, self.later_drift.drift if self.later_drift else None]
        return max(filter(None, drifts), key=Drift.severity, default=None)

    def is_complete(self, ledger: Ledger) -> bool:
        """Tells whether every input has been scored to its end."""
        return all(ledger.is_finished(name, entry.size) for name, entry in self.inputs.items())

    def failures(self, ledger: Ledger) -> list[FileFailure]:
        """Returns the inputs that could not be read to their end."""
        return list(filter(None, (ledger.failure(name, entry.size) for name, entry in self.inputs.items())))

    def to_json(self) -> bytes:
        """Returns the manifest under the keys of run folder format 1."""
        inputs = {name: dict(vars(entry)) for name, entry in self.inputs.items()}
        stamps = {}
        for name, entry in inputs.items():
            entry["sample"] = entry.pop("fingerprint")
            stamps[name] = entry.pop("stamp")
        content = {
            "format_version": FORMAT_VERSION,
            "settings": self.settings,
            "drift": self.drift,
            "later_drift": self.later_drift,
            "kept_schema": base64.b64encode(pa.schema(self.kept).serialize()).decode(),
            "inputs": inputs,
            "stamps": stamps,  # They stand apart, so that fastppl 0.1.0 can still read the inputs.
        }
        return json.dumps(content, indent=1, default=asdict).encode() + b"\n"


def with_absent_settings(stored: dict[str, Any]) -> dict[str, Any]:
    """Gives each setting that a run lacks the value that held before the setting existed."""
    former_reading = former_settings(ReadingOptions)
    former = former_settings(ScoringOptions) | former_reading | former_settings(JobOptions) | {"joined": None}
    if stored.get("precision") == "int8":  # The stock graph was once the only one.
        former["int8_graph"] = "stock"
    settings = stored | {name: value for name, value in former.items() if name not in stored}
    if settings["joined"]:  # It holds the reading options of the files that a protocol joined.
        settings["joined"] = former_reading | settings["joined"]
        settings["limit"] = settings["joined"]["limit"]  # fastppl 0.1.0 stored the limit there alone.
    return settings


def stopped_at_limit(settings: dict[str, Any], documents: int) -> bool:
    """Tells whether a run that is not complete has all the rows that its limit allows."""
    limit = settings.get("limit")
    return limit is not None and documents == (1 if settings["joined"] else limit)

"""The bundle format: a folder with a manifest, a tokenizer and a graph for each precision."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from .errors import ModelError
from .files import read_json

FORMAT_VERSION = 1
GRAPH_VERSION = 1  # Raise it with any change to what an export writes, so that cached bundles are made anew.
PRECISIONS = ("fp32", "int8")
MANIFEST = "fastppl.json"
TOKENIZER = "tokenizer.json"


@dataclass(frozen=True)
class Manifest:
    source: str
    revision: str | None
    fingerprint: str  # of the checkpoint's config, tokenizer and weights
    tokenizer_fingerprint: str
    precision: str
    graph_version: int
    vocabulary: int
    context: int
    start_token: int | None
    width: int
    mlp_width: int
    heads: int
    matmul_weights: int
    files: dict[str, int]  # sizes, which tell a whole copy from a cut one

    def write(self, folder: Path) -> None:
        content = {"format_version": FORMAT_VERSION} | asdict(self)
        (folder / MANIFEST).write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: Manifest

    @classmethod
    def open(cls, folder: Path) -> "Bundle":
        content = read_json(folder / MANIFEST)
        if (version := content.pop("format_version", None)) != FORMAT_VERSION:
            raise ModelError(
                f"{folder} is a bundle of format {version}, and this fastppl reads format {FORMAT_VERSION}. "
                "Upgrade fastppl."
            )
        try:
            manifest = Manifest(**content)
        except TypeError as error:
            raise ModelError(f"{folder / MANIFEST} is damaged: {error}") from None
        for name, size in manifest.files.items():
            if not (folder / name).is_file() or (folder / name).stat().st_size != size:
                raise ModelError(
                    f"{folder / name} is missing or not of its {size} bytes. "
                    "Copy the bundle again, or delete it and export again."
                )
        return cls(folder, manifest)

    @property
    def tokenizer(self) -> Path:
        return self.folder / TOKENIZER

    @property
    def paths(self) -> list[Path]:
        return [self.folder / name for name in (MANIFEST, *self.manifest.files)]

    def graph(self, precision: str) -> Path:
        """A bundle at a reduced precision holds the fp32 graph too, to measure its drift against."""
        return graph_path(self.folder, precision)


def graph_path(folder: Path, precision: str) -> Path:
    return folder / f"{precision}.onnx"


def is_bundle(folder: Path) -> bool:
    return (folder / MANIFEST).is_file()

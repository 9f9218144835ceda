"""The bundle format: a folder with a manifest, a tokenizer and a graph for each precision."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from .errors import ModelError
from .files import read_json
from .probe import Probe

FORMAT_VERSION = 1
GRAPH_VERSION = 2  # Raise it with any change to what an export writes, so that cached bundles are made anew.
PRECISIONS = {"cpu": ("fp32", "int8"), "cuda": ("fp32", "fp16"), "webgpu": ("fp32", "fp16")}  # by device
MANIFEST = "fastppl.json"
TOKENIZER = "tokenizer.json"
SIGNALS = ".signals.onnx"

# The fused int8 graph has operators of this domain, which `fastppl.kernels` implements.
FUSED_DOMAIN = "fastppl"
FUSED_VERSION = 1
LANES = 32  # Their activations are in panels of this many tokens.
STOP_INPUT = "stop"  # The graph has this further input, a flag that each of those operators watches.


@dataclass(frozen=True)
class Facts:
    """What only the making of a graph tells."""

    route: str  # native, optimum or onnx
    vocabulary: int
    context: int
    checked_window: int | None  # the longest that a traced graph is known to be right for
    long_from: int | None  # Longer windows must not share a batch with the others.
    matmul_weights: int
    # A batch's activations, roughly: for each token, and for each token and key of a window.
    floats_per_token: int
    floats_per_pair: int
    whole_logits: bool  # The graph has logits for all of a batch's tokens at once.
    probe: Probe | None  # for a GPU


@dataclass(frozen=True)
class Manifest(Facts):
    source: str
    revision: str | None
    fingerprint: str  # of the checkpoint's config, tokenizer and weights
    tokenizer_fingerprint: str
    precision: str
    device: str
    graph_version: int
    start_token: int | None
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

    @property
    def has_fused_graph(self) -> bool:
        return self.graph("int8", fused=True).name in self.manifest.files

    def graph(self, precision: str, signals: bool = False, fused: bool = False) -> Path:
        """A bundle at a reduced precision holds the fp32 graph too, to measure its drift against."""
        path = graph_path(self.folder, precision)
        path = fused_path(path) if fused else path
        return path.with_suffix(SIGNALS) if signals else path

    def weights(self, precision: str) -> Path:
        """The file of weights that all the graphs of a precision share."""
        return graph_path(self.folder, precision).with_suffix(".data")


def graph_path(folder: Path, precision: str) -> Path:
    return folder / f"{precision}.onnx"


def fused_path(stock: Path) -> Path:
    return stock.with_suffix(".fused.onnx")


def is_bundle(folder: Path) -> bool:
    return (folder / MANIFEST).is_file()

"""The bundle format: a folder with a manifest, a tokenizer and a graph for each precision."""

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path

from .checksums import CHECKSUMS, first_mismatch, listing, write_checksums
from .errors import ModelError
from .json_file import read_json, refuse_lfs_pointer
from .probe import Probe

FORMAT_VERSION = 2  # Format 1 has no checksums, and was exported under the first rules.
# The rules say how a text becomes scored tokens: the tokenizer, the start token, a context and unknown
# tokens. Raise their version with a change that alters scores. A run keeps the rules that it was begun under.
RULES = 2
FIRST_RULES = 1
GRAPH_VERSION = 2  # Raise it with any change to what an export writes, so that cached bundles are made anew.
PRECISIONS = {"cpu": ("fp32", "int8"), "cuda": ("fp32", "fp16"), "webgpu": ("fp32", "fp16")}  # by device
MANIFEST = "fastppl.json"
TOKENIZER = "tokenizer.json"
SIGNALS_SCHEMA = ".signals.onnx"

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
class BundleManifest(Facts):
    source: str
    revision: str | None
    fingerprint: str  # of the checkpoint's config, tokenizer and weights
    tokenizer_fingerprint: str
    precision: str
    device: str
    graph_version: int
    start_token: int | None
    files: dict[str, int]  # sizes, which tell a whole copy from a cut one
    harness_token: int | None  # lm-eval puts this token before a text, in place of the start token

    def write(self, folder: Path) -> None:
        """Completes the bundle in `folder`."""
        content = {"format_version": FORMAT_VERSION} | asdict(self)
        (folder / MANIFEST).write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")
        write_checksums(folder)


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: BundleManifest
    is_first_format: bool = False

    @classmethod
    def open(cls, folder: Path) -> "Bundle":
        """Refuses a bundle of which any file is missing or damaged."""
        content = read_json(folder / MANIFEST)
        version = content.pop("format_version", None)
        if version not in (1, FORMAT_VERSION):
            raise ModelError(
                f"{folder} is a bundle of format {version}, and this fastppl reads formats up to "
                f"{FORMAT_VERSION}. Upgrade fastppl."
            )
        if version == 1:
            content = {"harness_token": content.get("start_token")} | content
        try:
            manifest = BundleManifest(**content)
        except TypeError as error:
            raise ModelError(f"{folder / MANIFEST} is damaged: {error}") from None
        for name, size in manifest.files.items():
            if not (folder / name).is_file():
                raise _damaged(folder / name, "is missing")
            if (folder / name).stat().st_size != size:
                refuse_lfs_pointer(folder / name)
                raise _damaged(folder / name, f"is not of its {size} bytes")
        if version > 1 and (path := first_mismatch(folder, (MANIFEST, *manifest.files))):
            raise _damaged(path, "does not match its checksum" if path.exists() else "is missing")
        return cls(folder, manifest, is_first_format=version == 1)

    @property
    def key(self) -> str:
        """Names the bundle's very bytes: two machines may round a calibration differently."""
        files = listing(self.folder / name for name in sorted(self.manifest.files))
        return hashlib.sha256(files.encode()).hexdigest()[:32]

    @property
    def tokenizer(self) -> Path:
        return self.folder / TOKENIZER

    @property
    def paths(self) -> list[Path]:
        checksums = () if self.is_first_format else (CHECKSUMS,)
        return [self.folder / name for name in (MANIFEST, *checksums, *self.manifest.files)]

    @property
    def has_fused_graph(self) -> bool:
        return self.graph("int8", fused=True).name in self.manifest.files

    def graph(self, precision: str, signals: bool = False, fused: bool = False) -> Path:
        """A bundle at a reduced precision holds the fp32 graph too, to measure its drift against."""
        path = graph_path(self.folder, precision)
        path = fused_path(path) if fused else path
        return path.with_suffix(SIGNALS_SCHEMA) if signals else path

    def weights(self, precision: str) -> Path:
        """The file of weights that all the graphs of a precision share."""
        return graph_path(self.folder, precision).with_suffix(".data")


def _damaged(path: Path, how: str) -> ModelError:
    return ModelError(f"{path} {how}. Copy the bundle again, or delete it and export again.")


def graph_path(folder: Path, precision: str) -> Path:
    return folder / f"{precision}.onnx"


def fused_path(stock: Path) -> Path:
    return stock.with_suffix(".fused.onnx")


def is_bundle(folder: Path) -> bool:
    return (folder / MANIFEST).is_file()

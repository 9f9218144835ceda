"""The bundle format: a folder with a manifest, a tokenizer and a graph for each precision."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from .cache import Lease, take_lease
from .cache.names import MANIFEST
from .checksums import CHECKSUMS, files_digest, first_mismatch, write_checksums
from .errors import ModelError
from .json_file import read_json, refuse_lfs_pointer
from .probe import Probe

FORMAT_VERSION = 2  # Format 1 has no checksums, and was exported under the first rules.
# The rules say how a text becomes scored tokens: the tokenizer, the start token, a context and unknown
# tokens. Raise their version with a change that alters scores. A run keeps the rules that it was begun under.
RULES = 2
FIRST_RULES = 1
# Raise this with a change to what an export writes, so that cached bundles are made anew. A run at a reduced
# precision records it, and then resumes only with a bundle of the same version.
GRAPH_VERSION = 2
PRECISIONS = {"cpu": ("fp32", "int8"), "cuda": ("fp32", "fp16"), "webgpu": ("fp32", "fp16")}
TOKENIZER = "tokenizer.json"
CHAT_TEMPLATE = "chat.json"
SIGNALS_SUFFIX = ".signals.onnx"

# The fused int8 graph has operators of this domain, which `fastppl.kernels` implements.
FUSED_DOMAIN = "fastppl"
FUSED_VERSION = 1  # It does for that graph what GRAPH_VERSION does for all.
LANES = 32  # Their activations are in panels of this many tokens.
STOP_INPUT = "stop"  # The graph has this further input, a flag that each of those operators watches.


@dataclass(frozen=True)
class GraphInfo:
    """The part of a manifest that is known only once the graph is written."""

    route: str  # It is native, transformers, optimum or onnx.
    vocabulary: int
    context: int
    checked_window: int | None  # A traced graph is known to be right up to this length.
    long_from: int | None  # Longer windows must not share a batch with the others.
    matmul_weights: int
    # A batch's activations take about this many floats for each token, and for each token and key.
    floats_per_token: int
    floats_per_pair: int
    whole_logits: bool  # The graph has logits for all of a batch's tokens at once.
    probe: Probe | None  # A GPU must reproduce this at its start.
    # The user's own graph has this precision, such as int4, although it is stored in the place of fp32's.
    # It takes one window at a time.
    own_precision: str | None


@dataclass(frozen=True)
class BundleManifest(GraphInfo):
    """The content of a bundle's fastppl.json. The fields' names are its keys."""

    source: str
    revision: str | None
    fingerprint: str  # It covers the checkpoint's config, tokenizer and weights.
    tokenizer_fingerprint: str
    precision: str
    device: str
    graph_version: int
    start_token: int | None
    files: dict[str, int]  # Their sizes tell a whole copy from a cut one.
    harness_token: int | None  # lm-eval puts this token before a text, in place of the start token.
    first_tokens: list[int]  # A window in int8 may begin with these: the start token, and a conversation's.

    def write(self, folder: Path) -> None:
        """Writes the manifest and the checksums, which completes the bundle in `folder`."""
        content = {"format_version": FORMAT_VERSION} | asdict(self)
        (folder / MANIFEST).write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")
        write_checksums(folder)


@dataclass(frozen=True)
class Bundle:
    """An exported model on disk. One in the cache is not removed while this object or a copy lives."""

    folder: Path
    manifest: BundleManifest
    is_first_format: bool = False
    lease: Lease | None = field(default=None, compare=False, repr=False)

    @classmethod
    def open(cls, folder: Path) -> "Bundle":
        """Returns the bundle in `folder`. Raises ModelError if any of its files is missing or damaged."""
        lease = take_lease(folder)
        content = read_json(folder / MANIFEST)
        version = content.pop("format_version", None)
        if version not in (1, FORMAT_VERSION):
            raise ModelError(
                f"{folder} is a bundle of format {version}, and this fastppl reads formats up to "
                f"{FORMAT_VERSION}. Upgrade fastppl."
            )
        content.setdefault("own_precision", None)
        content.setdefault("first_tokens", [content.get("start_token")])
        if version == 1:
            content.setdefault("harness_token", content.get("start_token"))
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
        changed = first_mismatch(folder, (MANIFEST, *manifest.files)) if version > 1 else None
        if changed:
            raise _damaged(changed, "does not match its checksum" if changed.exists() else "is missing")
        return cls(folder, manifest, is_first_format=version == 1, lease=lease)

    @property
    def key(self) -> str:
        """A name for the bundle's very bytes. Two machines may round a calibration differently."""
        return files_digest(self.folder / name for name in sorted(self.manifest.files))[:32]

    @property
    def tokenizer(self) -> Path:
        """The bundle's tokenizer.json."""
        return self.folder / TOKENIZER

    @property
    def chat_template_file(self) -> Path | None:
        """The bundle's chat.json, which one of an earlier fastppl lacks."""
        return self.folder / CHAT_TEMPLATE if CHAT_TEMPLATE in self.manifest.files else None

    @property
    def paths(self) -> list[Path]:
        """All of the bundle's files."""
        checksums = () if self.is_first_format else (CHECKSUMS,)
        return [self.folder / name for name in (MANIFEST, *checksums, *self.manifest.files)]

    @property
    def has_fused_graph(self) -> bool:
        """Whether the bundle has the int8 graph in fastppl's own operators."""
        return self.graph("int8", fused=True).name in self.manifest.files

    def graph(self, precision: str, signals: bool = False, fused: bool = False) -> Path:
        """Returns a graph's file. Every bundle has the fp32 graph, to measure drift against."""
        path = graph_path(self.folder, precision, fused)
        return path.with_suffix(SIGNALS_SUFFIX) if signals else path

    def weights(self, precision: str) -> Path:
        """Returns the file of weights that all the graphs of a precision share."""
        return weights_path(self.folder, precision)


def graph_path(folder: Path, precision: str, fused: bool = False) -> Path:
    """Returns where the bundle in `folder` keeps a graph."""
    return folder / (f"{precision}.fused.onnx" if fused else f"{precision}.onnx")


def weights_path(folder: Path, precision: str) -> Path:
    """Returns where the bundle in `folder` keeps the weights of a precision."""
    return folder / f"{precision}.data"


def is_bundle(folder: Path) -> bool:
    """Tells whether `folder` has a bundle's manifest."""
    return (folder / MANIFEST).is_file()


def _damaged(path: Path, how: str) -> ModelError:
    return ModelError(f"{path} {how}. Copy the bundle again, or delete it and export again.")

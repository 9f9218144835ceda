"""What a file's name says about its content."""

from pathlib import PurePosixPath

_COMPRESSIONS = (".gz", ".gzip", ".zst", ".zstd", ".bz2", ".xz")
_CODE = """.py .pyi .c .h .cc .cpp .cxx .hpp .cu .cs .java .kt .scala .go .rs .swift .m .js .jsx .mjs
.ts .tsx .rb .php .pl .lua .r .jl .hs .ml .ex .erl .clj .dart .zig .f90 .sh .bash .ps1 .sql .html .css .tex"""
_SUFFIXES = {
    "jsonl": ".jsonl .ndjson",
    "json": ".json",
    "parquet": ".parquet .pq",
    "arrow": ".arrow .arrows .feather .ipc",
    "csv": ".csv",
    "tsv": ".tsv .tab",
    "wet": ".wet",
    "text": f".txt .text .raw .md .rst {_CODE}",
}
_FORMATS = {suffix: format for format, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}
_CODE_SUFFIXES = frozenset(_CODE.split())


def is_compressed(name: str) -> bool:
    return name.lower().endswith(_COMPRESSIONS)


def format_of(name: str) -> str | None:
    return _FORMATS.get(_suffix(name))


def is_code(name: str) -> bool:
    return _suffix(name) in _CODE_SUFFIXES


def is_tar(name: str) -> bool:
    return _suffix(name) in (".tar", ".tgz", ".tbz2", ".txz", ".tzst")


def without_compression(name: str) -> str:
    return name.rpartition(".")[0] if is_compressed(name) else name


def _suffix(name: str) -> str:
    return PurePosixPath(without_compression(name)).suffix.lower()

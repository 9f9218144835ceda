"""onnxruntime-gpu's own CUDA provider places each graph's nodes, by its own table of kernels.

The libraries under it accept every call and compute nothing, so this needs no GPU and checks no value.
The kernels' own checks of their inputs and attributes do run.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import onnxruntime
import pytest

from configs import CONFIGS
from fastppl.exporter import export
from helpers import fastppl, make_checkpoint

pytestmark = pytest.mark.cuda

LIGHT = {"Concat", "Gather", "Squeeze", "Greater", "Where", "Cos", "Sin"}  # Sizes and rotary angles.

ALLOCATE = "(void **at, size_t size) { return posix_memalign(at, 256, size + 1); }"
COPY = "(void *to, void *from, size_t size) { memmove(to, from, size); return 0; }"
# Of an A100, by their offsets in CUDA 13's cudaDeviceProp.
SIZES = {
    296: 49152,
    308: 32,
    320: 1024,
    336: 2**31 - 1,
    340: 65535,
    360: 8,
    384: 108,
    604: 2048,
    624: 167936,
    672: 166912,
}
FILL = "".join(f"card[{offset // 4}] = {value};" for offset, value in SIZES.items())
BODIES = {
    "cudaGetDeviceProperties": f"(int *card) {{ memset(card, 0, 700); {FILL} return 0; }}",
    "cudaGetDeviceCount": "(int *count) { *count = 1; return 0; }",
    "cudaGetDevice": "(int *device) { *device = 0; return 0; }",
    "cudaMemGetInfo": "(size_t *free, size_t *all) { *free = *all = 1ul << 34; return 0; }",
    **dict.fromkeys(("cudaMalloc", "cudaMallocHost", "cudaHostAlloc"), ALLOCATE),
    **dict.fromkeys(("cudaMemcpy", "cudaMemcpyAsync"), COPY),
}

PLACE_AND_RUN = """
import json, sys, numpy as np
from fastppl.engine.backends import providers
batch = {"input_ids": np.ones((2, 101), "i8"), "positions": np.arange(150), "targets": np.ones(150, "i8")}
sessions = {path: providers.start_session("cuda", 0, path) for path in sys.argv[1:]}
assert all(session.run(None, batch)[0].shape == (150,) for session in sessions.values())
print(json.dumps({path: sorted(providers.operators_on_cpu(session)) for path, session in sessions.items()}))
"""


@pytest.fixture(scope="module")
def hollow(tmp_path_factory):
    """The environment of a process that finds the stand-in libraries."""
    folder = tmp_path_factory.mktemp("hollow")
    provider = Path(onnxruntime.__file__).parent / "capi" / "libonnxruntime_providers_cuda.so"
    symbols = subprocess.check_output(["nm", "-D", "--undefined-only", provider], text=True).split()
    names = {symbol.partition("@")[0] for symbol in symbols if symbol.startswith(("cu", "__cu"))}
    source = "".join(f"long {name}{BODIES.get(name, '() { return 0; }')}\n" for name in names)
    (folder / "all.c").write_text(f"#include <stdlib.h>\n#include <string.h>\n{source}")
    needed = subprocess.check_output(["objdump", "-p", provider], text=True).split()
    for library in {word.rstrip(":") for word in needed if word.startswith("libcu")}:
        (folder / "versions").write_text(f"{library} {{ global: *; }};")
        link = f"-Wl,-soname,{library},--version-script,versions"
        subprocess.run(["cc", "-shared", "-fPIC", link, "-o", library, "all.c"], cwd=folder, check=True)
    return os.environ | {"LD_LIBRARY_PATH": str(folder)}


def test_the_kernels_accept_each_graph_and_only_light_nodes_stay_on_the_cpu(hollow, tmp_path):
    graphs = []
    for name in CONFIGS:
        bundle = export(
            make_checkpoint(tmp_path / name, name), tmp_path / name / "b", device="cuda", precision="fp16"
        )
        graphs += [bundle.graph("fp32"), bundle.graph("fp16")]
    placed = json.loads(subprocess.check_output([sys.executable, "-c", PLACE_AND_RUN, *graphs], env=hollow))
    assert {path: set(kinds) - LIGHT for path, kinds in placed.items()} == {
        str(graph): set() for graph in graphs
    }


def test_without_a_driver_cuda_is_an_error_and_auto_says_that_it_took_the_cpu(model):
    asked, auto = (
        fastppl("score", model, "--text", "a", "--json", "--device", name) for name in ("cuda", "auto")
    )
    assert (asked.returncode, asked.stdout, "cuda cannot start" in asked.stderr) == (1, "", True)
    assert json.loads(auto.stdout)["settings"]["device"] == "cpu"
    assert "auto chose cpu" in auto.stderr

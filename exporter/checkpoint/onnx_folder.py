"""The files of a model that optimum or onnxruntime-genai has exported to ONNX."""

import glob
from pathlib import Path

from ..errors import ModelError
from ..json_file import Json, read_json, refuse_lfs_pointer
from .config import Config

GENAI_CONFIG = "genai_config.json"

_USUAL_GRAPHS = "model.onnx", "decoder_model.onnx", "decoder_model_merged.onnx", "onnx/model.onnx"


def find_graph(folder: Path) -> Path | None:
    """Returns the folder's graph, if it has one. Raises ModelError if it is unclear which is meant."""
    if (folder / GENAI_CONFIG).is_file():
        decoder = _genai_model(folder / GENAI_CONFIG).section("decoder")
        name = decoder.get("filename", "model.onnx")
        if not (folder / name).is_file():
            raise ModelError(f"{folder} has no {name}, which its {GENAI_CONFIG} names.")
        return folder / name
    usual = [folder / name for name in _USUAL_GRAPHS if (folder / name).is_file()]
    graphs = usual[:1] or sorted([*folder.glob("*.onnx"), *folder.glob("onnx/*.onnx")])
    if len(graphs) > 1:
        raise ModelError(f"{folder} holds several graphs. Name one of them: {', '.join(map(str, graphs))}.")
    return graphs[0] if graphs else None


def graph_files(graph: Path) -> list[Path]:
    """Returns the graph, and the files that hold its weights, such as model.onnx_data or model.onnx.data."""
    files = [graph, *sorted(graph.parent.glob(f"{glob.escape(graph.name)}[._]data*"))]
    for path in files:
        refuse_lfs_pointer(path)
    return files


def config_from_genai(path: Path) -> Json:
    """Returns what genai_config.json says of a model, under the names that config.json has for it."""
    model = _genai_model(path)
    decoder = model.section("decoder")
    token_ids = read_json(path).get("model") or {}
    return {
        "model_type": model.get("type", ""),
        "bos_token_id": token_ids.get("bos_token_id"),
        "eos_token_id": token_ids.get("eos_token_id"),
        "max_position_embeddings": model.positive("context_length", 0),
        "hidden_size": decoder.get("hidden_size", 0),
        "num_attention_heads": decoder.get("num_attention_heads", 0),
        "head_dim": decoder.get("head_size", 0),
    }


def _genai_model(path: Path) -> Config:
    return Config(read_json(path), file=GENAI_CONFIG).section("model")

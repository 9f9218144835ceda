"""Shows where fastppl's time goes, by onnxruntime operator, on one thread."""

import json
import tempfile
from collections import Counter
from pathlib import Path

import click
import numpy as np
from harness import read_texts


@click.command(help=__doc__)
@click.argument("model")
@click.argument("corpus", type=Path)
@click.option("--documents", default=20, show_default=True, help="The number of documents to score.")
@click.option("--precision", default="fp32", show_default=True, help="The precision to score at.")
def main(model: str, corpus: Path, documents: int, precision: str) -> None:
    import onnxruntime as ort

    from fastppl import Scorer
    from fastppl.engine.batches import assemble_batch
    from fastppl.exporter.runtime import session_options
    from fastppl.exporter.tokenizer.codec import Tokenizer
    from fastppl.kernels.bridge.session import KernelSession, runnable_target

    scorer = Scorer(model, precision=precision)
    ids = list(map(Tokenizer(scorer.bundle.tokenizer).encode, read_texts(corpus, documents)))
    windows = scorer.windowing.cut(np.array([len(document) for document in ids]))
    with tempfile.TemporaryDirectory() as folder:
        bundle = scorer.bundle
        prefix = Path(folder) / "profile"
        if scorer.int8_graph == "fused":
            graph = bundle.graph(precision, fused=True)
            session = KernelSession(graph, bundle.weights(precision), runnable_target(), 1, prefix)
        else:
            options = session_options(threads=1)
            options.enable_profiling = True
            options.profile_file_prefix = str(prefix)
            session = ort.InferenceSession(bundle.graph(precision), options)
        for chosen in scorer.group_windows(windows.end - windows.start):
            batch = assemble_batch(np.concatenate(ids), windows, chosen)
            session.run(["log_probs"], vars(batch))
        del session  # onnxruntime writes the profile when the session ends.
        events = json.loads(next(Path(folder).iterdir()).read_bytes())

    spent: Counter[str] = Counter()
    for event in events:
        # A loop's time is that of the operators in it, which are listed themselves.
        if event["cat"] == "Node" and event["args"]["op_name"] != "Loop":
            spent[event["args"]["op_name"]] += event["dur"]
    tokens = sum(map(len, ids))
    for name, microseconds in spent.most_common(14):
        print(f"{name:<24}{microseconds / spent.total():>6.1%}{microseconds / tokens:>8.1f} µs per token")
    print(f"{'all':<30}{spent.total() / tokens:>8.1f} µs per token")


if __name__ == "__main__":
    main()

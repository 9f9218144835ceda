"""Where fastppl's time goes, by onnxruntime operator, on one thread."""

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
@click.option("--documents", default=20, show_default=True)
@click.option("--precision", default="fp32", show_default=True)
def main(model: str, corpus: Path, documents: int, precision: str) -> None:
    import onnxruntime as ort

    from fastppl import Scorer
    from fastppl.engine.batches import assemble, group
    from fastppl.exporter import Tokenizer, session_options

    scorer = Scorer(model, precision=precision)
    ids = list(map(Tokenizer(scorer.bundle.tokenizer).encode, read_texts(corpus, documents)))
    windows = scorer.windowing.cut(np.array([len(each) for each in ids]))
    with tempfile.TemporaryDirectory() as folder:
        options = session_options(threads=1)
        options.enable_profiling, options.profile_file_prefix = True, f"{folder}/profile"
        session = ort.InferenceSession(scorer.bundle.graph(precision), options)
        for chosen in group(windows.end - windows.start, scorer.device.batch_tokens(scorer.bundle.manifest)):
            session.run(
                None, vars(assemble(np.concatenate(ids), windows, chosen, scorer.windowing.start_token))
            )
        events = json.loads(Path(session.end_profiling()).read_bytes())

    spent: Counter[str] = Counter()
    for event in events:
        # A loop's time is that of the operators in it, which are listed themselves.
        if event["cat"] == "Node" and event["args"]["op_name"] != "Loop":
            spent[event["args"]["op_name"]] += event["dur"]
    tokens = sum(map(len, ids))
    for name, microseconds in spent.most_common(14):
        print(f"{name:<24}{microseconds / spent.total():>6.1%}{microseconds / tokens:>8.1f} µs per token")


if __name__ == "__main__":
    main()

"""The `document` protocol on transformers, token by token and with none of fastppl's code."""

import torch


def log_probs(model, ids):
    with torch.inference_mode():
        ids = torch.tensor(list(ids))
        return (
            model(ids[None, :-1]).logits[0].log_softmax(-1).gather(1, ids[1:, None])[:, 0].double().tolist()
        )


def document_log_probs(model, x, window, stride, start_token):
    scored = {}
    for k in range(0, len(x), stride):
        targets = range(k, min(k + window, len(x)))
        if start_token is None:
            targets = range(max(k, 1), targets.stop)
        first = x[targets.start - 1] if start_token is None else start_token
        for place, value in zip(
            targets, log_probs(model, [first, *x[targets.start : targets.stop]]), strict=True
        ):
            scored.setdefault(place, value)
        if targets.stop == len(x):
            break
    return list(scored.values())

import numpy as np
import pytest

from fastppl import Scorer
from fastppl.engine.batches import assemble_batch, group_by_length
from fastppl.engine.windows import Windowing

START = 9999


def contexts(lengths, windowing):
    """Each scored target with the input that precedes it. A token's id is its place in the pool."""
    windows, found = windowing.cut(np.array(lengths)), []
    for chosen in group_by_length(windows.end - windows.start, 20):
        batch = assemble_batch(np.arange(sum(lengths), dtype=np.int32), windows, chosen)
        rows, columns = np.divmod(batch.positions, batch.input_ids.shape[1])
        found += [
            (t, batch.input_ids[r, : c + 1].tolist())
            for t, r, c in zip(batch.targets, rows, columns, strict=True)
        ]
    return sorted(found)


@pytest.mark.parametrize("stride", range(1, 9))
@pytest.mark.parametrize("start_token", [START, None])
def test_each_token_is_a_target_once_in_the_first_window_that_holds_it(stride, start_token):
    lengths, expected, offset = list(range(25)), [], 0
    for length in lengths:
        for place in range(start_token is None, length):
            begin = next(start for start in range(0, length, stride) if place < start + 8)
            seen = [START, *range(offset + begin, offset + place)]
            if start_token is None:
                seen = list(range(offset + max(begin - 1, 0), offset + place))
            expected.append((offset + place, seen))
        offset += length
    assert contexts(lengths, Windowing(8, stride, start_token)) == expected


def test_a_window_of_one_works():
    assert contexts([3], Windowing(1, 1, None)) == [(1, [0]), (2, [1])]
    assert contexts([2], Windowing(1, 1, START)) == [(0, [START]), (1, [START])]


@pytest.mark.parametrize("options", [{"window": 8, "stride": 0}, {"window": 8, "stride": 9}, {"window": 0}])
def test_a_wrong_stride_is_refused_before_the_model_is_looked_for(options):
    with pytest.raises(ValueError, match=r"--(stride|window)"):
        Scorer("/no/such/model", **options)


@pytest.mark.parametrize(
    "options", [{"window": 161}, {"stride": 161}, {"start_token": 1100}, {"start_token": -1}]
)
def test_what_the_model_cannot_do_is_refused(model, options):
    with pytest.raises(ValueError, match=next(iter(options)).replace("_", "-")):
        Scorer(model, **options)


def test_batches_hold_each_window_once_with_little_padding():
    lengths = np.random.default_rng(0).lognormal(3.5, 1, 2000).astype(int) + 1
    groups = group_by_length(lengths, 512)
    assert sorted(np.concatenate(groups)) == list(range(2000))
    padded = [len(group) * lengths[group].max() for group in groups]
    assert all(size <= 512 or len(group) == 1 for size, group in zip(padded, groups, strict=True))
    assert sum(padded) < 1.02 * lengths.sum()

import json
import math
from fractions import Fraction
from functools import reduce
from operator import add

import numpy as np
import pyarrow as pa
import pytest

from fastppl import Totals


def totals_of(nll, tokens, **sizes):
    columns = {"bytes": tokens, "chars": tokens, "words": tokens} | sizes
    return Totals.from_table(pa.table({"status": ["ok"] * len(nll), "nll": nll, "tokens": tokens, **columns}))


def test_the_textbook_example():
    totals = Totals.from_log_probs(np.log([0.4, 0.25, 0.5]))
    assert totals.cross_entropy == pytest.approx(0.9986, abs=5e-5)
    assert totals.perplexity == pytest.approx(2.7144, abs=5e-5)
    assert 2**totals.bits_per_token == pytest.approx(totals.perplexity)
    assert (totals.tokens, totals.bytes, totals.bits_per_byte) == (3, None, None)


def test_each_metric_divides_by_its_own_unit():
    totals = totals_of([12.0], [4], bytes=[20], chars=[15], words=[3])
    assert (totals.cross_entropy, totals.word_perplexity) == (3, math.exp(4))
    assert totals.bits_per_byte == pytest.approx(12 / 20 / math.log(2))
    assert totals.bits_per_char == pytest.approx(12 / 15 / math.log(2))


def test_a_billion_terms_agree_in_any_order_and_split():
    random = np.random.default_rng(0)
    terms = -random.exponential(3, 10**6).astype(np.float32)
    exact = -1000 * math.fsum(terms.tolist())
    whole = reduce(add, [Totals.from_log_probs(terms)] * 1000)
    pieces = []
    for _ in range(10):
        cuts = np.sort(random.integers(0, len(terms), 200))
        pieces += [Totals.from_log_probs(part) for part in np.split(random.permutation(terms), cuts)] * 100
    random.shuffle(pieces)
    shards = [reduce(add, pieces[start::7]) for start in range(7)]
    for totals in (whole, reduce(add, shards)):
        assert totals.tokens == 10**9
        assert totals.nll == pytest.approx(exact, rel=1e-14)


def test_small_terms_are_not_lost_beside_a_large_total():
    totals = reduce(add, [Totals.from_log_probs([-1e-7])] * 30_000, Totals.from_log_probs([-3e9]))
    assert totals.nll == float(Fraction(3e9) + 30_000 * Fraction(1e-7)) > 3e9


def test_documents_are_pooled_and_not_averaged():
    together = totals_of([20.0, 1000.0], [2, 1000])
    assert together.cross_entropy == 1020 / 1002
    assert totals_of([20.0], [2]) + totals_of([1000.0], [1000]) == together
    assert sum([totals_of([20.0], [2]), totals_of([1000.0], [1000])]) == together


def test_a_word_perplexity_too_large_for_a_float_is_null():
    totals = totals_of([800.0] * 20, [300] * 20, words=[1] * 20)
    assert totals.word_perplexity is None
    assert totals.perplexity == pytest.approx(math.exp(8 / 3))
    json.dumps(totals.to_dict(), allow_nan=False)


def test_nothing_scored_gives_nulls():
    for totals in (Totals(), Totals.from_log_probs([])):
        assert (totals.tokens, totals.cross_entropy, totals.bits_per_byte) == (0, None, None)


def test_figures_per_byte_pool_the_documents_whose_size_is_known():
    nll, tokens = list(np.arange(10.0, 22)), [3] * 12
    known = totals_of(nll, tokens)
    sizes = dict.fromkeys(("bytes", "chars", "words"), (None, *tokens))
    for totals in (known + Totals.from_log_probs([-500.0]), totals_of([500.0, *nll], [1, *tokens], **sizes)):
        assert (totals.without_bytes, totals.bytes, totals.cross_entropy) == (1, 36, 686 / 37)
        assert totals.bits_per_byte == pytest.approx(186 / 36 / math.log(2))
        assert totals.word_perplexity == pytest.approx(math.exp(186 / 36))
        assert totals.interval["bits_per_byte"] == known.interval["bits_per_byte"] is not None
        assert Totals.from_state(totals.state()) == totals


def test_a_state_from_before_documents_without_bytes_were_counted_gives_the_same_totals():
    for totals in (totals_of([1.0, 2.0], [1, 3]), Totals.from_log_probs([-1.0])):
        state = {key: value for key, value in totals.state().items() if "sized" not in key}
        if state.pop("without_bytes"):
            state["sizes"] = {"tokens": state["sizes"]["tokens"]}
        assert Totals.from_state(state) == totals


@pytest.mark.parametrize("values", [[0.4, 0.25], [-1, math.nan], [-math.inf]])
def test_what_are_not_log_probabilities_is_refused(values):
    with pytest.raises(ValueError, match="at most 0"):
        Totals.from_log_probs(values)


def test_the_state_survives_json():
    totals = totals_of([0.1, 7.0], [2, 9]) + totals_of([1e9], [5])
    assert Totals.from_state(json.loads(json.dumps(totals.state()))) == totals


def test_the_interval_of_equal_lengths_is_students():
    low, high = totals_of(np.arange(10.0, 20), [1] * 10).interval["cross_entropy"]
    assert (low, high) == pytest.approx((12.3341, 16.6659), abs=1e-3)
    assert totals_of(np.arange(10.0, 19), [1] * 9).interval["cross_entropy"] is None


def test_the_interval_covers_95_percent_with_skewed_lengths():
    random = np.random.default_rng(0)
    covered = []
    for _ in range(1500):
        tokens = np.ceil(random.lognormal(5.6, 1.0, 200)).astype(int)
        interval = totals_of(tokens * random.normal(3.3, 0.4, 200), tokens).interval["cross_entropy"]
        if interval:
            covered.append(interval[0] < 3.3 < interval[1])
    assert len(covered) > 1400
    assert 0.93 < np.mean(covered) < 0.97


def whole_text(tokens, nll):
    sums = {"status": ["ok"], "nll": [sum(nll)], "tokens": [sum(tokens)]}
    sizes = {unit: [4 * sum(tokens)] for unit in ("bytes", "chars", "words")}
    return pa.table(sums | sizes | {"window_tokens": [tokens], "window_nll": [nll]})


# The quantiles are scipy.stats.t.ppf(0.975, blocks - 1).
@pytest.mark.parametrize(("blocks", "student"), [(2, 12.706205), (5, 2.776445), (12, 2.200985)])
def test_the_interval_of_a_whole_text_is_students_over_blocks_of_neighbouring_windows(blocks, student):
    means = np.random.default_rng(0).normal(3, 0.3, (blocks, 8 * blocks))
    totals = Totals.from_table(whole_text([512] * means.size, 512 * means.ravel()))
    low, high = totals.interval["cross_entropy"]
    assert (low + high) / 2 == pytest.approx(means.mean())
    assert (high - low) / 2 == pytest.approx(student * means.mean(1).std(ddof=1) / blocks**0.5, rel=1e-3)
    assert (totals.windows, totals.to_dict()["interval_over"]) == (means.size, "windows")
    assert totals.interval["bits_per_byte"] is None  # No window's bytes are known.
    assert Totals.from_state(json.loads(json.dumps(totals.state()))) == Totals() + totals == totals


@pytest.mark.parametrize(
    ("tokens", "has_interval"), [([128] * 128, True), ([127] + [128] * 127, False), ([30_000, 900], False)]
)
def test_an_interval_over_windows_takes_enough_text_in_several_windows(tokens, has_interval):
    totals = Totals.from_table(whole_text(tokens, np.multiply(tokens, 3.0)))
    assert bool(totals.interval["cross_entropy"]) == has_interval


def test_the_interval_over_windows_covers_95_percent_though_articles_span_many():
    random = np.random.default_rng(0)
    covered = []
    for _ in range(400):
        articles = np.repeat(random.normal(3.3, 0.2, 100), random.integers(20, 60, 100))[:2000]
        nll = 100 * random.normal(articles, 0.3)
        low, high = Totals.from_table(whole_text([100] * 2000, nll)).interval["cross_entropy"]
        covered.append(low < 3.3 < high)
    assert 0.92 < np.mean(covered) < 0.98


def test_a_state_from_before_windows_were_counted_is_over_documents():
    totals = totals_of([1.0, 2.0], [1, 3])
    state = totals.state()
    del state["windows"]
    assert Totals.from_state(state) == totals
    assert totals.interval_over == "documents"

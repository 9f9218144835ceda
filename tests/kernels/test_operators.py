"""Each fused operator against plain numpy, at awkward sizes, for every target that this CPU can run."""

import hashlib
import math
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from fastppl.kernels.bridge.c_api import OrtError
from fastppl.kernels.bridge.session import KernelSession, runnable_target
from fastppl.kernels.operators import OPERATORS
from fastppl.kernels.targets import host_targets

pytestmark = pytest.mark.skipif(not runnable_target(), reason="This machine cannot run the kernels.")

LANES = 32
ACTIVATIONS = {
    "relu": lambda x: np.maximum(x, 0),
    "silu": lambda x: x * (1 + np.tanh(x / 2)) / 2,
    "gelu": lambda x: x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2,
    "gelu_tanh": lambda x: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
}
TARGETS = [
    pytest.param(target, id=target.name, marks=[] if target == runnable_target() else pytest.mark.targets)
    for target in host_targets()
]


@pytest.fixture(params=TARGETS)
def target(request, quick_sessions):
    return request.param


class Tokens:
    """Marks [tokens, channels] as an input of each run. Other arrays are constants of the graph."""

    def __init__(self, array):
        array = array if array.dtype == np.int32 else array.astype(np.float32)
        self.panels = array.reshape(-1, LANES, array.shape[1]).swapaxes(1, 2)


def run(target, kind, *operands, threads=1, stop=None, **attributes):
    """Returns each output of one node as [tokens, channels], leaving out the kernel's scratch memory."""
    names = [f"in{index}" for index in range(len(operands))]
    given = dict(zip(names, operands, strict=True))
    feed = {name: operand.panels for name, operand in given.items() if isinstance(operand, Tokens)}
    types = {f"out{index}": dtype for index, dtype in enumerate(OPERATORS[kind].outputs)}
    wanted = list(types)[: max(len(types) - 1, 1)]

    def declared(name, dtype):
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), None)

    graph = helper.make_graph(
        [helper.make_node(kind, ["stop", *names], list(types), domain="fastppl", **attributes)],
        "test",
        [declared("stop", np.int32), *(declared(name, array.dtype) for name, array in feed.items())],
        [declared(name, types[name]) for name in wanted],
        [numpy_helper.from_array(array, name) for name, array in given.items() if name not in feed],
    )
    opsets = [helper.make_opsetid("", 23), helper.make_opsetid("fastppl", 1)]
    with tempfile.TemporaryDirectory() as name:
        path, weights = Path(name) / "test.onnx", Path(name) / "test.data"
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=11), path)
        weights.write_bytes(b"\0")
        outputs = KernelSession(path, weights, target, threads).run(wanted, feed, stop)
    return [output.swapaxes(1, 2).reshape(-1, output.shape[1]) for output in outputs]


def normal(random, *shape):
    return random.standard_normal(shape).astype(np.float32)


def sigmoid(x):
    return (1 + np.tanh(x / 2)) / 2


def normalized(x, kind, gain, bias, epsilon):
    x = x.astype(np.float64)
    if kind == "layer":
        x = x - x.mean(axis=-1, keepdims=True)
    if kind != "none":
        x = x / np.sqrt((x**2).mean(axis=-1, keepdims=True) + epsilon)
    return x * gain + bias


def hadamard(x, size):
    signs = (-1.0) ** np.bitwise_count(np.arange(size)[:, None] & np.arange(size))
    return (x.reshape(-1, size) @ signs / math.sqrt(size)).reshape(x.shape)


def assert_quantizes(target, words, steps, expected, group):
    """Each group's step is a 127th of its largest magnitude, and each code is the nearest."""
    codes = np.ascontiguousarray(words).view(np.uint8)[:, : expected.shape[1]]
    codes = (codes - np.uint8(target.zero_point)).view(np.int8)
    starts = range(0, expected.shape[1], group)
    largest = np.maximum.reduceat(np.abs(expected), starts, axis=1)
    np.testing.assert_allclose(steps * 127, largest, rtol=2e-5, atol=2e-6)
    step = np.repeat(steps, np.diff([*starts, expected.shape[1]]), axis=1)
    assert (np.abs(codes * step - expected) <= 0.505 * step + 2e-6).all()


def random_codes(random, target, tokens, channels, group):
    """Returns the operands codes and steps, and the activations that they stand for."""
    codes = random.integers(-127, 128, (tokens, channels))
    codes[0], codes[1] = 127, -127
    steps = random.uniform(0.005, 0.02, (tokens, -(-channels // group))).astype(np.float32)
    padded = np.pad(codes + target.zero_point, [(0, 0), (0, -channels % 4)]).astype(np.uint8)
    x = codes * steps.astype(np.float64)[:, np.arange(channels) // group]
    return [Tokens(padded.view(np.int32)), Tokens(steps)], x


def random_linear(random, inputs, outputs):
    """Returns the operands weight, scale and bias, and their function. No pair of weights exceeds 127."""
    weight = random.integers(-63, 64, (inputs, outputs)).astype(np.int8)
    weight[:, 0] = 63 + np.arange(inputs) % 2
    scale = (random.uniform(0.02, 0.08, outputs) / math.sqrt(inputs)).astype(np.float32)
    scale[0] /= math.sqrt(inputs)
    bias = normal(random, outputs)
    return [weight, scale, bias], lambda x: x @ weight * scale + bias


@pytest.mark.parametrize("kind", ["none", "rms", "layer"])
@pytest.mark.parametrize(("size", "groups"), [(1, 1), (7, 5), (130, 1)])
def test_normalize(target, kind, size, groups):
    random = np.random.default_rng(size)
    x, gain, bias = normal(random, 96, size * groups) + 30, normal(random, size), normal(random, size)
    (y,) = run(target, "Normalize", Tokens(x), gain, bias, channels=x.shape[1], norm=kind, epsilon=0.01)
    expected = normalized(x.reshape(96, groups, size), kind, gain, bias, 0.01).reshape(x.shape)
    np.testing.assert_allclose(y, expected, atol=1e-4)


@pytest.mark.parametrize(("channels", "mix"), [(1, 1), (6, 2), (67, 1), (48, 16), (160, 32), (192, 64)])
def test_quantize(target, channels, mix):
    random = np.random.default_rng(channels)
    x, gain = normal(random, 64, channels), normal(random, channels)
    x[3] = 0
    bias = np.zeros_like(gain)
    codes, steps = run(target, "Quantize", Tokens(x), gain, bias, norm="rms", epsilon=1e-5, mix=mix)
    assert_quantizes(target, codes, steps, hadamard(normalized(x, "rms", gain, bias, 1e-5), mix), channels)


@pytest.mark.parametrize(("inputs", "outputs"), [(1, 1), (50, 50), (9, 17)])
def test_rotate(target, inputs, outputs):
    random = np.random.default_rng(inputs)
    x, matrix = normal(random, 64, inputs), normal(random, inputs, outputs)
    np.testing.assert_allclose(run(target, "Rotate", Tokens(x), matrix)[0], x @ matrix, atol=2e-5)


@pytest.mark.parametrize(
    ("panels", "inputs", "group", "outputs"),
    [(1, 1, 1, 1), (3, 37, 37, 523), (19, 70, 16, 9), (18, 1030, 512, 70), (17, 3500, 512, 5)],
)
@pytest.mark.parametrize("threads", [1, 3])
def test_linear(target, panels, inputs, group, outputs, threads):
    random = np.random.default_rng(inputs)
    operands, x = random_codes(random, target, panels * LANES, inputs, group)
    weights, linear = random_linear(random, inputs, outputs)
    residual = normal(random, len(x), outputs)
    (y,) = run(target, "Linear", *operands, *weights, input_group=group, threads=threads)
    np.testing.assert_allclose(y, linear(x), atol=2e-5)
    (total,) = run(target, "Linear", *operands, *weights, Tokens(residual), input_group=group)
    np.testing.assert_array_equal(total, y + residual)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("gated", [False, True])
@pytest.mark.parametrize(("inputs", "outputs", "group", "mix"), [(5, 3, 512, 1), (1026, 164, 64, 4)])
def test_activated_linear(target, activation, gated, inputs, outputs, group, mix):
    random = np.random.default_rng(outputs)
    operands, x = random_codes(random, target, 5 * LANES, inputs, inputs)
    weights, first = random_linear(random, inputs, outputs)
    weights[2][1] = -200  # The exponential must not overflow.
    expected = ACTIVATIONS[activation](first(x))
    if gated:
        more_weights, up = random_linear(random, inputs, outputs)
        weights, expected = weights + more_weights, expected * up(x)
    settings = {"input_group": inputs, "output_group": group, "mix": mix, "activation": activation}
    codes, steps = run(target, "ActivatedLinear", *operands, *weights, threads=2, **settings)
    assert_quantizes(target, codes, steps, hadamard(expected, mix), group)


@pytest.mark.parametrize("activation", ["sigmoid", "silu"])
def test_an_activated_linear_as_an_output_gate(target, activation):
    random = np.random.default_rng(0)
    operands, x = random_codes(random, target, 3 * LANES, 1026, 1026)
    weights, linear = random_linear(random, 1026, 164)
    weights[2][1:3] = -200, 200
    factors, gains = normal(random, len(x), 164), normal(random, 164)
    expected = (sigmoid if activation == "sigmoid" else ACTIVATIONS["silu"])(linear(x)) * factors * gains
    settings = {"input_group": 1026, "output_group": 64, "mix": 4, "activation": activation}
    codes, steps = run(target, "ActivatedLinear", *operands, *weights, Tokens(factors), gains, **settings)
    assert_quantizes(target, codes, steps, hadamard(expected, 4), 64)


def log_probs(target, operands, targets, weights, block, cap, moments, threads=1):
    starts = range(0, len(weights[1]), block)
    blocks = [array[..., start : start + block] for start in starts for array in weights]
    settings = {"input_group": len(weights[0]), "cap": cap, "moments": moments, "threads": threads}
    (sums,) = run(target, "LogitSums", *operands, Tokens(np.int32(targets)[:, None]), *blocks, **settings)
    return run(target, "LogSoftmax", Tokens(sums), blocks=len(starts), moments=moments)[0]


@pytest.mark.parametrize(("vocabulary", "block"), [(1, 512), (13, 512), (1025, 512), (203, 16)])
@pytest.mark.parametrize(("cap", "sharpness"), [(0.0, 1), (0.0, 40), (2.5, 10), (30.0, 1)])
def test_the_head(target, vocabulary, block, cap, sharpness):
    random = np.random.default_rng(vocabulary)
    operands, x = random_codes(random, target, 3 * LANES, 21, 21)
    weights, linear = random_linear(random, 21, vocabulary)
    weights[1] *= sharpness
    targets = random.integers(0, vocabulary, len(x))
    targets[:2] = 0, vocabulary - 1
    logits = cap * np.tanh(linear(x) / cap) if cap else linear(x)
    log_p = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    mean = (np.exp(log_p) * log_p).sum(axis=1)
    variance = (np.exp(log_p) * (log_p - mean[:, None]) ** 2).sum(axis=1)
    figures = log_probs(target, operands, targets, weights, block, cap, moments=1)
    expected = np.stack([log_p[np.arange(len(x)), targets], mean, variance], axis=1)
    np.testing.assert_allclose(figures, expected, atol=2e-5 * sharpness, rtol=1e-5)
    plain = log_probs(target, operands, targets, weights, block, cap, moments=0, threads=3)
    np.testing.assert_array_equal(plain[:, 0], figures[:, 0])


def end_to_end(windows):
    """Returns the windows' tokens and their positions, in whole panels, and where each window ends."""
    lengths = [len(window) for window in windows]
    spare = -sum(lengths) % LANES
    positions = np.pad(np.concatenate([np.arange(length) + 1 for length in lengths]), (0, spare))
    x = np.pad(np.concatenate(windows), [(0, spare), (0, 0)], constant_values=np.nan)
    return x, positions, np.cumsum(lengths)


class AttentionCase:
    """Random windows for a layer of attention. A window is its tokens' query, key and value side by side."""

    def __init__(self, heads, key_heads, size, angles=0, cap=0.0, window=0):
        self.random = np.random.default_rng(size)
        self.heads, self.key_heads, self.size = heads, key_heads, size
        self.settings = {"heads": heads, "angles": angles, "cap": cap, "window": window, "scale": size**-0.5}
        self.start_key, self.start_value, self.centre = normal(self.random, 3, key_heads, size)
        self.frequencies = self.random.uniform(0, 1, angles)

    def windows(self, *lengths):
        """Tokens differ in size, so that each needs its own steps."""
        channels = (self.heads + 2 * self.key_heads) * self.size
        sizes = [self.random.uniform(0.2, 2, (length, 1)).astype(np.float32) for length in lengths]
        return [normal(self.random, len(size), channels) * size for size in sizes]

    def parts(self, x):
        return np.split(x, np.cumsum([self.heads, self.key_heads]) * self.size, axis=1)

    def fused(self, target, windows, threads=1):
        x, positions, ends = end_to_end(windows)
        angles = positions[:, None] * self.frequencies
        operands = [*map(Tokens, self.parts(x)), Tokens(np.int32(positions)[:, None])]
        operands += [self.start_key, self.start_value, self.centre]
        operands += [Tokens(np.cos(angles)), Tokens(np.sin(angles))] if angles.size else []
        (y,) = run(target, "Attention", *operands, threads=threads, **self.settings)
        return np.split(y, ends)[:-1]

    def plain(self, x):
        query, key, value = (part.reshape(len(x), -1, self.size).astype(np.float64) for part in self.parts(x))
        positions, half = np.arange(len(x)) + 1, len(self.frequencies)
        for part in (query, key):
            pairs = part[..., :half] + 1j * part[..., half : 2 * half]
            pairs *= np.exp(1j * positions[:, None, None] * self.frequencies)
            part[..., : 2 * half] = np.concatenate([pairs.real, pairs.imag], axis=-1)
        served = np.arange(self.heads) // (self.heads // self.key_heads)
        key = np.concatenate([self.start_key[None], key])[:, served]
        value = np.concatenate([self.start_value[None], value])[:, served]
        scores = np.einsum("qhd,khd->hqk", query, key) * self.settings["scale"]
        cap, window = self.settings["cap"], self.settings["window"] or np.inf
        scores = cap * np.tanh(scores / cap) if cap else scores
        distance = positions[:, None] - np.arange(len(x) + 1)
        weights = np.where((distance >= 0) & (distance < window), np.exp(scores), 0)
        weights /= weights.sum(axis=-1, keepdims=True)
        return np.einsum("hqk,khd->qhd", weights, value).reshape(len(x), -1)


ATTENTIONS = [
    {"heads": 1, "key_heads": 1, "size": 1},
    {"heads": 2, "key_heads": 2, "size": 64, "angles": 32},
    {"heads": 6, "key_heads": 2, "size": 13, "angles": 3, "cap": 1.5},
    {"heads": 3, "key_heads": 1, "size": 10, "angles": 5, "window": 1},
    {"heads": 2, "key_heads": 1, "size": 8, "window": 21},
    {"heads": 1, "key_heads": 1, "size": 24, "window": 150},
]


@pytest.mark.parametrize("settings", ATTENTIONS, ids=str)
def test_attention(target, settings):
    case = AttentionCase(**settings)
    windows = case.windows(1, 2, 29, 300, 1, 128, 7, 129)
    for window, y in zip(windows, case.fused(target, windows), strict=True):
        # A value has 10 bits at least, so it is within a thousandth of its token's largest.
        np.testing.assert_allclose(y, case.plain(window), atol=1.2e-3 * np.abs(window).max())
        assert np.abs(y - case.plain(window)).mean() < 1e-3


def test_attention_does_not_overflow_where_every_product_is_at_its_largest(target):
    case = AttentionCase(heads=1, key_heads=1, size=4)
    case.centre[:] = 0
    window = np.full((400, 12), 1023 / 1024 - 1e-6, np.float32)
    np.testing.assert_allclose(case.fused(target, [window])[0], case.plain(window), atol=1e-3)


class DeltaRuleCase:
    """Random windows for the delta rule. A token is its query, key, value, decay and beta side by side."""

    def __init__(self, key_heads, heads, key_size, value_size, taps):
        self.random = np.random.default_rng(key_size)
        self.key_heads, self.heads = key_heads, heads
        self.widths = [key_heads * key_size, key_heads * key_size, heads * value_size]
        self.filters = [normal(self.random, taps, width) for width in self.widths]
        self.start = [normal(self.random, 1, width) for width in self.widths]
        self.state = normal(self.random, heads, key_size, value_size)
        self.bias = normal(self.random, heads)
        self.rate = np.float32([1e-3, 1e3, 0.1, 5, 0, 1][:heads])

    def windows(self, *lengths):
        return [normal(self.random, length, sum(self.widths) + 2 * self.heads) for length in lengths]

    def parts(self, x):
        return np.split(x, np.cumsum([*self.widths, self.heads]), axis=1)

    def fused(self, target, windows, threads=1):
        x, positions, ends = end_to_end(windows)
        operands = [*map(Tokens, self.parts(x)), Tokens(np.int32(positions)[:, None])]
        operands += [*self.filters, self.bias, self.rate, *self.start, self.state]
        (y,) = run(target, "DeltaRule", *operands, threads=threads, key_heads=self.key_heads, epsilon=0.01)
        return np.split(y, ends)[:-1]

    def plain(self, x):
        *projections, decay, beta = self.parts(x.astype(np.float64))
        convolved = []
        for rows, filters, start in zip(projections, self.filters, self.start, strict=True):
            padded = np.concatenate([np.zeros_like(filters), start, rows])[2:]
            total = sum(padded[tap : tap + len(x)] * filters[tap] for tap in range(len(filters)))
            convolved.append(total * sigmoid(total))
        served = np.arange(self.heads) // (self.heads // self.key_heads)
        query, key = (part.reshape(len(x), self.key_heads, -1)[:, served] for part in convolved[:2])
        query, key = (part / np.sqrt((part**2).sum(axis=-1, keepdims=True) + 0.01) for part in (query, key))
        value = convolved[2].reshape(len(x), self.heads, -1)
        decay = np.exp(-self.rate * np.logaddexp(0, decay + self.bias))
        state = self.state
        results = []
        for token in range(len(x)):
            state = state * decay[token, :, None, None]
            error = value[token] - np.einsum("hk,hkv->hv", key[token], state)
            state = state + np.einsum("h,hk,hv->hkv", sigmoid(beta[token]), key[token], error)
            results.append(np.einsum("hk,hkv->hv", query[token], state).ravel())
        return np.array(results) / math.sqrt(key.shape[-1])


DELTA_RULES = [
    {"key_heads": 1, "heads": 1, "key_size": 1, "value_size": 1, "taps": 1},
    {"key_heads": 2, "heads": 2, "key_size": 64, "value_size": 32, "taps": 4},
    {"key_heads": 2, "heads": 6, "key_size": 13, "value_size": 37, "taps": 3},
]


@pytest.mark.parametrize("settings", DELTA_RULES, ids=str)
def test_the_delta_rule_also_in_long_windows_and_with_extreme_gates(target, settings):
    case = DeltaRuleCase(**settings)
    windows = case.windows(1, 2, 29, 3000, 1, 70)
    windows[-1][:, -2 * case.heads :] *= 200
    for window, y in zip(windows, case.fused(target, windows), strict=True):
        np.testing.assert_allclose(y, case.plain(window), atol=1e-4)


@pytest.mark.parametrize("channel", [0, 8, 16, 24, 25], ids=["query", "key", "value", "decay", "beta"])
def test_the_delta_rule_does_not_turn_nan_into_a_number(target, channel):
    case = DeltaRuleCase(key_heads=1, heads=1, key_size=8, value_size=8, taps=4)
    (window,) = case.windows(40)
    window[20, channel] = np.nan
    (y,) = case.fused(target, [window])
    assert np.isfinite(y[:20]).all()
    assert np.isnan(y[20]).any()


@pytest.mark.parametrize("settings", ATTENTIONS + DELTA_RULES, ids=str)
def test_no_bit_of_attention_depends_on_neighbours_threads_or_later_tokens(target, settings):
    case = DeltaRuleCase(**settings) if settings in DELTA_RULES else AttentionCase(**settings)
    (window,) = case.windows(333)
    (alone,) = case.fused(target, [window])
    for before, length, threads in (1, 333, 1), (31, 200, 3), (45, 129, 2), (258, 5, 1):
        neighbour, after = case.windows(before, 40)
        neighbour[-1], after[0] = np.inf, np.nan
        later = np.full((9, window.shape[1]), np.nan, np.float32)
        moved = case.fused(target, [neighbour, np.concatenate([window[:length], later]), after], threads)
        np.testing.assert_array_equal(moved[1][:length], alone[:length])


@pytest.mark.parametrize("poison", [np.nan, np.inf])
@pytest.mark.parametrize("channel", [8, 16], ids=["key", "value"])
def test_a_key_or_value_that_is_not_a_number_spoils_all_its_readers(target, channel, poison):
    case = AttentionCase(heads=1, key_heads=1, size=8)
    (window,) = case.windows(200)
    window[50, channel] = poison
    (y,) = case.fused(target, [window])
    assert np.isfinite(y[:50]).all()
    assert np.isnan(y[50:]).all()


def through_every_operator(target, x):
    random = np.random.default_rng(0)
    gain, bias = normal(random, 2, 48)
    (x,) = run(target, "Normalize", Tokens(x), gain, bias, channels=48, norm="layer", epsilon=1e-5)
    quantized = run(target, "Quantize", Tokens(x), gain, bias, norm="rms", epsilon=1e-5, mix=16)
    for activation in ACTIVATIONS:
        weights = random_linear(random, 48, 48)[0]
        settings = {"input_group": 48, "output_group": 48, "mix": 8, "activation": activation}
        quantized = run(target, "ActivatedLinear", *map(Tokens, quantized), *weights, **settings)
    (x,) = run(target, "Linear", *map(Tokens, quantized), *random_linear(random, 48, 48)[0], input_group=48)
    (x,) = AttentionCase(heads=2, key_heads=1, size=12, cap=9.0).fused(target, [x])
    (x,) = run(target, "Rotate", Tokens(x), normal(random, 24, 48))
    quantized = run(target, "Quantize", Tokens(x), gain, bias, norm="none", epsilon=0.0, mix=1)
    weights = random_linear(random, 48, 700)[0]
    return log_probs(target, map(Tokens, quantized), np.arange(len(x)), weights, 512, 0.0, moments=1)


def test_every_target_gives_the_same_bits(target):
    """Runs are resumed on other CPUs and by later releases. If this digest must change, so must the graph's
    name in a run's settings."""
    figures = through_every_operator(target, normal(np.random.default_rng(1), 160, 48))
    assert np.isfinite(figures).all()
    assert hashlib.sha256(figures.tobytes()).hexdigest()[:16] == "4861c66c5076654a"


def test_every_target_gives_the_same_bits_in_a_layer_of_linear_attention(target):
    case = DeltaRuleCase(**DELTA_RULES[-1])
    (heads,) = case.fused(target, case.windows(64))
    operands, _ = random_codes(case.random, target, 64, 8, 8)
    operands += [*random_linear(case.random, 8, 222)[0], Tokens(heads), normal(case.random, 222)]
    settings = {"input_group": 8, "output_group": 8, "mix": 2, "activation": "sigmoid"}
    _, steps = run(target, "ActivatedLinear", *operands, **settings)
    assert hashlib.sha256(heads.tobytes() + steps.tobytes()).hexdigest()[:16] == "640e9863153beea5"


@pytest.mark.parametrize("poison", [np.nan, np.inf, -np.inf])
def test_no_operator_turns_nan_into_a_number(target, poison):
    x = normal(np.random.default_rng(1), 64, 48)
    x[40, 7] = poison
    figures = through_every_operator(target, x)
    assert np.isfinite(figures[:40]).all()
    assert np.isnan(figures[40:]).all()


def test_a_stopped_run_gives_no_result():
    x = np.ones((LANES, 4))
    with pytest.raises(OrtError, match="stopped"):
        run(runnable_target(), "Rotate", Tokens(x), np.eye(4, dtype=np.float32), stop=np.ones(1, np.int32))

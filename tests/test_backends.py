"""Each back end's arithmetic against NumPy on unpacked genotypes."""

import numpy as np
import pytest

from plm_cluster.backends import open_backend
from plm_cluster.backends.base import SHORT_BITS, Filters, Margins, State, pitch
from plm_cluster.backends.cuda.builds import Instruction
from plm_cluster.engine.hybrid import Helper
from plm_cluster.engine.plan import Plan
from plm_cluster.engine.slice import HeldRows, Slice
from plm_cluster.engine.sweep import Sweeper
from plm_cluster.genotypes import CALLS, DOSAGES, MAX_DOSAGE_CODE
from plm_cluster.projection import Projected
from plm_cluster.switches import Switches

CODINGS = pytest.mark.parametrize("coding", [CALLS, DOSAGES], ids=["calls", "dosages"])
POWERS = pytest.mark.parametrize("power", [1, 2], ids=["sums", "squares"])


def random_codes(rng, coding, m, n, missing=0.1):
    codes = rng.integers(3 if coding.bits == 2 else MAX_DOSAGE_CODE + 1, size=(m, n))
    return np.where(rng.random((m, n)) < missing, coding.missing, codes)


def load(backend, coding, codes):
    genotypes = backend.allocate(len(codes), pitch(coding, codes.shape[1]))
    backend.put(coding.pack(codes), genotypes)
    return genotypes


@CODINGS
@pytest.mark.parametrize(
    ("m", "n", "k"), [(1, 1, 1), (3, 257, 2), (129, 1023, 1), (4500, 70, 9), (300, 1301, 37), (33_000, 70, 1)]
)
@pytest.mark.parametrize("missing", [0, 0.02, 0.9])
@POWERS
@pytest.mark.sanitized
def test_sums(backend, coding, m, n, k, missing, power):
    rng = np.random.default_rng([m, n])
    codes = random_codes(rng, coding, m, n, missing)
    means = rng.uniform(0, 2, m)
    weights = rng.normal(size=(k, n)) * 10.0 ** rng.integers(-20, 20, (k, 1))
    found = backend.sums(
        load(backend, coding, codes),
        coding,
        backend.weights(weights, coding, squared=power == 2),
        backend.to_backend(means) if missing else None,
    )
    values = np.where(codes == coding.missing, means[:, None], codes).astype(np.longdouble)
    values = values * values if power == 2 else values
    scale = np.outer(np.linalg.norm(weights, axis=1), np.linalg.norm(values.astype(float), axis=1))
    assert (np.abs(backend.to_host(found) - weights @ values.T) <= 1e-14 * scale).all()


@POWERS
@pytest.mark.sanitized
def test_sums_with_one_weight_per_family(backend, power):
    rng = np.random.default_rng(0)
    codes = random_codes(rng, CALLS, 70, 400)
    weights = rng.normal(size=(9, 4)).repeat(100, axis=1)
    codes[0] = 2
    means = backend.to_backend(np.full(70, 0.5))
    found = backend.sums(load(backend, CALLS, codes), CALLS, backend.weights(weights, CALLS, squared=power == 2), means)
    np.testing.assert_allclose(
        backend.to_host(found), weights @ np.where(codes == 3, 0.5, codes).T ** power, atol=1e-11
    )


@CODINGS
@POWERS
def test_sums_do_not_overflow(backend, coding, power):
    """The largest codes and digits, over more samples than a 32-bit total could hold."""
    n = 600_001
    codes = np.full((2, n), 2 if coding.bits == 2 else MAX_DOSAGE_CODE)
    codes[1] = coding.missing
    weights = np.full((2, n), float.fromhex("0x1.fdfdfdfdfdfe0p-1")) * [[1], [-1]]
    found = backend.sums(
        load(backend, coding, codes),
        coding,
        backend.weights(weights, coding, squared=power == 2),
        backend.to_backend(np.ones(2)),
    )
    np.testing.assert_allclose(
        backend.to_host(found), np.outer(weights[:, 0], [float(codes[0, 0]) ** power * n, n]), rtol=1e-11
    )


@pytest.fixture(params=["best", "mma"])
def short_backend(request, backend):
    """A Hopper GPU also runs the kernels of the generation before it."""
    if request.param == "mma":
        if not backend.device or backend._gpu.instruction != Instruction.WGMMA:
            pytest.skip("this has only one way to sum short weights")
        backend._gpu.instruction = Instruction.MMA
    return backend


@CODINGS
@pytest.mark.parametrize(
    ("m", "n", "k"), [(1, 1, 2), (3, 257, 1), (450, 1023, 32), (4500, 70, 9), (300, 1301, 70), (200, 600, 50)]
)
@pytest.mark.parametrize("missing", [0, 0.02, 0.9])
@pytest.mark.sanitized
def test_short_sums_are_exact(short_backend, coding, m, n, k, missing):
    backend = short_backend
    rng = np.random.default_rng([m, n])
    codes = random_codes(rng, coding, m, n, missing)
    means = rng.integers(3, size=2 * m)
    offsets = m * rng.integers(2, size=k)
    in_units = rng.integers(1 - 2**SHORT_BITS, 2**SHORT_BITS, (k, n)) >> rng.integers(22, size=(k, 1))
    units = 2.0 ** rng.integers(-60, 60, (k, 1))
    weights = backend.weights(backend.to_backend(in_units * units), coding, offsets, short=True)
    held_means = backend.to_backend(means.astype(float)) if missing else None
    found = backend.to_host(backend.sums(load(backend, coding, codes), coding, weights, held_means))
    filled = {offset: np.where(codes == coding.missing, means[offset : offset + m, None], codes) for offset in (0, m)}
    expected = [filled[offset] @ column for offset, column in zip(offsets, in_units, strict=True)]
    np.testing.assert_array_equal(found / units, expected)


@CODINGS
def test_short_sums_do_not_overflow(short_backend, coding):
    backend = short_backend
    n = 600_001
    codes = np.full((2, n), 2 if coding.bits == 2 else MAX_DOSAGE_CODE)
    codes[1] = coding.missing
    columns = np.full((3, n), 2.0**SHORT_BITS - 1) * [[1], [-1], [1]]
    columns[2] = 0x3F8080  # two of its digits are -128
    columns[:, ::32] -= np.sign(columns[:, :1])  # so that no 32 samples have the same weights
    weights = backend.weights(columns, coding, short=True)
    found = backend.sums(load(backend, coding, codes), coding, weights, backend.to_backend(np.ones(2)))
    np.testing.assert_allclose(backend.to_host(found), np.outer(columns.sum(axis=1), [codes[0, 0], 1]), rtol=1e-11)


def random_markers(rng, kind, m, n):
    """Some markers with missing calls, and their codes as floats with NaN for those."""
    if kind == "projected":
        n_points = 5
        n_founders = 50
        n_families = 9
        parents = rng.permutation(n_founders)[: 2 * n_families].reshape(-1, 2).astype(np.int32)
        shares = rng.random((n, n_points))
        coding = Projected(shares=shares, families=rng.permutation(n) % n_families, parents=parents)
        places = np.sort(np.append(rng.uniform(0, n_points - 1, m - 2), [0, n_points - 1]))
        packed = coding.rows(places, random_codes(rng, CALLS, m, coding.n_founders, 0.03))
    else:
        coding = CALLS if kind == "calls" else DOSAGES
        packed = coding.pack(random_codes(rng, coding, m, n))
    rows = np.zeros((m, pitch(coding, n)), np.uint8)
    rows[:, : packed.shape[1]] = packed
    codes = coding.unpack(rows, n)
    return HeldRows(coding, n, np.arange(m), rows), np.where(codes == coding.missing, np.nan, codes)


class Asked:
    """Asks a member for the sums of some columns, and then holds them to NumPy's."""

    def __init__(self, rng, member, codes, n_columns, power):
        values = codes[:, member.samples]
        values = np.where(np.isnan(values), np.nanmean(values, axis=1, keepdims=True), values) ** power
        weights = rng.normal(size=(n_columns, len(member.samples)))
        self.backend = member.markers.backend
        self.expected = weights @ values.T
        self.scale = np.abs(weights) @ values.T
        self.found = np.full_like(self.expected, np.nan)
        member.ask(weights, self.keep, squared=power == 2)

    def keep(self, start, state, sums):
        self.found[:, start : start + sums.shape[1]] = self.backend.to_host(sums)

    def check(self):
        assert (np.abs(self.found - self.expected) <= 1e-13 * self.scale).all()


def spread_out(backend, source, n_states):
    """A slice with markers in every place that the back end has."""
    m = len(source.indices)
    on_device = m // 4 if backend.device else 0
    plan = Plan(backend.mode, "", on_device, m // 2, m - m // 2 - on_device, 70, 1 << 14, n_states=n_states)
    markers = Slice(backend, source, source.indices, plan)
    markers.load(lambda _: None)
    return markers


@pytest.mark.parametrize("kind", ["calls", "dosages", "projected"])
@pytest.mark.parametrize("n_columns", [1, 5])
@pytest.mark.sanitized
def test_one_pass_gives_sums_and_squares(backend, kind, n_columns):
    """Each model imputes with the means over its own samples, and the last one counts some samples several times."""
    rng = np.random.default_rng(0)
    m = 600
    n = 301
    source, codes = random_markers(rng, kind, m, n)
    sweeper = Sweeper(spread_out(backend, source, n_states=3))
    members = [
        sweeper.member(analysed, Filters(int(analysed.sum()), MAX_DOSAGE_CODE, 1.0, 0.0))
        for analysed in (np.ones(n, bool), rng.random(n) < 0.7, rng.integers(3, size=n))
    ]
    turns = [(0, 2), (0, 1), (1, 1), (1, 2), (2, 2), (0, 2), (2, 1)]
    asked = [Asked(rng, members[number], codes, n_columns, power) for number, power in turns]
    sweeper.flush()
    assert sweeper.markers.passes == 1
    for answer in asked:
        answer.check()


@pytest.mark.parametrize("kind", ["calls", "dosages", "projected"])
@pytest.mark.sanitized
def test_a_helper_gives_squares_too(backend, kind):
    if not backend.device:
        pytest.skip("only a GPU shares its work")
    rng = np.random.default_rng(0)
    source, codes = random_markers(rng, kind, 600, 301)
    helper = Helper(open_backend(None, 2, Switches()))
    analysed = rng.random(301) < 0.7
    sweeper = Sweeper(spread_out(backend, source, n_states=1), helper)
    member = sweeper.member(analysed, Filters(int(analysed.sum()), MAX_DOSAGE_CODE, 1.0, 0.0))
    answer = Asked(rng, member, codes, n_columns=2, power=2)
    member.settle()
    helper.cpu.close()
    assert helper.cpu_share > 0
    answer.check()


@CODINGS
@pytest.mark.sanitized
def test_moments_and_start(backend, coding):
    rng = np.random.default_rng(0)
    m = 777
    n = 333
    codes = random_codes(rng, coding, m, n)
    analysed = rng.random(n) < 0.8
    highest_code = codes.max(where=codes != coding.missing, initial=0)
    codes[0] = 1
    codes[1] = coding.missing
    codes[2] = highest_code
    codes[2, analysed.argmax()] -= 1  # nearly constant at the top of the range, where float64 sums would cancel
    left_out = np.full((1, pitch(coding, n) * 8 // coding.bits), coding.missing)
    left_out[0, np.flatnonzero(analysed)] = 0
    moments = backend.moments(load(backend, coding, codes), coding, backend.to_backend(coding.pack(left_out)[0]))
    called = np.ma.masked_equal(codes[:, analysed], coding.missing)
    expected = [called.count(axis=1), called.filled(0).sum(axis=1), (called.filled(0) ** 2).sum(axis=1)]
    np.testing.assert_array_equal(backend.to_host(moments), expected)

    state = backend.new_state(m)
    tally = backend.start(state, moments, Filters(int(analysed.sum()), MAX_DOSAGE_CODE, 1.0, 0.0))
    assert tally == (0, 0, 2, m - 3, 0)
    np.testing.assert_allclose(backend.to_host(state.mean), [-3, -3, *called.mean(axis=1)[2:]], rtol=1e-15)
    assert backend.reasons(state, Margins(1.0, 0.0, 0.0, 1e-8, 0.0)).tolist() == [2, 2] + [-1] * (m - 2)
    np.testing.assert_allclose(backend.to_host(state.s), (called.var(axis=1) * expected[0]).filled(0), rtol=1e-12)


@pytest.mark.sanitized
def test_contenders_are_all_that_could_win(backend):
    m = 100_000
    mean = np.ones(m)
    css = np.full(m, 100.0)
    s = np.full(m, 50.0)
    c = np.linspace(-1, 1, m)
    c[[10, 90_000]] = 10, -10 * (1 - 1e-7)  # the best, and one within the slack
    c[20] = 9.99
    css[30], c[30] = 0, 1e3  # left out
    s[40], c[40] = 1e-7, 1  # certainly aliased
    s[50], c[50] = 1e-6, 1  # on the limit, so only a refit can tell
    state = State(*map(backend.to_backend, (mean, css, s, c, *np.zeros((2, m), np.float32))))
    found = backend.contenders(state, Margins(100.0, 1e-13, 1e-13, 1e-8, 1e-6))
    assert sorted(found.positions) == [10, 50, 90_000]
    assert 2 * (1 - 1e-11) < found.sure < 2 < found.at_most[found.positions == 10]
    assert found.n_aliased == 1


@pytest.mark.sanitized
def test_rows_come_back(backend):
    codes = random_codes(np.random.default_rng(0), CALLS, 50, 1000)
    genotypes = load(backend, CALLS, codes)
    for positions in ([49], [7, 0, 7, 49]):
        np.testing.assert_array_equal(
            CALLS.unpack(backend.rows(genotypes, np.array(positions)), 1000), codes[positions]
        )

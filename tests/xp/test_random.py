"""Random numbers: their streams, and seeded tests of their distributions."""

import copy
import os
import signal
from itertools import permutations

import numpy as np
import pytest
from scipy import stats

from cudaward import xp
from tests.xp.cases import assert_same

N = 20_000
UNLIKELY = 1e-3

CONTINUOUS = {
    "random()": stats.uniform(),
    "random(dtype='f')": stats.uniform(),
    "uniform(-1, 3)": stats.uniform(-1, 4),
    "standard_normal()": stats.norm(),
    "standard_normal(dtype='f')": stats.norm(),
    "normal(2, 3)": stats.norm(2, 3),
    "lognormal(1, 0.5)": stats.lognorm(0.5, scale=np.e),
    "exponential(2)": stats.expon(scale=2),
    "gamma(0.2, 2)": stats.gamma(0.2, scale=2),
    "gamma(1)": stats.gamma(1),
    "gamma(np.full(N, 0.7))": stats.gamma(0.7),
    "standard_gamma(40)": stats.gamma(40),
    "beta(0.5, 3)": stats.beta(0.5, 3),
    "chisquare(3)": stats.chi2(3),
    "f(4, 9)": stats.f(4, 9),
    "standard_t(3)": stats.t(3),
    "standard_cauchy()": stats.cauchy(),
    "laplace(1, 2)": stats.laplace(1, 2),
    "logistic(1, 2)": stats.logistic(1, 2),
    "gumbel(1, 2)": stats.gumbel_r(1, 2),
    "rayleigh(2)": stats.rayleigh(scale=2),
    "weibull(2)": stats.weibull_min(2),
    "pareto(3)": stats.lomax(3),
    "power(3)": stats.powerlaw(3),
    "triangular(0, 1, 4)": stats.triang(0.25, 0, 4),
    "noncentral_chisquare(0.5, 3)": stats.ncx2(0.5, 3),
    "noncentral_f(4, 9, 2)": stats.ncf(4, 9, 2),
    "wald(2, 3)": stats.invgauss(2 / 3, scale=3),
    "vonmises(7, 0)": stats.uniform(-np.pi, 2 * np.pi),
    "vonmises(0, np.full(N, 2))": stats.vonmises(2),
    "vonmises(1, 1e18)": stats.norm(1, 1e-9),
}
DISCRETE = {
    "integers(-3, 9)": stats.randint(-3, 9),
    "integers(5, dtype='u1', endpoint=True)": stats.randint(0, 6),
    "integers(np.full(N, 2), np.full(N, 9))": stats.randint(2, 9),
    "geometric(0.3)": stats.geom(0.3),
    "poisson(0.2)": stats.poisson(0.2),
    "poisson(9.9)": stats.poisson(9.9),
    "poisson(10)": stats.poisson(10),
    "poisson(np.full(N, 5000))": stats.poisson(5000),
    "binomial(7, 0.6)": stats.binom(7, 0.6),
    "binomial(21, 0.5)": stats.binom(21, 0.5),
    "binomial(np.full(N, 10**6), 0.999)": stats.binom(10**6, 0.999),
    "binomial(10**6, np.full(N, 4e-6))": stats.binom(10**6, 4e-6),
    "negative_binomial(3, 0.3)": stats.nbinom(3, 0.3),
    "logseries(0.8)": stats.logser(0.8),
    "zipf(3)": stats.zipf(3),
    "hypergeometric(2, 9, 8)": stats.hypergeom(11, 2, 8),
    "hypergeometric(np.full(N, 90), 30, 40)": stats.hypergeom(120, 90, 40),
}


def draw(gpu, call, seed=1):
    scope = {"rng": xp.random.default_rng(seed, device=gpu), "np": np, "N": N}
    return eval(f"rng.{call[:-1]}{'' if call.endswith('()') else ', '}size=N)", scope).get()


def assert_equally_often(samples, kinds):
    counts = np.unique(samples, axis=0, return_counts=True)[1]
    assert len(counts) == kinds and stats.chisquare(counts).pvalue > UNLIKELY


@pytest.mark.devices("cpu", "gpu")
def test_continuous_distributions(gpu):
    for call, expected in CONTINUOUS.items():
        x = draw(gpu, call)
        assert stats.kstest(x, expected.cdf).pvalue > UNLIKELY, call
        assert abs(stats.spearmanr(x[::2], x[1::2]).statistic) < 0.04, call


@pytest.mark.devices("cpu", "gpu")
def test_discrete_distributions(gpu):
    """Spread evenly over its own share of the probability, a count is uniform."""
    for call, expected in DISCRETE.items():
        k = draw(gpu, call).astype(int)
        spread = expected.cdf(k) - expected.pmf(k) * np.random.default_rng(0).random(N)
        assert stats.kstest(spread, "uniform").pvalue > UNLIKELY, call


@pytest.mark.devices("cpu", "gpu")
def test_distributions_of_vectors(gpu):
    rng, cov = xp.random.default_rng(2, device=gpu), np.array([[2, -1], [-1, 1]])
    x = rng.multivariate_normal([1, 5], cov, N).get()
    assert abs(x.mean(0) - [1, 5]).max() < 0.05 and abs(np.cov(x.T) - cov).max() < 0.08
    shares = rng.dirichlet([1, 2, 5], N).get()
    assert stats.kstest(shares[:, 1], stats.beta(2, 6).cdf).pvalue > UNLIKELY
    counts = rng.multinomial(30, [0.1, 0, 0.6, 0.3], N).get()
    assert (counts.sum(1) == 30).all() and abs(counts.mean(0) - [3, 0, 18, 9]).max() < 0.1
    counts = rng.multinomial([[7], [500]], [[0.5, 0, 0, 0.1, 0], [0.2] * 5], (N // 4, 2, 2)).get()
    assert (counts.sum(-1) == [[7], [500]]).all() and not counts[:, :, 0, 1:3].any()
    assert abs(counts.mean(0)[1] - [[250, 0, 0, 50, 200], [100] * 5]).max() < 1
    assert rng.multinomial(4, [1.0]).tolist() == [4]
    mixed = rng.poisson(np.tile([0, 3, 300], N // 3)).get().reshape(-1, 3)
    assert abs(mixed.mean(0) - [0, 3, 300]).max() < 1


def test_the_words_are_those_of_philox_on_every_device(gpu):
    key = np.random.SeedSequence(5).generate_state(2, np.uint64)
    rng = xp.random.default_rng(5, device=gpu)

    def words(number, count, attempt=0):
        return np.random.Philox(key=key, counter=[0, attempt, number, 0]).random_raw(count)

    assert_same(rng.integers(2**64, size=16_391, dtype="uint64"), words(0, 16_391))
    assert_same(rng.random(9), (words(1, 9) >> 11) / 2**53)
    assert_same(rng.random(9, "f"), (words(2, 5).view("u4")[:9] >> 8).astype("f") / 2**24)
    first, second = words(3, 102).reshape(-1, 2).T
    pairs = np.sqrt(-2 * np.log(1 - (first >> 11) / 2**53)) * np.exp(
        2j * np.pi * (second >> 31) / 2**33
    )
    assert_same(rng.standard_normal(101), pairs.view("d")[:101], roundings=8, scale=2)
    first, second = words(4, 51).view("u4").reshape(-1, 2).T
    pairs = np.sqrt(-2 * np.log((first + 0.5) / 2**32)) * np.exp(2j * np.pi * second / 2**32)
    assert_same(
        rng.standard_normal(101, "f"), pairs.view("d")[:101].astype("f"), roundings=16, scale=2
    )
    # A plain remainder would make the lowest third twice as likely as the rest.
    bound, attempts = 3 << 62, np.array([words(5, 200, attempt) for attempt in range(20)])
    chosen = attempts[(attempts >= 1 << 62).argmax(0), range(200)]
    assert_same(rng.integers(bound, size=200, dtype="uint64"), chosen % bound)


@pytest.mark.devices("simulator", "gpu")
def test_a_seed_gives_the_same_numbers_as_on_the_cpu(gpu, plain_machine):
    def numbers(device):
        rng = xp.random.default_rng(3, device=device)
        return [rng.standard_gamma(2, 200), rng.permutation(50), rng.random(1)]

    for ours, theirs in zip(numbers(gpu), numbers(plain_machine.connect()), strict=True):
        assert_same(ours, theirs.get(), roundings=200)


@pytest.mark.devices("cpu", "gpu")
def test_samples_and_permutations(gpu):
    rng = xp.random.default_rng(4, device=gpu)
    assert_equally_often(rng.permuted(np.tile([1, 2, 3, 4], (2400, 1)), axis=1).get(), 24)
    for count, kinds in (3, 6), (17, 17):  # the second is drawn sparsely
        pairs = np.array([rng.choice(count, 2, replace=False).get() for _ in range(200)])
        assert (pairs[:, 0] != pairs[:, 1]).all()
        assert_equally_often(pairs if count == 3 else pairs[:, 1], kinds)
    assert len(xp.unique(rng.choice(10**12, 1000, replace=False))) == 1000
    counts = xp.bincount(rng.choice(4, N, p=[0.2, 0, 0.8, 0]), minlength=4).get()
    assert stats.binomtest(counts[0], N, 0.2).pvalue > UNLIKELY and not counts[1::2].any()
    assert sorted(rng.choice([5, 6, 7], 2, False, [0.5, 0, 0.5]).tolist()) == [5, 7]
    assert rng.choice(["a", "b"]) in "ab" and rng.choice(np.ones((2, 3)), 4, axis=1).shape == (2, 4)
    for x in gpu.asarray(np.arange(30)), np.arange(30), list(range(30)):
        rng.shuffle(x)
        assert sorted(listed := np.asarray(x).tolist()) == list(range(30)) != listed
    assert tuple(rng.permutation([1, 2, 3]).tolist()) in permutations([1, 2, 3])


@pytest.mark.devices("cpu")
def test_bad_parameters_are_refused(gpu):
    for call in (
        *("normal(0, -1)", "gamma(-1)", "poisson(np.nan)", "binomial(5, 1.5)", "integers(3, 3)"),
        *("integers(300, dtype='u1')", "normal(np.zeros(3))", "choice(3, replace=False)"),
        *("choice(2, p=[0.5, 0.6])", "multivariate_normal([0, 0], [[1, 2], [2, 1]])"),
    ):
        with pytest.raises(ValueError):
            draw(gpu, call)


@pytest.mark.devices("cpu")
def test_legacy_functions_copies_and_children(gpu, latest_client):
    xp.random.seed(9)
    state, first = xp.random.get_state(), xp.random.randn(2, 3)
    xp.random.set_state(state)
    assert_same(first, xp.random.standard_normal((2, 3)).get())
    assert xp.isscalar(xp.random.rand()) and 0 <= xp.random.randint(5) < 5
    rng = xp.random.default_rng(9)
    rng.random()
    twin, children = copy.deepcopy(rng), rng.spawn(2)
    assert twin.random() == rng.random()
    others = [rng, *children, *rng.spawn(1), xp.random.default_rng(), xp.random.default_rng()]
    bits = xp.random.PCG64(9)
    others += map(xp.random.Generator, (bits, bits, bits.jumped()))
    assert len({each.bytes(8) for each in others}) == 9


@pytest.mark.devices("cpu")
def test_one_draw_has_the_type_that_numpys_has(gpu, latest_client):
    shared = [*CONTINUOUS, *DISCRETE, "choice(5)"]
    legacy = ["rand()", "randn()", "randint(5)", "random_sample()", "standard_exponential()"]
    for make, calls in ("default_rng", shared), ("RandomState", legacy):
        for call in (each for each in calls if "np." not in each and "integers" not in each):
            ours, theirs = (
                eval(f"rng.{call}", {"rng": getattr(x.random, make)()}) for x in (xp, np)
            )
            assert type(ours) is type(theirs), call


def test_forked_processes_never_share_a_stream(plain_machine):
    script = """
        from cudaward import xp
        xp.random.seed(1)
        rng = xp.random.default_rng(2)
        for _ in range(2):
            if not (child := os.fork()):
                print(xp.random.rand(), rng.random())
                os._exit(0)
            os.wait()
        print(xp.random.rand(), rng.random())
    """
    numbers = plain_machine.script(script).stdout.split()
    assert len(set(numbers)) == 6 and plain_machine.script(script).stdout.split() == numbers


def test_a_replay_repeats_the_numbers(plain_machine):
    gpu = plain_machine.connect()
    expected = xp.random.default_rng(0, device=gpu).standard_normal(1000).get()
    os.kill(worker := plain_machine.worker(), signal.SIGSTOP)
    x = xp.random.default_rng(0, device=gpu).standard_normal(1000)
    os.kill(worker, signal.SIGKILL)
    assert_same(x, expected)

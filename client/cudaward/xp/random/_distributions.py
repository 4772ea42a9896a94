"""The distributions that NumPy's two kinds of generator share, with NumPy's arguments."""

import math
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

import numpy as np

from cudaward._arrays.array import Array
from cudaward._connection.registry import connection_for
from cudaward.xp import linalg
from cudaward.xp._core import dtypes, layout, writes
from cudaward.xp._core.copies import as_dtype, join, stacked
from cudaward.xp._core.elementwise import apply
from cudaward.xp._core.operands import Out, connection_among, to_array
from cudaward.xp._core.plans import as_result
from cudaward.xp._functions.padding import pad
from cudaward.xp._functions.views import broadcast_to
from cudaward.xp.random import _rejection
from cudaward.xp.random._stream import Stream
from cudaward_proto.operations.views import Shape

_Class = TypeVar("_Class", bound=type)


def require(is_right: Any, message: str) -> None:
    """Of parameters on the device, this waits."""
    if not (is_right.all() if type(is_right) is Array else is_right):
        raise ValueError(message)


def shape_for(size: Any, *parameters: Any) -> Shape:
    common = layout.common_shape(*(getattr(each, "shape", ()) for each in parameters))
    if size is None:
        return common
    shape = layout.checked(layout.integers(size))
    if layout.common_shape(shape, common) != shape:
        raise ValueError(f"the size {shape} does not hold parameters of the shape {common}")
    return shape


def with_plain_numbers(cls: _Class) -> _Class:
    """With no size, NumPy draws one of Python's numbers, which takes the dtype of what it meets."""

    def plain(method: Callable[..., Any], place: int) -> Callable[..., Any]:
        @wraps(method)
        def draw(*args: Any, **options: Any) -> Any:
            value = method(*args, **options)
            size = args[place] if place < len(args) else options.get("size")
            return value.item() if size is None and getattr(value, "ndim", None) == 0 else value

        return draw

    for name, method in list(vars(cls).items()):
        if not name.startswith("_") and "size" in method.__annotations__:
            setattr(cls, name, plain(method, method.__code__.co_varnames.index("size")))
    return cls


@with_plain_numbers
class Distributions:
    _stream: Stream

    def _array(self, given: Any) -> Array:
        return to_array(given, connection_among((given,)) or connection_for(self._stream.device))

    def _parameters(self, size: Any, *given: Any) -> tuple[Any, ...]:
        """The result's shape, and then each as a Python float or as an Array of float64."""
        numbers = [
            as_dtype(self._array(x), "float64") if type(x) is Array or np.ndim(x) else float(x)
            for x in given
        ]
        return shape_for(size, *numbers), *numbers

    def _standard(self, distribution: str, size: Any, dtype: Any, out: Out = None) -> Array:
        if (name := dtypes.name_of(dtype)) not in ("float32", "float64"):
            raise TypeError(f"random numbers are of float32 or float64, not {name}")
        shape = shape_for(size if out is None or size is not None else out.shape)
        return writes.into(out, self._stream.draw(distribution, name, shape), "no")

    def _by_trial(self, draw: Any, shape: Shape, *parameters: Any) -> Array:
        flat = [broadcast_to(x, shape).reshape(-1) if type(x) is Array else x for x in parameters]
        return as_result(draw(self._stream, math.prod(shape), *flat), shape)

    def random(self, size: Any = None, dtype: Any = float, out: Out = None) -> Array:
        return self._standard("uniform", size, dtype, out)

    def standard_normal(self, size: Any = None, dtype: Any = float, out: Out = None) -> Array:
        return self._standard("normal", size, dtype, out)

    def standard_exponential(
        self, size: Any = None, dtype: Any = float, method: str = "zig", out: Out = None
    ) -> Array:
        size = out.shape if size is None and out is not None else size
        return writes.into(out, 0 - apply("log", 1 - self.random(size, dtype)), "no")

    def standard_gamma(
        self, shape: Any, size: Any = None, dtype: Any = float, out: Out = None
    ) -> Array:
        size, k = self._parameters(out.shape if size is None and out is not None else size, shape)
        require(k >= 0, "shape < 0")
        values = self._by_trial(_rejection.gamma, size, k)
        return writes.into(out, as_dtype(values, dtypes.name_of(dtype)), "no")

    def standard_cauchy(self, size: Any = None) -> Array:
        return self.standard_normal(size) / self.standard_normal(size)

    def standard_t(self, df: Any, size: Any = None) -> Array:
        size, df = self._parameters(size, df)
        return self.standard_normal(size) / apply("sqrt", self.chisquare(df, size) / df)

    def _placed(self, draw: Any, loc: Any, scale: Any, size: Any) -> Array:
        size, loc, scale = self._parameters(size, loc, scale)
        require((scale >= 0) | (scale != scale), "scale < 0")
        values: Array = draw(size)
        values = values if type(scale) is float and scale == 1 else values * scale
        return values if type(loc) is float and loc == 0 else values + loc

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Array:
        size, low, high = self._parameters(size, low, high)
        return self.random(size) * (high - low) + low  # type: ignore[no-any-return]

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Array:
        return self._placed(self.standard_normal, loc, scale, size)

    def lognormal(self, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Array:
        return apply("exp", self.normal(mean, sigma, size))

    def exponential(self, scale: Any = 1.0, size: Any = None) -> Array:
        return self._placed(self.standard_exponential, 0, scale, size)

    def laplace(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Array:
        draw = self.standard_exponential
        return self._placed(lambda size: draw(size) - draw(size), loc, scale, size)

    def gumbel(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Array:
        draw = self.standard_exponential
        return self._placed(lambda size: -apply("log", draw(size) + 2.0**-54), loc, scale, size)

    def logistic(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Array:
        draw = self.gumbel
        return self._placed(lambda size: draw(size=size) - draw(size=size), loc, scale, size)

    def rayleigh(self, scale: Any = 1.0, size: Any = None) -> Array:
        return self._placed(lambda size: self.exponential(2, size) ** 0.5, 0, scale, size)

    def weibull(self, a: Any, size: Any = None) -> Array:
        size, a = self._parameters(size, a)
        require(a > 0, "a <= 0")
        return self.standard_exponential(size) ** (1 / a)  # type: ignore[no-any-return]

    def pareto(self, a: Any, size: Any = None) -> Array:
        size, a = self._parameters(size, a)
        require(a > 0, "a <= 0")
        return apply("expm1", self.standard_exponential(size) / a)

    def power(self, a: Any, size: Any = None) -> Array:
        return 1 / (1 + self.pareto(a, size))

    def triangular(self, left: Any, mode: Any, right: Any, size: Any = None) -> Array:
        size, left, mode, right = self._parameters(size, left, mode, right)
        require((left <= mode) & (mode <= right) & (left < right), "left, mode and right must rise")
        u, width = self.random(size), right - left
        rising = left + apply("sqrt", u * (width * (mode - left)))
        falling = right - apply("sqrt", (1 - u) * (width * (right - mode)))
        return apply("where", u * width <= mode - left, rising, falling)

    def gamma(self, shape: Any, scale: Any = 1.0, size: Any = None) -> Array:
        size, shape, scale = self._parameters(size, shape, scale)
        return self._placed(lambda size: self.standard_gamma(shape, size), 0, scale, size)

    def chisquare(self, df: Any, size: Any = None) -> Array:
        size, df = self._parameters(size, df)
        require(df > 0, "df <= 0")
        return 2 * self.standard_gamma(df / 2, size)

    def f(self, dfnum: Any, dfden: Any, size: Any = None) -> Array:
        size, above, below = self._parameters(size, dfnum, dfden)
        return self.chisquare(above, size) / self.chisquare(below, size) * (below / above)  # type: ignore[no-any-return]

    def noncentral_chisquare(self, df: Any, nonc: Any, size: Any = None) -> Array:
        size, df, nonc = self._parameters(size, df, nonc)
        require((df > 0) & (nonc >= 0), "df <= 0 or nonc < 0")
        return self.chisquare(df + 2 * self.poisson(nonc / 2, size), size)

    def noncentral_f(self, dfnum: Any, dfden: Any, nonc: Any, size: Any = None) -> Array:
        size, above, below, nonc = self._parameters(size, dfnum, dfden, nonc)
        ratio = self.noncentral_chisquare(above, nonc, size) / self.chisquare(below, size)
        return ratio * (below / above)  # type: ignore[no-any-return]

    def wald(self, mean: Any, scale: Any, size: Any = None) -> Array:
        """Michael, Schucany and Haas: one of a quadratic's two roots, whose product is mean**2."""
        size, mean, scale = self._parameters(size, mean, scale)
        require((mean > 0) & (scale > 0), "mean <= 0 or scale <= 0")
        y = self.standard_normal(size) ** 2 * (mean / (2 * scale))
        factor = 1 + y + apply("sqrt", y * (y + 2))
        return apply("where", self.random(size) * (1 + factor) < 1, mean * factor, mean / factor)

    def vonmises(self, mu: Any, kappa: Any, size: Any = None) -> Array:
        size, mu, kappa = self._parameters(size, mu, kappa)
        require((kappa >= 0) & (kappa < 1e150), "kappa must be from 0 to 1e150")
        angles = self._by_trial(_rejection.von_mises, size, kappa) + mu
        return angles - 2 * math.pi * apply("round", angles / (2 * math.pi))  # type: ignore[no-any-return]

    def _log_gamma(self, shape: Any, size: Shape) -> Array:
        """For a small shape, the value itself could round to 0."""
        logarithm = apply("log", self.standard_gamma(shape + 1, size))
        return logarithm - self.standard_exponential(size) / shape  # type: ignore[no-any-return]

    def beta(self, a: Any, b: Any, size: Any = None) -> Array:
        size, a, b = self._parameters(size, a, b)
        require((a > 0) & (b > 0), "a <= 0 or b <= 0")
        return 1 / (1 + apply("exp", self._log_gamma(b, size) - self._log_gamma(a, size)))

    def dirichlet(self, alpha: Any, size: Any = None) -> Array:
        alpha = self._array(alpha)
        require(alpha.ndim == 1 and alpha >= 0, "alpha is a vector, with no negative element")
        logarithms = self._log_gamma(alpha, shape_for(size) + alpha.shape)
        shares = apply("exp", logarithms - logarithms.max(-1, keepdims=True))
        return shares / shares.sum(-1, keepdims=True)

    def geometric(self, p: Any, size: Any = None) -> Array:
        size, p = self._parameters(size, p)
        require((p > 0) & (p <= 1), "p <= 0, p > 1 or p is NaN")
        counts = apply("floor", self.standard_exponential(size) / -apply("log1p", -p)) + 1
        return as_dtype(apply("minimum", counts, 2.0**63 - 1024), "int64")

    def logseries(self, p: Any, size: Any = None) -> Array:
        """Kemp's mixture of geometric distributions."""
        size, p = self._parameters(size, p)
        require((p >= 0) & (p < 1), "p < 0, p >= 1 or p is NaN")
        return self.geometric((1 - p) ** self.random(size), size)

    def zipf(self, a: Any, size: Any = None) -> Array:
        size, a = self._parameters(size, a)
        require(a > 1, "a <= 1 or a is NaN")
        return as_dtype(self._by_trial(_rejection.zipf, size, a), "int64")

    def hypergeometric(self, ngood: Any, nbad: Any, nsample: Any, size: Any = None) -> Array:
        size, *given = self._parameters(size, ngood, nbad, nsample)
        good, bad, sample = (each // 1 for each in given)
        require(
            (good >= 0) & (good < 1e9) & (bad >= 0) & (bad < 1e9),
            "ngood and nbad are from 0 to 1e9",
        )
        require((sample >= 0) & (sample <= good + bad), "nsample is from 0 to ngood + nbad")
        return as_dtype(self._by_trial(_rejection.hypergeometric, size, good, bad, sample), "int64")

    def poisson(self, lam: Any = 1.0, size: Any = None) -> Array:
        size, lam = self._parameters(size, lam)
        require((lam >= 0) & (lam < 1e13), "lam must be from 0 to 1e13")
        return as_dtype(self._by_trial(_rejection.poisson, size, lam), "int64")

    def binomial(self, n: Any, p: Any, size: Any = None) -> Array:
        size, n, p = self._parameters(size, n, p)
        require(
            (n >= 0) & (n < 1e13) & (p >= 0) & (p <= 1), "n is from 0 to 1e13, and p from 0 to 1"
        )
        return as_dtype(self._by_trial(_rejection.binomial, size, n // 1, p), "int64")

    def negative_binomial(self, n: Any, p: Any, size: Any = None) -> Array:
        size, n, p = self._parameters(size, n, p)
        require((n > 0) & (p > 0) & (p <= 1), "n <= 0, p <= 0 or p > 1")
        return self.poisson(self.gamma(n, (1 - p) / p, size), size)

    def multinomial(self, n: Any, pvals: Any, size: Any = None) -> Array:
        """The last outcome takes whatever chance the others leave."""
        chances = as_dtype(self._array(pvals), "float64")
        require(chances.ndim and (chances >= 0) & (chances <= 1), "pvals are from 0 to 1")
        require(chances[..., :-1].sum(-1) <= 1 + 1e-12, "sum(pvals[:-1]) > 1.0")
        size, left, _ = self._parameters(size, n, chances[..., 0])
        require(left >= 0, "n < 0")
        given, outcomes = chances[..., :-1], chances.shape[-1]
        last = apply("maximum", 1 - given.sum(-1, keepdims=True), 0)
        chances = join([given, last], chances.ndim - 1, "float64")
        # Each round shares out every count between the two halves of its outcomes.
        rounds, batch = (outcomes - 1).bit_length(), chances.shape[:-1]
        chances = pad(chances, [(0, 0)] * len(batch) + [(0, (1 << rounds) - outcomes)])
        counts = broadcast_to(as_dtype(self._array(left), "int64"), size)[..., None]
        for done in range(rounds):
            halves = chances.reshape(*batch, 1 << done, 2, 1 << rounds - done - 1).sum(-1)
            first = self.binomial(counts, apply("fmax", halves[..., 0] / halves.sum(-1), 0))
            counts = stacked([first, counts - first], -1).reshape(*size, 2 << done)
        return counts[..., :outcomes].copy()

    def multivariate_normal(
        self,
        mean: Any,
        cov: Any,
        size: Any = None,
        check_valid: str = "warn",
        tol: float = 1e-8,
        *,
        method: str = "svd",
    ) -> Array:
        """A covariance that is not positive semidefinite is an error, unless it is ignored."""
        require(method in ("svd", "eigh", "cholesky"), "method is 'svd', 'eigh' or 'cholesky'")
        mean, cov = self._array(mean), as_dtype(self._array(cov), "float64")
        require(
            mean.ndim == 1 and cov.shape == mean.shape * 2, "cov is square, and as long as mean"
        )
        values, vectors = linalg.eigh(cov)
        root = (vectors * apply("sqrt", abs(values))) @ vectors.T  # whatever the vectors' signs
        if check_valid != "ignore":
            is_near = abs(root @ root - cov) <= tol * (1 + abs(cov).max())
            require(is_near, "covariance is not symmetric positive-semidefinite")
        return self.standard_normal(shape_for(size) + mean.shape) @ root + mean  # type: ignore[no-any-return]

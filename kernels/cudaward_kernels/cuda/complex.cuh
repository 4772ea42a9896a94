// Complex arithmetic. Special values and branch cuts are those of C99's annex G, except where
// NumPy has a formula of its own. The inverse functions are Kahan's, from "Branch Cuts for Complex
// Elementary Functions".
#pragma once

#include "numbers.cuh"

#define OF_COMPLEX template <class T> Complex<T>
// One copy serves all the elements that a thread has in hand, which shortens compiling.
#define LONG_OF_COMPLEX template <class T> __noinline__ Complex<T>
#define TEST_OF_COMPLEX template <class T> bool

template <class T> constexpr T EPSILON = sizeof(T) == 4 ? TWO_TO<-23> : TWO_TO<-52>;
// A few of these can be added.
template <class T> constexpr T VAST = sizeof(T) == 4 ? TWO_TO<124> : TWO_TO<1020>;
template <class T> constexpr T EXP_LIMIT = sizeof(T) == 4 ? 88 : 709;
constexpr double LN_2 = 0.6931471805599453, HALF_PI = 1.5707963267948966;

OF_COMPLEX operator-(Complex<T> z) { return {-z.re, -z.im}; }
OF_COMPLEX operator+(Complex<T> z, Complex<T> w) { return {z.re + w.re, z.im + w.im}; }
OF_COMPLEX operator-(Complex<T> z, Complex<T> w) { return {z.re - w.re, z.im - w.im}; }
OF_COMPLEX operator*(Complex<T> z, T scale) { return {z.re * scale, z.im * scale}; }
OF_COMPLEX operator/(Complex<T> z, T scale) { return {z.re / scale, z.im / scale}; }
OF_COMPLEX operator*(Complex<T> z, Complex<T> w) {
    return {z.re * w.re - z.im * w.im, z.re * w.im + z.im * w.re};
}

// As NumPy's multiply rounds on a processor with fused multiply-add. Its power does not fuse.
OF_COMPLEX times(Complex<T> z, Complex<T> w) {
    return {fma(z.re, w.re, -(z.im * w.im)), fma(z.re, w.im, z.im * w.re)};
}

// Smith's method, which squares nothing.
OF_COMPLEX operator/(Complex<T> z, Complex<T> w) {
    if (w.re == 0 && w.im == 0) return z / T(0);
    if (fabs(w.re) >= fabs(w.im)) {
        const T ratio = w.im / w.re;
        return Complex<T>{z.re + z.im * ratio, z.im - z.re * ratio} * (1 / (w.re + w.im * ratio));
    }
    const T ratio = w.re / w.im;
    return Complex<T>{z.re * ratio + z.im, z.im * ratio - z.re} * (1 / (w.im + w.re * ratio));
}

OF_COMPLEX reciprocal(Complex<T> z) {
    const bool is_flat = fabs(z.im) <= fabs(z.re);
    const T ratio = is_flat ? z.im / z.re : z.re / z.im;
    if (is_flat) return Complex<T>{1, -ratio} / (z.re + z.im * ratio);
    return Complex<T>{ratio, -1} / (z.re * ratio + z.im);
}

// NumPy orders by the real part, and then by the imaginary one.
TEST_OF_COMPLEX operator<(Complex<T> z, Complex<T> w) {
    return z.re == w.re ? z.im < w.im : z.re < w.re && !is_nan(z.im) && !is_nan(w.im);
}
TEST_OF_COMPLEX operator==(Complex<T> z, Complex<T> w) { return z.re == w.re && z.im == w.im; }
TEST_OF_COMPLEX operator<=(Complex<T> z, Complex<T> w) { return z < w || z == w; }
TEST_OF_COMPLEX operator>=(Complex<T> z, Complex<T> w) { return w <= z; }
TEST_OF_COMPLEX is_infinite(Complex<T> z) { return isinf(z.re) || isinf(z.im); }
TEST_OF_COMPLEX exceeds(Complex<T> z, T limit) { return fabs(z.re) > limit || fabs(z.im) > limit; }

OF_COMPLEX swapped(Complex<T> z) { return {z.im, z.re}; }
OF_COMPLEX times_i(Complex<T> z) { return {-z.im, z.re}; }
OF_COMPLEX undefined() { return {not_a_number<T>(), not_a_number<T>()}; }

// Unlike NumPy's comparisons, its clip overlooks a NaN where the real parts decide.
OF_COMPLEX clipped(Complex<T> z, Complex<T> low, Complex<T> high) {
    if (!is_nan(z) && !(low.re < z.re || low < z)) z = low;
    return is_nan(z) || z.re < high.re || z < high ? z : high;
}

// NumPy takes a length that overflows for an infinite imaginary part.
OF_COMPLEX direction(Complex<T> z) {
    if (isinf(z.re) && isinf(z.im)) return undefined<T>();
    const T length = hypotenuse(z.re, z.im);
    if (isinf(z.re)) return {copysign(T(1), z.re), 0};
    if (isinf(length)) return {0, copysign(T(1), z.im)};
    return length == 0 ? Complex<T>{0, 0} : z / length;
}

LONG_OF_COMPLEX sqrt(Complex<T> z) {
    if (isinf(z.im)) return {infinity<T>(), z.im};
    if (z.re == 0 && z.im == 0) return {0, z.im};
    const T scale = exceeds(z, VAST<T>) ? T(0.5) : exceeds(z, 1 / VAST<T>) ? 1 : 1 / EPSILON<T>;
    const Complex<T> scaled = z * (scale * scale);
    const T major = sqrt((fabs(scaled.re) + hypotenuse(scaled.re, scaled.im)) / 2) / scale;
    const T minor = fabs(z.im) / (2 * major);
    if (z.re >= 0) return {major, copysign(minor, z.im)};
    return {minor, copysign(major, z.im)};
}

// w * e^x * scale, which may be finite where e^x is not.
OF_COMPLEX vast_exp_times(T x, Complex<T> w, T scale) {
    const T root = exp(x / 4);
    return w * (root * scale) * root * root * root;
}

inline void sine_and_cosine(float angle, float* s, float* c) { sincosf(angle, s, c); }
inline void sine_and_cosine(double angle, double* s, double* c) { sincos(angle, s, c); }
OF_COMPLEX unit(T angle) {
    Complex<T> z;
    sine_and_cosine(angle, &z.im, &z.re);
    return z;
}

LONG_OF_COMPLEX exp(Complex<T> z) {
    if (z.im == 0) return {exp(z.re), z.im};
    if (isinf(z.re) && !isfinite(z.im))
        return z.re > 0 ? Complex<T>{z.re, z.im - z.im} : Complex<T>{0, copysign(T(0), z.im)};
    const Complex<T> turn = unit(z.im);
    return z.re > EXP_LIMIT<T> ? vast_exp_times(z.re, turn, T(1)) : turn * exp(z.re);
}

LONG_OF_COMPLEX expm1(Complex<T> z) {
    const Complex<T> turn = unit(z.im);
    const T half = sin(z.im / 2);
    return {expm1(z.re) * turn.re - 2 * half * half, exp(z.re) * turn.im};
}

template <class T> T log_of_length(Complex<T> z) {
    const T length = hypotenuse(z.re, z.im);
    if (length > T(0.7) && length < T(1.4)) {
        // Each square is split into two exact parts, since nearly all of their sum cancels.
        const T a = fmax(fabs(z.re), fabs(z.im)), b = fmin(fabs(z.re), fabs(z.im));
        const T aa = a * a, bb = b * b;
        return log1p((aa - 1) + bb + (fma(a, a, -aa) + fma(b, b, -bb))) / 2;
    }
    if (length < VAST<T> && length > 1 / VAST<T>) return log(length);
    const T scale = length < 1 ? 1 / EPSILON<T> : EPSILON<T>;
    return log(hypotenuse(z.re * scale, z.im * scale)) - log(scale);
}

LONG_OF_COMPLEX log(Complex<T> z) { return {log_of_length(z), atan2(z.im, z.re)}; }
LONG_OF_COMPLEX log1p(Complex<T> z) {
    return {log(hypotenuse(z.re + 1, z.im)), atan2(z.im, z.re + 1)};
}

// Annex G's product: an infinity times anything but zero is an infinity.
OF_COMPLEX careful_product(Complex<T> z, Complex<T> w) {
    const Complex<T> product = z * w;
    if (!is_nan(product.re) || !is_nan(product.im)) return product;
    const auto tamed = [](Complex<T> v) {
        const auto part = [&](T x) {
            return is_infinite(v) ? copysign(T(isinf(x)), x) : is_nan(x) ? copysign(T(0), x) : x;
        };
        return Complex<T>{part(v.re), part(v.im)};
    };
    const bool overflows = is_infinite(z * w.re) || is_infinite(z * w.im);
    if (!is_infinite(z) && !is_infinite(w) && !overflows) return product;
    return tamed(z) * tamed(w) * infinity<T>();
}

LONG_OF_COMPLEX pow(Complex<T> z, Complex<T> w) {
    const Complex<T> zero = {0, 0}, one = {1, 0};
    if (w == zero) return one;
    if (z == zero) return w.re > 0 ? zero : undefined<T>();
    if (w.im != 0 || !(fabs(w.re) < 100) || w.re != trunc(w.re))
        return exp(careful_product(w, log(z)));
    // Small whole powers are multiplied out, so that i * i is exactly -1.
    if (w.re == 1) return z;
    if (w.re == 2) return z * z;
    if (w.re == 3) return z * (z * z);
    Complex<T> power = one;
    for (int rest = fabs(w.re); rest; rest >>= 1, z = z * z)
        if (rest & 1) power = power * z;
    return w.re < 0 ? one / power : power;
}

LONG_OF_COMPLEX sinh(Complex<T> z) {
    if (z.im == 0) return {sinh(z.re), z.im};
    if (!isfinite(z.im) && (z.re == 0 || isinf(z.re)))
        return {z.re == 0 ? z.re : infinity<T>(), z.im - z.im};
    const Complex<T> turn = unit(z.im);
    if (!(fabs(z.re) > EXP_LIMIT<T>)) return {sinh(z.re) * turn.re, cosh(z.re) * turn.im};
    return vast_exp_times(fabs(z.re), Complex<T>{z.re < 0 ? -turn.re : turn.re, turn.im}, T(0.5));
}

LONG_OF_COMPLEX cosh(Complex<T> z) {
    if (z.im == 0) return {cosh(z.re), z.im * copysign(T(1), z.re)};
    if (!isfinite(z.im) && z.re == 0) return {z.im - z.im, 0};
    if (!isfinite(z.im) && isinf(z.re)) return {infinity<T>(), z.im - z.im};
    const Complex<T> turn = unit(z.im);
    if (!(fabs(z.re) > EXP_LIMIT<T>)) return {cosh(z.re) * turn.re, sinh(z.re) * turn.im};
    return vast_exp_times(fabs(z.re), Complex<T>{turn.re, z.re < 0 ? -turn.im : turn.im}, T(0.5));
}

LONG_OF_COMPLEX tanh(Complex<T> z) {
    if (z.im == 0) return {tanh(z.re), z.im};
    if (!isfinite(z.im) && z.re == 0) return {z.re, z.im - z.im};
    if (!isfinite(z.im) && isinf(z.re)) return {copysign(T(1), z.re), copysign(T(0), z.im)};
    const Complex<T> turn = unit(z.im);
    if (fabs(z.re) > 22 && isfinite(z.im))  // the real part has rounded to 1
        return {copysign(T(1), z.re), 4 * turn.re * turn.im * exp(-2 * fabs(z.re))};
    const T s = sinh(z.re);
    return Complex<T>{s * cosh(z.re), turn.re * turn.im} / (s * s + turn.re * turn.re);
}

LONG_OF_COMPLEX asin(Complex<T> z) {
    if (exceeds(z, 1 / EPSILON<T>))
        return {atan2(z.re, fabs(z.im)), copysign(log_of_length(z) + T(LN_2), z.im)};
    const Complex<T> a = sqrt(Complex<T>{1 - z.re, -z.im}), b = sqrt(Complex<T>{1 + z.re, z.im});
    const T re = z.re == 0 ? z.re : atan2(z.re, a.re * b.re - a.im * b.im);
    return {re, copysign(asinh(a.re * b.im - a.im * b.re), z.im)};
}

LONG_OF_COMPLEX acos(Complex<T> z) {
    if (exceeds(z, 1 / EPSILON<T>))
        return {atan2(fabs(z.im), z.re), -copysign(log_of_length(z) + T(LN_2), z.im)};
    const Complex<T> a = sqrt(Complex<T>{1 - z.re, -z.im}), b = sqrt(Complex<T>{1 + z.re, z.im});
    const T re = z.re == 0 ? T(HALF_PI) : 2 * atan2(a.re, b.re);
    return {re, -copysign(asinh(b.re * a.im - b.im * a.re), z.im)};
}

OF_COMPLEX acosh(Complex<T> z) {
    const Complex<T> w = acos(z);
    return {fabs(w.im), copysign(w.re, z.im)};
}

LONG_OF_COMPLEX atanh(Complex<T> z) {
    const T x = fabs(z.re), y = z.im;
    if (exceeds(z, 16 / EPSILON<T>)) {
        const T half = hypotenuse(x / 2, y / 2);
        const T im = is_nan(y) || (is_nan(x) && !isinf(y)) ? x + y : copysign(T(HALF_PI), y);
        return {copysign(isinf(half) ? 0 : x / half / 4 / half, z.re), im};
    }
    T re = x == 0 ? 0 : log1p(4 * x / ((1 - x) * (1 - x) + y * y)) / 4;
    if (x == 1 && fabs(y) < EPSILON<T>) re = (T(LN_2) - log(fabs(y))) / 2;  // y * y may underflow
    return {copysign(re, z.re), atan2(2 * y, (1 - x) * (1 + x) - y * y) / 2};
}

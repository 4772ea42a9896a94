// NumPy's arithmetic on integers and reals, where that is not C++'s.
#pragma once

#include "dtypes.cuh"

// Signed overflow is undefined, and C++ makes a signed int of every narrower type.
template <class T, IF(!IS<T, INTEGER>)> T wrapping(T x) { return x; }
template <class T, IF(IS<T, INTEGER> && sizeof(T) == 8)> uint64 wrapping(T x) { return x; }
template <class T, IF(IS<T, INTEGER> && sizeof(T) != 8)> uint32 wrapping(T x) { return x; }

template <class T, IF(IS<T, SIGNED | REAL>)> bool is_negative(T x) { return x < 0; }
template <class T, IF(!IS<T, SIGNED | REAL>)> bool is_negative(T) { return false; }

template <class T> bool is_nan(T x) { return x != x; }
template <class T> bool is_nan(Complex<T> z) { return is_nan(z.re) || is_nan(z.im); }

template <class T> T plus(T x, T y) { return T(wrapping(x) + wrapping(y)); }
template <class T> T times(T x, T y) { return T(wrapping(x) * wrapping(y)); }
template <class T> T negated(T x) { return T(-wrapping(x)); }
template <class T> T larger(T x, T y) { return is_nan(x) || x >= y ? x : y; }
template <class T> T smaller(T x, T y) { return is_nan(x) || x <= y ? x : y; }
template <class T> T larger_number(T x, T y) { return is_nan(y) || x >= y ? x : y; }
template <class T> T smaller_number(T x, T y) { return is_nan(y) || x <= y ? x : y; }

// C++ would make the int64 of such a pair unsigned.
template <class T> bool is_less(T x, T y) { return x < y; }
inline bool is_less(int64 x, uint64 y) { return x < 0 || uint64(x) < y; }
inline bool is_less(uint64 x, int64 y) { return y >= 0 && x < uint64(y); }
template <class T> bool is_at_most(T x, T y) { return x <= y; }
template <class X, class Y> bool is_at_most(X x, Y y) { return !is_less(y, x); }
template <class T> bool is_equal(T x, T y) { return x == y; }
template <class X, class Y> bool is_equal(X x, Y y) { return !is_less(x, y) && !is_less(y, x); }

template <class T> struct Division { T quotient, remainder; };

// The quotient is rounded down, so the remainder has the divisor's sign.
template <class T, IF(IS<T, INTEGER>)> Division<T> floor_division(T x, T y) {
    if (y == 0) return {0, 0};
    if (IS<T, SIGNED> && y == T(-1)) return {negated(x), 0};  // the lowest would overflow
    const T quotient = x / y, remainder = x - quotient * y;
    if (!remainder || is_negative(remainder) == is_negative(y)) return {quotient, remainder};
    return {T(quotient - 1), T(remainder + y)};
}

template <class T, IF(IS<T, INTEGER>)> T truncated_remainder(T x, T y) {
    return y == 0 || (IS<T, SIGNED> && y == T(-1)) ? 0 : x % y;
}

template <class T, IF(IS<T, REAL>)> T truncated_remainder(T x, T y) {
#if __CUDACC_VER_MAJOR__ < 12
    // The old fmodf never returns if its rough logarithm of the largest float rounds up.
    return fmod(double(x), double(y));
#else
    return fmod(x, y);
#endif
}

template <class T, IF(IS<T, REAL>)> Division<T> floor_division(T x, T y) {
    T remainder = truncated_remainder(x, y);
    if (y == 0) return {x / y, remainder};
    T quotient = (x - remainder) / y;  // within rounding of a whole number
    if (remainder == 0) {
        remainder = copysign(T(0), y);
    } else if ((remainder < 0) != (y < 0)) {
        remainder += y;
        quotient -= 1;
    }
    if (quotient == 0) return {copysign(T(0), x / y), remainder};
    const T below = floor(quotient);
    return {quotient - below > T(0.5) ? below + 1 : below, remainder};
}

template <class T> T common_divisor(T x, T y) {
    Bits<T> a = is_negative(x) ? negated(x) : x, b = is_negative(y) ? negated(y) : y;
    while (b) {
        const Bits<T> rest = a % b;
        a = b, b = rest;
    }
    return a;
}

template <class T> T integer_power(T base, T exponent) {
    T power = 1;
    for (Bits<T> rest = exponent; rest; rest >>= 1, base = times(base, base))
        if (rest & 1) power = times(power, base);
    return power;
}

// The pow of CUDA 9 takes a half for an odd number, and keeps the sign of -0 and -inf.
template <class T> T real_power(T x, T y) {
    if (y == 2) return x * x;
    return pow(fabs(y) == T(0.5) && (x == 0 || isinf(x)) ? fabs(x) : x, y);
}

// A negative count is a very large one.
template <class T> bool shifts_everything_out(T count) { return Bits<T>(count) >= 8 * sizeof(T); }

// CUDA's hypot may be two units out: enough to miss a whole answer, or to overflow.
template <class T> T hypotenuse(T x, T y) {
    const T longer = larger(fabs(x), fabs(y)), shorter = smaller(fabs(x), fabs(y));
    if (shorter < longer * T(TWO_TO<-30>)) return longer;
    if (longer > T(TWO_TO<-30>) && longer < T(TWO_TO<60>)) return sqrt(fma(x, x, y * y));
    if (!(longer > 1) || isinf(longer)) return hypot(x, y);
    const T down = T(sizeof(T) == 4 ? TWO_TO<-70> : TWO_TO<-520>);
    x *= down, y *= down;
    return sqrt(fma(x, x, y * y)) * (1 / down);
}

template <class T> T log_add_exp(T x, T y) {
    if (x == y) return x + T(0.6931471805599453);  // infinities too, whose difference is NaN
    return larger(x, y) + log1p(exp(-fabs(x - y)));
}

template <class Dtype, class T> Dtype next_after(T x, T y) {
    if (is_nan(x) || is_nan(y)) return cast<Dtype>(x + y);
    if (x == y) return cast<Dtype>(y);
    const Bits<Dtype> bits = reinterpreted<Bits<Dtype>>(cast<Dtype>(x == 0 ? copysign(x, y) : x));
    const bool grows = x == 0 || (x < y) == (x > 0);
    return reinterpreted<Dtype>(Bits<Dtype>(grows ? bits + 1 : bits - 1));
}

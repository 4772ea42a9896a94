// The reductions, each as a State that takes in elements of type T and can be joined to another.
//
//   empty()                           of no elements
//   add(element, position, length)    positions rise from call to call
//   join(other)
//   answer(length, correction)
#pragma once

#include "complex.cuh"

template <class T> struct Parts { typedef T Real; };
template <class T> struct Parts<Complex<T>> { typedef T Real; };

template <class T> T dot(T x, T y) { return x * y; }
template <class T> T dot(Complex<T> z, Complex<T> w) { return z.re * w.re + z.im * w.im; }

// An exact quotient would take longer than loading the element that it is for.
inline float one_in(float count) { return __fdividef(1, count); }
inline double one_in(double count) { return 1 / count; }

// What nothing is above, or what nothing is below.
template <class T, IF(IS<T, REAL>)> T extreme(bool highest) {
    return highest ? infinity<T>() : -infinity<T>();
}
template <class T, IF(IS<T, SIGNED>)> T extreme(bool highest) {
    return T((1ull << (8 * sizeof(T) - 1)) - highest);
}
template <class T, IF(IS<T, UNSIGNED | BOOL>)> T extreme(bool highest) {
    return T(highest ? ~0ull : 0);
}
template <class T, IF(IS<T, COMPLEX>)> T extreme(bool highest) {
    const auto part = extreme<typename Parts<T>::Real>(highest);
    return {part, part};
}

#define FOLD(Name, identity, operation)                                       \
    template <class T> struct Name {                                          \
        static constexpr bool CENTRED = false;                                \
        T value;                                                              \
        static Name empty() { return {identity}; }                            \
        void add(T x, int64, int64) { value = operation(value, x); }          \
        void join(Name other) { value = operation(value, other.value); }      \
        T answer(int64, double) const { return value; }                       \
    };

FOLD(Sum, cast<T>(0), plus)
FOLD(Times, cast<T>(1), times)
FOLD(Least, extreme<T>(true), smaller)
FOLD(Greatest, extreme<T>(false), larger)

// It passes over NaN. If there is nothing else, the answer is still one of the elements.
template <class T, bool GREATEST> struct BestNumber {
    static constexpr bool CENTRED = false;
    T value;
    int is_set;

    static BestNumber empty() { return {}; }
    void add(T x, int64, int64) {
        *this = {!is_set ? x : GREATEST ? larger_number(value, x) : smaller_number(value, x), true};
    }
    void join(BestNumber other) {
        if (other.is_set) add(other.value, 0, 0);
    }
    T answer(int64, double) const { return value; }
};

template <class T> using LeastNumber = BestNumber<T, false>;
template <class T> using GreatestNumber = BestNumber<T, true>;

template <class T> struct Product : Times<T> {
    static Product empty() { return reinterpreted<Product>(Times<T>::empty()); }
};

// NumPy multiplies from left to right. Any two factors after an infinity leave NaN in both parts,
// so only the last two must wait their turn, and they must never meet a spare factor of 1.
template <class T> struct Product<Complex<T>> {
    static constexpr bool CENTRED = false;
    Complex<T> others, last_but_one, last;

    static Product empty() { return {{1, 0}, {0, 0}, {0, 0}}; }

    void add(Complex<T> element, int64 position, int64 length) {
        if (position == length - 1) last = element;
        else if (position == length - 2) last_but_one = element;
        else others = times(others, element);
    }

    void join(Product other) {  // at most one of the two has met each of the last elements
        others = times(others, other.others);
        last_but_one = last_but_one + other.last_but_one;
        last = last + other.last;
    }

    Complex<T> answer(int64 length, double) const {
        const Complex<T> before = length > 1 ? others * last_but_one : others;
        return length > 0 ? before * last : before;
    }
};

template <class T> T shared_among(T total, int64 count) { return total / T(count); }
// NumPy divides by count + 0j, so an infinity in one part makes the other NaN.
OF_COMPLEX shared_among(Complex<T> z, int64 count) {
    return Complex<T>{z.re + z.im * 0, z.im - z.re * 0} / T(count);
}

template <class T> struct Mean : Sum<T> {
    static Mean empty() { return reinterpreted<Mean>(Sum<T>::empty()); }
    T answer(int64 length, double) const { return shared_among(this->value, length); }
};

// Welford's update and Chan's join. They lose digits to a large mean, so the kernel first
// subtracts one of the elements from all.
template <class T> struct Variance {
    static constexpr bool CENTRED = true;
    typedef typename Parts<T>::Real Real;
    T mean;
    Real count, squares;

    static Variance empty() { return {}; }

    void add(T element, int64, int64) {
        const T deviation = element - mean;
        count += 1;
        mean = mean + deviation * one_in(count);
        squares += dot(deviation, element - mean);
    }

    void join(Variance other) {
        if (other.count == 0) return;
        const T gap = other.mean - mean;
        const Real share = other.count / (count + other.count);
        mean = mean + gap * share;
        squares += other.squares + dot(gap * (count * share), gap);
        count += other.count;
    }

    Real answer(int64 length, double correction) const {
        return squares / Real(larger(length - correction, 0.0));
    }
};

template <class T> struct Deviation : Variance<T> {
    static Deviation empty() { return Deviation(); }
    auto answer(int64 length, double correction) const {
        return sqrt(Variance<T>::answer(length, correction));
    }
};

// The first NaN, or else the first of the best.
template <class T, bool GREATEST> struct Where {
    static constexpr bool CENTRED = false;
    T value;
    int64 position;  // stays 0 if nothing beats the worst of values, and then all are equal

    static bool beats(T x, T y) { return !is_nan(y) && (is_nan(x) || (GREATEST ? y < x : x < y)); }
    static Where empty() { return {extreme<T>(!GREATEST), 0}; }

    void add(T element, int64 at, int64) {
        if (beats(element, value)) *this = {element, at};
    }

    void join(Where other) {
        if (beats(other.value, value) || (!beats(value, other.value) && other.position < position))
            *this = other;
    }

    int64 answer(int64, double) const { return position; }
};

template <class T> using WhereLeast = Where<T, false>;
template <class T> using WhereGreatest = Where<T, true>;

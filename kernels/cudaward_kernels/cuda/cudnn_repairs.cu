// What cuDNN gets wrong about infinities and NaN, put right in one pass over its result.
// Only an element with a suspect value is computed again, from its own window.

constexpr unsigned THREADS = 256, PER_THREAD = 4;  // as cudnn_repairs.py launches them

// Pooling sees each plane as an image of one channel, with one filter.
struct Geometry {
    int channels, height, width;
    int filters, depth, window_height, window_width;
    int result_height, result_width, filters_per_group;
    int stride_down, stride_across, pad_down, pad_across, dilation_down, dilation_across;
};

// Gives `visit` each element of the result that falls to this thread, once all are being loaded.
template <class T, class Visit>
__device__ void for_each(const T* result, unsigned count, Visit visit) {
    const unsigned first = blockIdx.x * THREADS * PER_THREAD + threadIdx.x;
    T values[PER_THREAD];
#pragma unroll
    for (unsigned i = 0; i < PER_THREAD; ++i)
        if (first + i * THREADS < count) values[i] = result[first + i * THREADS];
#pragma unroll
    for (unsigned i = 0; i < PER_THREAD; ++i)
        if (first + i * THREADS < count) visit(first + i * THREADS, values[i]);
}

// Gives `visit` each input that this element of the result depends on, and the index of its weight.
template <class T, class Visit>
__device__ void for_window(const Geometry& g, const T* images, unsigned index, T padding,
                           Visit visit) {
    const int column = index % g.result_width, row = index / g.result_width % g.result_height;
    const int plane = index / g.result_width / g.result_height, filter = plane % g.filters;
    int channel = plane / g.filters * g.channels + filter / g.filters_per_group * g.depth;
    int weight = filter * g.depth * g.window_height * g.window_width;
#pragma unroll 1
    for (int layer = 0; layer < g.depth; ++layer, ++channel)
#pragma unroll 1
        for (int down = 0; down < g.window_height; ++down)
#pragma unroll 1
            for (int across = 0; across < g.window_width; ++across) {
                const int y = row * g.stride_down - g.pad_down + down * g.dilation_down;
                const int x = column * g.stride_across - g.pad_across + across * g.dilation_across;
                const bool is_inside = y >= 0 && y < g.height && x >= 0 && x < g.width;
                visit(is_inside ? images[(channel * g.height + y) * g.width + x] : padding,
                      weight++);
            }
}

// Winograd's algorithm and the FFT turn one infinity or NaN into NaN for a whole tile or image.
// This adds the bias too, if there is one, which would otherwise take a pass of its own.
extern "C" __global__ void finish_convolution(Geometry g, unsigned count, float* result,
                                              const float* images, const float* filters,
                                              const float* bias) {
    for_each(result, count, [&](unsigned index, float sum) {
        const bool is_finite = (__float_as_uint(sum) & 0x7f800000) != 0x7f800000;
        if (!is_finite) {
            sum = 0;
            for_window(g, images, index, 0.0f,
                       [&](float value, int weight) { sum += value * filters[weight]; });
        }
        if (bias) sum += bias[index / (g.result_height * g.result_width) % g.filters];
        if (bias || !is_finite) result[index] = sum;
    });
}

// cuDNN starts each maximum at the lowest finite number, which then wins over a window of -inf.
// In every format, that number's bits are one less than those of -inf.
template <class Bits>
__device__ void finish_maximum(const Geometry& g, unsigned count, Bits* result, const Bits* images,
                               Bits minus_infinity) {
    for_each(result, count, [&](unsigned index, Bits maximum) {
        if (maximum != Bits(minus_infinity - 1)) return;
        bool is_there = false;
        for_window(g, images, index, minus_infinity,
                   [&](Bits value, int) { is_there |= value == maximum; });
        if (!is_there) result[index] = minus_infinity;
    });
}

#define FINISH_MAXIMUM(size, Bits)                                                                \
    extern "C" __global__ void finish_maximum_##size(Geometry g, unsigned count, Bits* result,    \
                                                     const Bits* images,                          \
                                                     unsigned long long minus_infinity) {         \
        finish_maximum<Bits>(g, count, result, images, minus_infinity);                           \
    }

FINISH_MAXIMUM(2, unsigned short)
FINISH_MAXIMUM(4, unsigned int)
FINISH_MAXIMUM(8, unsigned long long)

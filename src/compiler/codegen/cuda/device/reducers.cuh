// Reducer states. Each starts empty, takes elements with `add`, and takes a later state with `merge`.
#pragma once

#include "math.cuh"

namespace ws {

template <class T>
WS_INLINE T highest() {
  if constexpr (is_real<T>) {
    return __uint_as_float(0x7f800000u);
  } else {
    return same<T, bool> || same<T, u8> ? T(255) : T(~u64{0} >> (65 - 8 * sizeof(T)));
  }
}

template <class T>
WS_INLINE T lowest() {
  if constexpr (is_real<T>) {
    return -highest<T>();
  } else {
    return bit_not(highest<T>());
  }
}

template <class T>
struct Sum {
  T value = 0;
  WS_INLINE void add(T x) { value = ws::add(value, x); }
  WS_INLINE void merge(Sum other) { add(other.value); }
};

template <class T>
WS_INLINE void add_if(Sum<T>& state, bool holds, decltype(Sum<T>::value) x) {
  const T sum = ws::add(state.value, x);
  state.value = holds ? sum : state.value;
}

template <class T>
struct Prod {
  T value = 1;
  WS_INLINE void add(T x) { value = mul(value, x); }
  WS_INLINE void merge(Prod other) { add(other.value); }
};

template <class T>
struct Max {
  T value = lowest<T>();
  WS_INLINE void add(T x) { value = maximum(value, x); }
  WS_INLINE void merge(Max other) { add(other.value); }
};

template <class T>
struct Min {
  T value = highest<T>();
  WS_INLINE void add(T x) { value = minimum(value, x); }
  WS_INLINE void merge(Min other) { add(other.value); }
};

/// The largest or smallest element and its place. NaN beats every number, and places decide ties.
template <class T, class Index, bool Largest, bool LastWins>
struct Extreme {
  T value = Largest ? lowest<T>() : highest<T>();
  Index index = LastWins ? -1 : highest<Index>();

  WS_INLINE void merge(Extreme other) {
    const bool tied = other.value == value || (other.value != other.value && value != value);
    const bool better = other.value != other.value || (Largest ? other.value > value : other.value < value);
    if (tied ? (LastWins ? other.index > index : other.index < index) : better) *this = other;
  }
  WS_INLINE void add(T x, Index at) { merge({x, at}); }
};

/// An element for a state that takes many at once.
template <class T>
struct Guarded {
  T value;
  bool valid;
};

/// The extreme of `Count` elements, and the number of the first that has it; that is `Count` if none is valid.
template <int Count, bool Largest, class T, class ElementAt>
WS_INLINE Extreme<T, int, Largest, false> first_extreme(ElementAt element_at) {
  Guarded<T> x[Count];
  Extreme<T, int, Largest, false> best;
#pragma unroll
  for (int i = 0; i < Count; ++i) {
    x[i] = element_at(i);
    if (x[i].valid) best.value = Largest ? maximum(best.value, x[i].value) : minimum(best.value, x[i].value);
  }
  best.index = Count;
#pragma unroll
  for (int i = Count - 1; i >= 0; --i) best.index = x[i].valid && x[i].value == best.value ? i : best.index;
  if (best.value != best.value) {
#pragma unroll
    for (int i = Count - 1; i >= 0; --i) best.index = x[i].valid && x[i].value != x[i].value ? i : best.index;
  }
  return best;
}

/// The smallest element that is not NaN, if there is one.
template <class T>
struct NanMin {
  T value = __uint_as_float(0x7fc00000u);
  WS_INLINE void add(T x) { value = ::fmin(value, x); }
  WS_INLINE void merge(NanMin other) { add(other.value); }

  template <int Count, class ElementAt>
  WS_INLINE void add_all(ElementAt element_at) {
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      const Guarded<T> element = element_at(i);
      if (element.valid) add(element.value);
    }
  }
};

/// Online softmax: the largest element, and the sum of exp(x - max).
template <class T>
struct Softmax {
  T max = lowest<T>();
  T sum = 0;

  /// The terms that count have exponents near 0, where the fast form is as good as the exact one.
  static WS_INLINE T weight(T x, T top) {
    const T exponent = x - (top == lowest<T>() ? 0 : top);
    if constexpr (same<T, float>) {
      return approximate::flushed_exp2(exponent * approximate::kLog2E);
    } else {
      return ::exp(exponent);
    }
  }

  WS_INLINE void merge(Softmax other) {
    const T top = maximum(max, other.max);
    *this = {top, sum * weight(max, top) + other.sum * weight(other.max, top)};
  }

  template <int Count, class ElementAt>
  WS_INLINE void add_all(ElementAt element_at) {
    T x[Count];
    T top = max;
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      const Guarded<T> element = element_at(i);
      x[i] = element.valid ? element.value : lowest<T>();
      top = maximum(top, x[i]);
    }
    sum *= weight(max, top);
    max = top;
#pragma unroll
    for (int i = 0; i < Count; ++i) sum += weight(x[i], top);
  }
  WS_INLINE void add(T x) {
    add_all<1>([&](int) { return Guarded<T>{x, true}; });
  }
};

/// Welford's mean and sum of squared distances from it, merged by Chan's rule.
template <class T>
struct Moments {
  T mean = 0;
  T m2 = 0;
  T count = 0;

  static WS_INLINE T share(T part, T total) {
    if constexpr (same<T, float>) {
      return part == total ? 1 : part * approximate::flushed_reciprocal(total);
    } else {
      return part == total ? 1 : part / total;
    }
  }

  /// Sums are taken from a pivot near the data, so that a large mean costs no digits and equal elements give 0.
  static WS_INLINE T pivot_near(T x) { return abs(x) < highest<T>() ? x : 0; }

  WS_INLINE void merge(Moments other) {
    if (other.count == 0) return;
    const T distance = other.mean - mean;
    const T step = distance * share(other.count, count + other.count);
    *this = {mean + step, m2 + other.m2 + step * count * distance, count + other.count};
  }

  template <int Count, class ElementAt>
  WS_INLINE void add_all(ElementAt element_at) {
    const Guarded<T> first = element_at(0);
    const T pivot = first.valid ? pivot_near(first.value) : 0;
    Guarded<T> x[Count];
    Moments batch;
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      x[i] = element_at(i);
      if (x[i].valid) batch = {batch.mean + (x[i].value - pivot), 0, batch.count + 1};
    }
    batch.mean = pivot + batch.mean * share(1, batch.count);
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      if (x[i].valid) batch.m2 += (x[i].value - batch.mean) * (x[i].value - batch.mean);
    }
    merge(batch);
  }
  WS_INLINE void add(T x) { merge({x, x - x, 1}); }
  WS_INLINE T mean_or_nan() const { return count == 0 ? T(__uint_as_float(0x7fc00000u)) : mean; }
};

}  // namespace ws

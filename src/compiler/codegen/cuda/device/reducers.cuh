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

/// In order, a product that has reached 0 or infinity stays there, even if the later factors' own product is out of
/// range too. Only their signs, zeros, infinities and NaN then count.
template <class T>
struct RunningProd {
  T value = 1;
  T kind = 1;  // the product with each finite factor but 0 taken as its sign

  static WS_INLINE bool is_ordinary(T x) { return (x != 0) & (abs(x) < highest<T>()); }
  WS_INLINE void merge(RunningProd other) {
    *this = {value * (is_ordinary(value) ? other.value : other.kind), kind * other.kind};
  }
  WS_INLINE void add(T x) { *this = {value * x, kind * (is_ordinary(x) ? ::copysign(T(1), x) : x)}; }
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
    // Operators that don't short-circuit keep it free of branches.
    const bool is_nan = other.value != other.value;
    const bool tied = (other.value == value) | (is_nan & (value != value));
    const bool better = is_nan | (Largest ? other.value > value : other.value < value);
    const bool wins = (tied & (LastWins ? other.index > index : other.index < index)) | (!tied & better);
    value = wins ? other.value : value;
    index = wins ? other.index : index;
  }
  WS_INLINE void add(T x, Index at) { merge({x, at}); }
};

/// An element for a state that takes many at once.
template <class T>
struct Guarded {
  T value;
  bool valid;
};

/// The extreme of `Count` elements, and the number of the first that has it; at least `Count` if none is valid. Finding
/// its group first takes one comparison and one choice an element, in chains that don't wait for each other.
template <int Count, bool Largest, class T, class ElementAt>
WS_INLINE Extreme<T, int, Largest, false> first_extreme(ElementAt element_at) {
  constexpr int kGroup = Count < 32 ? 4 : 8;
  constexpr int kGroups = (Count + kGroup - 1) / kGroup;
  const auto better = [](T a, T b) { return Largest ? maximum(a, b) : minimum(a, b); };
  Extreme<T, int, Largest, false> best;
  const T worst = best.value;
  Guarded<T> x[kGroups][kGroup];
  Guarded<T> extremes[kGroups];
#pragma unroll
  for (int g = 0; g < kGroups; ++g) {
#pragma unroll
    for (int i = 0; i < kGroup; ++i) {
      x[g][i] = g * kGroup + i < Count ? element_at(g * kGroup + i) : Guarded<T>{worst, false};
      const T value = x[g][i].valid ? x[g][i].value : worst;
      extremes[g].value = i == 0 ? value : better(extremes[g].value, value);
      extremes[g].valid = x[g][i].valid || (i > 0 && extremes[g].valid);
    }
    best.value = g == 0 ? extremes[0].value : better(best.value, extremes[g].value);
  }
  const auto is_best = [&](Guarded<T> a) { return a.valid & ((a.value == best.value) | (a.value != a.value)); };
  int first = (kGroups - 1) * kGroup;
#pragma unroll
  for (int g = kGroups - 2; g >= 0; --g) {
    const bool has_it = is_best(extremes[g]);
    first = has_it ? g * kGroup : first;
#pragma unroll
    for (int i = 0; i < kGroup; ++i) {
      Guarded<T>& chosen = x[kGroups - 1][i];
      chosen = {has_it ? x[g][i].value : chosen.value, has_it ? x[g][i].valid : chosen.valid};
    }
  }
  int within = Count;
#pragma unroll
  for (int i = kGroup - 1; i >= 0; --i) within = is_best(x[kGroups - 1][i]) ? i : within;
  best.index = first + within;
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
    // An infinite mean stays so, as a sum would.
    *this = {mean + (abs(mean) < highest<T>() ? step : other.mean), m2 + other.m2 + step * count * distance,
             count + other.count};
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

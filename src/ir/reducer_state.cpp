#include "ir/reducer_state.h"

#include <array>
#include <cmath>

namespace warpsmith {

Op reducer_op(Reducer reducer) {
  constexpr std::array kOps = {Op::Add, Op::Mul, Op::Maximum, Op::Minimum};
  return kOps.at(static_cast<size_t>(reducer));
}

ReducerState::ReducerState(Reducer reducer, DType dtype, bool last_wins)
    : reducer_(reducer), dtype_(dtype), last_wins_(last_wins) {
  if (reducer == Reducer::Prod) first_ = {1, 1};
  if (reducer == Reducer::NanMin) first_ = {NAN};
  if (reducer == Reducer::Max || reducer == Reducer::ArgMax || reducer == Reducer::Softmax) {
    first_ = {-INFINITY, is_float(dtype) ? 0 : lowest_integer(dtype)};
  }
  if (reducer == Reducer::Min || reducer == Reducer::ArgMin) {
    first_ = {INFINITY, is_float(dtype) ? 0 : highest_integer(dtype)};
  }
}

bool ReducerState::beats_best(Scalar x) const {
  const auto beats = [&](auto value, auto best) {
    return value == best ? last_wins_ : (value > best) == (reducer_ == Reducer::ArgMax);
  };
  if (count_ == 0) return true;
  if (!is_float(dtype_)) return beats(x.integer, first_.integer);
  if (std::isnan(first_.real)) return last_wins_ && std::isnan(x.real);
  return std::isnan(x.real) || beats(x.real, first_.real);
}

void ReducerState::add(Scalar x) {
  if (finds_index(reducer_)) {
    if (is_float(dtype_)) x.real = round_to(dtype_, x.real);
    if (beats_best(x)) {
      first_ = x;
      second_.integer = count_;
    }
  } else if (reducer_ == Reducer::Softmax) {
    const double high = info(Op::Maximum).real(first_.real, x.real);
    if (high != -INFINITY) second_.real = second_.real * std::exp(first_.real - high) + std::exp(x.real - high);
    first_.real = high;
  } else if (reducer_ == Reducer::Moments) {
    const double distance = x.real - first_.real;
    const double step = distance / static_cast<double>(count_ + 1);
    first_.real += std::isfinite(first_.real) ? step : x.real;  // an infinite mean stays so, as a sum would
    second_.real += distance * (x.real - first_.real);
  } else if (reducer_ == Reducer::NanMin) {
    first_.real = std::fmin(first_.real, x.real);
  } else if (reducer_ == Reducer::Sum && is_float(dtype_)) {
    // Compensated, or a long sum of like terms would be further off than a float64 kernel may be.
    const double sum = first_.real + x.real;
    const double taken = sum - first_.real;
    second_.real += (first_.real - (sum - taken)) + (x.real - taken);
    first_.real = sum;
  } else {
    first_ = apply(reducer_op(reducer_), dtype_, dtype_, std::array{first_, x});
  }
  ++count_;
}

Scalar ReducerState::field(int number) const {
  if (reducer_ == Reducer::Moments && number == 0 && count_ == 0) return {NAN};
  if (reducer_ == Reducer::Sum && is_float(dtype_) && std::isfinite(second_.real)) return {first_.real + second_.real};
  return number == 0 ? first_ : number == 1 ? second_ : Scalar{static_cast<double>(count_)};
}

}  // namespace warpsmith

// Compares a run of a candidate's output elements with the reference's. docs/verdicts.md explains the rule.
#ifndef WARPSMITH_COMPARE_CUH
#define WARPSMITH_COMPARE_CUH

#ifndef __CUDACC_RTC__
#include "device/kernels/element.cuh"
#endif

namespace warpsmith::sweeps {

struct Differences {
  static constexpr int kAxes = 4;
  static constexpr i64 kNone = 0x7fffffffffffffffLL;

  // From a survey.
  i64 finite = 0;
  double magnitude = 0;    // the sum of |exact|
  double eager_error = 0;  // the sum of the eager errors beyond their last rounding
  i64 loosely_wrong = 0;

  // From the other passes.
  i64 wrong = 0;
  i64 poisoned = 0;  // among the wrong, as are the next two
  i64 zeros = 0;
  i64 not_finite = 0;
  double moved = 0;                               // the sum of the reference's moves at the suspects
  i64 low[kAxes] = {kNone, kNone, kNone, kNone};  // the box around the wrong, innermost axis first
  i64 high[kAxes] = {-1, -1, -1, -1};
  double worst = 0;  // the largest error, as a share of its tolerance
  i64 worst_at = kNone;
  double worst_got = 0;
  double worst_exact = 0;

  void offer(double share, i64 at, double got, double exact) {
    if (share < worst || (share == worst && at >= worst_at)) return;
    worst = share;
    worst_at = at;
    worst_got = got;
    worst_exact = exact;
  }

  void merge(const Differences& other) {
    finite += other.finite;
    magnitude += other.magnitude;
    eager_error += other.eager_error;
    loosely_wrong += other.loosely_wrong;
    wrong += other.wrong;
    poisoned += other.poisoned;
    zeros += other.zeros;
    not_finite += other.not_finite;
    moved += other.moved;
    for (int d = 0; d < kAxes; ++d) {
      if (other.low[d] < low[d]) low[d] = other.low[d];
      if (other.high[d] > high[d]) high[d] = other.high[d];
    }
    offer(other.worst, other.worst_at, other.worst_got, other.worst_exact);
  }
};

struct Compare {
  using Result = Differences;
  enum class Pass : int {
    Survey,   // measures the reference
    Judge,    // finds the wrong elements, and lists them in `suspects` if that is given
    Excuse,   // `expected` is from moved inputs: clears the suspects that it moves as far as the candidate did
    Confirm,  // `expected` is from other inputs: counts the suspects that don't match it either
  };
  static constexpr u64 kCleared = 0x7ff5c1ea2edc1ea2ULL;

  Pass pass = Pass::Survey;
  Array got;
  Layout layout;
  i64 sizes[Differences::kAxes] = {1, 1, 1, 1};  // the innermost axes
  i64 first = 0;
  const u64* expected = nullptr;
  Array eager;
  u64* suspects = nullptr;  // for each element from `first` on: its exact value, or kCleared

  double relative = 0;
  double floor = 0;
  double rounding = 0;  // half a unit in the last place
  double largest = 0;   // of the output's type
  double gain = 0;      // how many times a measured error of the reference is allowed
  double loose = 0;
  bool infinity_for_nan = false;
  u64 poison = 0;

  double value_of(u64 bits) const {
    return got.is_float() ? same_bits<double>(bits) : static_cast<double>(static_cast<i64>(bits));
  }

  /// 0 for a finite value, and a number of its own for NaN and for each infinity.
  int kind_of(double value) const {
    if (is_nan(value)) return 1;
    return fabs(value) <= largest ? 0 : value > 0 ? 2 : 3;
  }

  /// The error as a share of what is allowed.
  double share(u64 got_bits, u64 exact_bits, double extra) const {
    if (!got.is_float()) return got.integer_of(got_bits) == static_cast<i64>(exact_bits) ? 0 : infinity();
    double value = got.real_of(got_bits);
    const auto exact = same_bits<double>(exact_bits);
    if (is_nan(exact)) return is_nan(value) || (infinity_for_nan && !is_finite(value)) ? 0 : infinity();
    if (value == exact || (kind_of(exact) != 0 && kind_of(value) == kind_of(exact))) return 0;
    if (is_nan(value) || !is_finite(exact)) return infinity();
    if (!is_finite(value)) value = value > 0 ? largest : -largest;
    return fabs(value - exact) / (relative * fabs(exact) + floor + extra);
  }

  /// The share, given that the reference itself came out as `other` where it was rounded otherwise.
  double share_given(u64 got_bits, u64 exact_bits, double other, bool integer_differs) const {
    if (!got.is_float()) return integer_differs ? 0 : share(got_bits, exact_bits, 0);
    const auto exact = same_bits<double>(exact_bits);
    if (kind_of(other) != kind_of(exact)) return 0;
    const double moved = fabs(other - exact) - rounding * fabs(exact);
    return share(got_bits, exact_bits, kind_of(exact) == 0 && moved > 0 ? gain * moved : 0);
  }

  void survey(i64 i, u64 got_bits, Result& result) const {
    const double exact = value_of(expected[i]);
    const double own = eager.data != nullptr ? eager.real(i) : exact;
    const double value = got.real_of(got_bits);
    if (value != own && !(is_finite(own) && fabs(value - own) <= loose * (1 + fabs(own)))) ++result.loosely_wrong;
    if (kind_of(exact) != 0 || !is_finite(own)) return;
    ++result.finite;
    result.magnitude += fabs(exact);
    const double excess = fabs(own - exact) - rounding * fabs(exact);
    if (excess > 0) result.eager_error += excess;
  }

  void record_wrong(i64 position, u64 got_bits, double exact, Result& result) const {
    const double value = got.real_of(got_bits);
    ++result.wrong;
    result.poisoned += got_bits == poison ? 1 : 0;
    result.zeros += value == 0 ? 1 : 0;
    result.not_finite += is_finite(value) && is_finite(exact) ? 0 : 1;
    for (int d = 0; d < Differences::kAxes; ++d) {
      const i64 coordinate = position % sizes[d];
      position /= sizes[d];
      if (coordinate < result.low[d]) result.low[d] = coordinate;
      if (coordinate > result.high[d]) result.high[d] = coordinate;
    }
  }

  void visit(i64 i, Result& result) const {
    const i64 position = first + i;
    const u64 exact = pass <= Pass::Judge ? expected[i] : suspects[i];
    if (pass > Pass::Judge && exact == kCleared) return;
    const u64 got_bits = got.bits(layout.offset(position));
    if (pass == Pass::Survey) return survey(i, got_bits, result);

    double error = 0;
    if (pass == Pass::Excuse) {
      error = share_given(got_bits, exact, value_of(expected[i]), expected[i] != exact);
      const double moved = fabs(value_of(expected[i]) - value_of(exact));
      if (is_finite(moved)) result.moved += moved;
    } else if (pass == Pass::Judge && eager.data != nullptr) {
      error = share_given(got_bits, exact, eager.real(i), eager.integer_of(eager.bits(i)) != static_cast<i64>(exact));
    } else {
      error = share(got_bits, expected[i], 0);
    }
    const bool wrong = !(error <= 1);
    if (suspects != nullptr && pass != Pass::Confirm) suspects[i] = wrong ? exact : kCleared;
    if (error > 0) result.offer(error, position, got.real_of(got_bits), value_of(exact));
    if (wrong) record_wrong(position, got_bits, value_of(exact), result);
  }
};

}  // namespace warpsmith::sweeps

#endif

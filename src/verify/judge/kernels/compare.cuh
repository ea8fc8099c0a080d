// Compares a run of a candidate's output elements with the reference's. docs/judge/verdicts.md explains the rule.
#ifndef WARPSMITH_COMPARE_CUH
#define WARPSMITH_COMPARE_CUH

#ifndef __CUDACC_RTC__
#include "runtime/device/kernels/element.cuh"
#endif

namespace warpsmith::sweeps {

struct Differences {
  static constexpr int kAxes = 4;
  static constexpr i64 kNone = 0x7fffffffffffffffLL;
  static constexpr double kModest = 16;

  // From a survey.
  i64 finite = 0;
  double magnitude = 0;    // the sum of |exact|
  double eager_error = 0;  // the sum of the eager errors beyond their last rounding
  i64 loosely_wrong = 0;
  i64 not_numbers = 0;
  // How those two sums are spread.
  i64 nonzero = 0;
  double squares = 0;
  double reciprocals = 0;  // the sum of 1 / max(|exact|, 1) over the nonzero
  double eager_squares = 0;
  i64 modest = 0;  // the nonzero up to kModest, which leaves out a mask's values
  double modest_magnitude = 0;

  // From the other passes.
  i64 doubtful = 0;  // right only by the floor that the elements share
  i64 wrong = 0;
  i64 poisoned = 0;  // among the wrong, as are the next two
  i64 zeros = 0;
  i64 not_finite = 0;
  double moved = 0;                               // the sum of the reference's moves at the suspects
  i64 low[kAxes] = {kNone, kNone, kNone, kNone};  // the box around the wrong, innermost axis first
  i64 high[kAxes] = {-1, -1, -1, -1};
  double widest = 0;  // the largest error of a wrong element
  double worst = 0;   // the largest error, as a share of its tolerance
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
    not_numbers += other.not_numbers;
    nonzero += other.nonzero;
    squares += other.squares;
    reciprocals += other.reciprocals;
    eager_squares += other.eager_squares;
    modest += other.modest;
    modest_magnitude += other.modest_magnitude;
    doubtful += other.doubtful;
    wrong += other.wrong;
    poisoned += other.poisoned;
    zeros += other.zeros;
    not_finite += other.not_finite;
    moved += other.moved;
    for (int d = 0; d < kAxes; ++d) {
      if (other.low[d] < low[d]) low[d] = other.low[d];
      if (other.high[d] > high[d]) high[d] = other.high[d];
    }
    if (other.widest > widest) widest = other.widest;
    offer(other.worst, other.worst_at, other.worst_got, other.worst_exact);
  }
};

struct Compare {
  using Result = Differences;
  enum class Pass : int {
    Survey,   // measures the reference
    Judge,    // finds the wrong elements, and lists them in `suspects` and the doubtful in `doubts`, if given
    Excuse,   // `expected` is from moved inputs: clears the suspects that it moves as far as the candidate did
    Confirm,  // `expected` is from other inputs: counts the suspects that don't match it either
    Clear,    // `expected` is another right answer: clears the suspects that match it
  };
  static constexpr u64 kCleared = 0xfdfdfdfdfdfdfdfdULL;  // equal bytes, so that a fill writes it

  Pass pass = Pass::Survey;
  Array got;
  Layout layout;
  i64 sizes[Differences::kAxes] = {1, 1, 1, 1};  // the innermost axes
  i64 first = 0;
  const u64* expected = nullptr;
  Array eager;
  u64* suspects = nullptr;  // for each element from `first` on: its exact value, or kCleared
  u64* doubts = nullptr;    // likewise, but for one element in each `run` of the whole output
  i64 run = 1;              // above 1 in an Excuse pass, `suspects` is such a list too

  double relative = 0;
  double floor = 0;
  double own_floor = 0;  // the part of `floor` that needs no evidence
  double rounding = 0;   // half a unit in the last place
  double largest = 0;    // of the output's type
  double gain = 0;       // how many times a measured error of the reference is allowed
  double loose = 0;
  bool infinity_for_nan = false;
  bool only_specials = false;  // nothing is asked but that NaN and infinities don't turn finite
  u64 poison = 0;

  bool stands_for_its_run(i64 position) const {
    return run == 1 || position % run == static_cast<i64>(random_bits(0, position / run) % run);
  }

  double value_of(u64 bits) const {
    return got.is_float() ? same_bits<double>(bits) : static_cast<double>(static_cast<i64>(bits));
  }

  /// 0 for a finite value, and a number of its own for NaN and for each infinity.
  int kind_of(double value) const {
    if (is_nan(value)) return 1;
    return fabs(value) <= largest ? 0 : value > 0 ? 2 : 3;
  }

  /// The error as a share of what is allowed, which is `absolute` beside the relative part.
  double share(u64 got_bits, u64 exact_bits, double absolute) const {
    if (!got.is_float()) return got.integer_of(got_bits) == static_cast<i64>(exact_bits) ? 0 : infinity();
    double value = got.real_of(got_bits);
    const auto exact = same_bits<double>(exact_bits);
    if (is_nan(exact)) return is_nan(value) || (infinity_for_nan && !is_finite(value)) ? 0 : infinity();
    if (value == exact || (kind_of(exact) != 0 && kind_of(value) == kind_of(exact))) return 0;
    if (is_nan(value) || !is_finite(exact)) return infinity();
    if (!is_finite(value)) value = value > 0 ? largest : -largest;
    return fabs(value - exact) / (relative * fabs(exact) + absolute);
  }

  /// The share, given that the reference itself came out as `other` where it was rounded otherwise.
  double share_given(u64 got_bits, u64 exact_bits, double other, bool integer_differs, double absolute) const {
    if (!got.is_float()) return integer_differs ? 0 : share(got_bits, exact_bits, 0);
    const auto exact = same_bits<double>(exact_bits);
    if (kind_of(other) != kind_of(exact)) return 0;
    const double moved = fabs(other - exact) - rounding * fabs(exact);
    return share(got_bits, exact_bits, kind_of(exact) == 0 && moved > 0 ? absolute + gain * moved : absolute);
  }

  void survey(i64 i, u64 got_bits, Result& result) const {
    const double exact = value_of(expected[i]);
    const double own = eager.data != nullptr ? eager.real(i) : exact;
    const double value = got.real_of(got_bits);
    if (value != own && !(is_finite(own) && fabs(value - own) <= loose * (1 + fabs(own)))) ++result.loosely_wrong;
    result.not_numbers += is_nan(exact) ? 1 : 0;
    if (kind_of(exact) != 0 || !is_finite(own)) return;
    ++result.finite;
    result.magnitude += fabs(exact);
    const double excess = fabs(own - exact) - rounding * fabs(exact);
    if (excess > 0) result.eager_error += excess;
    if (excess > 0) result.eager_squares += excess * excess;
    if (exact == 0) return;
    ++result.nonzero;
    if (fabs(exact) <= Differences::kModest) {
      ++result.modest;
      result.modest_magnitude += fabs(exact);
    }
    result.squares += exact * exact;
    result.reciprocals += fabs(exact) > 1 ? 1.0f / static_cast<float>(fabs(exact)) : 1.0f;
  }

  double judged(i64 i, u64 got_bits, double absolute) const {
    if (only_specials) return is_finite(value_of(expected[i])) || !is_finite(got.real_of(got_bits)) ? 0 : infinity();
    if (eager.data == nullptr) return share(got_bits, expected[i], absolute);
    const bool differs = eager.integer_of(eager.bits(i)) != static_cast<i64>(expected[i]);
    return share_given(got_bits, expected[i], eager.real(i), differs, absolute);
  }

  void record_wrong(i64 position, u64 got_bits, double exact, Result& result) const {
    const double value = got.real_of(got_bits);
    ++result.wrong;
    result.poisoned += got_bits == poison ? 1 : 0;
    result.zeros += value == 0 ? 1 : 0;
    result.not_finite += is_finite(value) && is_finite(exact) ? 0 : 1;
    if (fabs(value - exact) > result.widest) result.widest = fabs(value - exact);
    for (int d = 0; d < Differences::kAxes; ++d) {
      const i64 coordinate = position % sizes[d];
      position /= sizes[d];
      if (coordinate < result.low[d]) result.low[d] = coordinate;
      if (coordinate > result.high[d]) result.high[d] = coordinate;
    }
  }

  void visit(i64 i, Result& result) const {
    const i64 position = first + i;
    if (pass == Pass::Excuse && !stands_for_its_run(position)) return;
    const i64 slot = pass == Pass::Excuse && run > 1 ? position / run : i;
    const u64 exact = pass <= Pass::Judge ? expected[i] : suspects[slot];
    if (pass > Pass::Judge && exact == kCleared) return;
    const u64 got_bits = got.bits(layout.offset(position));
    if (pass == Pass::Survey) return survey(i, got_bits, result);

    double error = 0;
    if (pass == Pass::Excuse) {
      error = share_given(got_bits, exact, value_of(expected[i]), expected[i] != exact, floor);
      const double moved = fabs(value_of(expected[i]) - value_of(exact));
      if (is_finite(moved)) result.moved += moved;
    } else {
      error = pass == Pass::Judge ? judged(i, got_bits, floor) : share(got_bits, expected[i], floor);
    }
    const bool wrong = !(error <= 1);
    if (suspects != nullptr && pass != Pass::Confirm) suspects[slot] = wrong ? exact : kCleared;
    if (doubts != nullptr && stands_for_its_run(position) && !wrong && judged(i, got_bits, own_floor) > 1) {
      doubts[position / run] = exact;
      ++result.doubtful;
    }
    if (error > 0) result.offer(error, position, got.real_of(got_bits), value_of(exact));
    if (wrong) record_wrong(position, got_bits, value_of(exact), result);
  }
};

}  // namespace warpsmith::sweeps

#endif

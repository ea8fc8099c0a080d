#include "compiler/strategy/attention/attention_form.h"

#include <algorithm>
#include <cmath>

#include "compiler/fuse/masks.h"
#include "compiler/strategy/accesses.h"
#include "compiler/strategy/attention/live_tiles.h"
#include "compiler/strategy/emitter.h"

namespace warpsmith::strategy {
namespace {

using Kind = Term::Kind;

class AttentionFinder {
 public:
  explicit AttentionFinder(const Region& region)
      : region_(region), terms_(region.terms), varies_(region.terms.varying(region.columns, region.columns)) {}

  std::optional<AttentionForm> find(bool approximate) {
    const std::vector<TermId> nested = nested_gemms(region_);
    if (nested.size() != 1 || region_.columns.size() != 1 || !find_reductions() || stores_columns(region_))
      return std::nullopt;
    std::optional<Gemm> scores = find_gemm(region_, nested, approximate);
    if (!scores || scores->depth.size() != 1) return std::nullopt;
    form_.scores = scores->left_only == region_.columns ? scores->swapped() : *scores;

    const std::vector<TermId>& operands = terms_[terms_[form_.result].operands[0]].operands;
    const size_t weight = std::ranges::binary_search(terms_.needed_by({operands[0]}), nested[0]) ? 0 : 1;
    form_.values = operands[1 - weight];
    if (std::ranges::binary_search(terms_.needed_by({form_.values}), nested[0]) || !find_weight(operands[weight]) ||
        !find_features(operands[weight])) {
      return std::nullopt;
    }
    const DType value_type = terms_[before_widening(terms_, form_.values)].dtype;
    if (is_fp8(form_.scores.type)) form_.scores.type = is_half(value_type) ? value_type : DType::BF16;
    if (!suits_mma(value_type)) return std::nullopt;
    simplify_score(terms_[form_.statistics[0]].operands[0]);
    find_soft_masks(form_.score, 1, /*is_plain=*/true);
    return form_;
  }

 private:
  /// Two warpgroups can share a 16-bit head.
  bool suits_mma(DType value_type) const {
    const DType type = form_.scores.type;
    const Axis& depth = form_.scores.depth[0];
    const int64_t most = most_features(type) * (is_half(type) && form_.features.extent > most_features(type) ? 2 : 1);
    return (value_type == type || (is_float(value_type) && size_of(value_type) < size_of(type))) &&
           !form_.features.sized && !depth.sized && form_.features.extent <= most && depth.extent <= 2 * most;
  }

  bool is(TermId id, Op op) const { return terms_[id].kind == Kind::Apply && terms_[id].op == op; }
  bool is_number(TermId id, double value) const {
    return terms_[bare(id)].kind == Kind::Constant && terms_[bare(id)].value.real == value;
  }

  TermId bare(TermId id) const {
    while (is(id, Op::Cast) && is_float(terms_[terms_[id].operands[0]].dtype)) id = terms_[id].operands[0];
    return id;
  }

  bool find_reductions() {
    for (TermId id = 0; id < terms_.size(); ++id) {
      const Term& term = terms_[id];
      if (!term.reduces_columns()) continue;
      if (term.kind == Kind::Reduce && term.reducer == Reducer::Softmax && term.dtype != DType::F64 &&
          (form_.statistics.empty() || same_state(term, terms_[form_.statistics[0]]))) {
        form_.statistics.push_back(id);
      } else if (form_.result >= 0 || !is_gemm(region_, id)) {
        return false;
      } else {
        form_.result = id;
      }
    }
    return form_.result >= 0 && !form_.statistics.empty();
  }

  /// The boolean behind a factor that is 0 or 1 from key to key, if no reduction goes into it.
  std::optional<TermId> as_flag(TermId factor) const {
    const TermId id = bare(factor);
    if (!varies_[id] || !is(id, Op::Cast) || terms_[terms_[id].operands[0]].dtype != DType::Bool) return std::nullopt;
    const auto reduces = [&](TermId each) { return terms_[each].kind >= Kind::Reduce; };
    return std::ranges::none_of(terms_.needed_by({id}), reduces) ? std::optional(terms_[id].operands[0]) : std::nullopt;
  }

  bool find_weight(TermId id) {
    const std::vector<TermId>& in = terms_[id].operands;
    if (is(id, Op::Exp)) {
      const TermId difference = bare(in[0]);
      if (!is(difference, Op::Sub)) return false;
      form_.shift = terms_[difference].operands[1];
      return !varies_[form_.shift] &&
             bare(terms_[difference].operands[0]) == bare(terms_[form_.statistics[0]].operands[0]);
    }
    if (is(id, Op::Cast) || is(id, Op::RoundTo)) return is_float(terms_[id].dtype) && find_weight(in[0]);
    for (size_t n = 0; n < 2 && is(id, Op::Mul); ++n) {
      if (const std::optional<TermId> flag = as_flag(in[n])) {
        form_.kept.push_back(*flag);
        return find_weight(in[1 - n]);
      }
    }
    const auto varying = [&](TermId operand) { return varies_[operand]; };
    if (std::ranges::count_if(in, varying) != 1) return false;
    const size_t operand = std::ranges::find_if(in, varying) - in.begin();
    const bool linear = is(id, Op::Mul) || (is(id, Op::Div) && operand == 0) ||
                        (is(id, Op::Where) && operand > 0 && is_number(in[3 - operand], 0));
    if (!linear || !find_weight(in[operand])) return false;
    form_.scalings.push_back({id, operand});
    return true;
  }

  bool find_features(TermId weight) {
    Gemm& scores = form_.scores;
    const Axes of_weights = axes_used(region_, weight, region_.rows);
    const Axes of_values = axes_used(region_, form_.values, region_.rows);
    const auto is_feature = [&](const Axis& axis) { return find_axis(of_weights, axis.name) == nullptr; };
    if (scores.right_only != region_.columns || std::ranges::count_if(of_values, is_feature) != 1) return false;
    form_.features = *std::ranges::find_if(of_values, is_feature);
    std::erase(scores.batch, form_.features);
    for (const Axis& axis : of_values) {
      if (std::erase(scores.left_only, axis) > 0) scores.batch.push_back(axis);
    }
    return !scores.left_only.empty();
  }

  bool needs_score(TermId id) const { return std::ranges::binary_search(terms_.needed_by({id}), form_.scores.sums[0]); }

  struct Mask {
    AttentionForm::Test test;
    TermId rest;
    double number;
  };

  /// A term as a choice, by something other than the score, between a number of at most `limit` and the rest.
  std::optional<Mask> as_mask(TermId id, double limit = -INFINITY) const {
    const std::vector<TermId>& in = terms_[id].operands;
    if (!is(id, Op::Where) || needs_score(in[0])) return std::nullopt;
    for (const int n : {2, 1}) {
      const Term& number = terms_[bare(in[n])];
      if (number.kind == Kind::Constant && number.value.real <= limit)
        return Mask{{in[0], n == 2}, in[3 - n], number.value.real};
    }
    return std::nullopt;
  }

  /// The choices of an addend that is 0 or a number of at most `limit`; none if it is anything else.
  std::vector<Mask> choices_of(TermId id, double limit) const {
    while (is(id = bare(id), Op::RoundTo) && size_of(terms_[id].dtype) > 1) id = terms_[id].operands[0];
    const std::optional<Mask> mask = as_mask(id, limit);
    if (!mask) return {};
    std::vector<Mask> masks = choices_of(mask->rest, limit);
    if (!masks.empty() || is_number(mask->rest, 0)) masks.push_back(*mask);
    return masks;
  }

  /// The factor, if a term is its operand `n` times a positive number of an ordinary size.
  std::optional<double> factor_of(TermId id, size_t n) const {
    if (!is(id, Op::Mul) && !(is(id, Op::Div) && n == 0)) return std::nullopt;
    const Term& other = terms_[bare(terms_[id].operands[1 - n])];
    const double number = other.kind == Kind::Constant ? other.value.real : 0;
    return number > 1e-6 && number < 1e6 ? std::optional(is(id, Op::Mul) ? number : 1 / number) : std::nullopt;
  }

  /// Takes masks and positive factors off the top of the score.
  void simplify_score(TermId id) {
    form_.score = id = bare(id);
    if (const std::optional<Mask> mask = as_mask(id)) {
      form_.visible.add(terms_, mask->test);
      return simplify_score(mask->rest);
    }
    for (size_t n = 0; n < 2; ++n) {
      const std::optional<double> factor = factor_of(id, n);
      const auto masks = is(id, Op::Add) ? choices_of(terms_[id].operands[1 - n], -INFINITY) : std::vector<Mask>();
      if (!factor && masks.empty()) continue;
      for (const Mask& mask : masks) form_.visible.add(terms_, mask.test);
      form_.scale *= factor.value_or(1);
      return simplify_score(terms_[id].operands[n]);
    }
  }

  /// Whether an addend has a mask's number in it, or is a tensor that may.
  bool may_mask(TermId id) const {
    if (is(id, Op::Add) || is(id, Op::Cast) || is(id, Op::RoundTo))
      return std::ranges::any_of(terms_[id].operands, [&](TermId operand) { return may_mask(operand); });
    return terms_[id].kind == Kind::Load ? varies_[id] && is_float(terms_[id].dtype) : has_masking_number(terms_, id);
  }

  void show_unless(const std::vector<Mask>& masks, double factor) {
    if (masks.empty()) form_.shown.reset();
    for (const Mask& mask : masks) {
      if (form_.shown) form_.shown->add(terms_, mask.test);
      // The number may yet be rounded to 16 bits, and a row that it masks whole must not then rise above it.
      constexpr double kLeftByRounding = 1 - 0x1p-6;
      form_.faint = std::max(form_.faint, mask.number * factor * kLeftByRounding);
    }
  }

  /// The score has `factor` times the term in it, and if it `is_plain`, nothing else but masks.
  void find_soft_masks(TermId id, double factor, bool is_plain) {
    if (is_plain) form_.plain = id, form_.plain_factor = factor;
    const std::vector<TermId>& in = terms_[id].operands;
    if ((is(id, Op::Cast) || is(id, Op::RoundTo)) && is_float(terms_[in[0]].dtype) && !is_fp8(terms_[id].dtype))
      return find_soft_masks(in[0], factor, is_plain && is(id, Op::Cast));
    if (const std::optional<Mask> mask = as_mask(id, -kMaskingSize)) {
      form_.choices.push_back(mask->test);
      show_unless({*mask}, factor);
      return find_soft_masks(mask->rest, factor, is_plain);
    }
    for (size_t n = 0; n < 2; ++n) {
      if (const std::optional<double> more = factor_of(id, n)) return find_soft_masks(in[n], factor * *more, is_plain);
      if (!is(id, Op::Add) || needs_score(in[1 - n])) continue;
      const bool masks = may_mask(in[1 - n]);
      (masks ? form_.addends : form_.unmasked).push_back(in[1 - n]);
      if (masks) show_unless(choices_of(in[1 - n], -kMaskingSize), factor);
      return find_soft_masks(in[n], factor, is_plain && masks);
    }
    form_.unmasked.push_back(id);
  }

  const Region& region_;
  const Terms& terms_;
  std::vector<bool> varies_;
  AttentionForm form_;
};

/// The second row's query is 0, and its results are not stored.
Region with_padded_query(const Region& region) {
  const Axis row{"padded_query", 2};
  const Index exists = less(row.index(), 1);
  const Axes& depth = region.terms[nested_gemms(region)[0]].own;
  const std::vector<bool> along_keys = region.terms.varying(region.columns, region.columns);
  Region padded{region.rows + Axes{row}, region.columns, {}, {}, region.tensors, region.sizes};
  TermCopier copy(region.terms, padded.terms, {}, [&](TermId id, Term& term) {
    if (term.kind == Term::Kind::Load && uses_any(term.index, depth) && !along_keys[id]) {
      term.index = term.index + row.index() * volume(depth);
      term.guard = both(term.guard, exists);
    }
    return std::nullopt;
  });
  for (const Region::Store& store : region.stores) {
    Region::Store& own = padded.stores.emplace_back(copy(store));
    own.guard = both(own.guard, exists);
  }
  return padded;
}

}  // namespace

void AttentionForm::Conditions::add(const Terms& terms, Test test) {
  const Term& term = terms[test.term];
  if (term.kind == Kind::Apply && term.op == Op::Not) return add(terms, {term.operands[0], !test.holds});
  if (term.kind == Kind::Apply && term.op == (test.holds ? Op::And : Op::Or)) {
    for (const TermId operand : term.operands) add(terms, {operand, test.holds});
  } else if (term.kind == Kind::Iota && terms.sources(test.term).empty()) {
    std::ranges::copy(conjuncts(test.holds ? term.index : negate(term.index)), std::back_inserter(places));
  } else if (term.kind != Kind::Constant || (term.value.integer != 0) != test.holds) {
    tests.push_back(test);
  }
}

std::vector<TermId> AttentionForm::masks() const {
  std::vector<TermId> ids = addends;
  for (const auto* each : {&visible.tests, &choices}) {
    for (const Test& test : *each) ids.push_back(test.term);
  }
  return ids;
}

Region as_attention_takes(const Region& given) {
  const std::vector<TermId> nested = nested_gemms(given);
  if (given.columns.empty() || nested.size() != 1) return given;
  const Axis key = Axis::of(given.columns[0].name, length_of(given.columns));
  Region region =
      given.columns.size() == 1 ? given : rebound(given, given.rows, {key}, point_at(given.columns, key.index()));
  if (has_gemm(region)) return region;
  const Region padded = with_padded_query(region);
  const std::optional<AttentionForm> form = find_attention(padded, /*approximate=*/true);
  return form && lists_tiles(padded, *form) ? padded : region;
}

std::optional<AttentionForm> find_attention(const Region& region, bool approximate) {
  return AttentionFinder(region).find(approximate);
}

}  // namespace warpsmith::strategy

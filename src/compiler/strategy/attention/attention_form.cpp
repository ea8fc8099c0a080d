#include "compiler/strategy/attention/attention_form.h"

#include <algorithm>
#include <cmath>

#include "compiler/strategy/accesses.h"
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
    return form_;
  }

 private:
  /// A thread holds a part of every feature of two rows, and of twice as many in f32.
  bool suits_mma(DType value_type) const {
    const DType type = form_.scores.type;
    const Axis& depth = form_.scores.depth[0];
    const int64_t most = is_half(type) ? 256 : type == DType::F32 ? 128 : 0;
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

  /// The condition under which a term is its other branch and not minus infinity, with that branch.
  std::optional<std::pair<Index, TermId>> as_mask(TermId id) const {
    if (!is(id, Op::Where) || terms_[terms_[id].operands[0]].kind != Kind::Iota) return std::nullopt;
    const std::vector<TermId>& in = terms_[id].operands;
    if (!terms_.sources(in[0]).empty()) return std::nullopt;
    if (is_number(in[2], -INFINITY)) return std::pair(terms_[in[0]].index, in[1]);
    if (is_number(in[1], -INFINITY)) return std::pair(negate(terms_[in[0]].index), in[2]);
    return std::nullopt;
  }

  /// Takes masks and positive factors off the top of the score.
  void simplify_score(TermId id) {
    form_.score = id = bare(id);
    const auto hide = [&](const Index& condition) {
      std::ranges::copy(conjuncts(condition), std::back_inserter(form_.visible));
    };
    if (const auto mask = as_mask(id)) {
      hide(mask->first);
      return simplify_score(mask->second);
    }
    for (size_t n = 0; n < 2 && (is(id, Op::Mul) || is(id, Op::Div) || is(id, Op::Add)); ++n) {
      const TermId other = bare(terms_[id].operands[1 - n]);
      const auto mask = as_mask(other);
      const double number = terms_[other].kind == Kind::Constant ? terms_[other].value.real : 0;
      if (is(id, Op::Add) && mask && is_number(mask->second, 0)) {
        hide(mask->first);
      } else if (number > 1e-6 && number < 1e6 && (is(id, Op::Mul) || (is(id, Op::Div) && n == 0))) {
        form_.scale *= is(id, Op::Mul) ? number : 1 / number;
      } else {
        continue;
      }
      return simplify_score(terms_[id].operands[n]);
    }
  }

  const Region& region_;
  const Terms& terms_;
  std::vector<bool> varies_;
  AttentionForm form_;
};

}  // namespace

std::optional<AttentionForm> find_attention(const Region& region, bool approximate) {
  return AttentionFinder(region).find(approximate);
}

}  // namespace warpsmith::strategy

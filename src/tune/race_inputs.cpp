#include "tune/race_inputs.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "compiler/fuse/ragged.h"
#include "compiler/fuse/value_ranges.h"
#include "compiler/strategy/attention/attention_form.h"

namespace warpsmith {
namespace {

constexpr double kDocuments = 8;

/// Masks drawn at random would leave no tile full and none empty, or no key live. So lengths are spread over the keys,
/// there are a few documents, and any other mask hides nothing.
void add_mask_rules(const Region& given, std::vector<InputRule>& by_tensor) {
  const Region region = strategy::as_attention_takes(given);
  const std::optional<strategy::AttentionForm> form = strategy::find_attention(region, /*approximate=*/true);
  if (!form) return;
  const Terms& terms = region.terms;
  const auto keys = static_cast<double>(region.columns[0].extent);
  for (const TermId mask : form->masks()) {
    const std::vector<TermId> parts = terms.needed_by({mask});
    for (const TermId id : parts) {
      if (terms[id].kind != Term::Kind::Load || by_tensor[terms[id].tensor].range) continue;
      InputRule& rule = by_tensor[terms[id].tensor];
      const auto same_tensor = [&](TermId other) { return terms[other].tensor == terms[id].tensor; };
      rule.ascending = is_integer(terms[id].dtype) && std::ranges::count_if(parts, same_tensor) > 1;
      if (rule.ascending) {
        rule.range = {0, kDocuments - 1};
      } else if (uses_any(terms[id].index, region.columns)) {
        rule.range = is_float(terms[id].dtype) ? InputRule::Range{0, 0} : InputRule::Range{1, 1};
      } else if (is_integer(terms[id].dtype) && size_of(terms[id].dtype) >= 4) {
        rule.range = {std::floor(keys / 8), keys};
      }
    }
  }
}

/// Follows each index back to the tensors that it is computed from, with the values that would cover its table.
class IndexSources {
 public:
  explicit IndexSources(const Terms& terms) : terms_(terms), ranges_(value_ranges(terms)) {}

  /// False if no range keeps it legal.
  bool add(const Term& lookup) {
    const Range values = ranges_[lookup.operands[0]];
    bound_ = lookup.bound;
    is_safe_ = values.low >= 0 && values.high < bound_.range().low;
    return follow(lookup.operands[0], {0, static_cast<double>(usual(bound_) - 1)}) || is_safe_;
  }

  std::optional<InputRule::Range> range_of(int tensor) const {
    for (const auto* ranges : {&required_, &wanted_}) {
      if (ranges->contains(tensor)) return ranges->at(tensor);
    }
    return std::nullopt;
  }

 private:
  using Span = InputRule::Range;

  bool follow(TermId id, Span span) {
    const Term& term = terms_[id];
    if (term.dtype == DType::Bool && bound_.range().low > 1) return true;
    if (term.kind == Term::Kind::Load) note(term, span);
    // A position may pass the end of its table at sizes that no caller uses.
    if (term.kind == Term::Kind::Iota) return !term.index.is_sized() && !bound_.is_sized();
    return term.kind != Term::Kind::Apply || follow_operands(term, span);
  }

  bool follow_operands(const Term& term, Span span) {
    const auto each = [&](std::span<const TermId> operands) {
      return std::ranges::count_if(operands, [&](TermId id) { return !follow(id, span); }) == 0;
    };
    if (converts(term.op) || term.op == Op::Maximum || term.op == Op::Minimum) return each(term.operands);
    if (term.op == Op::Where) {
      // The usual one wraps a negative index by adding the size, which does nothing to these.
      std::vector<TermId> branches(term.operands.begin() + 1, term.operands.end());
      std::erase_if(branches,
                    [&](TermId id) { return terms_[id].kind == Term::Kind::Apply && terms_[id].op == Op::Add; });
      return each(branches);
    }
    if (is_float(term.dtype)) return false;
    if (term.op == Op::Add) return follow_sum(term, span);
    const TermId value = term.operands[0];
    const auto number = static_cast<double>(terms_[term.operands.back()].value.integer);
    if (number <= 0) return false;
    if (term.op == Op::Remainder || (term.op == Op::And && is_safe_)) return follow(value, span);
    if (term.op != Op::FloorDiv && (term.op != Op::ShiftRight || !is_safe_)) return false;
    const double divisor = term.op == Op::FloorDiv ? number : std::exp2(number);
    return follow(value, {span.low * divisor, (span.high + 1) * divisor - 1});
  }

  /// A value with a position or a number added, as the length of a cache has.
  bool follow_sum(const Term& sum, Span span) {
    for (const int side : {0, 1}) {
      const Term& added = terms_[sum.operands[side]];
      const TermId value = sum.operands[1 - side];
      if (added.kind > Term::Kind::Iota || added.index.is_sized()) continue;
      const Range range = (added.index + added.value.integer).range();
      const Span rest = {span.low - static_cast<double>(range.low), span.high - static_cast<double>(range.high)};
      if (is_safe_ && rest.low <= rest.high) return follow(value, rest);
      if (range.low >= 0 && rest.high >= 0 && terms_[value].kind == Term::Kind::Load)
        return follow(value, {0, rest.high});
    }
    return false;
  }

  /// An index that is safe whatever is drawn, such as a field of a sorted key, only asks for a wide enough range.
  void note(const Term& load, Span span) {
    if (!is_float(load.dtype)) {
      const auto lowest = static_cast<double>(lowest_integer(load.dtype));
      const auto highest = static_cast<double>(highest_integer(load.dtype));
      span = {std::clamp(span.low, lowest, highest), std::clamp(span.high, lowest, highest)};
    }
    Span& known = (is_safe_ ? wanted_ : required_).try_emplace(load.tensor, span).first->second;
    known = {std::min(known.low, span.low),
             is_safe_ ? std::max(known.high, span.high) : std::min(known.high, span.high)};
  }

  const Terms& terms_;
  const std::vector<Range> ranges_;
  std::map<int, Span> required_, wanted_;
  Index bound_;  // of the present lookup
  bool is_safe_ = false;
};

}  // namespace

std::optional<std::vector<InputRule>> rules_for(const Region& region) {
  IndexSources sources(region.terms);
  for (TermId id = 0; id < region.terms.size(); ++id) {
    if (region.terms[id].kind == Term::Kind::Lookup && !sources.add(region.terms[id])) return std::nullopt;
  }
  std::vector<InputRule> by_tensor(region.tensors.size());
  for (int tensor = 0; tensor < std::ssize(by_tensor); ++tensor) by_tensor[tensor].range = sources.range_of(tensor);
  if (const std::optional<RaggedSpan> span = ragged_span(region)) {
    const Term& offsets = region.terms[region.terms[span->start].operands[0]];
    if (offsets.kind != Term::Kind::Load) return std::nullopt;
    by_tensor[offsets.tensor].ascending = true;
  }
  add_mask_rules(region, by_tensor);
  std::vector<InputRule> rules;
  for (int tensor = 0; tensor < std::ssize(by_tensor); ++tensor) {
    if (!region.writes(tensor)) rules.push_back(by_tensor[tensor]);
  }
  return rules;
}

}  // namespace warpsmith

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

#include "compiler/fuse/region.h"
#include "compiler/fuse/totals.h"
#include "ir/index_text.h"
#include "ir/support/text.h"

namespace warpsmith {
namespace {

constexpr size_t kLongestOperand = 72;  // a longer one gets a line of its own
constexpr size_t kLongestRepeated = 16;
constexpr size_t kMostFormulaLines = 24;

std::string ranges_text(const Axes& axes) {
  return join(axes, ", ", [](const Axis& axis) { return axis.name + " < " + axis.length().text(); });
}

std::string condition_text(const Index& guard) { return guard.is(1) ? "" : " if " + guard.text(); }

std::string reducer_text(Reducer reducer, int field) {
  const ReducerInfo& own = info(reducer);
  return own.fields.size() > 1 ? fmt::format("{}.{}", own.name, own.fields[field]) : std::string(own.name);
}

class FormulaWriter {
 public:
  FormulaWriter(const Region& region, const std::vector<std::string>& names) : region_(region), names_(names) {}

  std::string write() {
    std::vector<TermId> needed = region_.terms.needed_by(region_.stored_terms());
    if (region_.steps) {
      needed.resize(region_.terms.size());
      std::iota(needed.begin(), needed.end(), 0);
    }
    std::map<TermId, int> uses;
    for (const TermId id : region_.stored_terms()) ++uses[id];
    for (const TermId id : needed) {
      for (const TermId operand : region_.terms[id].operands) ++uses[operand];
    }
    for (const TermId id : needed) {
      const Term& term = region_.terms[id];
      Text& text = texts_[id] = text_for(term);
      if (uses[id] == 1 && std::ranges::count(region_.stores, id, &Region::Store::value) == 1) continue;
      const bool is_short = text.words.size() <= (uses[id] == 1 ? kLongestOperand : kLongestRepeated);
      if (is_short && term.kind < Term::Kind::Lookup) continue;
      const std::string name =
          term.kind == Term::Kind::Lookup ? region_.terms.variable(id).text() : fmt::format("${}", lines_.size() + 1);
      lines_.push_back(name + " = " + std::exchange(text, {name}).words);
    }
    for (size_t n = 0; region_.steps && n < region_.steps->held.size(); ++n) add_held(region_.steps->held[n]);
    for (const Region::Store& store : region_.stores) {
      const std::string over =
          store.total ? fmt::format("{} over {} of ", reducer_text(store.total->reducer, store.total->field),
                                    ranges_text(axes_under_totals(region_)))
                      : "";
      lines_.push_back(fmt::format("{} {}= {}{}{}", element(store.tensor, store.offset),
                                   store.reducer ? info(*store.reducer).name : "", over, texts_[store.value].words,
                                   condition_text(store.guard)));
    }
    if (lines_.size() > kMostFormulaLines) {
      const auto kept = lines_.erase(lines_.begin() + kMostFormulaLines / 2, lines_.end() - kMostFormulaLines / 2);
      lines_.insert(kept, "...");
    }
    const bool wide = std::ranges::any_of(region_.stores, [&](const auto& x) { return region_.per_column(x); });
    const std::string ranges = ranges_text(wide ? region_.rows + region_.columns : region_.rows);
    return (ranges.empty() ? "computes\n  " : "computes, for " + ranges + ":\n  ") + join(lines_, "\n  ");
  }

 private:
  enum Binding : uint8_t { kChoice, kComparison, kSum, kProduct, kAtom };
  struct Text {
    std::string words;
    Binding binding = kAtom;
  };

  void add_held(const TileSteps::Held& held) {
    const auto words = [&](TermId id) { return texts_.at(id).words; };
    std::vector<std::string> addends;
    if (held.start >= 0) addends.push_back(words(held.start));
    for (const TileSteps::Product& each : held.products) {
      addends.push_back(fmt::format("sum over {} of ({}) * ({})", ranges_text({each.depth}), words(each.left),
                                    join(each.right, " + ", words)));
    }
    const bool sums = held.kind == TileSteps::Held::Kind::RowSum;
    lines_.push_back(fmt::format("{} = {}{}{}", words(held.term),
                                 sums ? "sum over " + ranges_text({held.column}) + " of " : "", join(addends, " + "),
                                 held.next >= 0 ? " at first, and then " + words(held.next) : ""));
  }

  std::string operand(const Term& term, size_t n, int least = kChoice) const {
    const Text& text = texts_.at(term.operands[n]);
    return text.binding < least ? "(" + text.words + ")" : text.words;
  }

  /// By coordinates, where they provably give the offset and read no worse than it does.
  std::string element(int tensor, const Index& offset) const {
    const Shape shape = region_.tensors[tensor].sized_shape();
    const Shape strides = region_.tensors[tensor].sized_strides();
    std::vector<Index> coordinates;
    Index rebuilt;
    for (size_t d = 0; d < shape.size(); ++d) {
      const bool moves = strides[d].range().low > 0 && shape[d].range().low > 0;
      coordinates.push_back(moves ? offset / strides[d] % shape[d] : 0);
      rebuilt = rebuilt + coordinates.back() * strides[d];
    }
    const std::string listed = text_of(coordinates);
    const bool is_clear = rebuilt == offset && listed.size() <= offset.text().size() + 3 * shape.size();
    return names_[tensor] + (is_clear ? "[" + listed : ".flat[" + offset.text()) + "]";
  }

  Text text_for(const Term& term) const {
    switch (term.kind) {
      case Term::Kind::Constant:
        return {is_float(term.dtype) ? fmt::format("{:.7g}", term.value.real) : std::to_string(term.value.integer)};
      case Term::Kind::Iota:
        return {term.index.text(), kChoice};
      case Term::Kind::Held:
        return {fmt::format("tile{}", term.field)};
      case Term::Kind::Load:
        if (term.guard.is(1)) return {element(term.tensor, term.index)};
        return {element(term.tensor, term.index) + condition_text(term.guard) + " else 0", kChoice};
      case Term::Kind::Apply:
        return application(term);
      case Term::Kind::Lookup:
        return {operand(term, 0) + condition_text(term.guard)};
      default:
        return {reduction(term) + condition_text(term.guard)};
    }
  }

  std::string reduction(const Term& term) const {
    const ReducerInfo& reducer = info(term.reducer);
    const std::string_view running = term.kind == Term::Kind::Scan ? "running " : "";
    const std::string over = " over " + ranges_text(term.own.empty() ? region_.columns : term.own) + " of ";
    if (term.kind == Term::Kind::Sort) return fmt::format("sorted[{}]{}{}", term.index.text(), over, operands(term));
    if (term.reducer == Reducer::Softmax && term.operands.size() == 1) {
      return fmt::format("{}{}{}{}", running, reducer.fields[term.field], over,
                         term.field == 0 ? operands(term) : "exp(" + operand(term, 0, kSum) + " - its max)");
    }
    return fmt::format("{}{}{}{}", running, reducer_text(term.reducer, term.field), over, operands(term));
  }

  std::string operands(const Term& term) const {
    return join(term.operands, ", ", [&](TermId id) { return texts_.at(id).words; });
  }

  Text application(const Term& term) const {
    static const std::map<Op, Text> infix = {{Op::Add, {"+", kSum}},           {Op::Sub, {"-", kSum}},
                                             {Op::Mul, {"*", kProduct}},       {Op::Div, {"/", kProduct}},
                                             {Op::Less, {"<", kComparison}},   {Op::LessEqual, {"<=", kComparison}},
                                             {Op::Equal, {"==", kComparison}}, {Op::NotEqual, {"!=", kComparison}}};
    if (const auto found = infix.find(term.op); found != infix.end()) {
      const auto& [sign, binding] = found->second;
      return {operand(term, 0, std::max(binding, kSum)) + " " + sign + " " + operand(term, 1, binding + 1), binding};
    }
    // Such a cast changes no value: only RoundTo rounds.
    if (term.op == Op::Cast && compute_type(term.dtype) == compute_type(region_.terms[term.operands[0]].dtype))
      return texts_.at(term.operands[0]);
    if (term.op == Op::Bitcast) return {fmt::format("bitcast({}, {})", operands(term), name_of(term.dtype))};
    return {fmt::format("{}({})", converts(term.op) ? name_of(term.dtype) : info(term.op).name, operands(term))};
  }

  const Region& region_;
  const std::vector<std::string>& names_;
  std::map<TermId, Text> texts_;
  std::vector<std::string> lines_;
};

}  // namespace

std::string formula_of(const Region& region, const std::vector<std::string>& names) {
  return FormulaWriter(region, names).write();
}

}  // namespace warpsmith

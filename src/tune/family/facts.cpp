#include "tune/family/facts.h"

#include <algorithm>
#include <numeric>

#include "ir/support/text.h"

namespace warpsmith::family {
namespace {

constexpr int64_t kLongestPeriod = 4096;

Index value_in(const Span& span, size_t number) {
  return Index::variable(size_name(number), {span.steps(span.low), span.steps(span.high)}) * span.unit + span.offset();
}

/// Narrows the span of one size to where a condition on that size alone holds.
class Narrowing {
 public:
  Narrowing(const Index& condition, const std::string& name, int64_t value)
      : condition_(condition), name_(name), value_(value) {}

  Span operator()(const Span& span) const {
    if (is_proved(span)) return span;
    if (const std::optional<int64_t> length = period()) return in_one_class(span, *length);
    return {last_towards(span.low, -span.unit), last_towards(span.high, span.unit), span.unit};
  }

 private:
  bool holds_at(int64_t value) const {
    return condition_.evaluate([&](const std::string&) { return value; }) != 0;
  }
  bool is_proved(const Span& span) const { return condition_.substitute({{name_, value_in(span, 0)}}).is(1); }

  /// Nothing if the condition takes no remainder.
  std::optional<int64_t> period() const {
    std::optional<int64_t> length;
    condition_.for_each_atom([&](const Atom& atom) {
      if (atom.kind != Atom::Kind::Modulo) return;
      const int64_t divisor = atom.operands[1].is_constant() ? atom.operands[1].constant() : 1;
      length = std::lcm(length.value_or(1), divisor <= kLongestPeriod ? divisor : 1);
    });
    return length;
  }

  /// A condition that several remainders meet stays a condition, so that one member serves them all.
  Span in_one_class(const Span& span, int64_t length) const {
    for (int64_t shift = 1; shift < length; ++shift) {
      if (holds_at(value_ + shift)) return span;
    }
    return Span::through(value_, {span.low, span.high}, std::lcm(span.unit, length));
  }

  /// The last value before the condition fails, or `end` if no such place is found.
  int64_t last_towards(int64_t end, int64_t step) const {
    int64_t proved = 0;
    for (int64_t beyond = (end - value_) / step + 1; beyond - proved > 1;) {
      const int64_t middle = std::midpoint(proved, beyond);
      const int64_t other = value_ + middle * step;
      (is_proved({std::min(value_, other), std::max(value_, other), std::abs(step)}) ? proved : beyond) = middle;
    }
    const int64_t last = value_ + proved * step;
    return last == end || holds_at(last + step) ? end : last;
  }

  const Index& condition_;
  const std::string& name_;
  int64_t value_;
};

}  // namespace

Span Span::through(int64_t value, Range range, int64_t unit) {
  return {range.low + floor_mod(value - range.low, unit), range.high - floor_mod(range.high - value, unit), unit};
}

std::string size_name(size_t number) { return fmt::format("size{}", number); }

Shape sizes_in(const Box& box) {
  Shape sizes;
  for (const Span& span : box) sizes.push_back(value_in(span, sizes.size()));
  return sizes;
}

Bindings steps_at(const Box& box, const Extents& values) {
  Bindings steps;
  for (size_t n = 0; n < box.size(); ++n) steps[size_name(n)] = box[n].steps(values[n]);
  return steps;
}

bool holds(const Box& box, const Extents& values) {
  return std::ranges::equal(box, values, [](const Span& span, int64_t value) { return span.holds(value); });
}

bool Domain::holds(const Extents& values) const {
  const auto value_of = [&](const std::string& name) { return values[std::ranges::find(names, name) - names.begin()]; };
  const auto is_in = [](const Range& range, int64_t value) { return value >= range.low && value <= range.high; };
  return std::ranges::equal(ranges, values, is_in) &&
         std::ranges::all_of(conditions, [&](const Condition& each) { return each.holds.evaluate(value_of) != 0; });
}

Box Domain::narrowed(Box box, const Extents& values) const {
  Bindings fixed;
  for (size_t n = 0; n < box.size(); ++n) {
    box[n] = box[n].within(ranges[n]);
    if (box[n].low == box[n].high) fixed[names[n]] = values[n];
  }
  for (const Condition& condition : conditions) {
    const Index rest = condition.holds.substitute(fixed);
    const auto is_used = [&](const std::string& name) { return rest.uses(name); };
    if (std::ranges::count_if(names, is_used) != 1) continue;
    const size_t n = std::ranges::find_if(names, is_used) - names.begin();
    box[n] = Narrowing(rest, names[n], values[n])(box[n]);
  }
  return box;
}

std::vector<Condition> Domain::open_in(const Box& box) const {
  Bindings sizes;
  for (size_t n = 0; n < box.size(); ++n) sizes[names[n]] = value_in(box[n], n);
  std::vector<Condition> open;
  for (const Condition& condition : conditions) {
    const Index rest = condition.holds.substitute(sizes);
    if (!rest.is(1) && std::ranges::count(open, rest, &Condition::holds) == 0) open.push_back({rest, condition.text});
  }
  return open;
}

std::string Domain::describe(const Box& box) const {
  std::vector<std::string> parts;
  for (const auto& [low, high, unit] : box) {
    const std::string steps = unit == 1 ? "" : fmt::format(" in steps of {}", unit);
    parts.push_back(names[parts.size()] +
                    (low == high ? fmt::format(" = {}", low) : fmt::format(" from {} to {}{}", low, high, steps)));
  }
  const std::string where = join(open_in(box), " and ", std::mem_fn(&Condition::text));
  return join(parts, " and ") + (where.empty() ? "" : ", where " + where);
}

}  // namespace warpsmith::family

// Queries on index expressions, and substitution.
#include <algorithm>
#include <unordered_map>

#include "ir/index.h"
#include "ir/support/error.h"

namespace warpsmith {
namespace {

Index rebuild(Atom::Kind kind, const std::vector<Index>& operands) {
  Index result = 1;
  switch (kind) {
    case Atom::Kind::Divide:
      return operands[1].is(0) ? 0 : operands[0] / operands[1];  // only an empty tensor has a size of 0
    case Atom::Kind::Modulo:
      return operands[1].is(0) ? 0 : operands[0] % operands[1];
    case Atom::Kind::Min:
      return min(operands[0], operands[1]);
    case Atom::Kind::Max:
      return max(operands[0], operands[1]);
    case Atom::Kind::Negative:
      return less(operands[0], 0);
    case Atom::Kind::Multiply:
      for (const Index& operand : operands) result = result * operand;
      return result;
    case Atom::Kind::All:
      for (const Index& operand : operands) result = both(result, operand);
      return result;
    case Atom::Kind::Variable:
      break;
  }
  bug("a variable has no operands");
}

class Substitution {
 public:
  explicit Substitution(const Bindings& values) : values_(values) {}

  Index operator()(const Index& index) {
    Index sum = index.constant();
    for (const auto& term : index.terms()) sum = sum + of(term.atom) * term.factor;
    return sum;
  }

 private:
  Index of(const std::shared_ptr<const Atom>& atom) {
    if (atom->kind == Atom::Kind::Variable) {
      const auto value = values_.find(atom->name);
      return value == values_.end() ? Index::of(atom) : value->second;
    }
    if (const auto done = done_.find(atom.get()); done != done_.end()) return done->second;
    std::vector<Index> operands;
    for (const Index& operand : atom->operands) operands.push_back((*this)(operand));
    return done_[atom.get()] = operands == atom->operands ? Index::of(atom) : rebuild(atom->kind, operands);
  }

  const Bindings& values_;
  std::unordered_map<const Atom*, Index> done_;
};

}  // namespace

bool Index::is_sized() const {
  return std::ranges::any_of(terms_, [](const Term& term) { return term.atom->sized; });
}

bool Index::has_only_sizes() const {
  return std::ranges::all_of(terms_, [](const Term& term) { return term.atom->only_sizes; });
}

bool Index::uses(std::string_view variable) const {
  return std::ranges::any_of(terms_, [&](const Term& term) {
    return term.atom->name == variable ||
           std::ranges::any_of(term.atom->operands, [&](const Index& operand) { return operand.uses(variable); });
  });
}

int64_t Index::factor_of(std::string_view variable) const {
  const auto term = std::ranges::find_if(terms_, [&](const Term& each) { return each.atom->name == variable; });
  return term == terms_.end() ? 0 : term->factor;
}

bool Index::is_linear() const {
  return std::ranges::all_of(terms_, [](const Term& term) { return term.atom->kind == Atom::Kind::Variable; });
}

void Index::for_each_atom(const std::function<void(const Atom&)>& visit) const {
  for (const auto& term : terms_) {
    for (const Index& operand : term.atom->operands) operand.for_each_atom(visit);
    visit(*term.atom);
  }
}

Index Index::substitute(const Bindings& values) const { return Substitution(values)(*this); }

int64_t Index::evaluate(const std::function<int64_t(const std::string&)>& value_of) const {
  int64_t sum = constant_;
  for (const auto& [factor, atom] : terms_) {
    if (atom->kind == Atom::Kind::Variable) {
      sum += factor * value_of(atom->name);
      continue;
    }
    int64_t value = atom->operands[0].evaluate(value_of);
    if (atom->kind == Atom::Kind::Negative) value = value < 0 ? 1 : 0;
    for (size_t i = 1; i < atom->operands.size(); ++i) {
      value = fold_operand(atom->kind, value, atom->operands[i].evaluate(value_of));
    }
    sum += factor * value;
  }
  return sum;
}

int64_t fold_operand(Atom::Kind kind, int64_t a, int64_t b) {
  switch (kind) {
    case Atom::Kind::Divide:
      return b == 0 ? 0 : floor_div(a, b);
    case Atom::Kind::Modulo:
      return b == 0 ? 0 : floor_mod(a, b);
    case Atom::Kind::Min:
      return std::min(a, b);
    case Atom::Kind::Max:
      return std::max(a, b);
    default:
      return a * b;
  }
}

Index flatten(const std::vector<Index>& coordinates, const std::vector<Index>& shape) {
  ensure(coordinates.size() == shape.size(), "flatten needs one coordinate for each size");
  Index position;
  for (size_t d = 0; d < shape.size(); ++d) position = position * shape[d] + coordinates[d];
  return position;
}

std::vector<Index> unflatten(const Index& position, const std::vector<Index>& shape) {
  std::vector<Index> coordinates(shape.size());
  if (std::ranges::any_of(shape, [](const Index& size) { return size.is(0); })) return coordinates;
  size_t outermost = 0;
  while (outermost < shape.size() && shape[outermost].is(1)) ++outermost;
  Index stride = 1;
  for (size_t d = shape.size(); d-- > outermost;) {
    coordinates[d] = d == outermost ? position / stride : position / stride % shape[d];
    stride = stride * shape[d];
  }
  return coordinates;
}

}  // namespace warpsmith

#include "ir/sizes.h"

#include <algorithm>
#include <numeric>

#include "ir/support/error.h"

namespace warpsmith {

namespace {

int64_t usual_value(const Atom& size) {
  constexpr int64_t kOpenEnded = 1 << 20;  // so wide a range states a limit, and not what is expected
  const auto [low, high] = size.range;
  return high / low >= kOpenEnded ? high / 1024 : low + (high - low) / 4;
}

}  // namespace

Index at_usual_sizes(const Index& index) {
  Bindings values;
  index.for_each_atom([&](const Atom& atom) {
    if (is_size(atom)) values[atom.name] = usual_value(atom);
  });
  return values.empty() ? index : index.substitute(values);
}

int64_t usual(const Index& length, const Bindings& values) {
  ensure(length.has_only_sizes(), "a length depends on more than sizes");
  int64_t sum = length.constant();
  for (const auto& [factor, atom] : length.terms()) {
    int64_t value = 0;
    if (is_size(*atom)) {
      const auto given = values.find(atom->name);
      value = given == values.end() ? usual_value(*atom) : given->second.constant();
    } else {
      value = usual(atom->operands[0], values);
      if (atom->kind == Atom::Kind::Negative) value = value < 0 ? 1 : 0;
      for (size_t n = 1; n < atom->operands.size(); ++n)
        value = fold_operand(atom->kind, value, usual(atom->operands[n], values));
    }
    sum += factor * value;
  }
  return sum;
}

Extents usual(const Shape& shape, const Bindings& values) {
  Extents extents;
  for (const Index& length : shape) extents.push_back(usual(length, values));
  return extents;
}

Index element_count(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), Index(1), std::multiplies());
}

bool is_empty(const Shape& shape) {
  return std::ranges::any_of(shape, [](const Index& size) { return size.is(0); });
}

SizedTensor::SizedTensor(TensorSpec spec, Shape shape, Shape strides) : TensorSpec(std::move(spec)) {
  this->shape = usual(shape);
  this->strides = usual(strides);
  if (std::ranges::all_of(shape, &Index::is_constant) && std::ranges::all_of(strides, &Index::is_constant)) return;
  shape_ = std::move(shape);
  strides_ = std::move(strides);
}

Index SizedTensor::sized_span() const {
  if (shape_.empty() || numel() == 0) return span();
  Index last;
  for (size_t d = 0; d < shape_.size(); ++d) last = last + (shape_[d] - 1) * strides_[d];
  return last + 1;
}

TensorSpec SizedTensor::at(const Bindings& values) const {
  return {name, dtype, usual(sized_shape(), values), usual(sized_strides(), values), alignment};
}

}  // namespace warpsmith

#include "compiler/strategy/builder.h"

#include <algorithm>

#include "compiler/schedule/validate.h"
#include "ir/support/reversed.h"

namespace warpsmith::strategy {

using schedule::Array;

std::string Builder::fresh(std::string_view wanted) {
  // Names that start with "size" are left to sizes.
  const std::string stem = (wanted.starts_with("size") ? "the_" : "") + identifier(wanted.substr(0, 40));
  std::string name = stem;
  while (!names_.emplace(name, 0).second) name = stem + "_" + std::to_string(++names_[stem]);
  return name;
}

Axis Builder::axis(Axes& axes, std::string_view name, const Index& length) {
  return length.range().high == 1 ? Axis{} : axes.emplace_back(Axis::of(fresh(name), length));
}

FragmentAxes Builder::fragment_axes() {
  const FragmentLayout& layout = units.fragment;
  return {axis(kernel.threads, "octet", layout.row_lanes), axis(kernel.threads, "quad", layout.column_lanes),
          axis(kernel.registers, "half", layout.row_registers),
          axis(kernel.registers, "pair", layout.column_registers)};
}

Array Builder::parameter(int tensor, bool written) {
  const SizedTensor& spec = tensors_[tensor];
  if (!parameters_.contains(tensor)) {
    parameters_[tensor] = {fresh(spec.name), Array::Space::Read, spec.dtype, 0, spec.alignment};
    parameters_[tensor].set_length(spec.sized_span());
  }
  if (written) parameters_[tensor].space = Array::Space::Written;
  return parameters_[tensor];
}

Array Builder::shared(std::string_view name, DType dtype, int64_t elements, int swizzle) {
  const int alignment = swizzle == 0 ? target.memories().vector_bytes : units.tma.swizzle_rows * swizzle;
  return kernel.arrays.emplace_back(Array{fresh(name), Array::Space::Shared, dtype, elements, alignment, swizzle});
}

Axis Builder::window_axis(const std::string& wanted, int64_t length) {
  const auto [window, is_new] = windows_.try_emplace({wanted, length});
  if (is_new) window->second = axis(kernel.registers, wanted, length);
  return window->second;
}

Index Builder::name(std::string_view wanted, const Index& value) {
  if (value.size() <= 1 || value.has_only_sizes()) return value;
  return Index::axis(define(wanted, schedule::Let{{}, value}), value.range().high + 1);
}

void Builder::add(schedule::Action action) {
  if (!std::holds_alternative<schedule::Field>(action) && !std::holds_alternative<schedule::Apply>(action)) ++changes_;
  blocks_.back().statements.push_back({std::move(action)});
}

std::string Builder::state(std::string_view name, Reducer reducer, DType dtype, schedule::Names axes) {
  std::erase(axes, "");
  const schedule::State made{fresh(name), reducer, dtype, std::move(axes)};
  add(made);
  return made.name;
}

std::string Builder::read(const std::string& state) {
  return define(state + "_now", schedule::Field{{}, state, "value"});
}

std::string Builder::number(double value, DType type) {
  return define("number", schedule::Constant{{}, type, {round_to(type, value)}});
}

std::string Builder::apply(Op op, schedule::Names operands, DType target) {
  return define(info(op).name, schedule::Apply{{}, op, std::move(operands), target});
}

std::string Builder::masked(std::string_view name, const std::string& value, DType type, const Index& inside,
                            const std::string& paired) {
  if (inside.is(1)) return value;
  const schedule::Names choice = {define("inside", schedule::Iota{{}, DType::Bool, inside}), value,
                                  define("zero", schedule::Constant{{}, type})};
  return define(name, schedule::Apply{{}, Op::Where, choice, type, paired});
}

std::string Builder::on_bits(Op op, const std::string& value, int64_t number) {
  const std::string other = define("bits", schedule::Constant{{}, DType::I32, {0, number}});
  return apply(Op::Bitcast, {apply(op, {apply(Op::Bitcast, {value}, DType::I32), other})});
}

schedule::Block Builder::block(const std::function<void()>& body) {
  blocks_.emplace_back();
  ++changes_;
  body();
  schedule::Block statements = std::move(blocks_.back().statements);
  blocks_.pop_back();
  return statements;
}

void Builder::loop(std::string_view name, const Index& count, const std::function<void(const Index&)>& body, int unroll,
                   int usually) {
  if (count.is(1)) return body(0);
  schedule::For loop{fresh(name), count, {}, unroll, usually};
  loop.body = block([&] { body(loop.variable()); });
  add(std::move(loop));
}

void Builder::when(const Index& condition, const std::function<void()>& body) {
  if (condition.is(1)) return body();
  if (!condition.is(0)) add(schedule::If{condition, block(body)});
}

bool Builder::is_vector(const Array& array, const Index& offset, const Index& guard, const Axis& axis,
                        int64_t width) const {
  return schedule::vector_obstacle(array, offset, guard, axis, static_cast<int>(width), target).empty();
}

schedule::Vector Builder::widest(const Array& array, const Index& offset, const Index& guard,
                                 const std::function<bool(const Axis&)>& allowed) const {
  for (int width = std::min(array.alignment / size_of(array.dtype), vector_of(array.dtype)); width > 1; width /= 2) {
    for (const Axis& axis : reversed(kernel.registers)) {
      if (axis.extent % width != 0 || !offset.uses(axis.name) || (allowed && !allowed(axis))) continue;
      if (is_vector(array, offset, guard, axis, width)) return {axis.name, width};
    }
  }
  return {};
}

const std::string* Builder::find(const std::string& key) const {
  for (const OpenBlock& open : blocks_) {
    if (const auto known = open.known.find(key); known != open.known.end()) return &known->second;
  }
  return nullptr;
}

Plan::Step Builder::finish(std::string_view name) {
  Plan::Step step{std::move(kernel)};
  step.kernel.name = name;
  step.kernel.body = std::move(blocks_[0].statements);
  std::vector<Array> arrays;
  for (const auto& [tensor, array] : parameters_) {
    step.tensors.push_back(tensor);
    arrays.push_back(array);
  }
  step.kernel.arrays.insert(step.kernel.arrays.begin(), arrays.begin(), arrays.end());
  return step;
}

Plan Builder::finish(std::string_view name, const Region& region, Strategy strategy, Parameters parameters) {
  Plan plan{strategy, std::move(parameters), summary(region)};
  plan.steps.emplace_back(finish(name)).kernel.note = plan.description();
  return plan;
}

}  // namespace warpsmith::strategy

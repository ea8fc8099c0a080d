#pragma once

#include <map>
#include <unordered_map>

#include "compiler/schedule/text.h"
#include "compiler/strategy/accesses.h"
#include "compiler/strategy/strategy.h"

namespace warpsmith::strategy {

/// The lanes and registers over which an MMA's result lies; see FragmentLayout.
struct FragmentAxes {
  Axis octet, quad;  // a thread's row, and its pair of columns
  Axis half, pair;
};

/// Builds a kernel a statement at a time. It picks names, and reuses a value that is already in scope.
class Builder {
 public:
  Builder(const std::vector<SizedTensor>& tensors, const Context& context)
      : target(context.target), kernel{.approximate = context.approximate}, tensors_(tensors) {}

  /// A name like `wanted` that the kernel does not have yet.
  std::string fresh(std::string_view wanted);
  /// Adds an axis to the kernel's grid, threads or registers. With a length of 1 there is none, and no name.
  Axis axis(Axes& axes, std::string_view name, const Index& length);
  /// Adds them as the last axes so far.
  FragmentAxes fragment_axes();

  /// The parameter for one of the region's tensors.
  schedule::Array parameter(int tensor, bool written = false);
  schedule::Array shared(std::string_view name, DType dtype, int64_t elements, int swizzle = 0);
  /// A register axis that every window of this name and length shares.
  Axis window_axis(const std::string& wanted, int64_t length);
  /// A variable for an expression that is never negative, unless it is as short as one.
  Index name(std::string_view wanted, const Index& value);

  void add(schedule::Action action);

  /// Adds a statement that defines a value, unless an equal one is in scope, and returns the value's name.
  template <class Definition>
  std::string define(std::string_view name, Definition definition) {
    const std::string key = to_text(schedule::Action(definition)) +
                            (std::is_same_v<Definition, schedule::Field> ? std::to_string(changes_) : "");
    if (const std::string* known = find(key)) return *known;
    std::string result = definition.name = blocks_.back().known[key] = fresh(name);
    add(std::move(definition));
    return result;
  }

  /// Short forms, each of which gives the name that it defines.
  std::string state(std::string_view name, Reducer reducer, DType dtype, schedule::Names axes);
  std::string read(const std::string& state);
  std::string number(double value, DType type = DType::F32);
  std::string apply(Op op, schedule::Names operands, DType target = DType::F32);
  /// `value` where `inside` holds and 0 elsewhere, in pairs if an axis is named for that.
  std::string masked(std::string_view name, const std::string& value, DType type, const Index& inside,
                     const std::string& paired = {});
  /// The f32 whose bits are `op` of an f32's bits and `number`.
  std::string on_bits(Op op, const std::string& value, int64_t number);

  /// The statements that `body` adds.
  schedule::Block block(const std::function<void()>& body);
  /// With a count of 1 there is no loop, so the body's values stay in scope.
  void loop(std::string_view name, const Index& count, const std::function<void(const Index&)>& body, int unroll = 1,
            int usually = 0);
  void when(const Index& condition, const std::function<void()>& body);

  /// The elements in a thread's widest load.
  int vector_of(DType type) const { return target.memories().vector_bytes / size_of(type); }
  bool is_vector(const schedule::Array& array, const Index& offset, const Index& guard, const Axis& axis,
                 int64_t width) const;
  /// The widest vector along any register axis that can move this element; `allowed` may rule axes out.
  schedule::Vector widest(const schedule::Array& array, const Index& offset, const Index& guard,
                          const std::function<bool(const Axis&)>& allowed = {}) const;

  Plan::Step finish(std::string_view name);
  /// A plan of this one kernel, for `region`.
  Plan finish(std::string_view name, const Region& region, Strategy strategy, Parameters parameters);

  const Target& target;
  const TensorUnits& units = target.tensor_units();
  schedule::Kernel kernel;

 private:
  struct OpenBlock {
    schedule::Block statements;
    std::unordered_map<std::string, std::string> known;
  };

  const std::string* find(const std::string& key) const;

  const std::vector<SizedTensor>& tensors_;
  std::vector<OpenBlock> blocks_ = std::vector<OpenBlock>(1);
  std::map<std::string, int> names_;
  std::map<int, schedule::Array> parameters_;
  std::map<std::pair<std::string, int64_t>, Axis> windows_;
  int changes_ = 0;  // statements so far after which a state may read differently
};

}  // namespace warpsmith::strategy

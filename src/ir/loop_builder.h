#pragma once

#include <map>
#include <vector>

#include "ir/loop.h"
#include "ir/value.h"

namespace warpsmith::autodiff {

/// Makes a loop whose operands and results are declared in any order. Those operands that no step reads are left out.
class LoopBuilder {
 public:
  LoopBuilder(Graph& graph, int64_t count, Loop::Kind kind, bool finite = false)
      : graph_(graph), count_(count), kind_(kind), finite_(finite) {}

  Graph& graph() const { return graph_; }
  Graph& body() { return body_; }
  int64_t count() const { return count_; }

  /// Each takes a value of the graph, and gives what a step sees of it.
  Value carry(const Value& first);
  Value slice(const Value& whole);
  Value capture(const Value& whole);
  /// The operand behind a value that `slice` or `capture` gave, and nothing for any other.
  Value sliced_operand(const Value& input) const { return find(sliced_, input); }
  Value captured_operand(const Value& input) const { return find(captured_, input); }

  void set_next(const Value& state, const Value& next) { nexts_[state.id()] = next.id(); }
  void stack(const Value& value) { stacks_[value.id()] = -1; }
  bool stacks(const Value& value) const { return stacks_.contains(value.id()); }

  /// Adds the loop to the graph, unless it has no result. The two below then give those.
  void finish();
  Value last(const Value& state) const { return find(lasts_, state); }
  Value stacked(const Value& value) const { return find(stacks_, value); }

 private:
  using Links = std::map<NodeId, NodeId>;  // from the body's nodes to the graph's

  Value add_input(Links& links, const Value& operand, const Shape& shape);
  Value find(const Links& links, const Value& inner) const;

  Graph& graph_;
  int64_t count_;
  Loop::Kind kind_;
  bool finite_;
  Graph body_;
  Links carried_, sliced_, captured_, lasts_, stacks_;
  std::map<NodeId, NodeId> nexts_;
};

}  // namespace warpsmith::autodiff

#include "compiler/fuse/rounding.h"

#include <algorithm>
#include <array>
#include <set>

#include "ir/ragged.h"
#include "ir/rewrite.h"

namespace warpsmith {
namespace {

constexpr int kNoPlace = -1;
constexpr int kManyPlaces = -2;

/// What is done with a node's elements, by its users and by those of the nodes that only pass them on.
struct Uses {
  int count = 0;
  bool rounds = false;                // one of them may round it to its type
  bool jumps = false;                 // one of them must
  bool precedes_jump = false;         // it gets to such a use by more elementwise steps
  bool shared = false;                // more than one operation takes it, or one does in several kernels
  bool summed = false;                // a sum takes it
  bool coarse = true;                 // it reaches the outputs only by way of 16 bits or TF32
  bool repeated = false;              // it is a step of a value that is computed in several places
  int place = kNoPlace;               // the stage, view or output for which it is computed
  Arithmetic pin = Arithmetic::Free;  // of the pinned value that it is a step of
};

bool is_op(const Node& node, Op op) { return node.primitive == Primitive::Elementwise && node.op == op; }

/// Whether each element of `node` is one of its operands' elements, give or take the sign.
bool passes_elements_on(const Graph& graph, const Node& node) {
  if (node.reducer) {
    return node.primitive != Primitive::Scatter && node.field == 0 &&
           (node.reducer == Reducer::Max || node.reducer == Reducer::Min || node.reducer == Reducer::NanMin ||
            finds_index(*node.reducer));
  }
  if (node.primitive != Primitive::Elementwise) return !node.operands.empty();
  if (converts(node.op))
    return node.op == Op::Cast && size_of(node.dtype) > size_of(graph[node.operands[0]].dtype) &&
           is_float(graph[node.operands[0]].dtype);
  return std::ranges::count(std::array{Op::Where, Op::Maximum, Op::Minimum, Op::Neg, Op::Abs, Op::CopySign}, node.op) >
         0;
}

bool needs_rounded_operands(const Node& node) {
  if (node.reducer) return finds_index(*node.reducer);
  return node.primitive == Primitive::Elementwise &&
         (info(node.op).jumps || (converts(node.op) && !is_float(node.dtype)));
}

/// Whether `node` makes elements that may have more bits than its type.
bool makes_excess(const Graph& graph, const Node& node) {
  if (node.primitive <= Primitive::Constant || passes_elements_on(graph, node)) return false;
  return !is_op(node, Op::Cast) || size_of(graph[node.operands[0]].dtype) > 1;
}

/// Whether a kernel has more than one way to compute it.
bool has_choices(Op op, DType dtype) { return is_float(dtype) && ((op >= Op::Add && op <= Op::Div) || op >= Op::Exp); }
bool has_choices(const Node& node) {
  return node.primitive == Primitive::Elementwise && has_choices(node.op, node.dtype);
}

Arithmetic pinned_for(bool coarse) { return coarse ? Arithmetic::PinnedApproximate : Arithmetic::PinnedExact; }

void add_place(Uses& uses, int place) {
  uses.place = uses.place == kNoPlace || uses.place == place ? place : kManyPlaces;
}

void add_use(const Graph& graph, NodeId id, const Uses& own, bool is_stage, NodeId operand, Uses& into) {
  const Node& node = graph[id];
  const bool narrow = is_narrow_float(graph[operand].dtype);
  if (is_float(node.dtype) && is_float(graph[operand].dtype) && passes_elements_on(graph, node)) {
    // A stage settles its own uses. It may reach memory, where only a statistic stays wide.
    into.count += is_stage ? 1 : own.count;
    into.rounds |= own.rounds || (is_stage && is_narrow_float(node.dtype) && node.primitive != Primitive::Reduce);
    into.jumps |= own.jumps && !is_stage;
    into.shared |= own.shared;
  } else {
    // Tensor cores take a matmul's operands in 16 bits.
    const bool multiplied = is_op(node, Op::Mul) && own.summed && node.operands[0] != node.operands[1];
    into.count += 1;
    into.rounds |= multiplied || (is_op(node, Op::RoundTo) && is_narrow_float(node.dtype));
  }
  into.jumps |= narrow && needs_rounded_operands(node);
  // Rounding only the last step would give neither eager mode's side of the jump nor the exact value's.
  const bool is_last_step = own.jumps && (is_stage || makes_excess(graph, node));
  into.precedes_jump |= (is_last_step || own.precedes_jump) && !node.reducer && is_float(graph[operand].dtype);
  into.rounds |= into.jumps;
  into.summed |=
      (node.primitive == Primitive::Reduce && node.reducer == Reducer::Sum) || sums_outer_products(graph, node);
  // An angle needs more bits than its sine has.
  const bool magnifies = is_integer(node.dtype) || is_op(node, Op::Sin) || is_op(node, Op::Cos) || is_op(node, Op::Tan);
  into.coarse &= (own.coarse || node.tf32) && !magnifies;
  into.repeated |= own.repeated && !is_stage;
  const bool moves = node.primitive == Primitive::View || node.primitive == Primitive::Gather;
  add_place(into, is_stage || (moves && own.place != kManyPlaces) ? id : own.place);
  const bool ends_pin = is_stage && node.primitive >= Primitive::Reduce;
  if (own.pin != Arithmetic::Free && !ends_pin && into.pin != Arithmetic::PinnedExact) into.pin = own.pin;
}

bool is_rounding(const Terms& terms, const Term& term) {
  return term.kind == Term::Kind::Apply && term.op == Op::RoundTo && terms[term.operands[0]].dtype == term.dtype;
}

}  // namespace

PinnedGraph::PinnedGraph(const Graph& with_pins)
    : graph(rewrite(with_pins, [this](Graph& copy, const Node& node) {
        if (!is_op(node, Op::RoundTo) || copy[node.operands[0]].dtype != node.dtype) return copy.add(node);
        return pinned.emplace_back(node.operands[0]);
      })) {}

Roundings::Roundings(const Graph& graph, const std::vector<NodeId>& pins, const std::vector<bool>& stages)
    : rounded_(stages.size()), arithmetic_(stages.size(), Arithmetic::Free) {
  const std::set<NodeId> pinned(pins.begin(), pins.end());
  std::set<NodeId> outputs;
  std::vector<Uses> all(graph.node_count());
  for (const Port& port : graph.outputs()) {
    if (!outputs.insert(port.node).second) continue;
    all[port.node] = {.count = 1, .rounds = is_narrow_float(graph[port.node].dtype), .coarse = false};
    add_place(all[port.node], graph.node_count() + port.node);
  }
  for (NodeId id = graph.node_count(); id-- > 0;) {
    const Node& node = graph[id];
    Uses& uses = all[id];
    // What the other graph is handed needs no pin, and nor do its steps.
    if (outputs.contains(id)) uses.pin = Arithmetic::Free;
    if (pinned.contains(id)) {
      uses.pin = pinned_for(is_half(node.dtype));
      uses.rounds |= is_narrow_float(node.dtype);
      ++uses.count;
    }
    uses.coarse |= is_half(node.dtype);
    uses.repeated |= uses.place == kManyPlaces;
    uses.shared |= uses.count > 1 || uses.repeated;

    const bool is_pinned = uses.pin != Arithmetic::Free;
    const bool steps_to_jump = uses.precedes_jump && !node.reducer && makes_excess(graph, node);
    // A matmul's terms are no steps of eager mode's, and may lie outside their type's range.
    const bool is_term = is_op(node, Op::Mul) && uses.summed && uses.count == 1;
    const bool disputed = (uses.count > 1 && uses.rounds) || (is_pinned && !is_term) || steps_to_jump;
    rounded_[id] =
        is_narrow_float(node.dtype) && (stages[id] ? disputed || uses.jumps : disputed && makes_excess(graph, node));
    // A use could take a product unrounded, in an FMA. A division by a number may become a product.
    const bool contracts = uses.shared && !rounded_[id] && (is_op(node, Op::Mul) || is_op(node, Op::Div));
    if (has_choices(node) && (is_pinned || contracts || (uses.repeated && !stages[id])))
      arithmetic_[id] = is_pinned ? uses.pin : pinned_for(uses.coarse);

    for (const NodeId operand : std::set(node.operands.begin(), node.operands.end()))
      add_use(graph, id, uses, stages[id], operand, all[operand]);
  }
}

TermId Roundings::settled(Terms& terms, NodeId id, TermId value) const {
  if (arithmetic_[id] != Arithmetic::Free && terms[value].kind == Term::Kind::Apply) {
    Term pinned = terms[value];
    pinned.arithmetic = arithmetic_[id];
    value = terms.add(std::move(pinned));
  }
  return rounded_[id] ? terms.rounded(value) : value;
}

Region with_steps_pinned(const Region& region, const std::function<bool(const Region::Store&)>& is_copied) {
  std::vector<TermId> values;
  for (const Region::Store& store : region.stores) {
    if (is_copied(store)) values.push_back(store.value);
  }
  const std::vector<TermId> steps = region.terms.needed_by(values);
  Region result = region;
  result.terms = {};
  TermCopier copy(region.terms, result.terms, {}, [&](TermId id, Term& term) {
    if (term.kind == Term::Kind::Apply && term.arithmetic == Arithmetic::Free && has_choices(term.op, term.dtype) &&
        std::ranges::binary_search(steps, id))
      term.arithmetic = Arithmetic::PinnedExact;
    return std::nullopt;
  });
  for (Region::Store& store : result.stores) store = copy(store);
  return result;
}

Region rounded_as_stored(const Region& region) {
  Region result = region;
  result.terms = {};
  Terms& terms = result.terms;
  std::set<TermId> stored;
  for (const Region::Store& store : region.stores) stored.insert(store.value);
  TermCopier copy(region.terms, terms, {}, [&](TermId id, Term& term) -> std::optional<TermId> {
    if (is_rounding(terms, term)) return terms.rounded(term.operands[0]);
    if (term.kind == Term::Kind::Constant || !stored.contains(id)) return std::nullopt;
    return terms.rounded(terms.add(term));
  });
  for (Region::Store& store : result.stores) {
    store = copy(store);
    if (is_rounding(terms, terms[store.value])) store.value = terms[store.value].operands[0];
  }
  return result;
}

}  // namespace warpsmith

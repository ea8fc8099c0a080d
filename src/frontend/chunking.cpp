// One carried value leaves a loop at a time. The part of the step that makes its factors runs before the chunks, and
// the part that uses its reads after them. Either is a loop again only if it carries something else.
#include "frontend/chunking.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "frontend/chunk_algebra.h"
#include "frontend/linear_form.h"
#include "frontend/surrogates.h"
#include "ir/loop_parts.h"
#include "ir/rewrite.h"
#include "ir/support/ranges.h"

namespace warpsmith::aten {
namespace {

constexpr int64_t kShortestChunk = 16;
constexpr int64_t kLongestChunk = 64;
/// A triangular inverse takes the cube of its order. A backward pass gains more from storing half as many states.
constexpr int64_t kLongestSolvedChunk = 32;
/// With fewer keys or values, a chunk's scores are more work than its steps.
constexpr int64_t kNarrowestState = 8;

/// What the chunks of one loop share.
struct Chunking {
  Graph& graph;
  bool tf32 = false;
  bool is_differentiated = false;
  std::vector<NodeId> last_states;
  std::vector<NodeId> sums;  // special if any sum over those states is that something else uses
};

std::vector<NodeId> add_chunked(Chunking& chunking, const LoopCall& run, int64_t fewest_values);

class Chunker {
 public:
  Chunker(Chunking& chunking, const LoopCall& run, int state, const LinearForm& form)
      : chunking_(chunking),
        run_(run),
        loop_(*run.loop),
        place_(state),
        form_(form),
        first_(chunking.graph, run.operands[state]) {
    for (int d = 0; d < first_.rank(); ++d) {
      if (std::ranges::count(form.keys, d) + std::ranges::count(form.values, d) == 0) batch_.push_back(d);
    }
    const auto side = static_cast<uint64_t>(std::max(fixed(first_.count(form.keys)), fixed(first_.count(form.values))));
    const auto rows = static_cast<int64_t>(std::bit_ceil(side) / std::bit_ceil(form.writes.size()));
    const bool solves = std::ranges::any_of(form.writes, [](const auto& write) { return !write.weights.empty(); });
    const int64_t longest =
        std::min<int64_t>((solves && !chunking.is_differentiated ? kLongestSolvedChunk : kLongestChunk) /
                              std::bit_ceil(form.writes.size()),
                          std::bit_ceil<uint64_t>(loop_.count));
    length_ = std::max(std::min(rows, longest), kShortestChunk);
  }

  std::vector<NodeId> run() {
    const ChunkedResults chunked = run_in_chunks(factors());
    LoopParts after(run_, form_.step);
    for (size_t n = 0; n < form_.reads.size(); ++n) {
      const NodeId result = form_.reads[n].result;
      after.slice(result, by_steps(chunked.reads[n], form_.step[result].shape).id());
    }
    chunking_.last_states.push_back(chunked.last.id());
    for (const auto& [sum, again] : form_.sums) after.replace(sum, again);
    std::vector<int> carried = axis_range(0, loop_.carried);
    carried.erase(carried.begin() + place_);
    auto stacked = transformed(std::span(loop_.body.outputs()).subspan(loop_.carried), &Port::node);
    std::vector<NodeId> sums;
    for (const NodeId sum : sums_beside_the_state()) {
      if (const std::optional<size_t> read = only_read_in(form_.sums.at(sum))) {
        chunking_.sums.push_back(chunked.totals[*read].id());
      } else {
        sums.push_back(sum);
      }
    }
    stacked.insert(stacked.end(), sums.begin(), sums.end());
    std::vector<NodeId> results;
    if (loop_.results() > 1) results = add_part(after.making(carried, stacked));
    chunking_.sums.insert(chunking_.sums.end(), results.end() - std::ssize(sums), results.end());
    results.resize(results.size() - sums.size());
    const Coordinates at = coordinates(first_.shape());
    const Coordinates place = joined({picked(at, batch_), {flat(at, form_.keys), flat(at, form_.values)}});
    results.insert(results.begin() + place_, chunked.last.view(first_.shape(), place).to(first_.dtype()).id());
    return results;
  }

 private:
  /// The body's sums over the state that its other results use.
  std::vector<NodeId> sums_beside_the_state() const {
    const Graph& body = loop_.body;
    std::vector<bool> used(body.node_count());
    for (int n = 0; n < loop_.results(); ++n) used[body.outputs()[n].node] = n != place_;
    std::vector<NodeId> sums;
    for (NodeId id = body.node_count(); id-- > 0;) {
      if (used[id] && form_.sums.contains(id)) {
        sums.push_back(id);
      } else if (used[id]) {
        for (const NodeId operand : body[id].operands) used[operand] = true;
      }
    }
    return sums;
  }

  /// The read that a node of the step is a multiple of, by a finite number.
  std::optional<size_t> only_read_in(NodeId id) const {
    const Node& node = form_.step[id];
    const auto read = std::ranges::find(form_.reads, id, &LinearForm::Read::result);
    if (read != form_.reads.end()) return read - form_.reads.begin();
    if (is_plain_view(node)) return only_read_in(node.operands[0]);
    if (node.primitive != Primitive::Elementwise || node.op != Op::Mul) return {};
    const Node& factor = form_.step[behind_views(form_.step, node.operands[0])];
    const bool is_number = factor.primitive == Primitive::Constant && std::isfinite(factor.value.real);
    return is_number ? only_read_in(node.operands[1]) : std::nullopt;
  }

  static std::vector<Index> picked(const std::vector<Index>& items, const Axes& axes) {
    return transformed(axes, [&](int axis) { return items[axis]; });
  }

  Index flat(const Coordinates& at, const Axes& axes) const {
    return flatten(picked(at, axes), picked(first_.shape(), axes));
  }

  /// The state's coordinates, or 0 where `shape` has a size of 1.
  Coordinates in_state(const Shape& shape, const Coordinates& batch, const Index& key, const Index& value) const {
    Coordinates at(shape.size());
    const auto put = [&](const Axes& axes, const Coordinates& from) {
      for (size_t n = 0; n < axes.size(); ++n) at[axes[n]] = shape[axes[n]].is(1) ? 0 : from[n];
    };
    put(batch_, batch);
    put(form_.keys, unflatten(key, picked(first_.shape(), form_.keys)));
    put(form_.values, unflatten(value, picked(first_.shape(), form_.values)));
    return at;
  }

  Index slice_of(const Index& step) const { return loop_.kind == Loop::Kind::Reversed ? loop_.count - 1 - step : step; }

  /// A factor of all steps, whose rows run along `axes`. Steps past the last have `padding`.
  Tensor by_chunks(const Tensor& x, const Axes& axes, double padding = 0) const {
    const Shape own = part(x.shape(), 1);
    const Shape shape = joined({{ceil_div(loop_.count, length_)}, picked(own, batch_), {length_, first_.count(axes)}});
    const Coordinates at = coordinates(shape);
    const Index step = at[0] * length_ + at[at.size() - 2];
    const bool has_keys = axes == form_.keys;
    const Coordinates index = in_state(own, part(at, 1), has_keys ? at.back() : 0, has_keys ? 0 : at.back());
    return x.view(shape, joined({{slice_of(step)}, index}), less(step, loop_.count), x.constant(padding));
  }

  Tensor by_steps(const Tensor& x, const Shape& each) const {
    const Shape shape = joined({{loop_.count}, each});
    const Coordinates at = part(coordinates(shape), 1);
    const Index step = slice_of(coordinates(shape)[0]);
    return x.view(shape, joined({{step / length_}, picked(at, batch_), {step % length_, flat(at, form_.values)}}));
  }

  /// Beside a matrix, a vector such as linear attention's normalizer is worth chunking too: no loop is then left.
  std::vector<NodeId> add_part(const LoopCall& run) const { return add_chunked(chunking_, run, 1); }

  ChunkedFactors factors() const {
    std::vector<NodeId> wanted = {form_.decay};
    for (const LinearForm::Read& read : form_.reads) wanted.push_back(read.query);
    for (const LinearForm::Write& write : form_.writes) {
      wanted.insert(wanted.end(), {write.key, write.value});
      if (write.scale >= 0) wanted.push_back(write.scale);
      for (const auto& [read, weight] : write.weights) wanted.push_back(weight);
    }
    const std::vector<NodeId> made = add_part(LoopParts(run_, form_.step).making({}, wanted));
    const auto factor = [&](NodeId id, const Axes& axes, double padding = 0) {
      return by_chunks({chunking_.graph, made[made.size() - (wanted.end() - std::ranges::find(wanted, id))]}, axes,
                       padding);
    };

    const Shape shape =
        joined({picked(first_.shape(), batch_), {first_.count(form_.keys), first_.count(form_.values)}});
    const Coordinates at = coordinates(shape);
    const Tensor first = first_.view(shape, in_state(first_.shape(), at, at[at.size() - 2], at.back())).wide();
    const bool decays_by_key = !element_count(picked(form_.step[form_.decay].shape, form_.keys)).is(1);
    ChunkedFactors factors{first, factor(form_.decay, decays_by_key ? form_.keys : Axes(), 1)};
    factors.tf32 = first.dtype() == DType::F32 && (chunking_.tf32 || form_.tf32);
    factors.is_differentiated = chunking_.is_differentiated;
    for (const LinearForm::Read& read : form_.reads)
      factors.reads.push_back({factor(read.query, form_.keys), read.of_next});
    for (const LinearForm::Write& write : form_.writes) {
      factors.writes.push_back({factor(write.key, form_.keys), factor(write.value, form_.values)});
      if (write.scale >= 0) factors.writes.back().scale = factor(write.scale, {});
      for (const auto& [read, weight] : write.weights) factors.writes.back().weights.emplace(read, factor(weight, {}));
    }
    return factors;
  }

  Chunking& chunking_;
  const LoopCall& run_;
  const Loop& loop_;
  const int place_;
  const LinearForm& form_;
  const Tensor first_;
  Axes batch_;
  int64_t length_;
};

std::optional<std::vector<NodeId>> try_chunks(Chunking& chunking, const LoopCall& run, int64_t fewest_values) {
  if (run.loop->kind == Loop::Kind::While || run.loop->count < kShortestChunk) return {};
  for (int state = 0; state < run.loop->carried; ++state) {
    const std::optional<LinearForm> form = linear_form(*run.loop, state);
    const Tensor first(chunking.graph, run.operands[state]);
    if (form && fixed(first.count(form->keys)) >= kNarrowestState && fixed(first.count(form->values)) >= fewest_values)
      return Chunker(chunking, run, state, *form).run();
  }
  return {};
}

std::vector<NodeId> add_chunked(Chunking& chunking, const LoopCall& run, int64_t fewest_values) {
  std::optional<std::vector<NodeId>> chunked = try_chunks(chunking, run, fewest_values);
  return chunked ? *chunked : add_at_once_or_loop(chunking.graph, run);
}

/// For each node, the widest type in which its values go on to anything but views and conversions.
std::vector<DType> used_types(const Graph& graph) {
  std::vector<std::optional<DType>> used(graph.node_count());
  std::vector<DType> types(graph.node_count());
  for (const Port& port : graph.outputs()) used[port.node] = graph[port.node].dtype;
  for (NodeId id = graph.node_count(); id-- > 0;) {
    const Node& node = graph[id];
    types[id] = is_float(node.dtype) && size_of(node.dtype) > 2 ? used[id].value_or(node.dtype) : node.dtype;
    const bool converts_floats = node.primitive == Primitive::Elementwise && is_float(node.dtype) &&
                                 (node.op == Op::Cast || node.op == Op::RoundTo);
    const bool narrows = (node.primitive == Primitive::View || converts_floats) && is_half(types[id]);
    for (size_t n = 0; used[id] && n < node.operands.size(); ++n) {
      std::optional<DType>& type = used[node.operands[n]];
      type = narrows && type.value_or(types[id]) == types[id] ? types[id] : graph[node.operands[n]].dtype;
    }
  }
  return types;
}

/// Whether any of them holds a NaN or an infinity.
NodeId any_special(Graph& graph, const std::vector<NodeId>& nodes) {
  Tensor total = constant(graph, DType::F32, 0);
  for (const NodeId id : nodes) {
    const Tensor x = Tensor(graph, id).wide();
    total = total + (x * 0).sum(axis_range(0, x.rank())).to(DType::F32);
  }
  return differs(total, total).id();
}

/// Gives what stands for the results of a loop, from those of its chunks.
using Finish = std::function<std::vector<NodeId>(const Chunking&, const LoopCall&, const std::map<int, DType>& types,
                                                 std::vector<NodeId> results)>;

Graph with_chunks(const Graph& graph, bool tf32, bool is_differentiated, const Finish& finish) {
  const std::vector<DType> used_as = used_types(graph);
  const std::vector<bool> rounded = rounded_soon(graph);
  return with_loops_replaced(graph, [&](Graph& copy, const LoopCall& call, const std::vector<NodeId>& used) {
    std::map<int, DType> types;
    for (const int place : places_of_used(graph, used)) types.emplace(place, used_as[used[types.size()]]);
    const bool is_narrowed = std::ranges::all_of(used, [&](NodeId id) { return rounded[id]; });
    Chunking chunking{copy, tf32 || is_narrowed, is_differentiated};
    const std::optional<std::vector<NodeId>> chunked = try_chunks(chunking, call, kNarrowestState);
    return chunked ? finish(chunking, call, types, *chunked) : chunked;
  });
}

}  // namespace

bool is_linear_work(const Node& node) {
  constexpr Op kLinear[] = {Op::Add, Op::Sub, Op::Mul, Op::Neg, Op::Cast, Op::RoundTo};
  if (node.primitive == Primitive::Elementwise) return is_float(node.dtype) && std::ranges::count(kLinear, node.op) > 0;
  if (node.primitive == Primitive::Scatter) return !node.reducer;
  return node.primitive <= Primitive::View || (node.primitive == Primitive::Reduce && node.reducer == Reducer::Sum);
}

std::vector<bool> rounded_soon(const Graph& graph) {
  const std::vector<bool> live = live_nodes(graph);
  std::vector<bool> rounded(graph.node_count(), true);
  for (const Port& port : graph.outputs()) rounded[port.node] = false;
  for (NodeId id = graph.node_count(); id-- > 0;) {
    rounded[id] = rounded[id] || is_narrow_float(graph[id].dtype);
    const bool passes = is_linear_work(graph[id]) && rounded[id];
    for (const NodeId operand : graph[id].operands) rounded[operand] = rounded[operand] && (passes || !live[id]);
  }
  return rounded;
}

std::vector<NodeId> redone_if_special(Graph& graph, const std::vector<NodeId>& checked, const LoopCall& call,
                                      const std::map<int, DType>& types, std::vector<NodeId> results) {
  const auto used = [&](Graph& owner, const std::vector<NodeId>& all) {
    return transformed(types, [&](const auto& each) { return Tensor(owner, all[each.first]).to(each.second).id(); });
  };
  Graph steps;
  add_outputs(steps, used(steps, add_loop(steps, call.loop, inputs_like(steps, graph, call.operands))));
  const std::vector<NodeId> chosen =
      add_branch(graph, any_special(graph, checked), steps, call.operands, used(graph, results), true);
  auto next = chosen.begin();
  for (const auto& [place, type] : types) results[place] = Tensor(graph, *next++).to(graph[results[place]].dtype).id();
  return results;
}

Graph with_recurrences_chunked(const Graph& graph) {
  const Finish checking = [](const Chunking& chunking, const LoopCall& call, const auto& types, const auto& results) {
    std::vector<NodeId> checked = chunking.last_states;
    checked.insert(checked.end(), chunking.sums.begin(), chunking.sums.end());
    return redone_if_special(chunking.graph, checked, call, types, results);
  };
  // A result that the branch keeps narrow is not widened and narrowed again.
  return rewrite(with_chunks(graph, false, false, checking), [](Graph& copy, const Node& node) {
    const bool narrows =
        node.primitive == Primitive::Elementwise && node.op != Op::Bitcast && converts(node.op) && is_half(node.dtype);
    const std::optional<NodeId> narrow = narrows ? in_narrower_type(copy, node.operands[0], node.dtype) : std::nullopt;
    return narrow && copy[behind_views(copy, *narrow)].loop ? *narrow : copy.add(node);
  });
}

Graph vjp_in_chunks(const Graph& graph, DerivativeOptions options, bool tf32) {
  Graph by_steps = vjp(graph, options);
  std::vector<NodeId> last_states;
  Graph forward =
      with_chunks(graph, tf32, true, [&](const Chunking& chunking, const LoopCall&, const auto&, auto results) {
        last_states.insert(last_states.end(), chunking.last_states.begin(), chunking.last_states.end());
        return results;
      });
  if (last_states.empty()) return by_steps;
  // The sums are not made again to be checked: a gradient that passes through a special one is special itself.
  forward.output("special", any_special(forward, last_states));
  options.keep_outputs = true;
  const Graph in_chunks = without_surrogates(vjp(forward, options));

  Graph both;
  const std::vector<NodeId> operands = inputs_like(both, by_steps, transformed(by_steps.inputs(), &Port::node));
  const std::vector<NodeId> results = inlined(both, in_chunks, operands);
  const std::vector<NodeId> gradients(results.begin() + std::ssize(forward.outputs()), results.end());
  const Tensor special = Tensor(both, results[graph.outputs().size()]) | Tensor(both, any_special(both, gradients));
  add_outputs(both, add_branch(both, special.id(), by_steps, operands, gradients, true));
  return both;
}

}  // namespace warpsmith::aten

// One carried value leaves a loop at a time. The part of the step that makes its factors runs before the chunks, and
// the part that uses its reads after them. Either is a loop again only if it carries something else.
#include "frontend/chunking.h"

#include <algorithm>
#include <bit>

#include "frontend/chunk_algebra.h"
#include "frontend/linear_form.h"
#include "ir/loop_parts.h"
#include "ir/rewrite.h"
#include "ir/support/ranges.h"

namespace warpsmith::aten {
namespace {

constexpr int64_t kShortestChunk = 16;
constexpr int64_t kLongestChunk = 64;
/// With fewer keys or values, a chunk's scores are more work than its steps.
constexpr int64_t kNarrowestState = 8;

/// What the chunks of one loop share.
struct Chunking {
  Graph& graph;
  bool tf32 = false;
  std::vector<NodeId> last_states;
  std::vector<NodeId> sums;  // over those states, where anything else uses them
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
    const int64_t longest =
        std::min<int64_t>(kLongestChunk / std::bit_ceil(form.writes.size()), std::bit_ceil<uint64_t>(loop_.count));
    length_ = std::clamp(rows, kShortestChunk, longest);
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
    const std::vector<NodeId> sums = sums_beside_the_state();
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
    for (const LinearForm::Read& read : form_.reads)
      factors.reads.push_back({factor(read.query, form_.keys), read.of_next});
    for (const LinearForm::Write& write : form_.writes) {
      factors.writes.push_back({factor(write.key, form_.keys), factor(write.value, form_.values)});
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

/// For each node, whether all that reaches the outputs from it is first rounded to 16 bits or fewer.
std::vector<bool> narrowed_nodes(const Graph& graph) {
  const std::vector<bool> live = live_nodes(graph);
  std::vector<bool> narrowed(graph.node_count(), true);
  for (const Port& port : graph.outputs()) narrowed[port.node] = false;
  for (NodeId id = graph.node_count(); id-- > 0;) {
    const Node& node = graph[id];
    narrowed[id] = narrowed[id] || (is_float(node.dtype) && size_of(node.dtype) <= 2);
    const bool moves =
        node.primitive == Primitive::View || (node.primitive == Primitive::Elementwise && converts(node.op));
    for (const NodeId operand : node.operands)
      narrowed[operand] = narrowed[operand] && (!live[id] || (moves && narrowed[id]));
  }
  return narrowed;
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

/// Gives what stands for the results of `steps`, a graph of the loop alone, from those of its chunks.
using Finish = std::function<std::vector<NodeId>(
    const Chunking&, const Graph& steps, const std::vector<NodeId>& operands, const std::vector<NodeId>& results)>;

Graph with_chunks(const Graph& graph, const Finish& finish) {
  const std::vector<bool> live = live_nodes(graph);
  const std::vector<bool> narrowed = narrowed_nodes(graph);
  std::map<NodeId, NodeId> made;
  return rewrite(graph, [&](Graph& copy, const Node& node, NodeId id, const std::vector<NodeId>&) {
    if (!node.loop || node.loop->kind == Loop::Kind::While) return copy.add(node);
    if (made.contains(id)) return made.at(id);
    const Loop& loop = *node.loop;
    std::vector<NodeId> results;
    for (NodeId other = id; other < graph.node_count(); ++other) {
      if (live[other] && same_run(graph[id], graph[other])) results.push_back(other);
    }
    // A stack that nothing reads may be of the state itself.
    std::vector<NodeId> stacked;
    std::vector<int> places;
    for (const NodeId result : results) {
      const int field = graph[result].field;
      places.push_back(field < loop.carried ? field : loop.carried + static_cast<int>(stacked.size()));
      if (field >= loop.carried) stacked.push_back(loop.body.outputs()[field].node);
    }
    const LoopCall whole{node.loop, node.operands};
    const LoopCall used = LoopParts(whole, loop.body).making(axis_range(0, loop.carried), stacked);
    Chunking chunking{copy, std::ranges::all_of(results, [&](NodeId result) { return narrowed[result]; })};
    const auto live_of = [&](const std::vector<NodeId>& all) {
      return transformed(places, [&](int place) { return all[place]; });
    };
    std::vector<NodeId> values;
    if (const std::optional<std::vector<NodeId>> chunked = try_chunks(chunking, used, kNarrowestState)) {
      Graph steps;
      add_outputs(steps, live_of(add_loop(steps, used.loop, inputs_like(steps, copy, used.operands))));
      values = finish(chunking, steps, used.operands, live_of(*chunked));
    } else {
      values =
          transformed(results, [&](NodeId result) { return copy.loop(node.loop, node.operands, graph[result].field); });
    }
    for (size_t n = 0; n < results.size(); ++n) made[results[n]] = values[n];
    return made.at(id);
  });
}

}  // namespace

Graph with_recurrences_chunked(const Graph& graph) {
  return with_chunks(
      graph, [](const Chunking& chunking, const Graph& steps, const auto& operands, const auto& results) {
        std::vector<NodeId> checked = chunking.last_states;
        checked.insert(checked.end(), chunking.sums.begin(), chunking.sums.end());
        return add_branch(chunking.graph, any_special(chunking.graph, checked), steps, operands, results, true);
      });
}

Graph vjp_in_chunks(const Graph& graph, DerivativeOptions options) {
  Graph by_steps = vjp(graph, options);
  std::vector<NodeId> last_states;
  Graph forward = with_chunks(graph, [&](const Chunking& chunking, const Graph&, const auto&, const auto& results) {
    last_states.insert(last_states.end(), chunking.last_states.begin(), chunking.last_states.end());
    return results;
  });
  if (last_states.empty()) return by_steps;
  // The sums are not made again to be checked: a gradient that passes through a special one is special itself.
  forward.output("special", any_special(forward, last_states));
  options.keep_outputs = true;
  const Graph in_chunks = vjp(forward, options);

  Graph both;
  const std::vector<NodeId> operands = inputs_like(both, by_steps, transformed(by_steps.inputs(), &Port::node));
  const std::vector<NodeId> results = inlined(both, in_chunks, operands);
  const std::vector<NodeId> gradients(results.begin() + std::ssize(forward.outputs()), results.end());
  const Tensor special = Tensor(both, results[graph.outputs().size()]) | Tensor(both, any_special(both, gradients));
  add_outputs(both, add_branch(both, special.id(), by_steps, operands, gradients, true));
  return both;
}

}  // namespace warpsmith::aten

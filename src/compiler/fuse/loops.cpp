#include "compiler/fuse/loops.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "compiler/fuse/graph_passes.h"
#include "compiler/fuse/loops_in_kernels.h"
#include "compiler/fuse/parts.h"
#include "compiler/fuse/tile_loops.h"
#include "frontend/chunking.h"
#include "ir/rewrite.h"
#include "ir/support/error.h"
#include "ir/support/ranges.h"
#include "ir/support/target_model.h"

namespace warpsmith {
namespace {

/// Up to this size, all the values that a state takes are kept. No region then overwrites what it reads, which leaves
/// the fuser free to join a GEMM of the state with the work that makes the next.
constexpr int64_t kMostKeptStateBytes = 64 << 20;

/// Puts regions that need nothing from each other side by side, where they can share a launch or a wait.
void order_by_depth(Fusion& fusion) {
  std::vector<int> depths(fusion.parts.size());
  std::multimap<int, Fusion::Part> ordered;
  for (size_t n = 0; n < depths.size(); ++n) {
    for (size_t earlier = 0; earlier < n; ++earlier) {
      if (conflict(fusion.parts[earlier], fusion.parts[n])) depths[n] = std::max(depths[n], depths[earlier] + 1);
    }
    ordered.emplace(depths[n], fusion.parts[n]);
  }
  fusion.parts = transformed(ordered, [](const auto& entry) { return entry.second; });
}

/// A graph that is cut by itself, with the whole's tensor for each of its ports.
struct LoopPiece {
  Graph graph;
  std::vector<int> inputs;
  std::vector<int> outputs;
  std::map<NodeId, NodeId> copies;  // of the whole's nodes
};

/// The live results of one run of a loop, by their fields.
struct LoopRun {
  const Node* node;
  bool is_tiled;  // so that it is one region, which has only `sources`
  std::vector<TileSource> sources;
  std::map<int, NodeId> results;
  std::vector<int> states;   // the tensor that a step reads each carried value from
  std::map<int, int> nexts;  // and the one that it writes a result to, unless that updates the state
  std::vector<int> slices;   // for the sliced operands
  /// Copies that end a step, in place of updates. A thread that walks its row several times can't update it.
  std::vector<std::pair<int, int>> moves;
};

/// Takes the graph a level at a time: the work that the level's loops need, and then those loops.
class LoopCutter {
 public:
  LoopCutter(const Graph& graph, const CutPiece& cut, const Target* target, bool repeats, bool is_rare = false)
      : graph_(graph),
        cut_(cut),
        target_(target),
        repeats_(repeats),
        is_rare_(is_rare),
        homes_(graph.node_count(), -1) {}

  Fusion run() {
    for (const Port& port : graph_.inputs()) homes_[port.node] = add_tensor(graph_.layout(port));
    for (const Port& port : graph_.outputs()) add_tensor(graph_.layout(port));
    fusion_.inputs = static_cast<int>(graph_.inputs().size());
    fusion_.outputs = static_cast<int>(graph_.outputs().size());
    find_runs();
    find_owners();
    for (int level = 0; level < std::ssize(levels_); ++level) {
      add_work_before(level);
      add_loops(levels_[level]);
    }
    add_last_work();
    return std::move(fusion_);
  }

 private:
  void find_runs() {
    const std::vector<bool> live = live_nodes(graph_);
    std::vector<size_t> depths(graph_.node_count());  // the loops that come before a node, one after another
    for (NodeId id = 0; id < graph_.node_count(); ++id) {
      const Node& node = graph_[id];
      for (const NodeId operand : node.operands) depths[id] = std::max(depths[id], depths[operand]);
      if (!live[id] || !node.loop) continue;
      levels_.resize(std::max(levels_.size(), ++depths[id]));
      std::vector<LoopRun>& runs = levels_[depths[id] - 1];
      const auto run = std::ranges::find_if(runs, [&](const LoopRun& each) { return same_run(*each.node, node); });
      const auto started = [&] { return LoopRun{&node, !is_rare_ && is_tile_loop(*node.loop, target_)}; };
      (run != runs.end() ? *run : runs.emplace_back(started())).results[node.field] = id;
    }
  }

  /// Whether each piece that needs the node makes it again.
  bool is_free(NodeId id) const {
    const Node& node = graph_[id];
    return node.primitive == Primitive::Constant || node.primitive == Primitive::Iota || is_plain_view(node) ||
           is_widening(graph_, node);
  }

  NodeId under_views(NodeId id) const { return is_plain_view(graph_[id]) ? under_views(graph_[id].operands[0]) : id; }

  /// A node is made at the first level that needs it, and reaches memory if a later level or a loop reads it.
  void find_owners() {
    std::vector<std::set<int>> readers(graph_.node_count());  // twice the level, and 1 more for its loops
    for (const Port& port : graph_.outputs()) readers[port.node].insert(2 * static_cast<int>(levels_.size()));
    for (int level = 0; level < std::ssize(levels_); ++level) {
      for (const LoopRun& run : levels_[level]) {
        for (int n = 0; n < std::ssize(run.node->operands); ++n)
          readers[run.node->operands[n]].insert(2 * level + (is_copied(run, n) ? 0 : 1));
      }
    }
    stored_.resize(levels_.size());
    for (NodeId id = graph_.node_count(); id-- > 0;) {
      if (readers[id].empty() || graph_[id].loop || homes_[id] >= 0) continue;
      if (!is_free(id)) {
        const int owner = *readers[id].begin() / 2 * 2;
        if (*readers[id].rbegin() != owner) stored_[owner / 2].insert(id);
        readers[id] = {owner};
      }
      for (const NodeId operand : graph_[id].operands) readers[operand].insert(readers[id].begin(), readers[id].end());
    }
  }

  /// The offset of each element of `id` in the tensor under its views, or its value if that is an iota.
  Index offset_under_views(NodeId id) const {
    std::vector<Index> point = coordinates(graph_[id].shape);
    for (; is_plain_view(graph_[id]); id = graph_[id].operands[0])
      point = substituted(graph_[id].index, at_coordinates(point));
    if (graph_[id].primitive == Primitive::Iota) return graph_[id].index[0].substitute(at_coordinates(point));
    const int input = graph_[id].input;
    const Shape strides = input >= 0 ? graph_.inputs()[input].strides : row_major_strides(graph_[id].shape);
    return std::inner_product(point.begin(), point.end(), strides.begin(), Index());
  }

  /// Whether a sliced operand can be read where it lies.
  bool lies_in_steps(NodeId id) const {
    const Index offset = offset_under_views(id);
    bool has_strides = !is_free(under_views(id)) && offset.is_linear() && !is_empty(graph_[id].shape);
    for (size_t d = 1; d < graph_[id].shape.size(); ++d)
      has_strides = has_strides && offset.factor_of(fmt::format("i{}", d)) >= 0;
    return has_strides;
  }

  /// A tile loop widens its first state itself.
  NodeId operand_of(const LoopRun& run, int n) const {
    const NodeId id = run.node->operands[n];
    return run.is_tiled && n < run.node->loop->carried && is_widening(graph_, graph_[id]) ? graph_[id].operands[0] : id;
  }

  /// Whether the work before a loop writes one of its operands out.
  bool is_copied(const LoopRun& run, int n) const {
    const NodeId id = operand_of(run, n);
    const Node& source = graph_[under_views(id)];
    if (run.is_tiled && (source.primitive == Primitive::Constant || source.primitive == Primitive::Iota) &&
        !(is_float(source.dtype) && run.node->loop->is_sliced(n)))
      return false;
    if (n < run.node->loop->carried) return !run.is_tiled || is_free(under_views(id));
    if (!run.is_tiled) return run.node->loop->is_sliced(n) && !lies_in_steps(id);
    const bool is_aligned =
        source.input < 0 ? !source.loop || source.loop->finite
                         : graph_.inputs()[source.input].alignment >= target_->tensor_units().tma.global_alignment;
    return !lies_in_steps(id) || !is_aligned || !lies_in_tiles(graph_[id], offset_under_views(id), *target_);
  }

  int add_tensor(SizedTensor spec) {
    fusion_.tensors.push_back(std::move(spec));
    return static_cast<int>(fusion_.tensors.size()) - 1;
  }

  int add_dense(const std::string& name, DType dtype, const Shape& shape) {
    return add_tensor(TensorSpec::contiguous(name, dtype, to_extents(shape)));
  }

  /// A tensor that starts `offset` elements into `whole`, and moves by `steps`.
  int add_slice(TensorSpec spec, int whole, int64_t offset, const Extents& steps = {}) {
    spec.alignment = fusion_.tensors[whole].alignment;
    for (const int64_t elements : {offset, steps.empty() ? 0 : steps[0]})
      spec.alignment = static_cast<int>(std::gcd<int64_t>(spec.alignment, elements * size_of(spec.dtype)));
    const Fusion::Slice outer = fusion_.slices.contains(whole) ? fusion_.slices.at(whole) : Fusion::Slice{whole};
    const int tensor = add_tensor(std::move(spec));
    fusion_.slices[tensor] = {outer.whole, outer.offset + offset, steps};
    return tensor;
  }

  /// The slice that a step reads or writes, of slices that lie `stride` apart from `offset` on.
  int add_moving(const TensorSpec& spec, int whole, int64_t offset, int64_t stride, const Loop& loop) {
    const bool reversed = loop.kind == Loop::Kind::Reversed;
    return add_slice(spec, whole, offset + (reversed ? (loop.count - 1) * stride : 0), {reversed ? -stride : stride});
  }

  std::string port_name(const LoopPiece& piece, int tensor) const {
    const std::string& name = fusion_.tensors[tensor].name;
    const auto is_taken = [&](int other) { return fusion_.tensors[other].name == name; };
    const bool clashes = std::ranges::any_of(piece.inputs, is_taken) || std::ranges::any_of(piece.outputs, is_taken);
    return clashes ? fmt::format("{}.{}", name, piece.inputs.size() + piece.outputs.size()) : name;
  }

  NodeId read(LoopPiece& piece, int tensor) const {
    const TensorSpec& spec = fusion_.tensors[tensor];
    const NodeId id = piece.graph.input(port_name(piece, tensor), spec.dtype, to_shape(spec.shape),
                                        to_shape(spec.strides), spec.alignment);
    piece.inputs.push_back(tensor);
    return id;
  }

  void write(LoopPiece& piece, NodeId value, int tensor) const {
    const TensorSpec& spec = fusion_.tensors[tensor];
    piece.graph.output(port_name(piece, tensor), value, to_shape(spec.strides), spec.alignment);
    piece.outputs.push_back(tensor);
  }

  /// A node of the whole in a piece, with all that it needs and that is not in memory yet.
  NodeId copy_into(LoopPiece& piece, NodeId root) const {
    std::set<NodeId> needed;
    for (std::vector<NodeId> pending = {root}; !pending.empty();) {
      const NodeId id = pending.back();
      pending.pop_back();
      if (!piece.copies.contains(id) && needed.insert(id).second && homes_[id] < 0)
        pending.insert(pending.end(), graph_[id].operands.begin(), graph_[id].operands.end());
    }
    for (const NodeId id : needed) {
      Node node = graph_[id];
      for (size_t n = 0; homes_[id] < 0 && n < node.operands.size(); ++n)
        node.operands[n] = piece.copies.at(node.operands[n]);
      piece.copies[id] = homes_[id] >= 0 ? read(piece, homes_[id]) : piece.graph.add(node);
    }
    return piece.copies.at(root);
  }

  void add_work_before(int level) {
    LoopPiece piece;
    std::map<NodeId, int> stored;
    for (const NodeId id : stored_[level]) {
      stored[id] = add_dense(fmt::format("v{}", id), graph_[id].dtype, graph_[id].shape);
      write(piece, copy_into(piece, id), stored[id]);
    }
    for (LoopRun& run : levels_[level]) {
      for (int n = 0; run.is_tiled && n < std::ssize(run.node->operands); ++n)
        run.sources.push_back(source_of(run, n, piece, stored));
      if (run.is_tiled) continue;
      add_slices(run, piece, stored);
      add_results(run, piece, level + 1 == std::ssize(levels_));
    }
    join(piece, false);
    for (const auto& [id, tensor] : stored) homes_[id] = tensor;
  }

  TileSource source_of(const LoopRun& run, int n, LoopPiece& before, const std::map<NodeId, int>& stored) {
    const NodeId id = operand_of(run, n);
    const NodeId source = under_views(id);
    const Node& node = graph_[id];
    if (!is_copied(run, n))
      return {stored.contains(source) ? stored.at(source) : homes_[source], offset_under_views(id), graph_[source]};
    const int tensor = add_dense(fmt::format("v{}", id), node.dtype, node.shape);
    write(before, copy_into(before, id), tensor);
    return {tensor, is_empty(node.shape) ? 0 : flatten(coordinates(node.shape), node.shape), node};
  }

  void add_slices(LoopRun& run, LoopPiece& before, const std::map<NodeId, int>& stored) {
    const Loop& loop = *run.node->loop;
    for (int n = loop.carried; loop.is_sliced(n); ++n) {
      const Node& node = graph_[run.node->operands[n]];
      const auto [whole, offset, unused] = source_of(run, n, before, stored);
      TensorSpec spec{fusion_.tensors[whole].name + "_slice", node.dtype};
      for (size_t d = 1; d < node.shape.size(); ++d) {
        spec.shape.push_back(node.shape[d].constant());
        spec.strides.push_back(offset.factor_of(fmt::format("i{}", d)));
      }
      run.slices.push_back(add_moving(spec, whole, offset.constant(), offset.factor_of("i0"), loop));
    }
  }

  /// A state in the memory of an output that only rearranges its last value `id`, if there is one.
  std::optional<int> state_in_output(TensorSpec spec, NodeId id) {
    for (int n = 0; n < fusion_.outputs; ++n) {
      const Port& port = graph_.outputs()[n];
      if (port.updates >= 0 || under_views(port.node) != id || spec.numel() == 0) continue;
      std::optional<Shape> strides = port.strides;
      for (NodeId view = port.node; strides && view != id; view = graph_[view].operands[0])
        strides = source_strides(graph_, view, {{"", spec.dtype}, graph_[view].shape, *strides});
      if (!strides) continue;
      spec.strides = to_extents(*strides);
      written_outputs_.insert(n);
      return add_slice(std::move(spec), fusion_.inputs + n, 0);
    }
    return {};
  }

  /// A state that is stacked too lives in its stack, where each step reads what the one before wrote.
  void add_results(LoopRun& run, LoopPiece& before, bool is_last) {
    const Loop& loop = *run.node->loop;
    const std::vector<Port>& outputs = loop.body.outputs();
    const std::string stem = fmt::format("v{}", run.results.begin()->second);
    const auto step_spec = [&](const std::string& name, int field) {
      return TensorSpec::contiguous(name, loop.body[outputs[field].node].dtype, loop.body.extents(outputs[field].node));
    };
    for (int n = 0; n < loop.carried; ++n) {
      const std::string name = fmt::format("{}_state{}", stem, n);
      const TensorSpec spec = step_spec(name, n);
      const auto stack_of = [&](NodeId value) {
        return std::ranges::find_if(run.results, [&](const auto& result) {
          return result.first >= loop.carried && outputs[result.first].node == value && homes_[result.second] < 0;
        });
      };
      const NodeId before_step = loop.body.inputs()[n].node;
      const bool is_stacked =
          stack_of(outputs[n].node) != run.results.end() || stack_of(before_step) != run.results.end();
      int first = -1;
      int last = -1;
      const bool is_kept = loop.kind != Loop::Kind::While && spec.bytes() <= kMostKeptStateBytes / loop.count &&
                           loop.body[outputs[n].node].primitive != Primitive::Scatter;
      if (!is_stacked && !is_kept) {
        const bool ends_graph = loop.rare && is_last && !repeats_ && run.results.contains(n);
        const std::optional<int> in_output = ends_graph ? state_in_output(spec, run.results.at(n)) : std::nullopt;
        first = last = run.states.emplace_back(in_output ? *in_output : add_tensor(spec));
        if (is_rare_) run.moves.emplace_back(run.nexts[n] = add_tensor(step_spec(name + "_next", n)), first);
      } else {
        const int64_t size = spec.numel();
        const int whole = add_dense(name + "s", spec.dtype, {(loop.count + 1) * size});
        const bool reversed = loop.kind == Loop::Kind::Reversed;
        first = add_slice(step_spec(name + "_first", n), whole, reversed ? loop.count * size : 0);
        last = add_slice(step_spec(name + "_last", n), whole, reversed ? 0 : loop.count * size);
        run.states.push_back(add_moving(spec, whole, reversed ? size : 0, size, loop));
        run.nexts[n] = add_moving(step_spec(name + "_next", n), whole, reversed ? 0 : size, size, loop);
        for (const auto& [value, place] : {std::pair(outputs[n].node, !reversed), {before_step, reversed}}) {
          const auto stack = stack_of(value);
          if (stack == run.results.end()) continue;
          homes_[stack->second] = add_slice(
              TensorSpec::contiguous(fmt::format("v{}", stack->second), spec.dtype, graph_.extents(stack->second)),
              whole, place ? size : 0);
        }
      }
      write(before, copy_into(before, run.node->operands[n]), first);
      if (run.results.contains(n)) homes_[run.results.at(n)] = last;
    }
    for (const auto& [field, id] : run.results) {
      if (homes_[id] >= 0) continue;
      homes_[id] = add_dense(fmt::format("v{}", id), graph_[id].dtype, graph_[id].shape);
      const TensorSpec spec = step_spec(fmt::format("v{}_slice", id), field);
      run.nexts[field] = add_moving(spec, homes_[id], 0, spec.numel(), loop);
    }
  }

  /// Counted loops of one length share their steps, as the two directions of a recurrent layer do.
  void add_loops(const std::vector<LoopRun>& runs) {
    std::map<int64_t, std::vector<const LoopRun*>> groups;
    int64_t alone = 0;
    for (const LoopRun& run : runs) {
      if (run.is_tiled) {
        add_tile_loop(run);
      } else {
        groups[run.node->loop->kind == Loop::Kind::While ? --alone : run.node->loop->count].push_back(&run);
      }
    }
    for (const auto& [key, group] : groups) {
      const Loop& loop = *group[0]->node->loop;
      const int condition = loop.kind == Loop::Kind::While ? group[0]->states[0] : -1;
      const size_t place = fusion_.loops.size();
      fusion_.loops.push_back({fusion_.parts.size(), 0, loop.count, usual_steps(loop), condition,
                               loop.rare ? Fusion::Loop::Form::RareBranch : Fusion::Loop::Form::Launches});
      join(step_of(group), true, loop.rare);
      LoopPiece moves;
      for (const LoopRun* run : group) {
        for (const auto& [from, to] : run->moves) write(moves, read(moves, from), to);
      }
      join(moves, true);
      fusion_.loops[place].end = fusion_.parts.size();
      if (fusion_.loops[place].first < fusion_.parts.size()) continue;
      if (condition >= 0) fail("a while loop changes nothing, so it would never end");
      fusion_.loops.pop_back();
    }
  }

  void add_tile_loop(const LoopRun& run) {
    std::map<int, int> results;
    for (const auto& [field, id] : run.results)
      results[field] = homes_[id] = add_dense(fmt::format("v{}", id), graph_[id].dtype, graph_[id].shape);
    fusion_.parts.push_back(part_of(tile_region(*run.node->loop, run.sources, results), fusion_, {}));
  }

  LoopPiece step_of(const std::vector<const LoopRun*>& group) const {
    LoopPiece step;
    std::vector<std::pair<NodeId, NodeId>> updates;
    for (const LoopRun* run : group) {
      const Loop& loop = *run->node->loop;
      std::vector<NodeId> arguments;
      for (const int tensor : run->states) arguments.push_back(read(step, tensor));
      for (const int tensor : run->slices) arguments.push_back(read(step, tensor));
      while (arguments.size() < run->node->operands.size())
        arguments.push_back(copy_into(step, run->node->operands[arguments.size()]));
      const std::vector<NodeId> values = inlined(step.graph, loop.body, arguments);
      for (const auto& [field, tensor] : run->nexts) write(step, values[field], tensor);
      for (int n = 0; n < loop.carried; ++n) {
        if (!run->nexts.contains(n) && values[n] != arguments[n]) updates.emplace_back(arguments[n], values[n]);
      }
    }
    for (const auto& [state, value] : updates) {
      step.graph.update(state, value);
      step.outputs.push_back(step.inputs[step.graph[state].input]);
    }
    return step;
  }

  void add_last_work() {
    LoopPiece piece;
    for (int n = 0; n < fusion_.outputs; ++n) {
      if (written_outputs_.contains(n)) continue;
      const Port& port = graph_.outputs()[n];
      const NodeId value = copy_into(piece, port.node);
      if (port.updates < 0) {
        write(piece, value, fusion_.inputs + n);
      } else {
        piece.graph.update(copy_into(piece, graph_.inputs()[port.updates].node), value);
        piece.outputs.push_back(fusion_.inputs + n);
      }
    }
    join(piece, false);
  }

  void join(const LoopPiece& piece, bool is_step, bool is_rare = false) {
    if (piece.outputs.empty()) return;
    const bool repeats = repeats_ || is_step;
    const CutPiece cut = is_rare ? cut_plainly : cut_;
    Fusion own = has_loops(piece.graph) ? LoopCutter(piece.graph, cut, target_, repeats, is_rare_ || is_rare).run()
                                        : cut(piece.graph, repeats);
    if (is_step && own.loops.empty() && own.slices.empty()) {
      order_by_depth(own);
      join_small_maps(own);
    }
    std::vector<int> tensors = piece.inputs;
    tensors.insert(tensors.end(), piece.outputs.begin(), piece.outputs.end());
    while (tensors.size() < own.tensors.size()) tensors.push_back(add_tensor(own.tensors[tensors.size()]));
    for (const auto& [tensor, inner] : own.slices) {
      const int whole = tensors[inner.whole];
      Fusion::Slice slice = fusion_.slices.contains(whole) ? fusion_.slices.at(whole) : Fusion::Slice{whole};
      slice.offset += inner.offset;
      if (is_step && !inner.steps.empty()) slice.steps.resize(1);
      slice.steps.insert(slice.steps.end(), inner.steps.begin(), inner.steps.end());
      fusion_.slices[tensors[tensor]] = slice;
    }
    const size_t first = fusion_.parts.size();
    for (const Fusion::Loop& loop : own.loops) {
      fusion_.loops.push_back({first + loop.first, first + loop.end, loop.count, loop.usual_count,
                               loop.condition < 0 ? -1 : tensors[loop.condition], loop.form});
    }
    for (Fusion::Part& part : own.parts) {
      for (int& tensor : part.tensors) tensor = tensors[tensor];
      fusion_.parts.push_back(std::move(part));
    }
  }

  const Graph& graph_;
  const CutPiece& cut_;
  const Target* target_;
  const bool repeats_;
  const bool is_rare_;  // whether the graph is in a rare branch
  Fusion fusion_;
  std::vector<int> homes_;                    // the tensor of each node that is in memory
  std::vector<std::vector<LoopRun>> levels_;  // loops need only those of lower levels
  std::vector<std::set<NodeId>> stored_;      // by the work before each level
  std::set<int> written_outputs_;             // that are a loop's state
};

}  // namespace

int64_t Fusion::runs_of(size_t part) const {
  int64_t runs = 1;
  for (const Loop& loop : loops) {
    if (loop.has(part))
      runs = loop.form == Loop::Form::Launches ? std::min<int64_t>(runs * loop.usual_count, INT32_MAX) : 0;
  }
  return runs;
}

Fusion cut_plainly(const Graph& piece, bool /*repeats*/) { return fuse(piece); }

Fusion cut_around_loops(const Graph& graph, const CutPiece& cut, const Target* target) {
  if (!graph.sizes().empty() && has_loops(graph))
    fail("a graph with a loop is compiled for fixed sizes; give its sizes values first");
  Graph looped = with_repeats_rolled(graph).value_or(graph);
  if (target != nullptr && has_loops(looped)) looped = aten::with_recurrences_chunked(looped);
  if (target != nullptr) looped = with_gemm_loops_finite(looped, *target).value_or(looped);
  if (!has_loops(looped)) return cut(graph, false);
  if (target == nullptr) return LoopCutter(with_work_hoisted(looped), cut, target, false).run();
  const Graph tiled = with_tile_loops(looped, *target);
  Fusion fusion = LoopCutter(with_work_hoisted(tiled, target), cut, target, false).run();
  store_maps_from_tile_loops(fusion);
  mark_loops_in_registers(fusion);
  return fusion;
}

}  // namespace warpsmith

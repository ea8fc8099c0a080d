#include <algorithm>
#include <set>

#include "compiler/fuse/graph_passes.h"
#include "compiler/fuse/ragged.h"
#include "ir/polynomial.h"
#include "ir/ragged.h"

namespace warpsmith {
namespace {

constexpr int64_t kLongestUnrolled = 8;
// Past these an expression is cut, which keeps compile time linear in the size of the graph.
constexpr size_t kMostNodes = 160;
constexpr int kMostDividingViews = 6;
// An expression within these is computed again by each reader.
constexpr size_t kFewNodes = 24;
constexpr int kFewInstructions = 32;
constexpr int kFewLoads = 4;
// Work on a few indices costs its readers less than a launch would.
constexpr size_t kMostIndexNodes = 48;
constexpr double kMostIndexBytes = 1 << 20;
constexpr double kMostUnrolledIndexReads = 1 << 20;
// A table, such as one of rotary angles' sines, is kept if computing it anew would take longer than a launch.
constexpr int kFewestTableInstructions = 16;
constexpr double kLeastTableReuse = 8;
constexpr double kInstructionsInALaunch = 5e7;
constexpr int kFewestMixes = 3;  // of a hash
constexpr double kHeavyReuse = 4;
constexpr int64_t kGemmReuse = 32;
// Reading these bytes again, or doing elementwise work on these elements, costs less than a launch.
constexpr double kFewBytes = 1 << 16;
constexpr double kFewElements = 1 << 14;

/// What computing a node on the spot takes.
struct Expression {
  std::set<NodeId> nodes;
  std::set<NodeId> leaves;
  int dividing_views = 0;
};

/// How a node is read. Readers that see it at the same coordinates in the same stage have one context.
struct Readers {
  std::set<int> contexts;
  double reuse = 0;          // reads of each element
  double reduced_reuse = 0;  // the same, by reductions alone
  bool unpacked = false;     // it is a step in unpacking a GEMM's packed operand
  bool routed = false;       // it is an operand of a GEMM whose rows look up their weights, or a view of one
  bool ragged = false;       // the same for a ragged GEMM, which can't gather along its depth
};

class StageChooser {
 public:
  /// `tables` are stages from the start, and it gets those that are found.
  StageChooser(const Graph& graph, std::set<NodeId>& tables)
      : graph_(graph),
        tables_(tables),
        entries_(graph),
        in_ragged_loop_(scalars_of_entries(graph, entries_)),
        stages_(graph.node_count()),
        expressions_(graph.node_count()),
        readers_(graph.node_count()),
        is_output_(graph.node_count()) {}

  std::vector<bool> run() {
    for (NodeId id = 0; id < graph_.node_count(); ++id) {
      measure(id);
      is_small_map_ = is_small_map_ && graph_[id].primitive < Primitive::Reduce && elements(id) <= kFewElements;
    }
    for (const Port& port : graph_.outputs()) {
      readers_[port.node].contexts.insert(next_context_++);
      readers_[port.node].reuse = 1;
      NodeId source = port.node;
      while (is_plain_view(graph_[source]) && elements(graph_[source].operands[0]) == elements(source))
        source = graph_[source].operands[0];
      is_output_[source] = true;
    }
    for (NodeId id = graph_.node_count(); id-- > 0;) {
      const bool may_stage = !entries_.has(id) && !in_ragged_loop_[id];
      if (!stages_[id] && may_stage && (is_table(id) || is_shared_hash(id))) tables_.insert(id);
      stages_[id] = stages_[id] || tables_.contains(id) || (may_stage && worth_keeping(id));
      // It is in memory in any case, so what follows it starts from there.
      if (stages_[id] && is_stored_epilogue(id)) tables_.insert(id);
      if (!stages_[id] && is_unpacked(id)) readers_[id].unpacked = true;
      pass_readers_on(id);
    }
    return stages_;
  }

 private:
  double elements(NodeId id) const { return static_cast<double>(product(usual(graph_[id].shape))); }

  void measure(NodeId id) {
    const Node& node = graph_[id];
    Expression& expression = expressions_[id];
    if (entries_.has(id) || in_ragged_loop_[id]) {
      stages_[id] = entries_.kept[id];
      expression = {{}, {id}};
      return;
    }
    stages_[id] = tables_.contains(id) || (node.primitive >= Primitive::Reduce && !is_unrolled(graph_, node));
    if (!stages_[id] && node.primitive != Primitive::Input) {
      expression.nodes.insert(id);
      for (const NodeId operand : node.operands) {
        const Expression& part = expressions_[operand];
        expression.nodes.insert(part.nodes.begin(), part.nodes.end());
        expression.leaves.insert(part.leaves.begin(), part.leaves.end());
        expression.dividing_views = std::max(expression.dividing_views, part.dividing_views);
      }
      if (!std::ranges::all_of(node.index, is_linear_in_axes) || node.primitive == Primitive::Reduce) {
        expression.dividing_views += node.primitive == Primitive::Reduce ? 3 : 1;
      }
      stages_[id] = expression.nodes.size() > kMostNodes || expression.dividing_views > kMostDividingViews;
    }
    if (stages_[id] || node.primitive == Primitive::Input) expression = {{}, {id}};
  }

  double own_bytes(NodeId id) const { return elements(id) * size_of(graph_[id].dtype); }

  double bytes_read(NodeId id) const {
    double bytes = 0;
    for (const NodeId leaf : expressions_[id].leaves)
      bytes += std::min(elements(leaf), elements(id)) * size_of(graph_[leaf].dtype);
    return bytes;
  }

  /// Whether a GEMM's operand is made from inputs that are smaller than it, so that the GEMM should read those.
  bool is_unpacked(NodeId id) const {
    const auto is_input = [&](NodeId leaf) { return graph_[leaf].primitive == Primitive::Input; };
    return graph_[id].primitive == Primitive::Elementwise && readers_[id].reduced_reuse >= kHeavyReuse &&
           readers_[id].contexts.size() == 1 && std::ranges::all_of(expressions_[id].leaves, is_input) &&
           bytes_read(id) < own_bytes(id);
  }

  /// Whether a GEMM's operand is 8-bit floats times scales, which the GEMM applies to its sums.
  bool is_scaled_fp8(NodeId id) const {
    const Node& node = graph_[id];
    if (node.primitive != Primitive::Elementwise || readers_[id].reduced_reuse < kHeavyReuse) return false;
    const auto is_data = [&](NodeId operand) { return is_fp8(graph_[behind_views(operand)].dtype); };
    return node.op == Op::Mul && std::ranges::any_of(node.operands, is_data);
  }

  NodeId behind_views(NodeId id) const {
    while ((graph_[id].primitive == Primitive::View && graph_[id].operands.size() == 1) || widens(graph_[id]))
      id = graph_[id].operands[0];
    return id;
  }

  /// Whether a product has an operand that is looked up for each of its elements, and one that is broadcast.
  bool looks_up_weights(NodeId id) const {
    const Node& node = graph_[id];
    if (node.primitive != Primitive::Elementwise || node.op != Op::Mul || readers_[id].reduced_reuse < 1) return false;
    NodeId narrow = behind_views(node.operands[0]);
    NodeId wide = behind_views(node.operands[1]);
    if (elements(wide) < elements(narrow)) std::swap(narrow, wide);
    const auto is_gather = [&](NodeId part) {
      return graph_[part].primitive == Primitive::Gather && elements(part) >= elements(id);
    };
    return elements(narrow) * kGemmReuse <= elements(id) && std::ranges::any_of(expressions_[wide].nodes, is_gather);
  }

  /// Its operand is the smaller one to keep.
  bool widens(const Node& node) const {
    return node.primitive == Primitive::Elementwise && node.op == Op::Cast &&
           size_of(node.dtype) > size_of(graph_[node.operands[0]].dtype) && is_float(graph_[node.operands[0]].dtype);
  }

  /// However many steps it has, they fold into a few conditions.
  bool is_mask_of_positions(const Expression& expression) const {
    const auto folds = [&](NodeId part) {
      const Node& node = graph_[part];
      return node.primitive != Primitive::Reduce &&
             (!is_float(node.dtype) || node.primitive != Primitive::Elementwise || node.op == Op::Where ||
              converts(node.op));
    };
    return expression.leaves.empty() && std::ranges::all_of(expression.nodes, folds);
  }

  bool is_little_index_work(NodeId id) const {
    const Expression& expression = expressions_[id];
    const bool is_seldom_read = elements(id) * readers_[id].reuse <= kMostUnrolledIndexReads;
    const auto is_cheap = [&](NodeId part) {
      return !is_float(graph_[part].dtype) && (graph_[part].primitive != Primitive::Reduce || is_seldom_read);
    };
    return expression.nodes.size() <= kMostIndexNodes && expression.leaves.size() <= kFewLoads &&
           bytes_read(id) <= kMostIndexBytes && readers_[id].reduced_reuse < kHeavyReuse &&
           std::ranges::all_of(expression.nodes, is_cheap);
  }

  bool is_table(NodeId id) const {
    const Expression& expression = expressions_[id];
    const Readers& readers = readers_[id];
    const auto is_input = [&](NodeId leaf) { return graph_[leaf].primitive == Primitive::Input; };
    if (graph_[id].primitive != Primitive::Elementwise || !is_float(graph_[id].dtype) || readers.unpacked ||
        readers.reuse < kLeastTableReuse || readers.reduced_reuse >= kHeavyReuse || elements(id) <= 1 ||
        !std::ranges::all_of(expression.leaves, is_input))
      return false;
    const int instructions = instructions_in(expression);
    return instructions >= kFewestTableInstructions &&
           instructions * readers.reuse * elements(id) > kInstructionsInALaunch;
  }

  /// Random words that a mask combines, one for each row and one for each column. Once they are tables, the mask costs
  /// its readers too little to be stored.
  bool is_shared_hash(NodeId id) const {
    const auto mixes = [&](NodeId part) { return graph_[part].op == Op::Xor; };
    return graph_[id].primitive == Primitive::Elementwise && graph_[id].dtype == DType::I32 && elements(id) > 1 &&
           readers_[id].reuse >= kLeastTableReuse && readers_[id].reduced_reuse < kHeavyReuse &&
           std::ranges::count_if(expressions_[id].nodes, mixes) >= kFewestMixes;
  }

  int instructions_in(const Expression& expression) const {
    int instructions = 0;
    for (const NodeId part : expression.nodes) {
      const Node& each = graph_[part];
      if (each.primitive == Primitive::Elementwise && !converts(each.op)) instructions += info(each.op).cost;
      if (each.primitive == Primitive::Gather) ++instructions;
    }
    return instructions;
  }

  /// An output that a GEMM's epilogue makes. If its readers made it again, the GEMM would have to store its sums too.
  /// If something is concatenated to those, as a class token is, each reader would also have to choose among pieces.
  bool is_stored_epilogue(NodeId id) const {
    if (!is_output_[id] || graph_[id].primitive != Primitive::Elementwise || elements(id) <= kFewElements) return false;
    const bool joins = std::ranges::any_of(expressions_[id].nodes, [&](NodeId part) {
      return graph_[part].primitive == Primitive::View && !is_plain_view(graph_[part]);
    });
    const auto is_gemm_behind = [&](NodeId leaf) {
      const bool is_main_piece = joins && 2 * elements(leaf) > elements(id) && elements(leaf) < elements(id);
      if (graph_[leaf].primitive != Primitive::Reduce) return false;
      if (!is_main_piece && (elements(leaf) != elements(id) || own_bytes(id) > bytes_read(id))) return false;
      const NodeId terms = graph_[leaf].operands[0];
      const auto is_reused = [&](NodeId operand) {
        return elements(behind_views(operand)) * kGemmReuse <= elements(terms);
      };
      return graph_[terms].op == Op::Mul && std::ranges::any_of(graph_[terms].operands, is_reused);
    };
    return std::ranges::any_of(expressions_[id].leaves, is_gemm_behind);
  }

  bool worth_keeping(NodeId id) const {
    const Node& node = graph_[id];
    const Expression& expression = expressions_[id];
    const Readers& readers = readers_[id];
    if (node.primitive <= Primitive::Iota || is_plain_view(node) ||
        (readers.contexts.size() <= 1 && readers.reuse < 1.5))
      return false;
    if (readers.unpacked || is_unpacked(id) || widens(node) || is_mask_of_positions(expression)) return false;
    if (is_scaled_fp8(id) || (readers.routed && !readers.ragged && node.primitive == Primitive::Gather)) return false;
    if (is_little_index_work(id)) return false;
    if (expression.nodes.size() > kFewNodes || is_stored_epilogue(id)) return true;
    if (is_small_map_) return false;

    const auto reduces = [&](NodeId part) { return graph_[part].primitive == Primitive::Reduce; };
    if (std::ranges::any_of(expression.nodes, reduces)) return true;
    const int instructions = instructions_in(expression);
    if (readers.reduced_reuse >= kHeavyReuse && !node.shape.empty()) {
      // A GEMM would pack a narrowed or joined operand for itself alone.
      const bool needs_packing =
          bytes_read(id) > own_bytes(id) || (expression.leaves.size() > 1 && bytes_read(id) == own_bytes(id));
      return !expression.leaves.empty() && (instructions > 0 || (needs_packing && readers.contexts.size() > 1));
    }
    return instructions > kFewInstructions || expression.leaves.size() > kFewLoads ||
           bytes_read(id) > std::max(2 * own_bytes(id), kFewBytes);
  }

  void pass_readers_on(NodeId id) {
    const Node& node = graph_[id];
    Readers readers = readers_[id];
    const bool is_ragged_gemm = sums_outer_products(graph_, node);
    const bool reduces = node.primitive == Primitive::Reduce || is_ragged_gemm;
    if (stages_[id]) readers = {{next_context_++}, 1, reduces ? 1.0 : 0.0};
    // Each of its tiles reads them, and the tuner can draw them only if they are in memory.
    if (is_ragged_gemm && graph_[node.operands[1]].primitive != Primitive::Input) tables_.insert(node.operands[1]);
    const bool routes = looks_up_weights(id) || (readers.routed && behind_views(id) != id);
    for (size_t n = 0; n < node.operands.size(); ++n) {
      const NodeId operand = node.operands[n];
      Readers& into = readers_[operand];
      const bool moves = n == 0 && node.primitive > Primitive::Elementwise && !stages_[id];
      const bool reads_once = reduces || (node.primitive == Primitive::Scatter && !node.reducer);
      const double spread = reads_once ? 1 : elements(id) / std::max(elements(operand), 1.0);
      for (const int context : readers.contexts) {
        if (into.contexts.size() < 2) into.contexts.insert(moves ? next_context_++ : context);
      }
      into.unpacked = into.unpacked || readers.unpacked;
      into.routed = into.routed || routes;
      into.ragged = into.ragged || is_ragged_gemm || (readers.ragged && (readers.reuse <= 1 || behind_views(id) != id));
      into.reuse = std::max(into.reuse, readers.reuse * spread);
      // Such a GEMM looks up each row once.
      if (readers.routed && node.primitive == Primitive::Gather && n > 0) continue;
      into.reduced_reuse = std::max(into.reduced_reuse, readers.reduced_reuse * spread);
    }
  }

  const Graph& graph_;
  std::set<NodeId>& tables_;
  const EntryTensors entries_;
  const std::vector<bool> in_ragged_loop_;
  std::vector<bool> stages_;
  std::vector<Expression> expressions_;
  std::vector<Readers> readers_;
  std::vector<bool> is_output_;  // or only rearranged by one
  int next_context_ = 0;
  bool is_small_map_ = true;  // the whole graph, whose time is then that of its launches
};

/// Whether a reduction runs along the ranks of a sort, whose kernel it can then share.
bool follows_sort(const Graph& graph, const Node& reduction) {
  std::set<NodeId> seen = {reduction.operands[0]};
  for (std::vector<NodeId> pending = reduction.operands; !pending.empty() && seen.size() < kMostNodes;) {
    const Node& node = graph[pending.back()];
    pending.pop_back();
    if (node.primitive == Primitive::Sort && node.axes == reduction.axes) return true;
    if (node.primitive != Primitive::Elementwise) continue;
    for (const NodeId operand : node.operands) {
      if (seen.insert(operand).second) pending.push_back(operand);
    }
  }
  return false;
}

}  // namespace

std::vector<bool> choose_stages(const Graph& graph) {
  std::set<NodeId> tables;
  const std::vector<bool> stages = StageChooser(graph, tables).run();
  // What reads a table was weighed as if it computed the table too.
  return tables.empty() ? stages : StageChooser(graph, tables).run();
}

bool is_unrolled(const Graph& graph, const Node& node) {
  if (node.primitive != Primitive::Reduce || node.reducer > Reducer::Min) return false;
  Index count = 1;
  for (const int axis : node.axes) count = count * graph[node.operands[0]].shape[axis];
  const int64_t length = count.constant();
  if (!count.is_constant() || length > kLongestUnrolled || follows_sort(graph, node)) return false;
  // All but the shortest matmuls are better off in tiles.
  const Node& terms = graph[node.operands[0]];
  const auto is_reused = [&](NodeId operand) {
    const bool is_cast = graph[operand].primitive == Primitive::Elementwise && graph[operand].op == Op::Cast;
    const Node& view = graph[is_cast ? graph[operand].operands[0] : operand];
    return view.primitive == Primitive::View &&
           product(usual(graph[view.operands[0]].shape)) * kGemmReuse <= product(usual(view.shape));
  };
  return 2 * length <= kLongestUnrolled || node.reducer != Reducer::Sum || terms.primitive != Primitive::Elementwise ||
         terms.op != Op::Mul || !std::ranges::all_of(terms.operands, is_reused);
}

}  // namespace warpsmith

// The order in which the fuser takes stages, outputs and writes to updated inputs.
#include <algorithm>
#include <set>

#include "compiler/fuse/ragged.h"
#include "compiler/fuse/updates.h"
#include "ir/support/reversed.h"

namespace warpsmith {
namespace {

class TurnOrder {
 public:
  TurnOrder(const Graph& graph, const std::vector<bool>& stored, const std::vector<bool>& stages)
      : graph_(graph), stages_(stages), turn_of_(graph.node_count(), -1) {
    for (NodeId id = 0; id < graph.node_count(); ++id) {
      if ((stages[id] || stored[id]) && !is_empty(graph[id].shape)) turn_of_[id] = add({id});
    }
    // Scatters are claimed first, since one that overwrites has no other way to be made.
    std::vector<std::vector<NodeId>> chains;
    for (const Port& port : graph.outputs()) chains.push_back(claim_chain(port));
    for (size_t output = 0; output < chains.size(); ++output) add_writes(static_cast<int>(output), chains[output]);
    for (int turn = 0; turn < std::ssize(turns_); ++turn) add_reads(turn);
    for (int turn = 0; turn < std::ssize(turns_); ++turn) put_readers_first(turn);
  }

  /// Nodes that are worth keeping, so that less of an overwritten value has to be.
  const std::vector<NodeId>& cuts() const { return cuts_; }

  std::vector<Turn> ordered() {
    std::set<std::pair<NodeId, int>> ready;
    for (int turn = 0; turn < std::ssize(turns_); ++turn) {
      if (awaited_[turn] == 0) ready.emplace(rank(turn), turn);
    }
    std::vector<Turn> order;
    while (!ready.empty()) {
      const int turn = ready.extract(ready.begin()).value().second;
      for (const NodeId leaf : reads_[turn]) readers_[leaf].erase(turn);
      std::optional<Write>& write = order.emplace_back(turns_[turn]).write;
      if (write) write->saves = !readers_[write->before].empty();
      for (const int follower : followers_[turn]) {
        if (--awaited_[follower] == 0) ready.emplace(rank(follower), follower);
      }
    }
    return order;
  }

 private:
  int add(const Turn& turn) {
    turns_.push_back(turn);
    followers_.emplace_back();
    awaited_.push_back(0);
    reads_.emplace_back();
    return static_cast<int>(turns_.size()) - 1;
  }

  void put_before(int first, int second) {
    if (first != second && followers_[first].insert(second).second) ++awaited_[second];
  }

  /// Counters go last, where they can share a launch.
  NodeId rank(int turn) const {
    const auto& [node, write] = turns_[turn];
    if (node >= 0 || !write) return node;
    return element_count(graph_[write->node].shape).is(1) ? graph_.node_count() : write->node;
  }

  /// The scatters that end in an update, the last first, and then what they start from.
  std::vector<NodeId> claim_chain(const Port& port) {
    if (port.updates < 0 || is_empty(graph_[port.node].shape)) return {};
    std::vector<NodeId> chain = {port.node};
    while (graph_[chain.back()].primitive == Primitive::Scatter && claimed_.insert(chain.back()).second)
      chain.push_back(graph_[chain.back()].operands[0]);
    return chain;
  }

  void add_writes(int output, const std::vector<NodeId>& chain) {
    if (chain.empty()) return;
    NodeId before = graph_.inputs()[graph_.outputs()[output].updates].node;
    int last = -1;
    for (const NodeId id : reversed(chain)) {
      const bool whole = id == chain.back();
      if (id == before && chain.size() > 1) continue;
      const bool home = !whole || (stages_[id] && claimed_.insert(id).second);
      const int turn = home ? turn_of_[id] : add({});
      turns_[turn].write = Write{output, id, whole, home, before};
      if (last >= 0) put_before(last, turn);
      last = turn;
      before = home ? id : -1;
    }
  }

  bool has_home(NodeId id) const { return stages_[id] || graph_[id].primitive == Primitive::Input; }

  /// The inputs and stages from which `nodes` are computed on the spot.
  std::set<NodeId> leaves_of(std::vector<NodeId> nodes) const {
    std::set<NodeId> seen;
    std::set<NodeId> leaves;
    while (!nodes.empty()) {
      const NodeId id = nodes.back();
      nodes.pop_back();
      if (!seen.insert(id).second || is_empty(graph_[id].shape)) continue;
      if (has_home(id)) {
        leaves.insert(id);
      } else {
        nodes.insert(nodes.end(), graph_[id].operands.begin(), graph_[id].operands.end());
      }
    }
    return leaves;
  }

  std::vector<NodeId> operands_of(int turn) const {
    const auto& [node, write] = turns_[turn];
    if (write && node < 0) return {write->node};
    if (!stages_[node]) return {node};
    const std::vector<NodeId>& operands = graph_[node].operands;
    return {operands.begin() + (write && !write->whole ? 1 : 0), operands.end()};
  }

  void add_reads(int turn) {
    reads_[turn] = leaves_of(operands_of(turn));
    for (const NodeId leaf : reads_[turn]) {
      readers_[leaf].insert(turn);
      if (stages_[leaf]) put_before(turn_of_[leaf], turn);
    }
  }

  std::set<int> from_here_on(int first) const {
    std::set<int> found = {first};
    for (std::vector<int> pending = {first}; !pending.empty();) {
      const int turn = pending.back();
      pending.pop_back();
      for (const int follower : followers_[turn]) {
        if (found.insert(follower).second) pending.push_back(follower);
      }
    }
    return found;
  }

  void put_readers_first(int turn) {
    const std::optional<Write>& write = turns_[turn].write;
    if (!write || readers_[write->before].empty()) return;
    const std::set<int> later = from_here_on(turn);
    for (const int reader : readers_[write->before]) {
      if (!later.contains(reader)) put_before(reader, turn);
      if (later.contains(reader) && reader != turn) cut(operands_of(reader), write->before, later);
    }
  }

  /// Finds the largest expressions under `nodes` that are made from `old`, are far smaller, and need no `later` turn.
  void cut(std::vector<NodeId> nodes, NodeId old, const std::set<int>& later) {
    const auto elements = [&](NodeId id) { return product(usual(graph_[id].shape)); };
    const auto is_later = [&](NodeId leaf) { return stages_[leaf] && later.contains(turn_of_[leaf]); };
    for (std::set<NodeId> seen; !nodes.empty();) {
      const NodeId id = nodes.back();
      nodes.pop_back();
      if (has_home(id) || !seen.insert(id).second) continue;
      const std::set<NodeId> leaves = leaves_of({id});
      if (!leaves.contains(old)) continue;
      if (2 * elements(id) <= elements(old) && std::ranges::none_of(leaves, is_later)) {
        cuts_.push_back(id);
      } else {
        nodes.insert(nodes.end(), graph_[id].operands.begin(), graph_[id].operands.end());
      }
    }
  }

  const Graph& graph_;
  const std::vector<bool>& stages_;
  std::vector<int> turn_of_;
  std::vector<Turn> turns_;
  std::vector<std::set<int>> followers_;
  std::vector<int> awaited_;
  std::vector<std::set<NodeId>> reads_;
  std::map<NodeId, std::set<int>> readers_;
  std::set<NodeId> claimed_;
  std::vector<NodeId> cuts_;
};

/// A number from which only numbers are made, such as a loss, takes in the small maps beside it. Larger work that
/// needed those would wait for it, and so could not share a kernel with the work before.
std::vector<Turn> with_final_numbers_last(const Graph& graph, std::vector<Turn> turns) {
  if (std::ranges::any_of(turns, [](const Turn& turn) { return turn.write.has_value(); })) return turns;
  std::vector<bool> leads_to_more(graph.node_count());
  for (NodeId id = graph.node_count(); id-- > 0;) {
    if (!leads_to_more[id] && element_count(graph[id].shape).is(1)) continue;
    leads_to_more[id] = true;
    for (const NodeId operand : graph[id].operands) leads_to_more[operand] = true;
  }
  std::stable_partition(turns.begin(), turns.end(), [&](const Turn& turn) { return leads_to_more[turn.node]; });
  return turns;
}

}  // namespace

std::vector<Turn> order_turns(const Graph& graph, const std::vector<bool>& stored, std::vector<bool>& stages) {
  TurnOrder order(graph, stored, stages);
  if (order.cuts().empty()) return with_final_numbers_last(graph, order.ordered());
  const EntryTensors entries(graph);
  for (const NodeId id : order.cuts()) stages[id] = !entries.has(id);
  return TurnOrder(graph, stored, stages).ordered();
}

}  // namespace warpsmith

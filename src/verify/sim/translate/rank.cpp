// Orders basic blocks so that each comes after those that reach it, and a whole loop before its exits (a weak
// topological order). Lanes that always run the earliest block then meet again wherever the control flow does, however
// the compiler laid the blocks out.
#include <algorithm>

#include "verify/sim/translate/loaded.h"

namespace warpsmith::sim {
namespace {

constexpr int kMaxLoopDepth = 32;

class Ranking {
 public:
  explicit Ranking(std::vector<Op>& ops) : ops_(ops) {
    ops[0].starts_block = true;
    for (size_t i = 0; i + 1 < ops.size(); ++i) {
      if (ops[i].flow == Flow::Branch) ops[ops[i].target].starts_block = true;
      if (ops[i].flow == Flow::Branch || ops[i].flow == Flow::Exit) ops[i + 1].starts_block = true;
    }
    std::vector<uint32_t> block_of(ops.size());
    for (uint32_t i = 0; i < ops.size(); ++i) {
      if (ops[i].starts_block) nodes_.push_back({.begin = i});
      nodes_.back().end = i + 1;
      block_of[i] = nodes_.size() - 1;
    }
    for (Node& node : nodes_) {
      const Op& last = ops[node.end - 1];
      if (last.flow == Flow::Branch) node.next.push_back(block_of[last.target]);
      bool leaves = (last.flow == Flow::Branch || last.flow == Flow::Exit) && last.guard == kZero;
      if (!leaves) node.next.push_back(block_of[node.end]);
    }
  }

  /// Ranks the unvisited blocks that `head` reaches, with the edges back to it cut.
  void order(uint32_t head, int depth) {
    std::vector<std::vector<uint32_t>> components = components_after(head);
    assign(head);
    for (auto component = components.rbegin(); component != components.rend(); ++component) {
      if (component->size() == 1 || depth == kMaxLoopDepth) {
        for (uint32_t node : *component) assign(node);
        continue;
      }
      for (uint32_t node : *component) nodes_[node].visit = 0;
      order(component->front(), depth + 1);
    }
  }

 private:
  static constexpr uint32_t kDone = ~uint32_t{0};
  struct Node {
    uint32_t begin = 0;
    uint32_t end = 0;
    std::vector<uint32_t> next;
    uint32_t visit = 0;
    uint32_t low = 0;
  };

  void assign(uint32_t node) {
    for (uint32_t i = nodes_[node].begin; i < nodes_[node].end; ++i) ops_[i].rank = rank_++;
  }

  /// Tarjan's strongly connected components, latest first, each led by the block through which it is entered.
  std::vector<std::vector<uint32_t>> components_after(uint32_t head) {
    std::vector<std::vector<uint32_t>> components;
    std::vector<uint32_t> open;
    std::vector<std::pair<uint32_t, size_t>> path = {{head, 0}};
    nodes_[head].visit = kDone;
    uint32_t visits = 0;
    while (true) {
      auto [index, edge] = path.back();
      Node& node = nodes_[index];
      if (edge < node.next.size()) {
        ++path.back().second;
        Node& next = nodes_[node.next[edge]];
        if (next.visit == 0) {
          next.visit = next.low = ++visits;
          open.push_back(node.next[edge]);
          path.emplace_back(node.next[edge], 0);
        }
        node.low = std::min(node.low, next.visit);
        continue;
      }
      path.pop_back();
      if (path.empty()) return components;
      Node& parent = nodes_[path.back().first];
      parent.low = std::min(parent.low, node.low);
      if (node.low != node.visit) continue;
      auto first = std::find(open.rbegin(), open.rend(), index).base() - 1;
      components.emplace_back(first, open.end());
      open.erase(first, open.end());
      for (uint32_t member : components.back()) nodes_[member].visit = kDone;
    }
  }

  std::vector<Op>& ops_;
  std::vector<Node> nodes_;
  uint32_t rank_ = 0;
};

}  // namespace

void rank_for_reconvergence(Program& program) { Ranking(program.ops).order(0, 0); }

}  // namespace warpsmith::sim

// Attention over a graph's edges. Each row is a node that listens, and its columns are the nodes that it hears. Every
// tensor of edges here depends on its row, so none reaches memory; the backward pass computes the weights again.
#include <cmath>
#include <numbers>

#include "apps/sparse/sketch.h"
#include "ir/support/error.h"
#include "ir/support/text.h"

namespace warpsmith::sparse {
namespace {

class EdgeAttention {
 public:
  EdgeAttention(Sketch& sketch, bool additive, const OperatorOptions& options)
      : s_(sketch),
        additive_(additive),
        options_(options),
        heard_name_(additive ? "source" : "key"),
        listening_name_(additive ? "target" : "query") {
    const Extents shape = s_.shape(s_.stored(heard_name_));
    if (shape.size() != 3) fail("{} must be nodes by heads by channels, not [{}]", heard_name_, join(shape));
    if (!(options.dropout >= 0 && options.dropout <= 1))
      fail("dropout is a share from 0 to 1, not {}", options.dropout);
    result_ = {s_.structure(0).rows(), shape[1], shape[2]};
    heard_ = s_.operand(heard_name_);
    listening_ = s_.operand(listening_name_, result_);
    value_ = additive ? heard_ : s_.operand("value", shape);
    scale_ = s_.number(1 / std::sqrt(static_cast<double>(shape[2])));
  }

  void forward() {
    const Edges edges{*this, 0};
    const NodeId score = this->score(edges);
    const NodeId top = s_.reduce(0, Reducer::Softmax, score, 0);
    const NodeId total = s_.reduce(0, Reducer::Softmax, score, 1);
    const NodeId weight = dropped(edges, s_(Op::Exp, {s_(Op::Sub, {score, edges.listening(top)})}));
    const NodeId sum = s_.reduce(0, Reducer::Sum, scaled(weight, values(edges)));
    // The largest term of a softmax's sum is 1, so this changes only rows with no edge.
    s_.output("out", s_(Op::Div, {sum, s_.spread(s_(Op::Maximum, {total, s_.number(1)}), result_)}), heard_name_);
    s_.graph.output("log_sum", s_(Op::Add, {top, s_(Op::Log, {total})}));
  }

  void backward() {
    const NodeId gradient = s_.operand("gradient", result_);
    const NodeId expected = s_.sum_of_last(s_(Op::Mul, {gradient, s_.operand("out", result_)}));
    const NodeId log_sum = s_.operand("log_sum", {result_[0], result_[1]});
    for (const size_t matrix : {0, 1}) {
      const Edges edges{*this, matrix};
      const NodeId weight = quick_exp(s_(Op::Sub, {score(edges), edges.listening(log_sum)}));
      const NodeId pull = s_.sum_of_last(s_(Op::Mul, {edges.listening(gradient), values(edges)}));
      const NodeId of_score = s_(Op::Mul, {weight, s_(Op::Sub, {dropped(edges, pull), edges.listening(expected)})});
      const NodeId of_value = scaled(dropped(edges, weight), edges.listening(gradient));
      additive_ ? additive_gradients(edges, of_score, of_value) : dot_gradients(edges, of_score, of_value);
    }
    if (s_.has("edge")) s_.output("edge_gradient", of_features_, "edge");
  }

 private:
  /// The edges in the order of the matrix, or of its transpose.
  struct Edges {
    EdgeAttention& owner;
    size_t matrix;

    NodeId listening(NodeId nodes) const {
      return matrix == 0 ? owner.s_.at_rows(0, nodes) : owner.s_.at_columns(1, nodes);
    }
    NodeId heard(NodeId nodes) const {
      return matrix == 0 ? owner.s_.at_columns(0, nodes) : owner.s_.at_rows(1, nodes);
    }
  };

  NodeId scaled(NodeId of_heads, NodeId of_channels) {
    return s_(Op::Mul, {s_.spread(of_heads, s_.shape(of_channels)), of_channels});
  }
  /// What each edge hears, and its own features if it has any.
  NodeId with_features(const Edges& edges, NodeId nodes) {
    const NodeId heard = edges.heard(nodes);
    if (!s_.has("edge")) return heard;
    return s_(Op::Add, {heard, s_.operand(edges.matrix == 0 ? "edge" : "transposed_edge", s_.shape(heard))});
  }
  NodeId values(const Edges& edges) { return additive_ ? edges.heard(value_) : with_features(edges, value_); }
  NodeId mixed(const Edges& edges) { return s_(Op::Add, {edges.listening(listening_), with_features(edges, heard_)}); }
  NodeId weights(const Extents& shape) { return s_.tiled(s_.operand("weight", {result_[1], result_[2]}), shape); }

  /// `x` where the sum of an edge's two ends is positive, and the leaky share of it elsewhere.
  NodeId leaked(const Edges& edges, NodeId x) {
    return s_(Op::Where, {s_(Op::Less, {s_.number(0), mixed(edges)}), x, s_(Op::Mul, {x, s_.number(options_.slope)})});
  }

  NodeId score(const Edges& edges) {
    if (!additive_)
      return s_(Op::Mul,
                {s_.sum_of_last(s_(Op::Mul, {edges.listening(listening_), with_features(edges, heard_)})), scale_});
    const NodeId sum = mixed(edges);
    return s_.sum_of_last(s_(Op::Mul, {weights(s_.shape(sum)), leaked(edges, sum)}));
  }

  NodeId quick_exp(NodeId x) { return s_(Op::QuickExp2, {s_(Op::Mul, {x, s_.number(std::numbers::log2e)})}); }

  void additive_gradients(const Edges& edges, NodeId of_score, NodeId of_value) {
    const NodeId sum = mixed(edges);
    const NodeId of_sum = leaked(edges, s_.spread(of_score, s_.shape(sum)));
    const NodeId of_end = s_(Op::Mul, {of_sum, weights(s_.shape(sum))});
    if (edges.matrix == 1)
      return s_.output("source_gradient", s_.reduce(1, Reducer::Sum, s_(Op::Add, {of_value, of_end})), "source");
    of_features_ = of_end;
    s_.output("target_gradient", s_(Op::Mul, {s_.reduce(0, Reducer::Sum, of_sum), weights(result_)}), "target");
    const NodeId by_rows = s_.reduce(0, Reducer::Sum, s_(Op::Mul, {of_sum, sum}));
    s_.output("weight_gradient", s_.graph.reduce(Reducer::Sum, by_rows, {0}), "weight");
  }

  void dot_gradients(const Edges& edges, NodeId of_score, NodeId of_value) {
    const auto summed = [&](NodeId other) {
      return s_(Op::Mul, {s_.reduce(edges.matrix, Reducer::Sum, scaled(of_score, other)), scale_});
    };
    if (edges.matrix == 0) {
      of_features_ = s_(Op::Add, {of_value, scaled(s_(Op::Mul, {of_score, scale_}), edges.listening(listening_))});
      return s_.output("query_gradient", summed(with_features(edges, heard_)), "query");
    }
    s_.output("key_gradient", summed(edges.listening(listening_)), "key");
    s_.output("value_gradient", s_.reduce(1, Reducer::Sum, of_value), "value");
  }

  /// Whether a weight is dropped follows from a hash of the seed, the edge's ends and the head, so both orders of the
  /// edges agree with no mask in memory.
  NodeId dropped(const Edges& edges, NodeId of_heads) {
    if (options_.dropout == 0) return of_heads;
    Graph& graph = s_.graph;
    const Extents shape = s_.shape(of_heads);
    const auto word = [&](int64_t value) { return graph.integer_constant(DType::I32, value); };
    const auto stirred = [&](NodeId x, NodeId more) {
      x = s_(Op::Mul, {s_(Op::Xor, {x, more}), word(0x7FEB352D)});
      x = s_(Op::Mul,
             {s_(Op::Xor, {x, s_(Op::And, {s_(Op::ShiftRight, {x, word(15)}), word(0x1FFFF)})}), word(0x846CA68B)});
      return s_(Op::Xor, {x, s_(Op::And, {s_(Op::ShiftRight, {x, word(16)}), word(0xFFFF)})});
    };
    const Shape rows = {s_.structure(edges.matrix).rows()};
    const NodeId row = s_.spread(s_.at_rows(edges.matrix, graph.iota(DType::I32, rows, coordinates(rows)[0])), shape);
    const NodeId column = s_.spread(s_.indices(edges.matrix), shape);
    const NodeId head = graph.iota(DType::I32, to_shape(shape), coordinates(to_shape(shape))[1]);
    // The part that needs no row is tied to one too, or it might be kept in memory.
    const NodeId seed = s_(Op::Xor, {s_.stored("seed"), s_(Op::And, {row, word(0)})});
    const NodeId hash =
        stirred(stirred(stirred(seed, head), edges.matrix == 0 ? row : column), edges.matrix == 0 ? column : row);
    constexpr int64_t kSteps = 1 << 24;
    const NodeId drops =
        s_(Op::Less, {s_(Op::And, {hash, word(kSteps - 1)}), word(std::llround(options_.dropout * kSteps))});
    const double gain = options_.dropout == 1 ? 0 : 1 / (1 - options_.dropout);
    return s_(Op::Mul, {of_heads, s_(Op::Where, {drops, s_.number(0), s_.number(gain)})});
  }

  Sketch& s_;
  bool additive_;
  const OperatorOptions& options_;
  std::string heard_name_;
  std::string listening_name_;
  Extents result_;
  NodeId heard_ = -1, listening_ = -1, value_ = -1, scale_ = -1;
  NodeId of_features_ = -1;
};

}  // namespace

void sketch_attention(Sketch& sketch, std::string_view name, const OperatorOptions& options) {
  EdgeAttention attention(sketch, name.starts_with("gatv2"), options);
  name.ends_with("_gradient") ? attention.backward() : attention.forward();
}

}  // namespace warpsmith::sparse

#include <cmath>

#include "frontend/table.h"
#include "ir/support/error.h"

namespace warpsmith::aten {
namespace {

/// An odd 32-bit number for each place, from the hash in python/warpsmith/frontend/counters.py.
Tensor odd_random_words(const Shape& shape, const Tensor& key, int64_t stream) {
  const auto word = [&](int place, int64_t gap) {
    return key.view({}, {place}) + static_cast<double>(stream * gap & 0x7fffffff);
  };
  const auto mixed_down = [](const Tensor& bits, int shift) {
    return map(Op::Xor, bits, map(Op::ShiftRight, bits, shift) & ((1 << (32 - shift)) - 1));
  };
  const Tensor places = iota(key.graph(), DType::I32, shape, flatten(coordinates(shape), shape));
  const Tensor bits = mixed_down(places + word(0, 0x9e3779b9), 16) * 0x21f0aaad;
  return mixed_down(mixed_down(bits + word(1, 0x85ebca6b), 15) * 0x735a2d97, 15) * 2 + 1;
}

/// Scaled dot-product attention, which PyTorch traces as one of four library calls. Query heads that share a key head
/// get an axis of their own, so tensors on the queries' side are [batch, key head, (sharer,) query, feature].
class Attention {
 public:
  explicit Attention(const Call& c)
      : call_(c), key_(c["key"]), value_(c["value"]), heads_(part(c["query"].shape(), 0, 2)), query_(c["query"]) {
    if (c.real("dropout_p") != 0 && !c.has("seed")) fail<Unsupported>("its dropout is PyTorch's own");
    if (c.has("q_descale") || query_.rank() != 4) fail<Unsupported>("only plain batches of heads have a lowering");
    if (key_.size(1) != query_.size(1)) heads_ = {heads_[0], key_.size(1), query_.size(1) / key_.size(1)};
    query_ = split_heads(query_);
    scale_ = c.real_or("scale", 1 / std::sqrt(static_cast<double>(fixed(key_.size(3)))));
  }

  Results forward() const {
    const Tensor logits = scores();
    const Axes keys = {logits.rank() - 1};
    Tensor weights = softmax(logits, keys, /*safe=*/mask_name().has_value());
    if (drops()) weights = weights * kept(logits.shape()).to(weights.dtype()) * gain();
    Results results = mix_keys(weights.to(value_.dtype()), value_).reshape(call_.shape());
    if (call_.wants(1) && !is_empty(call_.shape(1))) results.tensors.emplace_back(pad_rows(log_sum_exp(logits)));
    return results;
  }

  Results backward() const {
    const Tensor gradient = split_heads(call_[call_.has("grad_out") ? "grad_out" : "grad_out_"]);
    const Tensor logits = scores();
    const Axes last = {logits.rank() - 1};
    const auto along_keys = [&](const Tensor& row) { return row.spread(logits.shape(), last); };
    const bool saved = takes_saved_total();
    const Tensor weights = saved ? exp(logits - along_keys(unpad_rows(call_["logsumexp"]).to(logits.dtype())))
                                 : softmax(logits, last, /*safe=*/true);
    const auto dropped = [&](const Tensor& x) {
      return drops() ? x * where(kept(x.shape()), x.constant(gain()), 0) : x;
    };
    const Tensor of_weights = dropped(pair_with_keys(gradient, value_));
    // The two are the same mean of `of_weights`. Only the second cancels it exactly where one key has all the weight.
    const Tensor mean = (saved ? gradient.wide() * split_heads(call_["out"]).wide() : weights * of_weights).sum(last);
    const Tensor of_logits = weights * (of_weights - along_keys(mean));
    const Tensor of_products = scaled(of_logits, scale_).to(key_.dtype());
    Results results = {mix_keys(of_products, key_).reshape(call_["query"].shape()), mix_queries(of_products, query_),
                       mix_queries(dropped(weights).to(key_.dtype()), gradient)};
    if (call_.wants(3)) results.tensors.emplace_back(of_logits.reshape(call_.shape(3)));
    return results;
  }

 private:
  bool drops() const { return call_.has("seed"); }
  double gain() const { return 1 / (1 - call_.real("dropout_p")); }

  /// A multiplicative hash: the top bits of a query's random word times a key's. A whole hash of each weight's place
  /// would cost more than its softmax.
  Tensor kept(const Shape& shape) const {
    const int last = static_cast<int>(shape.size()) - 1;
    const Tensor rows = odd_random_words(part(shape, 0, last), call_["seed"], call_.integer("stream"));
    const Tensor columns = odd_random_words({shape.back()}, call_["seed"], 0);
    return rows.spread(shape, {last}) * columns.along(shape, last) >=
           std::floor(call_.real("dropout_p") * 0x1p32) - 0x1p31;
  }

  /// Of a backward call. The partitioner pins the logsumexp if it and the output must come from this call's own scores.
  bool takes_saved_total() const {
    if (!call_.has("logsumexp")) return false;
    const Node total = call_["logsumexp"].node();
    return total.primitive != Primitive::Elementwise || total.op != Op::RoundTo ||
           key_.graph()[total.operands[0]].dtype != total.dtype;
  }

  /// 0 for a blank row, whose weights must come out as zeros in the backward pass, not as NaN.
  static Tensor log_sum_exp(const Tensor& logits) {
    const SoftmaxFields row(logits, {logits.rank() - 1});
    return where(equals(row.max, -INFINITY), 0, row.log_sum_exp());
  }

  Tensor split_heads(const Tensor& x) const { return x.reshape(joined({heads_, part(x.shape(), 2)})); }

  /// Some libraries keep one number a query in rows that are padded or that have a last axis of 1.
  Tensor pad_rows(const Tensor& rows) const {
    const Shape exact = part(call_["query"].shape(), 0, 3);
    const Shape padded = part(call_.shape(1), 0, 3);
    const Coordinates at = coordinates(padded);
    return rows.reshape(exact).view(padded, at, less(at[2], exact[2]), rows.constant(0));
  }

  Tensor unpad_rows(const Tensor& rows) const {
    const Shape exact = part(call_["query"].shape(), 0, 3);
    return rows.reshape(part(rows.shape(), 0, 3)).view(exact, coordinates(exact));
  }

  std::optional<std::string_view> mask_name() const {
    for (const std::string_view name : {"attn_mask", "attn_bias"}) {
      if (call_.has(name)) return name;
    }
    return std::nullopt;
  }

  /// [..., query, key], in the compute type.
  Tensor scores() const {
    Tensor logits = scaled(pair_with_keys(query_, key_), scale_);
    // Both passes must round this product alike, unless it is exact.
    if (int exponent = 0; (call_.has("logsumexp") || call_.wants(1)) && std::frexp(scale_, &exponent) != 0.5)
      logits = Tensor(logits.graph(), logits.graph().convert(Op::RoundTo, logits.id(), logits.dtype()));
    const Shape shape = logits.shape();
    if (const auto name = mask_name()) {
      const Tensor mask =
          split_heads(call_[*name].expand(joined({part(call_["query"].shape(), 0, 3), {shape.back()}})));
      logits = mask.dtype() == DType::Bool ? where(mask, logits, -INFINITY) : logits + mask.to(logits.dtype());
    }
    if (!call_.flag("is_causal")) return logits;
    const Coordinates at = coordinates(shape);
    return logits.view(shape, at, less_equal(at.back(), at[heads_.size()]), logits.constant(-INFINITY));
  }

  /// [..., query, feature] with [batch, head, key, feature], summing over the features. The sums go into an exponent or
  /// a difference, so they stay in the compute type even where they reach memory. TF32 holds 16-bit operands exactly.
  Tensor pair_with_keys(const Tensor& rows, const Tensor& keys) const {
    const size_t q = heads_.size();
    const Shape space = joined({part(rows.shape(), 0, q + 1), part(keys.shape(), 2)});
    const Coordinates at = coordinates(space);
    const Tensor left = rows.view(space, joined({part(at, 0, q + 1), {at[q + 2]}}));
    const Tensor right = keys.view(space, {at[0], at[1], at[q + 1], at[q + 2]});
    // In a graph with both passes, as after a checkpoint, one node for the scores of both would have to be stored.
    const Tensor terms = takes_saved_total() ? right.wide() * left.wide() : left.wide() * right.wide();
    return terms.sum({static_cast<int>(q) + 2}, is_half(keys.dtype()));
  }

  /// [..., query, key] with [batch, head, key, feature], summing over the keys.
  Tensor mix_keys(const Tensor& weights, const Tensor& keys) const {
    const size_t q = heads_.size();
    const Shape space = joined({part(weights.shape(), 0, q + 1), {keys.size(3), keys.size(2)}});
    const Coordinates at = coordinates(space);
    const Tensor left = weights.view(space, joined({part(at, 0, q + 1), {at[q + 2]}}));
    return (left * keys.view(space, {at[0], at[1], at[q + 2], at[q + 1]})).sum({static_cast<int>(q) + 2});
  }

  /// [..., query, key] with [..., query, feature], summing over the queries of every head that shares the keys.
  Tensor mix_queries(const Tensor& weights, const Tensor& rows) const {
    const Shape space = joined(
        {part(heads_, 0, 2), {weights.shape().back(), rows.shape().back()}, part(rows.shape(), 2, heads_.size() + 1)});
    const Coordinates at = coordinates(space);
    const Coordinates row = joined({part(at, 0, 2), part(at, 4)});
    const Tensor product = weights.view(space, joined({row, {at[2]}})) * rows.view(space, joined({row, {at[3]}}));
    return product.sum(axis_range(4, product.rank()));
  }

  const Call& call_;
  Tensor key_;
  Tensor value_;
  Shape heads_;
  Tensor query_;
  double scale_ = 1;
};

constexpr int64_t kMostSinks = 8;

Tensor operand_of(const Tensor& x, size_t n) { return {x.graph(), x.node().operands[n]}; }

/// `x` without the casts that widen it.
Tensor narrowest(const Tensor& x) {
  const Node node = x.node();
  const bool converts = node.primitive == Primitive::Elementwise && (node.op == Op::Cast || node.op == Op::RoundTo);
  return converts && is_half(operand_of(x, 0).dtype()) && node.dtype == DType::F32 ? narrowest(operand_of(x, 0)) : x;
}

/// `x` before the largest element of each row was taken from it, which changes no softmax.
Tensor unshifted(const Tensor& x) {
  if (x.node().primitive != Primitive::Elementwise || x.node().op != Op::Sub) return x;
  Tensor shift = operand_of(x, 1);
  Coordinates at = coordinates(shift.shape());
  for (; shift.node().primitive == Primitive::View && shift.node().valid.is(1); shift = operand_of(shift, 0)) {
    const Bindings outer = at_coordinates(at);
    at = shift.node().index;
    for (Index& index : at) index = index.substitute(outer);
  }
  const Node top = shift.node();
  const bool is_top = top.primitive == Primitive::Reduce && top.field == 0 && top.axes == Axes{x.rank() - 1} &&
                      (top.reducer == Reducer::Max || top.reducer == Reducer::ArgMax) &&
                      top.operands[0] == x.node().operands[0] && at == part(coordinates(x.shape()), 0, x.rank() - 1);
  return is_top ? operand_of(x, 0) : x;
}

}  // namespace

std::optional<Tensor> softmax_with_sinks(const Tensor& x, const Axes& axes, DType type) {
  if (axes != Axes{x.rank() - 1}) return std::nullopt;
  const Tensor all = narrowest(unshifted(narrowest(x)));
  const Node node = all.node();
  const Shape shape = all.shape();
  const Coordinates at = coordinates(shape);
  if (node.primitive != Primitive::View || node.operands.size() != 2 || node.index != at) return std::nullopt;
  const Tensor scores = operand_of(all, 0).wide();
  const Index keys = scores.shape().back();
  const Index count = shape.back() - keys;
  const Shape rows = part(shape, 0, shape.size() - 1);
  if (node.valid != less(at.back(), keys) || scores.shape() != joined({rows, {keys}}) || !count.is_constant() ||
      count.constant() < 1 || count.constant() > kMostSinks || usual(keys) <= kMostSinks)
    return std::nullopt;
  Coordinates after = coordinates(joined({rows, {count}}));
  after.back() = after.back() + keys;
  const Tensor sinks = operand_of(all, 1).expand(shape).view(joined({rows, {count}}), after).wide();

  const SoftmaxFields row(scores, axes);
  const Tensor top = maximum(row.max, sinks.reduce(Reducer::Max, axes));
  const auto raised = [&](const Tensor& each) { return exp(each - top.spread(each.shape(), axes)); };
  const Tensor scale = reciprocal(row.sum * exp(row.max - top) + raised(sinks).sum(axes));
  const auto weights = [&](const Tensor& each) { return (raised(each) * scale.spread(each.shape(), axes)).to(type); };
  Coordinates shifted = at;
  shifted.back() = at.back() - keys;
  const Tensor of_sinks = weights(sinks);
  return weights(scores).view(shape, at, node.valid,
                              of_sinks.view(shape, shifted, negate(node.valid), of_sinks.constant(0)));
}

void add_attention(Table& table) {
  for (const std::string name : {"_scaled_dot_product_flash_attention", "_scaled_dot_product_flash_attention_for_cpu",
                                 "_scaled_dot_product_efficient_attention", "_scaled_dot_product_cudnn_attention",
                                 "warpsmith._scaled_dot_product_dropout_attention"}) {
    table.add(name, [](const Call& c) { return Attention(c).forward(); });
    table.add(name + "_backward", [](const Call& c) { return Attention(c).backward(); });
  }
}

}  // namespace warpsmith::aten

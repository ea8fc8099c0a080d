#include "apps/generate/llama.h"

#include <cmath>

#include "apps/generate/linker.h"
#include "compiler/pipeline.h"
#include "frontend/tensor.h"
#include "ir/support/error.h"

namespace warpsmith::decode {
namespace {

using aten::Coordinates;
using aten::Tensor;

constexpr double kHiddenScore = -1e30;
constexpr int64_t kChunkLogits = 1024;

/// The graphs of one step. The residual stream is f32, and what else passes between them is bf16.
class StepBuilder {
 public:
  StepBuilder(const Llama& model, int64_t tokens, int64_t span, const Target& target)
      : model_(model), tokens_(tokens), span_(span), target_(target), linker_("position", span - tokens + 1) {}

  Fusion build() {
    std::set<std::string> caches;
    embed();
    for (int64_t layer = 0; layer < model_.layers; ++layer) {
      const std::string prefix = fmt::format("layer{}.", layer);
      caches.insert(cache_name(layer));
      project(prefix + "qkv", cache_name(layer));
      if (!decodes() && layer + 1 == model_.layers) break;
      attend(cache_name(layer));
      feed_forward(prefix);
    }
    if (decodes()) predict();
    return linker_.finish({"logits", "best"}, caches);
  }

 private:
  bool decodes() const { return tokens_ == 1; }
  int64_t half() const { return model_.head_width / 2; }
  int64_t query_width() const { return model_.heads * model_.head_width; }

  Tensor input(const std::string& name, DType dtype, const Shape& shape) {
    if (!inputs_.contains(name)) inputs_[name] = graph_.input(name, dtype, shape);
    return {graph_, inputs_[name]};
  }
  void output(const std::string& name, const Tensor& value) { graph_.output(name, value.id()); }
  Tensor stream(const std::string& name) { return input(name, DType::F32, {tokens_, model_.width}); }

  void link(const std::string& scope, const std::vector<Linker::Route>& routes = {},
            const std::vector<Linker::Bound>& bounds = {}) {
    linker_.add(decodes() ? fuse(graph_) : fuse_for(graph_, target_), scope, routes, bounds);
    graph_ = {};
    inputs_.clear();
  }

  Tensor inverse_rms(const Tensor& x) const {
    return map(Op::Rsqrt, (x * x).mean({x.rank() - 1}) + model_.norm_epsilon);
  }

  /// `x`, normed if the matrix has a norm, times `count` of its `rows` rows, which `row_of` picks.
  Tensor linear(Tensor x, const std::string& name, int64_t rows, int64_t count,
                const std::function<Index(const Index&)>& row_of = std::identity()) {
    const Index depth = x.size(1);
    const Shape shape = {tokens_, count, depth};
    const Coordinates at = coordinates(shape);
    const auto has = [&](const char* part) { return model_.weights.contains(name + part); };
    const auto per_row = [&](const char* part, DType dtype) {
      return input(name + part, dtype, {rows}).view({tokens_, count}, {row_of(at[1])}).wide();
    };
    const auto gain = [&] { return input(name + ".norm", DType::BF16, {depth}); };
    const Tensor matrix =
        input(name, has(".scale") ? DType::I8 : DType::BF16, {rows, depth}).view(shape, {row_of(at[1]), at[2]});

    // For one token, each row works the norm out again. That costs less than a step of its own, which all would await.
    const bool norms_in_rows = has(".norm") && decodes();
    if (has(".norm") && !norms_in_rows) x = x * inverse_rms(x).spread(x.shape(), {1}) * gain().wide();
    const DType operands = decodes() ? DType::F32 : DType::BF16;
    const Tensor spread = (decodes() ? x : x.to(operands)).view(shape, {at[0], at[2]}).to(operands);
    const Tensor operand = norms_in_rows ? spread * gain().view(shape, {at[2]}).wide() : spread;
    Tensor result = (operand * matrix.to(operands)).sum({2}).wide();
    if (norms_in_rows) result = result * inverse_rms(spread);
    if (has(".scale")) result = result * per_row(".scale", DType::F32);
    return has(".bias") ? result + per_row(".bias", DType::BF16) : result;
  }

  void embed() {
    const auto rows = [&](const Tensor& table, const Tensor& first, int64_t bound, const Index& step) {
      const Shape shape = {tokens_, table.size(1)};
      const Coordinates at = coordinates(shape);
      const Tensor place = first.rank() == 0 ? first.expand(shape) : first.along(shape, 0);
      return Tensor(graph_,
                    graph_.gather(table.id(), {place.id()}, {bound}, {looked_up(0, bound) + at[0] * step, at[1]}));
    };
    output("stream", rows(input("embedding", DType::BF16, {model_.vocabulary, model_.width}),
                          input("tokens", DType::I32, {tokens_}), model_.vocabulary, 0)
                         .wide());
    output("turns", rows(input("rotations", DType::F32, {span_, model_.head_width}), input("position", DType::I32, {}),
                         span_ - tokens_ + 1, 1));
    link("embed");
  }

  /// Element i of a head turns with element i + half, so the two are computed side by side.
  void project(const std::string& name, const std::string& cache) {
    const int64_t heads = model_.heads + 2 * model_.key_heads;
    const int64_t pairs = heads * half();
    const Shape shape = {tokens_, pairs};
    const Coordinates at = coordinates(shape);
    const auto row_of = [this](const Index& pair, int side) {
      return (pair / half() * 2 + side) * half() + pair % half();
    };
    const auto side_of = [&](int side) {
      return linear(stream("stream"), name, 2 * pairs, pairs, [&](const Index& pair) { return row_of(pair, side); });
    };
    const auto turn = [&](int side) {
      return input("turns", DType::F32, {tokens_, model_.head_width})
          .view(shape, {at[0], side * half() + at[1] % half()});
    };
    const Tensor low = side_of(0);
    const Tensor high = side_of(1);
    const Tensor turns = aten::iota(graph_, DType::Bool, shape, less(at[1] / half(), model_.heads + model_.key_heads));
    output("side0", where(turns, low * turn(0) - high * turn(1), low).to(DType::BF16));
    output("side1", where(turns, high * turn(0) + low * turn(1), high).to(DType::BF16));

    std::vector<Linker::Route> routes;
    for (const int side : {0, 1}) {
      const auto is_query = [&](const Index& element) { return less(element % pairs / half(), model_.heads); };
      routes.push_back(
          {fmt::format("side{}", side), TensorSpec::contiguous("queries", DType::BF16, {tokens_, query_width()}),
           [&, side, is_query](const Index& element, const Index&) {
             return Linker::Place{element / pairs * query_width() + row_of(element % pairs, side), is_query(element)};
           }});
      routes.push_back(
          {fmt::format("side{}", side), TensorSpec::contiguous(cache, DType::BF16, {span_, model_.cache_row()}),
           [&, side, is_query](const Index& element, const Index& position) {
             const Index row = (position + element / pairs) * model_.cache_row();
             return Linker::Place{row + row_of(element % pairs, side) - query_width(), negate(is_query(element))};
           }});
    }
    link("project", routes);
  }

  void attend(const std::string& cache_name) {
    const int64_t group = model_.heads / model_.key_heads;
    const DType operands = decodes() ? DType::F32 : DType::BF16;
    const Tensor cache = input(cache_name, DType::BF16, {span_, 2, model_.key_heads, model_.head_width});
    const Shape shape = {model_.key_heads, group, tokens_, span_, model_.head_width};
    const Coordinates at = coordinates(shape);
    const Tensor queries = input("queries", DType::BF16, {tokens_, model_.key_heads, group, model_.head_width})
                               .view(shape, {at[2], at[0], at[1], at[4]});
    const Tensor keys = cache.view(shape, {at[3], 0, at[0], at[4]});
    const Tensor products = (queries.to(operands) * keys.to(operands)).sum({4}).wide();
    const Tensor seen =
        aten::iota(graph_, DType::I32, products.shape(), at[3] - at[2]) <= input("position", DType::I32, {});
    const Tensor scores = where(seen, products * (1 / std::sqrt(model_.head_width)), kHiddenScore);
    if (decodes()) {
      output("scores", scores);
      link("score", {}, {{cache_name, model_.cache_row()}});
      return mix(cache_name);
    }
    const Tensor weights = softmax(scores, {3}, false).to(operands).spread(shape, {4});
    output("mixed", (weights * cache.view(shape, {at[3], 1, at[0], at[4]})).sum({3}).permute({2, 0, 1, 3}));
    link("attend");
  }

  /// Each feature of each head works the softmax out again, so that one query has enough rows to fill a GPU.
  void mix(const std::string& cache_name) {
    const int64_t group = model_.heads / model_.key_heads;
    const Shape shape = {model_.key_heads, group, model_.head_width, span_};
    const Coordinates at = coordinates(shape);
    const Tensor scores =
        input("scores", DType::F32, {model_.key_heads, group, span_}).view(shape, {at[0], at[1], at[3]});
    const Tensor values = input(cache_name, DType::BF16, {span_, 2, model_.key_heads, model_.head_width})
                              .view(shape, {at[3], 1, at[0], at[2]});
    const Tensor weights = exp(scores - scores.reduce(Reducer::Max, {3}).spread(shape, {3}));
    const Tensor total = (weights * values.wide()).sum({3});
    output("mixed", (total / weights.sum({3})).to(DType::BF16));
    link("mix", {}, {{cache_name, model_.cache_row()}});
  }

  void feed_forward(const std::string& prefix) {
    const Tensor mixed = input("mixed", DType::BF16, {tokens_, query_width()});
    output("attended", stream("stream") + linear(mixed, prefix + "out", model_.width, model_.width));
    link("out");

    const int64_t width = model_.mlp_width;
    const Tensor gate = linear(stream("attended"), prefix + "gate_up", 2 * width, width);
    const Tensor up =
        linear(stream("attended"), prefix + "gate_up", 2 * width, width, [&](const Index& row) { return row + width; });
    output("gated", (gate * sigmoid(gate) * up).to(DType::BF16));
    link("gate");

    const Tensor gated = input("gated", DType::BF16, {tokens_, width});
    output("stream", stream("attended") + linear(gated, prefix + "down", model_.width, model_.width));
    link("down");
  }

  void predict() {
    output("logits", linear(stream("stream"), "head", model_.vocabulary, model_.vocabulary));
    link("head");

    // The largest of each chunk comes first, since one block would take long to read them all.
    const Tensor logits = input("logits", DType::F32, {1, model_.vocabulary});
    const Shape shape = {ceil_div(model_.vocabulary, kChunkLogits), kChunkLogits};
    const Index token = flatten(coordinates(shape), shape);
    const Tensor chunks = logits.view(shape, {0, token}, less(token, model_.vocabulary), logits.constant(-INFINITY));
    const Tensor places = chunks.reduce(Reducer::ArgMax, {1}, 1) +
                          aten::iota(graph_, DType::I64, {shape[0]}, coordinates(shape)[0] * kChunkLogits);
    const Tensor tops(
        graph_, graph_.gather(logits.id(), {places.id()}, {model_.vocabulary}, {0, looked_up(0, model_.vocabulary)}));
    const Tensor top = tops.reduce(Reducer::Max, {0});
    const Tensor first =
        where(equals(tops, top), places, static_cast<double>(model_.vocabulary)).reduce(Reducer::Min, {0});
    output("best", where(abs(top) < INFINITY, first, -1.0));
    link("best");
  }

  const Llama& model_;
  const int64_t tokens_;
  const int64_t span_;
  const Target target_;
  Linker linker_;
  Graph graph_;
  std::map<std::string, NodeId> inputs_;
};

}  // namespace

std::string cache_name(int64_t layer) { return fmt::format("layer{}.cache", layer); }

Fusion decode_step(const Llama& model, int64_t span) { return StepBuilder(model, 1, span, {}).build(); }

Fusion prefill_step(const Llama& model, int64_t tokens, int64_t span, const Target& target) {
  return StepBuilder(model, tokens, span, target).build();
}

}  // namespace warpsmith::decode

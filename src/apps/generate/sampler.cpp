#include "apps/generate/sampler.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "frontend/tensor.h"
#include "ir/support/error.h"

namespace warpsmith::decode {
namespace {

using aten::Tensor;

enum Setting : uint8_t { kPenalty, kTemperature, kTopP, kMinP };

class SamplingGraph {
 public:
  SamplingGraph(const Sampling& sampling, int64_t batch, int64_t vocabulary)
      : sampling_(sampling), shape_{batch, vocabulary} {}

  Graph build() {
    Tensor logits = input("logits", DType::F32, shape_);
    std::optional<Tensor> seen;
    if (sampling_.penalizes()) {
      seen = input("seen", DType::Bool, shape_);
      logits = where(*seen, where(logits < 0, logits * setting(kPenalty), logits / setting(kPenalty)), logits);
    }
    const Tensor top = logits.reduce(Reducer::ArgMax, {1});
    const Tensor tokens =
        (sampling_.temperature == 0 ? logits : perturbed(logits, top)).reduce(Reducer::ArgMax, {1}, 1);
    graph_.output("tokens", tokens.id());
    graph_.output("drawn", where(abs(top) < INFINITY, tokens, -1.0).id());
    if (seen) graph_.output("seen_next", (*seen | equals(places(), tokens.spread(shape_, {1}))).id());
    return std::move(graph_);
  }

 private:
  Tensor input(const std::string& name, DType dtype, const Shape& shape) {
    return {graph_, graph_.input(name, dtype, shape)};
  }

  Tensor setting(Setting which) {
    if (!settings_) settings_ = input("settings", DType::F32, {std::tuple_size_v<Sampling::Settings>});
    return settings_->view({}, {static_cast<int64_t>(which)});
  }

  Tensor places() { return aten::iota(graph_, DType::I64, shape_, coordinates(shape_)[1]); }

  /// The largest of logits with Gumbel noise is a draw from their softmax, which so needs no running sum.
  Tensor perturbed(const Tensor& logits, const Tensor& top) {
    const Tensor scores = (logits - top.spread(shape_, {1})) / setting(kTemperature);
    Tensor result = scores - log(-log(uniform()));
    if (sampling_.min_p > 0) result = where(exp(scores) < setting(kMinP), -INFINITY, result);
    const bool cuts = sampling_.top_p < 1 || (sampling_.top_k > 0 && sampling_.top_k < shape_[1].constant());
    return cuts ? where(logits < least_kept(logits).spread(shape_, {1}), -INFINITY, result) : result;
  }

  /// The smallest logit of the `top_k` largest, or of the fewest of those whose weights reach `top_p` of theirs.
  Tensor least_kept(const Tensor& logits) {
    const int64_t vocabulary = shape_[1].constant();
    const int64_t count = sampling_.top_k == 0 ? vocabulary : std::min(sampling_.top_k, vocabulary);
    const Tensor sorted(graph_, graph_.sort(logits.id(), 1, count, /*descending=*/true));
    const Shape shape = sorted.shape();
    const aten::Coordinates at = coordinates(shape);
    if (sampling_.top_p == 1) return sorted.reduce(Reducer::Min, {1});
    const Tensor weights = exp((sorted - sorted.view(shape, {at[0], 0})) / setting(kTemperature));
    const Tensor running(graph_, graph_.scan(Reducer::Sum, weights.id(), 1));
    const Tensor wanted = running.view(shape, {at[0], shape[1] - 1}) * setting(kTopP);
    return where(running >= wanted, sorted, -INFINITY).reduce(Reducer::Max, {1});
  }

  /// SplitMix64's finalizer of the key and the token, whose top 23 bits give a number strictly between 0 and 1.
  Tensor uniform() {
    const auto number = [&](uint64_t value) {
      return Tensor(graph_, graph_.integer_constant(DType::I64, static_cast<int64_t>(value)));
    };
    const auto high_bits = [&](const Tensor& x, int shift) {
      return map(Op::ShiftRight, x, number(shift)) & number(~uint64_t{0} >> shift);
    };
    Tensor bits = input("keys", DType::I64, {shape_[0]}).spread(shape_, {1}) + places() * number(0x9e3779b97f4a7c15);
    bits = map(Op::Xor, bits, high_bits(bits, 30)) * number(0xbf58476d1ce4e5b9);
    bits = map(Op::Xor, bits, high_bits(bits, 27)) * number(0x94d049bb133111eb);
    return (high_bits(bits, 41).to(DType::F32) + 0.5) * 0x1p-23;
  }

  const Sampling& sampling_;
  const Shape shape_;
  Graph graph_;
  std::optional<Tensor> settings_;
};

}  // namespace

void Sampling::check() const {
  if (!std::isfinite(repetition_penalty) || repetition_penalty <= 0)
    fail("the repetition penalty must be above 0, not {}", repetition_penalty);
  if (!std::isfinite(temperature) || temperature < 0) fail("the temperature must be 0 or more, not {}", temperature);
  if (top_k < 0) fail("top-k must be 0, for every token, or more, not {}", top_k);
  if (std::isnan(top_p) || top_p <= 0 || top_p > 1) fail("top-p must be above 0 and at most 1, not {}", top_p);
  if (std::isnan(min_p) || min_p < 0 || min_p > 1) fail("min-p must be from 0 to 1, not {}", min_p);
  if (temperature == 0 && (top_k != 0 || top_p != 1 || min_p != 0))
    fail("top-k, top-p and min-p apply to sampling; give a temperature above 0");
}

std::string Sampling::form() const {
  return fmt::format("{} {} {} {} {}", penalizes(), temperature == 0, top_k, top_p == 1, min_p == 0);
}

Sampling::Settings Sampling::settings() const {
  const auto normal = [](double value) { return static_cast<float>(std::clamp<double>(value, FLT_MIN, FLT_MAX)); };
  return {normal(repetition_penalty), normal(temperature), normal(top_p), normal(min_p)};
}

int64_t Sampling::key(int64_t sequence, int64_t step) const {
  return static_cast<int64_t>(derive_seed(derive_seed(seed, sequence), step));
}

Graph sampling_graph(const Sampling& sampling, int64_t batch, int64_t vocabulary) {
  return SamplingGraph(sampling, batch, vocabulary).build();
}

Tuned tune_sampler(const Sampling& sampling, int64_t batch, int64_t vocabulary, const std::shared_ptr<Device>& device,
                   TuneOptions options) {
  const Graph graph = sampling_graph(sampling, batch, vocabulary);
  options.report("compiling the sampler");
  options.rules = rules_of(graph);
  for (size_t n = 0; n < options.rules.size(); ++n) {
    if (graph.inputs()[n].name == "settings") options.rules[n] = {.range = {{0.25, 0.95}}, .weight = true};
  }
  return tune(graph, device, options);
}

}  // namespace warpsmith::decode

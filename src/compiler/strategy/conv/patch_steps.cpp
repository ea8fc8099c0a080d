#include "compiler/strategy/conv/patch_steps.h"

#include <algorithm>
#include <cmath>

#include "compiler/strategy/accesses.h"
#include "compiler/strategy/conv/strided.h"
#include "ir/support/reversed.h"

namespace warpsmith::strategy {
namespace {

constexpr int64_t kMostStepBytes = 1024;  // of depth, all of which is unrolled
constexpr double kStepOverheadBytes = 64;
constexpr int64_t kLongestPositionStep = 8;
constexpr size_t kWaysKept = 3;

class PatchSteps {
 public:
  PatchSteps(const Region& region, Product product, Operand input, Phases phases)
      : region_(region), product_(std::move(product)), input_(std::move(input)), phases_(std::move(phases)) {
    for (const Operand::Dimension& dimension : input_.dimensions) {
      const bool slides = uses_any(dimension.coordinate, product_.left_only) || &dimension == input_.dimensions.data();
      const Axes depth = by_stride(product_.depth, {{0, dimension.coordinate}});
      for (const Axis& axis : reversed(depth)) {
        if (!dimension.coordinate.uses(axis.name)) continue;
        if (slides) taps_.push_back(axis);
        if (!slides && axis.extent > channels_.extent) channels_ = axis;
      }
      if (&dimension == input_.dimensions.data()) dense_taps_ = taps_.size();
    }
    take_last_phase();
    taps_.erase(std::ranges::find_if(taps_, [&](const Axis& tap) { return phases_.taps.contains(tap.name); }),
                taps_.end());
    const auto has_channels = [&](const Operand::Dimension& each) { return each.coordinate.uses(channels_.name); };
    std::stable_partition(input_.dimensions.begin() + 1, input_.dimensions.end(), has_channels);
  }

  std::vector<PatchedProduct> best(const Context& context) const {
    // A 16-bit factor with no taps reaches the tensor cores as it is, transposed.
    if (taps_.empty() && product_.type != DType::F32) return {};
    std::vector<Way> ways;
    for (size_t taps = dense_taps_; taps <= taps_.size(); ++taps) {
      for (int64_t channels = 1; channels <= std::min<int64_t>(channels_.extent, 64); ++channels) {
        if (channels_.extent % channels == 0 && bytes_of({taps, channels}) <= kMostStepBytes)
          ways.push_back({taps, channels});
      }
    }
    std::ranges::stable_sort(ways, {}, [&](const Way& way) { return cost_of(way); });
    std::vector<PatchedProduct> products;
    int64_t longest = kMostStepBytes;
    for (const Way& way : ways) {
      // A worse way is of use only to a tile that has no room for a better one's stages.
      if (bytes_of(way) > longest || products.size() == kWaysKept) continue;
      longest = bytes_of(way) * 2 / 3;
      if (std::optional<PatchedProduct> product = made(way, context)) products.push_back(std::move(*product));
    }
    return products;
  }

 private:
  /// A step takes some channels, at all points of the first few of `taps_`.
  struct Way {
    size_t taps;
    int64_t channels;
  };

  /// Where the phases of the densest axis are neighbours in the result, a tile has both, so that it stores whole runs.
  void take_last_phase() {
    const auto is_dense = [&](const Axis& axis) { return region_.stores[0].offset.factor_of(axis.name) == 1; };
    const auto phase = std::ranges::find_if(phases_.axes, is_dense);
    if (phase == phases_.axes.end() || phase->extent != 2 || taps_.empty()) return;
    Phases others{phases_.axes};
    std::erase(others.axes, *phase);
    std::vector<Range> own_taps;
    const auto number = [&](int64_t other, int64_t own) {
      Bindings point = point_at(others.axes, other);
      point[phase->name] = own;
      return position_in(phases_.axes).substitute(point).constant();
    };
    for (const auto& [name, runs] : phases_.taps) {
      for (int64_t other = 0; other < volume(others.axes); ++other) {
        const Range run = runs[number(other, 0)];
        const Range next = runs[number(other, 1)];
        const bool is_own = name == taps_[0].name;
        if (is_own ? run != runs[number(0, 0)] || next != runs[number(0, 1)] : run != next || others.axes.empty())
          return;
        is_own ? void(own_taps = {run, next}) : others.taps[name].push_back(run);
      }
    }
    phase_ = *phase;
    own_taps_ = std::move(own_taps);
    phases_ = std::move(others);
  }

  /// What a step's depth runs over: of the first taps, only as many as a phase has.
  Axes walked(const Way& way) const {
    Axes axes(taps_.rend() - static_cast<int64_t>(way.taps), taps_.rend());
    if (!own_taps_.empty())
      axes.back().extent = 1 + std::max(own_taps_[0].high - own_taps_[0].low, own_taps_[1].high - own_taps_[1].low);
    return axes + Axes{{"channel", way.channels}};
  }

  int64_t bytes_of(const Way& way) const { return volume(walked(way)) * size_of(product_.type); }

  /// For each unit of depth: whole instructions, bank conflicts among few channels, and the loading of the patch.
  double cost_of(const Way& way) const {
    const auto bytes = static_cast<double>(bytes_of(way));
    const bool conflicts = way.channels * size_of(product_.type) % 16 != 0;
    return (std::ceil(bytes / 32) * (conflicts ? 48 : 32) + kStepOverheadBytes) / bytes +
           static_cast<double>(way.channels) / static_cast<double>(volume(walked(way)));
  }

  PatchedInput input_for(const Way& way, const Bindings& channel) const {
    const Axes axes = walked(way);
    PatchedInput input{input_,
                       Axes(taps_.begin(), taps_.begin() + static_cast<int64_t>(way.taps)) + Axes{axes.back()},
                       {"place", volume(axes)}};
    for (Operand::Dimension& each : input.operand.dimensions) each.coordinate = each.coordinate.substitute(channel);
    input.at_depth = point_at(axes, input.along.index());
    input.phase = phase_;
    if (own_taps_.empty()) return input;
    const auto by_phase = [&](const std::function<int64_t(const Range&)>& of) {
      return phase_.index() * (of(own_taps_[1]) - of(own_taps_[0])) + of(own_taps_[0]);
    };
    const int64_t last_start = taps_[0].extent - axes[axes.size() - 2].extent;
    Index& tap = input.at_depth[taps_[0].name];
    tap = tap + by_phase([&](const Range& run) { return std::min(run.low, last_start); });
    input.counts = both(less_equal(by_phase(&Range::low), tap), less_equal(tap, by_phase(&Range::high)));
    return input;
  }

  std::optional<PatchedProduct> made(const Way& way, const Context& context) const {
    const Axis chunk{"channels", channels_.extent / way.channels};
    Bindings values = {{channels_.name, position_in({chunk, walked(way).back()})}};
    const PatchedInput input = input_for(way, values);
    if (input.along.extent * size_of(product_.type) <= 16) return std::nullopt;
    values[channels_.name] = values[channels_.name].substitute(input.at_depth);
    values.insert(input.at_depth.begin(), input.at_depth.end());

    ReadyProduct ready{product_, input.along, {}, {{}}, phases_, {}, input};
    Axes& depth = ready.product.depth;
    std::erase_if(depth, [&](const Axis& axis) { return values.contains(axis.name); });
    depth = depth + Axes{chunk, input.along};
    if (phase_.extent > 1) ready.product.left_only.push_back(phase_);

    Region weights{product_.batch + phases_.axes + Axes{phase_} + product_.right_only, depth, {}, {}, region_.tensors};
    const TermId factor = TermCopier(region_.terms, weights.terms, values)(product_.rights[0]);
    Operands operands(weights, context);
    const std::vector<Operand> packed =
        operands.packed(factor, {product_.right_only, input.along, depth, product_.type}, true);
    if (packed.empty()) return std::nullopt;
    for (int64_t phase = 0; phase < phase_.extent; ++phase)
      ready.right[0].push_back(packed[0].at({{phase_.name, phase}}));
    return PatchedProduct{ready, operands.ahead_of({}), operands.tensors};
  }

  const Region& region_;
  Product product_;
  Operand input_;
  Phases phases_;
  Axes taps_;              // the densest first
  size_t dense_taps_ = 0;  // which every patch must span, since it can start only on 16 bytes
  Axis channels_{"(no channel)"};
  Axis phase_{"(no phase)"};
  std::vector<Range> own_taps_;  // of each of those, along the first of `taps_`
};

}  // namespace

std::vector<PatchedProduct> patched_products(const Region& region, const Product& given, const Phases& phases,
                                             const Context& context) {
  const TermId id = before_widening(region.terms, given.left);
  const Term& load = region.terms[id];
  if (given.sums.size() != 1 || !region.sizes.empty() ||
      !(is_half(given.type) || (given.type == DType::F32 && given.tf32)) || load.kind != Term::Kind::Load ||
      load.dtype != given.type || !region.terms.sources(id).empty())
    return {};
  Product product = given;
  product.left_only = by_stride(product.left_only, {{0, load.index}});
  product.right_only = by_stride(product.right_only, accesses_of(region));
  const std::optional<Operand> input =
      as_strided(region, load, product.batch + product.left_only + product.depth, product.batch, phases);
  const int64_t step = input ? input->dimensions[0].coordinate.factor_of(product.left_only.back().name) : 0;
  if (step < 1 || step > kLongestPositionStep) return {};
  return PatchSteps(region, product, *input, phases).best(context);
}

}  // namespace warpsmith::strategy

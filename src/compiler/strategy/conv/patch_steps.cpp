#include <algorithm>
#include <cmath>

#include "compiler/strategy/accesses.h"
#include "compiler/strategy/conv/convolutions.h"
#include "ir/support/reversed.h"

namespace warpsmith::strategy {
namespace {

constexpr int64_t kMostStepBytes = 1024;  // of depth, all of which is unrolled
constexpr double kStepOverheadBytes = 64;
constexpr int64_t kMostStepChannels = 64;
constexpr double kBankConflictCost = 1.5;
constexpr size_t kWaysKept = 3;

class PatchSteps {
 public:
  PatchSteps(const Region& region, Gemm gemm, TmaOperand input, Subpixels subpixels, const Context& context)
      : region_(region),
        context_(context),
        gemm_(std::move(gemm)),
        input_(std::move(input)),
        subpixels_(std::move(subpixels)) {
    for (const TmaOperand::Dimension& dimension : input_.dimensions) {
      const bool slides = uses_any(dimension.coordinate, gemm_.left_only) || &dimension == input_.dimensions.data();
      const Axes depth = by_stride(gemm_.depth, {{0, dimension.coordinate}});
      for (const Axis& axis : reversed(depth)) {
        if (!dimension.coordinate.uses(axis.name)) continue;
        if (slides) taps_.push_back(axis);
        if (!slides && axis.extent > channels_.extent) channels_ = axis;
      }
      if (&dimension == input_.dimensions.data()) dense_taps_ = taps_.size();
    }
    take_last_subpixel();
    taps_.erase(std::ranges::find_if(taps_, [&](const Axis& tap) { return subpixels_.taps.contains(tap.name); }),
                taps_.end());
    const auto has_channels = [&](const TmaOperand::Dimension& each) { return each.coordinate.uses(channels_.name); };
    std::stable_partition(input_.dimensions.begin() + 1, input_.dimensions.end(), has_channels);
  }

  std::vector<PatchedGemm> best() const {
    // A 16-bit operand with no taps reaches the tensor cores as it is, transposed.
    if (taps_.empty() && gemm_.type != DType::F32) return {};
    std::vector<Way> ways;
    for (size_t taps = dense_taps_; taps <= taps_.size(); ++taps) {
      for (int64_t channels = 1; channels <= std::min<int64_t>(channels_.extent, kMostStepChannels); ++channels) {
        if (channels_.extent % channels == 0 && bytes_of({taps, channels}) <= kMostStepBytes)
          ways.push_back({taps, channels});
      }
    }
    std::ranges::stable_sort(ways, {}, [&](const Way& way) { return cost_of(way); });
    std::vector<PatchedGemm> gemms;
    int64_t longest = kMostStepBytes;
    for (const Way& way : ways) {
      // A worse way is of use only to a tile that has no room for a better one's stages.
      if (bytes_of(way) > longest || gemms.size() == kWaysKept) continue;
      longest = bytes_of(way) * 2 / 3;
      if (std::optional<PatchedGemm> gemm = made(way)) gemms.push_back(std::move(*gemm));
    }
    return gemms;
  }

 private:
  /// A step takes some channels, at all points of the first few of `taps_`.
  struct Way {
    size_t taps;
    int64_t channels;
  };

  /// Where the subpixels of the densest axis are neighbours in the result, a tile has both, so that it stores whole
  /// runs.
  void take_last_subpixel() {
    const auto is_dense = [&](const Axis& axis) { return region_.stores[0].offset.factor_of(axis.name) == 1; };
    const auto subpixel = std::ranges::find_if(subpixels_.axes, is_dense);
    if (subpixel == subpixels_.axes.end() || subpixel->extent != 2 || taps_.empty()) return;
    Subpixels others{subpixels_.axes};
    std::erase(others.axes, *subpixel);
    std::vector<Range> own_taps;
    const auto number = [&](int64_t other, int64_t own) {
      Bindings point = point_at(others.axes, other);
      point[subpixel->name] = own;
      return position_in(subpixels_.axes).substitute(point).constant();
    };
    for (const auto& [name, runs] : subpixels_.taps) {
      for (int64_t other = 0; other < volume(others.axes); ++other) {
        const Range run = runs[number(other, 0)];
        const Range next = runs[number(other, 1)];
        const bool is_own = name == taps_[0].name;
        if (is_own ? run != runs[number(0, 0)] || next != runs[number(0, 1)] : run != next || others.axes.empty())
          return;
        is_own ? void(own_taps = {run, next}) : others.taps[name].push_back(run);
      }
    }
    subpixel_ = *subpixel;
    own_taps_ = std::move(own_taps);
    subpixels_ = std::move(others);
  }

  /// What a step's depth runs over: of the first taps, only as many as a subpixel has.
  Axes walked(const Way& way) const {
    Axes axes(taps_.rend() - static_cast<int64_t>(way.taps), taps_.rend());
    if (!own_taps_.empty())
      axes.back().extent = 1 + std::max(own_taps_[0].high - own_taps_[0].low, own_taps_[1].high - own_taps_[1].low);
    return axes + Axes{{"channel", way.channels}};
  }

  int64_t bytes_of(const Way& way) const { return volume(walked(way)) * size_of(gemm_.type); }

  /// For each unit of depth: whole instructions, bank conflicts among few channels, and the loading of the patch.
  double cost_of(const Way& way) const {
    const auto bytes = static_cast<double>(bytes_of(way));
    const bool conflicts = way.channels * size_of(gemm_.type) % context_.target.memories().vector_bytes != 0;
    return (std::ceil(bytes / instruction_bytes_) * instruction_bytes_ * (conflicts ? kBankConflictCost : 1) +
            kStepOverheadBytes) /
               bytes +
           static_cast<double>(way.channels) / static_cast<double>(volume(walked(way)));
  }

  PatchedInput input_for(const Way& way, const Bindings& channel) const {
    const Axes axes = walked(way);
    PatchedInput input{input_,
                       Axes(taps_.begin(), taps_.begin() + static_cast<int64_t>(way.taps)) + Axes{axes.back()},
                       {"place", volume(axes)}};
    for (TmaOperand::Dimension& each : input.operand.dimensions) each.coordinate = each.coordinate.substitute(channel);
    input.at_depth = point_at(axes, input.along.index());
    input.subpixel = subpixel_;
    if (own_taps_.empty()) return input;
    const auto by_subpixel = [&](const std::function<int64_t(const Range&)>& of) {
      return subpixel_.index() * (of(own_taps_[1]) - of(own_taps_[0])) + of(own_taps_[0]);
    };
    const int64_t last_start = taps_[0].extent - axes[axes.size() - 2].extent;
    Index& tap = input.at_depth[taps_[0].name];
    tap = tap + by_subpixel([&](const Range& run) { return std::min(run.low, last_start); });
    input.counts = both(less_equal(by_subpixel(&Range::low), tap), less_equal(tap, by_subpixel(&Range::high)));
    return input;
  }

  std::optional<PatchedGemm> made(const Way& way) const {
    const Axis chunk{"channels", channels_.extent / way.channels};
    Bindings values = {{channels_.name, position_in({chunk, walked(way).back()})}};
    const PatchedInput input = input_for(way, values);
    if (input.along.extent * size_of(gemm_.type) <= instruction_bytes_ / 2) return std::nullopt;
    values[channels_.name] = values[channels_.name].substitute(input.at_depth);
    values.insert(input.at_depth.begin(), input.at_depth.end());

    TmaGemm ready{.gemm = gemm_, .along = input.along, .right = {{}}, .subpixels = subpixels_, .patched = input};
    Axes& depth = ready.gemm.depth;
    std::erase_if(depth, [&](const Axis& axis) { return values.contains(axis.name); });
    depth = depth + Axes{chunk, input.along};
    if (subpixel_.extent > 1) ready.gemm.left_only.push_back(subpixel_);

    Region weights{gemm_.batch + subpixels_.axes + Axes{subpixel_} + gemm_.right_only, depth, {}, {}, region_.tensors};
    const TermId term = TermCopier(region_.terms, weights.terms, values)(gemm_.rights[0]);
    TmaOperands operands(weights, context_);
    const std::vector<TmaOperand> packed =
        operands.packed(term, {gemm_.right_only, input.along, depth, gemm_.type}, true);
    if (packed.empty()) return std::nullopt;
    for (int64_t subpixel = 0; subpixel < subpixel_.extent; ++subpixel)
      ready.right[0].push_back(packed[0].at({{subpixel_.name, subpixel}}));
    PatchedGemm result{ready, operands.ahead_of({}), region_};
    result.with_scratch.tensors = operands.with_scratch.tensors;
    return result;
  }

  const Region& region_;
  const Context& context_;
  const int instruction_bytes_ = context_.target.tensor_units().depth_bytes;
  Gemm gemm_;
  TmaOperand input_;
  Subpixels subpixels_;
  Axes taps_;              // the densest first
  size_t dense_taps_ = 0;  // which every patch must span, since it can start only on 16 bytes
  Axis channels_{"(no channel)"};
  Axis subpixel_{"(no subpixel)"};
  std::vector<Range> own_taps_;  // of each of those, along the first of `taps_`
};

}  // namespace

std::vector<PatchedGemm> patched_gemms(const Region& region, const Gemm& given, const Subpixels& subpixels,
                                       const Context& context) {
  const TermId id = before_widening(region.terms, given.left);
  const Term& load = region.terms[id];
  if (given.sums.size() != 1 || !region.sizes.empty() ||
      !(is_half(given.type) || (given.type == DType::F32 && given.tf32)) || !is_direct_load(region.terms, id) ||
      load.dtype != given.type)
    return {};
  Gemm gemm = given;
  gemm.left_only = by_stride(gemm.left_only, {{0, load.index}});
  gemm.right_only = by_stride(gemm.right_only, accesses_of(region));
  const TensorUnits::Tma& tma = context.target.tensor_units().tma;
  const std::optional<TmaOperand> input =
      as_strided(region, load, gemm.batch + gemm.left_only + gemm.depth, gemm.batch, subpixels, tma);
  const int64_t step = input ? input->dimensions[0].coordinate.factor_of(gemm.left_only.back().name) : 0;
  if (step < 1 || step > tma.longest_step) return {};
  return PatchSteps(region, gemm, *input, subpixels, context).best();
}

}  // namespace warpsmith::strategy

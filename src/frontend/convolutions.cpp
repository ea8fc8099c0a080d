#include <numeric>

#include "frontend/table.h"

namespace warpsmith::aten {
namespace {

/// A convolution relates a fine grid [N, groups * C, ...] to a coarse one [N, groups * D, ...] through weights
/// [groups * D, C, ...]: fine position = coarse position * stride + tap * dilation - padding. Its forward pass, its
/// transpose and both gradients each find one of the three tensors from the other two.
class Convolution {
 public:
  explicit Convolution(const Call& c)
      : kernel_(c["weight"].shape()),
        spatial_(kernel_.size() - 2),
        groups_(c.integer("groups")),
        stride_(c.per_axis("stride", spatial_)),
        padding_(c.per_axis("padding", spatial_)),
        dilation_(c.per_axis("dilation", spatial_)),
        fine_channels_(kernel_[1]),
        coarse_channels_(kernel_[0] / groups_),
        tf32_(c.tf32().convolution) {}

  /// Over the axes [N, group, D, coarse..., C, taps...].
  Tensor find_coarse(const Tensor& fine, const Tensor& weight, const Shape& shape) const {
    const Space space(*this, shape[0], coarse_channels_, part(shape, 2), fine_channels_, part(kernel_, 2));
    const Tensor window = read_fine(fine, space, space.outer, space.summed, space.kept_grid, space.summed_grid);
    const Index filter = space.group * coarse_channels_ + space.kept;
    return summed_up(space, window * weight.view(space.shape, joined({{filter, space.summed}, space.summed_grid})),
                     shape);
  }

  /// The fine positions that no tap reaches are left out of the sums, which a view then spreads.
  Tensor find_fine(const Tensor& coarse, const Tensor& weight, const Shape& shape) const {
    Convolution reduced = *this;
    Shape reached = shape;
    Coordinates at = coordinates(shape);
    Index lands = 1;
    for (size_t d = 0; d < spatial_; ++d) {
      Spread spread{at[d + 2], reached[d + 2], lands};
      reduced.drop_common_factor(d, spread);
      reduced.close_gaps(d, coarse.size(static_cast<int>(d) + 2), spread);
    }
    const Tensor sums = reduced.sum_into_fine(coarse, weight, reached);
    return sums.view(shape, at, lands, sums.constant(0));
  }

  /// Over the axes [N, group, C, fine..., D, taps...]. Only every stride-th tap meets a coarse position, so without
  /// dilation the taps axes step over the others.
  Tensor sum_into_fine(const Tensor& coarse, const Tensor& weight, const Shape& shape) const {
    Shape taps = part(kernel_, 2);
    for (size_t d = 0; d < spatial_; ++d) {
      if (dilation_[d] == 1) taps[d] = (taps[d] + (stride_[d] - 1)) / stride_[d];
    }
    const Space space(*this, shape[0], fine_channels_, part(shape, 2), coarse_channels_, taps);
    const Index channel = space.group * coarse_channels_ + space.summed;
    Coordinates in_coarse = {space.outer, channel};
    Coordinates in_weight = {channel, space.kept};
    Index is_tap = 1;
    Index lands = 1;
    for (size_t d = 0; d < spatial_; ++d) {
      const Index position = space.kept_grid[d] + padding_[d];
      const Index& step = space.summed_grid[d];
      if (dilation_[d] == 1) {
        in_weight.push_back(position % stride_[d] + step * stride_[d]);
        in_coarse.push_back(position / stride_[d] - step);
        is_tap = both(is_tap, less(in_weight.back(), kernel_[d + 2]));
      } else {
        in_weight.push_back(step);
        in_coarse.push_back((position - step * dilation_[d]) / stride_[d]);
        lands = both(lands, equal((position - step * dilation_[d]) % stride_[d], 0));
      }
      lands = both(lands, within(in_coarse.back(), coarse.size(static_cast<int>(d) + 2)));
    }
    const Tensor zero = weight.constant(0);
    return summed_up(space,
                     coarse.view(space.shape, in_coarse, both(lands, is_tap), zero) *
                         weight.view(space.shape, in_weight, is_tap, zero),
                     shape);
  }

  /// Over the axes [group, D, C, taps..., N, coarse...].
  Tensor find_weight(const Tensor& fine, const Tensor& coarse) const {
    const Space space(*this, coarse_channels_, fine_channels_, part(kernel_, 2), coarse.size(0),
                      part(coarse.shape(), 2), /*group_first=*/true);
    const Tensor window = read_fine(fine, space, space.summed, space.kept, space.summed_grid, space.kept_grid);
    const Index channel = space.group * coarse_channels_ + space.outer;
    return summed_up(space, coarse.view(space.shape, joined({{space.summed, channel}, space.summed_grid})) * window,
                     kernel_);
  }

 private:
  /// Along one axis: which of how many sums a fine position takes, and whether it takes any.
  struct Spread {
    Index& at;
    Index& length;
    Index& lands;
  };

  /// Where stride and dilation have a common factor, only every so-manyth fine position gets anything.
  void drop_common_factor(size_t d, Spread& spread) {
    const int64_t common = std::gcd(stride_[d], dilation_[d]);
    if (common == 1) return;
    const Index position = spread.at + padding_[d] % common;
    spread.length = (spread.length - 1 + padding_[d] % common) / common + 1;
    spread.at = position / common;
    spread.lands = both(spread.lands, equal(position % common, 0));
    for (Extents* each : {&stride_, &dilation_, &padding_}) (*each)[d] /= common;
  }

  /// With no more taps than its stride, which shares no factor with its dilation, a fine position has one tap at most.
  /// Each coarse position's taps can then lie side by side.
  void close_gaps(size_t d, const Index& coarse_length, Spread& spread) {
    if (!kernel_[d + 2].is_constant()) return;
    const int64_t taps = kernel_[d + 2].constant();
    if (taps > stride_[d] || stride_[d] == 1 || (taps == stride_[d] && dilation_[d] == 1)) return;
    int64_t inverse = 1;
    while (inverse * dilation_[d] % stride_[d] != 1) ++inverse;
    const Index position = spread.at + padding_[d];
    const Index tap = position * inverse % stride_[d];
    const Index source = (position - tap * dilation_[d]) / stride_[d];
    spread.at = source * taps + tap;
    spread.length = coarse_length * taps;
    spread.lands = both(spread.lands, both(less(tap, taps), within(source, coarse_length)));
    stride_[d] = taps;
    dilation_[d] = 1;
    padding_[d] = 0;
  }

  /// The axes [outer, group, kept, kept grid..., summed, summed grid...] of a product. It leaves out a group or a kept
  /// axis of size 1, so that plain and depthwise convolutions come out in their result's shape.
  struct Space {
    Space(const Convolution& convolution, const Index& outer_size, const Index& kept_size, const Shape& kept_sizes,
          const Index& summed_size, const Shape& summed_sizes, bool group_first = false) {
      const bool grouped = convolution.groups_ > 1;
      const bool has_kept = !grouped || !kept_size.is(1) || group_first;
      const int group_axis = group_first ? 0 : 1;
      shape = {outer_size};
      if (grouped) shape.insert(shape.begin() + group_axis, convolution.groups_);
      if (has_kept) shape.push_back(kept_size);
      const size_t grid = shape.size();
      first_summed = static_cast<int>(grid + kept_sizes.size());
      shape = joined({shape, kept_sizes, {summed_size}, summed_sizes});

      const Coordinates at = coordinates(shape);
      outer = at[grouped && group_first ? 1 : 0];
      if (grouped) group = at[group_axis];
      if (has_kept) kept = at[grid - 1];
      kept_grid = part(at, grid, first_summed);
      summed = at[first_summed];
      summed_grid = part(at, first_summed + 1);
    }

    Shape shape;
    int first_summed = 0;
    Index outer, group, kept, summed;
    Coordinates kept_grid, summed_grid;
  };

  Tensor summed_up(const Space& space, const Tensor& product, const Shape& result) const {
    return product.sum(axis_range(space.first_summed, product.rank()), tf32_).reshape(result);
  }

  Tensor read_fine(const Tensor& fine, const Space& space, const Index& sample, const Index& channel,
                   const Coordinates& coarse_position, const Coordinates& tap) const {
    Coordinates index = {sample, space.group * fine_channels_ + channel};
    Index inside = 1;
    for (size_t d = 0; d < spatial_; ++d) {
      index.push_back(coarse_position[d] * stride_[d] + tap[d] * dilation_[d] - padding_[d]);
      inside = both(inside, within(index.back(), fine.size(static_cast<int>(d) + 2)));
    }
    return fine.view(space.shape, index, inside, fine.constant(0));
  }

  Shape kernel_;
  size_t spatial_;
  int64_t groups_;
  Extents stride_, padding_, dilation_;
  Index fine_channels_, coarse_channels_;
  bool tf32_;
};

Tensor convolve(const Call& c) {
  const Convolution convolution(c);
  const Tensor y = c.flag("transposed") ? convolution.find_fine(c["input"], c["weight"], c.shape())
                                        : convolution.find_coarse(c["input"], c["weight"], c.shape());
  return c.has("bias") ? y + c.promoted("bias").along(y.shape(), 1) : y;
}

Results convolve_backward(const Call& c) {
  const Convolution convolution(c);
  const Tensor x = c["input"];
  const Tensor gradient = c["grad_output"];
  Axes all_but_channels = axis_range(1, gradient.rank());
  all_but_channels[0] = 0;
  const Tensor of_bias = gradient.wide().sum(all_but_channels);
  if (c.flag("transposed")) {
    return {convolution.find_coarse(gradient, c["weight"], x.shape()), convolution.find_weight(gradient, x), of_bias};
  }
  return {convolution.find_fine(gradient, c["weight"], x.shape()), convolution.find_weight(x, gradient), of_bias};
}

}  // namespace

void add_convolutions(Table& table) {
  table.add("convolution _convolution", convolve);
  table.add("convolution_backward", convolve_backward);
}

}  // namespace warpsmith::aten

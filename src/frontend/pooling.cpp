#include <cmath>
#include <numeric>

#include "frontend/table.h"

namespace warpsmith::aten {
namespace {

constexpr int64_t kLargestNarrowPlane = int64_t{1} << 30;  // whose places are worked out in 32 bits

/// The windows along one axis: regular ones, or adaptive ones that share the input out among the outputs.
struct PoolAxis {
  Index input, output;
  bool adaptive = false;
  Index size = 1, stride = 1;
  int64_t padding = 0, dilation = 1;

  Index start(const Index& window) const { return adaptive ? window * input / output : window * stride - padding; }
  /// Just past the window's last tap, which may lie outside the input.
  Index end(const Index& window) const {
    if (!adaptive) return start(window) + (size - 1) * dilation + 1;
    return ((window + 1) * input + (output - 1)) / output;
  }
  /// The windows that hold `position` are among candidate(position, 0 ... candidates() - 1).
  Index candidates() const {
    if (adaptive) return min(output, ceil_div(output, input) + 1);
    return ceil_div((size - 1) * dilation + 1, stride);
  }
  Index candidate(const Index& position, const Index& n) const {
    return adaptive ? position * output / input + n : (position + padding) / stride - n;
  }
};

class Pool {
 public:
  /// The last `spatial` axes of a tensor of shape `input` are pooled into those of `output`.
  Pool(const Call& c, size_t spatial, const Shape& input, const Shape& output)
      : call_(c), input_(input), output_(output), leading_(input.size() - spatial), axes_(spatial) {
    for (size_t d = 0; d < spatial; ++d) {
      PoolAxis& axis = axes_[d];
      axis.input = input[leading_ + d];
      axis.output = output[leading_ + d];
      if (c.has("kernel_size")) {
        axis.size = c.per_axis("kernel_size", spatial)[d];
        axis.stride = c.integers("stride").empty() ? axis.size : c.per_axis("stride", spatial)[d];
        axis.padding = c.per_axis("padding", spatial)[d];
        if (c.has("dilation")) axis.dilation = c.per_axis("dilation", spatial)[d];
      } else if ((axis.input % axis.output).is(0)) {
        axis.size = axis.stride = axis.input / axis.output;
      } else {
        axis.adaptive = true;
        axis.size = ceil_div(axis.input + axis.output - std::gcd(common_factor(axis.input), common_factor(axis.output)),
                             axis.output);
      }
    }
  }

  Results largest(const Tensor& x) const {
    const Tensor lowest = is_float(x.dtype()) ? x.constant(-INFINITY) : x.number(lowest_integer(x.dtype()));
    const Tensor taps = windows(x, lowest);
    return {taps.reduce(Reducer::Max, tap_axes()), position_of(taps.reduce(Reducer::ArgMax, tap_axes(), 1))};
  }

  Tensor average(const Tensor& x) const {
    const Tensor total = windows(x.wide(), x.wide().constant(0)).sum(tap_axes());
    return map(is_float(x.dtype()) ? Op::Div : Op::TruncDiv, total, divisor(total));
  }

  /// Each input element sums over the windows that hold it, so the gradient needs no atomic additions.
  Tensor largest_backward(const Tensor& gradient, const Tensor& positions) const {
    const Tensor places = narrowed(positions);
    const Tensor chosen = holders(places, places.constant(0));
    const Coordinates at = part(coordinates(chosen.shape()), leading_, input_.size());
    const Tensor is_chosen = equals(chosen, chosen.number(flatten(at, part(input_, leading_))));
    return where(is_chosen, holders(gradient, gradient.constant(0)), 0).sum(tap_axes());
  }

  Tensor average_backward(const Tensor& gradient) const {
    return holders(gradient / divisor(gradient), gradient.constant(0)).sum(tap_axes());
  }

 private:
  Axes tap_axes() const {
    return axis_range(static_cast<int>(input_.size()), static_cast<int>(input_.size() + axes_.size()));
  }

  Tensor narrowed(const Tensor& places) const {
    return element_count(part(input_, leading_)).range().high < kLargestNarrowPlane ? places.to(DType::I32) : places;
  }

  /// [output..., taps...]
  Tensor windows(const Tensor& x, const Tensor& outside) const {
    Shape space = output_;
    for (const PoolAxis& axis : axes_) space.emplace_back(axis.size);
    const Coordinates at = coordinates(space);
    Coordinates index = part(at, 0, leading_);
    Index inside = 1;
    for (size_t d = 0; d < axes_.size(); ++d) {
      const PoolAxis& axis = axes_[d];
      const Index& window = at[leading_ + d];
      index.push_back(axis.start(window) + at[output_.size() + d] * axis.dilation);
      inside = both(inside, axis.adaptive ? less(index.back(), axis.end(window)) : within(index.back(), axis.input));
    }
    return x.view(space, index, inside, outside);
  }

  /// [input..., candidates...]: the element of `pooled` for each window that holds an input element.
  Tensor holders(const Tensor& pooled, const Tensor& outside) const {
    Shape space = input_;
    for (const PoolAxis& axis : axes_) space.emplace_back(axis.candidates());
    const Coordinates at = coordinates(space);
    Coordinates index = part(at, 0, leading_);
    Index holds = 1;
    for (size_t d = 0; d < axes_.size(); ++d) {
      const PoolAxis& axis = axes_[d];
      const Index& position = at[leading_ + d];
      const Index window = axis.candidate(position, at[input_.size() + d]);
      index.push_back(window);
      holds = both(holds, both(within(window, axis.output), less(position, axis.end(window))));
      if (axis.adaptive) holds = both(holds, less_equal(axis.start(window), position));
    }
    return pooled.view(space, index, holds, outside);
  }

  /// From the number of a tap in its window to the position in the input's plane.
  Tensor position_of(Tensor tap) const {
    const Coordinates at = coordinates(output_);
    tap = narrowed(tap);
    Tensor position = tap.constant(0);
    Index plane = 1;
    for (size_t d = axes_.size(); d-- > 0;) {
      const PoolAxis& axis = axes_[d];
      const Index start = axis.start(at[leading_ + d]);
      // A window that holds only minus infinity chooses its first tap, which may be padding.
      const Tensor outer = map(Op::TruncDiv, tap, tap.number(axis.size));
      const Tensor along = maximum(tap.number(start) + scaled(tap - outer * tap.number(axis.size), axis.dilation),
                                   tap.number(max(start, start % axis.dilation)));
      position = position + (plane.is(1) ? along : along * tap.number(plane));
      tap = outer;
      plane = plane * axis.input;
    }
    return position.to(DType::I64);
  }

  Tensor divisor(const Tensor& pooled) const {
    if (call_.has("divisor_override")) return pooled.number(call_.integer("divisor_override"));
    const bool counts_padding = call_.real_or("count_include_pad", 0) != 0;
    const Coordinates at = coordinates(output_);
    Index count = 1;
    for (size_t d = 0; d < axes_.size(); ++d) {
      const PoolAxis& axis = axes_[d];
      const int64_t margin = counts_padding ? axis.padding : 0;
      const Index& window = at[leading_ + d];
      count = count * (min(axis.end(window), axis.input + margin) - max(axis.start(window), -margin));
    }
    return pooled.number(count);
  }

  const Call& call_;
  Shape input_;
  Shape output_;
  size_t leading_;
  std::vector<PoolAxis> axes_;
};

}  // namespace

void add_pooling(Table& table) {
  for (const size_t spatial : {2, 3}) {
    const auto names = [&](std::string_view first, std::string_view second, std::string_view suffix = "") {
      return fmt::format("{0}{2}d{3} {1}{2}d{3}", first, second, spatial, suffix);
    };
    const auto forward = [=](const Call& c) { return Pool(c, spatial, c["self"].shape(), c.shape()); };
    const auto backward = [=](const Call& c) { return Pool(c, spatial, c.shape(), c["grad_output"].shape()); };
    table.add(fmt::format("max_pool{0}d_with_indices adaptive_max_pool{0}d", spatial),
              [=](const Call& c) { return forward(c).largest(c["self"]); });
    table.add(fmt::format("max_pool{0}d_with_indices_backward adaptive_max_pool{0}d_backward", spatial),
              [=](const Call& c) { return backward(c).largest_backward(c.wide("grad_output"), c["indices"]); });
    table.add(names("avg_pool", "_adaptive_avg_pool"), [=](const Call& c) { return forward(c).average(c["self"]); });
    table.add(names("avg_pool", "_adaptive_avg_pool", "_backward"),
              [=](const Call& c) { return backward(c).average_backward(c.wide("grad_output")); });
  }
}

}  // namespace warpsmith::aten

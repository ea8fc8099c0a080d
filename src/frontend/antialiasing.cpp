#include <algorithm>
#include <cmath>

#include "frontend/lookup.h"
#include "frontend/table.h"

namespace warpsmith::aten {
namespace {

/// Antialiased interpolation along one axis: a triangle or a cubic, stretched over all that an output stands for.
class LowPass {
 public:
  LowPass(const Call& c, bool cubic, int axis, const Shape& input, const Shape& output)
      : cubic_(cubic), axis_(axis), input_(fixed(input[axis])), output_(fixed(output[axis])) {
    const double factor = c.real_or(axis == 2 ? "scales_h" : "scales_w", 0);
    const auto ratio = [](int64_t a, int64_t b) { return b > 0 ? static_cast<double>(a) / static_cast<double>(b) : 0; };
    step_ = c.flag("align_corners") ? ratio(input_ - 1, output_ - 1) : factor > 0 ? 1 / factor : ratio(input_, output_);
    stretch_ = std::max(step_, 1.0);
    radius_ = (cubic ? 2 : 1) * stretch_;
    if (input_ == output_ && step_ > 0 && step_ != 1)
      fail<Unsupported>("PyTorch's kernel may ignore a scale factor that leaves a length the same");
  }

  Tensor forward(const Tensor& x) const {
    if (input_ == output_) return x;
    const auto [outputs, inputs] = windows(x);
    const Tensor sums = blend(x, inputs, outputs, inputs);
    return sums / totals(x).along(sums.shape(), axis_);
  }

  /// Each input sums over the outputs that may read it, so the gradient needs no atomic additions.
  Tensor backward(const Tensor& gradient) const {
    if (input_ == output_) return gradient;
    const Shape shape = {input_, step_ > 0 ? taps_in(2 * radius_ / step_, output_) : output_};
    const Coordinates at = coordinates(shape);
    const Tensor inputs = numbers(gradient, shape, at[0]);
    const Tensor first = step_ > 0 ? at_least_zero((inputs + (0.5 - radius_)) / step_ - 0.5) : inputs.constant(0);
    const Tensor outputs = first + numbers(gradient, shape, at[1]);
    return blend(gradient / totals(gradient).along(gradient.shape(), axis_), outputs, outputs, inputs);
  }

 private:
  /// With one to spare at each end, for rounding.
  static int64_t taps_in(double width, int64_t most) {
    return static_cast<int64_t>(std::min(std::ceil(width) + 2, static_cast<double>(most)));
  }
  static Tensor numbers(const Tensor& like, const Shape& shape, const Index& value) {
    return iota(like.graph(), like.dtype(), shape, value);
  }
  static Tensor at_least_zero(const Tensor& x) { return maximum(map(Op::Floor, x), 0); }

  Tensor center(const Tensor& outputs) const { return (outputs + 0.5) * step_; }
  Tensor start(const Tensor& outputs) const { return at_least_zero(center(outputs) - radius_ + 0.5); }

  /// The output and the input of each tap, over [outputs, taps].
  std::pair<Tensor, Tensor> windows(const Tensor& like) const {
    const Shape shape = {output_, taps_in(2 * radius_ - 1, input_)};
    const Coordinates at = coordinates(shape);
    const Tensor outputs = numbers(like, shape, at[0]);
    return {outputs, start(outputs) + numbers(like, shape, at[1])};
  }

  Tensor reads(const Tensor& outputs, const Tensor& inputs) const {
    const Tensor end = minimum(map(Op::Floor, center(outputs) + radius_ + 0.5), inputs.number(input_));
    return (inputs >= start(outputs)) & (inputs < end) & (outputs < outputs.number(output_));
  }

  Tensor weight(const Tensor& outputs, const Tensor& inputs) const {
    constexpr double kA = -0.5;
    const Tensor d = abs(inputs - center(outputs) + 0.5) / stretch_;
    if (!cubic_) return maximum(1 - d, 0);
    return where(d < 1, (d * (kA + 2) - (kA + 3)) * d * d + 1, where(d < 2, (((d - 5) * d + 8) * d - 4) * kA, 0));
  }

  Tensor totals(const Tensor& like) const {
    const auto [outputs, inputs] = windows(like);
    const Tensor sums = where(reads(outputs, inputs), weight(outputs, inputs), 0).sum({1});
    return where(equals(sums, 0), 1, sums);
  }

  /// The weighted sum of `x` at the taps of each row of `places`, which is one of the other two.
  Tensor blend(const Tensor& x, const Tensor& places, const Tensor& outputs, const Tensor& inputs) const {
    const Tensor is_read = reads(outputs, inputs);
    const Lookup lookup = slab_lookup(x, axis_, where(is_read, places, 0).to(DType::I32));
    const Tensor terms = lookup.read(x) * weight(outputs, inputs).along(lookup.shape, axis_);
    return where(is_read.along(lookup.shape, axis_), terms, 0).sum({axis_ + 1});
  }

  bool cubic_;
  int axis_;
  int64_t input_;
  int64_t output_;
  double step_;  // between neighbouring outputs, in inputs
  double stretch_;
  double radius_;
};

}  // namespace

void add_antialiasing(Table& table) {
  for (const bool cubic : {false, true}) {
    const std::string name = cubic ? "_upsample_bicubic2d_aa" : "_upsample_bilinear2d_aa";
    table.add(name, [=](const Call& c) {
      if (!is_float(c.dtype())) fail<Unsupported>("PyTorch interpolates integers in fixed point");
      const auto filter = [&](int axis) { return LowPass(c, cubic, axis, c["self"].shape(), c.shape()); };
      return filter(2).forward(filter(3).forward(c.wide("self")));
    });
    table.add(name + "_backward", [=](const Call& c) {
      const auto filter = [&](int axis) { return LowPass(c, cubic, axis, c.shape(), c["grad_output"].shape()); };
      return filter(3).backward(filter(2).backward(c.wide("grad_output")));
    });
  }
}

}  // namespace warpsmith::aten

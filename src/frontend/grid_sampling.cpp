#include "frontend/lookup.h"
#include "frontend/table.h"

namespace warpsmith::aten {
namespace {

/// In ATen's order.
enum class Interpolation : uint8_t { Linear, Nearest, Cubic };
enum class GridPadding : uint8_t { Zeros, Border, Reflection };

/// A function of a sample's coordinate, with its derivative.
struct Sloped {
  Tensor value;
  Tensor slope;
};

/// The elements along one axis that each sample blends, over [batch, samples..., taps].
struct AxisTaps {
  Tensor place;  // held to the axis
  Tensor inside;
  Sloped weight;
};

/// Keys' cubic convolution, for the four taps round a sample that lies `fraction` past the second.
Sloped cubic_weights(const Tensor& tap, const Tensor& fraction) {
  constexpr double kA = -0.75;
  const Tensor sign = where(tap < 2, tap.constant(1), -1);
  const Tensor d = (fraction - (tap - 1)) * sign;
  const Tensor is_inner = (tap > 0) & (tap < 3);
  return {where(is_inner, (d * (kA + 2) - (kA + 3)) * d * d + 1, ((d * kA - 5 * kA) * d + 8 * kA) * d - 4 * kA),
          where(is_inner, (d * (3 * (kA + 2)) - 2 * (kA + 3)) * d, (d * (3 * kA) - 10 * kA) * d + 8 * kA) * sign};
}

/// `grid_sample` as one lookup over [batch, channels, samples..., taps...], which its gradients share. Coordinates that
/// are not finite are treated as by PyTorch's CUDA kernels.
class GridSampler {
 public:
  /// cuDNN's form has no settings: it is linear, pads with zeros and aligns the corners.
  explicit GridSampler(const Call& c)
      : input_(c[c.has("input") ? "input" : "self"].wide()),
        grid_(c["grid"].to(input_.dtype())),
        interpolation_(static_cast<Interpolation>(c.has("input") ? c.integer("interpolation_mode") : 0)),
        padding_(static_cast<GridPadding>(c.has("input") ? c.integer("padding_mode") : 0)),
        align_corners_(!c.has("input") || c.flag("align_corners")),
        is_backward_(c.has("grad_output")),
        spatial_(input_.rank() - 2),
        points_(part(grid_.shape(), 0, spatial_ + 1)),
        lookup_(joined({part(input_.shape(), 0, 2), part(points_, 1), Shape(spatial_, tap_count())})),
        inside_(constant(c.graph(), DType::Bool, 1)) {
    if (interpolation_ > Interpolation::Cubic || padding_ > GridPadding::Reflection ||
        (interpolation_ == Interpolation::Cubic && spatial_ != 2))
      fail<Unsupported>("PyTorch has no such mode");
    lookup_.index = part(lookup_.at, 0, 2);
    for (int d = 0; d < spatial_; ++d) {
      const AxisTaps taps = taps_along(d);
      lookup_.index.push_back(lookup_.through(spread(taps.place, d), input_.size(2 + d)));
      inside_ = d == 0 ? spread(taps.inside, d) : inside_ & spread(taps.inside, d);
      weights_.push_back({spread(taps.weight.value, d), spread(taps.weight.slope, d)});
    }
  }

  Tensor samples() const { return (where(inside_, lookup_.read(input_), 0) * weight()).sum(tap_axes()); }

  Tensor input_gradient(const Tensor& gradient) const {
    const Tensor shares = where(inside_, gradient.along(lookup_.shape, 0) * weight(), 0);
    return lookup_.write(Reducer::Sum, input_.constant(0).expand(input_.shape()), shares);
  }

  Tensor grid_gradient(const Tensor& gradient) const {
    Tensor result = grid_.constant(0);
    if (interpolation_ == Interpolation::Nearest) return result;
    const Tensor terms = where(inside_, lookup_.read(input_) * gradient.along(lookup_.shape, 0), 0);
    Axes summed = tap_axes();
    summed.insert(summed.begin(), 1);
    const Coordinates at = coordinates(grid_.shape());
    for (int d = 0; d < spatial_; ++d) {
      const Tensor along_axis = (terms * weight(d)).sum(summed);
      result = along_axis.view(grid_.shape(), part(at, 0, spatial_ + 1), within(at.back() - component(d), 1), result);
    }
    return result;
  }

 private:
  int64_t tap_count() const {
    return interpolation_ == Interpolation::Cubic ? 4 : interpolation_ == Interpolation::Linear ? 2 : 1;
  }
  Axes tap_axes() const { return axis_range(2 + spatial_, 2 + 2 * spatial_); }
  /// A grid lists the last axis first.
  int component(int d) const { return spatial_ - 1 - d; }

  Tensor spread(const Tensor& of_taps, int d) const {
    const Coordinates& at = lookup_.at;
    return of_taps.expand(joined({points_, {tap_count()}}))
        .view(lookup_.shape, joined({{at[0]}, part(at, 2, 2 + spatial_), {at[2 + spatial_ + d]}}));
  }

  /// Each tap's weight, or its derivative by the coordinate along the axis `by`.
  Tensor weight(int by = -1) const {
    const auto factor = [&](int d) { return d == by ? weights_[d].slope : weights_[d].value; };
    Tensor product = factor(0);
    for (int d = 1; d < spatial_; ++d) product = product * factor(d);
    return product;
  }

  AxisTaps taps_along(int d) const {
    const Index length = input_.size(2 + d);
    const Shape shape = joined({points_, {tap_count()}});
    const Coordinates at = coordinates(shape);
    const Tensor given = grid_.view(shape, joined({part(at, 0, spatial_ + 1), {component(d)}}));
    const Tensor half_span = given.number(align_corners_ ? length - 1 : length) * 0.5;
    Sloped position = {align_corners_ ? (given + 1) * half_span : (given + 1) * half_span - 0.5, half_span};
    // Cubic interpolation pads each tap, and the others pad the sample.
    if (interpolation_ != Interpolation::Cubic) position = padded(position, length);
    const Tensor tap = given.number(at.back());
    const Tensor whole = map(interpolation_ == Interpolation::Nearest ? Op::Round : Op::Floor, position.value);
    const Tensor fraction = position.value - whole;
    Tensor place = whole + tap;
    Sloped weight = {given.constant(1), given.constant(0)};
    if (interpolation_ == Interpolation::Linear) weight = {where(tap > 0, fraction, 1 - fraction), tap * 2 - 1};
    if (interpolation_ == Interpolation::Cubic) {
      weight = cubic_weights(tap, fraction);
      place = padded({place - 1, half_span}, length).value;
    }
    const Tensor inside = (place >= 0) & (place < given.number(length));
    return {where(inside, place, 0).to(DType::I32), inside, {weight.value, weight.slope * position.slope}};
  }

  Sloped padded(Sloped x, const Index& length) const {
    constexpr double kFar = 1 << 30;
    constexpr double kOutside = -100;
    if (padding_ == GridPadding::Reflection) x = reflected(x, length);
    if (padding_ != GridPadding::Zeros) {
      const Tensor last = x.value.number(length - 1);
      // NaN reads the first element, and sends no gradient back.
      const Tensor is_low = is_backward_ && interpolation_ != Interpolation::Cubic ? x.value <= 0 : !(x.value > 0);
      x = {where(is_low, 0, minimum(x.value, last)), where((x.value > 0) & (x.value < last), x.slope, 0)};
    }
    return {where(abs(x.value) < kFar, x.value, kOutside), x.slope};
  }

  Sloped reflected(const Sloped& x, const Index& length) const {
    const double edge = align_corners_ ? 0 : -0.5;
    const Tensor span = x.value.number(align_corners_ ? length - 1 : length);
    const Tensor phase = map(Op::Fmod, abs(x.value - edge), maximum(span * 2, 1));
    const Tensor is_mirrored = phase >= span;
    return {where(is_mirrored, span * 2 - phase, phase) + edge,
            where(differs(is_mirrored, x.value < edge), -x.slope, x.slope)};
  }

  Tensor input_;
  Tensor grid_;
  Interpolation interpolation_;
  GridPadding padding_;
  bool align_corners_;
  bool is_backward_;
  int spatial_;
  Shape points_;
  Lookup lookup_;
  Tensor inside_;
  std::vector<Sloped> weights_;
};

}  // namespace

void add_grid_sampling(Table& table) {
  table.add("grid_sampler_2d grid_sampler_3d cudnn_grid_sampler",
            [](const Call& c) { return GridSampler(c).samples(); });
  table.add("grid_sampler_2d_backward grid_sampler_3d_backward cudnn_grid_sampler_backward",
            [](const Call& c) -> Results {
              const Tensor gradient = c["grad_output"].wide();
              if (gradient.empty()) return {gradient.constant(0), gradient.constant(0)};
              const GridSampler sampler(c);
              return {sampler.input_gradient(gradient), sampler.grid_gradient(gradient)};
            });
}

}  // namespace warpsmith::aten

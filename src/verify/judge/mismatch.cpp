#include "verify/judge/mismatch.h"

#include <algorithm>
#include <cmath>

#include "ir/support/text.h"

namespace warpsmith {
namespace {

using sweeps::Differences;

std::string place_text(const TensorSpec& output, const Differences& found, Diagnosis& diagnosis) {
  std::vector<std::string> limits;
  const size_t rank = output.shape.size();
  for (size_t d = std::min<size_t>(rank, Differences::kAxes); d-- > 0;) {
    const size_t axis = rank - 1 - d;
    const int64_t size = output.shape[axis];
    const int64_t width = found.high[d] - found.low[d] + 1;
    // Scattered errors seldom reach both ends of an axis.
    if (found.wrong == 1 || width == size || (2 * width > size && found.wrong < width)) continue;
    if (found.high[d] == size - 1) {
      diagnosis.add(Symptom::Tail);
      limits.push_back(fmt::format("the last {} of {} along axis {}", width, size, axis));
    } else if (found.low[d] == 0) {
      diagnosis.add(Symptom::Head);
      limits.push_back(fmt::format("the first {} of {} along axis {}", width, size, axis));
    } else {
      limits.push_back(fmt::format("{} to {} along axis {}", found.low[d], found.high[d], axis));
    }
  }
  return limits.empty() ? "" : ", only in " + join(limits, " and ");
}

/// A diagnosis by how the elements are wrong, and its words.
std::pair<Diagnosis, const char*> manner_of(const TensorSpec& output, const Differences& found, double relative) {
  if (found.poisoned == found.wrong) return {{Failure::Hazard, {Symptom::Unwritten}}, ", never written"};
  if (found.zeros == found.wrong) return {{Failure::Values, {Symptom::Zeros}}, ", given as zero"};
  if (is_float(output.dtype) && found.not_finite == found.wrong)
    return {{Failure::Values, {Symptom::NotFinite}}, ", only where one side is NaN or infinite"};
  const double error = found.worst * relative;
  if (is_float(output.dtype) && !is_half(output.dtype) && error > 1e-5 && error < 1e-2)
    return {{Failure::Values, {Symptom::LowPrecision}},
            ", by about as much as half precision, TF32 or an approximation would cost"};
  return {{Failure::Values}, ""};
}

}  // namespace

std::pair<Diagnosis, std::string> describe_mismatch(const TensorSpec& output, const Differences& found,
                                                    double relative) {
  Extents position(output.shape.size());
  int64_t rest = found.worst_at;
  for (size_t d = position.size(); d-- > 0;) {
    position[d] = rest % output.shape[d];
    rest /= output.shape[d];
  }
  const std::string excess =
      std::isfinite(found.worst) ? fmt::format(" ({:.3g} times the tolerance)", found.worst) : "";
  auto [diagnosis, manner] = manner_of(output, found, relative);
  const std::string place = place_text(output, found, diagnosis);
  return {diagnosis, fmt::format("{} of the {} elements of {} {} wrong{}{}; {}[{}] is {:.9g} and should be {:.9g}{}",
                                 found.wrong, output.numel(), output.name, found.wrong == 1 ? "is" : "are", place,
                                 manner, output.name, join(position), found.worst_got, found.worst_exact, excess)};
}

}  // namespace warpsmith

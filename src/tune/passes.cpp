#include "tune/passes.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "runtime/device/random_fill.h"

namespace warpsmith {
namespace {

struct InputKind {
  std::string_view name;
  double deviation;
  double mean;
};

constexpr std::array<InputKind, 3> kInputKinds = {{{"signed", 1, 0}, {"large", 32, 0}, {"offset", 1, 8}}};
constexpr double kTimesEagerError = 5;
constexpr double kShareOfGradient = 0.02;
/// A near tie may go the other way by chance, but graphs that disagree do so on every draw.
constexpr int kDrawsToReject = 5;

/// `usual` has the sizes on signed inputs. A gradient that saturation makes 0 is left with the rounding errors of terms
/// of that size.
std::optional<std::string> first_fault(const std::vector<GradientErrors>& found, const std::vector<double>& usual) {
  for (size_t n = 0; n < found.size(); ++n) {
    const auto [own_size, ours, eager] = found[n];
    const double size = std::max(own_size, n < usual.size() ? usual[n] : 0);
    // If eager mode's terms cancel exactly and float64's don't, its error is the whole size.
    const bool eager_is_noise = eager > size || (eager == size && eager > 0 && std::isfinite(ours));
    if (eager_is_noise || ours <= kTimesEagerError * eager + kShareOfGradient * size) continue;
    if (!std::isfinite(ours)) return fmt::format("gradient {} is not finite where eager mode's is", n);
    return fmt::format("gradient {} is off by {:.0f}%, and eager mode's by {:.1f}%", n, 100 * ours / size,
                       100 * eager / size);
  }
  return std::nullopt;
}

}  // namespace

bool can_judge_passes(int64_t elements) { return elements <= int64_t{1} << 27; }

std::optional<std::string> judge_passes(const RunPasses& run, bool draws_inputs) {
  std::vector<double> usual;
  for (const InputKind& kind : kInputKinds) {
    const std::string_view name = draws_inputs ? kind.name : "the call's own";
    for (int draw = 1;; ++draw) {
      const std::vector<GradientErrors> found = run(kind.deviation, kind.mean, fresh_seed());
      for (size_t n = usual.size(); &kind == kInputKinds.data() && n < found.size(); ++n)
        usual.push_back(found[n].size);
      const std::optional<std::string> fault = first_fault(found, usual);
      if (!fault) break;
      if (draw == kDrawsToReject) return fmt::format("with {} inputs, {}", name, *fault);
    }
    if (!draws_inputs) break;
  }
  return std::nullopt;
}

}  // namespace warpsmith

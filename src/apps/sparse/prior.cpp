#include "apps/sparse/prior.h"

#include <algorithm>
#include <cmath>

namespace warpsmith::sparse {
namespace {

// `benchmark_sparse_prior` prints these, fitted on an H100. With no weights, each part of the GPU runs at its nominal
// rate.
constexpr Weights kScalarWeights = {-0.062, 0.005,  0.378,  -0.295, -0.061, -0.379, -0.500, -0.473,
                                    0.028,  0.111,  -0.146, 0.072,  0.006,  0.000,  0.084,  -0.038,
                                    0.000,  -0.021, -0.064, 0.000,  -0.006, -0.016};
constexpr Weights kWideWeights = {0.070, -0.019, -0.418, 0.273, 0.123, -0.444, -0.498, -0.409, -0.037, 0.000, -0.132,
                                  0.002, -0.027, 0.060,  0.000, 0.010, 0.002,  0.093,  0.008,  -0.008, 0.075, 0.088};

constexpr double kLaunchMicroseconds = 1.2;
/// How much it matters that a whole record is too fast or too slow, beside the order within it.
constexpr double kLevelShare = 0.1;
constexpr double kRidge = 2e-3;
constexpr int kSteps = 600;

/// The logarithm of the time, and in `slope` its derivative by each weight. The loads overlap, but never perfectly.
double log_time(const Demands& demands, const Weights& weights, Weights& slope) {
  double squares = 1e-12;
  for (size_t n = 0; n < Demands::kLoads; ++n)
    squares += slope[n] = std::pow(demands.loads[n] * std::exp(weights[n]), 2);
  double traits = 0;
  for (size_t n = 0; n < Demands::kTraits; ++n) traits += demands.traits[n] * weights[Demands::kLoads + 1 + n];
  const double work = std::sqrt(squares) * std::exp(traits);
  const double launches = kLaunchMicroseconds * demands.launches * std::exp(weights[Demands::kLoads]);
  const double share = work / (work + launches);
  for (size_t n = 0; n < Demands::kLoads; ++n) slope[n] *= share / squares;
  slope[Demands::kLoads] = 1 - share;
  for (size_t n = 0; n < Demands::kTraits; ++n) slope[Demands::kLoads + 1 + n] = share * demands.traits[n];
  return std::log(work + launches);
}

/// Adds the derivative of a record's mean squared error.
void add_gradient(const Record& record, const Weights& weights, double factor, Weights& gradient) {
  const auto count = static_cast<double>(record.microseconds.size());
  std::vector<std::pair<double, Weights>> errors;
  double level = 0;
  for (const auto& [demands, microseconds] : record.microseconds) {
    auto& [error, slope] = errors.emplace_back();
    error = log_time(demands, weights, slope) - std::log(microseconds);
    level += error / count;
  }
  for (const auto& [error, slope] : errors) {
    for (size_t n = 0; n < weights.size(); ++n)
      gradient[n] += factor * (error - (1 - kLevelShare) * level) * slope[n] / count;
  }
}

}  // namespace

double predicted_microseconds(const Demands& demands, const Weights& weights) {
  Weights slope;
  return std::exp(log_time(demands, weights, slope));
}

double predicted_microseconds(const Demands& demands) {
  return predicted_microseconds(demands, demands.wide ? kWideWeights : kScalarWeights);
}

Weights fit_weights(std::span<const Record> records) {
  Weights weights = {};
  Weights velocity = {};
  for (int step = 0; step < kSteps; ++step) {
    Weights gradient = {};
    for (const Record& record : records)
      add_gradient(record, weights, 1 / static_cast<double>(records.size()), gradient);
    for (size_t n = 0; n < weights.size(); ++n) {
      velocity[n] = 0.9 * velocity[n] - 0.5 * (gradient[n] + kRidge * weights[n]);
      weights[n] += velocity[n];
    }
  }
  return weights;
}

double loss_of_first(const Record& record, const Weights& weights, size_t count) {
  auto trials = record.microseconds;
  std::ranges::stable_sort(trials, {}, [&](const auto& trial) { return predicted_microseconds(trial.first, weights); });
  const auto best = [&](size_t among) {
    return std::ranges::min(std::span(trials).first(among), {}, &std::pair<Demands, double>::second).second;
  };
  return best(std::min(count, trials.size())) / best(trials.size());
}

}  // namespace warpsmith::sparse

// How `benchmark_sparse_prior` fits the weights of the sparse prior to measurements.
#pragma once

#include <algorithm>
#include <cmath>
#include <span>

#include "apps/sparse/prior.h"

namespace warpsmith::sparse {

/// How much it matters that a whole record is too fast or too slow, beside the order within it.
constexpr double kLevelShare = 0.1;
constexpr double kRidge = 2e-3;
constexpr int kSteps = 600;

/// The measured choices of one job.
struct Record {
  std::string matrix;
  std::vector<std::pair<Demands, double>> microseconds;
};

inline double predicted_microseconds(const Demands& demands, const Weights& weights) {
  Weights slope;
  return std::exp(log_time(demands, weights, slope));
}

/// Adds the derivative of a record's mean squared error.
inline void add_gradient(const Record& record, const Weights& weights, double factor, Weights& gradient) {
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

/// The weights that best explain the records, and above all the order within each.
inline Weights fit_weights(std::span<const Record> records) {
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

/// The time of the best of the `count` choices that `weights` put first, over that of the record's best.
inline double loss_of_first(const Record& record, const Weights& weights, size_t count) {
  auto trials = record.microseconds;
  std::ranges::stable_sort(trials, {}, [&](const auto& trial) { return predicted_microseconds(trial.first, weights); });
  const auto best = [&](size_t among) {
    return std::ranges::min(std::span(trials).first(among), {}, &std::pair<Demands, double>::second).second;
  };
  return best(std::min(count, trials.size())) / best(trials.size());
}

}  // namespace warpsmith::sparse

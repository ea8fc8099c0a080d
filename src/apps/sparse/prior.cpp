#include "apps/sparse/prior.h"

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

}  // namespace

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

double predicted_microseconds(const Demands& demands) {
  Weights slope;
  return std::exp(log_time(demands, demands.wide ? kWideWeights : kScalarWeights, slope));
}

}  // namespace warpsmith::sparse

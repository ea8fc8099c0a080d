#include "agents/explore/attribution.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "ir/support/error.h"

namespace warpsmith::explore {
namespace {

constexpr int kMostSamples = 100;

/// The share of the orders of three parts in which one comes just after a given subset of the others, by its size.
constexpr std::array<double, 3> kOrderShares = {1.0 / 3, 1.0 / 6, 1.0 / 3};

bool probes(const Node& probe, int node) { return probe.is_probe() && probe.ask.parent == node; }

}  // namespace

void add_probes(Explorer& explorer, int node, int samples) {
  if (samples < 1 || samples > kMostSamples) fail("the samples must be from 1 to {}, not {}", kMostSamples, samples);
  const Tree& tree = explorer.tree();
  if (!tree.at(node).result) fail("node {} has not been judged, so it has no feedback", node);
  explorer.run().exclusively([&] {
    // Round by round, so that a model that drifts does so for every subset.
    for (int sample = 0; sample < samples; ++sample) {
      for (int subset = 0; subset < kSubsets; ++subset) {
        const auto same = [&](const Node& other) { return probes(other, node) && other.ask.feedback == subset; };
        if (std::ranges::count_if(tree.nodes, same) <= sample)
          explorer.add_ask({.parent = node, .action = "probe", .feedback = subset});
      }
    }
  });
}

Shares shapley(const std::array<std::vector<double>, kSubsets>& samples) {
  Shares shares;
  for (unsigned subset = 0; subset < kSubsets; ++subset) {
    const auto count = static_cast<double>(samples[subset].size());
    const double mean = shares.means[subset] = std::reduce(samples[subset].begin(), samples[subset].end()) / count;
    double variance = count > 1 ? 0 : NAN;  // of the mean
    for (const double sample : samples[subset]) variance += (sample - mean) * (sample - mean) / (count - 1) / count;
    for (unsigned part = 0; part < shares.values.size(); ++part) {
      const double weight = kOrderShares[std::popcount(subset & ~(1U << part))];
      shares.values[part] += ((subset >> part & 1) != 0 ? weight : -weight) * mean;
      shares.errors[part] += weight * weight * variance;
    }
  }
  for (double& error : shares.errors) error = std::sqrt(error);
  return shares;
}

Attribution attribute(const Tree& tree, int node) {
  Attribution attribution;
  std::array<std::vector<double>, kSubsets> accepted;
  std::array<std::vector<double>, kSubsets> gains;
  const int base = tree.at(node).works() ? node : tree.anchor(node);
  bool timed = tree.nodes[base].result && tree.nodes[base].result->microseconds;
  for (int n = 1; n < tree.size(); ++n) {
    const Node& probe = tree.nodes[n];
    if (!probes(probe, node)) continue;
    ++(probe.finished() ? attribution.answers : attribution.waiting);
    const bool is_new = probe.works() && probe.proposal->text != tree.nodes[node].proposal->text;
    timed = timed && (!is_new || probe.result->speedup);
    accepted[probe.ask.feedback & kAllFeedback].push_back(is_new ? 1 : 0);
    gains[probe.ask.feedback & kAllFeedback].push_back(is_new ? std::max(tree.reward(n) - tree.reward(base), 0.0) : 0);
  }
  if (attribution.waiting > 0 || std::ranges::any_of(accepted, &std::vector<double>::empty)) return attribution;
  attribution.accepted = shapley(accepted);
  if (timed) attribution.gain = shapley(gains);
  return attribution;
}

}  // namespace warpsmith::explore

#include "apps/generate/sampler.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "ir/support/error.h"

namespace warpsmith::decode {
namespace {

struct Choice {
  float logit;
  int token;
  double weight = 0;
};

bool likelier(const Choice& a, const Choice& b) {
  return a.logit > b.logit || (a.logit == b.logit && a.token < b.token);
}

/// Keeps the fewest of the likeliest whose weights reach `share` of the total, and gives their weight.
double keep_nucleus(std::vector<Choice>& choices, double total, double share) {
  // Those below this weigh less than the tail that is dropped, even all together, so they need no sorting.
  const double least = (1 - share) * total / static_cast<double>(choices.size());
  std::erase_if(choices, [&](const Choice& each) { return each.weight < least; });
  std::ranges::sort(choices, likelier);
  double kept = 0;
  size_t count = 0;
  while (count < choices.size() && kept < share * total) kept += choices[count++].weight;
  choices.resize(count);
  return kept;
}

}  // namespace

Sampler::Sampler(double temperature, int64_t top_k, double top_p, uint64_t seed)
    : temperature_(temperature), top_k_(top_k), top_p_(top_p), random_(seed) {
  if (!std::isfinite(temperature) || temperature < 0) fail("the temperature must be 0 or more, not {}", temperature);
  if (top_k < 0) fail("top-k must be 0, for every token, or more, not {}", top_k);
  if (std::isnan(top_p) || top_p <= 0 || top_p > 1) fail("top-p must be above 0 and at most 1, not {}", top_p);
  if (is_greedy() && (top_k != 0 || top_p != 1)) fail("top-k and top-p apply to sampling; give a temperature above 0");
}

int Sampler::draw(std::span<const float> logits) {
  std::vector<Choice> choices;
  choices.reserve(logits.size());
  for (int token = 0; token < std::ssize(logits); ++token) {
    if (std::isnan(logits[token]) || logits[token] == INFINITY) fail<Undecided>("a logit is {}", logits[token]);
    if (std::isfinite(logits[token])) choices.push_back({logits[token], token});
  }
  if (choices.empty()) fail<Undecided>("no logit is finite");
  const Choice best = *std::ranges::min_element(choices, likelier);
  if (is_greedy()) return best.token;
  if (top_k_ > 0 && top_k_ < std::ssize(choices)) {
    std::ranges::partial_sort(choices, choices.begin() + top_k_, likelier);
    choices.resize(top_k_);
  }
  double total = 0;
  for (Choice& each : choices) {
    each.weight = std::exp(static_cast<float>((each.logit - best.logit) / temperature_));
    total += each.weight;
  }
  if (top_p_ < 1) total = keep_nucleus(choices, total, top_p_);
  // The standard fixes the engine's numbers, but not what its distributions make of them.
  double left = static_cast<double>(random_() >> 11) * 0x1p-53 * total;
  for (const Choice& each : choices) {
    left -= each.weight;
    if (left < 0) return each.token;
  }
  return best.token;
}

}  // namespace warpsmith::decode

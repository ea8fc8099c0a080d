#include "bench/suite/metrics.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "ir/support/ranges.h"
#include "ir/support/text.h"
#include "runtime/device/cache.h"

namespace warpsmith {
namespace {

constexpr std::array kSpeedupThresholds = {0.5, 1.0, 1.5, 2.0};
constexpr std::array kSampleCounts = {1, 2, 5, 10, 20, 50, 100};

bool is_sample(const Record* record) { return !record->candidate.empty(); }

std::optional<Metrics::Against> compared_with(const std::string& baseline, const std::vector<Attempts>& problems) {
  const std::string asked_as = baseline == "fastest" ? "compile" : baseline;
  Metrics::Against against{baseline};
  std::vector<double> ratios;
  for (const Attempts& problem : problems) {
    const Record& best = problem.best();
    if (std::ranges::count(best.baselines, asked_as) == 0) continue;
    ++against.problems;
    const Record::Speedup* speedup = best.accepted() ? best.speedup_over(baseline) : nullptr;
    if (speedup == nullptr) continue;
    ratios.push_back(speedup->ratio);
    against.faster += speedup->standing == Standing::Faster;
    against.tied += speedup->standing == Standing::Tie;
    against.slower += speedup->standing == Standing::Slower;
  }
  if (against.problems == 0) return std::nullopt;
  for (const double p : kSpeedupThresholds) {
    const double count = std::ranges::count_if(ratios, [p](double ratio) { return ratio > p; });
    against.fast_p.emplace_back(p, count / against.problems);
  }
  const double logarithms = sum_over(ratios, [](double ratio) { return std::log(ratio); });
  const double gains = sum_over(ratios, [](double ratio) { return std::log(std::max(ratio, 1.0)); });
  if (!ratios.empty()) against.geometric_mean = std::exp(logarithms / ratios.size());
  against.geometric_mean_with_fallback = std::exp(gains / against.problems);
  return against;
}

std::vector<std::pair<int, double>> pass_rates(const std::vector<Attempts>& problems) {
  std::vector<std::pair<int, int>> counts;
  int most = 0;
  for (const Attempts& problem : problems) {
    counts.emplace_back(std::ranges::count_if(problem.records, is_sample),
                        std::ranges::count_if(problem.records, &Record::accepted));
    most = std::max(most, counts.back().first);
  }
  std::vector<int> ks;
  for (const int k : kSampleCounts) {
    if (k < most) ks.push_back(k);
  }
  if (!problems.empty()) ks.push_back(std::max(most, 1));
  return transformed(ks, [&](int k) {
    const double total = sum_over(counts, [&](const auto& count) { return pass_at(k, count.first, count.second); });
    return std::pair(k, total / problems.size());
  });
}

/// A time that beats the estimate earns no more than one that meets it.
std::optional<double> weighted_roofline_share(const std::vector<Attempts>& problems) {
  double reached = 0;
  double weights = 0;
  bool timed = false;
  for (const Attempts& problem : problems) {
    const Record& best = problem.best();
    weights += best.weight;
    if (!best.accepted() || !best.microseconds) continue;
    timed = true;
    reached += best.weight * std::min(best.roofline_share, 1.0);
  }
  return timed && weights > 0 ? std::optional(reached / weights) : std::nullopt;
}

Metrics metrics_of(const std::vector<Attempts>& problems) {
  Metrics metrics{.problems = static_cast<int>(problems.size()), .pass_at_k = pass_rates(problems)};
  double own = 0;
  int own_known = 0;
  // One solution may serve many workloads, and was written once.
  std::map<std::pair<std::string_view, std::string_view>, int64_t> tokens;
  for (const Attempts& problem : problems) {
    const Record& best = problem.best();
    metrics.correct += best.accepted();
    metrics.quickly_checked += best.accepted() && best.verdict && best.verdict->level == "quick";
    metrics.loosely_correct += std::ranges::any_of(problem.records, [](const Record* r) { return r->loose == true; });
    metrics.loosely_untested += best.accepted() && !best.loose;
    for (const Record* record : problem.records) {
      metrics.samples += is_sample(record);
      ++metrics.outcomes[std::string(name_of(record->outcome))];
      metrics.only_loosely_correct += record->loose == true && record->outcome == Record::Outcome::Rejected;
      if (record->tokens) tokens[{record->source, record->candidate}] = *record->tokens;
      if (const auto share = record->own_share()) {
        own += *share;
        ++own_known;
      }
    }
  }
  for (const char* baseline : {"eager", "compile", "fastest"}) {
    if (auto against = compared_with(baseline, problems)) metrics.against.push_back(std::move(*against));
  }
  metrics.roofline_share = weighted_roofline_share(problems);
  if (own_known > 0) metrics.own_share = own / own_known;
  for (const auto& [candidate, count] : tokens) metrics.tokens = metrics.tokens.value_or(0) + count;
  if (metrics.tokens && metrics.correct > 0)
    metrics.tokens_per_success = static_cast<double>(*metrics.tokens) / metrics.correct;
  return metrics;
}

std::string percent(double share) { return fmt::format("{:.1f}%", 100 * share); }

std::string count_of(int count, int total) {
  return fmt::format("{} of {} ({})", count, total, percent(total > 0 ? 1.0 * count / total : 0));
}

std::string standing_text(const Metrics::Against& against) {
  return fmt::format("faster on {}, tied on {}, slower on {}, no time for {}",
                     count_of(against.faster, against.problems), against.tied, against.slower,
                     against.problems - against.timed());
}

std::string brief(const Metrics& metrics) {
  std::string text = count_of(metrics.correct, metrics.problems) + " correct";
  for (const Metrics::Against& against : metrics.against) {
    if (!against.geometric_mean || against.baseline == "compile") continue;
    text += fmt::format("; over {}, {} of {} faster and {:.2f}x", against.baseline, against.faster, against.problems,
                        *against.geometric_mean);
  }
  return text;
}

}  // namespace

const Record& Attempts::best() const {
  return **std::ranges::min_element(records, {}, [](const Record* record) {
    return std::pair(record->outcome, record->microseconds.value_or(INFINITY));
  });
}

bool Attempts::degenerate() const { return std::ranges::any_of(records, &Record::degenerate); }

std::vector<Attempts> by_problem(const std::vector<Record>& records) {
  std::vector<Attempts> problems;
  std::map<std::string_view, size_t> places;
  for (const Record& record : records) {
    const auto [place, is_new] = places.try_emplace(record.problem, problems.size());
    if (is_new) problems.emplace_back();
    problems[place->second].records.push_back(&record);
  }
  return problems;
}

std::vector<Record> winners(std::vector<Record> records, const std::vector<std::string>& forms) {
  std::erase_if(records, [&](const Record& record) { return std::ranges::count(forms, record.form) == 0; });
  std::vector<Record> found;
  for (const Attempts& problem : by_problem(records)) {
    const Record& best = problem.best();
    const Record::Speedup* speedup = best.speedup_over("eager");
    if (best.accepted() && (best.device == "sim" || (speedup != nullptr && speedup->standing == Standing::Faster)))
      found.push_back(best);
  }
  return found;
}

Summary summarize(const std::vector<Record>& records) {
  const std::vector<Attempts> problems = by_problem(records);
  Summary summary{metrics_of(problems)};
  std::vector<Attempts> sound;
  std::map<std::string, std::vector<Attempts>> groups;
  for (const Attempts& problem : problems) {
    groups[problem.best().group].push_back(problem);
    problem.degenerate() ? summary.degenerate.push_back(problem.best().problem) : sound.push_back(problem);
  }
  if (!summary.degenerate.empty()) summary.without_degenerate = metrics_of(sound);
  for (const auto& [name, members] : groups) {
    if (groups.size() > 1) summary.groups[name] = metrics_of(members);
  }
  for (const Record& record : records) {
    if (!record.device.empty()) ++summary.devices[record.device];
  }
  return summary;
}

std::vector<std::pair<std::string, std::string>> rows_of(const Summary& summary) {
  const Metrics& all = summary.all;
  const auto counted = [](const auto& entry) { return fmt::format("{} {}", entry.second, entry.first); };
  const auto on_device = [](const auto& entry) { return fmt::format("{} on {}", entry.second, entry.first); };
  const auto pass = [](const auto& entry) { return fmt::format("pass@{} {}", entry.first, percent(entry.second)); };
  const auto fast = [](const auto& entry) { return fmt::format("fast_{:g} {}", entry.first, percent(entry.second)); };
  std::vector<std::pair<std::string, std::string>> rows = {
      {"results", join(all.outcomes, ", ", counted)},
      {"ran", summary.devices.empty() ? "nothing" : join(summary.devices, ", ", on_device)},
      {"correct, strict", count_of(all.correct, all.problems) + " problems"},
      {"correct, loose", fmt::format("{} pass KernelBench's test; the judge rejects {} of the samples that do",
                                     count_of(all.loosely_correct, all.problems), all.only_loosely_correct)},
      {"pass@k", join(all.pass_at_k, ", ", pass)}};
  if (all.quickly_checked > 0) rows[2].second += fmt::format(", {} only at the quick level", all.quickly_checked);
  if (all.loosely_untested > 0) rows[3].second += fmt::format("; it could not run on {}", all.loosely_untested);
  if (all.against.empty()) rows.emplace_back("speed", "nothing was timed; times come only from a GPU");
  for (const Metrics::Against& against : all.against) {
    rows.emplace_back(against.baseline == "fastest" ? "over the faster" : "over " + against.baseline,
                      standing_text(against));
    rows.emplace_back("", join(against.fast_p, ", ", fast));
    if (!against.geometric_mean) continue;
    rows.emplace_back("", fmt::format("geometric mean {:.3f}x of the {} timed; {:.3f}x of all, with losses as 1x",
                                      *against.geometric_mean, against.timed(), against.geometric_mean_with_fallback));
  }
  if (all.roofline_share)
    rows.emplace_back("roofline", percent(*all.roofline_share) + " of it, weighted by importance");
  if (all.own_share) rows.emplace_back("own work", percent(*all.own_share));
  if (all.tokens) {
    const std::string each = all.tokens_per_success ? fmt::format("{:.0f} a success", *all.tokens_per_success) : "";
    rows.emplace_back("tokens", fmt::format("{}, {}", *all.tokens, each.empty() ? "and no success" : each));
  }
  if (summary.without_degenerate) {
    rows.emplace_back("degenerate", join(summary.degenerate));
    rows.emplace_back("without those", brief(*summary.without_degenerate));
  }
  for (const auto& [name, metrics] : summary.groups) rows.emplace_back(name.empty() ? "." : name, brief(metrics));
  return rows;
}

double pass_at(int k, int samples, int correct) {
  if (correct == 0) return 0;
  if (samples - correct < k) return 1;
  double none = 1;
  for (int drawn = 0; drawn < k; ++drawn) none *= static_cast<double>(samples - correct - drawn) / (samples - drawn);
  return 1 - none;
}

std::vector<std::string> seeded_order(const std::vector<std::string>& names, uint64_t seed) {
  std::map<std::string, std::string> by_digest;
  for (const std::string& name : names) by_digest[digest(fmt::format("{} {}", seed, name))] = name;
  return transformed(by_digest, [](const auto& entry) { return entry.second; });
}

}  // namespace warpsmith

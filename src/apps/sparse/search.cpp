#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <random>
#include <set>

#include "apps/sparse/choice.h"

namespace warpsmith::sparse {
namespace {

constexpr double kWorstPredictedRatio = 2;
/// Each family that has the same storage as one that is taken counts as this much slower.
constexpr double kSameStorageCost = 1.12;

auto storage_of(const Choice& choice) {
  const Format& format = choice.format;
  return std::tuple(format.kind, format.block_rows, format.block_columns, format.window, format.clustered,
                    format.renumbered);
}

auto family_of(const Choice& choice) {
  const Mapping& mapping = choice.mapping;
  return std::tuple(storage_of(choice), mapping.channel_lanes, mapping.tiles, mapping.vector, mapping.lanes,
                    mapping.features_slowest);
}

std::array<int64_t, 6> details_of(const Choice& choice) {
  const auto& [format, mapping] = choice;
  return {mapping.unroll * format.run, mapping.streams ? 1 : 0, mapping.warps, format.run,
          format.uniform ? 1 : 0,      format.patience};
}

std::vector<Choice> first_heat(const Ranked& ranked, size_t count, int explored) {
  Ranked leaders;
  std::vector<Choice> others;
  std::set<decltype(family_of({}))> families;
  std::map<decltype(storage_of({})), int> storages;
  for (const auto& [choice, microseconds] : ranked) {
    if (microseconds > kWorstPredictedRatio * ranked[0].second) break;
    if (families.insert(family_of(choice)).second) {
      leaders.emplace_back(choice, microseconds * std::pow(kSameStorageCost, storages[storage_of(choice)]++));
    } else {
      others.push_back(choice);
    }
  }
  std::ranges::stable_sort(leaders, {}, &Ranked::value_type::second);
  std::vector<Choice> heat;
  for (const auto& [choice, microseconds] : leaders) (heat.size() < count ? heat : others).push_back(choice);
  std::ranges::sample(others, std::back_inserter(heat), explored, std::mt19937(ranked.size()));
  return heat;
}

std::vector<Choice> second_heat(const Ranked& ranked, const Choice& winner, size_t count) {
  const auto own = details_of(winner);
  std::map<std::pair<size_t, bool>, Choice> changes;  // by the detail, and whether it is larger
  for (const auto& [choice, microseconds] : ranked) {
    if (family_of(choice) != family_of(winner)) continue;
    const auto details = details_of(choice);
    const auto [changed, original] = std::ranges::mismatch(details, own);
    if (changed != details.end() && std::equal(changed + 1, details.end(), original + 1))
      changes.try_emplace({changed - details.begin(), *changed > *original}, choice);
  }
  std::vector<Choice> heat = {winner};
  for (const auto& [change, choice] : changes) {
    if (heat.size() <= count) heat.push_back(choice);
  }
  return heat;
}

std::optional<Choice> winner_of(const std::vector<Choice>& heat, const TimeChoices& time) {
  const std::vector<double> times = time(heat);
  const auto best = std::ranges::min_element(times);
  return std::isfinite(*best) ? std::optional(heat[best - times.begin()]) : std::nullopt;
}

}  // namespace

std::optional<Choice> fastest_choice(const Ranked& ranked, int plans, int explored, const TimeChoices& time) {
  const int later = plans * 2 / 5;
  const std::optional<Choice> winner = winner_of(first_heat(ranked, plans - later, explored), time);
  if (!winner) return std::nullopt;
  const std::vector<Choice> heat = second_heat(ranked, *winner, later);
  return heat.size() == 1 ? winner : winner_of(heat, time);
}

}  // namespace warpsmith::sparse

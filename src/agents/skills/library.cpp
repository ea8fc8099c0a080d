#include "agents/skills/library.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <set>
#include <utility>

#include "ir/support/error.h"
#include "ir/support/text.h"
#include "runtime/device/cache.h"
#include "runtime/store/store.h"
#include "warpsmith/embedded.h"

namespace warpsmith::skills {
namespace {

constexpr size_t kDirectionsFirst = 2;
constexpr size_t kMostQueryWords = 200;
/// What a skill with no word in common still scores, beside 1 for the best match.
constexpr double kUnmatched = 0.25;

/// Only letters and digits reach FTS5, so no text can be its syntax.
std::string any_word_of(std::string_view text) {
  std::set<std::string> words;
  std::string word;
  for (const char c : std::string(text) + ' ') {
    if (std::isalnum(static_cast<unsigned char>(c)) != 0) {
      word += c;
      continue;
    }
    if (word.size() > 2 && words.size() < kMostQueryWords) words.insert('"' + word + '"');
    word.clear();
  }
  return join(words, " OR ");
}

/// A skill is trusted where its trait is no further on than when it gained. Once admitted, one that has gained only
/// with GEMMs, or only without, keeps to that.
void add_seen_conditions(Skill& skill, const std::vector<const Trial*>& gains) {
  const std::string trait = skill.step.substr(0, skill.step.find(' '));
  for (const std::string& fact : {std::string("products"), trait}) {
    const auto lacks = [&](const Trial* trial) { return !trial->facts.contains(fact); };
    if (std::ranges::any_of(gains, lacks) || std::ranges::count(skill.preconditions, fact, &Precondition::fact) > 0)
      continue;
    const auto value = [&](const Trial* trial) { return trial->facts.at(fact); };
    const double low = value(std::ranges::min(gains, {}, value));
    const double high = value(std::ranges::max(gains, {}, value));
    if (fact == trait) {
      skill.preconditions.push_back(skill.step.ends_with(" up") ? Precondition{fact, 0, high}
                                                                : Precondition{fact, low});
    } else if (low == high && skill.admitted()) {
      skill.preconditions.push_back({fact, low, high});
    }
  }
}

/// From the trials that met its preconditions: the timed ones, if there are any.
void add_effect(Skill& skill, std::vector<const Trial*> trials) {
  std::erase_if(trials, [&](const Trial* trial) { return trial->gain <= 0 || !skill.applies(trial->facts); });
  const auto estimated = [](const Trial* trial) { return trial->card == kCostModel; };
  if (!std::ranges::all_of(trials, estimated)) std::erase_if(trials, estimated);
  std::set<std::string> cards;
  skill.trials = static_cast<int>(trials.size());
  for (const Trial* trial : trials) {
    cards.insert(trial->card);
    skill.effect *= std::pow(trial->gain, 1.0 / skill.trials);
  }
  skill.cards = {cards.begin(), cards.end()};
}

/// False if it has never gained, or has lost more than it gained.
bool weigh(Skill& skill, const std::vector<Trial>& all) {
  std::vector<const Trial*> trials;
  std::vector<const Trial*> gains;
  std::set<std::string> problems;
  std::set<std::string> failures;
  for (const Trial& trial : all) {
    if (trial.skill != skill.name) continue;
    trials.push_back(&trial);
    if (trial.gain <= 0) failures.insert(trial.failure);
    if (trial.gain < kLeastGain) continue;
    gains.push_back(&trial);
    problems.insert(trial.problem);
  }
  if (gains.empty()) return false;
  skill.problems = static_cast<int>(problems.size());
  const Trial& best = *std::ranges::max(gains, {}, &Trial::gain);
  if (skill.intent.empty()) skill.intent = best.intent;
  if (skill.edit.empty()) skill.edit = best.edit;
  if (!failures.empty())
    skill.risks += fmt::format("{}Attempts have failed at: {}.", skill.risks.empty() ? "" : " ", join(failures));
  add_seen_conditions(skill, gains);
  add_effect(skill, trials);
  return skill.effect > 1;
}

}  // namespace

bool Skill::applies(const Facts& facts) const {
  return std::ranges::all_of(preconditions, [&](const Precondition& condition) {
    const auto known = facts.find(condition.fact);
    return known == facts.end() || (known->second >= condition.low && known->second <= condition.high);
  });
}

std::string tactic_for(const Step& step) {
  const auto found = std::ranges::find(catalogue().tactics, step.name(), &Skill::step);
  return found == catalogue().tactics.end() ? "" : found->name;
}

Library::Library(std::vector<Trial> trials) : trials_(std::move(trials)), skills_(catalogue().tactics) {
  for (const Trial& trial : trials_) {
    if (std::ranges::count(skills_, trial.skill, &Skill::name) == 0) skills_.push_back({trial.skill});
  }
  std::vector<Skill> proven;
  for (Skill& skill : skills_) {
    if (weigh(skill, trials_)) proven.push_back(std::move(skill));
  }
  skills_ = std::move(proven);
  std::ranges::stable_sort(skills_, std::greater{}, &Skill::problems);
  index();
}

std::shared_ptr<Library> Library::open() {
  std::vector<Trial> trials = parse_trials(embedded::starting_trials());
  try {
    for (Trial& trial : parse_trials(join(Store(store_path(cache_directory())).skill_trials(), "\n")))
      trials.push_back(std::move(trial));
  } catch (const Error&) {  // whoever records the run says what is wrong with the store
  }
  return std::make_shared<Library>(std::move(trials));
}

void Library::index() {
  for (const char* table : {"directions", "tactics"})
    index_.script(fmt::format("CREATE VIRTUAL TABLE {} USING fts5(name, words, tokenize = porter)", table));
  for (const auto& [name, words] : catalogue().directions)
    index_.insert("INSERT INTO directions VALUES (?, ?)", {name, words});
  for (Skill& skill : skills_) {
    const std::string words = fmt::format("{} {} {}", skill.name, skill.intent, skill.edit);
    index_.insert("INSERT INTO tactics VALUES (?, ?)", {skill.name, words});
    if (!skill.direction.empty()) continue;
    const std::map<std::string, double> fits = relevance("directions", skill.name + " " + skill.intent);
    const auto best = std::ranges::max_element(fits, {}, [](const auto& fit) { return fit.second; });
    skill.direction = best == fits.end() ? "other" : best->first;
  }
}

/// BM25, as a share of the best.
std::map<std::string, double> Library::relevance(std::string_view table, std::string_view text) const {
  std::map<std::string, double> scores;
  const std::string words = any_word_of(text);
  if (words.empty()) return scores;
  double best = 0;
  index_.query(fmt::format("SELECT name, -rank FROM {0} WHERE {0} MATCH ? ORDER BY rank", table), {words},
               [&](const Database::Row& row) {
                 best = std::max({best, *row.real(1), 1e-12});
                 scores[row.text(0)] = *row.real(1) / best;
               });
  return scores;
}

/// How often such skills have gained, with one gain and one loss assumed. A trial that came after the same skill counts
/// in full, and any other a little.
double Library::payoff(const std::string& after, const std::function<bool(const Skill&)>& counts) const {
  double paid = 1;
  double tried = 2;
  for (const Trial& trial : trials_) {
    const auto skill = std::ranges::find(skills_, trial.skill, &Skill::name);
    if (skill == skills_.end() || !counts(*skill)) continue;
    const double weight = trial.after == after ? 1 : 0.2;
    tried += weight;
    paid += trial.gain >= kLeastGain ? weight : 0;
  }
  return paid / tried;
}

std::vector<Skill> Library::find(const Query& query) const {
  std::map<std::string, double> by_direction = relevance("directions", query.text);
  std::map<std::string, double> by_tactic = relevance("tactics", query.text);
  std::vector<Skill> found;
  std::ranges::copy_if(skills_, std::back_inserter(found), [&](const Skill& skill) {
    const auto gained_here = [&](const Trial& trial) {
      return trial.skill == skill.name && trial.problem == query.problem && trial.gain >= kLeastGain;
    };
    if (query.must_match && !by_tactic.contains(skill.name) && !by_direction.contains(skill.direction)) return false;
    const bool can_be_tried = std::ranges::none_of(trials_, gained_here);
    return skill.applies(query.facts) && (skill.admitted() || can_be_tried);
  });

  std::map<std::string, double> direction_scores;
  std::map<std::string, double> scores;
  for (const Skill& skill : found) {
    if (!direction_scores.contains(skill.direction)) {
      direction_scores[skill.direction] =
          (kUnmatched + by_direction[skill.direction]) *
          payoff(query.after, [&](const Skill& other) { return other.direction == skill.direction; });
    }
    scores[skill.name] = (kUnmatched + by_tactic[skill.name]) *
                         payoff(query.after, [&](const Skill& other) { return other.name == skill.name; });
  }
  const auto leads = [&](const Skill& skill) {
    const double own = direction_scores[skill.direction];
    return std::cmp_less(std::ranges::count_if(direction_scores, [&](const auto& other) { return other.second > own; }),
                         kDirectionsFirst);
  };
  std::ranges::stable_sort(found, std::greater{}, [&](const Skill& skill) {
    return std::tuple(skill.admitted(), leads(skill), scores[skill.name]);
  });

  const auto unproven = std::ranges::find(found, false, &Skill::admitted);
  const auto on_trial =
      std::ranges::max_element(unproven, found.end(), {}, [&](const Skill& skill) { return by_tactic[skill.name]; });
  const bool offers_trial = on_trial != found.end() && by_tactic[on_trial->name] > 0 && query.most > 1;
  std::vector<Skill> chosen(found.begin(), unproven);
  chosen.resize(std::min(chosen.size(), query.most - (offers_trial ? 1 : 0)));
  if (offers_trial) chosen.push_back(*on_trial);
  return chosen;
}

std::string to_text(const Skill& skill) {
  const auto condition = [](const Precondition& c) {
    if (c.low == c.high) return fmt::format("{} = {:g}", c.fact, c.low);
    if (c.high == Precondition().high) return fmt::format("{} >= {:g}", c.fact, c.low);
    return c.low == 0 ? fmt::format("{} <= {:g}", c.fact, c.high)
                      : fmt::format("{:g} <= {} <= {:g}", c.low, c.fact, c.high);
  };
  std::string text =
      fmt::format("{} ({}{}): {}\n", skill.name, skill.direction, skill.admitted() ? "" : "; on trial", skill.intent);
  if (!skill.preconditions.empty()) text += fmt::format("  when: {}\n", join(skill.preconditions, ", ", condition));
  text += fmt::format("  edit: {}\n", skill.edit);
  text +=
      fmt::format("  effect: {:.2f}x over {} trial{} on {}, with a gain on {} problem{}", skill.effect, skill.trials,
                  skill.trials == 1 ? "" : "s", join(skill.cards), skill.problems, skill.problems == 1 ? "" : "s");
  return skill.risks.empty() ? text : fmt::format("{}\n  risks: {}", text, skill.risks);
}

}  // namespace warpsmith::skills

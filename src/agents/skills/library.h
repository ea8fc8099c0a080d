// Skills: optimisations that have paid, with the conditions under which they did. See docs/agents/skills.md.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "agents/skills/traits.h"
#include "runtime/store/database.h"

namespace warpsmith::skills {

/// A gain below this may be noise.
constexpr double kLeastGain = 1.03;

/// The card of a trial that was not timed. Such trials count for a skill's effect only until it has a timed one.
inline const std::string kCostModel = "the cost model (an estimate)";

/// One measured use of a skill.
struct Trial {
  std::string skill;
  std::string after;    // the skill that made the code that this one changed; may be empty
  std::string problem;  // the same text for the same problem
  std::string card;
  Facts facts;      // of the code before the change
  double gain = 0;  // how many times as fast it made the code; 0 if it broke it
  std::string failure;
  // What its proposer said and did, for a skill that the library does not know yet.
  std::string intent;
  std::string edit;
};

struct Precondition {
  std::string fact;
  double low = 0;
  double high = 1e18;
};

struct Skill {
  std::string name;
  std::string direction;
  std::string intent;
  std::string edit;
  std::string risks;
  std::string step;  // the change of traits by which the built-in proposer applies it; may be empty
  std::vector<Precondition> preconditions;
  // The rest follows from its trials.
  int trials = 0;     // that count for its effect
  int problems = 0;   // on which it gained
  double effect = 1;  // the geometric mean of their gains
  std::vector<std::string> cards;

  bool admitted() const { return problems >= 2; }
  /// A fact that is not known is no obstacle.
  bool applies(const Facts& facts) const;
};

struct Query {
  std::string text;  // any words: the problem, the findings
  Facts facts;
  std::string after;    // the skill that was applied last
  std::string problem;  // a skill that has gained on only one problem is offered for a trial on any other
  size_t most = 4;
  bool must_match = false;  // whether a skill needs a word in common with `text`
};

/// The written tactics and directions.
struct Catalogue {
  std::map<std::string, std::string> directions;  // words for each
  std::vector<Skill> tactics;
};

/// For one thread at a time.
class Library {
 public:
  explicit Library(std::vector<Trial> trials);
  /// With the trials that ship with warpsmith, and those in the store if it can be read.
  static std::shared_ptr<Library> open();

  /// Those that have gained, and more than they have lost, the best proven first.
  const std::vector<Skill>& skills() const { return skills_; }
  /// The best first: admitted skills by direction and then by tactic, and at most one that is on trial.
  std::vector<Skill> find(const Query& query) const;

 private:
  std::map<std::string, double> relevance(std::string_view table, std::string_view text) const;
  double payoff(const std::string& after, const std::function<bool(const Skill&)>& counts) const;
  void index();

  std::vector<Trial> trials_;
  std::vector<Skill> skills_;
  mutable Database index_{":memory:"};
};

const Catalogue& catalogue();
/// The tactic that makes this step; empty if there is none.
std::string tactic_for(const Step& step);

std::string to_text(const Skill& skill);
std::string to_json_text(const std::vector<Skill>& skills);
std::string to_json_text(const Trial& trial);
/// One on each line.
std::vector<Trial> parse_trials(std::string_view lines);

}  // namespace warpsmith::skills

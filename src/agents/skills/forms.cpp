#include "agents/skills/library.h"
#include "ir/support/json.h"
#include "ir/support/text.h"
#include "warpsmith/embedded.h"

namespace warpsmith::skills {

constexpr int kTrialVersion = 1;

WARPSMITH_JSON_FIELDS(Trial, skill, after, problem, card, facts, gain, failure, intent, edit)
WARPSMITH_JSON_FIELDS(Precondition, fact, low, high)
WARPSMITH_JSON_FIELDS(Skill, name, direction, intent, edit, risks, step, preconditions, trials, problems, effect, cards)

const Catalogue& catalogue() {
  static const Catalogue written = [] {
    const Json json = Json::parse(embedded::tactics());
    return Catalogue{json.at("directions"), json.at("tactics")};
  }();
  return written;
}

std::string to_json_text(const std::vector<Skill>& skills) {
  Json list = skills;
  for (size_t n = 0; n < skills.size(); ++n) list[n]["admitted"] = skills[n].admitted();
  return one_line(list);
}

std::string to_json_text(const Trial& trial) {
  Json json = trial;
  for (const char* text : {"after", "failure", "intent", "edit"}) {
    if (json[text].get<std::string>().empty()) json.erase(text);
  }
  json["version"] = kTrialVersion;
  return one_line(json);
}

std::vector<Trial> parse_trials(std::string_view lines) {
  std::vector<Trial> trials;
  for (const std::string_view line : lines_in(lines)) {
    if (line.empty()) continue;
    reading_json("this is no trial of a skill", [&] {
      const Json json = parse_json(line);
      if (json.at("version") <= kTrialVersion) trials.push_back(json);
    });
  }
  return trials;
}

}  // namespace warpsmith::skills

// A search whose times are written in its candidates, so that every decision of the loop can be tested with no GPU.
#pragma once

#include "agents/explore/loop.h"
#include "runtime/device/cache.h"
#include "verify/devices/testing.h"

namespace warpsmith::explore {

/// A CUDA candidate that takes `time` microseconds, or is rejected for what follows "fails: ".
inline std::string kernel(const std::string& behaviour) {
  static int serial = 0;
  return "```cuda\n// launch: k" + std::to_string(++serial) + "\n__global__ void k() {} // " + behaviour + "\n```";
}

inline std::string taking(double time) { return kernel("takes " + std::to_string(time)); }

class ScriptedEvaluator final : public Evaluator {
 public:
  std::string card() const override { return name; }

  Result evaluate(const Tree& tree, int node, bool final) override {
    judged.push_back(node);
    const std::string& text = tree.nodes[node].proposal->text;
    if (const size_t at = text.find(final ? "fails" : "fails: "); at != std::string::npos) {
      Diagnosis diagnosis = {.code = Failure::Values, .excerpt = text.substr(at)};
      if (text.find("the last") != std::string::npos) diagnosis.add(Symptom::Tail);
      return {name, "rejected", "values", text.substr(at), diagnosis};
    }
    if (name == kSimulator) return {.card = name, .outcome = "accepted"};
    const size_t at = text.find("takes ");
    const double time = at == std::string::npos ? 100 : std::stod(text.substr(at + 6));
    return {.card = name, .outcome = "accepted", .microseconds = time, .speedup = 100 / time, .faster = time < 98};
  }

  std::string name = "a card";
  std::vector<int> judged;
};

/// An open run on a file, with a root that takes 100 microseconds.
struct Session {
  Session(const std::string& path, const Settings& settings = {}, const std::string& problem = "problem")
      : run(path, {.name = problem, .key = problem, .source = "the problem's {{code}}"}, settings) {
    if (run.tree().nodes.empty()) run.set_root({}, 10, {"compiler", "cuda", "the root's code\n"});
  }

  /// Searches with a model that gives these replies in turn, and then more that take 100 microseconds.
  std::string search(std::vector<Completion> replies, Budget budget = {}) {
    if (!budget.evaluations)
      budget.evaluations =
          tree.spent().evaluations + std::ranges::count(replies, Completion::Status::Answered, &Completion::status);
    size_t calls = 0;
    const auto complete = [&](const Prompt& prompt, int64_t tokens, double /*seconds*/) {
      prompts.push_back(prompt);
      allowances.push_back(tokens);
      return calls < replies.size() ? replies[calls++] : Completion{.text = taking(100)};
    };
    const Model model = {.name = "model", .complete = complete, .first_wait_seconds = 1e-4};
    return loop.search(budget, &model);
  }

  void answer(const std::vector<std::string>& texts) {
    std::vector<Completion> replies;
    for (const std::string& text : texts) replies.push_back({.text = text, .tokens = 10});
    search(replies);
  }

  template <class Field>
  std::vector<Field> asked(Field Ask::*field) const {
    std::vector<Field> values;
    for (int n = 1; n < tree.size(); ++n) values.push_back(tree.nodes[n].ask.*field);
    return values;
  }

  Run run;
  const Tree& tree = run.tree();
  Explorer explorer{run, skills::Library::open()};
  ScriptedEvaluator evaluator;
  Loop loop{explorer, evaluator};
  std::vector<Prompt> prompts;
  std::vector<int64_t> allowances;
};

/// Each test has a store of its own.
class Searching : public testing::Test {
 protected:
  void SetUp() override { setenv("WARPSMITH_CACHE_DIR", folder.path.c_str(), 1); }
  void TearDown() override { setenv("WARPSMITH_CACHE_DIR", outer_cache.c_str(), 1); }

  const TemporaryFolder folder;
  const std::string outer_cache = cache_directory();
  const std::string path = folder.path + "/run.jsonl";
};

}  // namespace warpsmith::explore

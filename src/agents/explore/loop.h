// The search loop: judge what is pending, ask, tell, and again until a budget is spent.
#pragma once

#include <cmath>

#include "agents/explore/explorer.h"

namespace warpsmith::explore {

/// Totals over the life of a run.
struct Budget {
  double seconds = INFINITY;
  std::optional<int64_t> evaluations;
  std::optional<int64_t> tokens;
};

class Evaluator {
 public:
  virtual ~Evaluator() = default;

  /// The GPU's name, or kSimulator.
  virtual std::string card() const = 0;
  /// A candidate's own failure is a result. `final` asks for every check that there is.
  virtual Result evaluate(const Tree& tree, int node, bool final) = 0;
};

/// What one call of a model gave.
struct Completion {
  enum class Status : uint8_t {
    Answered,
    TooLong,   // the prompt and the reply's allowance don't fit its context
    Busy,      // a rate limit, or a server that is down
    TimedOut,  // and may have been paid for
  };

  Status status = Status::Answered;
  std::string text;        // the reply, or the error
  int64_t tokens = 0;      // of the prompt and the reply; 0 if unknown
  double retry_after = 0;  // the seconds that the server asks for
};

struct Model {
  std::string name;
  /// It throws for what no retry can fix, such as a wrong key.
  std::function<Completion(const Prompt& prompt, int64_t most_tokens, double seconds)> complete;
  int64_t reply_tokens = 16000;
  double seconds_per_call = 600;
  double first_wait_seconds = 1;
};

class Loop {
 public:
  using Progress = std::function<void(const std::string&)>;

  Loop(Explorer& explorer, Evaluator& evaluator, Progress progress = {});

  /// Judges what has been told and not judged, as far as `seconds` go. False if some is left.
  bool judge_pending(double seconds = INFINITY);
  /// With no model, the built-in proposer searches. Gives the reason why it stopped.
  std::string search(const Budget& budget, const Model* model);
  /// Has `model` answer the open probes, with a budget of their own. Gives the reason if it stopped early.
  std::string answer_probes(const Budget& budget, const Model& model);
  /// The node to use: the best that is judged here once more, in full, and is again faster than the root; or the root.
  int conclude();

 private:
  void judge(int node, bool final);
  /// Gives the reason if the search must stop.
  std::string consult(const Model& model, int node, const std::function<Budget()>& left);
  void report(const std::string& line) const;

  Explorer& explorer_;
  Evaluator& evaluator_;
  Progress progress_;
  int brevity_ = 0;
  int halvings_ = 0;  // of the reply's allowance
};

}  // namespace warpsmith::explore

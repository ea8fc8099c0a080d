// The state of a search: everything that its file holds. See docs/agents/search.md.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "agents/skills/traits.h"
#include "ir/support/target.h"
#include "runtime/device/diagnosis.h"

namespace warpsmith::explore {

/// How results name the simulator.
inline const std::string kSimulator = "sim";

struct Settings {
  std::string policy = "tree";     // or "greedy" or "random"
  std::string objective = "time";  // or "energy"
  bool skills = true;
  uint64_t seed = 0;
};

/// What a proposer is told of the problem. Asking and telling need nothing else, not even PyTorch.
struct Brief {
  std::string name;
  std::string key;      // a digest of its content
  std::string source;   // its file's text, if that is text
  std::string tensors;  // one on each line, by their names in launch lines
  std::string graph;    // in text form; empty if the reference is a Triton kernel
  skills::Facts facts;
  std::string ported;  // a kernel for another platform, which the judge has accepted there
};

/// The parts of the feedback, as bits.
enum Feedback : uint8_t { kVerdict = 1, kProfile = 2, kSkills = 4, kAllFeedback = 7 };

struct Ask {
  int parent = -1;
  /// "root", "improve", "repair" (of its parent), "restart", or "probe" (for attribution, and no part of the search).
  std::string action = "root";
  std::string stage;  // "structure", "tuning", or empty for either
  int since = 0;      // nodes before this one are hidden from the proposer
  int feedback = kAllFeedback;
  std::vector<std::string> skills;
};

struct Proposal {
  std::string proposer;
  std::string form;  // "schedule", "cuda", "ptx", "glsl" or "python"
  std::string text;
  std::vector<std::string> plans;  // for each region, if the schedule is the compiler's own work
  std::string note;
  std::string skill;
  skills::Facts facts;  // of the code that the skill was applied to
  std::string failure;  // why there is no text
  std::string reply;    // the start of a reply that gave no text
  int64_t tokens = 0;
  double seconds = 0;
};

struct Result {
  std::string card;
  /// "accepted", "rejected", "undecided", or "unverified" for the compiler's own work, which is judged only if it wins.
  std::string outcome;
  std::string gate;  // that rejected it, or "compile"
  std::string reason;
  Diagnosis diagnosis;
  std::string verdict;  // JSON
  std::string profile;  // JSON
  std::optional<double> microseconds;
  std::optional<double> joules;
  std::optional<double> estimate;  // the cost model's microseconds
  std::optional<double> speedup;   // over the root, in the objective
  bool faster = false;             // by more than the noise
  double seconds = 0;
};

/// An ask, and what has come of it so far.
struct Node {
  Ask ask;
  std::optional<Proposal> proposal;
  std::optional<Result> result;

  bool is_probe() const { return ask.action == "probe"; }
  bool has_code() const { return proposal && proposal->failure.empty(); }
  bool finished() const { return result || (proposal && !has_code()); }
  bool rejected() const { return result && result->outcome == "rejected"; }
  /// Whether a search can go on from it.
  bool works() const {
    return ask.parent < 0 || (result && (result->outcome == "accepted" || result->outcome == "unverified"));
  }
};

struct Spent {
  double seconds = 0;
  int64_t evaluations = 0;
  int64_t tokens = 0;
};

struct Tree {
  std::string key;  // tells this run from others
  Settings settings;
  Brief brief;
  Target target;  // that the root was made for
  double roofline_microseconds = 0;
  std::vector<Node> nodes;  // the root first; a node's number is its place
  Spent wasted;             // on calls that gave no reply

  int size() const { return static_cast<int>(nodes.size()); }
  /// An InputError if there is none.
  const Node& at(int node) const;

  /// The nearest ancestor that works.
  int anchor(int node) const;
  /// The logarithm of its speedup. With no GPU, that of the cost model's estimate, or else 0.
  double reward(int node) const;
  /// The node that is measurably the fastest, or the root.
  int best() const;
  /// The nodes that `card` has yet to judge.
  std::vector<int> pending(const std::string& card) const;
  std::vector<int> unanswered() const;
  /// An earlier node with the same code.
  std::optional<int> twin_of(int node) const;
  Spent spent() const;
};

/// A few words on how a node fared.
std::string standing_text(const Tree& tree, int node);
/// The tree, one node on each line.
std::string to_text(const Tree& tree);

}  // namespace warpsmith::explore

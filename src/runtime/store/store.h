#pragma once

#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "runtime/store/database.h"

namespace warpsmith {

/// The record of what was tried, in SQLite. Threads may share a Store and processes a file. A failure, such as a full
/// disk or a damaged file, is Undecided, and leaves what was stored before.
class Store {
 public:
  using Id = int64_t;

  struct Run {
    std::string command;      // "optimize", "judge", ...
    std::string problem;      // its name
    std::string problem_key;  // a digest of its content
    std::string device;
    Id id = 0;            // set by the store
    std::string started;  // set by the store: UTC, ISO 8601
    std::string key;      // a search's: adding a run with this key again replaces its candidates
    std::string source;   // the problem's text, if it has one
  };

  struct Candidate {
    std::string name;
    std::string form;  // "schedule", "cuda", "ptx", "glsl" or "python"
    std::string text;
    std::string failure;                 // why it did not compile or run
    std::optional<double> microseconds;  // measured
    std::optional<double> estimate;      // the cost model's microseconds
    std::string outcome;                 // "accepted", "rejected", "undecided", or empty if it was not judged
    std::string verdict;                 // JSON
    Id id = 0;                           // set by the store
    // The rest is for the nodes of a search.
    std::optional<int> parent;      // a place among the run's candidates; the root has none
    std::string action;             // "root", "improve", "repair" (of a rejected parent), "restart" or "probe"
    std::string proposer;           // "compiler", "built-in", or a model's or an agent's name
    std::string note;               // what the proposer says that it changed
    std::string profile;            // JSON; empty if it was not profiled
    int64_t tokens = 0;             // of the prompt and the reply
    std::optional<double> speedup;  // over the root, measured beside it
  };

  /// Creates the file and its folder if need be, and brings an older schema up to date.
  explicit Store(const std::string& path);

  /// Stores a run and its candidates, all or nothing.
  Id add(const Run& run, const std::vector<Candidate>& candidates);

  /// The newest first.
  std::vector<Run> runs(int limit = 100) const;
  std::vector<Candidate> candidates(Id run) const;

  /// What came of trying a skill, as JSON. A trial with the same key takes the place of the earlier one.
  void add_skill_trial(const std::string& key, const std::string& json);
  std::vector<std::string> skill_trials() const;

 private:
  mutable std::mutex mutex_;
  mutable Database database_;
};

/// The store's file in a cache directory.
inline std::string store_path(const std::string& cache_directory) { return cache_directory + "/store.sqlite"; }

}  // namespace warpsmith

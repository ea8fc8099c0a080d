// A run's file: one JSON event on each line, only ever appended to. The tree is what the events add up to.
#pragma once

#include <functional>

#include "agents/explore/tree.h"
#include "ir/support/system.h"

namespace warpsmith::explore {

/// Each change is on disk before it returns, so a process may be killed at any time. Processes may share a file.
class Run {
 public:
  static constexpr int kVersion = 1;

  /// An InputError if the file is missing, is no run, or is damaged.
  explicit Run(std::string path);
  /// Begins a run if the file is missing or empty, and goes on with it if it is this problem's. With no path, the run
  /// is only in memory.
  Run(std::string path, const Brief& brief, const Settings& settings);

  const Tree& tree() const { return tree_; }

  /// Reads what other processes have added, and keeps them out while `work` runs.
  void exclusively(const std::function<void()>& work);
  /// Undecided if another process is judging or proposing for this run; after it, none can.
  void claim();
  void release();

  /// Takes the place of the root that was made for another card.
  void set_root(const Target& target, double roofline_microseconds, const Proposal& root);
  /// Gives the new node's number.
  int add_ask(const Ask& ask);
  void add_proposal(int node, const Proposal& proposal);
  void add_result(int node, const Result& result);
  void add_waste(const Spent& waste);

 private:
  void open(int flags);
  void catch_up();
  void append(const std::string& line);
  void apply(std::string_view line);

  std::string path_;
  Descriptor file_;
  bool locked_ = false;
  int64_t read_bytes_ = 0;
  int read_lines_ = 0;
  bool ends_line_ = true;
  Tree tree_;
};

/// An InputError that names the setting and its choices.
void validate(const Settings& settings);

/// With `node`, all that is known of that one. Otherwise the run, with its nodes in brief.
std::string to_json_text(const Tree& tree, std::optional<int> node = std::nullopt);

/// Fills in a result's figures from a verdict's timing, whose first baseline is the root.
void read_timing(std::string_view timing, Result& result);

}  // namespace warpsmith::explore

#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "bench/suite/record.h"

namespace warpsmith {

/// Every problem is in every denominator, whether it failed, has no solution or has not run yet. A problem's speed is
/// that of its fastest accepted candidate.
struct Metrics {
  struct Against {
    std::string baseline;  // "eager", "compile" or "fastest"
    int problems = 0;      // for which it was asked for
    int faster = 0;        // these three are by the judge's intervals
    int tied = 0;
    int slower = 0;
    std::vector<std::pair<double, double>> fast_p;  // p, and the share that is right and over p times as fast
    std::optional<double> geometric_mean;           // of those that were timed
    double geometric_mean_with_fallback = 1;        // of all, with the baseline kept wherever it is not beaten

    int timed() const { return faster + tied + slower; }
  };

  int problems = 0;
  int samples = 0;
  std::map<std::string, int> outcomes;  // of the records
  int correct = 0;                      // problems, by the judge
  int quickly_checked = 0;              // those of them that had only its quick level
  int loosely_correct = 0;              // problems, by KernelBench's test
  int only_loosely_correct = 0;         // samples that pass that test and are rejected
  int loosely_untested = 0;             // correct problems on which that test could not run
  std::vector<std::pair<int, double>> pass_at_k;
  std::vector<Against> against;
  std::optional<double> roofline_share;  // weighted by importance
  std::optional<double> own_share;       // the mean over the samples for which it is known
  std::optional<int64_t> tokens;
  std::optional<double> tokens_per_success;
};

struct Summary {
  Metrics all;
  std::vector<std::string> degenerate;
  std::optional<Metrics> without_degenerate;
  std::map<std::string, Metrics> groups;  // empty if there is only one
  std::map<std::string, int> devices;     // records from each
};

/// A problem's records, which must outlive it.
struct Attempts {
  std::vector<const Record*> records;

  /// The fastest accepted one, or else the one that got furthest.
  const Record& best() const;
  bool degenerate() const;
};

/// In the order of their first records.
std::vector<Attempts> by_problem(const std::vector<Record>& records);

/// Each problem's fastest accepted record in one of `forms`, if it beats eager PyTorch or ran where nothing is timed.
std::vector<Record> winners(std::vector<Record> records, const std::vector<std::string>& forms);

Summary summarize(const std::vector<Record>& records);
std::string to_json_text(const Summary& summary);
/// Labels and figures, for people.
std::vector<std::pair<std::string, std::string>> rows_of(const Summary& summary);

/// The chance that k samples, drawn from `samples` of which `correct` are, hold a correct one (Chen et al., 2021). With
/// fewer than k samples it is whether any is correct.
double pass_at(int k, int samples, int correct);

/// The names in an order that only they and the seed decide, so that its start is a sample on any machine.
std::vector<std::string> seeded_order(const std::vector<std::string>& names, uint64_t seed);

}  // namespace warpsmith

#include <algorithm>
#include <map>
#include <utility>

#include "bench/suite/record.h"
#include "runtime/store/store.h"

namespace warpsmith {
namespace {

/// A verdict has "cuda:0 (NVIDIA H100)" where other runs have only the card.
std::string card_in(const std::string& device) {
  const size_t open = device.find(" (");
  return open == std::string::npos || !device.ends_with(')') ? device
                                                             : device.substr(open + 2, device.size() - open - 3);
}

Record stored_record(const Store::Run& run, const Store::Candidate& candidate) {
  Record record{.outcome = candidate.failure.empty() ? Record::Outcome::Pending : Record::Outcome::Invalid,
                .reason = candidate.failure,
                .device = card_in(run.device),
                .tokens = candidate.tokens > 0 ? std::optional(candidate.tokens) : std::nullopt,
                .finished = run.started,
                .problem_text = run.source,
                .form = candidate.form,
                .text = candidate.text,
                .action = candidate.action,
                .proposer = candidate.proposer,
                .note = candidate.note};
  if (!candidate.verdict.empty()) set_verdict(record, candidate.verdict);
  // A search may overrule a verdict, or decide without one.
  if (candidate.outcome == "accepted") record.outcome = Record::Outcome::Accepted;
  if (candidate.outcome == "undecided") record.outcome = Record::Outcome::Undecided;
  if (candidate.outcome == "rejected") record.outcome = Record::Outcome::Rejected;
  if (record.reason.empty()) record.reason = candidate.failure;
  if (record.verdict) record.device = card_in(record.verdict->device);
  if (!record.microseconds && candidate.microseconds > 0) {
    record.microseconds = candidate.microseconds;
    record.interval = {*candidate.microseconds, *candidate.microseconds, *candidate.microseconds};
  }
  for (const Record::Speedup& speedup : record.speedups) record.baselines.push_back(speedup.baseline);
  return record;
}

}  // namespace

std::vector<Record> stored_records(const std::string& path, int runs) {
  const Store store(path);
  std::vector<Store::Run> newest = store.runs(runs);
  std::ranges::reverse(newest);
  std::vector<Record> records;
  std::map<std::string, std::string> names;
  for (const Store::Run& run : newest) {
    const bool is_search = run.command == "search";
    const std::string problem = is_search ? fmt::format("{} (search {})", run.problem, run.id)
                                          : names.try_emplace(run.problem_key, run.problem).first->second;
    const std::vector<Store::Candidate> candidates = store.candidates(run.id);
    const auto name_at = [&](size_t n) {
      return is_search ? candidates.at(n).name : fmt::format("{} (run {})", candidates.at(n).name, run.id);
    };
    std::vector<Record::Raced> raced;
    for (size_t n = 0; n < candidates.size(); ++n) {
      const Store::Candidate& candidate = candidates[n];
      if (!is_search && candidate.verdict.empty()) {
        raced.push_back({candidate.name, candidate.microseconds, candidate.estimate, candidate.failure});
        continue;
      }
      Record& record = records.emplace_back(stored_record(run, candidate));
      record.problem = problem;
      record.candidate = name_at(n);
      if (candidate.parent) record.parent = name_at(*candidate.parent);
      record.raced = std::exchange(raced, {});
      record.source = fmt::format("store, {} run {}", run.command, run.id);
    }
  }
  return records;
}

}  // namespace warpsmith

#pragma once

#include <string>
#include <vector>

#include "bench/suite/record.h"

namespace warpsmith {

struct DatasetOptions {
  double test_share = 0.1;
  uint64_t seed = 0;
};

/// One row to train on. Its records are among those that `dataset_rows` was given.
struct DatasetRow {
  static constexpr int kVersion = 1;

  enum class Kind : uint8_t {
    Kernel,      // `good` alone
    Repair,      // `bad` was rejected
    Preference,  // `bad` is right, and slower
  };

  Kind kind = Kind::Kernel;
  bool test = false;
  std::string id;
  const Record* good = nullptr;
  const Record* bad = nullptr;
  bool descends = false;  // whether a search made one of the other
};

/// A kernel counts as verified if it passed every gate, did its own work, and was rejected nowhere else. Code that
/// differs only in its spacing is one kernel. Problems that differ only in numbers, strings and comments, as the
/// shapes of one operator do, fall in the same split, whatever else is exported with them.
std::vector<DatasetRow> dataset_rows(const std::vector<Record>& records, const DatasetOptions& options);

std::string_view name_of(DatasetRow::Kind kind);
std::string to_json_text(const DatasetRow& row);

/// What a model is asked, for a candidate in `form`.
std::string kernel_prompt(std::string_view problem, std::string_view form);
std::string repair_prompt(std::string_view feedback);

}  // namespace warpsmith

// Fits the sparse prior to the lines of `sparse_operators.py --explore`, prints its weights for
// src/apps/sparse/prior.cpp, and tests it on each matrix with weights that were fitted to the others.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <nlohmann/json.hpp>
#include <set>

#include "ir/support/text.h"
#include "sparse_fitting.h"

namespace {

using namespace warpsmith;
using namespace warpsmith::sparse;

std::vector<Record> read_records(const std::vector<std::string>& files, bool wide) {
  std::vector<Record> records;
  for (const std::string& name : files) {
    std::ifstream file(name);
    if (!file) throw std::runtime_error("can't read " + name);
    for (std::string line; std::getline(file, line);) {
      const auto result = nlohmann::json::parse(line);
      Record record{result.at("matrix")};
      for (const auto& trial : result.value("trials", nlohmann::json::array())) {
        if (trial.at("wide") != wide || trial.at("microseconds").is_null()) continue;
        record.microseconds.emplace_back(Demands{trial.at("loads"), trial.at("launches"), trial.at("traits"), wide},
                                         trial.at("microseconds"));
      }
      if (record.microseconds.size() > 1) records.push_back(std::move(record));
    }
  }
  return records;
}

void report(const std::vector<Record>& records, const char* name) {
  if (records.empty()) return;
  fmt::print("constexpr Weights {} = {{{}}};\n", name,
             join(fit_weights(records), ", ", [](double x) { return fmt::format("{:.3f}", x); }));
  std::set<std::string> matrices;
  for (const Record& record : records) matrices.insert(record.matrix);
  std::array<double, 4> losses = {};
  for (const std::string& matrix : matrices) {
    std::vector<Record> others = records;
    std::erase_if(others, [&](const Record& record) { return record.matrix == matrix; });
    const Weights fitted = fit_weights(others);
    for (const Record& record : records) {
      for (size_t n = 0; n < losses.size() && record.matrix == matrix; ++n)
        losses[n] += std::log(loss_of_first(record, n < 2 ? fitted : Weights{}, n % 2 == 0 ? 1 : 4)) /
                     static_cast<double>(records.size());
    }
  }
  fmt::print(
      "// {} jobs on {} matrices, each left out of its fit. The first pick takes {:.3f} times the best plan's time,\n"
      "// and the best of the first four {:.3f}. With no fit, they take {:.3f} and {:.3f}.\n",
      records.size(), matrices.size(), std::exp(losses[0]), std::exp(losses[1]), std::exp(losses[2]),
      std::exp(losses[3]));
}

}  // namespace

int main(int count, char** arguments) try {
  const std::vector<std::string> files(arguments + 1, arguments + count);
  if (files.empty()) throw std::runtime_error("usage: benchmark_sparse_prior RESULTS.jsonl...");
  report(read_records(files, false), "kScalarWeights");
  report(read_records(files, true), "kWideWeights");
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 2;
}

// What the tuner keeps: winners and verified programs in the cache, and runs in the store.
#pragma once

#include <optional>
#include <string>

#include "runtime/store/store.h"
#include "tune/tune.h"

namespace warpsmith {

/// Of a race among plans, layouts or libraries.
struct Winner {
  std::string name;
  int entrants = 0;  // the most that the race would have taken
  double microseconds = 0;
  double rival_microseconds = 0;  // where there were two
};

/// `contest` holds all that the times depend on but the GPU and the CUDA compiler.
std::optional<Winner> recall_winner(const Target& target, const std::string& contest);
void keep_winner(const Target& target, const std::string& contest, const Winner& winner);

/// `problem` holds all that the program and its verdict depend on but the device, the options and warpsmith itself.
std::optional<Tuned> recall_program(Device& device, const TuneOptions& options, const std::string& problem);
void keep_program(Device& device, const TuneOptions& options, const std::string& problem, const Tuned& tuned);

Store::Candidate as_candidate(const std::string& name, const Tuned& tuned);
/// A store that fails costs only the record, and `options` is told.
void record_run(const Store::Run& run, const std::vector<Store::Candidate>& candidates, const TuneOptions& options);

}  // namespace warpsmith

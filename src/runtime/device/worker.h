#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/device/device.h"
#include "runtime/device/random_fill.h"
#include "runtime/device/subprocess.h"
#include "runtime/device/timer.h"

namespace warpsmith {

struct RaceOptions {
  /// One for each input, or none. Data that a rule points to stays in this process: the worker draws its own.
  std::vector<InputRule> rules;
  /// How long one run of one candidate may take. The simulator gets ten times as long.
  double seconds_per_run = 5;
};

/// A process that runs and times candidates, so that a crash, an illegal access or a hang costs one candidate.
class Worker {
 public:
  /// Starts the process and returns at once; it makes its CUDA context meanwhile. `device` is a Device's name.
  explicit Worker(std::string device) : device_(std::move(device)) { start(); }

  /// The worker that this process keeps for `device`, started by the first call.
  static Worker& shared(const std::string& device);

  /// The process's id, or -1.
  int process_id();

  /// One measurement for each candidate, all of which have the same inputs and outputs. A candidate that did not
  /// compile fails with its error. Undecided if the worker can't start or the tensors don't fit. Calls take turns.
  std::vector<Measurement> race(std::span<const Compiled> candidates, const RaceOptions& options = {});

 private:
  void start();
  /// The measurements, or else the place in `batch` of the candidate that ended the process, and how.
  struct Attempt {
    std::vector<Measurement> measurements;
    std::optional<size_t> culprit;
    std::string cause;
  };
  Attempt attempt(const std::vector<Compiled>& batch, const RaceOptions& options);

  std::string device_;
  std::mutex mutex_;
  std::unique_ptr<Subprocess> process_;
  size_t loaded_ = 0;  // candidates since the process started
};

/// The worker's path and the arguments that every role takes. It is WARPSMITH_WORKER, or `warpsmith-worker` beside the
/// library or program that holds the engine. Undecided if it is missing.
std::vector<std::string> worker_command(const std::string& role, const std::string& device);

/// The worker's side: answers its parent until the channel closes.
void serve_races(const std::function<std::shared_ptr<Device>()>& open);

/// The work of `Worker::race`, in the calling process. `starting` is told each candidate before it runs.
/// A KernelFault on a GPU, which spoils the context, is thrown.
std::vector<Measurement> race_here(Device& device, std::vector<Compiled> candidates, const RaceOptions& options,
                                   const std::function<void(size_t candidate)>& starting);

}  // namespace warpsmith

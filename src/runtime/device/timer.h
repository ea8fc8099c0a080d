// The timer that chooses among kernels: a region's plans, sparse layouts, megakernels, and libraries that compete.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/device/device.h"

namespace warpsmith {

struct Measurement {
  std::string failure;                 // why it did not run; empty if it did
  std::optional<double> microseconds;  // the median; never from the simulator
  int rounds = 0;                      // fewer for a contender that was clearly slower

  bool ran() const { return failure.empty(); }
};

/// One sample's work: so many calls in a row, on one set of tensors after another, and that so many times.
struct Burst {
  int calls = 1;
  int repeats = 1;
  bool in_graph = false;  // replayed from a CUDA graph, so that the host's time between launches does not count
  bool led_in = false;    // by the same calls, untimed, so that its time before them does not either
};

/// Prepares a burst, and gives a function that runs it and returns the microseconds of the whole.
using Contender = std::function<std::function<double()>(const Burst&)>;

struct TimerOptions {
  /// The sets of tensors that calls rotate through, so that each finds a cold L2.
  int sets = 1;
  /// Whether a contender that is far behind after two calls is left with that rough time.
  bool only_the_fastest = true;
  /// Whether a call that fills a sample by itself is captured too. It gains little, and a library's may not allow it.
  bool captures_long_calls = true;
  /// Is told each contender before it runs.
  std::function<void(size_t)> starting;
};

/// Samples the contenders in turn, so that a drifting clock favours none, and stops sampling one that is clearly
/// slower than the best. One that throws an Error at its first calls has that as its failure, but a KernelFault spoils
/// the context, and is thrown.
std::vector<Measurement> time_in_turn(std::span<const Contender> contenders, const TimerOptions& options = {});

/// `call` queues one call on the numbered set of tensors. It refers to `stopwatch`.
Contender contender(Stopwatch& stopwatch, std::function<void(Stream, int set)> call);

/// The microseconds of each work when it is called again and again on the same tensors, as a solver or a decoder does.
/// Undecided if one fails.
std::vector<double> time_warm(Device& gpu, std::span<const StreamWork> works, bool captures_long_calls = true);

double median(std::vector<double> values);

}  // namespace warpsmith

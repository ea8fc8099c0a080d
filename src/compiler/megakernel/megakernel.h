// Chains of a schedule's launches, each as one persistent launch.
// docs/develop/megakernels.md gives the text form and what is proved.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "compiler/executable/executable.h"
#include "compiler/schedule/schedule.h"
#include "ir/support/target.h"

namespace warpsmith::megakernel {

/// Until a counter has reached `count`.
struct Wait {
  int counter = 0;
  int count = 0;
};

/// Elements of a buffer, by its place in the schedule, to be brought into L2.
struct Prefetch {
  int buffer = 0;
  int64_t first = 0;
  int64_t elements = 0;
};

/// Neighbouring blocks of one launch. It starts its prefetches, waits, runs the blocks, and adds 1 to its counter.
struct Task {
  int launch = 0;
  int first = 0;
  int blocks = 0;
  std::vector<Wait> waits;
  int signals = -1;  // none if negative
  std::vector<Prefetch> prefetches;
  Position position;
};

/// The tasks that one block of the persistent launch runs, in order.
using Queue = std::vector<Task>;

/// Neighbouring launches, from `first` to just before `end`, that run as one. Those of a loop do so only all
/// together, and the queues then repeat for each of its steps.
struct Chain {
  int first = 0;
  int end = 0;
  int threads = 0;
  int counters = 0;
  std::vector<Queue> queues;
};

/// Launches that are in no chain run as they are.
struct Megakernel {
  Schedule schedule;
  std::vector<Chain> chains;  // in order
};

/// Makes chains of the launches that are `as_task`, or of all. It deals each launch's blocks out to one queue for each
/// multiprocessor, and joins the tasks that touch the same elements. A chain ends where one launch could not take its
/// buffers. An InputError says why a kernel can't be a task.
Megakernel lower(Schedule schedule, const Target& target, std::vector<bool> as_task = {}, int least_threads = 32);

/// Memory is idle while a queue waits, unless it fetches ahead.
struct Prefetching {
  int64_t step = 0;         // bytes, for each launch that a queue waits on
  int64_t window = 0;       // the most bytes that it has fetched and not read
  bool with_state = false;  // also from inputs and outputs that are written, which as caches mostly stay as they are
};

/// Has each task prefetch what its queue will next read of buffers that its chain does not write.
void plan_prefetches(Megakernel& megakernel, const Target& target, const Prefetching& how);
/// With this window, the queues together hold a sixth of L2.
inline Prefetching usual_prefetching(const Target& target) {
  const int64_t window = target.l2_bytes / target.multiprocessors / 6 / 1024 * 1024;
  return {window, window};
}

/// Throws an InputError unless, in each chain, all queues are resident at once, each block runs once, no task waits for
/// ever, and any two tasks of different launches that touch one element, with one of them writing, run in the launches'
/// order.
void validate(const Megakernel& megakernel, const Target& target);

/// Validates first. The inputs and outputs are the schedule's. With no chains, it is the schedule's own code.
Executable generate(const Megakernel& megakernel, const Target& target);

std::string to_text(const Megakernel& megakernel);
/// Whether a schedule's text goes on to give queues.
bool has_queues(std::string_view text);
/// Checks the syntax only. A schedule's text gives no chains.
Megakernel parse(std::string_view text, const std::string& origin = "megakernel");

}  // namespace warpsmith::megakernel

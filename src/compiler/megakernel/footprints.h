#pragma once

#include <optional>
#include <set>
#include <vector>

#include "compiler/megakernel/megakernel.h"
#include "compiler/schedule/validate.h"

namespace warpsmith::megakernel {

/// Bounds on the elements of a buffer that one statement touches.
struct Touch {
  int buffer = 0;  // not a slice, but what that lies in, as at a loop's first step
  Range elements;
  bool writes = false;

  bool conflicts(const Touch& other) const {
    return (writes || other.writes) && elements.low <= other.elements.high && other.elements.low <= elements.high;
  }
};

/// Why a kernel can't be a task; empty if it can.
std::string_view task_obstacle(const schedule::Kernel& kernel);

/// What each block of each launch may touch, from the ranges of its index expressions.
class Footprints {
 public:
  /// Validates the schedule, and that the launches that are `as_task` can be. Only those have blocks here.
  Footprints(const Schedule& schedule, const Target& target, const std::vector<bool>& as_task);
  /// For the launches of its chains.
  Footprints(const Megakernel& megakernel, const Target& target);

  int kernel_of(int launch) const { return kernels_[launch]; }
  int blocks_of(int launch) const { return static_cast<int>(by_block_[kernels_[launch]].size()); }
  const std::vector<int>& arguments_of(int launch) const { return arguments_[launch]; }
  const schedule::Facts& facts(int kernel) const { return facts_[kernel]; }
  /// Whether the chain writes each buffer's memory.
  std::vector<bool> written_by(const Chain& chain) const;
  std::set<int> kernels_of(const Chain& chain) const;
  /// Whether all the threads of a kernel's block meet, so that they must be whole warps.
  bool meets(int kernel) const { return traits_[kernel].meets; }
  bool copies_asynchronously(int kernel) const { return traits_[kernel].copies; }
  /// How many of a kernel's blocks a queue runs at once, each with its own threads, barrier and shared memory.
  int side_by_side(int kernel, const Chain& chain) const;
  int64_t block_shared_bytes(int kernel) const { return ceil_div(facts_[kernel].shared_bytes, 128) * 128; }
  int64_t shared_bytes(const Chain& chain) const;

  std::vector<Touch> of(int launch, int first, int blocks) const;

 private:
  /// Where an argument lies in the buffer that holds it.
  struct Place {
    int whole = 0;
    int64_t offset = 0;
    std::optional<Range> anywhere;  // if the slices of that buffer move apart, so that any two may meet at some step
  };

  void place_arguments(const Schedule& schedule);

  struct Traits {
    int threads = 0;
    bool meets = false;
    bool copies = false;
  };

  std::vector<schedule::Facts> facts_;
  std::vector<int> kernels_;
  std::vector<std::vector<int>> arguments_;
  std::vector<std::vector<Place>> places_;  // of each launch's arguments
  std::vector<std::vector<int>> written_;   // by each launch
  std::vector<int> wholes_;                 // of each buffer
  std::vector<Traits> traits_;
  int64_t most_shared_bytes_;  // for blocks side by side, which leaves the rest to L1
  /// By kernel, block and statement. `buffer` is a parameter's place, and the range is empty if the guard never holds.
  std::vector<std::vector<std::vector<Touch>>> by_block_;
};

/// The loop that a chain runs, if any.
const schedule::Loop* loop_of(const Chain& chain, const Schedule& schedule);
/// Whether a chain may have the launches of this loop: it is counted, and neither in another nor around one.
bool can_be_chained(const schedule::Loop& loop, const Schedule& schedule);
/// Whether, at any steps of its loop, no queue touches what another one writes. They then never wait for each other.
bool has_independent_queues(const Chain& chain, const Schedule& schedule, const Footprints& footprints);

/// The tasks, numbered queue after queue.
struct Numbered {
  const Task* task;
  int queue;
  int place;
};
std::vector<Numbered> numbered_tasks(const Chain& chain);

/// As the public one, with footprints that are at hand.
void validate(const Megakernel& megakernel, const Footprints& footprints, const Target& target);

/// How many tasks of each queue are known to have ended.
using Clock = std::vector<int>;
void advance(Clock& clock, const Clock& other);

}  // namespace warpsmith::megakernel

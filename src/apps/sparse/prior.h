// Ranks a job's choices before any table is made. What a choice asks of each part of the GPU is counted from the
// structure's profile; how much each count matters is fitted to recorded measurements.
#pragma once

#include <array>

#include "apps/sparse/choice.h"

namespace warpsmith::sparse {

/// What the prior knows of a choice.
struct Demands {
  /// Microseconds at nominal rates: streamed bytes, gathers that miss L2, gathers that miss L1, L1's cycles,
  /// instructions, the waits of all waves, and the waits of the longest row.
  static constexpr size_t kLoads = 7;
  /// Launches come after these. Then, as 0 or 1 or as logarithms, the traits that the counts may misjudge.
  static constexpr size_t kTraits = 14;

  std::array<double, kLoads> loads = {};
  double launches = 1;
  std::array<double, kTraits> traits = {};
  bool wide = false;  // a row has several features. Such jobs have weights of their own
};

/// Counts the demands of a job's choices.
class DemandCounter {
 public:
  DemandCounter(const Job& job, const Target& target);
  Demands operator()(const Choice& choice) const;

 private:
  /// A tensor that is read where an index array points.
  struct Gather {
    size_t index = 0;
    double element_bytes = 0;
    bool has_channels = false;
    double row_bytes = 0;  // for each value of the index
  };
  struct Slots;

  Slots count_slots(const Choice& choice) const;
  double table_bytes(const Choice& choice, const Slots& slots) const;
  void count_gathers(const Choice& choice, const Slots& slots, Demands& demands) const;
  void count_work(const Choice& choice, const Slots& slots, double wait, Demands& demands) const;

  const Job& job_;
  const Target& target_;
  const Profile& profile_;
  std::vector<Gather> gathers_;
  double once_bytes_ = 0;  // of every other tensor
  double value_bytes_ = 0;
  double channel_work_ = 0;  // instructions for each channel of an entry
  double entry_work_ = 0;
  double inner_reductions_ = 0;
  double row_operands_ = 0;  // that have channels
};

/// Logarithms of the factors on the loads and on a launch, and then of the traits.
using Weights = std::array<double, Demands::kLoads + 1 + Demands::kTraits>;

/// The logarithm of the time, and in `slope` its derivative by each weight. The loads overlap, but never perfectly.
double log_time(const Demands& demands, const Weights& weights, Weights& slope);
/// With the built-in weights.
double predicted_microseconds(const Demands& demands);

}  // namespace warpsmith::sparse

#pragma once

#include <set>

#include "compiler/megakernel/megakernel.h"

namespace warpsmith::megakernel {

/// A check that shares nothing with the validator. It finds the very elements that a block touches, by running every
/// thread, and visits every state that the queues can reach. It knows the statements of `random_schedule`.
class Exhaustive {
 public:
  explicit Exhaustive(const Schedule& schedule);

  /// What can go wrong: "bad number", "wrong blocks", "deadlock", "race", or else nothing.
  std::string fault(const Megakernel& megakernel, size_t resident_queues) const;

 private:
  using Place = std::pair<std::string, int64_t>;
  struct Block {
    int launch;
    std::set<Place> reads;
    std::set<Place> writes;
  };

  std::vector<int> blocks_of(const Task& task) const;

  std::vector<Block> blocks_;
  std::vector<int> firsts_;              // each launch's first block, and then the number of blocks
  std::vector<std::vector<int>> needs_;  // the blocks of earlier launches that each conflicts with
};

/// A few launches that pass values through a few buffers, which they reuse.
Schedule random_schedule(uint64_t seed);

}  // namespace warpsmith::megakernel

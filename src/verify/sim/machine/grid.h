#pragma once

#include <condition_variable>
#include <exception>
#include <mutex>
#include <unordered_map>

#include "verify/sim/hazard/shadow.h"
#include "verify/sim/machine/findings.h"
#include "verify/sim/machine/machine.h"
#include "verify/sim/translate/loaded.h"

namespace warpsmith::sim {

/// The machine that is modelled, where a kernel can tell: an H100 SXM.
constexpr uint32_t kMultiprocessors = 132;
/// Rounds in which every thread only waits, after which that is a deadlock.
constexpr uint32_t kMaxIdleRounds = 20'000;

constexpr uint64_t volume(const Dim3& sizes) { return uint64_t{sizes[0]} * sizes[1] * sizes[2]; }
constexpr Dim3 unflatten(uint64_t index, const Dim3& sizes) {
  return {static_cast<uint32_t>(index % sizes[0]), static_cast<uint32_t>(index / sizes[0] % sizes[1]),
          static_cast<uint32_t>(index / sizes[0] / sizes[1])};
}

/// One launch. Host threads take clusters in order; one that waits for another is set aside while more start, up to
/// as many as a GPU holds at once.
class Grid {
 public:
  /// Makes strong accesses to some global addresses atomic, together with the clocks that they publish.
  struct Stripe {
    std::mutex mutex;
    std::unordered_map<const std::byte*, Clock> released;
  };

  Grid(const Module::Loaded& module, const Program& program, const Launch& launch, const Dim3& cluster_size,
       Memory& memory, const Options& options);
  Report run();

  Dim3 block_index(uint32_t cluster, uint32_t rank) const;
  uint64_t workspace_address() const { return reinterpret_cast<uint64_t>(&workspace_); }
  Stripe& stripe_of(const std::byte* host) { return stripes_[reinterpret_cast<uint64_t>(host) / 32 % stripes_.size()]; }

  const Program& program;
  const Launch& launch;
  const Options& options;
  const Dim3 cluster_size;
  const Dim3 clusters;
  const int warps_per_block;
  const bool is_dependent;  // and hazards are looked for
  Budget budget;
  Findings findings;
  std::vector<Region> regions;    // global, by address
  std::vector<Region> constants;  // those of `regions` that are .const
  Region parameters;
  std::atomic<bool> stopping = false;

 private:
  static constexpr uint64_t kNeverRun = ~uint64_t{0};
  static constexpr size_t kClustersTriedAtLength = 16;

  struct Waiting {
    Cluster* cluster;
    uint64_t epoch;  // when its last turn began
  };

  void add_region(const Allocation& allocation, uint16_t* written);
  void work();
  void schedule(std::unique_lock<std::mutex>& lock);
  void give_turn(Waiting turn, std::unique_lock<std::mutex>& lock);
  [[noreturn]] void give_up();
  Report report();

  uint64_t workspace_ = 0;  // of a cooperative launch
  std::vector<std::byte> parameter_bytes_;
  std::vector<std::unique_ptr<Shadow>> shadows_;
  std::array<Stripe, 64> stripes_;
  uint64_t clusters_to_run_;
  uint64_t resident_limit_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<std::unique_ptr<Cluster>> storage_;
  std::vector<Cluster*> spare_;
  std::deque<Waiting> waiting_;
  uint64_t started_ = 0;
  uint64_t finished_ = 0;
  uint64_t running_ = 0;
  uint64_t retries_ = 0;  // since a cluster last started or finished
  uint64_t epoch_ = 0;    // counts turns that changed anything
  std::exception_ptr error_;
};

}  // namespace warpsmith::sim

#include "verify/sim/machine/grid.h"

#include <algorithm>
#include <cfenv>
#include <thread>

#include "ir/support/error.h"
#include "ir/support/target.h"
#include "verify/sim/machine/ranges.h"

namespace warpsmith::sim {
namespace {

/// Whether a dependent launch does on a PTX target, such as "sm_90a".
bool starts_early(const std::string& target) {
  return target.starts_with("sm_") && Target{.capability = std::atoi(target.c_str() + 3)}.features().dependent_launch;
}

/// Gives the thread IEEE defaults, whatever its owner has set.
class DefaultFloatEnvironment {
 public:
  DefaultFloatEnvironment() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultFloatEnvironment() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_;
};

/// Adds up the copies of an instruction that inlining made, and keeps those at or over `worst` times their ideal.
std::vector<Inefficiency> inefficiencies(const Program& program, const std::vector<std::unique_ptr<Cluster>>& clusters,
                                         std::vector<Traffic> Statistics::*kind, double worst) {
  std::map<int, Inefficiency> by_line;
  for (const auto& cluster : clusters) {
    const std::vector<Traffic>& traffic = cluster->statistics.*kind;
    for (size_t i = 0; i < traffic.size(); ++i) {
      if (traffic[i].requests == 0) continue;
      Inefficiency& total = by_line[program.info[i].instruction->position.line];
      if (total.requests == 0) total.site = site_of(program, program.ops[i]);
      total.requests += traffic[i].requests;
      total.actual += traffic[i].actual;
      total.ideal += traffic[i].ideal;
    }
  }
  std::vector<Inefficiency> found;
  for (auto& [line, total] : by_line) {
    if (total.actual > total.ideal && total.actual >= worst * total.ideal) found.push_back(std::move(total));
  }
  return found;
}

}  // namespace

Grid::Grid(const Module::Loaded& module, const Program& program, const Launch& launch, const Dim3& cluster_size,
           Memory& memory, const Options& options)
    : program(program),
      launch(launch),
      options(options),
      cluster_size(cluster_size),
      clusters{launch.grid[0] / cluster_size[0], launch.grid[1] / cluster_size[1], launch.grid[2] / cluster_size[2]},
      warps_per_block(static_cast<int>((volume(launch.block) + kLanes - 1) / kLanes)),
      is_dependent(launch.dependent && options.hazards && starts_early(program.module->target)),
      budget(options.memory_limit),
      findings(program),
      parameter_bytes_(launch.parameters),
      clusters_to_run_(volume(clusters)) {
  if (options.sample_blocks != 0) {
    clusters_to_run_ = std::min(clusters_to_run_, std::max<uint64_t>(2, options.sample_blocks / volume(cluster_size)));
  }
  if (clusters_to_run_ > UINT32_MAX) {
    fail<Undecided>("a grid of {} blocks is too large to simulate; run a sample of them", volume(launch.grid));
  }
  // Registers are unknown before ptxas has run, so this may be more than a GPU holds, but never fewer.
  uint64_t shared_bytes = uint64_t{program.static_shared_bytes} + launch.shared_bytes + kSharedStart;
  uint64_t blocks_each = std::min<uint64_t>(std::min(32, 64 / warps_per_block), (228 * 1024) / shared_bytes);
  resident_limit_ = kMultiprocessors * blocks_each / volume(cluster_size);

  parameters = {"parameters", Space::Param, 0, parameter_bytes_.data(), parameter_bytes_.size(), true};
  for (const auto& [variable, placed] : module.variables) {
    add_region(placed.allocation, nullptr);
    if (variable->space == Space::Const) constants.push_back(regions.back());
  }
  add_region({"the grid's barrier", &workspace_, sizeof workspace_}, nullptr);
  bool sees_every_write = options.hazards && clusters_to_run_ == volume(clusters);
  for (auto& [allocation, written] : memory.ranges().all) {
    if (!sees_every_write || allocation.read_only) allocation.initialised = true;
    if (allocation.initialised) {
      written.reset();
    } else if (!written) {
      written = lazy_zeros<uint16_t>(allocation.bytes / 16 + 2);
    }
    add_region(allocation, written.get());
  }
  std::sort(regions.begin(), regions.end(), [](const Region& a, const Region& b) { return a.address < b.address; });
}

void Grid::add_region(const Allocation& allocation, uint16_t* written) {
  auto* data = static_cast<std::byte*>(allocation.data);
  regions.push_back(
      {allocation.name, Space::Global, reinterpret_cast<uint64_t>(data), data, allocation.bytes, allocation.read_only});
  if (!options.hazards || allocation.read_only) return;
  shadows_.push_back(std::make_unique<Shadow>(data, allocation.bytes, 4, written, budget));
  regions.back().shadow = shadows_.back().get();
}

Dim3 Grid::block_index(uint32_t cluster, uint32_t rank) const {
  uint64_t flat = cluster;
  if (clusters_to_run_ < volume(clusters)) {
    flat = static_cast<__uint128_t>(cluster) * (volume(clusters) - 1) / (clusters_to_run_ - 1);
  }
  Dim3 index = unflatten(flat, clusters);
  Dim3 inside = unflatten(rank, cluster_size);
  for (int axis = 0; axis < 3; ++axis) index[axis] = index[axis] * cluster_size[axis] + inside[axis];
  return index;
}

Report Grid::run() {
  uint64_t threads = options.threads > 0 ? options.threads : std::thread::hardware_concurrency();
  {
    std::vector<std::jthread> helpers;
    for (uint64_t i = 1; i < std::min(threads, clusters_to_run_); ++i) helpers.emplace_back([this] { work(); });
    work();
  }
  if (error_) std::rethrow_exception(error_);
  return report();
}

void Grid::work() {
  DefaultFloatEnvironment environment;
  std::unique_lock lock(mutex_);
  try {
    schedule(lock);
  } catch (const Stop&) {
    if (!lock.owns_lock()) lock.lock();
    stopping = true;
  } catch (...) {
    if (!lock.owns_lock()) lock.lock();
    if (!stopping.exchange(true)) error_ = std::current_exception();
  }
  changed_.notify_all();
}

void Grid::schedule(std::unique_lock<std::mutex>& lock) {
  while (!stopping && finished_ < clusters_to_run_) {
    bool can_start = started_ < clusters_to_run_ && started_ - finished_ < resident_limit_;
    auto has_news = [&](const Waiting& waiting) { return waiting.epoch != epoch_; };
    auto next = std::find_if(waiting_.begin(), waiting_.end(), has_news);
    if (can_start && (next == waiting_.end() || retries_ >= waiting_.size())) {
      if (spare_.empty()) spare_.push_back(storage_.emplace_back(std::make_unique<Cluster>(*this)).get());
      Cluster* cluster = spare_.back();
      spare_.pop_back();
      cluster->number = started_++;
      retries_ = 0;
      give_turn({cluster, kNeverRun}, lock);
      continue;
    }
    if (next == waiting_.end() && running_ > 0) {
      changed_.wait(lock);
      continue;
    }
    if (next == waiting_.end()) {
      // Nothing changes any more. A wait may still time out, so one cluster after another is tried at length.
      size_t tried = std::count_if(waiting_.begin(), waiting_.end(), [](const Waiting& waiting) {
        return waiting.cluster->idle_rounds > kMaxIdleRounds;
      });
      if (tried >= std::min(waiting_.size(), kClustersTriedAtLength)) give_up();
      next = waiting_.begin();
    }
    Waiting turn = *next;
    waiting_.erase(next);
    ++retries_;
    give_turn(turn, lock);
  }
}

void Grid::give_up() {
  if (clusters_to_run_ < volume(clusters)) {
    fail<Undecided>("the blocks of '{}' wait for each other, so a sample of them can't be run", launch.kernel);
  }
  std::string advice;
  if (started_ < clusters_to_run_) {
    advice = fmt::format("if it waits for a later block: only {} of the {} blocks fit on a GPU at once",
                         resident_limit_ * volume(cluster_size), volume(launch.grid));
  }
  deadlock(*waiting_.front().cluster, advice);
}

void Grid::give_turn(Waiting turn, std::unique_lock<std::mutex>& lock) {
  Cluster& cluster = *turn.cluster;
  bool is_new = turn.epoch == kNeverRun;
  bool patient = turn.epoch == epoch_;
  turn.epoch = epoch_;
  ++running_;
  lock.unlock();
  if (is_new) cluster.start();
  Cluster::Outcome outcome = cluster.run(patient);
  lock.lock();
  --running_;
  if (outcome != Cluster::Outcome::Idle) ++epoch_;
  if (outcome == Cluster::Outcome::Finished) {
    ++finished_;
    retries_ = 0;
    spare_.push_back(&cluster);
  } else {
    waiting_.push_back(turn);
  }
  changed_.notify_all();
}

Report Grid::report() {
  Report report{.findings = findings.take(),
                .finished = !stopping,
                .blocks_run = finished_ * volume(cluster_size),
                .blocks_in_grid = volume(launch.grid)};
  for (const auto& cluster : storage_) report.thread_instructions += cluster->statistics.thread_instructions;
  for (size_t i = 0; i < program.ops.size(); ++i) {
    uint64_t executions = 0;
    for (const auto& cluster : storage_) executions += cluster->statistics.executions[i];
    if (executions > 0) report.instruction_classes[program.info[i].family] += executions;
  }
  report.bank_conflicts = inefficiencies(program, storage_, &Statistics::shared, 1);
  // A contiguous access that merely starts inside a sector is not worth a line.
  report.uncoalesced = inefficiencies(program, storage_, &Statistics::global, 1.5);
  return report;
}

}  // namespace warpsmith::sim

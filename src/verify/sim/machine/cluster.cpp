#include <algorithm>

#include "verify/sim/hazard/detector.h"
#include "verify/sim/machine/grid.h"

namespace warpsmith::sim {
namespace {

constexpr size_t kMaxRememberedGroups = 1024;
constexpr uint32_t kPollsBeforeGivingWay = 4;

void start_warp(Warp& warp, uint64_t block_threads) {
  const Program& program = warp.cluster->program;
  uint64_t threads = std::min<uint64_t>(kLanes, block_threads - warp.index * kLanes);
  warp.live = kAllLanes >> (kLanes - threads);
  warp.paths = {{0, warp.live}};
  warp.steps = 0;
  warp.undefined.clear();
  warp.undefined_operands = 0;
  warp.blocked_at = warp.polling_at = nullptr;
  warp.poll_signatures.assign(program.poll_slots, 0);
  warp.cluster_arrivals = warp.cluster_waits = warp.register_limit = 0;
  for (AsyncGroups* groups : {&warp.copies, &warp.bulk_copies, &warp.wgmmas}) {
    groups->open = 1;
    groups->committed.clear();
  }
  if (warp.cluster->detector) {
    // What the last block left in a register may be just the value that this one forgot to load.
    for (Reg row = kFirstFreeRow; row < program.rows; ++row) warp.rows[row].fill(~0u);
    for (auto [row, value] : program.constants) warp.rows[row].fill(value);
  }
  for (const Program::Special& special : program.specials) {
    for (int lane = 0; lane < kLanes; ++lane) warp.write64(special.row, lane, special.value(warp, lane, special.axis));
  }
}

}  // namespace

void AsyncGroups::commit(Mask lanes) {
  committed.emplace_back(lanes, open++);
  if (committed.size() > kMaxRememberedGroups) committed.pop_front();
}

std::vector<Stamp> AsyncGroups::completed(Mask lanes, uint32_t pending) const {
  std::vector<Stamp> stamps;
  std::array<uint32_t, kLanes> newer = {};
  for (auto group = committed.rbegin(); group != committed.rend() && lanes != 0; ++group) {
    Mask done = 0;
    for (int lane : LanesOf{group->first & lanes}) {
      if (newer[lane]++ == pending) done |= lane_bit(lane);
    }
    if (done != 0) stamps.push_back({0, done, group->second});
    lanes &= ~done;
  }
  return stamps;
}

Cluster::Cluster(Grid& grid)
    : grid(grid),
      program(grid.program),
      blocks(volume(grid.cluster_size)),
      warps(blocks.size() * grid.warps_per_block) {
  uint64_t shared_each = round_up(program.dynamic_shared_address + grid.launch.shared_bytes, 16);
  uint64_t local_each = uint64_t{program.local_bytes} * kLanes;
  grid.budget.charge(warps.size() * (program.rows * sizeof(Row) + local_each) + blocks.size() * shared_each +
                         program.ops.size() * (sizeof(uint64_t) + 2 * sizeof(Traffic)),
                     "the registers, local and shared memory of its blocks");
  row_storage.resize(warps.size() * program.rows);
  local_storage.resize(warps.size() * local_each);
  shared_storage.resize(blocks.size() * shared_each);
  local = {.name = "local memory", .space = Space::Local, .bytes = program.local_bytes};
  statistics.executions.resize(program.ops.size());
  if (grid.options.hazards) detector = std::make_unique<Detector>(*this);

  for (uint32_t rank = 0; rank < blocks.size(); ++rank) {
    Block& block = blocks[rank];
    block.rank = rank;
    block.shared = shared_storage.data() + rank * shared_each;
    auto add_region = [&](const std::string& name, uint32_t address, uint32_t bytes) {
      block.regions.push_back({name, Space::Shared, address, block.shared + address, bytes, false, &block,
                               detector ? &detector->shared_shadow() : nullptr});
    };
    if (program.uses_reserved_shared) add_region("reserved memory", 0, kSharedStart);
    for (const auto& variable : program.shared) add_region(variable.name, variable.address, variable.bytes);
    add_region(program.dynamic_shared_name, program.dynamic_shared_address, grid.launch.shared_bytes);
  }
  for (size_t id = 0; id < warps.size(); ++id) {
    Warp& warp = warps[id];
    warp.rows = &row_storage[id * program.rows];
    warp.cluster = this;
    warp.block = &blocks[id / grid.warps_per_block];
    warp.local = local_storage.data() + id * local_each;
    warp.index = static_cast<int>(id % grid.warps_per_block);
    warp.id = static_cast<Agent>(id);
    warp.block->warps.push_back(&warp);
    for (auto [row, value] : program.constants) warp.rows[row].fill(value);
  }
}

Cluster::~Cluster() = default;

void Cluster::start() {
  // All ones is a NaN in every float type, so a read of unwritten memory shows even with hazards off.
  std::fill(shared_storage.begin(), shared_storage.end(), std::byte{0xff});
  for (Block& block : blocks) {
    block.index = grid.block_index(number, block.rank);
    block.live_warps = grid.warps_per_block;
    block.steps = block.cluster_waits = 0;
    block.barriers = {};
    block.mbarriers.clear();
    block.warpgroups = {};
    block.exited = {};
  }
  for (Warp& warp : warps) start_warp(warp, volume(grid.launch.block));
  barrier_generation = 0;
  barrier_arriving = barrier_completed = {};
  if (detector) detector->start();
}

Cluster::Outcome Cluster::run(bool patient) {
  bool progressed_in_turn = false;
  uint32_t polling_rounds = 0;
  idle_rounds = 0;
  while (!grid.stopping) {
    progressed = polled = polled_global = false;
    bool ran = false;
    for (Warp& warp : warps) ran |= run_warp(warp);
    if (std::all_of(blocks.begin(), blocks.end(), [](const Block& block) { return block.live_warps == 0; })) {
      if (detector) detector->finish();
      return Outcome::Finished;
    }
    if (!ran) deadlock(*this);
    progressed_in_turn |= progressed;
    idle_rounds = progressed ? 0 : idle_rounds + polled;
    polling_rounds += polled_global;
    if (idle_rounds > kMaxIdleRounds && polling_rounds == 0) deadlock(*this);
    bool keeps_trying = patient && !progressed_in_turn;
    if (idle_rounds > kMaxIdleRounds || (polling_rounds >= kPollsBeforeGivingWay && !keeps_trying)) {
      return progressed_in_turn ? Outcome::Progressed : Outcome::Idle;
    }
  }
  throw Stop{};
}

}  // namespace warpsmith::sim

// A kernel takes as long as its busiest resource, or as its blocks take to pass through the GPU in waves.
#include "compiler/schedule/cost.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "ir/support/target_model.h"

namespace warpsmith::schedule {
namespace {

constexpr int kBaseRegisters = 24;  // that a thread takes beside its tiles
constexpr double kRowOutsideCost = 2;
constexpr double kFlaggedShare = 0.02;

/// What one warp does.
struct Tally {
  double instructions = 0;
  double l1_cycles = 0;
  double l2_bytes = 0;
  double straddled_bytes = 0;  // the further requests for rows that cross a line
  double waiting_cycles = 0;
  double tensor_cycles = 0;
  double atomic_cycles = 0;  // of all of L2
};

class CostModel {
 public:
  CostModel(const Kernel& kernel, const Target& target)
      : kernel_(kernel), target_(target), facts_(validate(kernel, target)) {}

  Estimate run() {
    walk(kernel_.body);
    if (ring_bytes_ > 0) wait(costs_.load_cycles * (2 + ring_bytes_ / static_cast<double>(facts_.shared_bytes)));
    const auto threads = static_cast<int>(volume(kernel_.threads));
    const int limit = register_limit(kernel_, target_);
    const auto wanted = static_cast<int>(
        ceil_div(kBaseRegisters + static_cast<int>(most_words_), memories_.register_unit) * memories_.register_unit);
    Estimate result{.registers = std::min(wanted, limit)};
    const int reserved = memories_.reserved_shared_bytes;
    const auto by_shared =
        static_cast<int>((target_.shared_bytes_per_block + reserved) / (facts_.shared_bytes + reserved));
    result.resident =
        std::min({target_.features().threads.resident_blocks, target_.threads_per_multiprocessor / threads, by_shared,
                  memories_.registers / threads / result.registers});

    const auto blocks = static_cast<double>(blocks_);
    const double multiprocessors = target_.multiprocessors * (kernel_.cluster > 2 ? costs_.cluster_share : 1);
    const double blocks_each = std::ceil(blocks / multiprocessors);
    const double block_warps = static_cast<double>(threads) / lanes_;
    const double warps_each = blocks_each * block_warps;
    const double issue =
        tally_.instructions * (wanted > limit && kernel_.pipelines.empty() ? 3 : 1) / costs_.issued_warps;
    // Warpgroups that don't ping-pong leave the tensor cores idle while they do other work.
    const double tensor = tally_.tensor_cycles + (tally_.tensor_cycles == 0 ? 0 : issue * (ping_pongs_ ? 0.3 : 1));
    const double waves = std::max(1.0, (blocks_each / result.resident + std::ceil(blocks_each / result.resident)) / 2);
    const double block_cycles =
        costs_.block_start_cycles + tally_.waiting_cycles + std::max(issue * block_warps, tally_.instructions * 2);
    const double busy_share =
        std::pow(std::min(1.0, blocks / multiprocessors), 4);  // L2 is shared, and has room to spare
    const double limits[] = {
        memory_bytes(result.resident) / (target_.bytes_per_second * costs_.bandwidth_share) * target_.cycles_per_second,
        (warps_each * tally_.l2_bytes + busy_share * warps_each * tally_.straddled_bytes) / costs_.l2_bytes,
        warps_each * tally_.l1_cycles,
        warps_each * issue,
        warps_each * tensor,
        waves * block_cycles,
        blocks * block_warps * tally_.atomic_cycles,
        blocks * costs_.block_nanoseconds * 1e-9 * target_.cycles_per_second};
    double sum = 0;
    for (const double cycles : limits) sum += std::pow(cycles, 4);  // a soft maximum, since overlap is never perfect
    result.microseconds = costs_.launch_microseconds + std::pow(sum, 0.25) / target_.cycles_per_second * 1e6;
    if (kernel_.cluster > 1 && !kernel_.pipelines.empty()) result.microseconds += costs_.cluster_microseconds;
    return result;
  }

  void operator()(const Apply& x) {
    if (!x.paired.empty()) return work(tile(x.name) / 2);
    if (std::ranges::all_of(x.operands, [&](const std::string& name) { return constants_.contains(name); }))
      return void(constants_.insert(x.name));
    if (x.op == Op::Where && constants_.contains(x.operands[0])) return;
    const bool approximated = is_approximate(x.arithmetic, kernel_.approximate) && x.op >= Op::Div;
    const DType type = facts_.symbols.at(x.operands.back()).dtype;
    work(tile(x.name) * info(x.op).cost * (approximated ? 0.6 : 1) * (size_of(type) == 8 ? 2 : 1));
  }

  void operator()(const Constant& x) { constants_.insert(x.name); }

  void operator()(const Iota& x) {
    uses_any(x.value, kernel_.threads + kernel_.grid) ? work(tile(x.name) * 2) : void(constants_.insert(x.name));
  }

  void operator()(const Lookup& x) { work(tile(x.name) * 4), loads_pending_ = false; }

  void operator()(const Load& x) {
    const Array& array = *kernel_.array(x.from.buffer);
    access(array, x.from.offset, x.guard, x.vector, false);
    work(is_narrow_float(array.dtype) ? tile(x.name) : 0);
    hold(tile(x.name) * (size_of(array.dtype) == 8 ? 2 : 1) * (x.vector.width > 1 && !revisited_ ? 0.75 : 1));
    if (array.space != Array::Space::Shared) await_loads();
  }

  void operator()(const Copy& x) { access(*kernel_.array(x.from.buffer), x.from.offset, x.guard, x.vector, false); }

  void operator()(const Store& x) {
    const Array& array = *kernel_.array(x.to.buffer);
    access(array, x.to.offset, x.guard, x.vector, true);
    if (!x.reducer) return;
    const double count = static_cast<double>(volume(facts_.axes_of({x.to.offset, x.guard}, {x.value})));
    if (array.space == Array::Space::Shared) return work(count * (array.dtype == DType::I32 ? 2 : 10));
    // Lanes that are side by side share a request, and L2 serves the requests for one line in turn.
    const double requests = offset_at(x.to.offset, 1) - offset_at(x.to.offset, 0) == 1 ? size_of(array.dtype) : lanes_;
    const double lines = std::ceil(static_cast<double>(array.elements * size_of(array.dtype)) / memories_.line_bytes);
    tally_.atomic_cycles += times_ * count * requests * costs_.atomic_cycles / std::min(lines, costs_.l2_slices);
  }

  void operator()(const AwaitCopies& x) {
    // In a ring, each wait is for the oldest of the groups in flight.
    const double groups = x.pending.is_constant() ? static_cast<double>(x.pending.constant() + 1) : times_;
    tally_.waiting_cycles += costs_.load_cycles * std::max(1.0, times_ / groups);
  }
  void operator()(const Barrier& /*x*/) { wait(costs_.barrier_cycles); }
  void operator()(const State& x) { hold(tile(x.name) * fields(x.name)); }

  void operator()(const Accumulate& x) {
    const double elements = tile(x.state) * static_cast<double>(volume(facts_.axes_of({}, x.over)));
    work(elements * (fields(x.state) > 1 ? 5 : 0.2) + tile(x.state) * (fields(x.state) - 1) * 6);
  }

  void operator()(const Combine& x) {
    const auto extent = static_cast<double>(x.axis.empty() ? 1 : facts_.symbols.at(x.axis).extent);
    const double lanes = std::clamp(lanes_ / static_cast<double>(thread_stride(kernel_, x.axis)), 1.0, extent);
    const double parts = extent / lanes * (x.cluster ? kernel_.cluster : 1);
    const double rounds =
        (std::log2(lanes) + std::log2(std::min(parts, lanes)) + std::floor(parts / lanes)) * fields(x.state);
    work(tile(x.state) * rounds * 3);
    wait(rounds * costs_.shuffle_cycles + (x.cluster   ? costs_.cluster_barrier_cycles
                                           : parts > 1 ? costs_.barrier_cycles
                                                       : 0));
    revisited_ = true;
  }

  void operator()(const Scan& x) {
    const auto threads = static_cast<double>(x.threads.empty() ? 1 : facts_.symbols.at(x.threads).extent);
    const auto outer = static_cast<double>(x.outer.empty() ? 1 : facts_.symbols.at(x.outer).extent);
    const double rounds = std::log2(std::min<double>(threads, lanes_));
    work((tile(x.names[0]) * 3 + outer * (rounds + std::floor(threads / lanes_)) * 3) * fields(x.state));
    wait(rounds * costs_.shuffle_cycles + (threads > lanes_ ? 2 * costs_.barrier_cycles : 0));
  }

  void operator()(const Sort& x) {
    const auto extent = [&](const std::string& axis) {
      return static_cast<double>(axis.empty() ? 1 : facts_.symbols.at(axis).extent);
    };
    const double words = size_of(facts_.symbols.at(x.state).dtype) / 4.0;
    const double inner = std::log2(extent(x.inner));
    const double run = std::log2(static_cast<double>(x.first)) - inner;
    // A level of a bitonic network has a step across threads for each of its bits there, and then a thread's own.
    double own = 0;
    double across = 0;
    double far = 0;  // those of `across` that leave the warp
    const auto levels = [&](double count, double bits) {
      own += count * inner;
      across += count * bits;
      far += count * std::max(0.0, bits - std::log2(lanes_));
    };
    if (x.value.empty()) {
      const double merges = std::log2(extent(x.threads)) - run;
      levels(merges, run + 1);
      far += std::clamp(std::log2(extent(x.threads) / lanes_), 0.0, merges);
    } else {
      own += extent(x.outer) * inner * (inner + 1) / 2;
      for (int level = 1; level <= run; ++level) levels(extent(x.outer), level);
      levels(extent(x.outer) - (x.fresh ? 1 : 0), run + (run > 0 ? 1 : 0));
    }
    // Comparisons and choices issue at half the rate.
    work(extent(x.inner) * (own * (4 * words - 2) + across * 5 * words));
    tally_.l1_cycles += times_ * extent(x.inner) * words * (across + far);
    wait(across * costs_.shuffle_cycles + far * 2 * costs_.barrier_cycles);
    hold(extent(x.inner) * words);
  }

  void operator()(const Rank& x) {
    const auto digits = static_cast<double>(facts_.symbols.at(x.digit).extent);
    work(tile(x.name) * (4 * std::log2(digits + 1) + 10) + 4 * std::max(digits, 256.0) / lanes_);
    wait(tile(x.name) * 2 * costs_.shuffle_cycles + 2 * costs_.barrier_cycles);
    hold(tile(x.name));
  }

  void operator()(const For& x) {
    // A persistent grid takes as long as its first block; any other as its average one.
    const bool persistent = blocks_ <= target_.multiprocessors;
    const Index count = at_usual_sizes(facts_.expanded(x.count));
    double sum = 0;
    for (const double share : {0.1, 0.3, 0.5, 0.7, 0.9}) {
      sum += static_cast<double>(count.evaluate([&](const std::string& name) {
        const Symbol& symbol = facts_.symbols.at(name);
        if (persistent && counts_.contains(name)) return static_cast<int64_t>(share * counts_[name]);
        return persistent && symbol.kind == Symbol::Kind::Grid
                   ? 0
                   : static_cast<int64_t>(share * static_cast<double>(symbol.extent) *
                                          (symbol.kind == Symbol::Kind::Thread ? 0.7 : 1));
      }));
    }
    nested(x.body, counts_[x.name] = x.usually > 0 ? x.usually : sum / 5);
    ++passes_;
  }

  void operator()(const If& x) {
    const double atomic_cycles = tally_.atomic_cycles;
    nested(x.body, kernel_.pipelines.empty() ? 0.25 : warp_share(x.condition));
    // A branch on a flag from data is there to make its atomics rare, as at the ends of sorted segments.
    bool on_flag = false;
    x.condition.for_each_atom([&](const Atom& atom) {
      on_flag |=
          !atom.name.empty() && facts_.symbols.at(atom.name).kind == Symbol::Kind::Lookup && atom.range.high == 1;
    });
    if (on_flag) tally_.atomic_cycles = std::lerp(atomic_cycles, tally_.atomic_cycles, kFlaggedShare);
  }
  void operator()(const Role& x) { nested(x.body, warp_share(x.condition)); }
  void operator()(const NamedBarrier& /*x*/) { ping_pongs_ = true; }
  void operator()(const Consume& /*x*/) { work(12); }
  void operator()(const AwaitWgmma& x) { wait(x.pending == 0 ? costs_.barrier_cycles : 0); }
  void operator()(const Pack& x) { work(tile(x.name) / 2); }
  void operator()(const Unpack& x) { work(tile(x.name) * (x.bits == 1 ? 1.4 : 1.8)); }

  void operator()(const TmaLoad& x) {
    const TensorMap& map = *kernel_.map(x.from.map);
    move_box(map);
    const double copies = times_ * static_cast<double>(volume(kernel_.threads)) / lanes_;
    ring_bytes_ += copies * box_bytes(map) * (x.multicast ? kernel_.cluster : 1);
  }

  void operator()(const TmaStore& x) { move_box(*kernel_.map(x.to.map)); }

  void operator()(const Wgmma& x) {
    const double bytes = static_cast<double>(x.depth) * size_of(kernel_.array(x.b.start.buffer)->dtype);
    const Axes& axes = facts_.symbols.at(x.state).axes;
    const auto columns = static_cast<double>(axes[axes.size() - 3].extent * units_.fragment.columns());
    const double matrices = tile(x.state) * 2 / columns;
    const double multiply_adds = tile(x.state) * lanes_ * bytes / 2;
    const double shared_rows = columns / units_.wgmma.warps + (x.a.in_registers ? 0 : units_.fragment.rows());
    const double reads = matrices * shared_rows * bytes / (memories_.banks * memories_.bank_bytes);
    tally_.tensor_cycles += times_ * std::max(multiply_adds / costs_.multiply_adds, reads * 1.4);
  }

  void operator()(const WarpMma& x) {
    const double passes = facts_.symbols.at(x.a).dtype != DType::F32 ? 1 : x.exact ? 6 : 2;
    const double count = passes * tile(x.state) / 4 * static_cast<double>(facts_.symbols.at(x.along).extent) / 4;
    if (x.exact) work(count * 2 + (tile(x.a) + tile(x.b)) * 6);
    const int multiply_adds = units_.fragment.rows() * units_.fragment.columns() * units_.depth_bytes / 2;
    tally_.tensor_cycles += times_ * count * multiply_adds / (costs_.multiply_adds * costs_.warp_mma_share);
    work(count + (facts_.symbols.at(x.a).packed.width > 1 ? 0 : tile(x.a) / 2));
  }

  template <class Other>
  void operator()(const Other& /*x*/) {}

 private:
  void walk(const Block& block) {
    for (const Statement& statement : block) std::visit(*this, statement.action);
  }

  void nested(const Block& block, double times) {
    const double outer_times = std::exchange(times_, times_ * times);
    const double outer_words = words_;
    loads_pending_ = false;
    work(4);
    walk(block);
    times_ = outer_times;
    words_ = outer_words;
    loads_pending_ = false;
  }

  /// The share of the warps here that meet a condition on threads, or that are in a loop's first round. Any other
  /// condition is taken to hold.
  double warp_share(const Index& condition) {
    for (const auto& [name, count] : counts_) {
      if (condition.uses(name) && condition.text() == name + " < 1") return 1 / std::max(count, 1.0);
    }
    if (!uses_any(condition, kernel_.threads)) return 1;
    double count = 0;
    for (int64_t thread = 0; thread < volume(kernel_.threads); thread += lanes_)
      count += static_cast<double>(offset_at(condition, thread));
    return count * lanes_ / static_cast<double>(volume(kernel_.threads));
  }

  double box_bytes(const TensorMap& map) const {
    return static_cast<double>(product(map.box)) * size_of(kernel_.array(map.array)->dtype);
  }

  void move_box(const TensorMap& map) {
    double inside = 1;
    double rows_outside = 0;  // of a box at the edge, which is slow to fill and makes its block the last to end
    for (size_t d = 0; d < map.box.size(); ++d) {
      const auto size = static_cast<double>(usual(map.sizes[d]));
      const auto box = static_cast<double>(map.box[d] * map.steps[d]);
      const double boxes = std::ceil(size / box);
      inside *= std::min(1.0, size / box);
      if (d > 0 && boxes > 1) rows_outside += (boxes - size / box) * std::min(1.0, 2 / boxes);
    }
    const double bytes = times_ * box_bytes(map) * inside;
    // A row costs one request for each line that it touches, however little of the line it takes.
    const int64_t pitch = map.strides.size() > 1 ? usual(map.strides[1]) * size_of(kernel_.array(map.array)->dtype) : 0;
    const int64_t row = map.box[0] * size_of(kernel_.array(map.array)->dtype);
    const int64_t lines = map.swizzle > 0 ? 1 : row / memories_.line_bytes + 1;
    const double requests = bytes / static_cast<double>(row) * static_cast<double>(lines) * costs_.tma_request_bytes;
    tally_.l2_bytes += requests * (1 + kRowOutsideCost * rows_outside);
    if (pitch % std::max(map.swizzle, units_.tma.global_alignment) != 0) tally_.straddled_bytes += 1.4 * requests;
    traffic_[map.array].warp_bytes += bytes;
  }

  double tile(const std::string& name) const { return static_cast<double>(volume(facts_.symbols.at(name).axes)); }
  double fields(const std::string& state) const {
    return static_cast<double>(info(facts_.symbols.at(state).reducer).fields.size());
  }
  void work(double instructions) { tally_.instructions += times_ * instructions; }
  void wait(double cycles) { tally_.waiting_cycles += times_ * cycles; }
  void hold(double words) { most_words_ = std::max(most_words_, words_ += words * (revisited_ ? 0.4 : 1)); }

  /// Loads that follow each other are in flight together.
  void await_loads() {
    if (!std::exchange(loads_pending_, true)) wait(costs_.load_cycles);
  }

  /// The offset for one thread of the first block, with one more variable set. Looked-up indices are taken to scatter.
  int64_t offset_at(const Index& offset, int64_t thread, std::string_view moved = {}, int64_t by = 0) const {
    return offset.evaluate([&](const std::string& name) -> int64_t {
      const Symbol& symbol = facts_.symbols.at(name);
      if (symbol.kind == Symbol::Kind::Size) return usual(facts_.sizes.at(name));
      if (symbol.kind == Symbol::Kind::Thread) return thread / thread_stride(kernel_, name) % symbol.extent;
      return name == moved ? by : 0;
    });
  }

  void access(const Array& array, const Index& offset, const Index& guard, const Vector& vector, bool stores) {
    const Axes axes = facts_.axes_of({offset, guard});
    const double count = static_cast<double>(volume(axes)) / vector.width;
    const int size = size_of(array.dtype);
    double address_work = 1;
    for (const Index* index : {&offset, &guard}) {
      index->for_each_atom([&](const Atom& atom) {
        if (!atom.name.empty()) return;
        const double each = static_cast<double>(volume(facts_.axes_of(atom.operands)));
        address_work += std::min(each, count) * (atom.kind <= Atom::Kind::Modulo ? 2 : 1);
      });
    }
    work(count * (stores && is_narrow_float(array.dtype) ? 1 + vector.width / 2.0
                  : guard.is(1)                          ? 1
                                                         : 3) +
         address_work + 2);
    if (array.space == Array::Space::Shared) {
      tally_.l1_cycles += times_ * count * std::max(1, vector.width * size / memories_.bank_bytes);
      return;
    }

    const int sector = memories_.sector_bytes;
    const bool lanes_differ =
        offset_at(guard, 0) != offset_at(guard, lanes_ - 1) && array.elements > volume(kernel_.threads);
    std::set<int64_t> lines;
    std::set<int64_t> sectors;
    for (int lane = 0; lane < lanes_; ++lane) {
      if (lanes_differ && offset_at(guard, lane) == 0) continue;
      const int64_t byte = offset_at(offset, lane) * size;
      lines.insert(floor_div(byte, memories_.line_bytes));
      sectors.insert(floor_div(byte, sector));
    }
    // Accesses of one thread that fall in the same sector reach L2 once, except for stores.
    double sharing = 1;
    for (const Axis& axis : axes) {
      const int step = axis.name == vector.axis ? vector.width : 1;
      const int64_t distance = std::abs(offset_at(offset, 0, axis.name, step) - offset_at(offset, 0)) * size;
      const double steps = static_cast<double>(axis.extent) / step;
      if (distance < sector && !stores)
        sharing *= std::min(steps, sector / static_cast<double>(std::max<int64_t>(distance, 1)));
    }
    const double fetched = times_ * count * static_cast<double>(sectors.size()) * sector / sharing;
    const bool stays_in_l1 = !stores && static_cast<double>(array.elements * size) <= costs_.l1_resident_bytes;
    tally_.l1_cycles += times_ * count * std::max(static_cast<double>(lines.size()), 2.0);
    // L2 must merge a store that leaves part of a sector as it was.
    const bool partial =
        stores && static_cast<int64_t>(sectors.size()) * sector >= 2 * lanes_ * vector.width * size && !lanes_differ;
    tally_.l2_bytes += stays_in_l1 ? 0 : fetched * (partial ? 2 : 1);
    Traffic& traffic = traffic_[array.name];
    traffic.warp_bytes += fetched;
    if (times_ > 1) traffic.passes.insert(passes_);
  }

  double memory_bytes(int resident) const {
    const auto blocks = static_cast<double>(blocks_);
    const double warps = blocks * static_cast<double>(volume(kernel_.threads)) / lanes_;
    const double share_at_once = std::min(1.0, resident * target_.multiprocessors / blocks);
    double total = 0;
    for (const auto& [name, traffic] : traffic_) {
      const Array& array = *kernel_.array(name);
      const auto bytes = static_cast<double>(array.elements * size_of(array.dtype));
      const double evicted = std::min(1.0, bytes * share_at_once / (0.6 * static_cast<double>(target_.l2_bytes)));
      const double rereads = traffic.passes.empty() ? 0 : static_cast<double>(traffic.passes.size() - 1) * evicted;
      total += std::min(bytes * (1 + rereads), traffic.warp_bytes * warps);
    }
    return total;
  }

  struct Traffic {
    double warp_bytes = 0;
    std::set<int> passes;  // the loops that touch it
  };

  const Kernel& kernel_;
  const Target& target_;
  const Costs& costs_ = target_.costs();
  const Memories& memories_ = target_.memories();
  const TensorUnits& units_ = target_.tensor_units();
  const int lanes_ = target_.subgroup_size();
  Facts facts_;
  const int64_t blocks_ = usual(length_of(kernel_.grid));
  Tally tally_;
  std::map<std::string, Traffic> traffic_;
  std::map<std::string, double> counts_;  // of the loops so far
  double times_ = 1;
  double words_ = 0;
  double most_words_ = 0;
  int passes_ = 0;
  bool loads_pending_ = false;
  bool revisited_ = false;
  bool ping_pongs_ = false;
  std::set<std::string> constants_;  // values that are constants once loops are unrolled
  double ring_bytes_ = 0;            // that pass through a block's pipelines
};

}  // namespace

Estimate estimate(const Kernel& kernel, const Target& target) { return CostModel(kernel, target).run(); }

}  // namespace warpsmith::schedule

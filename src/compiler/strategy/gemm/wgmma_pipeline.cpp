#include "compiler/strategy/gemm/wgmma_pipeline.h"

#include <algorithm>
#include <climits>
#include <cmath>

#include "compiler/fuse/digits.h"
#include "compiler/strategy/accesses.h"
#include "compiler/strategy/conv/transposed_epilogue.h"
#include "compiler/strategy/gemm/block_scales.h"
#include "compiler/strategy/gemm/depth_span.h"
#include "compiler/strategy/gemm/lookups_ahead.h"
#include "compiler/strategy/gemm/reducing_epilogue.h"
#include "compiler/strategy/gemm/stream_k.h"
#include "compiler/strategy/gemm/tf32_split.h"
#include "compiler/strategy/gemm/tile_order.h"

namespace warpsmith::strategy {
namespace {

using namespace schedule;

constexpr Strategy kWgmmaGemm = {"wgmma_gemm", "a wgmma GEMM"};
constexpr int kMostStages = 12;
constexpr int kFewestStagesBesideInputs = 4;    // or one less, where taps share a stage
constexpr int64_t kWordsForSumsAndLoads = 192;  // of a consumer's registers
constexpr int64_t kLeastRegisterDepth = 16;     // of an operand that is split in registers
constexpr double kRunOverhead = 4;  // in elements, up to a short depth; a longer one hides more of the stores
constexpr double kShortDepth = 256;

class WgmmaPipeline {
 public:
  WgmmaPipeline(const Region& region, const std::vector<TermId>& sums, const TmaGemm& ready, const WgmmaTiling& tiling,
                const Context& context)
      : region_(region),
        sums_(sums),
        ready_(ready),
        tiling_(tiling),
        context_(context),
        reduces_(!region.terms[sums[0]].own.empty()),
        tensors_(region.tensors),
        builder_(tensors_, context),
        f_(builder_, tiling.consumers, tiling.row_tiles),
        rows_(cover_rows(tiling.rows(context.target))),
        columns_(cover(ready.gemm.right_only, tiling.columns, halo(false))) {
    const int size = size_of(ready.gemm.type);
    depth_ = std::clamp<int64_t>(next_power_of_two(ready.along.extent), builder_.units.depth_bytes / size,
                                 deepest_step(ready.gemm, context.target) / (tiling.half_steps ? 2 : 1));
    if (ready.patched) {
      depth_ = round_up(ready.along.extent, depth_);
      patch_.emplace(*ready.patched, rows_, builder_);
      f_.subpixels = ready.patched->subpixel.extent;
    }
    steps_ = ready.gemm.depth;
    std::erase(steps_, ready.along);
    steps_.push_back(Axis::of(ready.along.name, ceil_div(ready.along.length(), depth_)));
    const auto lines = [](const std::vector<std::vector<TmaOperand>>& parts, const Side& side) {
      return parts.empty() ? 0 : std::ssize(parts) * std::ssize(parts[0]) * side.size();
    };
    stage_bytes_ =
        (lines(ready.left, rows_.with_halo(halo(true))) + lines(ready.right, columns_.with_halo(halo(false)))) *
        depth_ * size;
    const int64_t staging =
        patch_ && !reduces_ ? TransposedEpilogue::shared_bytes(region, rows_, f_, tiling.long_runs) : 0;
    is_transposed_ = staging > 0;
    if (!reduces_ && !patch_ && !tiling.stream_k && !ready.gemm.sums_in_steps())
      staged_inputs_ = Epilogue::inputs_to_stage(region, sums, rows_, columns_);
    for (;; staged_inputs_.pop_back()) {
      const int64_t epilogue_bytes =
          reduces_ || is_transposed_ ? staging : Epilogue::shared_bytes(region, columns_, f_, {}, staged_inputs_);
      stages_ = f_.stages_that_fit(stage_bytes_ + (patch_ ? patch_->stage_bytes() : 0), epilogue_bytes, kMostStages);
      if (staged_inputs_.empty() || stages_ >= kFewestStagesBesideInputs - (ready.window.taps > 1 ? 1 : 0)) break;
    }
    if (patch_) stage_bytes_ += patch_->bytes();
  }

  std::optional<Plan> build() {
    const TmaTile::Shape left_shape{.side = rows_, .along = ready_.along, .depth = depth_, .halo = halo(true)};
    const TmaTile::Shape right_shape{
        .side = columns_, .along = ready_.along, .depth = depth_, .sharers = tiling_.cluster, .halo = halo(false)};
    if (ready_.gemm.span && !slide_operands()) return std::nullopt;
    if (stages_ < 2 || (splits_left() && (tiling_.row_tiles > 1 || depth_ < kLeastRegisterDepth)) ||
        !(patch_ ? takes_patches() : TmaTile::is_possible(ready_.left[0], left_shape, builder_.units)) ||
        !TmaTile::is_possible(ready_.right[0], right_shape, builder_.units)) {
      return std::nullopt;
    }
    Kernel& kernel = builder_.kernel;
    kernel.approximate = context_.approximate || (ready_.gemm.type == DType::F32 && ready_.gemm.tf32);
    kernel.cluster = tiling_.cluster;
    order_.emplace(ready_.gemm.batch, rows_, columns_, std::ssize(sums_), tiling_.cluster, context_.target);
    units_ = order_->units();
    const int64_t workers = context_.target.multiprocessors / tiling_.cluster;
    if (tiling_.stream_k && !share_last_wave(workers)) return std::nullopt;
    if (ready_.gemm.span && most_slots(workers) >= INT_MAX) return std::nullopt;
    worker_ = builder_.axis(kernel.grid, "worker", stream_k_ ? workers : min(units_, workers));
    if (const std::optional<Index> live = reduces_ ? std::nullopt : live_batches(region_, ready_.gemm.batch))
      units_ = order_->units(Emitter(region_, builder_, {})(*live));
    rank_ = builder_.axis(kernel.grid, "rank", tiling_.cluster);
    for (const std::vector<TmaOperand>& part : ready_.left)
      left_.emplace_back(builder_, "left", part, left_shape, stages_);
    for (const std::vector<TmaOperand>& part : ready_.right)
      right_.emplace_back(builder_, "right", part, right_shape, stages_);
    if (patch_) patch_->declare(stages_);
    for (const TmaTile* tile : tiles()) {
      std::ranges::copy(tile->lookups(region_.terms), std::back_inserter(lookups_));
      if (tile->is_gathered()) gathered_ = tile;
    }
    if (gathered_ != nullptr) {
      f_.gathered_lines = gathered_->copy_rounds().extent;
      stage_bytes_ -= gathered_->stage_bytes();
    }
    pipeline_ = f_.add_pipeline("operands", stages_, tiling_.ping_pong);
    eights_ = f_.add_eights("eights", width());
    if (splits_left()) depth_eights_ = f_.add_eights("depth_eights", depth_);
    if (is_transposed_) transposed_.emplace(region_, f_, rows_, columns_, tiling_.long_runs);
    if (!reduces_ && !is_transposed_ && !tile_count().is(0))
      epilogue_.emplace(region_, f_, rows_, columns_, Array(), staged_inputs_);
    if (region_.has_totals() && !add_totals()) return std::nullopt;
    f_.add_roles([&] { produce(); }, [&] { consume(); }, splits_left() || patch_ || fp8_turns() > 1);
    Plan plan = builder_.finish("gemm", region_, kWgmmaGemm, parameters());
    if (stream_k_) add_finishing(plan);
    if (totals_ != nullptr) {
      plan.scratch = totals_->partials().scratch();
      plan.steps.push_back(totals_->partials().merging(context_));
    }
    return plan;
  }

 private:
  /// Along the axis in which the result is dense, a box's runs should fill whole lines of memory.
  Side cover(const Axes& axes, int64_t size, int64_t halo) const {
    const bool is_dense =
        !reduces_ && Access{0, region_.stores[0].offset}.stride(axes.back()) <= static_cast<double>(subpixel_count());
    const double depth =
        static_cast<double>(volume(ready_.gemm.depth) * ready_.window.taps) / static_cast<double>(subpixel_count());
    return Side::cover(axes, size, {is_dense ? kRunOverhead * std::min(1.0, kShortDepth / depth) : 0, halo});
  }

  Side cover_rows(int64_t size) const {
    const Axes& axes = ready_.gemm.left_only;
    return ready_.patched ? Patch::cover(*ready_.patched, axes, size, tiling_.long_runs, context_.target)
                          : cover(axes, size, halo(true));
  }

  bool takes_patches() const {
    return patch_->is_possible() && tiling_.row_tiles % f_.subpixels == 0 &&
           ((f_.subpixels == 1 && !tiling_.long_runs) || is_transposed_);
  }

  int64_t halo(bool left) const {
    return left == ready_.window.on_left ? (ready_.window.taps - 1) * ready_.window.lines : 0;
  }
  int64_t width() const { return columns_.size() * std::ssize(sums_); }
  int64_t fp8_turns() const {
    return ready_.gemm.promotes() && tiling_.row_tiles * width() > kMostColumnsInOneStep ? tiling_.row_tiles : 1;
  }
  bool is_split() const { return ready_.right.size() > 1; }
  bool splits_left() const { return ready_.left.size() == 1 && is_split(); }

  bool slide_operands() {
    for (std::vector<TmaOperand>* side : {&ready_.left[0], &ready_.right[0]}) {
      for (TmaOperand& operand : *side) {
        const std::optional<TmaOperand> sliding = operand.with_sliding_depth(ready_.along, depth_, builder_.units.tma);
        if (!sliding) return false;
        operand = *sliding;
      }
    }
    return true;
  }

  int64_t most_slots(int64_t workers) const {
    return ceil_div(units_.range().high, workers) * length_of(steps_).range().high;
  }

  bool share_last_wave(int64_t workers) {
    const Index steps = length_of(steps_);
    if (reduces_ || patch_ || subpixel_count() > 1 || !region_.sizes.empty() ||
        live_batches(region_, ready_.gemm.batch))
      return false;
    stream_k_ = StreamK::of({units_.constant(), steps.constant(), workers, tiling_.cluster, rows_.size() * width()});
    if (stream_k_) tensors_.push_back(stream_k_->parts(sum_type()));
    return stream_k_.has_value();
  }

  void add_finishing(Plan& plan) const {
    Region with_parts = region_;
    with_parts.tensors = tensors_;
    const auto point = [&](const Index& unit, const Index& rank, const Index& row, const Index& column) {
      return order_->tile_at(unit, rank).at(rows_, row, columns_, column);
    };
    plan.scratch.push_back(tensors_.back());
    plan.steps.push_back(best_step(stream_k_->finishing(with_parts, sums_, rows_.size(), point), context_));
  }

  /// With one tile of columns, a warpgroup keeps its totals from tile to tile.
  bool keeps_totals() const { return columns_.tiles().is(1); }
  int64_t groups_in_tile() const { return tiling_.ping_pong ? 1 : tiling_.consumers; }

  bool add_totals() {
    const auto is_by_column = [&](const Region::Store& store) {
      const std::optional<Axes> axes = distinct_along(store.offset, region_.rows);
      return !store.total || (axes && std::ranges::is_permutation(*axes, columns_.axes));
    };
    if (!epilogue_ || stream_k_ || !ready_.gemm.batch.empty() || !std::ranges::all_of(region_.stores, is_by_column))
      return false;
    const int64_t row_tiles = round_up(rows_.tiles().constant(), tiling_.cluster) * subpixel_count();
    totals_ = &epilogue_->add_totals(
        keeps_totals() ? volume({worker_, rank_}) * tiling_.consumers : row_tiles * groups_in_tile(), tensors_);
    return spare_words() >= 0;
  }

  int64_t spare_words() const {
    return kWordsForSumsAndLoads - tiling_.row_tiles * width() / 2 - (totals_ != nullptr ? totals_->words() : 0);
  }

  std::vector<TmaTile*> tiles() {
    std::vector<TmaTile*> all;
    for (std::vector<TmaTile>* side : {&left_, &right_}) {
      for (TmaTile& part : *side) all.push_back(&part);
    }
    return all;
  }

  int64_t subpixel_count() const { return volume(ready_.subpixels.axes); }
  Index tile_count() const {
    return stream_k_ ? stream_k_->whole_rounds()
                     : ((units_ - 1 - worker_.index()) / worker_.longest() + 1) * subpixel_count();
  }

  /// The slots of the ring that a block's tile takes.
  struct Slots {
    Index first;
    Index count;
    Index first_step = 0;  // of the depth
    std::optional<DepthSpan> span;
    int usual_count = 0;
  };

  /// Ahead of a role's loop over its tiles.
  void start_counting_slots() {
    if (ready_.gemm.span) slots_taken_ = builder_.state("slots_taken", Reducer::Sum, DType::I32, {});
  }

  DepthSpan span_of(const Index& number) { return {ready_.gemm, Emitter(region_, builder_, locate(number).others)}; }

  /// Each tile has a count of its own, so a role adds them up as it goes, with those of any tile that it `skips`.
  /// An empty span takes one step, of zeros.
  Slots slots_of_span(const Index& number, bool skips) {
    const auto take = [&](const Index& count) {
      builder_.add(Accumulate{slots_taken_, {builder_.define("steps", Iota{{}, DType::I32, count})}});
    };
    if (skips) take(max(span_of(max(number - 1, 0)).steps(depth_), 1) * less(0, number));
    const int64_t bound = most_slots(context_.target.multiprocessors / tiling_.cluster) + 1;
    const Lookup first{.value = builder_.read(slots_taken_), .bound = bound, .trusted = true};
    const DepthSpan span = span_of(number);
    Slots slots{.first = Index::axis(builder_.define("first_slot", first), bound),
                .count = builder_.name("last_step", max(span.steps(depth_) - 1, 0)) + 1,
                .span = span,
                .usual_count = usual_steps(region_, ready_.gemm, depth_)};
    take(slots.count);
    return slots;
  }

  void for_each_step(const Slots& slots, const std::function<void(const Index& step)>& body) {
    builder_.loop("step", slots.count, body, /*unroll=*/1, slots.usual_count);
  }

  Slots slots_of(const Index& number, bool skips = false) {
    if (ready_.gemm.span) return slots_of_span(number, skips);
    if (subpixel_count() == 1) return {number * length_of(steps_), length_of(steps_)};
    std::vector<int64_t> counts;
    std::vector<int64_t> firsts;
    int64_t total = 0;
    for (int64_t subpixel = 0; subpixel < subpixel_count(); ++subpixel) {
      firsts.push_back(total);
      counts.push_back(1);
      for (const Index& each : taps_in(subpixel)) counts.back() *= each.constant();
      total += counts.back();
    }
    const Index subpixel = number % subpixel_count();
    return {builder_.name("first_slot", number / subpixel_count() * total + entry_at(firsts, subpixel)),
            builder_.name("last_step", entry_at(counts, subpixel) - 1) + 1};
  }

  Shape taps_in(const Index& subpixel) const {
    Shape counts;
    for (const Axis& axis : steps_) counts.push_back(ready_.subpixels.count(axis, subpixel));
    return counts;
  }

  ResultTile own_tile(const Index& unit) {
    ResultTile tile = order_->tile_at(unit, rank_.index(), &builder_);
    tile.first_row = tiling_.ping_pong ? 0 : f_.first_row();
    return tile;
  }

  ResultTile locate(const Index& number) {
    const Index unit = builder_.name("tile_number", number / subpixel_count() * worker_.longest() + worker_.index());
    ResultTile tile = own_tile(unit % units_.range().high);
    tile.others.place(ready_.subpixels.axes, number % subpixel_count(), 1);
    return tile;
  }

  void for_each_segment(const std::function<void(const Index& unit, const Slots& slots)>& body) {
    if (!stream_k_) return;
    builder_.loop("segment", stream_k_->segments(worker_.index()), [&](const Index& number) {
      const StreamK::Segment segment = stream_k_->segment(worker_.index(), number, builder_);
      body(segment.unit, {segment.first_slot, segment.steps, segment.first_step});
    });
  }

  const Index& number_in(const TmaTile* part, const ResultTile& tile) const {
    const auto is_it = [&](const TmaTile& each) { return &each == part; };
    return std::ranges::any_of(left_, is_it) ? tile.row_tile : tile.column_tile;
  }

  /// At a tile, and at the lines of it that this thread gathers.
  Emitter producer_at(const ResultTile& tile) {
    Emitter emitter(region_, builder_, tile.others);
    if (gathered_ != nullptr)
      gathered_->place_lines(emitter.placement, number_in(gathered_, tile), f_.thread_in_group());
    return emitter;
  }

  void produce() {
    if (!tile_count().is(0)) {
      // A block may have no tile, if their number is looked up.
      builder_.when(lookups_.empty() ? 1 : less(0, tile_count()), [&] { load_whole_tiles(); });
    }
    for_each_segment([&](const Index& unit, const Slots& slots) {
      const ResultTile tile = own_tile(unit);
      load_tile(tile, producer_at(tile), slots, 0);
    });
  }

  void load_whole_tiles() {
    const auto at = [&](const Index& round) { return producer_at(locate(max(min(round, tile_count() - 1), 0))); };
    LookupsAhead ahead(builder_, region_, lookups_, gathered_ != nullptr ? gathered_->axes() : Axes(),
                       gathered_ != nullptr ? gathered_->copy_rounds() : Axis(), at);
    start_counting_slots();
    builder_.loop("round", tile_count(), [&](const Index& round) {
      const ResultTile tile = locate(round);
      Emitter emitter = producer_at(tile);
      ahead.begin(round, emitter);
      load_tile(tile, emitter, slots_of(round), round % subpixel_count());
      ahead.end();
    });
  }

  void load_tile(const ResultTile& tile, Emitter emitter, const Slots& slots, const Index& subpixel) {
    Shape counts = taps_in(subpixel);
    Shape firsts;
    for (size_t d = 0; d < steps_.size(); ++d) {
      firsts.push_back(builder_.name("first_tap", ready_.subpixels.first(steps_[d], subpixel)));
      if (ready_.subpixels.taps.contains(steps_[d].name)) counts[d] = builder_.name("last_tap", counts[d] - 1) + 1;
    }
    for (const TermId id : lookups_) emitter(region_.terms.variable(id));
    const Bindings& of_tile = emitter.placement.values;
    for_each_step(slots, [&](const Index& step) {
      const Slot slot{pipeline_, builder_.name("slot", slots.first + step)};
      Bindings others = depth_at(slots.first_step + step, firsts, counts);
      if (slots.span) others = sliding_box(*slots.span, step, ready_.along, depth_, builder_);
      others.insert(of_tile.begin(), of_tile.end());
      if (f_.gathers()) builder_.add(AwaitFree{slot});
      builder_.when(f_.gathers() ? less(f_.thread_in_group(), 1) : 1, [&] {
        builder_.add(Acquire{slot, stage_bytes_});
        if (patch_) patch_->load(slot, tile.row_tile, others);
        for (TmaTile* part : tiles()) {
          if (!part->is_gathered()) part->load(slot, number_in(part, tile), others, rank_.index());
        }
      });
      if (gathered_ == nullptr) return;
      gathered_->gather(emitter, slot.number, others, f_.thread_in_group());
      builder_.add(CopiesFill{slot});
    });
  }

  /// The first value of each depth axis in a step, of those that have `counts` from `firsts` on.
  Bindings depth_at(const Index& step, const Shape& firsts, const Shape& counts) const {
    const Shape point = unflatten(step, counts);
    Bindings values;
    for (size_t d = 0; d < steps_.size(); ++d) values[steps_[d].name] = firsts[d] + point[d];
    values[ready_.along.name] = values[ready_.along.name] * depth_;
    return values;
  }

  /// wgmma reads through another proxy than the one that cp.async writes through.
  void await_stage(const Index& slot) {
    builder_.add(Consume{{pipeline_, slot}});
    if (f_.gathers()) builder_.add(Barrier{.warp = true, .for_copies = true});
  }

  void consume() {
    const Index own = f_.consumer();
    const Index rounds = tiling_.ping_pong ? (tile_count() + 1 - own) / 2 : tile_count();
    start_counting_slots();
    const bool carries_totals = totals_ != nullptr && keeps_totals();
    if (carries_totals) totals_->start();
    if (!rounds.is(0))
      builder_.loop("round", rounds,
                    [&](const Index& round) { compute_tile(tiling_.ping_pong ? round * 2 + own : round); });
    for_each_segment([&](const Index& unit, const Slots& slots) {
      const ResultTile tile = own_tile(unit);
      const std::string part = sums_of(tile, slots, 0, add_state("sum"));
      const Array parts = builder_.parameter(static_cast<int>(tensors_.size()) - 1, true);
      const Index place = (tile.first_row + f_.row(f_.tile.index())) * width() + f_.column(eights_);
      const Index start = stream_k_->part_start(worker_.index(), unit, rank_.index());
      builder_.add(Store{{parts.name, start + place}, part, {f_.pair.name, 2}});
    });
    if (carries_totals) totals_->store(position_in({worker_, rank_}) * tiling_.consumers + own, 0);
    if (epilogue_) epilogue_->finish();
  }

  void compute_tile(const Index& number) {
    const ResultTile tile = locate(number);
    if (epilogue_ && !patch_ && !ready_.gemm.sums_in_steps()) epilogue_->load_ahead(tile, sums_, spare_words());
    const Slots slots = slots_of(number, /*skips=*/tiling_.ping_pong);
    const std::string sum = add_state("sum");
    if (tiling_.ping_pong)
      builder_.when(less(0, number), [&] { builder_.add(f_.ping_pong(f_.consumer(), /*waits=*/true)); });
    const std::string result = sums_of(tile, slots, number, sum);
    const std::string typed = builder_.define("gemm", Apply{{}, Op::Cast, {result}, region_.terms[sums_[0]].dtype});
    std::vector<Epilogue::Source> sources;
    for (const TermId id : sums_) sources.push_back({id, typed, std::ssize(sources) * columns_.size()});
    if (transposed_) return transposed_->store(tile, eights_, sources[0]);
    if (reduces_) return reduce_and_store(region_, f_, rows_, columns_, tile, eights_, sources);
    const bool has_own_totals = totals_ != nullptr && !keeps_totals();
    if (has_own_totals) totals_->start();
    epilogue_->store(tile, eights_, sources);
    if (!has_own_totals) return;
    const Index row_tile = tile.row_tile * subpixel_count() + number % subpixel_count();
    totals_->store(row_tile * groups_in_tile() + f_.consumer() % groups_in_tile(), tile.column_tile);
  }

  /// Multiplies the block's tile `number` into the state `sum`, and gives its value.
  std::string sums_of(const ResultTile& tile, const Slots& slots, const Index& number, const std::string& sum) {
    patch_                   ? multiply_patches(sum, slots, number, tile)
    : ready_.gemm.promotes() ? multiply_promoted(sum, slots, number, tile)
    : is_split()             ? multiply_split(sum, slots, number, tile)
                             : multiply(sum, slots, number, tile);
    return builder_.define("gemm", Field{{}, sum, "value"});
  }

  DType sum_type() const { return is_float(ready_.gemm.type) ? DType::F32 : DType::I32; }
  std::string add_state(std::string_view name) {
    return builder_.state(name, Reducer::Sum, sum_type(), f_.axes(eights_));
  }

  /// A tap reads a convolution's input some runs further on, and its own part of the weights.
  int64_t first_line(int64_t tap, bool left) const {
    const Side& side = left ? rows_ : columns_;
    return tap * (halo(left) > 0 ? ready_.window.lines * side.box.back() : side.size());
  }

  Matrix left_matrix(size_t part, const Index& slot, const ResultTile& tile, int64_t tap = 0) const {
    return left_[part].matrix(slot, tile.first_row + f_.tile.index() * f_.wgmma_rows + first_line(tap, true));
  }

  void pass_tensor_cores(const Index& number) {
    if (!tiling_.ping_pong) return;
    builder_.when(less(number + 1, tile_count()),
                  [&] { builder_.add(f_.ping_pong(1 - f_.consumer(), /*waits=*/false)); });
  }

  /// A stage is released one step late, so that the tensor cores always have the next step's work.
  void multiply(const std::string& sum, const Slots& slots, const Index& number, const ResultTile& tile) {
    for_each_step(slots, [&](const Index& step) {
      const Index slot = builder_.name("slot", slots.first + step);
      await_stage(slot);
      for (int64_t tap = 0; tap < ready_.window.taps; ++tap) {
        builder_.add(Wgmma{sum, left_matrix(0, slot, tile, tap), right_[0].matrix(slot, first_line(tap, false)), depth_,
                           /*fresh=*/false, /*open=*/tap + 1 < ready_.window.taps});
      }
      if (!staged_inputs_.empty()) builder_.when(less(step, 1), [&] { epilogue_->copy_ahead(tile); });
      builder_.add(AwaitWgmma{1});
      builder_.when(less(0, step), [&] { builder_.add(Release{{pipeline_, slot - 1}}); });
    });
    pass_tensor_cores(number);
    builder_.add(AwaitWgmma{0, {sum}});
    builder_.add(Release{{pipeline_, slots.first + slots.count - 1}});
  }

  /// The threads fetch the operand for one panel of the weights while the panel before it is multiplied.
  void multiply_patches(const std::string& sum, const Slots& slots, const Index& number, const ResultTile& tile) {
    const int size = size_of(ready_.gemm.type);
    const int64_t depth = round_up(ready_.along.extent * size, builder_.units.depth_bytes) / size;
    const int64_t panel = builder_.units.tma.widest_swizzle / size;
    std::map<int64_t, Axis> eights;
    for_each_step(slots, [&](const Index& step) {
      const Index slot = builder_.name("slot", slots.first + step);
      await_stage(slot);
      Matrix weights = right_[0].matrix(slot, f_.tile.index() % f_.subpixels * columns_.size());
      for (int64_t first = 0; first < depth; first += panel) {
        const int64_t length = std::min<int64_t>(depth - first, panel);
        if (!eights.contains(length)) eights[length] = f_.add_eights("depth_eights", length);
        builder_.add(Wgmma{sum, patch_->operand(f_, slot, tile.first_row, first, eights[length]), weights, length});
        if (first > 0 && first + length < depth) builder_.add(AwaitWgmma{1});
        weights.start.offset = weights.start.offset + weights.panel;
      }
      builder_.when(less(slots.count - 2, step), [&] { pass_tensor_cores(number); });
      builder_.add(AwaitWgmma{0, {sum}});
      builder_.add(Release{{pipeline_, slot}});
    });
  }

  /// Tensor cores cut their sums towards zero, so each step's sum starts afresh and joins the total by a rounded
  /// addition. Where registers are short, the row tiles take turns with one such sum.
  void multiply_promoted(const std::string& sum, const Slots& slots, const Index& number, const ResultTile& tile) {
    const int64_t turns = fp8_turns();
    Names axes = f_.axes(eights_);
    if (turns > 1) std::erase(axes, f_.tile.name);
    const std::string partial = builder_.state("partial", Reducer::Sum, DType::F32, axes);
    StepScales scales(ready_.gemm, f_, eights_, [&](const Index& step) {
      Placement place = tile.at(rows_, f_.row(f_.tile.index()), columns_, f_.column(eights_) % columns_.size());
      place.values.merge(depth_at(slots.first_step + step, Shape(steps_.size()), taps_in(0)));
      return Emitter(region_, builder_, place);
    });
    for_each_step(slots, [&](const Index& step) {
      const Index slot = builder_.name("slot", slots.first + step);
      const Names scale = scales.begin(step, slots.count);
      await_stage(slot);
      for (int64_t turn = 0; turn < turns; ++turn) {
        Matrix left = left_matrix(0, slot, tile);
        if (turns > 1) left.start.offset = left.start.offset.substitute({{f_.tile.name, turn}});
        builder_.add(Wgmma{partial, left, right_[0].matrix(slot), depth_, /*fresh=*/true});
        builder_.add(AwaitWgmma{0, {partial}});
        if (turn + 1 == turns) builder_.add(Release{{pipeline_, slot}});
        const std::string step_sum = builder_.define("step_sum", Field{{}, partial, "value"});
        const Index in_turn = turns > 1 ? equal(f_.tile.index(), turn) : 1;
        if (scale.empty()) builder_.add(Accumulate{.state = sum, .values = {step_sum}, .guard = in_turn});
        for (int64_t n = 0; n < std::ssize(scale); ++n) {
          const Index in_sum = equal(f_.column(eights_) / columns_.size(), n);
          const std::string own =
              turns > 1 ? builder_.define("scale", Pick{{}, scale[n], {f_.tile.name}, {turn}}) : scale[n];
          builder_.add(Accumulate{
              .state = sum, .values = {builder_.apply(Op::Mul, {step_sum, own})}, .guard = both(in_turn, in_sum)});
        }
      }
      scales.end();
    });
    pass_tensor_cores(number);
  }

  /// The same for the high parts of strict f32. The products with a low part have a scale of their own, and are too
  /// small for the cutting to matter.
  void multiply_split(const std::string& sum, const Slots& slots, const Index& number, const ResultTile& tile) {
    const std::string partial = add_state("partial");
    const std::string small = add_state("small");
    for_each_step(slots, [&](const Index& step) {
      const Index slot = builder_.name("slot", slots.first + step);
      await_stage(slot);
      const auto [high, low] = splits_left() ? split_in_registers(f_, left_[0], slot, tile.first_row, depth_eights_)
                                             : std::array{left_matrix(0, slot, tile), left_matrix(1, slot, tile)};
      builder_.add(Wgmma{partial, high, right_[0].matrix(slot), depth_, /*fresh=*/true});
      builder_.add(Wgmma{small, low, right_[0].matrix(slot), depth_, /*fresh=*/false, /*open=*/true});
      builder_.add(Wgmma{small, high, right_[1].matrix(slot), depth_});
      builder_.add(AwaitWgmma{1, {partial}});
      builder_.add(Accumulate{sum, {builder_.define("step_sum", Field{{}, partial, "value"})}});
      builder_.add(AwaitWgmma{0, {small}});
      builder_.add(Release{{pipeline_, slot}});
    });
    pass_tensor_cores(number);
    builder_.add(Accumulate{
        sum,
        {builder_.apply(Op::Mul, {builder_.read(small),
                                  builder_.number(1 / (splits_left() ? kCutLowPartScale : kLowPartScale))})}});
  }

  Parameters parameters() const {
    Parameters p;
    p.add("rows", rows_.box_text(), " in tiles of ({0})").add("columns", columns_.box_text(), " x ({0})");
    p.add("depth", depth_, " x {0}").add("stages", stages_, " in {0} TMA stages");
    p.add("warpgroups", tiling_.consumers, ", on {0} warpgroup{s}");
    if (tiling_.ping_pong) p.flag("ping_pong", " in ping-pong");
    p.add("rows_along", rows_.axes.back().name, ", with rows along {0}");
    if (patch_) p.add("patch_depth", ready_.along.extent, "; {0} of the depth from each patch of the input");
    if (tiling_.long_runs) p.flag("long_runs", "; a warpgroup stores whole runs");
    if (ready_.window.taps > 1) p.add("shared_taps", ready_.window.taps, "; {0} taps share a box");
    if (subpixel_count() > 1) p.add("subpixels", subpixel_count(), "; {0} subpixels one after another");
    if (tiling_.cluster > 1) p.add("cluster", tiling_.cluster, "; a cluster of {0} multicasts the right operand");
    if (stream_k_) p.flag("stream_k", "; stream-K shares out the last wave");
    if (!staged_inputs_.empty()) p.flag("staged_inputs", "; the epilogue's inputs come by cp.async");
    if (totals_ != nullptr) p.flag("tile_totals", "; the epilogue reduces the columns");
    if (f_.gathers()) p.flag("gathered", "; cp.async gathers an operand's lines");
    if (!ready_.gemm.right_scales.empty()) p.flag("block_scales", "; each step's fp8 sum is scaled");
    if (is_split()) p.flag("split_tf32", "; each operand is two TF32 numbers");
    if (splits_left()) p.flag("split_in_registers", ", the left one from registers");
    return p;
  }

  const Region& region_;
  const std::vector<TermId>& sums_;
  TmaGemm ready_;
  const WgmmaTiling& tiling_;
  const Context& context_;
  bool reduces_;
  std::vector<SizedTensor> tensors_;  // the region's, and then stream-K's parts or the totals' partials
  Builder builder_;
  Fragments f_;
  Side rows_;
  Side columns_;
  int64_t depth_ = 0;
  int64_t stage_bytes_ = 0;
  int stages_ = 0;
  Axes steps_;
  std::optional<TileOrder> order_;
  Index units_;  // that are computed
  Axis worker_, rank_, eights_, depth_eights_;
  std::vector<TmaTile> left_;
  std::vector<TmaTile> right_;
  const TmaTile* gathered_ = nullptr;  // one of those
  std::vector<TermId> lookups_;        // that loading them takes
  std::string pipeline_;
  std::string slots_taken_;  // the present role's state, in a ragged GEMM
  std::optional<StreamK> stream_k_;
  std::optional<Patch> patch_;
  bool is_transposed_ = false;
  std::vector<TermId> staged_inputs_;
  std::optional<Epilogue> epilogue_;
  TileTotals* totals_ = nullptr;  // the epilogue's
  std::optional<TransposedEpilogue> transposed_;
};

}  // namespace

std::optional<Plan> wgmma_gemm(const Region& region, const std::vector<TermId>& sums, const TmaGemm& ready,
                               const WgmmaTiling& tiling, const Context& context) {
  return WgmmaPipeline(region, sums, ready, tiling, context).build();
}

}  // namespace warpsmith::strategy

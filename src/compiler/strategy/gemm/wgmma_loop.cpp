// A tile loop in one kernel. A warpgroup keeps a wgmma's rows of the state in its accumulators, and every left operand
// comes from its own registers, so no warp waits for another. An f32 operand is a high and a low piece of bf16.
#include "compiler/strategy/gemm/wgmma_loop.h"

#include <algorithm>
#include <deque>

#include "compiler/strategy/accesses.h"
#include "compiler/strategy/gemm/gemm.h"
#include "compiler/strategy/gemm/step_tiles.h"

namespace warpsmith::strategy {
namespace {

constexpr Strategy kWgmmaLoop = {"wgmma_loop", "the state in wgmma accumulators"};
constexpr int64_t kBf16Bits = -0x10000;  // of an f32

class WgmmaLoop {
 public:
  using Held = TileSteps::Held;

  /// With `overlaps`, work on a GEMM's result starts while later ones run, which takes more registers.
  WgmmaLoop(const Region& region, int consumers, bool overlaps, const Context& context)
      : region_(region),
        held_(region.steps.value().held),
        overlaps_(overlaps),
        builder_(region.tensors, context),
        f_(builder_, consumers, 1),
        rows_(f_.wgmma_rows * consumers),
        tiles_(region, f_, reads(), rows_) {}

  std::optional<Plan> build() {
    if (tiles_.stages() == 0) return {};
    place_threads();
    const int64_t count = region_.rows[0].extent;
    // The producer follows the order in which the consumers wait.
    const schedule::Block consumers = builder_.block([&] {
      start_states();
      builder_.loop("step", count, [&](const Index& step) { add_step(step); });
    });
    const auto produce = [&] {
      builder_.loop("step", count, [&](const Index& step) { tiles_.fill(step, at(step).values, row_tile_); });
    };
    const auto consume = [&] {
      for (const schedule::Statement& statement : consumers) builder_.add(statement.action);
    };
    f_.add_roles(produce, consume, /*frugal_producer=*/true);
    Parameters p;
    p.add("warpgroups", f_.consumers, ", on {0} warpgroup{s}")
        .add("stages", tiles_.stages(), ", with {0} TMA stage{s}");
    if (overlaps_) p.flag("overlaps", ", and GEMMs that overlap other work");
    return builder_.finish("loop", region_, kWgmmaLoop, p);
  }

 private:
  /// The terms that threads work out at each step.
  std::vector<TermId> step_terms() const {
    std::vector<TermId> roots = region_.stored_terms();
    for (const Held& held : held_) std::ranges::copy(held.sources(), std::back_inserter(roots));
    return region_.terms.needed_by(roots);
  }

  std::vector<TermId> reads() const {
    std::vector<TermId> loads = step_terms();
    std::erase_if(loads, [&](TermId id) { return !is_direct_load(region_.terms, id); });
    for (const Held& held : held_) {
      for (const TileSteps::Product& each : held.products) std::ranges::copy(each.right, std::back_inserter(loads));
    }
    return loads;
  }

  void place_threads() {
    const Axis& row = region_.rows.back();
    const Axes batch(region_.rows.begin() + 1, region_.rows.end() - 1);
    placement_.place(batch, builder_.axis(builder_.kernel.grid, "batch", volume(batch)).index(), 1);
    row_tile_ = builder_.axis(builder_.kernel.grid, "row_tile", ceil_div(row.extent, rows_)).index();
    // Rows may lie in any order, so a thread's two are neighbours, which one access serves.
    in_tile_[row.name] = f_.first_row() + f_.warp_row(0) + position_in({f_.octet, f_.half});
    placement_.place({row}, row_tile_ * rows_ + in_tile_[row.name]);
    for (const Axis& column : region_.columns) {
      if (column != TileSteps::column(column.extent)) continue;
      eights_[column.name] = f_.add_eights(column.name + "_eights", column.extent);
      placement_.values[column.name] = in_tile_[column.name] = f_.column(eights_[column.name]);
    }
  }

  Placement at(const Index& step) const {
    const Axis& slice = region_.rows[0];
    Placement placement = placement_;
    placement.values[slice.name] = region_.steps.value().slice_at(step, slice.extent);
    return placement;
  }

  std::string add_accumulator(std::string_view name, const Held& held, Emitter& emitter) {
    std::string state = builder_.state(name, Reducer::Sum, DType::F32, f_.axes(eights_.at(held.column.name)));
    if (held.start >= 0) builder_.add(schedule::Assign{state, emitter(held.start)});
    return state;
  }

  void start_states() {
    Emitter emitter(region_, builder_, at(0));
    for (const Held& held : held_) {
      if (held.kind == Held::Kind::Carried) states_.push_back(add_accumulator("state", held, emitter));
    }
  }

  bool is_ready(const std::vector<TermId>& roots, const Emitter& emitter) const {
    return std::ranges::all_of(region_.terms.needed_by(roots), [&](TermId id) {
      return region_.terms[id].kind != Term::Kind::Held || emitter.known.contains(id);
    });
  }

  void add_step(const Index& step) {
    Emitter emitter(region_, builder_, at(step));
    emitter.provide = [&](Emitter&, TermId id) {
      return tiles_.has(id) ? std::optional(tiles_.read(id, step, in_tile_)) : std::nullopt;
    };
    for (const TermId id : step_terms()) {
      if (is_direct_load(region_.terms, id) && !tiles_.has(id)) emitter(id);
    }
    for (size_t n = 0; n < states_.size(); ++n) emitter.known[held_[n].term] = builder_.read(states_[n]);
    std::vector<Held> waiting(held_.begin() + std::ssize(states_), held_.end());
    std::vector<Region::Store> stores;
    std::vector<Region::Store> last_stores;
    for (const Region::Store& store : region_.stores)
      (store.offset.uses(region_.rows[0].name) ? stores : last_stores).push_back(store);
    store_ready(stores, emitter);  // the state, before its registers serve another GEMM
    while (!waiting.empty() || !running_.empty()) {
      std::erase_if(waiting, [&](const Held& held) {
        if (!is_ready(held.sources(), emitter)) return false;
        held.kind == Held::Kind::Gemm ? start_gemm(held, emitter, step) : add_row_sum(held, emitter);
        return true;
      });
      store_ready(stores, emitter);
      if (!running_.empty()) await_gemms(overlaps_ ? 1 : running_.size(), emitter, step);
    }
    store_ready(stores, emitter);
    for (const Region::Store& store : last_stores) emitter(store.value);
    builder_.when(less(region_.rows[0].extent - 2, step), [&] {
      Emitter last = emitter;
      store_ready(last_stores, last);
    });
    for (size_t n = 0; n < states_.size(); ++n) builder_.add(schedule::Assign{states_[n], emitter(held_[n].next)});
  }

  void store_ready(std::vector<Region::Store>& stores, Emitter& emitter) {
    std::erase_if(stores, [&](const Region::Store& store) {
      if (!is_ready(store.sources(), emitter)) return false;
      emitter.store(store, region_.per_column(store) ? 1 : less(f_.quad.index(), 1));
      return true;
    });
  }

  void add_row_sum(const Held& held, Emitter& emitter) {
    const std::string sum = builder_.state("row_sum", Reducer::Sum, DType::F32, f_.row_axes());
    builder_.add(schedule::Accumulate{sum, {emitter(held.start)}, {eights_.at(held.column.name).name, f_.pair.name}});
    builder_.add(schedule::Combine{sum, f_.quad.name});
    emitter.known[held.term] = builder_.read(sum);
  }

  std::vector<schedule::Matrix> pieces_of(TermId left, Emitter& emitter) {
    const TermId narrow = before_widening(region_.terms, left);
    if (region_.terms[narrow].dtype == DType::BF16) return {f_.packed(emitter(narrow))};
    const std::string high = builder_.on_bits(Op::And, emitter(left), kBf16Bits);
    const std::string low = builder_.apply(Op::Sub, {emitter(left), high});
    return {f_.packed(builder_.apply(Op::Cast, {high}, DType::BF16), "high"),
            f_.packed(builder_.apply(Op::Cast, {low}, DType::BF16), "low")};
  }

  /// The product of two low pieces is left out.
  void start_gemm(const Held& held, Emitter& emitter, const Index& step) {
    std::vector<schedule::Wgmma> gemms;
    for (const TileSteps::Product& product : held.products) {
      const std::vector<schedule::Matrix> left = pieces_of(product.left, emitter);
      for (size_t a = 0; a < left.size(); ++a) {
        for (size_t b = 0; b < product.right.size() && a + b < 2; ++b)
          gemms.push_back({{}, left[a], tiles_.matrix(product.right[b], step, product.depth), product.depth.extent});
      }
    }
    const std::string sum = add_accumulator("sum", held, emitter);
    for (schedule::Wgmma& gemm : gemms) {
      gemm.state = sum;
      gemm.fresh = held.start < 0 && &gemm == gemms.data();
      gemm.open = &gemm != &gemms.back();
      builder_.add(gemm);
    }
    running_.emplace_back(held, sum);
  }

  void await_gemms(size_t count, Emitter& emitter, const Index& step) {
    schedule::AwaitWgmma await{static_cast<int>(running_.size() - count)};
    for (size_t n = 0; n < count; ++n) await.states.push_back(running_[n].second);
    builder_.add(await);
    for (size_t n = 0; n < count; ++n, running_.pop_front()) {
      const auto& [held, sum] = running_.front();
      emitter.known[held.term] = builder_.read(sum);
      for (const TileSteps::Product& product : held.products) {
        for (const TermId piece : product.right) tiles_.finish(piece, step);
      }
    }
  }

  const Region& region_;
  const std::vector<Held>& held_;
  bool overlaps_;
  Builder builder_;
  Fragments f_;
  int64_t rows_;  // of a block
  StepTiles tiles_;
  Index row_tile_;
  Placement placement_;  // of every axis but the slice
  Bindings in_tile_;
  std::map<std::string, Axis> eights_;
  schedule::Names states_;
  std::deque<std::pair<Held, std::string>> running_;
};

}  // namespace

Plans wgmma_loop_plans(const Region& region, const Context& context) {
  Plans plans;
  const bool has_rows_for_two = region.rows.back().extent > context.target.tensor_units().wgmma_rows();
  for (int consumers = has_rows_for_two ? 2 : 1; consumers > 0; --consumers) {
    for (const bool overlaps : {false, true}) {
      if (std::optional<Plan> plan = WgmmaLoop(region, consumers, overlaps, context).build())
        offer(std::move(*plan), context, plans);
    }
  }
  rank(plans);
  return plans;
}

}  // namespace warpsmith::strategy

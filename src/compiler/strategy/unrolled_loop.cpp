// A short tile loop with no GEMM, as forward substitution is. A thread has a row, and the steps are written out, so
// conditions on the step and the column cost nothing. What a block's rows share is brought to shared memory first.
#include "compiler/strategy/unrolled_loop.h"

#include <set>

#include "compiler/strategy/emitter.h"
#include "compiler/strategy/gemm/gemm.h"
#include "compiler/strategy/tiling.h"

namespace warpsmith::strategy {
namespace {

constexpr Strategy kUnrolledLoop = {"unrolled_loop", "a thread takes a row through all the steps, which are unrolled"};
constexpr int64_t kStepsInLoop = 8;  // NVRTC does not unroll a much larger loop, whatever it is told

class UnrolledLoop {
 public:
  UnrolledLoop(const Region& region, const Context& context)
      : region_(region),
        held_(region.steps.value().held),
        builder_(region.tensors, context),
        outside_(region, builder_, {}) {}

  Plan build() {
    schedule::Kernel& kernel = builder_.kernel;
    const Axes batch(region_.rows.begin() + 1, region_.rows.end() - 1);
    outside_.placement.place(batch, builder_.axis(kernel.grid, "batch", volume(batch)).index(), 1);
    thread_ = builder_.axis(kernel.threads, "thread",
                            std::min(round_up(row_.extent, builder_.target.subgroup_size()), kSmallBlock));
    const Axis row_tile = builder_.axis(kernel.grid, "row_tile", ceil_div(row_.extent, thread_.extent));
    // From the last, so that a load that is widened is staged so, once for all the rows.
    std::set<TermId> loads;
    for (TermId id = region_.terms.size(); id-- > 0;) {
      const TermId load = before_widening(region_.terms, id);
      const Index& offset = region_.terms[load].index;
      const bool is_shared = offset.uses(slice_.name) && offset.uses(column_.name) && !offset.uses(row_.name);
      if (is_direct_load(region_.terms, load) && is_shared && loads.insert(load).second) stage(id);
    }
    if (!staged_.empty()) builder_.add(schedule::Barrier{});
    own_ = builder_.axis(kernel.registers, "column", column_.extent);
    outside_.placement.place({row_}, position_in({row_tile, thread_}));
    outside_.placement.place({column_}, own_.index(), 1);
    state_ = builder_.state("state", Reducer::Sum, region_.terms[held_[0].term].dtype, {own_.name});
    builder_.add(schedule::Assign{state_, outside_(held_[0].start)});
    for (int64_t first = 0; first < slice_.extent; first += kStepsInLoop) {
      const int64_t count = std::min(kStepsInLoop, slice_.extent - first);
      builder_.loop(
          "step", count, [&](const Index& step) { add_step(first + step); }, static_cast<int>(count));
    }
    return builder_.finish("loop", region_, kUnrolledLoop, {});
  }

 private:
  void stage(TermId load) {
    const DType type = region_.terms[load].dtype;
    const int64_t elements = slice_.extent * column_.extent;
    const Axis run = builder_.window_axis("run", builder_.vector_of(type));
    const Axis round = builder_.window_axis("round", ceil_div(elements, thread_.extent * run.extent));
    const Index place = position_in({round, thread_, run});
    const schedule::Array& array = staged_[load] = builder_.shared("steps", type, elements);
    Emitter all = outside_;
    all.placement.place({slice_, column_}, place);
    const Index exists = less(place, elements);
    builder_.add(schedule::Store{{array.name, place}, all(load), builder_.widest(array, place, exists), exists});
  }

  void add_step(const Index& step) {
    const Index slice = region_.steps.value().slice_at(step, slice_.extent);
    Emitter emitter = outside_;
    emitter.placement.values[slice_.name] = slice;
    emitter.known[held_[0].term] = builder_.read(state_);
    for (const auto& [load, array] : staged_) {
      const Index place = slice * column_.extent + own_.index();
      emitter.known[load] =
          builder_.define("staged", schedule::Load{{}, {array.name, place}, builder_.widest(array, place, 1)});
    }
    for (const TileSteps::Held& sum : std::span(held_).subspan(1))
      emitter.known[sum.term] = row_sum(sum.start, emitter);
    for (const Region::Store& store : region_.stores) {
      emitter(store.value);
      builder_.when(store.offset.uses(slice_.name) ? 1 : less(slice_.extent - 2, step),
                    [&] { Emitter(emitter).store(store); });
    }
    builder_.add(schedule::Assign{state_, emitter(held_[0].next)});
  }

  /// An element that is 0 by its place is skipped, since no compiler may leave out the addition of a zero.
  std::string row_sum(TermId element, Emitter& emitter) {
    const Terms& terms = region_.terms;
    const Term& choice = terms[element];
    const bool is_masked =
        choice.kind == Term::Kind::Apply && choice.op == Op::Where &&
        terms[choice.operands[0]].kind == Term::Kind::Iota && terms[choice.operands[0]].index.range() == Range{0, 1} &&
        terms[choice.operands[2]].kind == Term::Kind::Constant && terms[choice.operands[2]].value.real == 0;
    const std::string sum = builder_.state("row_sum", Reducer::Sum, choice.dtype, {});
    builder_.add(schedule::Accumulate{sum,
                                      {emitter(is_masked ? choice.operands[1] : element)},
                                      {own_.name},
                                      0,
                                      is_masked ? emitter(terms[choice.operands[0]].index) : 1});
    return builder_.read(sum);
  }

  const Region& region_;
  const std::vector<TileSteps::Held>& held_;
  const Axis slice_ = region_.rows[0];
  const Axis row_ = region_.rows.back();
  const Axis column_ = held_[0].column;
  Builder builder_;
  Emitter outside_;  // of the steps
  Axis thread_, own_;
  std::map<TermId, schedule::Array> staged_;
  std::string state_;
};

}  // namespace

Plans unrolled_loop_plans(const Region& region, const Context& context) {
  Plans plans;
  offer(UnrolledLoop(region, context).build(), context, plans);
  return plans;
}

}  // namespace warpsmith::strategy

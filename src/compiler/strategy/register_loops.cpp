#include "compiler/strategy/register_loops.h"

#include <algorithm>
#include <bit>

#include "compiler/fuse/loops_in_kernels.h"
#include "compiler/strategy/emitter.h"
#include "compiler/strategy/tiling.h"

namespace warpsmith::strategy {
namespace {

/// No other warp may be there to hide the wait for memory, so a thread loads the slices of several steps at once.
constexpr int64_t kMostStepsAhead = 16;
constexpr int64_t kMostRegistersAhead = 144;

class RegisterLoop {
 public:
  RegisterLoop(const Region& region, const Axis& step, const Target& target)
      : region_(region),
        step_(step),
        carried_(carried_elements(region, step).value()),
        builder_(region.tensors, {target}),
        outside_(region, builder_, {}) {}

  Plan::Step build() && {
    schedule::Kernel& kernel = builder_.kernel;
    const int64_t rows = volume(region_.rows);
    const int64_t threads =
        rows >= kSmallBlock * builder_.target.multiprocessors ? kSmallBlock : builder_.target.subgroup_size();
    const Axis block = builder_.axis(kernel.grid, "block", ceil_div(rows, threads));
    const Index row = position_in({block, builder_.axis(kernel.threads, "thread", threads)});
    sort_loads();
    ahead_ = builder_.axis(kernel.registers, "ahead", steps_ahead());
    column_ = builder_.axis(kernel.registers, "column", volume(region_.columns));
    for (const Region::Store& store : region_.stores) builder_.parameter(store.tensor, true);
    outside_.placement.place(in_memory_order(region_).rows, row, 1);
    outside_.placement.place(region_.columns, column_.index(), 1);
    builder_.when(less(row, rows), [&] {
      for (const TermId id : fixed_loads_) outside_(id);
      load_states();
      builder_.loop("group", ceil_div(step_.extent, ahead_.extent), [&](const Index& group) { add_steps(group); });
    });
    kernel.note =
        fmt::format("{}, for {} steps; a thread keeps a row's state in registers", summary(region_), step_.extent);
    return builder_.finish("loop");
  }

 private:
  void sort_loads() {
    for (TermId id = 0; id < region_.terms.size(); ++id) {
      const Term& term = region_.terms[id];
      if (is_direct_load(region_.terms, id) && !region_.writes(term.tensor))
        (term.index.uses(step_.name) ? moving_loads_ : fixed_loads_).push_back(id);
    }
  }

  int64_t steps_ahead() const {
    const int64_t columns = volume(region_.columns);
    int64_t registers = 1;
    for (const TermId id : moving_loads_) registers += uses_any(region_.terms[id].index, region_.columns) ? columns : 1;
    const int64_t most = std::min({kMostStepsAhead, kMostRegistersAhead / registers, step_.extent,
                                   kMostUnrolledTerms / columns / region_.terms.size()});
    return static_cast<int64_t>(std::bit_floor<uint64_t>(std::max<int64_t>(most, 1)));
  }

  Emitter at_step(const Index& step, const Index& holds = 1) const {
    Emitter emitter = outside_;
    emitter.placement.place({step_}, step, holds);
    return emitter;
  }

  void load_states() {
    Emitter first = at_step(0);
    for (const auto& [load, store] : carried_) {
      const std::string axis = region_.per_column(region_.stores[store]) ? column_.name : "";
      states_.push_back(builder_.state("state", Reducer::Max, region_.terms[load].dtype, {axis}));
      builder_.add(schedule::Assign{states_.back(), first(load)});
    }
  }

  void add_steps(const Index& group) {
    const Index each = group * ahead_.extent + ahead_.index();
    Emitter all = at_step(each, less(each, step_.extent));
    for (const TermId id : moving_loads_) all(id);
    const auto add_one = [&](const Index& place) {
      const Index step = group * ahead_.extent + place;
      builder_.when(less(step, step_.extent), [&] {
        Emitter emitter = at_step(step);
        for (const TermId id : moving_loads_) {
          emitter.known[id] = ahead_.extent == 1
                                  ? all(id)
                                  : builder_.define("slice", schedule::Pick{{}, all(id), {ahead_.name}, {place}});
        }
        add_step(emitter, step);
      });
    };
    builder_.loop("step", ahead_.extent, add_one, static_cast<int>(ahead_.extent));
  }

  void add_step(Emitter& emitter, const Index& step) {
    for (size_t n = 0; n < carried_.size(); ++n) emitter.known[carried_[n].load] = builder_.read(states_[n]);
    States sums{region_.terms};
    for (TermId id = 0; id < region_.terms.size(); ++id) {
      const Term& term = region_.terms[id];
      if (!term.reduces_columns()) continue;
      if (sums.find(id) == nullptr) {
        emitter.accumulate(term, sums.all.emplace_back(id, emitter.add_state(term, {})).second, {column_});
      }
      emitter.known[id] = emitter.field(term, *sums.find(id));
    }
    for (const Region::Store& store : region_.stores) emitter(store.value);
    for (const Region::Store& store : region_.stores) {
      builder_.when(store.offset.uses(step_.name) ? 1 : less(step_.extent - 2, step),
                    [&] { Emitter(emitter).store(store); });
    }
    for (size_t n = 0; n < carried_.size(); ++n) {
      const Region::Store& store = region_.stores[carried_[n].store];
      const DType type = region_.terms[store.value].dtype;
      const std::string next = emitter(store.value);
      builder_.add(
          schedule::Assign{states_[n], is_narrow_float(type) ? builder_.apply(Op::RoundTo, {next}, type) : next});
    }
  }

  const Region& region_;
  const Axis step_;
  const std::vector<CarriedElement> carried_;
  Builder builder_;
  Emitter outside_;  // of the steps
  Axis ahead_, column_;
  std::vector<TermId> fixed_loads_;
  std::vector<TermId> moving_loads_;
  std::vector<std::string> states_;
};

}  // namespace

std::vector<Plan::Step> register_loop_kernels(const Fusion& fusion, size_t loop, const Target& target) {
  std::vector<Plan::Step> kernels;
  for (size_t part = fusion.loops[loop].first; part < fusion.loops[loop].end; ++part) {
    const Region region = over_whole_tensors(fusion, part, loop).value();
    kernels.push_back(RegisterLoop(region, step_axis(fusion, loop), target).build());
  }
  return kernels;
}

}  // namespace warpsmith::strategy

#include "tune/region_verdicts.h"

#include <algorithm>

#include "compiler/codegen/generate.h"
#include "compiler/fuse/as_graph.h"
#include "compiler/fuse/crossing.h"
#include "compiler/fuse/ragged.h"
#include "compiler/fuse/steps_as_graph.h"
#include "compiler/fuse/totals.h"
#include "compiler/strategy/accesses.h"
#include "compiler/strategy/assemble.h"
#include "compiler/strategy/gemm/gemm.h"
#include "ir/support/error.h"
#include "tune/default_reference.h"

namespace warpsmith {
namespace {

constexpr double kMostSteps = 2e6;
constexpr int64_t kMostKeys = 20000;  // more than a block sorts
constexpr int64_t kMostSpan = int64_t{1} << 21;

double steps_of(const Region& region) {
  if (const std::optional<TermId> sort = sort_in(region))
    return static_cast<double>(region.terms.size() * volume(region.rows) * volume(region.terms[*sort].own));
  double steps = 0;
  for (TermId id = 0; id < region.terms.size(); ++id) {
    steps += static_cast<double>(region.terms[id].own.empty() ? 1 : volume(region.terms[id].own));
  }
  return std::min(steps, 8 + steps / 8) * static_cast<double>(volume(region.rows)) *
         static_cast<double>(volume(region.columns));
}

/// The axis to cut next: the one that spreads an access over the most memory, or else the longest.
Axis* axis_to_cut(Region& region) {
  Axis* best = nullptr;
  double widest = kMostSpan / 4.0;
  for (const strategy::Access& access : strategy::accesses_of(region)) {
    if (access.stores || access.offset.range().high < kMostSpan) continue;
    for (Axes* axes : {&region.rows, &region.columns}) {
      for (Axis& axis : *axes) {
        const double width = access.stride(axis) * static_cast<double>(axis.extent - 1);
        if (width > widest) std::tie(best, widest) = std::pair(&axis, width);
      }
    }
  }
  if (best != nullptr || steps_of(region) <= kMostSteps) return best;
  // The columns decide most of a plan, so they are kept while there are rows to spare.
  const int64_t spare = has_gemm(region) ? volume(region.columns) : 4;
  Axes& axes =
      volume(region.rows) > spare || sort_in(region) || volume(region.columns) == 1 ? region.rows : region.columns;
  const auto longest = std::ranges::max_element(axes, {}, &Axis::extent);
  return longest == axes.end() || longest->extent == 1 ? nullptr : &*longest;
}

/// A sort of at most `most` keys a row.
Region with_fewer_keys(const Region& region, int64_t most) {
  const std::optional<TermId> sort = sort_in(region);
  if (!sort || volume(region.terms[*sort].own) <= most) return region;
  const Axis keys = {region.terms[*sort].own[0].name, most};
  Region cut{region.rows, region.columns, {}, {}, region.tensors, region.sizes};
  Bindings values = {{keys.name, keys.index()}};
  for (Axis& axis : cut.columns) {
    axis.extent = std::max<int64_t>(axis.extent / ceil_div(volume(cut.columns), most), 1);
    values[axis.name] = axis.index();
  }
  TermCopier copy(region.terms, cut.terms, values, [&](TermId, Term& term) {
    if (!term.own.empty()) term.own = {keys};
    if (term.kind == Term::Kind::Sort) term.index = position_in(cut.columns);
    return std::nullopt;
  });
  for (const Region::Store& store : region.stores) cut.stores.push_back(copy(store));
  return cut;
}

/// The bits of a computed float, as a sort's keys hold them, are integers that no tolerance covers. So that float is
/// read from an input instead.
Region with_given_bits(const Region& region) {
  const std::optional<TermId> sort = sort_in(region);
  const Axes all = region.rows + region.columns + (sort ? region.terms[*sort].own : Axes());
  Region given = region;
  given.terms = {};
  TermCopier copy(region.terms, given.terms, {}, [&](TermId id, Term& term) {
    if (term.kind != Term::Kind::Apply || term.op != Op::Bitcast) return std::nullopt;
    const TermId number = region.terms[id].operands[0];
    const DType type = region.terms[number].dtype;
    if (is_float(type) && region.terms[strategy::before_widening(region.terms, number)].kind != Term::Kind::Load) {
      const Axes axes = strategy::axes_used(region, number, all);
      given.tensors.emplace_back("numbers", type, length_of(axes));
      term.operands = {given.terms.load(static_cast<int>(given.tensors.size()) - 1, type, position_in(axes))};
    }
    return std::nullopt;
  });
  for (Region::Store& store : given.stores) store = copy(store);
  return rebound(given, given.rows, given.columns, {});
}

/// The ends of a ragged GEMM's spans must lie within the depth that is left.
Region with_spans_inside(const Region& region) {
  const std::optional<RaggedSpan> span = ragged_span(region);
  if (!span) return region;
  Region inside = region;
  inside.terms = {};
  TermCopier copy(region.terms, inside.terms, {}, [&](TermId id, Term& term) {
    if (id == span->start || id == span->end) term.bound = length_of(region.columns) + 1;
    return std::nullopt;
  });
  for (Region::Store& store : inside.stores) store = copy(store);
  return inside;
}

Region shrunk(Region region) {
  if (region.steps) return with_few_steps(region);
  region = with_fewer_keys(region, kMostKeys);
  while (Axis* axis = axis_to_cut(region)) {
    axis->extent = axis->extent > 64 ? axis->extent / 32 * 16 + axis->extent % 16 : (axis->extent + 1) / 2;
    region = rebound(region, region.rows, region.columns, {{axis->name, axis->index()}});
  }
  region = with_given_bits(with_spans_inside(region));
  // What was cut leaves holes in the results, which are closed up so that every element can be checked.
  const std::vector<bool> per_column = strategy::column_stores(region);
  const Axes of_totals = region.has_totals() ? total_axes(region) : Axes();
  for (size_t n = 0; n < region.stores.size(); ++n) {
    Region::Store& store = region.stores[n];
    Axes axes = store.total ? of_totals : region.rows + (per_column[n] ? region.columns : Axes());
    if (is_crossed(region, store)) axes = crossed_axes(region);
    store = {.tensor = store.tensor,
             .offset = position_in(strategy::by_stride(axes, {{0, store.offset}})),
             .value = store.value,
             .total = store.total};
  }
  std::vector<int64_t> spans(region.tensors.size(), 1);
  const auto reach = [&](int tensor, const Index& offset) {
    spans[tensor] = std::max(spans[tensor], offset.range().high + 1);
  };
  for (const strategy::Access& access : strategy::accesses_of(region)) reach(access.tensor, access.offset);
  for (size_t n = 0; n < spans.size(); ++n) {
    SizedTensor& spec = region.tensors[n];
    spec = TensorSpec{spec.name,
                      spec.dtype,
                      {region.writes(static_cast<int>(n)) ? spans[n] : std::min(spans[n], spec.span())},
                      {1},
                      spec.alignment};
  }
  std::vector<int> kept;
  return rebound(region, region.rows, region.columns, {}, &kept);
}

/// A smaller region is split into other chunks, or not at all.
std::pair<Strategy, Parameters> recipe(const Plan& plan) { return {plan.strategy, plan.parameters.without("split")}; }

/// A tile loop answers only for finite results, and for low pieces that are low.
std::vector<InputRule> finite_rules(const Region& region) {
  constexpr double kScale = 0.125;
  std::vector<InputRule> by_tensor(region.tensors.size(), {.scale = kScale, .weight = true});
  for (const TileSteps::Held& held : region.steps.value().held) {
    for (const TileSteps::Product& product : held.products) {
      if (product.right.size() > 1) by_tensor[region.terms[product.right[1]].tensor].scale = kScale * 0x1p-9;
    }
  }
  std::vector<InputRule> rules;
  for (int tensor = 0; tensor < std::ssize(by_tensor); ++tensor) {
    if (!region.writes(tensor)) rules.push_back(by_tensor[tensor]);
  }
  return rules;
}

/// Gives the launches, in place of each output, the input that comes so many places after their own.
void update_in_place(Executable& executable) {
  for (Executable::Launch& launch : executable.launches) {
    const auto redirect = [&](Executable::Buffer& buffer) {
      if (buffer.kind != Executable::Buffer::Kind::Output) return;
      buffer = {Executable::Buffer::Kind::Input, static_cast<int>(executable.inputs.size()) + buffer.index};
    };
    std::ranges::for_each(launch.written, redirect);
    for (Executable::Argument& argument : launch.arguments) {
      if (auto* buffer = std::get_if<Executable::Buffer>(&argument)) redirect(*buffer);
      if (auto* map = std::get_if<Executable::TensorMap>(&argument)) redirect(map->buffer);
    }
  }
}

}  // namespace

Verdict verify_region(const Region& region, const Plan& plan, const std::shared_ptr<Device>& device, Level level) {
  const Graph graph = region.steps ? steps_as_graph(region) : as_graph(region);
  Executable executable = generate(stand_alone(region, plan), device->target());
  if (graph.inputs().size() > executable.inputs.size()) update_in_place(executable);
  executable.inputs = graph.specs(graph.inputs());
  executable.outputs = graph.specs(graph.outputs());
  const auto program = device->load(compile(std::move(executable), device->compile_options()));
  TuneOptions options{.level = level};
  if (region.steps) options.rules = finite_rules(region);
  return verify_graph(graph, *program, device, options);
}

Verdict verify_reduced(const Planning& planning, const std::shared_ptr<Device>& device, Level level) {
  Verdict verdict;
  int same_plans = 0;
  for (const Planning::Task& task : planning.tasks) {
    if (ragged_span(planning.region(task)) && !has_gemm(planning.region(task)))
      fail<Undecided>("ragged rows of this size are too large to simulate; use a GPU or smaller inputs");
    const Region region = shrunk(planning.region(task));
    const std::vector<Plan> plans = plans_for(region, device->target());
    const auto same = std::ranges::find(plans, recipe(task.plans[task.chosen]), recipe);
    same_plans += same != plans.end() && task.count > 0 ? 1 : 0;
    verdict = verify_region(region, same != plans.end() ? *same : plans[0], device, level);
    if (!verdict.accepted()) break;
  }
  verdict.domain = "the example's shapes and dtypes";
  verdict.simulated = fmt::format(
      "too large to {} whole, so each of its {} distinct regions ran on a smaller shape against the float64 "
      "evaluator, {} of them with the chosen plan and the rest with another; the import, the joins between regions "
      "and work whose bits are read as integers were not run",
      device->simulated() ? "simulate" : "run on a CPU", planning.tasks.size(), same_plans);
  return verdict;
}

}  // namespace warpsmith

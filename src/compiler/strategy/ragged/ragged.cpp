#include "compiler/strategy/ragged/ragged.h"

#include <algorithm>
#include <cmath>

#include "compiler/schedule/cost.h"
#include "compiler/strategy/ragged/steps.h"

namespace warpsmith::strategy::ragged {
namespace {

using TermKind = Term::Kind;

constexpr int64_t kChannelsInFlight = 16;  // of one thread, over all of its unrolled steps
constexpr int kMostTermsInFlight = 128;    // with more, one entry fills a thread's registers
constexpr Strategy kRagged = {"ragged", ""};

int add_scratch(Region& region, std::string name, DType dtype, int64_t elements) {
  region.tensors.emplace_back(TensorSpec::contiguous(std::move(name), dtype, {elements}));
  return static_cast<int>(region.tensors.size()) - 1;
}

Index looked_up_in(Region& region, int tensor, const Index& offset, int64_t bound) {
  return region.terms.lookup(region.terms.load(tensor, region.tensors[tensor].dtype, offset), bound, 1);
}

/// The Lookup of the columns in `tensor`, if that is all that an offset depends on.
std::optional<TermId> sole_column(const Region& region, const Term& load, int tensor) {
  const std::vector<TermId> lookups = lookups_in(load.index);
  if (load.kind != TermKind::Load || lookups.size() != 1 || !load.guard.is(1) ||
      uses_any(load.index, region.rows + region.columns) || load.index.size() != 1) {
    return std::nullopt;
  }
  const Term& source = region.terms[region.terms[lookups[0]].operands[0]];
  return source.tensor == tensor ? std::optional(lookups[0]) : std::nullopt;
}

/// Makes `region` gather from copies that are in the layout's order of columns, and gives the step that makes them.
Plan::Step renumber(Region& region, int columns, int order, const Context& context) {
  const int64_t count = region.tensors[order].numel();
  Region copies{.rows = {{"column", count}}, .tensors = region.tensors};
  const Index real = looked_up_in(copies, order, copies.rows[0].index(), count);
  Region result{region.rows, region.columns};
  TermCopier copy(region.terms, result.terms, {}, [&](TermId, Term& term) -> std::optional<TermId> {
    const std::optional<TermId> lookup = sole_column(result, term, columns);
    if (!lookup) return std::nullopt;
    const Index column = result.terms.variable(*lookup);
    const Index offset = term.index.substitute({{column.as_atom()->name, real}});
    const int tensor = add_scratch(copies, copies.tensors[term.tensor].name + "_in_order", term.dtype, count);
    copies.stores.push_back({tensor, copies.rows[0].index(), copies.terms.load(term.tensor, term.dtype, offset)});
    return result.terms.load(tensor, term.dtype, column);
  });
  for (const Region::Store& store : region.stores) result.stores.push_back(copy(store));
  result.tensors = copies.tensors;
  region = std::move(result);
  return best_step(copies, context);
}

/// The ragged region that reduces the pieces of each cut row, and goes on to the row's stores.
Region joining(const Form& form, int cut_rows, int cut_offsets, const std::map<TermId, int>& partials, int64_t pieces) {
  const Axes features = form.features();
  const Axis cut{"cut", form.region.tensors[cut_rows].numel()};
  Region region{.rows = Axes{cut} + features, .columns = {{"piece", pieces}}, .tensors = form.region.tensors};
  Terms& terms = region.terms;
  const Index piece = region.columns[0].index();
  const Index start = looked_up_in(region, cut_offsets, cut.index(), pieces + 1);
  const Index end = looked_up_in(region, cut_offsets, cut.index() + 1, pieces + 1);
  const auto partial = [&](TermId reduction) {
    return terms.load(partials.at(reduction), form.region.terms[reduction].dtype,
                      position_in(region.columns + features));
  };
  TermCopier copy(form.region.terms, terms,
                  {{form.row.name, looked_up_in(region, cut_rows, cut.index(), form.row.extent)}});
  for (const TermId id : form.reductions) {
    const Term& reduction = form.region.terms[id];
    TermId element = partial(id);
    if (const auto scaled = form.scaled.find(id); scaled != form.scaled.end()) {
      const TermId weight =
          terms.apply(Op::Exp, {terms.apply(Op::Sub, {partial(scaled->second), copy(scaled->second)})});
      element = terms.apply(Op::Mul, {terms.apply(Op::Cast, {weight}, reduction.dtype), element});
    }
    copy.assume(id, terms.add({.kind = TermKind::Reduce,
                               .dtype = reduction.dtype,
                               .operands = {element},
                               .guard = both(less_equal(start, piece), less(piece, end)),
                               .reducer = reduction.reducer}));
  }
  for (const Region::Store& store : form.region.stores) {
    if (!form.region.per_column(store)) region.stores.push_back(copy(store));
  }
  return region;
}

Plan::Step joining_step(const Region& region, const Context& context) {
  const Form form = form_of(region).value();
  Mapping mapping = channel_mappings(form, context.target)[0];
  mapping.lanes = mapping.positions();
  mapping.unroll = 4;
  const int tensors = static_cast<int>(region.tensors.size());
  Plan::Step step = walking_step({form, in_place(form, mapping), mapping, tensors, {}, context});
  step.kernel.name = "join_pieces";
  step.kernel.note = "joins the pieces of the longest rows, in order";
  return step;
}

/// Left alone, the assembler saves registers by starting a round's loads one after another as each is used. Told how
/// many blocks will be resident, it starts them together.
void allow_registers(schedule::Kernel& kernel, const Target& target) {
  constexpr int64_t kMostResident = 16;  // on the GPUs that hold the fewest blocks
  const int64_t threads = volume(kernel.threads);
  const int64_t wanted = schedule::estimate(kernel, target).registers * 5 / 4;
  const int64_t most = std::min<int64_t>(target.threads_per_multiprocessor / threads, kMostResident);
  kernel.resident = static_cast<int>(std::clamp<int64_t>(target.memories().registers / (threads * wanted), 1, most));
}

Plan plan_of(Region region, const Layout& layout, const Mapping& mapping, const Context& context, bool share_lanes) {
  const int own = static_cast<int>(region.tensors.size());
  Plan plan{kRagged, layout.parameters, summary(region)};
  region.tensors.insert(region.tensors.end(), layout.tables.begin(), layout.tables.end());
  if (layout.order >= 0) plan.steps.push_back(renumber(region, layout.packed[0].tensor, own + layout.order, context));
  Form form = form_of(region, share_lanes).value();
  plan.parameters.add(mapping.parameters(form));

  const auto cut = std::ranges::find(layout.bins, true, &Bin::cut);
  std::map<TermId, int> partials;
  for (const TermId reduction : cut == layout.bins.end() ? std::vector<TermId>() : form.reductions) {
    const DType type = form.region.terms[reduction].dtype;
    partials[reduction] = add_scratch(form.region, "pieces", type, cut->blocks * volume(form.features()));
  }
  const auto step = layout.storage == Layout::Storage::MergePath      ? merge_path_step
                    : layout.storage == Layout::Storage::TensorBlocks ? tensor_blocks_step
                                                                      : walking_step;
  plan.steps.push_back(step({form, layout, mapping, own, partials, context}));
  allow_registers(plan.steps.back().kernel, context.target);
  plan.steps.back().kernel.note = plan.description();
  if (!partials.empty()) {
    const Region pieces = joining(form, own + layout.cut_rows, own + layout.cut_offsets, partials, cut->blocks);
    plan.steps.push_back(joining_step(pieces, context));
  }
  plan.scratch = {form.region.tensors.begin() + own, form.region.tensors.end()};
  for (const Plan::Step& step : plan.steps) schedule::validate(step.kernel, context.target);
  return plan;
}

/// Rough microseconds, for rows that all have the mean length: the bytes, and the waits of each wave of warps.
double rough_time(const Form& form, const Mapping& mapping, const Bin& bin, const Target& target) {
  constexpr double kWaitMicroseconds = 0.35;
  constexpr double kResidentWarps = 40;
  const auto entries = static_cast<double>(form.entry.extent);
  const auto lanes = static_cast<double>(bin.lanes(mapping));
  const double rounds = std::ceil(entries / static_cast<double>(form.row.extent * mapping.unroll) / lanes);
  const auto feature_blocks = static_cast<double>(mapping.feature_blocks(form));
  const double warps = static_cast<double>(bin.blocks * mapping.warps) * feature_blocks;
  const double waves = std::max(1.0, warps / (target.multiprocessors * kResidentWarps));
  const double index_bytes = 8 * feature_blocks * (1 + 1 / lanes);
  const double bytes = entries * (index_bytes + 4 * static_cast<double>(volume(form.heads + form.channels)));
  return target.costs().launch_microseconds + bytes / target.bytes_per_second * 1e6 +
         waves * (2 + 2 * rounds) * kWaitMicroseconds;
}

}  // namespace

Plan plan_with(const Region& region, const Layout& layout, const Mapping& mapping, const Context& context) {
  return plan_of(region, layout, mapping, context, true);
}

Plans plans_in_place(const Region& region, const Context& context) {
  const std::optional<Form> form = form_of(region);
  if (!form) return {};
  Plans plans;
  const auto add = [&](const Mapping& mapping, Bin::Team team) {
    const Layout layout = in_place(*form, mapping, team);
    try {
      plans.push_back(plan_with(region, layout, mapping, context));
      plans.back().estimate = rough_time(*form, mapping, layout.bins[0], context.target);
    } catch (const schedule::OverLimit&) {  // another mapping holds less
    }
  };
  for (Mapping mapping : channel_mappings(*form, context.target)) {
    mapping.unroll = std::clamp<int64_t>(kChannelsInFlight / (mapping.tiles * mapping.vector), 1, 4);
    if (form->region.terms.size() > kMostTermsInFlight) mapping.unroll = 1;
    // Lanes that shuffle within the loop must go round it together, so they have one row.
    for (mapping.lanes = mapping.positions(); mapping.lanes >= (form->reduces_channels ? mapping.positions() : 1);
         mapping.lanes /= 2)
      add(mapping, Bin::Team::Lanes);
    mapping.lanes = mapping.positions();
    if (form->entry.extent > form->row.extent * mapping.lanes * mapping.warps) add(mapping, Bin::Team::Block);
  }
  if (plans.empty()) plans.push_back(plain_in_place(region, context).value());
  rank(plans);
  return plans;
}

std::optional<Plan> plain_in_place(const Region& region, const Context& context) {
  const std::optional<Form> form = form_of(region, false);
  if (!form) return std::nullopt;
  const Mapping mapping{.subgroup = context.target.subgroup_size(), .warps = 4};
  const Layout layout = in_place(*form, mapping);
  Plan plan = plan_of(region, layout, mapping, context, false);
  plan.estimate = rough_time(*form, mapping, layout.bins[0], context.target);
  return plan;
}

bool can_renumber(const Form& form, int tensor) {
  const Terms& terms = form.region.terms;
  const auto is_column = [&](TermId id) {
    return terms[terms[id].kind == TermKind::Lookup ? terms[id].operands[0] : id].tensor == tensor;
  };
  bool gathers = false;
  for (const TermId id : form.live()) {
    if (is_column(id) || std::ranges::none_of(terms.sources(id), is_column)) continue;
    if (!sole_column(form.region, terms[id], tensor)) return false;
    gathers = true;
  }
  return gathers && std::ranges::none_of(form.region.stored_terms(), is_column);
}

}  // namespace warpsmith::strategy::ragged

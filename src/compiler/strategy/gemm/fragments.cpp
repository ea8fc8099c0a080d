#include "compiler/strategy/gemm/fragments.h"

#include <algorithm>

namespace warpsmith::strategy {

using namespace schedule;

Fragments::Fragments(Builder& builder, int consumers, int64_t tiles) : builder(builder), consumers(consumers) {
  Kernel& kernel = builder.kernel;
  group = builder.axis(kernel.threads, "group", consumers + 1);
  warp = builder.axis(kernel.threads, "warp", builder.units.wgmma.warps);
  tile = builder.axis(kernel.registers, "tile", tiles);
  FragmentAxes::operator=(builder.fragment_axes());
  kernel.resident = 1;
}

Axis Fragments::add_eights(std::string_view name, int64_t columns) {
  Axes& registers = builder.kernel.registers;
  return *registers.insert(std::ranges::find(registers, half),
                           Axis{builder.fresh(name), columns / builder.units.fragment.columns()});
}

int Fragments::stages_that_fit(int64_t stage_bytes, int64_t other_bytes, int most) const {
  constexpr int64_t kBarrierBytes = 256;  // for the pipelines' mbarriers
  const int64_t spare = builder.target.shared_bytes_per_block - kBarrierBytes - other_bytes;
  return static_cast<int>(std::min<int64_t>(spare / stage_bytes, most));
}

std::string Fragments::add_pipeline(std::string_view name, int stages, bool one_consumer) {
  const int warps = builder.units.wgmma.warps * (one_consumer ? 1 : consumers);
  const int copiers = gathers() ? builder.units.wgmma.warps : 0;
  return builder.kernel.pipelines.emplace_back(Pipeline{builder.fresh(name), stages, warps, copiers}).name;
}

RoleRegisters role_registers(int consumers, bool frugal_producer, const Target& target) {
  // The producer keeps the least that is allowed, or room for its addresses.
  const int more = frugal_producer || consumers > 2 ? 0 : 2 * target.memories().register_unit;
  return role_registers_beside(consumers, target.tensor_units().wgmma.least_registers + more, target);
}

RoleRegisters role_registers_beside(int consumers, int wanted, const Target& target) {
  const TensorUnits& units = target.tensor_units();
  const int unit = target.memories().register_unit;
  const int all =
      target.memories().registers / units.warpgroup_threads() / (consumers + 1) / unit * unit * (consumers + 1);
  // The producer also keeps what the consumers can't divide.
  const int consumer = (all - wanted) / consumers / unit * unit;
  return consumers == 1 ? RoleRegisters() : RoleRegisters{all - consumers * consumer, consumer};
}

Placement ResultTile::at(const Side& rows, const Index& row, const Side& columns, const Index& column) const {
  Placement placement = others;
  rows.place(placement, row_tile, first_row + row);
  columns.place(placement, column_tile, column);
  return placement;
}

Names Fragments::row_axes() const { return tile.extent == 1 ? Names{half.name} : Names{tile.name, half.name}; }

Names Fragments::axes(const Axis& eights) const {
  Names names = row_axes();
  names.insert(names.end() - 1, eights.name);
  names.push_back(pair.name);
  return names;
}

void Fragments::add_roles(const std::function<void()>& produce, const std::function<void()>& consume,
                          bool frugal_producer) const {
  auto [few, many] = role_registers(consumers, frugal_producer && !gathers(), builder.target);
  if (gathers() && many > 0) {
    constexpr int64_t kLinesPerUnit = 4;
    constexpr int64_t kMostUnits = 2;  // more would make the consumers spill
    const int64_t units = std::min(ceil_div(gathered_lines, kLinesPerUnit), kMostUnits);
    const int given = static_cast<int>(units) * builder.target.memories().register_unit;
    few += consumers * given;
    many -= given;
  }
  const Index is_consumer = less(group.index(), consumers);
  const auto producers = [&] { builder.when(gathers() ? 1 : less(thread_in_group(), 1), produce); };
  builder.add(Role{negate(is_consumer), builder.block(producers), few});
  builder.add(Role{is_consumer, builder.block(consume), many});
}

CopiedOut copied_out(const Fragments& f, const Region& region, const Region::Store& store, int64_t count,
                     const std::function<Placement(const Index&)>& locate) {
  Builder& builder = f.builder;
  const Array target = builder.parameter(store.tensor, true);
  const int64_t each = count / builder.target.subgroup_size();
  Axis vector{"(vector)", std::min<int64_t>(builder.vector_of(target.dtype), each)};
  for (; vector.extent > 1; vector.extent /= 2) {
    Emitter trial(region, builder, locate(f.lane() * vector.extent + vector.index()));
    const Index guard = both(trial.placement.all_guards(), trial(store.guard));
    if (builder.is_vector(target, trial(store.offset), guard, vector, vector.extent)) break;
  }
  const Axis piece = builder.window_axis("piece", each / vector.extent);
  vector = builder.window_axis("run", vector.extent);
  return {position_in({piece, f.octet, f.quad, vector}), {vector.name, static_cast<int>(vector.extent)}};
}

void copy_out(const Fragments& f, const Region& region, const Region::Store& store, int64_t count,
              const std::function<std::pair<Placement, Element>(const Index&)>& locate) {
  const auto [element, vector] = copied_out(f, region, store, count, [&](const Index& at) { return locate(at).first; });
  const auto [placement, staged] = locate(element);
  Emitter emitter(region, f.builder, placement);
  // An equal load that is in scope read what was staged before this.
  const Load load{f.builder.fresh("staged"), staged, vector};
  f.builder.add(load);
  emitter.known[store.value] = load.name;
  emitter.store(store);
}

}  // namespace warpsmith::strategy

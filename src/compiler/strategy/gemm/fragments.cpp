#include "compiler/strategy/gemm/fragments.h"

#include <algorithm>

#include "compiler/schedule/validate.h"

namespace warpsmith::strategy {

using namespace schedule;

Fragments::Fragments(Builder& builder, int consumers, int64_t tiles) : builder(builder), consumers(consumers) {
  Kernel& kernel = builder.kernel;
  group = builder.axis(kernel.threads, "group", consumers + 1);
  warp = builder.axis(kernel.threads, "warp", 4);
  octet = builder.axis(kernel.threads, "octet", 8);
  quad = builder.axis(kernel.threads, "quad", 4);
  tile = builder.axis(kernel.registers, "tile", tiles);
  half = builder.axis(kernel.registers, "half", 2);
  pair = builder.axis(kernel.registers, "pair", 2);
  kernel.resident = 1;
}

Axis Fragments::add_eights(std::string_view name, int64_t columns) {
  Axes& registers = builder.kernel.registers;
  return *registers.insert(std::ranges::find(registers, half), Axis{builder.fresh(name), columns / 8});
}

std::string Fragments::add_pipeline(std::string_view name, int stages) {
  return builder.kernel.pipelines.emplace_back(Pipeline{builder.fresh(name), stages, 4 * consumers}).name;
}

int64_t batches_together(const Index& batches, int64_t bytes, const Target& target) {
  int64_t together = std::clamp<int64_t>(target.l2_bytes / 3 / bytes, 1, usual(batches));
  while (!divisible(batches, together)) --together;
  return together;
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
  const auto [few, many] = consumers == 1    ? std::pair(0, 0)
                           : consumers == 3  ? std::pair(32, 160)
                           : frugal_producer ? std::pair(24, 240)
                                             : std::pair(40, 232);
  const Index is_consumer = less(group.index(), consumers);
  const auto one_thread = [&] { builder.when(less(position_in({warp, octet, quad}), 1), produce); };
  builder.add(Role{negate(is_consumer), builder.block(one_thread), few});
  builder.add(Role{is_consumer, builder.block(consume), many});
}

void copy_out(const Fragments& f, const Region& region, const Region::Store& store, int64_t count,
              const std::function<std::pair<Placement, Element>(const Index&)>& locate) {
  Builder& builder = f.builder;
  const Array target = builder.parameter(store.tensor, true);
  Axis vector{"(vector)", std::min<int64_t>(16 / size_of(target.dtype), count / 32)};
  for (; vector.extent > 1; vector.extent /= 2) {
    Emitter trial(region, builder, locate(f.lane() * vector.extent + vector.index()).first);
    const Index guard = both(trial.placement.all_guards(), trial(store.guard));
    if (vector_obstacle(target, trial(store.offset), guard, vector, static_cast<int>(vector.extent)).empty()) break;
  }
  const Axis piece = builder.axis(builder.kernel.registers, "piece", count / 32 / vector.extent);
  vector = builder.axis(builder.kernel.registers, "run", vector.extent);
  const auto [placement, staged] = locate(position_in({piece, f.octet, f.quad, vector}));
  Emitter emitter(region, builder, placement);
  emitter.known[store.value] =
      builder.define("staged", Load{{}, staged, {vector.name, static_cast<int>(vector.extent)}});
  emitter.store(store);
}

}  // namespace warpsmith::strategy

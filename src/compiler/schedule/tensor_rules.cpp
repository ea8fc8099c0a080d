#include "compiler/schedule/tensor_rules.h"

#include <algorithm>

#include "ir/support/ranges.h"

namespace warpsmith::schedule {
namespace {

using Kind = Symbol::Kind;

/// The most threads of a block that can meet all the conditions.
int64_t threads_meeting(const Kernel& kernel, const std::vector<Index>& conditions) {
  std::vector<Index> on_threads;
  for (const Index& condition : conditions) {
    for (const Index& part : conjuncts(condition)) {
      bool others = part.range().high > 1;  // a loop's count
      part.for_each_atom([&](const Atom& atom) {
        others = others || (!atom.name.empty() && find_axis(kernel.threads, atom.name) == nullptr);
      });
      if (!others) on_threads.push_back(part);
    }
  }
  const int64_t threads = volume(kernel.threads);
  const Extents strides =
      transformed(kernel.threads, [&](const Axis& axis) { return thread_stride(kernel, axis.name); });
  int64_t count = 0;
  int64_t thread = 0;
  const std::function<int64_t(const std::string&)> value_of = [&](const std::string& name) {
    const Axis* axis = find_axis(kernel.threads, name);
    return thread / strides[axis - kernel.threads.data()] % axis->extent;
  };
  for (; thread < threads; ++thread)
    count += std::ranges::all_of(on_threads, [&](const Index& part) { return part.evaluate(value_of) != 0; }) ? 1 : 0;
  return count;
}

}  // namespace

void TensorRules::require_wgmma(std::string_view what) const {
  if (!target.features().wgmma)
    refuse("{} needs sm_90a, and the {} is {}; use loads and warp_mma", what, target.name, target.architecture());
}

void TensorRules::declare_maps_and_pipelines() {
  for (const TensorMap& map : kernel.maps) check_map(map);
  for (const Pipeline& pipeline : kernel.pipelines) {
    require_wgmma("a pipeline");
    define(pipeline.name, {Kind::Pipeline});
    facts.array_offsets[pipeline.name] = reserve_shared(pipeline.stages * 16, 8);  // two mbarriers a stage
  }
}

void TensorRules::check_map(const TensorMap& map) {
  require_wgmma("a tensor map");
  find(map.array, Kind::Array);
  define(map.name, {Kind::Map});
  const Array& array = *kernel.array(map.array);
  const int size = size_of(array.dtype);
  const size_t rank = map.sizes.size();
  const TensorUnits::Tma& tma = units.tma;
  const int unit = tma.global_alignment;
  if (rank < 1 || std::ssize(map.sizes) > tma.dimensions || map.strides.size() != rank || map.box.size() != rank ||
      map.steps.size() != rank) {
    refuse("{} must have 1 to {} dimensions, with a size, a stride and a box for each", map.name, tma.dimensions);
  }
  if (array.space == Array::Space::Shared || array.alignment < unit || map.offset * size % unit != 0 ||
      !map.strides[0].is(1) || map.steps[0] != 1) {
    refuse("{} must start on {} bytes of a parameter, and be dense in its first dimension", map.name, unit);
  }
  auto last = static_cast<double>(map.offset);
  for (size_t d = 0; d < rank; ++d) {
    if (d > 0 && !divisible(map.strides[d] * size, unit))
      refuse("stride {} of {} is {} bytes; it must be a multiple of {}", d, map.name, (map.strides[d] * size).text(),
             unit);
    if (usual(map.sizes[d]) < 1 || map.box[d] < 1 || map.steps[d] < 1 || map.steps[d] > tma.longest_step ||
        map.box[d] * map.steps[d] > tma.longest_box) {
      refuse("dimension {} of {} must not be empty, and its box must span 1 to {} places in steps of 1 to {}", d,
             map.name, tma.longest_box, tma.longest_step);
    }
    last += static_cast<double>(usual(map.sizes[d]) - 1) * static_cast<double>(usual(map.strides[d]));
  }
  if (last >= static_cast<double>(array.elements))
    refuse("{} reaches element {}, outside the {} of {}", map.name, last, array.elements, array.name);
  if (map.swizzle == 0 ? map.box[0] * size % unit != 0 : !is_swizzle(map.swizzle) || map.box[0] * size != map.swizzle) {
    refuse(
        "a row of the box of {} has {} bytes; it must equal a swizzle of 32, 64 or 128, or with none be a multiple "
        "of {}",
        map.name, map.box[0] * size, unit);
  }
}

void TensorRules::require_one_thread(std::string_view what) const {
  const int64_t threads = threads_meeting(kernel, controls);
  if (threads != 1) refuse("one thread must run {}, but {} do; put it under a condition that picks one", what, threads);
}

void TensorRules::check_role(const Role& x) {
  check_condition(x.condition);
  check_scalar(x.condition);
  if (!controls.empty() || diverges(x.condition, units.warpgroup_threads()) ||
      volume(kernel.threads) % units.warpgroup_threads() != 0) {
    refuse("a role is outside every loop and condition, and takes whole warpgroups of {} threads",
           units.warpgroup_threads());
  }
  if (x.registers == 0) return;
  require_wgmma("a role's own share of registers");
  const TensorUnits::Wgmma& wgmma = units.wgmma;
  const int unit = target.memories().register_unit;
  if (x.registers < wgmma.least_registers || x.registers > wgmma.most_registers || x.registers % unit != 0 ||
      kernel.resident == 0) {
    refuse("a role has {} to {} registers, in steps of {}, and its kernel must say how many blocks are 'resident'",
           wgmma.least_registers, wgmma.most_registers, unit);
  }
  shared_registers_ += threads_meeting(kernel, {x.condition}) * x.registers;
  const int64_t available = facts.launch_registers * volume(kernel.threads);
  if (shared_registers_ > available)
    refuse("the roles so far take {} registers; the block has {}", shared_registers_, available);
}

void TensorRules::check_slot(const Slot& slot) {
  find(slot.pipeline, Kind::Pipeline);
  check_scalar(slot.number);
}

void TensorRules::operator()(const Acquire& x) {
  check_slot(x.slot);
  require_one_thread("an acquire");
}

void TensorRules::operator()(const Consume& x) { check_slot(x.slot); }

void TensorRules::operator()(const Release& x) {
  check_slot(x.slot);
  require_together("a release", limits.subgroup);
}

const TensorMap& TensorRules::check_box(const Box& box, const Element& place) {
  find(box.map, Kind::Map);
  find(place.buffer, Kind::Array);
  const TensorMap& map = *kernel.map(box.map);
  const Array& array = *kernel.array(place.buffer);
  if (box.coordinates.size() != map.sizes.size()) refuse("{} takes {} coordinates", map.name, map.sizes.size());
  for (const Index& coordinate : box.coordinates) check_scalar(coordinate);
  check_scalar(place.offset);
  const int size = size_of(array.dtype);
  if (array.space != Array::Space::Shared || array.dtype != kernel.array(map.array)->dtype ||
      array.swizzle != map.swizzle) {
    refuse("{} must be a shared array with the type and the swizzle of {}", array.name, map.name);
  }
  const int alignment = std::max(units.tma.shared_alignment, units.tma.swizzle_rows * map.swizzle);
  if (array.alignment < alignment || !divisible(place.offset * size, alignment) ||
      !divisible(box.coordinates[0] * size, units.tma.global_alignment)) {
    refuse("a box must start on a multiple of {} bytes in {}, and of {} bytes in its first coordinate", alignment,
           array.name, units.tma.global_alignment);
  }
  if (product(map.box) > array.elements)
    refuse("a box of {} has {} elements, and {} only {}", map.name, product(map.box), array.name, array.elements);
  return map;
}

void TensorRules::operator()(const TmaLoad& x) {
  check_box(x.from, x.to);
  check_slot(x.slot);
  require_one_thread("a tensor_load");
  if (x.multicast && kernel.cluster == 1) refuse("a multicast needs a cluster");
  written.insert(x.to.buffer);
}

void TensorRules::operator()(const TmaStore& x) {
  const Array& target = *kernel.array(check_box(x.to, x.from).array);
  if (target.space != Array::Space::Written) refuse("{} is only read; declare it with 'writes'", target.name);
  if (!written.contains(x.from.buffer)) refuse("{} is read before anything is written to it", x.from.buffer);
  if (x.reducer && (x.reducer != Reducer::Sum || target.dtype != DType::F32))
    refuse("an atomic tensor_store is a sum of f32");
  written.insert(target.name);
}

void TensorRules::operator()(const NamedBarrier& x) {
  check_scalar(x.number);
  require_together("a turn", limits.subgroup);
  if (!within(x.number, limits.named_barriers).is(1) || x.threads % limits.subgroup != 0 ||
      x.threads < limits.subgroup || x.threads > volume(kernel.threads)) {
    refuse("a turn has a number below {}, and counts whole warps of the block", limits.named_barriers);
  }
}

bool TensorRules::is_fragment(const Axes& axes) const {
  return axes.size() >= 2 && axes.end()[-2].extent == units.fragment.row_registers &&
         axes.back().extent == units.fragment.column_registers;
}

std::string TensorRules::fragment_text() const {
  return fmt::format("{}, {}", units.fragment.row_registers, units.fragment.column_registers);
}

void TensorRules::check_matrix(const Matrix& matrix, int64_t rows, int64_t depth, DType type) {
  const std::string& name = matrix.start.buffer;
  if (matrix.in_registers) {
    require_type(name, type);
    const Symbol& value = facts.symbols.at(name);
    const size_t rank = value.axes.size();
    const size_t own = packed_rank(depth);
    const int columns = units.fragment.columns();
    if (rank < own || rank > own + 1 || value.packed.axis != value.axes.back().name || !is_fragment(value.axes) ||
        (own == 3 && value.axes[rank - 3].extent * columns != depth)) {
      refuse("{} must be packed along the last of the axes ({}, {}), as the result of an MMA of {} columns is", name,
             depth / columns, fragment_text(), depth);
    }
    return;
  }
  find(name, Kind::Array);
  check(matrix.start.offset);
  const Array& array = *kernel.array(name);
  const int size = size_of(type);
  if (array.swizzle == 0 || array.dtype != type || (matrix.transposed && !is_half(type))) {
    refuse("{} must be a swizzled shared array of {}; only f16 and bf16 can be transposed", name, name_of(type));
  }
  const int pattern = units.tma.swizzle_rows * array.swizzle;
  if (!divisible(matrix.start.offset * size, pattern) || matrix.panel * size % pattern != 0)
    refuse("the start and the panels of {} must be on multiples of {} bytes", name, pattern);
  const int64_t panels = ceil_div((matrix.transposed ? rows : depth) * size, array.swizzle);
  const int64_t least = (matrix.transposed ? depth : rows) * array.swizzle / size;
  if (panels > 1 && matrix.panel < least)
    refuse("{} is {} panels wide; say 'panel' with their distance, at least {}", name, panels, least);
  if (!written.contains(name)) refuse("{} is read before anything is written to it", name);
}

void TensorRules::operator()(const Wgmma& x) {
  require_wgmma("group_mma");
  require_together("a group_mma", units.warpgroup_threads());
  const Symbol state = find(x.state, Kind::State);
  find(x.b.start.buffer, Kind::Array);
  const DType type = kernel.array(x.b.start.buffer)->dtype;
  const size_t rank = state.axes.size();
  const bool legal_type =
      size_of(type) == 1 ? type != DType::Bool && type != DType::E4M3FNUZ : is_float(type) && type != DType::F64;
  if (!legal_type || x.b.in_registers || x.depth < 1 || x.depth * size_of(type) % units.depth_bytes != 0) {
    refuse(
        "group_mma multiplies 8- and 16-bit floats, f32 as TF32, i8 or u8, over a multiple of {} bytes, with b in "
        "shared memory",
        units.depth_bytes);
  }
  const int most_fragments = units.wgmma.most_columns / units.fragment.columns();
  if (state.reducer != Reducer::Sum || compute_type(state.dtype) != (is_float(type) ? DType::F32 : DType::I32) ||
      rank < 3 || !is_fragment(state.axes) || state.axes[rank - 3].extent > most_fragments) {
    refuse("{} must be a sum of {} whose last axes have the extents (up to {}, {})", x.state,
           is_float(type) ? "f32" : "i32", most_fragments, fragment_text());
  }
  const int64_t columns = state.axes[rank - 3].extent * units.fragment.columns();
  if (!is_float(type) && columns > 32 && columns % 16 != 0)
    refuse("an integer wgmma above 32 columns has a multiple of 16");
  check_matrix(x.a, units.wgmma_rows(), x.depth, type);
  check_matrix(x.b, columns, x.depth, type);
  const Axes tiles(state.axes.begin(), state.axes.end() - 3);
  Axes used = facts.axes_of({x.a.start.offset, x.b.start.offset});
  if (x.a.in_registers && facts.symbols.at(x.a.start.buffer).axes.size() > packed_rank(x.depth))
    used.push_back(facts.symbols.at(x.a.start.buffer).axes[0]);
  for (const Axis& axis : used) {
    if (find_axis(tiles, axis.name) == nullptr)
      refuse("the operands vary along {}, which is not a leading axis of {}", axis.name, x.state);
  }
  multiplying.insert(x.state);
}

void TensorRules::operator()(const AwaitWgmma& x) {
  require_wgmma("await_mma");
  require_together("an await_mma", units.warpgroup_threads());
  if (x.pending < 0 || x.pending > units.wgmma.most_pending)
    refuse("0 to {} groups may be pending", units.wgmma.most_pending);
  for (const std::string& name : x.states) {
    find(name, Kind::State);
    multiplying.erase(name);
  }
}

void TensorRules::operator()(const WarpMma& x) {
  require_together("a warp_mma", limits.subgroup);
  const Symbol state = settled_state(x.state);
  const DType type = find(x.a, Kind::Value).dtype;
  require_type(x.b, type);
  if ((!is_half(type) && type != DType::F32) || state.reducer != Reducer::Sum ||
      compute_type(state.dtype) != DType::F32 || !is_fragment(state.axes) || register_axis(x.along).extent % 4 != 0 ||
      find_axis(state.axes, x.along) != nullptr) {
    refuse(
        "warp_mma multiplies f16, bf16 or f32, along an axis of 4, 8, 12, ..., into a sum of f32 whose last axes have "
        "the extents ({})",
        fragment_text());
  }
  if (!target.features().has_mma(type)) over_limit("{} has no MMA of {}", target.architecture(), name_of(type));
  for (const auto& [name, kept] : {std::pair{x.a, 1}, {x.b, 2}}) {
    const Axes allowed(state.axes.begin(), state.axes.end() - kept);
    for (const Axis& axis : facts.symbols.at(name).axes) {
      if (axis.name != x.along && find_axis(allowed, axis.name) == nullptr)
        refuse("{} can't vary along {}", name, axis.name);
    }
  }
}

}  // namespace warpsmith::schedule

#include <algorithm>
#include <bit>
#include <climits>

#include "compiler/schedule/tensor_rules.h"
#include "ir/bounds.h"
#include "ir/support/text.h"

namespace warpsmith::schedule {
namespace {

using Kind = Symbol::Kind;

constexpr int kMaxUnrolled = 16384;

class KernelValidator : public TensorRules {
 public:
  using TensorRules::TensorRules;
  using TensorRules::operator();

  Facts run() {
    check_shape();
    for (const Array& array : kernel.arrays) declare(array);
    declare_maps_and_pipelines();
    visit(kernel.body);
    statement = nullptr;
    for (const Array& array : kernel.arrays) {
      if (array.space == Array::Space::Written && !written.contains(array.name)) {
        refuse("it is declared to write {}, but never does", array.name);
      }
    }
    return std::move(facts);
  }

  void operator()(const Constant& x) {
    define(x.name, {.kind = Kind::Value, .dtype = x.dtype, .agreeing = agreeing({})});
  }

  void operator()(const Iota& x) {
    check(x.value);
    define(x.name,
           {.kind = Kind::Value, .dtype = x.dtype, .axes = facts.axes_of({x.value}), .agreeing = agreeing({x.value})});
  }

  void operator()(const Apply& x) {
    std::vector<DType> types;
    for (const std::string& operand : x.operands) types.push_back(find(operand, Kind::Value).dtype);
    DType type{};
    try {
      type = result_type(x.op, types, x.target);
    } catch (const InputError& error) {
      refuse("{}", error.what());
    }
    if (!x.paired.empty()) {
      if (x.op != Op::Add && x.op != Op::Sub && x.op != Op::Mul && x.op != Op::Where)
        refuse("only add, sub, mul and where work on pairs");
      return define_pairs(x.name, type, x.paired, {}, x.operands);
    }
    define(x.name, {.kind = Kind::Value,
                    .dtype = type,
                    .axes = facts.axes_of({}, x.operands),
                    .agreeing = agreeing({}, x.operands)});
  }

  void operator()(const Load& x) {
    const Array& array = access(x.from, x.vector, x.guard);
    if (array.space == Array::Space::Shared && !written.contains(array.name)) {
      refuse("{} is read before anything is {}", array.name,
             in_flight_.contains(array.name) ? "known to have arrived; add commit_copies and await_copies"
                                             : "written to it");
    }
    define(x.name, {.kind = Kind::Value,
                    .dtype = array.dtype,
                    .axes = facts.axes_of({x.from.offset, x.guard}),
                    .packed = x.vector,
                    .agreeing = array.space == Array::Space::Read ? agreeing({x.from.offset, x.guard}) : 1});
  }

  void operator()(const Store& x) {
    const Array& array = access(x.to, x.vector, x.guard);
    if (array.space == Array::Space::Read) refuse("{} is only read; declare it with 'writes'", array.name);
    require_type(x.value, array.dtype);
    written.insert(array.name);
    if (!x.reducer) return require_one_writer(x, array);
    if (x.reducer > Reducer::Min || size_of(array.dtype) < 4 || x.vector.width != 1)
      refuse("an atomic store reduces single 32- or 64-bit elements, by sum, prod, max or min");
  }

  void operator()(const Lookup& x) {
    check_condition(x.guard);
    if (!is_integer(find(x.value, Kind::Value).dtype)) refuse("{} must be an integer to be an index", x.value);
    check(x.bound);
    if (!x.bound.has_only_sizes() || x.bound.range().high < 0) refuse("a lookup's bound is a number or a length");
    if (x.trusted && !x.guard.is(1)) refuse("a trusted lookup takes no condition");
    define(x.name, {.kind = Kind::Lookup,
                    .axes = facts.axes_of({x.guard}, {x.value}),
                    .extent = x.bound.range().high,
                    .agreeing = agreeing({x.guard}, {x.value})});
  }

  void operator()(const Copy& x) {
    if (!target.features().async_copies)
      over_limit("{} has no cp.async; use a load and a store", target.architecture());
    const Array& to = access(x.to, x.vector, 1);
    const Array& from = access(x.from, x.vector, x.guard);
    if (to.space != Array::Space::Shared || from.space == Array::Space::Shared || to.dtype != from.dtype) {
      refuse("a copy goes from a parameter to a shared array of the same type");
    }
    if (x.vector.width * size_of(to.dtype) < Copy::kLeastBytes && !target.features().copies_through_registers)
      refuse("a copy moves 4, 8 or 16 bytes at a time; give it a vector");
    in_flight_.insert(to.name);
  }

  void operator()(const CommitCopies& /*x*/) { committed_ = in_flight_; }

  void operator()(const CopiesFill& x) {
    check_slot(x.slot);
    require_together("a copies_fill", limits.subgroup);
    if (kernel.pipeline(x.slot.pipeline)->copiers == 0)
      refuse("{} expects no copies; say how many warps are its 'copiers'", x.slot.pipeline);
    written.insert(in_flight_.begin(), in_flight_.end());
  }

  void operator()(const AwaitCopies& x) {
    check_scalar(x.pending);
    if (!within(x.pending, AwaitCopies::kMostPending + 1).is(1))
      refuse("0 to {} groups may be pending", AwaitCopies::kMostPending);
    written.insert(committed_.begin(), committed_.end());
  }
  void operator()(const Barrier& x) {
    require_together("a barrier", x.warp ? limits.subgroup : volume(kernel.threads));
    const auto by_block = [&](const Index& control) { return uses_any(facts.expanded(control), kernel.grid); };
    if (x.cluster && (x.warp || kernel.cluster == 1 || std::ranges::any_of(controls, by_block)))
      refuse(
          "a barrier for the cluster needs one of 2 or more, and loops and conditions that are the same in all blocks");
  }

  void operator()(const Let& x) {
    check_scalar(x.value);
    if (!never_negative(x.value))
      refuse("a named index must never be negative, and {} may be; use max", x.value.text());
    define(x.name, {.kind = Kind::Let, .extent = x.value.range().high + 1, .meaning = facts.expanded(x.value)});
  }

  void operator()(const Pick& x) {
    const Symbol source = find(x.value, Kind::Value);
    if (x.axes.size() != x.places.size()) refuse("give one place for each of the {} axes", x.axes.size());
    std::vector<Index> places = x.places;
    for (const Axis& axis : source.axes) {
      if (std::ranges::find(x.axes, axis.name) == x.axes.end()) places.push_back(axis.index());
    }
    for (size_t n = 0; n < x.axes.size(); ++n) {
      check_unrolled(places[n], "a register is picked");
      const Axis axis = register_axis(x.axes[n]);
      if (!within(places[n], axis.extent).is(1))
        refuse("{} may be outside the {} places of {}", places[n].text(), axis.extent, axis.name);
    }
    define(x.name, {Kind::Value, source.dtype, facts.axes_of(places)});
  }

  void operator()(const Pack& x) {
    const Symbol source = find(x.value, Kind::Value);
    if ((!is_half(source.dtype) && source.dtype != DType::F32) || find_axis(source.axes, x.axis) == nullptr ||
        register_axis(x.axis).extent % 2 != 0) {
      refuse("only an f16, bf16 or f32 value is packed, along one of its axes that has an even extent");
    }
    define(x.name, {.kind = Kind::Value, .dtype = source.dtype, .axes = source.axes, .packed = {x.axis, 2}});
  }

  void operator()(const Unpack& x) {
    const DType type = find(x.word, Kind::Value).dtype;
    check_unrolled(x.at, "a field is placed");
    if (!is_integer(type) || size_of(type) > 4 || x.bits < 1 || x.bits > 8 ||
        !within(x.at, 8 * size_of(type) - x.bits + 1).is(1))
      refuse("a field has 1 to 8 bits, which lie within an integer of up to 32 bits");
    define_pairs(x.name, x.dtype, x.axis, x.at, {x.word});
  }

  void operator()(const Assign& x) {
    const Symbol& state = settled_state(x.state);
    if (info(state.reducer).fields.size() != 1) refuse("only a state with one field can be assigned");
    require_type(x.value, state.dtype);
    span_with(x.state, {}, facts.axes_of({}, {x.value}));
  }

  void operator()(const Role& x) {
    check_role(x);
    // Roles run side by side, so one may read what a later one stores.
    for (const Statement& each : kernel.body) {
      if (const auto* other = std::get_if<Role>(&each.action); other != nullptr && other != &x)
        note_stores(other->body);
    }
    nested(x.condition, [&] { visit(x.body); });
  }

  void operator()(const State& x) {
    if (info(x.reducer).floats_only && !is_float(x.dtype)) refuse("{} takes only floats", info(x.reducer).name);
    for (const std::string& axis : x.axes) register_axis(axis);
    define(x.name, {Kind::State, x.dtype, facts.axes_of({}, x.axes), 0, x.reducer});
  }

  void operator()(const Accumulate& x) {
    Symbol& state = accumulated(x.state, x.position, x.guard);
    const size_t fields = info(state.reducer).fields.size();
    if (x.values.size() != 1 && x.values.size() != fields) {
      refuse("{} takes one element, or its {} fields", info(state.reducer).name, fields);
    }
    for (int n = 0; n < std::ssize(x.values); ++n) require_type(x.values[n], field_type(state.reducer, n, state.dtype));
    state.wide_index = state.wide_index || x.values.size() > 1;
    const Axes axes = span_with(x.state, x.over, facts.axes_of({x.position, x.guard}, x.values));
    if (volume(axes) > kMaxUnrolled) over_limit("this is unrolled more than {} times; use a loop", kMaxUnrolled);
  }

  void operator()(const Combine& x) {
    Symbol& state = settled_state(x.state);
    state.combined = true;
    const int64_t extent = x.axis.empty() ? 1 : find(x.axis, Kind::Thread).extent;
    const int64_t stride = thread_stride(kernel, x.axis);
    const int64_t lanes = extent == 1 ? 1 : lanes_along(x.axis, stride, extent);
    if (x.cluster && (kernel.cluster == 1 || !controls.empty())) {
      refuse("a combine over the cluster needs a cluster of 2 or more, and must be outside every loop and condition");
    }
    facts.combines_cluster = facts.combines_cluster || x.cluster;
    const int64_t parts = extent / lanes * (x.cluster ? kernel.cluster : 1);
    require_together("a combine", parts > 1 ? volume(kernel.threads) : limits.subgroup);
    if (parts > 1) exchange(state, volume(state.axes) * parts * (volume(kernel.threads) / extent));
  }

  void operator()(const Field& x) {
    const Symbol state = settled_state(x.state);
    const auto fields = info(state.reducer).fields;
    const auto field = std::ranges::find(fields, x.field);
    if (field == fields.end()) refuse("{} has no field {}; it has {}", x.state, x.field, join(fields));
    define(x.name, {Kind::Value, field_type(state.reducer, field - fields.begin(), state.dtype), state.axes});
  }

  void operator()(const Scan& x) {
    Symbol& scanned = accumulated(x.state, x.position, x.guard);
    scanned.saturates = scanned.reducer == Reducer::Prod && is_float(scanned.dtype) && !scanned.combined;
    const Symbol state = scanned;
    require_type(x.value, state.dtype);
    Names along = {x.outer, x.inner};
    std::erase(along, "");
    const Axes axes = span_with(x.state, along, facts.axes_of({x.position, x.guard}, {x.value}));
    if (!x.threads.empty()) {
      require_together("a scan", volume(kernel.threads));
      const int64_t extent = find(x.threads, Kind::Thread).extent;
      if (thread_stride(kernel, x.threads) != 1) refuse("a scan runs along the last thread axis, not {}", x.threads);
      const int64_t outer = x.outer.empty() ? 1 : register_axis(x.outer).extent;
      if (lanes_along(x.threads, 1, extent) < extent) exchange(state, outer * volume(kernel.threads) / limits.subgroup);
    }
    const auto fields = info(state.reducer).fields;
    if (x.names.size() != fields.size()) refuse("name a result for each of: {}", join(fields));
    for (int n = 0; n < std::ssize(fields); ++n) {
      define(x.names[n], {Kind::Value, field_type(state.reducer, n, state.dtype), axes});
    }
  }

  void operator()(const Sort& x) {
    const Symbol state = settled_state(x.state);
    const Axes inner = x.inner.empty() ? Axes{} : Axes{register_axis(x.inner)};
    if (state.reducer != Reducer::Min || (state.dtype != DType::I32 && state.dtype != DType::I64) ||
        state.axes != inner)
      refuse("a sort keeps i32 or i64 keys in a min state whose only axis is the inner one");
    const int64_t threads = x.threads.empty() ? 1 : find(x.threads, Kind::Thread).extent;
    if (threads > 1 && thread_stride(kernel, x.threads) != 1)
      refuse("a sort runs along the last thread axis, not {}", x.threads);
    const int64_t run = x.first / volume(inner);
    if (!std::has_single_bit(uint64_t(x.first)) || !std::has_single_bit(uint64_t(threads)) || run < 1 ||
        run > threads || x.first % volume(inner) != 0)
      refuse("a sort's counts are powers of two, and it keeps from one thread's keys up to those of all");
    if (x.value.empty() && (x.fresh || !x.outer.empty()))
      refuse("only a sort with a value is fresh or has an outer axis");
    if (!x.value.empty()) {
      require_type(x.value, state.dtype);
      span_with(x.state, x.outer.empty() ? Names{} : Names{x.outer}, facts.axes_of({}, {x.value}));
    }
    const bool crosses_warps = (x.value.empty() ? threads : run) > limits.subgroup;
    require_together("a sort", crosses_warps ? volume(kernel.threads) : limits.subgroup);
    if (crosses_warps) exchange(state, volume(inner) * volume(kernel.threads));
  }

  void operator()(const Rank& x) {
    const Symbol digit = find(x.digit, Kind::Lookup);
    find(x.counts, Kind::Array);
    const Array& counts = *kernel.array(x.counts);
    const int64_t threads = volume(kernel.threads);
    if (counts.space != Array::Space::Shared || counts.dtype != DType::I32 || counts.swizzle != 0 ||
        counts.elements < std::max<int64_t>(digit.extent, 1) || counts.elements % threads != 0)
      refuse("{} must be a shared array of i32, with an element for each digit and as many for each thread", x.counts);
    const Axes over = x.over.empty() ? Axes{} : Axes{register_axis(x.over)};
    if (!digit.axes.empty() && digit.axes != over)
      refuse("{} may vary only along the axis that it is ranked over", x.digit);
    require_together("a rank", threads);
    exchange({.dtype = DType::I32}, counts.elements * threads / limits.subgroup);
    written.insert(x.counts);
    define(x.name, {Kind::Value, DType::I32, over});
  }

  void operator()(const For& x) {
    check_scalar(x.count);
    if (x.unroll < 1 || x.unroll > 256) refuse("a loop is unrolled 1 to 256 times");
    nested(x.count, [&] {
      define(x.name, {.kind = Kind::Loop,
                      .extent = x.count.range().high,
                      .unrolled = x.count.is_constant() && x.unroll >= x.count.constant()});
      visit(x.body);
    });
  }

  void operator()(const If& x) {
    check_condition(x.condition);
    check_scalar(x.condition);
    nested(x.condition, [&] { visit(x.body); });
  }

 private:
  void visit(const Block& block) {
    for (const Statement& each : block) {
      statement = &each;
      std::visit(*this, each.action);
    }
  }

  void note_stores(const Block& block) {
    const auto note = [&]<class Each>(const Each& x) {
      if constexpr (requires { x.body; }) note_stores(x.body);
      if constexpr (std::is_same_v<Each, Store>) written.insert(x.to.buffer);
    };
    for (const Statement& each : block) std::visit(note, each.action);
  }

  void check_unrolled(const Index& index, std::string_view what) {
    check(index);
    index.for_each_atom([&](const Atom& atom) {
      if (!atom.name.empty() && facts.symbols.at(atom.name).kind != Kind::Register &&
          !facts.symbols.at(atom.name).unrolled)
        refuse("{} by register axes and by loops that are wholly unrolled, not by {}", what, atom.name);
    });
  }

  void define_pairs(const std::string& name, DType type, const std::string& axis, const Index& index,
                    const Names& values) {
    if (!is_half(type) || register_axis(axis).extent % 2 != 0)
      refuse("only f16 or bf16 values are paired, along a register axis that has an even extent");
    define(name, {.kind = Kind::Value,
                  .dtype = type,
                  .axes = facts.axes_of({index, register_axis(axis).index()}, values),
                  .packed = {axis, 2}});
  }

  void check_shape() {
    const auto size = [](const Axes& axes) {
      double count = 1;
      for (const Axis& axis : axes) count *= static_cast<double>(axis.longest());
      return count;
    };
    if (size(kernel.grid) > INT_MAX) over_limit("the grid has {} blocks; the limit is {}", size(kernel.grid), INT_MAX);
    if (size(kernel.threads) > limits.block || volume(kernel.threads) % limits.subgroup != 0) {
      over_limit("a block has {} threads; it must be a multiple of {}, up to {}", size(kernel.threads), limits.subgroup,
                 limits.block);
    }
    const int largest_cluster = target.features().clusters ? limits.cluster_blocks : 1;
    if (kernel.cluster > largest_cluster || !divisible(length_of(kernel.grid), kernel.cluster)) {
      refuse("a cluster of {} must divide the {} blocks, and be at most {} on the {}", kernel.cluster,
             length_of(kernel.grid).text(), largest_cluster, target.name);
    }
    if (kernel.resident > limits.resident_blocks ||
        kernel.resident * volume(kernel.threads) > target.threads_per_multiprocessor) {
      refuse("{} blocks can't be resident: a multiprocessor holds {} blocks and {} threads", kernel.resident,
             limits.resident_blocks, target.threads_per_multiprocessor);
    }
    facts.registers = kernel.registers;
    facts.launch_registers = register_limit(kernel, target, target.memories().register_unit);
    for (const Axis& axis : kernel.grid) {
      check(axis.length());
      define(axis.name, {Kind::Grid, DType::I32, {}, axis.longest()});
    }
    for (const Axis& axis : kernel.threads) define(axis.name, {Kind::Thread, DType::I32, {}, axis.extent});
    for (const Axis& axis : kernel.registers) define(axis.name, {Kind::Register, DType::I32, {axis}, axis.extent});
  }

  void declare(const Array& array) {
    define(array.name, {Kind::Array, array.dtype});
    if (array.alignment < size_of(array.dtype) || !std::has_single_bit(unsigned(array.alignment))) {
      refuse("the alignment of {} must be a power of two, and at least its element's size", array.name);
    }
    const bool swizzles = array.space == Array::Space::Shared && is_swizzle(array.swizzle) &&
                          array.alignment >= units.tma.swizzle_rows * array.swizzle;
    if (array.swizzle != 0 && !swizzles)
      refuse("{} can have a swizzle of 32, 64 or 128 only in shared memory, aligned to 8 times that", array.name);
    if (array.space != Array::Space::Shared) return;
    facts.array_offsets[array.name] = reserve_shared(array.elements * size_of(array.dtype), array.alignment);
  }

  const Array& access(const Element& element, const Vector& vector, const Index& guard) {
    find(element.buffer, Kind::Array);
    check(element.offset);
    check_condition(guard);
    const Array& array = *kernel.array(element.buffer);
    const Range range = element.offset.range();
    bool always = guard.is(1) && element.offset.is_linear();
    for (const Index& control : controls) always = always && control.is_constant() && !control.is(0);
    if (always && !array.sized && (range.low < 0 || range.high >= array.elements)) {
      refuse("the offset reaches {}, outside the {} elements of {}; guard it with 'if'",
             range.low < 0 ? range.low : range.high, array.elements, array.name);
    }
    if (vector.width == 1) return array;
    const Axis axis = register_axis(vector.axis);
    std::string obstacle = vector_obstacle(array, element.offset, guard, axis, vector.width, target);
    for (const Index& index : {element.offset, guard}) {
      index.for_each_atom([&](const Atom& atom) {
        if (atom.name.empty() || atom.name == axis.name) return;
        if (find_axis(facts.symbols.at(atom.name).axes, axis.name) != nullptr)
          obstacle = atom.name + " varies along it";
      });
    }
    if (!obstacle.empty()) refuse("{} can't move as a vector of {}: {}", array.name, vector.width, obstacle);
    return array;
  }

  void require_one_writer(const Store& x, const Array& array) {
    const Axes placed = facts.axes_of({x.to.offset, x.guard});
    for (const Axis& axis : facts.symbols.at(x.value).axes) {
      if (find_axis(placed, axis.name) == nullptr)
        refuse("{} varies along {}, but its place does not", x.value, axis.name);
    }
    std::vector<Index> deciding = controls;
    deciding.insert(deciding.end(), {x.to.offset, x.guard});
    bool looked_up = false;
    for (Index& index : deciding) {
      index = facts.expanded(index);
      index.for_each_atom([&](const Atom& atom) {
        looked_up = looked_up || (!atom.name.empty() && facts.symbols.at(atom.name).kind == Kind::Lookup);
      });
    }
    if (looked_up || x.guard.is(0)) return;
    for (const Axis& axis : array.space == Array::Space::Shared ? kernel.threads : kernel.threads + kernel.grid) {
      if (axis.extent > 1 &&
          std::ranges::none_of(deciding, [&](const Index& index) { return index.uses(axis.name); })) {
        refuse("all of {0} would store to one element of {1}; use {0} in the offset, or add 'if {0} < 1'", axis.name,
               array.name);
      }
    }
  }

  Symbol& accumulated(const std::string& name, const Index& position, const Index& guard) {
    check(position);
    check_condition(guard);
    Symbol& state = settled_state(name);
    state.wide_index = state.wide_index || position.range().high >= INT_MAX;
    return state;
  }

  /// The axes of a state with those that are reduced into it, which must hold all of `used`.
  Axes span_with(const std::string& state, const Names& reduced, const Axes& used) {
    Names spanned = {state};
    for (const std::string& axis : reduced) {
      if (find_axis(facts.axes_of({}, spanned), register_axis(axis).name) != nullptr) {
        refuse("{} can't be reduced twice, or be an axis of the state too", axis);
      }
      spanned.push_back(axis);
    }
    Axes axes = facts.axes_of({}, spanned);
    for (const Axis& axis : used) {
      if (find_axis(axes, axis.name) == nullptr)
        refuse("{} must be reduced over, or be an axis of {}", axis.name, state);
    }
    return axes;
  }

  int64_t lanes_along(const std::string& axis, int64_t stride, int64_t extent) const {
    if (stride % limits.subgroup == 0) return 1;
    if (limits.subgroup % stride != 0 ||
        (limits.subgroup % (stride * extent) != 0 && stride * extent % limits.subgroup != 0)) {
      refuse("{} spans {} threads in steps of {}; both must divide {} or be multiples of it", axis, stride * extent,
             stride, limits.subgroup);
    }
    return std::min(extent, limits.subgroup / stride);
  }

  void exchange(const Symbol& state, int64_t states) {
    const int64_t field_bytes = finds_index(state.reducer) ? 8 : std::max(4, size_of(state.dtype));
    const int64_t fields = std::ssize(info(state.reducer).fields) + (state.saturates ? 1 : 0);
    facts.exchange_offsets[statement] = reserve_shared(states * field_bytes * fields, 16);
  }

  std::set<std::string> in_flight_;
  std::set<std::string> committed_;
};

}  // namespace

std::string vector_obstacle(const Array& array, const Index& offset, const Index& guard, const Axis& axis, int width,
                            const Target& target) {
  if (width < 1 || !std::has_single_bit(unsigned(width)) || axis.extent % width != 0) {
    return fmt::format("the width must be a power of two that divides {}", axis.extent);
  }
  const int64_t bytes = int64_t{width} * size_of(array.dtype);
  const int aligned = std::min(array.alignment, target.memories().vector_bytes);
  if (bytes > aligned) return fmt::format("that is {} bytes, and at most {} are aligned", bytes, aligned);
  const Index lane = Index::axis("(lane)", width);
  const Bindings split = {{axis.name, Index::axis("(vector)", axis.extent / width) * width + lane}};
  const Index start = offset.substitute(split) - lane;
  if (start.uses("(lane)")) return fmt::format("the offset does not step by 1 along {}", axis.name);
  if (!divisible(start, width)) return fmt::format("its first offset may not be a multiple of {}", width);
  if (guard.substitute(split).uses("(lane)")) return "the guard may change within it";
  return {};
}

int register_limit(const Kernel& kernel, const Target& target, int unit) {
  const int64_t share = target.memories().registers / volume(kernel.threads) / std::max(kernel.resident, 1);
  return static_cast<int>(std::min<int64_t>(target.memories().registers_per_thread, share / unit * unit));
}

int64_t thread_stride(const Kernel& kernel, std::string_view axis) {
  int64_t stride = 1;
  for (size_t d = kernel.threads.size(); d-- > 0 && kernel.threads[d].name != axis;) stride *= kernel.threads[d].extent;
  return stride;
}

Facts validate(const Kernel& kernel, const Target& target, const std::string& origin) {
  return KernelValidator(kernel, target, origin).run();
}

}  // namespace warpsmith::schedule

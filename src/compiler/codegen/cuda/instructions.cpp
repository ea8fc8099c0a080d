#include "compiler/codegen/cuda/writer.h"
#include "ir/support/error.h"
#include "ir/support/text.h"

namespace warpsmith::codegen {
namespace {

using namespace schedule;

constexpr int kDepthBytes = 32;     // of one instruction
constexpr int kMostHeldParts = 16;  // descriptors, for which the uniform registers have room

std::string_view mma_type(DType type) { return type == DType::F32 ? "tf32" : type == DType::I8 ? "s8" : name_of(type); }

/// `item` of 0 to `count` - 1, with commas between and `line_break` after each `per_line`.
std::string numbered(int64_t count, int per_line, std::string_view line_break,
                     const std::function<std::string(int64_t)>& item) {
  std::string text;
  for (int64_t n = 0; n < count; ++n)
    text += (n == 0 ? "" : n % per_line == 0 ? fmt::format(",{}", line_break) : ", ") + item(n);
  return text;
}

}  // namespace

void CudaWriter::instruction(const Action& action) {
  std::visit(
      [this](const auto& x) {
        if constexpr (requires { issue(x); }) return issue(x);
        bug("the walk writes this statement");
      },
      action);
}

std::string CudaWriter::pair(const std::string& name, const std::string& axis, Bindings moved) const {
  const Vector& held = symbol(name).packed;
  const Index along = find_axis(kernel.registers, axis)->index().substitute(moved);
  if (held.axis == axis && held.width > 1)
    return fmt::format("{}.words[{}]", packed(name, moved), index(along % held.width / 2));
  const std::string first = value(name, moved);
  moved[axis] = along + 1;
  return fmt::format("ws::pack_pair<{}>({}, {})", stored_type(name), first, value(name, moved));
}

void CudaWriter::define_pairs(const std::string& name, const std::function<std::string()>& word) {
  declare_packed(name);
  const auto define = [&] { line("{}.words[0] = {};", packed(name), word()); };
  unrolled(symbol(name).axes, define, symbol(name).packed);
}

void CudaWriter::issue(const Apply& x) {
  define_pairs(x.name, [&] {
    const std::string last_two =
        pair(x.operands[x.operands.size() - 2], x.paired) + ", " + pair(x.operands.back(), x.paired);
    if (x.op != Op::Where) return fmt::format("ws::pair_{}<{}>({})", info(x.op).name, stored_type(x.name), last_two);
    return fmt::format("ws::pair_where({}, {}, {})", value(x.operands[0]), value(x.operands[0], next_along(x.paired)),
                       last_two);
  });
}

void CudaWriter::issue(const Pack& x) {
  if (is_half(symbol(x.name).dtype))
    return define_pairs(x.name, [&] { return "ws::pinned(" + pair(x.value, x.axis) + ")"; });
  declare_packed(x.name);
  unrolled(symbol(x.name).axes, [&] {
    line("{}.words[{} % 2] = ws::pinned(__float_as_uint({}));", packed(x.name), named(x.axis), value(x.value));
  });
}

void CudaWriter::issue(const Unpack& x) {
  // The 32 bits that hold the field, and its first bit in them.
  const auto field = [&](const Bindings& next) {
    const auto [name, moved] = source_of(x.word, next);
    const Symbol& tile = symbol(name);
    const Index at = x.at.substitute(next);
    if (tile.packed.width == 1) return fmt::format("{{ws::u32({}), {}}}", value(name, moved), index(at));
    const Index byte =
        find_axis(tile.axes, tile.packed.axis)->index().substitute(moved) % tile.packed.width * size_of(tile.dtype);
    return fmt::format("{{{}.words[{}], {}}}", packed(name, moved), index(byte / 4), index(byte % 4 * 8 + at));
  };
  define_pairs(x.name, [&] {
    return fmt::format("ws::unpack_pair<{}, {}, {}>({}, {}, {}, {})", spelling.type(x.dtype), x.bits, x.is_signed,
                       field({}), field(next_along(x.axis)), spelling.literal(x.dtype, x.times),
                       spelling.literal(x.dtype, x.plus));
  });
}

void CudaWriter::issue(const Barrier& x) {
  if (x.for_copies) line("ws::fence_for_copies();");
  line("{}();", x.cluster ? "ws::meet_cluster" : x.warp ? "__syncwarp" : "__syncthreads");
}

void CudaWriter::issue(const Copy& x) {
  const bool gathers = std::ranges::any_of(kernel.pipelines, &Pipeline::copiers) &&
                       x.vector.width * size_of(kernel.array(x.to.buffer)->dtype) == 16;
  const auto copy = [&] {
    line("ws::{}<{}>({}, {}{});", gathers ? "gather" : "copy", x.vector.width, address(x.to), address(x.from),
         guard_argument(x.guard));
  };
  unrolled(facts.axes_of({x.to.offset, x.from.offset, x.guard}), copy, x.vector);
}

void CudaWriter::issue(const CommitCopies& /*x*/) { line("ws::commit_copies();"); }
void CudaWriter::issue(const AwaitCopies& x) { line("ws::await_copies({});", index(x.pending)); }

void CudaWriter::issue(const Acquire& x) {
  line("{}.acquire({}, {});", named(x.slot.pipeline), index(x.slot.number), x.bytes);
}

void CudaWriter::issue(const AwaitFree& x) {
  line("ws::await_free({}, {});", named(x.slot.pipeline), index(x.slot.number));
}
void CudaWriter::issue(const CopiesFill& x) {
  line("ws::arrive_after_copies({}.full({}));", named(x.slot.pipeline), index(x.slot.number));
}

void CudaWriter::issue(const Consume& x) { line("{}.consume({});", named(x.slot.pipeline), index(x.slot.number)); }
void CudaWriter::issue(const Release& x) { line("{}.release({});", named(x.slot.pipeline), index(x.slot.number)); }

std::string CudaWriter::start_of(const Element& place) const {
  return fmt::format("&{}[{}]", named(place.buffer), index(place.offset));
}

std::string CudaWriter::box_arguments(const Box& box) const {
  return named(box.map) + ", " + join(box.coordinates, ", ", [&](const Index& each) { return index(each); });
}

void CudaWriter::issue(const TmaLoad& x) {
  line("ws::tma_load<{}>({}, {}.full({}), {});", x.multicast ? kernel.cluster : 1, start_of(x.to),
       named(x.slot.pipeline), index(x.slot.number), box_arguments(x.from));
}

void CudaWriter::issue(const TmaStore& x) {
  line("ws::{}({}, {});", x.reducer ? "tma_reduce_add" : "tma_store", start_of(x.from), box_arguments(x.to));
}
void CudaWriter::issue(const AwaitStores& x) { line("ws::await_tma_stores<{}>();", x.pending); }
void CudaWriter::issue(const NamedBarrier& x) {
  line("ws::{}_named_barrier<{}>({});", x.waits ? "await" : "signal", x.threads, index(x.number));
}

bool CudaWriter::may_hold(const Matrix& matrix, int64_t parts) {
  bool is_steady = in_loop();
  matrix.start.offset.for_each_atom([&](const Atom& atom) {
    is_steady = is_steady && (atom.name.empty() || symbol(atom.name).kind == Symbol::Kind::Thread);
  });
  const std::string key = fmt::format("{} {} {}", matrix.start.buffer, matrix.start.offset.text(), matrix.transposed);
  if (!is_steady || held_parts_.contains(key)) return parts <= kMostHeldParts;
  int64_t held = parts;
  for (const auto& [other, count] : held_parts_) held += count;
  if (held <= kMostHeldParts) held_parts_[key] = parts;
  return held <= kMostHeldParts;
}

std::string CudaWriter::descriptor(const Matrix& matrix, int64_t depth) {
  const Array& array = *kernel.array(matrix.start.buffer);
  return fmt::format("ws::Descriptor<{}, {}, {}>({}){}.from<{}>(ws_k)", array.swizzle, matrix.transposed,
                     matrix.panel * size_of(array.dtype), start_of(matrix.start),
                     may_hold(matrix, depth * size_of(array.dtype) / kDepthBytes) ? "" : ".anew()",
                     size_of(array.dtype));
}

std::string CudaWriter::wgmma_function(const Wgmma& x, int64_t columns, DType type) {
  const int64_t count = columns / 2;
  const bool real = is_float(type);
  const auto operand = [](int64_t n) { return fmt::format("%{}", n); };
  const std::string a = x.a.in_registers
                            ? "{" + numbered(4, 4, "", [&](int64_t n) { return operand(count + 2 + n); }) + "}"
                            : operand(count + 2);
  std::string modes = real ? ", 1, 1" : "";
  if (is_half(type))
    modes += fmt::format("{}, {:d}", x.a.in_registers ? "" : fmt::format(", {:d}", x.a.transposed), x.b.transposed);
  const std::string definition = fmt::format(
      "(ws::Sum<{}>* d, {}, ws::u64 b, int keep) {{\n"
      "  asm volatile(\n"
      "      \"{{ .reg .pred p; setp.ne.b32 p, {}, 0; wgmma.mma_async.sync.aligned.m64n{}k{}.{}.{}.{} {{\"\n"
      "      \"{}}}, {}, {}, p{}; }}\"\n"
      "      : {}\n"
      "      : \"r\"(keep), \"l\"(b), {});\n}}\n\n",
      real ? "float" : "int", x.a.in_registers ? "const ws::u32 (&a)[4]" : "ws::u64 a", operand(count), columns,
      kDepthBytes / size_of(type), real ? "f32" : "s32", mma_type(type), mma_type(type),
      numbered(count, 16, " \"\n      \"", operand), a, operand(count + 1), modes,
      numbered(count, 4, "\n        ",
               [&](int64_t n) { return fmt::format("\"+{}\"(d[{}].value)", real ? 'f' : 'r', n); }),
      x.a.in_registers ? numbered(4, 4, "", [](int64_t n) { return fmt::format("\"r\"(a[{}])", n); }) : "\"l\"(a)");
  const auto [entry, is_new] =
      wgmma_names_.emplace(definition, fmt::format("ws_{}_wgmma_{}", kernel.name, wgmma_names_.size()));
  if (is_new) {
    wgmma_functions_ += fmt::format("/// Starts d = a * b^T + (keep ? d : 0) on 64 x {} x {}.\nWS_INLINE void {}{}",
                                    columns, kDepthBytes / size_of(type), entry->second, definition);
  }
  return entry->second;
}

void CudaWriter::issue(const Wgmma& x) {
  const Axes& axes = symbol(x.state).axes;
  const Axes tiles(axes.begin(), axes.end() - 3);
  const int64_t columns = axes[tiles.size()].extent * 8;
  const DType type = kernel.array(x.b.start.buffer)->dtype;
  std::string a;
  if (x.a.in_registers) {
    const Axes& own = symbol(x.a.start.buffer).axes;
    // The value's tile is laid out as a state's is; its eights are those of the depth.
    const std::string outer = own.size() > packed_rank(x.depth) ? "[" + named(own[0].name) + "]" : "";
    const auto word = [&](int64_t n) {
      const std::string eight = x.depth <= 8 ? "" : is_half(type) && n >= 2 ? "[ws_k / 8 + 1]" : "[ws_k / 8]";
      return fmt::format("{}{}{}[{}].words[{}]", named(x.a.start.buffer), outer, eight, n % 2,
                         is_half(type) ? 0 : n / 2);
    };
    a = "{" + numbered(4, 4, "", word) + "}";
  } else {
    a = descriptor(x.a, x.depth);
  }
  if (!group_is_open_) {
    line("ws::wgmma_pin({});", named(x.state));
    line("ws::wgmma_fence();");
  }
  line("#pragma unroll");
  open(fmt::format("for (int ws_k = 0; ws_k < {}; ws_k += {})", x.depth, kDepthBytes / size_of(type)));
  unrolled(tiles, [&] {
    line("{}(&{}[{}],", wgmma_function(x, columns, type), named(x.state), index(position_in(tiles) * (columns / 2)));
    line("    {},", a);
    line("    {}, {});", descriptor(x.b, x.depth), x.fresh ? "ws_k > 0" : "true");
  });
  close();
  group_is_open_ = x.open;
  if (!x.open) line("ws::wgmma_commit();");
}

void CudaWriter::issue(const AwaitWgmma& x) {
  line("ws::wgmma_await<{}>();", x.pending);
  for (const std::string& name : x.states) line("ws::wgmma_pin({});", named(name));
}

void CudaWriter::issue(const WarpMma& x) {
  const Axes& axes = symbol(x.state).axes;
  const Axes tiles(axes.begin(), axes.end() - 2);
  const Axis& half = axes[tiles.size()];
  const Axis along = *find_axis(kernel.registers, x.along);
  const auto pair = [&](const std::string& name, int step, int row_half) {
    return CudaWriter::pair(name, along.name, {{along.name, along.index() + step}, {half.name, row_half}});
  };
  if (symbol(x.a).dtype == DType::F32) {
    const auto one = [&](const std::string& name, int step, int row_half) {
      return value(name, {{along.name, along.index() + step}, {half.name, row_half}});
    };
    const auto multiply_floats = [&] {
      line("ws::mma_floats_in_warp<{}>(&{}[{}], {{{}, {}, {}, {}}}, {{{}, {}}});", x.exact, named(x.state),
           index(position_in(tiles) * 4), one(x.a, 0, 0), one(x.a, 0, 1), one(x.a, 1, 0), one(x.a, 1, 1),
           one(x.b, 0, 0), one(x.b, 1, 0));
    };
    return unrolled(Axes{along} + tiles, multiply_floats, {along.name, 2});
  }
  const auto multiply = [&] {
    line("ws::mma_in_warp<{}>(&{}[{}], {{{}, {}, {}, {}}}, {{{}, {}}});", stored_type(x.a), named(x.state),
         index(position_in(tiles) * 4), pair(x.a, 0, 0), pair(x.a, 0, 1), pair(x.a, 2, 0), pair(x.a, 2, 1),
         pair(x.b, 0, 0), pair(x.b, 2, 0));
  };
  unrolled(Axes{along} + tiles, multiply, {along.name, 4});
}

}  // namespace warpsmith::codegen

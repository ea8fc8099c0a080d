#include "compiler/codegen/tensor_writer.h"

#include <span>

#include "compiler/codegen/spelling.h"
#include "ir/support/text.h"

namespace warpsmith::codegen {
namespace {

using namespace schedule;

constexpr int kDepthBytes = 32;  // of one instruction

std::string_view mma_type(DType type) { return type == DType::F32 ? "tf32" : type == DType::I8 ? "s8" : name_of(type); }

/// `item` of 0 to `count` - 1, with commas between and `line_break` after every eighth.
std::string numbered(int64_t count, std::string_view line_break, const std::function<std::string(int64_t)>& item) {
  std::string text;
  for (int64_t n = 0; n < count; ++n)
    text += (n == 0 ? "" : n % 8 == 0 ? fmt::format(",{}", line_break) : ", ") + item(n);
  return text;
}

}  // namespace

void TensorWriter::start_pipelines() {
  if (kernel.pipelines.empty()) return;
  for (const Pipeline& pipeline : kernel.pipelines) {
    line("const ws::Pipeline<{}, {}> {}{{ws::shared_address(ws_shared + {})}};", pipeline.stages, kernel.cluster,
         cuda_name(pipeline.name), facts.array_offsets.at(pipeline.name));
  }
  open("if (threadIdx.x == 0)");
  for (const TensorMap& map : kernel.maps) line("ws::prefetch({});", cuda_name(map.name));
  for (const Pipeline& pipeline : kernel.pipelines) line("{}.start({});", cuda_name(pipeline.name), pipeline.consumers);
  close();
  line("{}();", kernel.cluster > 1 ? "ws::meet_cluster" : "__syncthreads");
}

void TensorWriter::end_pipelines() {
  if (!kernel.pipelines.empty() && kernel.cluster > 1)
    line("ws::meet_cluster();  // the others may still signal this block");
}

void TensorWriter::share_registers(const Role& role) {
  if (role.registers == 0) return;
  line("ws::share_registers<{}, {}>();", role.registers, role.registers >= facts.launch_registers);
}

void TensorWriter::operator()(const Acquire& x) {
  line("{}.acquire({}, {});", cuda_name(x.slot.pipeline), index(x.slot.number), x.bytes);
}

void TensorWriter::operator()(const Consume& x) {
  line("{}.consume({});", cuda_name(x.slot.pipeline), index(x.slot.number));
}
void TensorWriter::operator()(const Release& x) {
  line("{}.release({});", cuda_name(x.slot.pipeline), index(x.slot.number));
}

std::string TensorWriter::start_of(const Element& place) const {
  return fmt::format("&{}[{}]", cuda_name(place.buffer), index(place.offset));
}

std::string TensorWriter::box_arguments(const Box& box) const {
  return cuda_name(box.map) + ", " + join(box.coordinates, ", ", [&](const Index& each) { return index(each); });
}

void TensorWriter::operator()(const TmaLoad& x) {
  line("ws::tensor_load<{}>({}, {}.full({}), {});", x.multicast ? kernel.cluster : 1, start_of(x.to),
       cuda_name(x.slot.pipeline), index(x.slot.number), box_arguments(x.from));
}

void TensorWriter::operator()(const TmaStore& x) {
  line("ws::tensor_store({}, {});", start_of(x.from), box_arguments(x.to));
}
void TensorWriter::operator()(const AwaitStores& x) { line("ws::await_stores<{}>();", x.pending); }
void TensorWriter::operator()(const NamedBarrier& x) {
  line("ws::turn<{}, {}>({});", x.threads, x.waits, index(x.number));
}

std::string TensorWriter::descriptor(const Matrix& matrix) const {
  const Array& array = *kernel.array(matrix.start.buffer);
  return fmt::format("ws::Matrix<{}, {}, {}>({}).from<{}>(ws_k)", array.swizzle, matrix.transposed,
                     matrix.panel * size_of(array.dtype), start_of(matrix.start), size_of(array.dtype));
}

std::string TensorWriter::mma_function(const Wgmma& x, int64_t columns, DType type) {
  const int64_t count = columns / 2;
  const bool real = is_float(type);
  const auto operand = [](int64_t n) { return fmt::format("%{}", n); };
  const std::string a = x.a.in_registers
                            ? "{" + numbered(4, "", [&](int64_t n) { return operand(count + 2 + n); }) + "}"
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
      numbered(count, " \"\n      \"", operand), a, operand(count + 1), modes,
      numbered(count, "\n        ",
               [&](int64_t n) { return fmt::format("\"+{}\"(d[{}].value)", real ? 'f' : 'r', n); }),
      x.a.in_registers ? numbered(4, "", [](int64_t n) { return fmt::format("\"r\"(a[{}])", n); }) : "\"l\"(a)");
  const auto [entry, is_new] =
      mma_functions_.emplace(definition, fmt::format("ws_{}_mma_{}", kernel.name, mma_functions_.size()));
  if (is_new) helpers += "WS_INLINE void " + entry->second + definition;
  return entry->second;
}

void TensorWriter::operator()(const Wgmma& x) {
  const Axes& axes = symbol(x.state).axes;
  const Axes tiles(axes.begin(), axes.end() - 3);
  const int64_t columns = axes[tiles.size()].extent * 8;
  const DType type = kernel.array(x.b.start.buffer)->dtype;
  std::string a;
  if (x.a.in_registers) {
    const Axes& own = symbol(x.a.start.buffer).axes;
    // The value's tile is laid out as a state's is; its eights are those of the depth.
    const std::string outer = own.size() > packed_rank(x.depth) ? "[" + cuda_name(own[0].name) + "]" : "";
    const auto word = [&](int64_t n) {
      const std::string eight = x.depth > 8 ? fmt::format("[ws_k / 8 + {}]", is_half(type) ? n / 2 : 0) : "";
      return fmt::format("{}{}{}[{}].words[{}]", cuda_name(x.a.start.buffer), outer, eight, n % 2,
                         is_half(type) ? 0 : n / 2);
    };
    a = "{" + numbered(4, "", word) + "}";
  } else {
    a = descriptor(x.a);
  }
  if (!group_is_open_) {
    line("ws::mma_pin({});", cuda_name(x.state));
    line("ws::mma_fence();");
  }
  line("#pragma unroll");
  open(fmt::format("for (int ws_k = 0; ws_k < {}; ws_k += {})", x.depth, kDepthBytes / size_of(type)));
  unrolled(tiles, [&] {
    line("{}(&{}[{}], {}, {}, {});", mma_function(x, columns, type), cuda_name(x.state),
         index(position_in(tiles) * (columns / 2)), a, descriptor(x.b), x.fresh ? "ws_k > 0" : "1");
  });
  close();
  group_is_open_ = x.open;
  if (!x.open) line("ws::mma_commit();");
}

void TensorWriter::operator()(const AwaitWgmma& x) {
  line("ws::mma_await<{}>();", x.pending);
  for (const std::string& name : x.states) line("ws::mma_pin({});", cuda_name(name));
}

void TensorWriter::operator()(const WarpMma& x) {
  const Axes& axes = symbol(x.state).axes;
  const Axes tiles(axes.begin(), axes.end() - 2);
  const Axis& half = axes[tiles.size()];
  const Axis along = *find_axis(kernel.registers, x.along);
  const auto pair = [&](const std::string& name, int step, int row_half) {
    return Writer::pair(name, along.name, {{along.name, along.index() + step}, {half.name, row_half}});
  };
  if (symbol(x.a).dtype == DType::F32) {
    const auto one = [&](const std::string& name, int step, int row_half) {
      return value(name, {{along.name, along.index() + step}, {half.name, row_half}});
    };
    const auto multiply_floats = [&] {
      line("ws::mma_floats_in_warp<{}>(&{}[{}], {{{}, {}, {}, {}}}, {{{}, {}}});", x.exact, cuda_name(x.state),
           index(position_in(tiles) * 4), one(x.a, 0, 0), one(x.a, 0, 1), one(x.a, 1, 0), one(x.a, 1, 1),
           one(x.b, 0, 0), one(x.b, 1, 0));
    };
    return unrolled(Axes{along} + tiles, multiply_floats, {along.name, 2});
  }
  const auto multiply = [&] {
    line("ws::mma_in_warp<{}>(&{}[{}], {{{}, {}, {}, {}}}, {{{}, {}}});", stored_type(symbol(x.a).dtype),
         cuda_name(x.state), index(position_in(tiles) * 4), pair(x.a, 0, 0), pair(x.a, 0, 1), pair(x.a, 2, 0),
         pair(x.a, 2, 1), pair(x.b, 0, 0), pair(x.b, 2, 0));
  };
  unrolled(Axes{along} + tiles, multiply, {along.name, 4});
}

}  // namespace warpsmith::codegen

// The statements that stand for a target's own instructions, in GLSL.
#include "compiler/codegen/glsl/writer.h"
#include "ir/support/error.h"
#include "ir/support/text.h"

namespace warpsmith::codegen {
namespace {

using namespace schedule;

/// The copies of a loop's body that run once in each round, and that nothing later in it awaits.
void find_unawaited(const Block& block, bool runs_once, std::vector<const Copy*>& copies) {
  const auto note = [&]<class Each>(const Each& x) {
    if constexpr (requires { x.body; }) find_unawaited(x.body, runs_once && !std::is_same_v<Each, For>, copies);
    if constexpr (std::is_same_v<Each, AwaitCopies>) copies.clear();
    if constexpr (std::is_same_v<Each, Copy>) {
      if (runs_once) copies.push_back(&x);
    }
  };
  for (const Statement& each : block) std::visit(note, each.action);
}

bool reaches_written(const Block& block, const Kernel& kernel) {
  const auto reaches = [&]<class Each>(const Each& x) {
    if constexpr (requires { x.body; }) return reaches_written(x.body, kernel);
    if constexpr (std::is_same_v<Each, Load> || std::is_same_v<Each, Copy>)
      return kernel.array(x.from.buffer)->space == Array::Space::Written;
    if constexpr (std::is_same_v<Each, Store>) return kernel.array(x.to.buffer)->space == Array::Space::Written;
    return false;
  };
  return std::ranges::any_of(block, [&](const Statement& each) { return std::visit(reaches, each.action); });
}

}  // namespace

void GlslWriter::instruction(const Action& action) {
  std::visit(
      [this](const auto& x) {
        if constexpr (requires { issue(x); }) return issue(x);
        fail("{} uses an instruction of Hopper's, which GLSL lacks", kernel.name);
      },
      action);
}

/// A fence for global memory takes microseconds, so it is left out until there is an access for it to order.
void GlslWriter::issue(const Barrier& x) {
  if (!x.warp && reached_written_) line("groupMemoryBarrier();");
  line("{}();", x.warp ? "subgroupBarrier" : "barrier");
}

/// An asynchronous copy may land at any time before it is awaited. It waits in registers until the round ends, so that
/// the round's work hides the load.
void GlslWriter::loop_body(const Block& body) {
  reached_written_ = reached_written_ || reaches_written(body, kernel);
  std::vector<const Copy*> copies;
  find_unawaited(body, true, copies);
  const auto count_of = [&](const Copy* x) { return volume(axes_of(*x)) / x->vector.width; };
  for (const Copy* x : copies) {
    held_[x] = arrays_++;
    line("uvec4 ws_held{0}[{1}];", held_[x], count_of(x));
    line("int ws_places{0}[{1}], ws_count{0} = 0;", held_[x], count_of(x));
  }
  block(body);
  for (const Copy* x : copies) {
    line("{}", spelling.unroll());
    open(fmt::format("for (int ws_i = 0; ws_i < {}; ++ws_i)", count_of(x)));
    line("if (ws_count{0} > 0) ws::deposit<{1}, {2}>(ws_places{0}[ws_i], ws_held{0}[ws_i]);", held_[x], x->vector.width,
         access(x->to, false).constants);
    close();
  }
}

void GlslWriter::issue(const Copy& x) {
  const auto copy = [&] {
    const Access to = access(x.to);
    const Access from = access(x.from);
    const std::string bytes =
        fmt::format("ws::fetch<{}, {}>({}, {})", x.vector.width, from.constants, from.place, condition(x.guard));
    if (!held_.contains(&x)) return line("ws::deposit<{}, {}>({}, {});", x.vector.width, to.constants, to.place, bytes);
    line("ws_held{0}[ws_count{0}] = {1};", held_[&x], bytes);
    line("ws_places{0}[ws_count{0}++] = {1};", held_[&x], to.place);
  };
  unrolled(axes_of(x), copy, x.vector);
}

/// What CUDA holds in pairs of 16 bits is held as floats with the same values.
void GlslWriter::define_rounded(const std::string& name, const std::function<std::string()>& element) {
  const DType type = symbol(name).dtype;
  declare_packed(name);
  unrolled(symbol(name).axes, [&] {
    line("{} = {};", value(name), spelling.application(Op::RoundTo, {element()}, DType::F32, type, false, false));
  });
}

void GlslWriter::issue(const Apply& x) {
  define_rounded(x.name, [&] {
    Names operands;
    for (const std::string& operand : x.operands) operands.push_back(value(operand));
    return spelling.application(x.op, operands, DType::F32, DType::F32, false, true);
  });
}

void GlslWriter::issue(const Pack& x) {
  define_rounded(x.name, [&] { return value(x.value); });
}

void GlslWriter::issue(const Unpack& x) {
  define_rounded(x.name, [&] {
    return fmt::format("float(bitfieldExtract({}({}), {}, {})) * {} + {}", x.is_signed ? "int" : "uint", value(x.word),
                       index(x.at), x.bits, spelling.literal(x.dtype, x.times), spelling.literal(x.dtype, x.plus));
  });
}

void GlslWriter::issue(const WarpMma& x) {
  const Axes& axes = symbol(x.state).axes;
  const Axes tiles(axes.begin(), axes.end() - 2);
  const Axis along = *find_axis(kernel.registers, x.along);
  const auto pair = [&](const std::string& name, int step, int half) {
    const auto one = [&](int at) {
      return value(name, {{along.name, along.index() + at}, {axes[tiles.size()].name, half}});
    };
    return one(step) + ", " + one(step + 1);
  };
  const auto multiply = [&] {
    Names sums;
    for (int n = 0; n < 4; ++n)
      sums.push_back(fmt::format("{}[{}].value", named(x.state), index(position_in(tiles) * 4 + n)));
    line("const vec4 ws_sums = ws::mma(vec4({}),", join(sums));
    line("    f16vec4(vec4({}, {})), f16vec4(vec4({}, {})),", pair(x.a, 0, 0), pair(x.a, 2, 0), pair(x.a, 0, 1),
         pair(x.a, 2, 1));
    line("    f16vec4(vec4({}, {})));", pair(x.b, 0, 0), pair(x.b, 2, 0));
    for (int n = 0; n < 4; ++n) line("{} = ws_sums[{}];", sums[n], n);
  };
  unrolled(Axes{along} + tiles, multiply, {along.name, 4});
}

}  // namespace warpsmith::codegen

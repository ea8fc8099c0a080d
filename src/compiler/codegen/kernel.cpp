#include "compiler/codegen/kernel.h"

#include <algorithm>
#include <span>
#include <utility>

#include "compiler/codegen/spelling.h"
#include "compiler/codegen/task.h"
#include "compiler/codegen/tensor_writer.h"
#include "compiler/schedule/uses.h"
#include "ir/support/text.h"

namespace warpsmith::codegen {
namespace {

using namespace schedule;

/// The name that a statement defines, if it computes each element of a tile from the same element of others.
const std::string* pointwise_result(const Statement& statement) {
  if (const auto* x = std::get_if<Apply>(&statement.action)) return x->paired.empty() ? &x->name : nullptr;
  if (const auto* x = std::get_if<Iota>(&statement.action)) return &x->name;
  if (const auto* x = std::get_if<Constant>(&statement.action)) return &x->name;
  if (const auto* x = std::get_if<Field>(&statement.action)) return &x->name;
  return nullptr;
}

/// Text that is safe after "//": no line break, and no backslash to join the next line to it.
std::string comment_text(std::string text) {
  std::ranges::replace_if(
      text, [](char c) { return c == '\\' || c == '?' || (c >= 0 && c < ' '); }, ' ');
  return text;
}

class KernelWriter : public TensorWriter {
 public:
  using TensorWriter::TensorWriter;
  using TensorWriter::operator();

  std::string write(bool as_task) {
    count_uses(kernel.body, uses_);
    signature(as_task);
    bind(kernel.grid, as_task ? "ws_block" : "blockIdx.x");
    bind(kernel.threads, "threadIdx.x");
    if (facts.shared_bytes > 0) line("extern __shared__ __align__(1024) ws::u8 ws_shared[];");
    for (const auto& [name, offset] : facts.array_offsets) {
      if (kernel.array(name) == nullptr) continue;
      line("auto* {} = reinterpret_cast<{}*>(ws_shared + {});", cuda_name(name), stored_type(symbol(name).dtype),
           offset);
    }
    if (facts.combines_cluster) line("ws::announce_block_started();");
    start_pipelines();
    if (!as_task) line("ws::follow_previous_kernel();");
    block(kernel.body);
    end_pipelines();
    close();
    return helpers + text;
  }

  void operator()(const Constant& x) {
    if (uses_[x.name] > 0) assign(x.name, literal(x.dtype, x.value));
  }

  void operator()(const Iota& x) { assign(x.name, fmt::format("{}({})", value_type(x.dtype), index(x.value))); }

  void operator()(const Apply& x) {
    if (!x.paired.empty()) return apply_to_pairs(x);
    std::vector<std::string> operands;
    for (const std::string& operand : x.operands) operands.push_back(value(operand));
    assign(x.name, application(x.op, operands, symbol(x.operands.back()).dtype, symbol(x.name).dtype,
                               is_approximate(x.arithmetic, kernel.approximate), x.arithmetic != Arithmetic::Free));
  }

  void operator()(const Field& x) {
    const bool is_mean = symbol(x.state).reducer == Reducer::Moments && x.field == "mean";
    assign(x.name, fmt::format("{}.{}", state(x.state), is_mean ? "mean_or_nan()" : x.field));
  }

  void operator()(const Load& x) {
    const Axes& axes = symbol(x.name).axes;
    if (x.vector.width == 1) {
      declare_tile(x.name);
      if (kernel.array(x.from.buffer)->streamed) {
        return unrolled(axes, [&] {
          line("{} = ws::load<1, ws::Streamed>({}{})[0];", value(x.name), load_address(x.from),
               guard_argument(x.guard));
        });
      }
      const std::string read = "ws::widen(" + element(x.from) + ")";
      return unrolled(axes, [&] {
        line("{} = {};", value(x.name), x.guard.is(1) ? read : fmt::format("{} ? {} : 0", index(x.guard), read));
      });
    }
    declare_packed(x.name);
    const Array& array = *kernel.array(x.from.buffer);
    const char* space = array.space == Array::Space::Shared ? "Shared" : array.streamed ? "Streamed" : "Global";
    const auto load = [&] {
      line("{} = ws::load<{}, ws::{}>({}{});", packed(x.name), x.vector.width, space, load_address(x.from),
           guard_argument(x.guard));
    };
    unrolled(axes, load, x.vector);
  }

  void operator()(const Store& x) {
    const auto store = [&] {
      if (x.fold) {
        line("{}ws::atomic_{}({}, {});", when(x.guard), info(*x.fold).name, address(x.to), value(x.value));
      } else if (x.vector.width == 1) {
        line("{}{} = ws::narrow<{}>({});", when(x.guard), element(x.to), stored_type(symbol(x.value).dtype),
             value(x.value));
      } else {
        const std::string axis = cuda_name(x.vector.axis);
        open(fmt::format("{}ws::store<{}{}>({}, [&, ws_first = {}](int ws_i)", when(x.guard), x.vector.width,
                         kernel.array(x.to.buffer)->streamed ? ", ws::Streamed" : "", address(x.to), axis));
        line("[[maybe_unused]] const int {} = ws_first + ws_i;", axis);
        line("return {};", value(x.value));
        close(");");
      }
    };
    unrolled(facts.axes_of({x.to.offset, x.guard}, {x.value}), store, x.vector);
  }

  void operator()(const Lookup& x) {
    declare_tile(x.name);
    unrolled(symbol(x.name).axes, [&] {
      if (x.trusted) return line("{} = {};", value(x.name), value(x.value));
      line("{} = ws::checked_index<{}>({}, {}, {});", value(x.name), index_type({0, x.bound.range().high}),
           value(x.value), index(x.bound), index(x.guard));
    });
  }

  void operator()(const Copy& x) {
    const auto copy = [&] {
      line("ws::copy<{}>({}, {}{});", x.vector.width, address(x.to), address(x.from), guard_argument(x.guard));
    };
    unrolled(facts.axes_of({x.to.offset, x.from.offset, x.guard}), copy, x.vector);
  }

  void operator()(const CommitCopies& /*x*/) { line("ws::commit_copies();"); }
  void operator()(const AwaitCopies& x) { line("ws::await_copies({});", index(x.pending)); }

  void operator()(const Barrier& x) {
    if (x.for_copies) line("ws::fence_for_copies();");
    line("{}();", x.warp ? "__syncwarp" : "__syncthreads");
  }

  void operator()(const Let& x) {
    line("const {} {} = {};", index_type(x.value.range()), cuda_name(x.name), index(x.value));
  }

  void operator()(const Pick& x) {
    picks_[x.name] = &x;
    declare_tile(x.name);
    unrolled(symbol(x.name).axes, [&] { line("{} = {};", value(x.name), value(x.value, picked(x, {}))); });
  }

  void operator()(const Pack& x) {
    if (is_half(symbol(x.name).dtype))
      return define_pairs(x.name, fmt::format("ws::pinned({})", pair(x.value, x.axis)));
    declare_packed(x.name);
    const auto pin = [&] {
      line("{}.words[{} % 2] = ws::pinned(__float_as_uint({}));", packed(x.name), cuda_name(x.axis), value(x.value));
    };
    unrolled(symbol(x.name).axes, pin);
  }

  void operator()(const Unpack& x) {
    const auto field = [&](const Bindings& moved) {
      const auto [word, bit] = register_of(x.word, moved);
      return fmt::format("{{{}, {}}}", word, index(bit + x.at.substitute(moved)));
    };
    define_pairs(
        x.name, fmt::format("ws::unpack_pair<{}, {}, {}>({}, {}, {}, {})", stored_type(x.dtype), x.bits, x.is_signed,
                            field({}), field(next_along(x.axis)), literal(x.dtype, x.times), literal(x.dtype, x.plus)));
  }

  void operator()(const Assign& x) {
    unrolled(symbol(x.state).axes, [&] { line("{}.value = {};", state(x.state), value(x.value)); });
  }

  void operator()(const Role& x) {
    open(fmt::format("if ({})", index(x.condition)));
    share_registers(x);
    block(x.body);
    close();
  }

  void operator()(const State& x) {
    constexpr std::string_view kStates[] = {"Sum", "Prod", "Max", "Min", "Extreme", "Extreme", "Softmax", "Moments"};
    std::string arguments(value_type(x.dtype));
    if (finds_index(x.reducer)) {
      arguments += fmt::format(", {}, {}, {}", symbol(x.name).wide_index ? "ws::i64" : "int",
                               x.reducer == Reducer::ArgMax, x.last_wins);
    }
    state_types_[x.name] = fmt::format("ws::{}<{}>", kStates[static_cast<int>(x.reducer)], arguments);
    line("{} {}[{}];", state_types_[x.name], cuda_name(x.name), volume(symbol(x.name).axes));
  }

  void operator()(const Accumulate& x) {
    const Symbol& target = symbol(x.state);
    const Axes folded = facts.axes_of({}, x.over);
    if (x.values.size() > 1) {
      const std::string fields = join(x.values, ", ", [&](const std::string& name) { return value(name); });
      return unrolled(folded + target.axes,
                      [&] { line("{}{}.merge({{{}}});", when(x.guard), state(x.state), fields); });
    }
    if (!info(target.reducer).floats_only) {
      return unrolled(folded + target.axes, [&] { add(state(x.state), x.state, x.values[0], x.position, x.guard); });
    }
    unrolled(target.axes, [&] {
      open(fmt::format("{}.add_all<{}>([&](int ws_i)", state(x.state), volume(folded)));
      bind(folded, "ws_i");
      line("return ws::Guarded<{}>{{{}, bool({})}};", value_type(target.dtype), value(x.values[0]), index(x.guard));
      close(");");
    });
  }

  void operator()(const Combine& x) {
    if (x.cluster && !std::exchange(cluster_started_, true)) line("ws::await_cluster_started();");
    line("ws::combine<{}, {}, {}, {}>({}{});", thread_stride(kernel, x.axis), extent(x.axis), volume(kernel.threads),
         x.cluster ? fmt::format("ws::Cluster<{}>", kernel.cluster) : "ws::Block", cuda_name(x.state),
         exchange_argument());
    if (loops_ > 0 && !exchange_argument().empty()) line("__syncthreads();");  // the next round writes the same slots
  }

  void operator()(const Scan& x) {
    for (const std::string& name : x.names) declare_tile(name);
    Axes scanned;
    std::string item = "ws_items";
    for (const std::string& axis : {x.outer, x.inner}) {
      if (!axis.empty()) scanned.push_back({axis, extent(axis)});
      item += "[" + (axis.empty() ? "0" : cuda_name(axis)) + "]";
    }
    const auto fields = info(symbol(x.state).reducer).fields;
    open("");
    unrolled(symbol(x.state).axes, [&] {
      line("{} ws_items[{}][{}];", state_types_.at(x.state), extent(x.outer), extent(x.inner));
      unrolled(scanned, [&] {
        line("{} = {{}};", item);  // NVRTC 13.0 zeroes all rows but the first of such an array, whatever its defaults
        add(item, x.state, x.value, x.position, x.guard);
      });
      line("ws::scan<{}>({}, ws_items{});", extent(x.threads), state(x.state), exchange_argument());
      unrolled(scanned, [&] {
        for (size_t n = 0; n < fields.size(); ++n) line("{} = {}.{};", value(x.names[n]), item, fields[n]);
      });
    });
    close();
  }

  void operator()(const For& x) {
    line("#pragma unroll {}", x.unroll);
    open(fmt::format("for ({0} {1} = 0; {1} < {2}; ++{1})", index_type(x.count.range()), cuda_name(x.name),
                     index(x.count)));
    ++loops_;
    block(x.body);
    --loops_;
    close();
  }

  void operator()(const If& x) {
    open(fmt::format("if ({})", index(x.condition)));
    block(x.body);
    close();
  }

 private:
  void signature(bool as_task) {
    if (!kernel.note.empty()) line("// {}", comment_text(kernel.note));
    if (!as_task)
      line("extern \"C\" __global__ void __launch_bounds__({}{}){}", volume(kernel.threads),
           kernel.resident == 0 ? "" : fmt::format(", {}", kernel.resident),
           kernel.cluster == 1 ? "" : fmt::format(" __cluster_dims__({}, 1, 1)", kernel.cluster));
    std::vector<std::string> parameters;
    for (const Array& array : kernel.parameters()) {
      parameters.push_back(fmt::format("{}{}* {}", array.space == Array::Space::Read ? "const " : "",
                                       stored_type(array.dtype), cuda_name(array.name)));
    }
    for (const TensorMap& map : kernel.maps)
      parameters.push_back("const __grid_constant__ ws::TensorMap " + cuda_name(map.name));
    for (const auto& [name, size] : facts.sizes)
      parameters.push_back(fmt::format("{} {}", index_type(size.range()), cuda_name(name)));
    if (as_task)
      return open(fmt::format("WS_INLINE void {}(ws::u32 ws_block, {})", task_symbol(kernel), join(parameters)));
    open(fmt::format("{}({})", kernel_symbol(kernel), join(parameters)));
  }

  Bindings next_along(const std::string& axis) const { return {{axis, Index::axis(axis, extent(axis)) + 1}}; }

  static Bindings picked(const Pick& x, Bindings moved) {
    const Bindings outer = moved;
    for (size_t n = 0; n < x.axes.size(); ++n) moved[x.axes[n]] = x.places[n].substitute(outer);
    return moved;
  }

  /// The 32 bits that hold an integer, and the first of its own.
  std::pair<std::string, Index> register_of(const std::string& name, const Bindings& moved) const {
    if (const auto pick = picks_.find(name); pick != picks_.end())
      return register_of(pick->second->value, picked(*pick->second, moved));
    const Symbol& tile = symbol(name);
    if (tile.packed.width == 1) return {fmt::format("ws::u32({})", value(name, moved)), 0};
    const Index byte =
        find_axis(tile.axes, tile.packed.axis)->index().substitute(moved) % tile.packed.width * size_of(tile.dtype);
    return {fmt::format("{}.words[{}]", packed(name, moved), index(byte / 4)), byte % 4 * 8};
  }

  void define_pairs(const std::string& name, const std::string& word) {
    declare_packed(name);
    unrolled(
        symbol(name).axes, [&] { line("{}.words[0] = {};", packed(name), word); }, symbol(name).packed);
  }

  void apply_to_pairs(const Apply& x) {
    const std::string last_two =
        fmt::format("{}, {}", pair(x.operands[x.operands.size() - 2], x.paired), pair(x.operands.back(), x.paired));
    define_pairs(x.name, x.op == Op::Where ? fmt::format("ws::pair_where({}, {}, {})", value(x.operands[0]),
                                                         value(x.operands[0], next_along(x.paired)), last_two)
                                           : fmt::format("ws::pair_{}<{}>({})", info(x.op).name,
                                                         stored_type(symbol(x.name).dtype), last_two));
  }

  /// Defines each of `axes` from a position in all of them.
  void bind(const Axes& axes, std::string_view position) {
    for (auto axis = axes.begin(); axis != axes.end(); ++axis) {
      const Index stride = length_of({axis + 1, axes.end()});
      const auto operand = [&](const Index& x) { return x.is_constant() ? index(x) : "(" + index(x) + ")"; };
      std::string digit = fmt::format("{}{}{}", position, stride.is(1) ? "" : " / " + operand(stride),
                                      axis == axes.begin() ? "" : " % " + operand(axis->length()));
      // The shuffle shows the compiler that a warp agrees on the value, so roles and descriptors cost no thread's
      // registers.
      if (&axes == &kernel.threads && divisible(stride, 32) && !kernel.pipelines.empty())
        digit = "__shfl_sync(~0u, " + digit + ", 0)";
      line("[[maybe_unused]] const int {} = {};", cuda_name(axis->name), digit);
    }
  }

  void block(std::span<const Statement> statements) {
    while (!statements.empty()) {
      size_t run = 0;
      while (run < statements.size() && pointwise_result(statements[run]) != nullptr) ++run;
      run == 0 ? visit(statements[run++]) : pointwise(statements.first(run));
      statements = statements.subspan(run);
    }
  }

  void visit(const Statement& statement) {
    current_ = &statement;
    std::visit(*this, statement.action);
  }

  /// Writes one loop nest for each set of axes, the smaller sets first. Only values that leave a nest become arrays.
  void pointwise(std::span<const Statement> statements) {
    std::map<std::pair<size_t, std::string>, std::vector<const Statement*>> nests;
    for (const Statement& statement : statements) {
      const Axes& axes = symbol(*pointwise_result(statement)).axes;
      nests[{axes.size(), text_of(axes)}].push_back(&statement);
    }
    for (const auto& entry : nests) {
      const std::vector<const Statement*>& nest = entry.second;
      const Axes& axes = symbol(*pointwise_result(*nest[0])).axes;
      UseCounts inside;
      for (const Statement* statement : nest) count_uses({statement, 1}, inside);
      for (const Statement* statement : nest) {
        const std::string& name = *pointwise_result(*statement);
        axes.empty() || inside[name] == uses_[name] ? keep_scalar(name) : declare_tile(name);
      }
      unrolled(axes, [&] {
        for (const Statement* statement : nest) visit(*statement);
      });
    }
  }

  void assign(const std::string& name, const std::string& result) {
    const bool scalar = value(name) == cuda_name(name);
    line("{}{} = {};", scalar ? fmt::format("const {} ", value_type(symbol(name).dtype)) : "", value(name), result);
  }

  void add(const std::string& target, const std::string& state_name, const std::string& element, const Index& position,
           const Index& guard) {
    // Lanes differ on a condition from data. A branch on it would part a sum from its product, where a choice does not.
    bool from_data = false;
    guard.for_each_atom([&](const Atom& atom) {
      from_data = from_data || (!atom.name.empty() && symbol(atom.name).kind == Symbol::Kind::Lookup);
    });
    if (from_data && symbol(state_name).reducer == Reducer::Sum)
      return line("{}.add_if({}, {});", target, index(guard), value(element));
    line("{}{}.add({}{});", when(guard), target, value(element),
         finds_index(symbol(state_name).reducer) ? ", " + index(position) : "");
  }

  /// In inline assembly, a tile's steps become part of the instruction only if they are added to a pointer.
  std::string load_address(const Element& from) const {
    if (!kernel.array(from.buffer)->streamed) return address(from);
    Index steps;
    for (const Axis& axis : kernel.registers) steps = steps + axis.index() * from.offset.factor_of(axis.name);
    return address({from.buffer, from.offset - steps}) + (steps.is(0) ? "" : " + (" + index(steps) + ")");
  }

  int64_t extent(const std::string& axis) const { return axis.empty() ? 1 : symbol(axis).extent; }
  std::string guard_argument(const Index& guard) const { return guard.is(1) ? "" : ", " + index(guard); }

  std::string exchange_argument() const {
    const auto offset = facts.exchange_offsets.find(current_);
    return offset == facts.exchange_offsets.end() ? "" : fmt::format(", ws_shared + {}", offset->second);
  }

  UseCounts uses_;
  std::map<std::string, const Pick*> picks_;
  std::map<std::string, std::string> state_types_;
  const Statement* current_ = nullptr;
  int loops_ = 0;
  bool cluster_started_ = false;
};

}  // namespace

std::string kernel_symbol(const Kernel& kernel) { return kernel.name + "_kernel"; }

std::string kernel_text(const Kernel& kernel, const Facts& facts) { return KernelWriter(kernel, facts).write(false); }

std::string task_symbol(const Kernel& kernel) { return kernel.name + "_task"; }

std::string task_text(const Kernel& kernel, const Facts& facts) { return KernelWriter(kernel, facts).write(true); }

}  // namespace warpsmith::codegen

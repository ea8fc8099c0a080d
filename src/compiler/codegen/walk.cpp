#include "compiler/codegen/walk.h"

#include <bit>
#include <climits>
#include <utility>

#include "ir/support/reversed.h"
#include "ir/support/text.h"

namespace warpsmith::codegen {

using namespace schedule;
using std::to_string;

namespace {

constexpr int64_t kLeastBatch = 8;  // of elements whose extreme is found before its place

/// The name that a statement defines, if it computes each element of a tile from the same element of others.
const std::string* pointwise_result(const Statement& statement) {
  if (const auto* x = std::get_if<Apply>(&statement.action)) return x->paired.empty() ? &x->name : nullptr;
  if (const auto* x = std::get_if<Iota>(&statement.action)) return &x->name;
  if (const auto* x = std::get_if<Constant>(&statement.action)) return &x->name;
  if (const auto* x = std::get_if<Field>(&statement.action)) return &x->name;
  return nullptr;
}

/// Whether `position` rises as the points of `axes` are taken in order.
bool rises_along(const Index& position, const Axes& axes) {
  Index rest = position;
  int64_t reach = 0;
  for (const Axis& axis : reversed(axes)) {
    const int64_t step = position.factor_of(axis.name);
    if (step <= reach) return false;
    reach += step * (axis.extent - 1);
    rest = rest - axis.index() * step;
  }
  return !uses_any(rest, axes);
}

Bindings picked(const Pick& x, Bindings moved) {
  const Bindings outer = moved;
  for (size_t n = 0; n < x.axes.size(); ++n) moved[x.axes[n]] = x.places[n].substitute(outer);
  return moved;
}

}  // namespace

Walk::Walk(const Kernel& kernel, const Facts& facts, const Spelling& spelling, ModelNames names)
    : Writer(kernel, facts, spelling, std::move(names)) {
  count_uses(kernel.body, uses_);
}

void Walk::block(std::span<const Statement> statements) {
  while (!statements.empty()) {
    size_t run = 0;
    while (run < statements.size() && pointwise_result(statements[run]) != nullptr) ++run;
    run == 0 ? visit(statements[run++]) : pointwise(statements.first(run));
    statements = statements.subspan(run);
  }
}

void Walk::visit(const Statement& statement) {
  current_ = &statement;
  std::visit([this](const auto& action) { write(action); }, statement.action);
}

/// Writes one loop nest for each set of axes, the smaller sets first. Only values that leave a nest become arrays.
void Walk::pointwise(std::span<const Statement> statements) {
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
      axes.empty() || inside[name] == uses_[name] ? void(stand_ins[name] = named(name)) : declare_tile(name);
    }
    unrolled(axes, [&] {
      for (const Statement* statement : nest) visit(*statement);
    });
  }
}

void Walk::bind(const Axes& axes, std::string_view position, const std::function<void()>& body) {
  const std::string before = std::exchange(text, "");
  for (const Axis& axis : axes) mentioned.erase(axis.name);
  body();
  const std::string after = std::exchange(text, before);
  for (auto axis = axes.begin(); axis != axes.end(); ++axis) {
    const Index stride = length_of({axis + 1, axes.end()});
    const auto operand = [&](const Index& x) { return x.is_constant() ? index(x) : "(" + index(x) + ")"; };
    const std::string digit = fmt::format("{}{}{}", position, stride.is(1) ? "" : " / " + operand(stride),
                                          axis == axes.begin() ? "" : " % " + operand(axis->length()));
    const std::string spelt = &axes == &kernel.threads ? thread_digit(digit, stride) : digit;
    if (mentioned.contains(axis->name) || spelt != digit) line("const int {} = {};", named(axis->name), spelt);
  }
  text += after;
}

void Walk::assign(const std::string& name, const std::string& result) {
  if (!stand_ins.contains(name)) return line("{} = {};", value(name), result);
  line("const {} {} = {};", spelling.value_type(symbol(name).dtype), value(name), result);
}

void Walk::write(const Constant& x) {
  const std::string literal = spelling.literal(x.dtype, x.value);
  // Where the literal has the value's own type, it stands for the name.
  if (compute_type(x.dtype) == DType::F32 || (x.dtype == DType::I32 && x.value.integer > INT_MIN)) {
    stand_ins[x.name] = literal;
  } else if (uses_[x.name] > 0) {
    assign(x.name, literal);
  }
}

void Walk::write(const Iota& x) { assign(x.name, fmt::format("{}({})", spelling.value_type(x.dtype), index(x.value))); }

void Walk::write(const Apply& x) {
  if (!x.paired.empty()) return instruction(x);
  std::vector<std::string> operands;
  for (const std::string& operand : x.operands) operands.push_back(value(operand));
  const std::string result =
      spelling.application(x.op, operands, symbol(x.operands.back()).dtype, symbol(x.name).dtype,
                           is_approximate(x.arithmetic, kernel.approximate), x.arithmetic != Arithmetic::Free);
  // A cast that changes nothing, from one scalar to another, needs no line.
  const bool is_copy = result == operands[0] && stand_ins.contains(x.name) && stand_ins.contains(x.operands[0]);
  is_copy ? void(stand_ins[x.name] = result) : assign(x.name, result);
}

void Walk::write(const Field& x) {
  const bool is_mean = symbol(x.state).reducer == Reducer::Moments && x.field == "mean";
  assign(x.name, is_mean ? spelling.method(state_types_.at(x.state), state(x.state), "mean_or_nan") + ")"
                         : state(x.state) + "." + x.field);
}

void Walk::write(const Load& x) {
  const auto load = [&] {
    line("{} = {};", x.vector.width > 1 ? packed(x.name) : value(x.name), read(x.from, x.vector.width, x.guard));
  };
  x.vector.width == 1 ? declare_tile(x.name) : declare_packed(x.name);
  unrolled(symbol(x.name).axes, load, x.vector);
}

void Walk::write(const Store& x) {
  const auto store = [&] {
    if (x.reducer || x.vector.width == 1) return line("{}{};", when(x.guard), store_one(x));
    // Within the vector, its axis moves on from where the loops have it.
    const std::string& axis = x.vector.axis;
    const bool is_whole = extent(axis) == x.vector.width;
    const auto element = [&] {
      stand_ins[axis] = is_whole ? named(axis) : "(" + named(axis) + " + ws_i)";
      return value(x.value);
    };
    pass_elements(when(x.guard) + store_vector(x), {std::string(spelling.value_type(symbol(x.value).dtype)),
                                                    is_whole ? named(axis) : "ws_i", x.vector.width, element});
    stand_ins.erase(axis);
  };
  unrolled(facts.axes_of({x.to.offset, x.guard}, {x.value}), store, x.vector);
}

void Walk::write(const Lookup& x) {
  const std::string type(spelling.index_type({0, x.bound.range().high}));
  const std::string checked = spelling.helper("checked_index", {type});
  declare_tile(x.name);
  unrolled(symbol(x.name).axes, [&] {
    if (x.trusted) return line("{} = {}({});", value(x.name), type, value(x.value));
    line("{} = {}({}, {}, {});", value(x.name), checked, value(x.value), index(x.bound), condition(x.guard));
  });
}

void Walk::write(const Let& x) {
  line("const {} {} = {};", spelling.index_type(x.value.range()), named(x.name), index(x.value));
}

void Walk::write(const Pick& x) {
  picks_[x.name] = &x;
  declare_tile(x.name);
  unrolled(symbol(x.name).axes, [&] { line("{} = {};", value(x.name), value(x.value, picked(x, {}))); });
}

std::pair<std::string, Bindings> Walk::source_of(const std::string& name, Bindings moved) const {
  const auto pick = picks_.find(name);
  if (pick == picks_.end()) return {name, std::move(moved)};
  return source_of(pick->second->value, picked(*pick->second, std::move(moved)));
}

void Walk::write(const State& x) {
  constexpr std::string_view kStates[] = {"Sum",     "Prod",    "Max",     "Min",   "Extreme",
                                          "Extreme", "Softmax", "Moments", "NanMin"};
  Names constants = {std::string(spelling.value_type(x.dtype))};
  if (finds_index(x.reducer)) {
    constants.emplace_back(spelling.type(symbol(x.name).wide_index ? DType::I64 : DType::I32));
    for (const bool flag : {x.reducer == Reducer::ArgMax, x.last_wins}) constants.push_back(fmt::format("{}", flag));
  }
  if (x.last_wins) last_wins_.insert(x.name);
  state_types_[x.name] =
      spelling.helper(symbol(x.name).saturates ? "RunningProd" : kStates[static_cast<int>(x.reducer)], constants);
  const int64_t count = volume(symbol(x.name).axes);
  line("{} {}[{}]{};", state_types_[x.name], named(x.name), count, spelling.empty_states(state_types_[x.name], count));
}

std::string Walk::method(const std::string& state_name, std::string_view name, const Names& constants) const {
  return spelling.method(state_types_.at(state_name), state(state_name), name, constants);
}

void Walk::write(const Assign& x) {
  unrolled(symbol(x.state).axes, [&] { line("{}.value = {};", state(x.state), value(x.value)); });
}

void Walk::add(const std::string& target, const std::string& state_name, const std::string& element,
               const Index& position, const Index& guard) {
  // Lanes differ on a condition from data. A branch on it would part a sum from its product, where a choice does not.
  bool from_data = false;
  guard.for_each_atom([&](const Atom& atom) {
    from_data = from_data || (!atom.name.empty() && symbol(atom.name).kind == Symbol::Kind::Lookup);
  });
  const std::string& type = state_types_.at(state_name);
  if (from_data && symbol(state_name).reducer == Reducer::Sum)
    return line("{}({}, {}, {});", spelling.helper("add_if", {}, {type}), target, condition(guard), value(element));
  line("{}{}{}{});", when(guard), spelling.method(type, target, "add"), value(element),
       finds_index(symbol(state_name).reducer) ? ", " + index(position) : "");
}

void Walk::write(const Accumulate& x) {
  const Symbol& target = symbol(x.state);
  const Axes reduced = facts.axes_of({}, x.over);
  if (x.values.size() > 1) {
    Names fields;
    for (const std::string& name : x.values) fields.push_back(value(name));
    return unrolled(reduced + target.axes, [&] {
      line("{}{}{});", when(x.guard), method(x.state, "merge"), spelling.object(state_types_.at(x.state), fields));
    });
  }
  bool in_batches = finds_index(target.reducer) && !last_wins_.contains(x.state) && volume(reduced) >= kLeastBatch &&
                    rises_along(x.position, reduced);
  x.position.for_each_atom([&](const Atom& atom) {
    in_batches = in_batches && (atom.name.empty() || symbol(atom.name).kind != Symbol::Kind::Lookup);
  });
  if (!info(target.reducer).floats_only && !in_batches)
    return unrolled(reduced + target.axes, [&] { add(state(x.state), x.state, x.values[0], x.position, x.guard); });
  const std::string type(spelling.value_type(target.dtype));
  Elements guarded{spelling.helper("Guarded", {type}), "ws_i", volume(reduced)};
  guarded.element = [&] {
    Names fields;
    bind(reduced, "ws_i", [&] { fields = {value(x.values[0]), "bool(" + condition(x.guard) + ")"}; });
    return spelling.object(guarded.type, fields);
  };
  const std::string count = to_string(volume(reduced));
  unrolled(target.axes, [&] {
    if (!in_batches) return pass_elements(method(x.state, "add_all", {count}), guarded);
    const std::string largest = fmt::format("{}", target.reducer == Reducer::ArgMax);
    open("");
    pass_elements(fmt::format("const {} ws_best = {}(", spelling.helper("Extreme", {type, "int", largest, "false"}),
                              spelling.helper("first_extreme", {count, largest, type})),
                  guarded);
    bind(reduced, "ws_best.index", [&] {
      line("if (ws_best.index < {}) {}ws_best.value, {});", count, method(x.state, "add"), index(x.position));
    });
    close();
  });
}

std::optional<int64_t> Walk::exchange() const {
  const auto offset = facts.exchange_offsets.find(current_);
  return offset == facts.exchange_offsets.end() ? std::nullopt : std::optional(offset->second);
}

void Walk::write(const Combine& x) {
  if (x.cluster) await_cluster();
  const Names constants = {
      to_string(thread_stride(kernel, x.axis)), to_string(extent(x.axis)), to_string(volume(kernel.threads)),
      x.cluster ? spelling.helper("Cluster", {to_string(kernel.cluster)}) : spelling.helper("Block")};
  const Names deduced = {state_types_.at(x.state), to_string(volume(symbol(x.state).axes))};
  line("{}({}{});", spelling.helper("combine", constants, deduced), named(x.state), exchange_argument(exchange()));
  if (loops_ > 0 && exchange()) instruction(Barrier{});  // the next round writes the same slots
}

void Walk::write(const Scan& x) {
  for (const std::string& name : x.names) declare_tile(name);
  Axes scanned;
  std::string item = "ws_items";
  for (const std::string& axis : {x.outer, x.inner}) {
    if (!axis.empty()) scanned.push_back({axis, extent(axis)});
    item += "[" + (axis.empty() ? "0" : named(axis)) + "]";
  }
  const auto fields = info(symbol(x.state).reducer).fields;
  const Names items = {state_types_.at(x.state), to_string(extent(x.outer)), to_string(extent(x.inner))};
  open("");
  unrolled(symbol(x.state).axes, [&] {
    line("{} ws_items[{}][{}];", items[0], items[1], items[2]);
    unrolled(scanned, [&] {
      // NVRTC 13.0 zeroes all rows but the first of such an array, whatever its defaults.
      line("{} = {};", item, spelling.object(items[0], {}));
      add(item, x.state, x.value, x.position, x.guard);
    });
    line("{}({}, ws_items{});", spelling.helper("scan", {to_string(extent(x.threads))}, items), state(x.state),
         exchange_argument(exchange()));
    unrolled(scanned, [&] {
      for (size_t n = 0; n < fields.size(); ++n) line("{} = {}.{};", value(x.names[n]), item, fields[n]);
    });
  });
  close();
}

void Walk::write(const Sort& x) {
  const std::string run = to_string(x.first / extent(x.inner));
  const std::string threads = to_string(volume(kernel.threads));
  const Names keys = {stored_type(x.state), to_string(extent(x.inner))};
  if (x.value.empty()) {
    return line("{}({}{});", spelling.helper("merge_runs", {run, to_string(extent(x.threads)), threads}, keys),
                named(x.state), exchange_argument(exchange()));
  }
  open("");
  unrolled(x.outer.empty() ? Axes{} : Axes{{x.outer, extent(x.outer)}}, [&] {
    line("{} ws_keys[{}];", stored_type(x.state), extent(x.inner));
    unrolled(symbol(x.state).axes,
             [&] { line("ws_keys[{}] = {};", x.inner.empty() ? "0" : named(x.inner), value(x.value)); });
    const std::string fresh = !x.fresh ? "false" : x.outer.empty() ? "true" : named(x.outer) + " == 0";
    line("{}({}, ws_keys, {}{});", spelling.helper("keep_smallest", {run, threads}, keys), named(x.state), fresh,
         exchange_argument(exchange()));
  });
  close();
}

void Walk::write(const Rank& x) {
  declare_tile(x.name);
  const Axes& axes = symbol(x.name).axes;
  const std::string item = fmt::format("ws_digits[{}]", x.over.empty() ? "0" : named(x.over));
  const Names constants = {to_string(std::bit_width(uint64_t(symbol(x.digit).extent - 1))),
                           to_string(kernel.array(x.counts)->elements), to_string(volume(kernel.threads))};
  open("");
  line("int ws_digits[{}];", volume(axes));
  unrolled(axes, [&] { line("{} = {};", item, value(x.digit)); });
  line("{}{});", call_on_shared("rank_digits", constants, volume(axes), "ws_digits", x.counts),
       exchange_argument(exchange()));
  unrolled(axes, [&] { line("{} = {};", value(x.name), item); });
  close();
}

void Walk::write(const For& x) {
  line("{}", spelling.unroll(spelling.is_strict() && x.count.is(x.unroll) ? std::nullopt : std::optional(x.unroll)));
  const bool may_be_condition = x.count.range().high <= 1;
  open(fmt::format("for ({0} {1} = 0; {1} < {2}; ++{1})", spelling.index_type(x.count.range()), named(x.name),
                   may_be_condition ? "(" + index(x.count) + ")" : index(x.count)));
  ++loops_;
  loop_body(x.body);
  --loops_;
  close();
}

void Walk::write(const If& x) {
  open(fmt::format("if ({})", condition(x.condition)));
  block(x.body);
  close();
}

void Walk::write(const Role& x) {
  open(fmt::format("if ({})", condition(x.condition)));
  enter(x);
  block(x.body);
  close();
}

}  // namespace warpsmith::codegen

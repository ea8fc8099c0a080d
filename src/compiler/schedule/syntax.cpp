#include "compiler/schedule/syntax.h"

#include <algorithm>
#include <array>

namespace warpsmith::schedule {
namespace {

// In the order of Action. An Apply starts with its operator's name.
constexpr std::array<std::string_view, std::variant_size_v<Action>> kKeywords = {
    "constant",     "iota",       "",          "load",      "store",         "index",        "pick",
    "pack",         "unpack",     "lookup",    "copy",      "commit_copies", "await_copies", "barrier",
    "state",        "accumulate", "assign",    "combine",   "field",         "scan",         "for",
    "if",           "role",       "acquire",   "consume",   "release",       "tensor_load",  "tensor_store",
    "await_stores", "turn",       "group_mma", "await_mma", "warp_mma"};

template <size_t... Kind>
Action empty_action(size_t kind, std::index_sequence<Kind...> /*kinds*/) {
  Action action;
  ((kind == Kind ? void(action.emplace<Kind>(std::variant_alternative_t<Kind, Action>{})) : void()), ...);
  return action;
}

class Describer {
 public:
  explicit Describer(Syntax& syntax) : s_(syntax) {}

  void operator()(Constant& x) {
    defines(x.name);
    s_.dtype(x.dtype);
    s_.constant(x.dtype, x.value);
  }

  void operator()(Iota& x) {
    defines(x.name);
    s_.dtype(x.dtype);
    s_.index(x.value);
  }

  void operator()(Apply& x) {
    defines(x.name);
    s_.word("(");
    if (converts(x.op)) {
      x.operands.resize(1);
      s_.name(x.operands[0]);
      s_.word(",");
      s_.dtype(x.target);
    } else {
      s_.names(x.operands);
    }
    s_.word(")");
    named("paired", x.paired);
    if (s_.optional("pinned", x.arithmetic != Arithmetic::Free)) {
      const bool approximate = s_.optional("approximate", x.arithmetic == Arithmetic::PinnedApproximate);
      x.arithmetic = approximate ? Arithmetic::PinnedApproximate : Arithmetic::PinnedExact;
    }
  }

  void operator()(Load& x) {
    defines(x.name);
    element(x.from);
    vector(x.vector);
    guard(x.guard);
  }

  void operator()(Store& x) {
    element(x.to);
    s_.word("=");
    s_.name(x.value);
    vector(x.vector);
    if (s_.optional("atomic", x.reducer.has_value())) {
      x.reducer = x.reducer.value_or(Reducer::Sum);
      s_.reducer(*x.reducer);
    }
    guard(x.guard);
  }

  void operator()(Lookup& x) {
    defines(x.name);
    s_.name(x.value);
    s_.word("below");
    s_.index(x.bound);
    flag("trusted", x.trusted);
    guard(x.guard);
    s_.variable(x.name, x.bound.range().high);
  }

  void operator()(Copy& x) {
    element(x.to);
    s_.word("=");
    element(x.from);
    vector(x.vector);
    guard(x.guard);
  }

  void operator()(CommitCopies& /*x*/) {}
  void operator()(AwaitCopies& x) {
    if (s_.optional("pending", !x.pending.is(0))) s_.index(x.pending);
  }

  void operator()(Barrier& x) {
    flag("warp", x.warp);
    flag("for_copies", x.for_copies);
  }

  void operator()(Let& x) {
    defines(x.name);
    s_.index(x.value);
    s_.variable(x.name, x.value.range().high + 1);
  }

  void operator()(Pick& x) {
    defines(x.name);
    s_.name(x.value);
    s_.word("with");
    s_.names(x.axes);
    s_.word("at");
    indices(x.places);
  }

  void operator()(Pack& x) {
    defines(x.name);
    s_.name(x.value);
    s_.word("along");
    s_.name(x.axis);
  }

  void operator()(Unpack& x) {
    defines(x.name);
    s_.name(x.word);
    s_.word("bits");
    small(x.bits);
    flag("signed", x.is_signed);
    position(x.at);
    s_.word("to");
    s_.dtype(x.dtype);
    s_.word("along");
    s_.name(x.axis);
    if (s_.optional("times", x.times.real != 1)) s_.constant(x.dtype, x.times);
    if (s_.optional("plus", x.plus.real != 0)) s_.constant(x.dtype, x.plus);
  }

  void operator()(Assign& x) {
    s_.name(x.state);
    s_.word("=");
    s_.name(x.value);
  }

  void operator()(State& x) {
    defines(x.name);
    s_.reducer(x.reducer);
    s_.dtype(x.dtype);
    if (s_.optional("each", !x.axes.empty())) s_.names(x.axes);
    flag("last_wins", x.last_wins);
  }

  void operator()(Accumulate& x) {
    s_.name(x.state);
    s_.word("with");
    s_.names(x.values);
    if (s_.optional("over", !x.over.empty())) s_.names(x.over);
    position(x.position);
    guard(x.guard);
  }

  void operator()(Combine& x) {
    s_.name(x.state);
    named("over", x.axis);
    flag("cluster", x.cluster);
  }

  void operator()(Field& x) {
    defines(x.name);
    s_.name(x.state);
    s_.word(".");
    s_.name(x.field);
  }

  void operator()(Scan& x) {
    s_.defines(x.names);
    s_.name(x.state);
    s_.word("with");
    s_.name(x.value);
    named("outer", x.outer);
    named("threads", x.threads);
    named("inner", x.inner);
    position(x.position);
    guard(x.guard);
  }

  void operator()(For& x) {
    s_.name(x.name);
    s_.word("below");
    s_.index(x.count);
    number("unroll", x.unroll, 1);
    s_.variable(x.name, x.count.range().high);
    s_.block(x.body);
  }

  void operator()(If& x) {
    s_.index(x.condition);
    s_.block(x.body);
  }

  void operator()(Role& x) {
    s_.index(x.condition);
    number("registers", x.registers, 0);
    s_.block(x.body);
  }

  void operator()(Acquire& x) {
    slot(x.slot);
    s_.word("bytes");
    s_.integer(x.bytes);
  }

  void operator()(Consume& x) { slot(x.slot); }
  void operator()(Release& x) { slot(x.slot); }

  void operator()(TmaLoad& x) {
    element(x.to);
    s_.word("=");
    box(x.from);
    s_.word("fills");
    slot(x.slot);
    flag("multicast", x.multicast);
  }

  void operator()(TmaStore& x) {
    box(x.to);
    s_.word("=");
    element(x.from);
  }

  void operator()(AwaitStores& x) { number("pending", x.pending, 0); }

  void operator()(NamedBarrier& x) {
    s_.index(x.number);
    s_.word("threads");
    small(x.threads);
    flag("waits", x.waits);
  }

  void operator()(Wgmma& x) {
    s_.name(x.state);
    s_.word("with");
    matrix(x.a);
    s_.word("by");
    matrix(x.b);
    s_.word("depth");
    s_.integer(x.depth);
    flag("fresh", x.fresh);
    flag("open", x.open);
  }

  void operator()(AwaitWgmma& x) {
    number("pending", x.pending, 0);
    if (s_.optional("for", !x.states.empty())) s_.names(x.states);
  }

  void operator()(WarpMma& x) {
    s_.name(x.state);
    s_.word("with");
    s_.name(x.a);
    s_.word("by");
    s_.name(x.b);
    s_.word("along");
    s_.name(x.along);
    flag("exact", x.exact);
  }

 private:
  void flag(std::string_view keyword, bool& value) { value = s_.optional(keyword, value); }

  void indices(std::vector<Index>& list) {
    list.resize(std::max<size_t>(list.size(), 1));
    s_.index(list[0]);
    for (size_t n = 1; s_.optional(",", n < list.size()); ++n)
      s_.index(n < list.size() ? list[n] : list.emplace_back());
  }

  void slot(Slot& x) {
    s_.name(x.pipeline);
    s_.word("[");
    s_.index(x.number);
    s_.word("]");
  }

  void box(Box& x) {
    s_.name(x.map);
    s_.word("[");
    indices(x.coordinates);
    s_.word("]");
  }

  void matrix(Matrix& x) {
    flag("packed", x.in_registers);
    if (x.in_registers) return s_.name(x.start.buffer);
    element(x.start);
    flag("transposed", x.transposed);
    if (s_.optional("panel", x.panel != 0)) s_.integer(x.panel);
  }

  void defines(std::string& name) {
    Names names = {name};
    s_.defines(names);
    name = names[0];
  }

  void element(Element& x) {
    s_.name(x.buffer);
    s_.word("[");
    s_.index(x.offset);
    s_.word("]");
  }

  void small(int& value) {
    int64_t wide = value;
    s_.integer(wide);
    value = static_cast<int>(std::clamp<int64_t>(wide, -1, 1 << 30));
  }

  void number(std::string_view keyword, int& value, int usual) {
    if (s_.optional(keyword, value != usual)) small(value);
  }

  void named(std::string_view keyword, std::string& name) {
    if (s_.optional(keyword, !name.empty())) s_.name(name);
  }

  void vector(Vector& x) {
    if (!s_.optional("vector", x.width != 1)) return;
    s_.word("(");
    s_.name(x.axis);
    s_.word(":");
    small(x.width);
    s_.word(")");
  }

  void position(Index& index) {
    if (s_.optional("at", !index.is(0))) s_.index(index);
  }

  void guard(Index& index) {
    if (s_.optional("if", !index.is(1))) s_.index(index);
  }

  Syntax& s_;
};

}  // namespace

std::string_view keyword_of(const Action& action) {
  const auto* apply = std::get_if<Apply>(&action);
  return apply != nullptr ? info(apply->op).name : kKeywords[action.index()];
}

std::optional<Action> action_for(std::string_view keyword) {
  if (const std::optional<Op> op = op_named(keyword)) return Apply{{}, *op};
  const auto* found = std::ranges::find(kKeywords, keyword);
  if (keyword.empty() || found == kKeywords.end()) return std::nullopt;
  return empty_action(found - kKeywords.begin(), std::make_index_sequence<kKeywords.size()>());
}

void describe(Syntax& syntax, Action& action) { std::visit(Describer(syntax), action); }

void describe(Syntax& syntax, const Action& action) { describe(syntax, const_cast<Action&>(action)); }

}  // namespace warpsmith::schedule

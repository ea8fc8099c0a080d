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
    "await_stores", "turn",       "group_mma", "await_mma", "warp_mma",      "sort",         "rank",
    "await_free",   "copies_fill"};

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
    form(x.dtype);
    s_.constant(x.dtype, x.value);
  }

  void operator()(Iota& x) {
    defines(x.name);
    form(x.dtype, x.value);
  }

  void operator()(Apply& x) {
    defines(x.name);
    form("(");
    if (converts(x.op)) {
      x.operands.resize(1);
      form(x.operands[0], ",", x.target);
    } else {
      form(x.operands);
    }
    form(")");
    named("paired", x.paired);
    if (s_.optional("pinned", x.arithmetic != Arithmetic::Free)) {
      const bool approximate = s_.optional("approximate", x.arithmetic == Arithmetic::PinnedApproximate);
      x.arithmetic = approximate ? Arithmetic::PinnedApproximate : Arithmetic::PinnedExact;
    }
  }

  void operator()(Load& x) {
    defines(x.name);
    form(x.from);
    vector(x.vector);
    guard(x.guard);
  }

  void operator()(Store& x) {
    form(x.to, "=", x.value);
    vector(x.vector);
    atomic(x.reducer);
    guard(x.guard);
  }

  void operator()(Lookup& x) {
    defines(x.name);
    form(x.value, "below", x.bound);
    flag("trusted", x.trusted);
    guard(x.guard);
    s_.variable(x.name, x.bound);
  }

  void operator()(Copy& x) {
    form(x.to, "=", x.from);
    vector(x.vector);
    guard(x.guard);
  }

  void operator()(CommitCopies& /*x*/) {}
  void operator()(AwaitCopies& x) {
    if (s_.optional("pending", !x.pending.is(0))) form(x.pending);
  }

  void operator()(Barrier& x) {
    flag("warp", x.warp);
    flag("for_copies", x.for_copies);
    flag("cluster", x.cluster);
  }

  void operator()(Let& x) {
    defines(x.name);
    form(x.value);
    s_.variable(x.name, x.value.range().high + 1);
  }

  void operator()(Pick& x) {
    defines(x.name);
    form(x.value, "with", x.axes, "at", x.places);
  }

  void operator()(Pack& x) {
    defines(x.name);
    form(x.value, "along", x.axis);
  }

  void operator()(Unpack& x) {
    defines(x.name);
    form(x.word, "bits", x.bits);
    flag("signed", x.is_signed);
    position(x.at);
    form("to", x.dtype, "along", x.axis);
    if (s_.optional("times", x.times.real != 1)) s_.constant(x.dtype, x.times);
    if (s_.optional("plus", x.plus.real != 0)) s_.constant(x.dtype, x.plus);
  }

  void operator()(Assign& x) { form(x.state, "=", x.value); }

  void operator()(State& x) {
    defines(x.name);
    form(x.reducer, x.dtype);
    if (s_.optional("each", !x.axes.empty())) form(x.axes);
    flag("last_wins", x.last_wins);
  }

  void operator()(Accumulate& x) {
    form(x.state, "with", x.values);
    if (s_.optional("over", !x.over.empty())) form(x.over);
    position(x.position);
    guard(x.guard);
  }

  void operator()(Combine& x) {
    form(x.state);
    named("over", x.axis);
    flag("cluster", x.cluster);
  }

  void operator()(Field& x) {
    defines(x.name);
    form(x.state, ".", x.field);
  }

  void operator()(Scan& x) {
    s_.defines(x.names);
    form(x.state, "with", x.value);
    named("outer", x.outer);
    named("threads", x.threads);
    named("inner", x.inner);
    position(x.position);
    guard(x.guard);
  }

  void operator()(Sort& x) {
    form(x.state);
    named("with", x.value);
    named("outer", x.outer);
    named("threads", x.threads);
    named("inner", x.inner);
    form("first", x.first);
    flag("fresh", x.fresh);
  }

  void operator()(Rank& x) {
    defines(x.name);
    form(x.digit);
    named("over", x.over);
    form("into", x.counts);
  }

  void operator()(For& x) {
    form(x.name, "below", x.count);
    number("unroll", x.unroll, 1);
    number("usually", x.usually, 0);
    s_.variable(x.name, x.count.range().high);
    s_.block(x.body);
  }

  void operator()(If& x) {
    form(x.condition);
    s_.block(x.body);
  }

  void operator()(Role& x) {
    form(x.condition);
    number("registers", x.registers, 0);
    s_.block(x.body);
  }

  void operator()(Acquire& x) { form(x.slot, "bytes", x.bytes); }
  void operator()(AwaitFree& x) { form(x.slot); }
  void operator()(CopiesFill& x) { form(x.slot); }
  void operator()(Consume& x) { form(x.slot); }
  void operator()(Release& x) { form(x.slot); }

  void operator()(TmaLoad& x) {
    form(x.to, "=", x.from, "fills", x.slot);
    flag("multicast", x.multicast);
  }

  void operator()(TmaStore& x) {
    form(x.to, "=", x.from);
    atomic(x.reducer);
  }

  void operator()(AwaitStores& x) { number("pending", x.pending, 0); }

  void operator()(NamedBarrier& x) {
    form(x.number, "threads", x.threads);
    flag("waits", x.waits);
  }

  void operator()(Wgmma& x) {
    form(x.state, "with", x.a, "by", x.b, "depth", x.depth);
    flag("fresh", x.fresh);
    flag("open", x.open);
  }

  void operator()(AwaitWgmma& x) {
    number("pending", x.pending, 0);
    if (s_.optional("for", !x.states.empty())) form(x.states);
  }

  void operator()(WarpMma& x) {
    form(x.state, "with", x.a, "by", x.b, "along", x.along);
    flag("exact", x.exact);
  }

 private:
  /// Keywords and fields, in the order of the text.
  template <class... Items>
  void form(Items&&... items) {
    (item(items), ...);
  }
  void item(const char* keyword) { s_.word(keyword); }
  void item(std::string& name) { s_.name(name); }
  void item(Names& names) { s_.names(names); }
  void item(int64_t& value) { s_.integer(value); }
  void item(Index& index) { s_.index(index); }
  void item(DType& dtype) { s_.dtype(dtype); }
  void item(Reducer& reducer) { s_.reducer(reducer); }
  void item(Element& x) { form(x.buffer, "[", x.offset, "]"); }
  void item(Slot& x) { form(x.pipeline, "[", x.number, "]"); }
  void item(Box& x) { form(x.map, "[", x.coordinates, "]"); }

  void item(std::vector<Index>& list) {
    list.resize(std::max<size_t>(list.size(), 1));
    s_.index(list[0]);
    for (size_t n = 1; s_.optional(",", n < list.size()); ++n)
      s_.index(n < list.size() ? list[n] : list.emplace_back());
  }

  void item(Matrix& x) {
    flag("packed", x.in_registers);
    if (x.in_registers) return s_.name(x.start.buffer);
    item(x.start);
    flag("transposed", x.transposed);
    if (s_.optional("panel", x.panel != 0)) s_.integer(x.panel);
  }

  void item(int& value) {
    int64_t wide = value;
    s_.integer(wide);
    value = static_cast<int>(std::clamp<int64_t>(wide, -1, 1 << 30));
  }

  void flag(std::string_view keyword, bool& value) { value = s_.optional(keyword, value); }

  void defines(std::string& name) {
    Names names = {name};
    s_.defines(names);
    name = names[0];
  }

  void number(std::string_view keyword, int& value, int usual) {
    if (s_.optional(keyword, value != usual)) item(value);
  }

  void named(std::string_view keyword, std::string& name) {
    if (s_.optional(keyword, !name.empty())) s_.name(name);
  }

  void vector(Vector& x) {
    if (s_.optional("vector", x.width != 1)) form("(", x.axis, ":", x.width, ")");
  }

  void atomic(std::optional<Reducer>& reducer) {
    if (!s_.optional("atomic", reducer.has_value())) return;
    reducer = reducer.value_or(Reducer::Sum);
    form(*reducer);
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

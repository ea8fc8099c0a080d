#include "compiler/schedule/scope.h"

#include <numeric>

#include "compiler/schedule/text.h"

namespace warpsmith::schedule {
namespace {

constexpr int64_t kMaxTile = 1024;

std::string_view kind_text(Symbol::Kind kind) {
  constexpr std::string_view kKinds[] = {"an array",       "a grid axis",       "a thread axis", "a register axis",
                                         "a loop counter", "a looked-up index", "a value",       "a state",
                                         "a named index",  "a tensor map",      "a pipeline",    "a size"};
  return kKinds[static_cast<int>(kind)];
}

}  // namespace

std::string place_text(const std::string& origin, Position position) {
  return position.line == 0 ? origin + ": " : fmt::format("{}:{}:{}: ", origin, position.line, position.column);
}

Index Facts::expanded(const Index& index) const {
  Bindings meanings;
  index.for_each_atom([&](const Atom& atom) {
    if (!atom.name.empty() && symbols.at(atom.name).kind == Symbol::Kind::Let)
      meanings[atom.name] = symbols.at(atom.name).meaning;
  });
  return meanings.empty() ? index : index.substitute(meanings);
}

Axes Facts::axes_of(const std::vector<Index>& indices, const Names& values) const {
  std::set<std::string_view> used;
  const auto add = [&](const std::string& name) {
    for (const Axis& axis : symbols.at(name).axes) used.insert(axis.name);
  };
  for (const std::string& value : values) add(value);
  for (const Index& index : indices) {
    index.for_each_atom([&](const Atom& atom) {
      if (atom.kind == Atom::Kind::Variable) add(atom.name);
    });
  }
  Axes axes = registers;
  std::erase_if(axes, [&](const Axis& axis) { return !used.contains(axis.name); });
  return axes;
}

std::string Scope::where() const {
  if (statement == nullptr) return fmt::format("{}kernel {}: ", place_text(origin_, kernel.position), kernel.name);
  if (statement->position.line != 0) return place_text(origin_, statement->position);
  return fmt::format("{}: kernel {}, at '{}': ", origin_, kernel.name, to_text(statement->action));
}

void Scope::define(const std::string& name, Symbol symbol) {
  if (name != identifier(name)) refuse("'{}' is not a name", name);
  double tile = 1;
  for (const Axis& axis : symbol.axes) tile *= static_cast<double>(axis.extent);
  if (tile > kMaxTile) {
    over_limit("{} holds {} elements in each thread; the limit is {}, so use a loop for one of ({})", name, tile,
               kMaxTile, text_of(symbol.axes));
  }
  if (!facts.symbols.emplace(name, std::move(symbol)).second) refuse("{} is defined twice in this kernel", name);
  visible_.insert(name);
  order_.push_back(name);
}

Symbol& Scope::find(const std::string& name, Symbol::Kind kind) {
  if (!facts.symbols.contains(name)) refuse("{} is not defined before this line; it must be {}", name, kind_text(kind));
  if (!visible_.contains(name)) refuse("{} is defined inside a block that has ended", name);
  Symbol& symbol = facts.symbols.at(name);
  if (symbol.kind != kind) refuse("{} is {}, but must be {}", name, kind_text(symbol.kind), kind_text(kind));
  return symbol;
}

Axis Scope::register_axis(const std::string& name) { return {name, find(name, Symbol::Kind::Register).extent}; }

void Scope::use_size(const Atom& size) {
  const Symbol& symbol = facts.symbols.try_emplace(size.name, Symbol{Symbol::Kind::Size}).first->second;
  if (symbol.kind != Symbol::Kind::Size) refuse("{} is both a size and {}", size.name, kind_text(symbol.kind));
  facts.sizes[size.name] = Index::variable(size.name, size.range);
}

void Scope::check(const Index& index) {
  index.for_each_atom([&](const Atom& atom) {
    if (atom.kind != Atom::Kind::Variable) return;
    if (is_size(atom)) return use_size(atom);
    if (!visible_.contains(atom.name)) refuse("the variable {} is not visible here", atom.name);
    if (atom.range != Range{0, facts.symbols.at(atom.name).extent - 1}) {
      refuse("{} is not an index variable with the range that this line gives it", atom.name);
    }
  });
}

void Scope::check_condition(const Index& index) {
  check(index);
  if (index.range().low < 0 || index.range().high > 1) refuse("{} is not a condition; compare it", index.text());
}

bool Scope::diverges(const Index& index, int64_t threads) const {
  bool result = false;
  facts.expanded(index).for_each_atom([&](const Atom& atom) {
    if (atom.kind != Atom::Kind::Variable) return;
    const Symbol::Kind kind = facts.symbols.at(atom.name).kind;
    result = result || (kind == Symbol::Kind::Lookup && facts.symbols.at(atom.name).agreeing % threads != 0) ||
             (kind == Symbol::Kind::Thread && thread_stride(kernel, atom.name) % threads != 0);
  });
  return result;
}

int64_t Scope::agreeing(const std::vector<Index>& indices, const Names& values) const {
  int64_t run = volume(kernel.threads);
  for (const std::string& value : values) run = std::gcd(run, facts.symbols.at(value).agreeing);
  for (const Index& index : indices) {
    facts.expanded(index).for_each_atom([&](const Atom& atom) {
      if (atom.kind != Atom::Kind::Variable) return;
      const Symbol& symbol = facts.symbols.at(atom.name);
      if (symbol.kind == Symbol::Kind::Lookup) run = std::gcd(run, symbol.agreeing);
      if (symbol.kind == Symbol::Kind::Thread) run = std::gcd(run, thread_stride(kernel, atom.name));
    });
  }
  return run;
}

void Scope::require_together(std::string_view what, int64_t threads) const {
  for (const Index& control : controls) {
    if (!diverges(control, threads)) continue;
    refuse(
        "{} threads must reach {} together, but it is under {}, which differs among them; move it out, and guard the "
        "loads and stores instead",
        threads, what, control.text());
  }
}

void Scope::require_type(const std::string& value, DType wanted) {
  const DType type = find(value, Symbol::Kind::Value).dtype;
  if (type != wanted) refuse("{} is {}, but must be {}; cast it", value, name_of(type), name_of(wanted));
}

void Scope::check_scalar(const Index& index) {
  check(index);
  const Axes axes = facts.axes_of({index});
  if (!axes.empty()) refuse("{} can't depend on the register axis {} here; use a guard", index.text(), axes[0].name);
}

Symbol& Scope::settled_state(const std::string& name) {
  if (multiplying.contains(name)) refuse("an MMA may still be writing {0}; add 'await_mma for {0}'", name);
  return find(name, Symbol::Kind::State);
}

int64_t Scope::reserve_shared(int64_t bytes, int alignment) {
  const int64_t offset = ceil_div(facts.shared_bytes, alignment) * alignment;
  facts.shared_bytes = offset + bytes;
  if (facts.shared_bytes > target.shared_bytes_per_block) {
    over_limit("this brings shared memory to {} bytes; a block of the {} has {}", facts.shared_bytes, target.name,
               target.shared_bytes_per_block);
  }
  return offset;
}

}  // namespace warpsmith::schedule

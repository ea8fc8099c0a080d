#include <algorithm>
#include <bit>
#include <set>

#include "compiler/fuse/region.h"
#include "ir/support/error.h"
#include "ir/support/hash.h"

namespace warpsmith {
namespace {

using Kind = Term::Kind;

constexpr int64_t kLargestIota = int64_t{1} << 30;

bool same_term(const Term& a, const Term& b) {
  const auto key = [](const Term& t) {
    return std::tie(t.kind, t.dtype, t.operands, t.index, t.guard, t.tensor, t.op, t.value.integer, t.bound, t.reducer,
                    t.field, t.tf32, t.own, t.arithmetic);
  };
  return key(a) == key(b) && std::bit_cast<uint64_t>(a.value.real) == std::bit_cast<uint64_t>(b.value.real);
}

bool holds_range(DType dtype, Range range) {
  return !is_float(dtype) && range.low >= std::max(lowest_integer(dtype), -kLargestIota) &&
         range.high <= std::min(highest_integer(dtype), kLargestIota);
}

}  // namespace

TermId Terms::add(Term term) {
  size_t hash =
      mix(mix(term.index.hash(), term.tensor), mix(std::bit_cast<uint64_t>(term.value.real), term.value.integer));
  for (const TermId operand : term.operands) hash = mix(hash, operand);
  for (auto [at, end] = known_.equal_range(hash); at != end; ++at) {
    if (same_term(terms_[at->second], term)) return at->second;
  }
  known_.emplace(hash, size());
  terms_.push_back(std::move(term));
  return size() - 1;
}

TermId Terms::constant(DType dtype, Scalar value) {
  value = is_float(dtype) ? Scalar{value.real} : Scalar{0, value.integer};
  return add({.kind = Kind::Constant, .dtype = dtype, .value = value});
}

TermId Terms::iota(DType dtype, Index value) {
  if (value.is_constant() && !is_float(dtype)) return constant(dtype, {0, wrap_to(dtype, value.constant())});
  return add({Kind::Iota, dtype, {}, std::move(value)});
}

TermId Terms::load(int tensor, DType dtype, Index offset, Index guard) {
  if (guard.is(0)) return constant(dtype, {});
  return add({Kind::Load, dtype, {}, std::move(offset), std::move(guard), tensor});
}

std::optional<Index> Terms::as_index(TermId id) const {
  const Term& term = terms_[id];
  if (term.kind == Kind::Iota && holds_range(term.dtype, term.index.range())) return term.index;
  const int64_t value = term.value.integer;
  if (term.kind == Kind::Constant && holds_range(term.dtype, {value, value})) return Index(value);
  return std::nullopt;
}

std::optional<Index> Terms::index_result(Op op, const std::vector<TermId>& operands) const {
  std::optional<Index> a = as_index(operands.front());
  const std::optional<Index> b = as_index(operands.back());
  if (!a || !b || op == Op::Where || a->size() + b->size() > 16) return std::nullopt;
  const bool logical = terms_[operands[0]].dtype == DType::Bool;
  const bool by_number = b->has_only_sizes() && b->range().low > 0;
  // clang-format off
  switch (op) {
    case Op::Cast: return a;
    case Op::Add: return *a + *b;
    case Op::Sub: return *a - *b;
    case Op::Neg: return -*a;
    case Op::Less: return less(*a, *b);
    case Op::LessEqual: return less_equal(*a, *b);
    case Op::Equal: return equal(*a, *b);
    case Op::NotEqual: return negate(equal(*a, *b));
    case Op::Maximum: return max(*a, *b);
    case Op::Minimum: return min(*a, *b);
    case Op::Abs: return max(*a, -*a);
    case Op::Mul: if (a->has_only_sizes() || b->has_only_sizes()) return *a * *b; break;
    case Op::FloorDiv: if (by_number) return *a / *b; break;
    case Op::Remainder: if (by_number) return *a % *b; break;
    case Op::And: if (logical) return both(*a, *b); break;
    case Op::Or: if (logical) return either(*a, *b); break;
    case Op::Not: if (logical) return negate(*a); break;
    default: break;
  }
  // clang-format on
  return std::nullopt;
}

TermId Terms::apply(Op op, std::vector<TermId> operands, DType target) {
  std::vector<DType> types;
  for (const TermId operand : operands) types.push_back(terms_[operand].dtype);
  const DType dtype = result_type(op, types, target);
  if (op == Op::Cast && dtype == types[0]) return operands[0];
  if (op == Op::Where && terms_[operands[0]].kind == Kind::Constant) {
    return operands[terms_[operands[0]].value.integer != 0 ? 1 : 2];
  }
  if (const auto index = index_result(op, operands); index && holds_range(dtype, index->range()))
    return iota(dtype, *index);
  if (info(op).jumps || (op == Op::Cast && !is_float(dtype))) {
    for (TermId& operand : operands) operand = rounded(operand);
  }
  return add({.kind = Kind::Apply, .dtype = dtype, .operands = std::move(operands), .op = op});
}

TermId Terms::rounded(TermId id) {
  const Term& term = terms_[id];
  const auto is_exact = [&](TermId each) {
    const Term& x = terms_[each];
    return x.kind == Kind::Load || (x.kind == Kind::Apply && x.op == Op::RoundTo) ||
           (x.kind == Kind::Constant && round_to(x.dtype, x.value.real) == x.value.real);
  };
  const bool chooses = term.kind == Kind::Apply && term.op == Op::Where;
  if (!is_narrow_float(term.dtype) || is_exact(id) ||
      (chooses && is_exact(term.operands[1]) && is_exact(term.operands[2])))
    return id;
  if (term.kind == Kind::Constant) return constant(term.dtype, {round_to(term.dtype, term.value.real)});
  return apply(Op::RoundTo, {id}, term.dtype);
}

Index Terms::lookup(TermId value, const Index& bound, const Index& guard) {
  if (const auto index = as_index(value); index && within(*index, bound).is(1)) return *index;
  return variable(
      add({.kind = Kind::Lookup, .dtype = DType::I64, .operands = {value}, .guard = guard, .bound = bound}));
}

Index Terms::variable(TermId id) const { return Index::axis("@" + std::to_string(id), terms_[id].bound); }

std::vector<TermId> lookups_in(const Index& index) {
  std::vector<TermId> ids;
  index.for_each_atom([&](const Atom& atom) {
    if (atom.name.starts_with("@")) ids.push_back(std::stoi(atom.name.substr(1)));
  });
  return ids;
}

std::vector<TermId> Terms::sources(TermId id) const {
  std::vector<TermId> ids = terms_[id].operands;
  for (const Index* index : {&terms_[id].index, &terms_[id].guard})
    std::ranges::copy(lookups_in(*index), std::back_inserter(ids));
  return ids;
}

std::vector<TermId> Terms::needed_by(const std::vector<TermId>& roots, const std::function<bool(TermId)>& stop) const {
  std::set<TermId> needed;
  std::vector<TermId> pending = roots;
  while (!pending.empty()) {
    const TermId id = pending.back();
    pending.pop_back();
    if (needed.insert(id).second && !(stop && stop(id))) std::ranges::copy(sources(id), std::back_inserter(pending));
  }
  return {needed.begin(), needed.end()};
}

std::vector<bool> Terms::varying(const Axes& axes, const Axes& columns) const {
  std::vector<bool> result(terms_.size());
  for (const Axis& axis : axes) {
    std::vector<bool> varies(terms_.size());
    for (TermId id = 0; id < size(); ++id) {
      const Term& term = terms_[id];
      const bool reduced =
          term.kind >= Kind::Reduce && find_axis(term.own.empty() ? columns : term.own, axis.name) != nullptr;
      varies[id] = reduced ? term.kind == Kind::Scan
                           : term.index.uses(axis.name) || term.guard.uses(axis.name) ||
                                 std::ranges::any_of(sources(id), [&](TermId source) { return varies[source]; });
      result[id] = result[id] || varies[id];
    }
  }
  return result;
}

TermCopier::TermCopier(const Terms& from, Terms& to, Bindings axes, Replace replace)
    : from_(from), to_(to), values_(std::move(axes)), replace_(std::move(replace)) {}

TermId TermCopier::operator()(TermId id) {
  if (const auto known = copies_.find(id); known != copies_.end()) return known->second;
  Term copy = from_[id];
  for (TermId& operand : copy.operands) operand = (*this)(operand);
  copy.index = (*this)(copy.index);
  copy.guard = (*this)(copy.guard);
  const std::optional<TermId> replacement = replace_ ? replace_(id, copy) : std::nullopt;
  return copies_[id] = replacement ? *replacement : to_.add(std::move(copy));
}

Index TermCopier::operator()(const Index& index) {
  for (const TermId id : lookups_in(index)) {
    const std::string name = from_.variable(id).as_atom()->name;
    if (!values_.contains(name)) values_.emplace(name, to_.variable((*this)(id)));
  }
  return index.substitute(values_);
}

Region::Store TermCopier::operator()(Region::Store store) {
  store.value = (*this)(store.value);
  store.offset = (*this)(store.offset);
  store.guard = (*this)(store.guard);
  return store;
}

TileSteps TermCopier::operator()(TileSteps steps) {
  for (TileSteps::Held& held : steps.held) {
    for (TermId* id : {&held.term, &held.start, &held.next}) *id = *id < 0 ? *id : (*this)(*id);
    for (TileSteps::Product& product : held.products) {
      product.left = (*this)(product.left);
      for (TermId& piece : product.right) piece = (*this)(piece);
    }
  }
  return steps;
}

}  // namespace warpsmith

#include "compiler/strategy/attention/key_operand.h"

#include <algorithm>
#include <numeric>

#include "compiler/strategy/gemm/gemm.h"

namespace warpsmith::strategy {
namespace {

constexpr char kPageStart[] = "(page_start)";

/// Whether the lookups are the same for all the keys of a page, or for all keys if it has none.
bool share_lookups(const Region& region, const KeyOperand& source) {
  const Axis& key = region.columns[0];
  const Index within = Index::axis("(within)", source.page > 0 ? source.page : key.length());
  const Bindings split = {{key.name, Index::axis("(page)", key.length()) * source.page + within}};
  return std::ranges::none_of(region.terms.needed_by(source.lookups), [&](TermId id) {
    const Term& term = region.terms[id];
    return term.index.substitute(split).uses("(within)") || term.guard.substitute(split).uses("(within)");
  });
}

/// Each variable of the offset is a dimension, and so is a key's place in its page.
std::optional<KeyOperand> looked_up_in_place(const Region& region, TermId term, DType type, const Axis& dense,
                                             const TensorUnits::Tma& tma) {
  const Term& load = region.terms[before_widening(region.terms, term)];
  const Axis& key = region.columns[0];
  if (load.kind != Term::Kind::Load || load.dtype != type || !load.guard.is(1)) return std::nullopt;
  KeyOperand found{{load.tensor, type, load.index.constant()}, lookups_in(load.index)};
  for (const auto& [factor, atom] : load.index.terms()) {
    const Index size = atom->sized ? atom->length : atom->range.high + 1;
    if (atom->kind == Atom::Kind::Variable && atom->range.low == 0) {
      found.operand.dimensions.push_back({Index::of(atom), size, factor});
    } else if (atom->kind == Atom::Kind::Modulo && atom->operands[0] == key.index() &&
               atom->operands[1].is_constant()) {
      found.page = atom->operands[1].constant();
      found.operand.dimensions.push_back({key.index() - Index::axis(kPageStart, key.length()), found.page, factor});
    } else {
      return std::nullopt;
    }
  }
  const auto has_key = [&](const TmaOperand::Dimension& each) { return each.coordinate.uses(key.name); };
  const auto moves_along_row = [&](TermId id) { return !axes_used(region, id, {dense}).empty(); };
  const bool legal = !found.lookups.empty() && std::ranges::count_if(found.operand.dimensions, has_key) == 1 &&
                     (found.page == 0 || divisible(key.length(), found.page)) && share_lookups(region, found) &&
                     std::ranges::none_of(found.lookups, moves_along_row) && found.operand.arrange(tma) &&
                     found.operand.dimensions[0].coordinate == dense.index() &&
                     region.tensors[load.tensor].alignment >= tma.global_alignment;
  return legal ? std::optional(found) : std::nullopt;
}

int64_t keys_in(const TmaTile::Shape& shape, const Axis& key) {
  return shape.along == key ? shape.depth : shape.side.size();
}

TmaTile::Shape in_pages(TmaTile::Shape shape, const KeyOperand& source, const Axis& key) {
  shape.sharers = static_cast<int>(keys_in(shape, key) / std::gcd(keys_in(shape, key), source.page));
  shape.paged = true;
  return shape;
}

}  // namespace

bool KeyOperand::is_start_of(const KeyOperand& keys, const Axis& features, const Axis& depth) const {
  const auto same = [&](const TmaOperand::Dimension& a, const TmaOperand::Dimension& b) {
    return a.stride == b.stride && a.coordinate.substitute({{features.name, depth.index()}}) == b.coordinate &&
           (a.size == b.size || (a.size == features.length() && b.size == depth.length()));
  };
  return operand.tensor == keys.operand.tensor && operand.offset == keys.operand.offset &&
         keys.operand.dense_along(depth) && features.extent <= depth.extent &&
         std::ranges::equal(operand.at({{features.name, Index::axis(features.name, depth.extent)}}).dimensions,
                            keys.operand.dimensions, same);
}

std::optional<KeyOperand> find_key_operand(const Region& region, TmaOperands& operands, TermId term,
                                           const Reading& reading, const Axis& dense, const Target& target) {
  const TensorUnits::Tma& tma = target.tensor_units().tma;
  std::optional<KeyOperand> paged = looked_up_in_place(region, term, reading.type, dense, tma);
  if (paged && paged->page % tma.swizzle_rows == 0) return paged;
  const std::optional<TmaOperand> operand = operands.either(term, reading);
  return operand ? std::optional(KeyOperand{*operand}) : std::nullopt;
}

bool KeyTile::is_possible(const KeyOperand& source, const TmaTile::Shape& shape, const Axis& key,
                          const TensorUnits& units) {
  return TmaTile::is_possible({source.operand}, in_pages(shape, source, key), units);
}

KeyTile::KeyTile(const Region& region, Builder& builder, std::string_view name, const KeyOperand& source,
                 const TmaTile::Shape& shape, int stages)
    : region_(region),
      builder_(builder),
      source_(source),
      key_(region.columns[0]),
      shape_(in_pages(shape, source, key_)),
      keys_(keys_in(shape, key_)),
      piece_(builder.window_axis("page", shape_.sharers)),
      stages_(builder, name, {source.operand}, shape_, stages) {}

schedule::Names KeyTile::find_pages(const Index& tile, const Placement& others) {
  Emitter emitter(region_, builder_, others);
  emitter.placement.place({key_}, tile * keys_ + piece_.index() * (keys_ / piece_.extent));
  schedule::Names pages;
  for (const TermId id : source_.lookups) pages.push_back(emitter(region_.terms[id].operands[0]));
  return pages;
}

void KeyTile::load(const schedule::Slot& slot, const Index& tile, const Placement& others,
                   const schedule::Names& pages) {
  const bool is_depth = shape_.along == key_;
  Bindings at = others.values;
  at[shape_.along.name] = is_depth ? tile * keys_ : 0;
  for (int64_t piece = 0; piece < piece_.extent; ++piece) {
    const Index first = tile * keys_ + piece * (keys_ / piece_.extent);
    const Index exists = less(first, key_.length());
    if (source_.page > 0) at[kPageStart] = first / source_.page * source_.page;
    for (size_t n = 0; n < pages.size(); ++n) {
      const TermId id = source_.lookups[n];
      const Index& bound = region_.terms[id].bound;
      const std::string value = piece_.extent == 1
                                    ? pages[n]
                                    : builder_.define("page_in", schedule::Pick{{}, pages[n], {piece_.name}, {piece}});
      const Index page = Index::axis(builder_.define("page", schedule::Lookup{{}, value, bound, exists}), bound);
      // Past the last key, the box lies outside the tensor, and TMA gives zeros.
      at[region_.terms.variable(id).as_atom()->name] = page + negate(exists) * bound;
    }
    stages_.load(slot, is_depth ? 0 : tile, at, piece);
  }
}

void load_key_tiles(Builder& builder, std::vector<KeyTile>& parts, const schedule::Slot& slot, const Index& tile,
                    const Placement& others) {
  std::vector<schedule::Names> pages;
  int64_t bytes = 0;
  for (KeyTile& part : parts) {
    pages.push_back(part.find_pages(tile, others));
    bytes += part.stages().stage_bytes();
  }
  builder.add(schedule::Acquire{slot, bytes});
  for (size_t n = 0; n < parts.size(); ++n) parts[n].load(slot, tile, others, pages[n]);
}

}  // namespace warpsmith::strategy

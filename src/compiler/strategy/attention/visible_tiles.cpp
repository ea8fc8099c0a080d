#include "compiler/strategy/attention/visible_tiles.h"

namespace warpsmith::strategy {

bool is_bound_on(const Index& condition, const Axis& key) {
  const Atom* atom = condition.as_atom();
  return atom != nullptr && atom->kind == Atom::Kind::Negative && atom->operands[0].is_linear() &&
         atom->operands[0].uses(key.name);
}

VisibleTiles::VisibleTiles(const std::vector<Index>& conditions, const Axis& key, int64_t keys_per_tile,
                           const Side& queries, const Index& query_tile, Bindings others) {
  others.merge(queries.at(query_tile, 0));
  // In keys: some query sees none outside [first_any, end_any), and every query sees all of [first_all, end_all).
  Index first_any = 0;
  Index first_all = 0;
  Index end_any = key.length();
  Index end_all = key.length();
  for (const Index& condition : conditions) {
    const bool bounds_key = is_bound_on(condition, key);
    (bounds_key ? linear : other) = both(bounds_key ? linear : other, condition);
    if (!bounds_key) continue;
    const Atom* atom = condition.as_atom();
    // The condition is factor * key + rest < 0.
    const int64_t factor = atom->operands[0].factor_of(key.name);
    const Index rest = atom->operands[0] - key.index() * factor;
    Index least = rest.substitute(others);
    Index most = least;
    for (size_t d = 0; d < queries.axes.size(); ++d) {
      const int64_t change = rest.factor_of(queries.axes[d].name) * (queries.box[d] - 1);
      (change < 0 ? least : most) = (change < 0 ? least : most) + change;
    }
    if (factor > 0) {
      end_any = min(end_any, (factor - 1 - least) / factor);
      end_all = min(end_all, (factor - 1 - most) / factor);
    } else {
      first_any = max(first_any, least / -factor + 1);
      first_all = max(first_all, most / -factor + 1);
      has_lower_bound = true;
    }
  }
  end = max((end_any + keys_per_tile - 1) / keys_per_tile, 1);
  begin = min(first_any / keys_per_tile, end - 1);
  clear_end = max(min(end_all / keys_per_tile, end - 1), begin);
  clear_begin = has_lower_bound ? min(max((first_all + keys_per_tile - 1) / keys_per_tile, begin), clear_end) : 0;
}

void VisibleTiles::keep_chunk(const Index& number, int64_t count, Builder& builder) {
  if (count == 1) return;
  const Index each = builder.name("chunk_tiles", max(ceil_div(end - begin, count), 1));
  const Index first = builder.name("first_tile", max(begin + number * each, 0));
  has_tiles = less(first, end);
  end = builder.name("end_tile", max(min(first + each, end), 1));
  begin = min(first, end - 1);
  clear_end = max(min(clear_end, end - 1), begin);
  clear_begin = min(max(clear_begin, begin), clear_end);
}

void VisibleTiles::widen_if(const Index& flag, const VisibleTiles& wider) {
  const int64_t far = std::max(end.range().high, wider.end.range().high);
  begin = min(begin, wider.begin + (1 - flag) * far);
  end = max(end, wider.end - (1 - flag) * far);
}

int64_t batches_together(const Index& batches, int64_t bytes, const Target& target) {
  int64_t together = std::clamp<int64_t>(target.l2_bytes / 3 / bytes, 1, usual(batches));
  while (!divisible(batches, together)) --together;
  return together;
}

Axis declare_batches(Builder& builder, const Axes& batch, int64_t bytes, std::string_view name, const Index& tiles,
                     Placement& others) {
  const Index batches = length_of(batch);
  const int64_t together = batches_together(batches, bytes, builder.target);
  const Axis section = builder.axis(builder.kernel.grid, "section", batches / together);
  Axis order = builder.axis(builder.kernel.grid, name, tiles);
  others.place(batch, position_in({section, builder.axis(builder.kernel.grid, "member", together)}), 1);
  return order;
}

}  // namespace warpsmith::strategy

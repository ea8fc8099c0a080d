#include "compiler/fuse/components.h"

#include <algorithm>

#include "compiler/fuse/digits.h"
#include "compiler/fuse/merge.h"
#include "compiler/fuse/parts.h"
#include "compiler/fuse/unrolling.h"

namespace warpsmith {
namespace {

constexpr int64_t kLongestComponentAxis = 6;
constexpr int64_t kMostComponentsHeld = 36;
constexpr int64_t kLongestWrittenOutSum = 32;
constexpr int kMostTermsOfMap = 6000;
constexpr int kMostTermsOfReduction = 320;

/// The number of vectors or matrices in a tensor, whose components lie along its last, short axes.
int64_t items_in(const SizedTensor& tensor) {
  int64_t components = 1;
  for (auto size = tensor.shape.rbegin(); size != tensor.shape.rend(); ++size) {
    if (*size > kLongestComponentAxis || components * *size > kMostComponentsHeld) break;
    components *= *size;
  }
  return tensor.numel() / std::max<int64_t>(components, 1);
}

/// The number of threads that would each take all the components of a region's rows.
int64_t items_in(const Region& region) {
  int64_t items = volume(region.rows);
  for (const Region::Store& store : region.stores) {
    const int64_t own = items_in(region.tensors[store.tensor]);
    if (own > 0 && own < items && volume(region.rows) % own == 0) items = own;
  }
  return items;
}

bool has_short_sums(const Region& region) {
  for (TermId id = 0; id < region.terms.size(); ++id) {
    const Term& term = region.terms[id];
    if (term.reduces_columns() && (term.reducer > Reducer::Min || term.reducer == Reducer::Prod || !term.guard.is(1)))
      return false;
  }
  return !region.columns.empty() && volume(region.columns) <= kLongestWrittenOutSum;
}

/// The columns that a region keeps, or 0.
int64_t long_columns(const Region& region) {
  return region.columns.empty() || has_short_sums(region) ? 0 : volume(region.columns);
}

/// `region` on the axes of `joint`, with its components and short sums written out. A map with an item for each
/// column of each row is spread over the columns.
std::optional<Region> by_items(const Region& region, const Region& joint) {
  const bool is_short = has_short_sums(region);
  const int64_t rows = volume(region.rows);
  const bool spreads = long_columns(region) == 0 && rows > kMostComponentsHeld * volume(joint.rows);
  const Axes items = spreads ? joint.rows + joint.columns : joint.rows;
  const Axis component = {"component", rows / volume(items)};
  const Axis term = {"term", is_short ? volume(region.columns) : 1};
  if (rows % volume(items) != 0 || component.extent > kMostComponentsHeld ||
      (long_columns(region) > 0 && (volume(region.columns) != volume(joint.columns) || has_gemm(region))))
    return std::nullopt;
  const Axes columns = is_short ? Axes{term} : region.columns.empty() ? Axes{} : joint.columns;
  Bindings point = point_at(region.rows, position_in(items + Axes{component}));
  point.merge(point_at(region.columns, position_in(columns)));
  const Region whole = unrolled(rebound(region, items + Axes{component}, columns, point), component);
  return is_short ? unrolled(whole, term) : whole;
}

/// One region in which `reader` has the values that it loaded from `maker`, if each is its own thread's.
std::optional<Region> joined_by_items(const Region& maker, const Region& reader, int64_t items) {
  Region joint{{{"p", items}}};
  if (const int64_t columns = std::max(long_columns(maker), long_columns(reader))) joint.columns = {{"q", columns}};
  const std::optional<Region> second = by_items(reader, joint);
  const std::optional<Region> first = second ? by_items(maker, joint) : std::nullopt;
  if (!first) return std::nullopt;
  joint.terms = first->terms;
  joint.stores = first->stores;
  bool lined_up = true;
  TermCopier copy(second->terms, joint.terms, {}, [&](TermId, Term& load) -> std::optional<TermId> {
    if (load.kind != Term::Kind::Load || !lined_up || !first->writes(load.tensor)) return std::nullopt;
    const auto store = std::ranges::find_if(first->stores, [&](const Region::Store& each) {
      return each.tensor == load.tensor && each.guard.is(1) &&
             always_equal(load.index, each.offset, joint.rows + joint.columns);
    });
    lined_up = store != first->stores.end() && lookups_in(load.guard).empty();
    return lined_up ? std::optional(as_loaded(joint.terms, store->value, load)) : std::nullopt;
  });
  for (const Region::Store& store : second->stores) joint.stores.push_back(copy(store));
  const int most = joint.columns.empty() ? kMostTermsOfMap : kMostTermsOfReduction;
  return lined_up && joint.terms.size() <= most ? std::optional(std::move(joint)) : std::nullopt;
}

class ComponentJoiner {
 public:
  explicit ComponentJoiner(Fusion& fusion) : fusion_(fusion) {
    for (Fusion::Part& part : fusion.parts) {
      const Region& region = part.region;
      const bool suits = is_plain(region) && !region.has_totals() && !region.steps && volume(region.columns) > 0;
      const int64_t items = suits ? items_in(region) : 0;
      const bool has_components = items > 0 && items < volume(region.rows);
      members_.push_back({std::move(part), items, has_components});
    }
  }

  void run() {
    for (size_t reader = 0; reader < members_.size(); ++reader) {
      for (size_t maker = reader; maker-- > 0;) {
        if (const std::optional<size_t> place = try_join(maker, reader)) maker = reader = *place;
      }
    }
    fusion_.parts.clear();
    for (Member& member : members_) fusion_.parts.push_back(std::move(member.part));
  }

 private:
  struct Member {
    Fusion::Part part;
    int64_t items = 0;  // 0 if it can't be joined
    bool has_components = false;
  };

  static bool feeds(const Fusion::Part& maker, const Fusion::Part& reader) {
    return std::ranges::any_of(
        maker.region.stores, [&](const Region::Store& store) { return touches(reader, maker.tensors[store.tensor]); });
  }

  /// Whether each part between the two must run after `maker`. Nothing if `reader` needs one of those.
  std::optional<std::vector<bool>> followers(size_t maker, size_t reader) const {
    std::vector<bool> follows(reader + 1);
    std::vector<size_t> found = {maker};
    for (size_t n = maker + 1; n <= reader; ++n) {
      follows[n] = std::any_of(found.begin() + (n == reader ? 1 : 0), found.end(),
                               [&](size_t other) { return conflict(members_[other].part, members_[n].part); });
      if (follows[n]) found.push_back(n);
    }
    return follows[reader] ? std::nullopt : std::optional(follows);
  }

  bool is_needed_beside(int tensor, size_t maker, size_t reader) const {
    for (size_t n = 0; n < members_.size(); ++n) {
      if (n != maker && n != reader && touches(members_[n].part, tensor)) return true;
    }
    return tensor < fusion_.inputs + fusion_.outputs;
  }

  /// Gives the place of the joint part.
  std::optional<size_t> try_join(size_t maker, size_t reader) {
    const Member& first = members_[maker];
    const Member& second = members_[reader];
    const int64_t items = std::min(first.items, second.items);
    if (items == 0 || !(first.has_components || second.has_components) || !feeds(first.part, second.part) ||
        feeds(second.part, first.part))
      return std::nullopt;
    const std::optional<std::vector<bool>> follows = followers(maker, reader);
    std::optional<Region> joint =
        follows ? joined_by_items(renumbered(first.part), renumbered(second.part), items) : std::nullopt;
    if (!follows || !joint) return std::nullopt;
    std::erase_if(joint->stores,
                  [&](const Region::Store& store) { return !is_needed_beside(store.tensor, maker, reader); });
    // A thread's stores of more than one item would lie far from its neighbour's.
    const auto is_spread_out = [&](const Region::Store& store) {
      return !joint->per_column(store) && items_in(fusion_.tensors[store.tensor]) > items;
    };
    if (std::ranges::any_of(joint->stores, is_spread_out)) return std::nullopt;
    Member member{with_stores_apart(part_of(*joint, fusion_, first.part)), items, true};

    std::vector<Member> before;
    std::vector<Member> after;
    for (size_t n = 0; n < members_.size(); ++n) {
      if (n != maker && n != reader) (n > reader || (*follows)[n] ? after : before).push_back(std::move(members_[n]));
    }
    const size_t place = before.size();
    members_ = std::move(before);
    members_.push_back(std::move(member));
    std::ranges::move(after, std::back_inserter(members_));
    return place;
  }

  Fusion& fusion_;
  std::vector<Member> members_;
};

}  // namespace

void keep_components_in_registers(Fusion& fusion) { ComponentJoiner(fusion).run(); }

}  // namespace warpsmith

// Grouped GEMMs: each row looks up its own weights, as a token does its expert's. A counting sort deals the rows into
// tiles that have one group each, and what is left is a batched GEMM, whose weights are looked up once for each tile.
#include <algorithm>

#include "compiler/strategy/accesses.h"
#include "compiler/strategy/emitter.h"
#include "compiler/strategy/gemm/gemm.h"

namespace warpsmith::strategy {
namespace {

using namespace schedule;

constexpr int64_t kMostGroups = 4096;     // each of which reads every row's key
constexpr int64_t kMostGroupsPerRow = 8;  // past which hardly any two rows share their weights
constexpr int64_t kMostDealers = 1024;    // threads
constexpr int64_t kMostKeysPerThread = 16;
constexpr size_t kGroupedPlansKept = 8;  // for each height of the tiles

struct Routing {
  TermId key;
  Axes routed;  // the row axes that the weights use only by way of the key
  Axes others;
};

std::optional<Routing> find_routing(const Region& region) {
  std::optional<TermId> product;
  for (TermId id = 0; id < region.terms.size(); ++id) {
    const Term& sum = region.terms[id];
    if (sum.kind < Term::Kind::Reduce) continue;
    if (sum.kind != Term::Kind::Reduce || sum.reducer != Reducer::Sum || !sum.own.empty() || !sum.guard.is(1) ||
        region.terms[sum.operands[0]].kind != Term::Kind::Apply || region.terms[sum.operands[0]].op != Op::Mul)
      return std::nullopt;
    product = sum.operands[0];
  }
  if (!product || stores_columns(region)) return std::nullopt;
  for (const int side : {0, 1}) {
    const TermId weights = region.terms[*product].operands[side];
    const Axes of_rows = axes_used(region, region.terms[*product].operands[1 - side], region.rows);
    for (const TermId key : steady_lookups(region, weights, region.columns)) {
      Routing routing{key, region.rows, axes_used_beside(region, weights, region.rows, {key})};
      std::erase_if(routing.routed, [&](const Axis& axis) { return find_axis(routing.others, axis.name) != nullptr; });
      const auto is_shared = [&](const Axis& axis) { return find_axis(of_rows, axis.name) != nullptr; };
      const Index& groups = region.terms[key].bound;
      if (region.terms[key].guard.is(1) && groups.is_constant() && groups.constant() <= kMostGroups &&
          groups.constant() <= kMostGroupsPerRow * volume(routing.routed) &&
          !axes_used(region, key, routing.routed).empty() && axes_used(region, key, routing.others).empty() &&
          !std::ranges::all_of(routing.others, is_shared))
        return routing;
    }
  }
  return std::nullopt;
}

/// A group's tiles follow those of the groups before it. Past the last come dead ones, which have no group.
class Grouping {
 public:
  Grouping(const Region& region, const Routing& routing, int64_t height, const Context& context)
      : region_(region),
        routing_(routing),
        context_(context),
        height_(height),
        rows_(length_of(routing.routed)),
        groups_(region.terms[routing.key].bound.constant()),
        least_tiles_(ceil_div(rows_, height)),
        most_extra_(std::min(groups_, rows_.range().high) - 1),
        tensors_(region.tensors),
        counts_(add_table("group_rows", groups_)),
        extra_(add_table("extra_tiles", 1)),
        group_of_(add_table("group_of_tile", tiles())),
        row_of_(add_table("row_of_line", tiles() * height)) {}

  /// The region with the axes "tile" and "line" in place of the routed ones.
  Region in_tiles() const {
    const Axis tile = Axis::of("tile", tiles());
    const Axis line{"line", height_};
    Region tiled{Axes{tile, line} + routing_.others, region_.columns, {}, {}, tensors_, region_.sizes};
    Terms& terms = tiled.terms;
    const auto entry = [&](int table, const Index& place, const Index& bound) {
      return terms.lookup(terms.load(table, DType::I32, place), bound, 1);
    };
    const Index group = entry(group_of_, tile.index(), groups_ + 1);
    const Index row = entry(row_of_, position_in({tile, line}), rows_ + 1);
    const Index is_live = less(tile.index(), least_tiles_ + entry(extra_, 0, most_extra_ + 1));
    Bindings values = point_at(routing_.routed, row);
    values[key().as_atom()->name] = group;
    TermCopier copy(region_.terms, terms, values, [&](TermId id, Term& term) {
      if (term.kind != Term::Kind::Load && term.kind != Term::Kind::Lookup) return std::nullopt;
      if (!axes_used_beside(region_, id, routing_.routed, {routing_.key}).empty())
        term.guard = both(term.guard, less(row, rows_));
      if (std::ranges::count(region_.terms.needed_by({id}), routing_.key) > 0)
        term.guard = both(term.guard, less(group, groups_));
      return std::nullopt;
    });
    for (const Region::Store& store : region_.stores) {
      Index& guard = tiled.stores.emplace_back(copy(store)).guard;
      guard = both(guard, both(less(row, rows_), is_live));
    }
    return tiled;
  }

  /// `plan`, which is for that region, behind the launches that fill the tables.
  Plan ahead_of(Plan plan) {
    if (steps_.empty()) steps_ = {best_step(counting(), context_), dealing()};
    plan.steps.insert(plan.steps.begin(), steps_.begin(), steps_.end());
    plan.scratch.insert(plan.scratch.begin(), tensors_.begin() + counts_, tensors_.end());
    plan.subject = summary(region_);
    plan.parameters.add("group_rows", height_, "; rows are grouped by their weights, {0} to a tile");
    return plan;
  }

 private:
  Index tiles() const { return least_tiles_ + most_extra_; }
  Index key() const { return region_.terms.variable(routing_.key); }

  int add_table(std::string name, const Index& length) {
    tensors_.emplace_back(std::move(name), DType::I32, length);
    return static_cast<int>(tensors_.size()) - 1;
  }

  /// The rows of each group. Its lookup stops the kernel at a key that is out of range.
  Region counting() const {
    const Axis group{"group", groups_};
    const Axis row = Axis::of("row", rows_);
    Region counts{{group}, {row}, {}, {}, tensors_, region_.sizes};
    Terms& terms = counts.terms;
    const Index own = TermCopier(region_.terms, terms, point_at(routing_.routed, row.index()))(key());
    const TermId is_in = terms.iota(DType::I32, equal(own, group.index()));
    counts.stores = {{counts_, group.index(), terms.add({Term::Kind::Reduce, DType::I32, {is_in}})}};
    return counts;
  }

  /// A block for each group.
  Plan::Step dealing() const {
    Builder b(tensors_, context_);
    const int64_t lanes = context_.target.subgroup_size();
    const Index group = b.axis(b.kernel.grid, "group", groups_).index();
    const Axis thread = b.axis(b.kernel.threads, "thread",
                               std::clamp(next_power_of_two(std::max(usual(rows_) / 4, groups_)), lanes, kMostDealers));
    const Axis run = b.axis(b.kernel.registers, "run",
                            std::min(next_power_of_two(ceil_div(usual(rows_), thread.extent)), kMostKeysPerThread));
    const auto number = [&](const Index& value) { return b.define("number", Iota{{}, DType::I32, value}); };
    const auto as_index = [&](const std::string& value, const Index& bound) {
      return Index::axis(b.define("index", Lookup{{}, value, bound}), bound);
    };
    const auto rows_of = [&](const Index& which, const Index& guard) {
      return as_index(b.define("rows", Load{{}, {b.parameter(counts_).name, which}, {}, guard}), rows_ + 1);
    };
    const auto put = [&](int table, const Index& place, const Index& value, const Index& guard) {
      b.add(Store{{b.parameter(table, true).name, place}, number(value), {}, guard});
    };
    const auto each_below = [&](const Index& count, const std::function<void(const Index&, const Index&)>& body) {
      b.loop("round", ceil_div(count, thread.extent), [&](const Index& round) {
        const Index place = round * thread.extent + thread.index();
        body(place, less(place, count));
      });
    };
    const auto tiles_before = [&](const Index& end) {
      const std::string total = b.state("tiles", Reducer::Sum, DType::I32, {});
      each_below(groups_, [&](const Index& other, const Index& exists) {
        b.add(Accumulate{total, {number(ceil_div(rows_of(other, both(exists, less(other, end))), height_))}});
      });
      b.add(Combine{total, thread.name});
      return as_index(b.read(total), tiles() + 1);
    };

    const Index own = rows_of(group, 1);
    const Index first = tiles_before(group);
    const Index live = tiles_before(groups_);
    put(extra_, 0, live - least_tiles_, less(group + thread.index(), 1));
    b.loop("round", ceil_div(least_tiles_, thread.extent), [&](const Index& round) {
      const Index place = round * thread.extent + thread.index();
      put(group_of_, first + place, group, less(place * height_, own));
    });
    // There are fewer dead tiles than groups, so each block marks one, as well as the end of its own last tile.
    const Index has_dead = less(live + group, tiles());
    put(group_of_, live + group, groups_, both(has_dead, less(thread.index(), 1)));
    each_below(height_, [&](const Index& line, const Index& exists) {
      put(row_of_, (live + group) * height_ + line, rows_, both(exists, has_dead));
      put(row_of_, first * height_ + own + line, rows_, less(own + line, ceil_div(own, height_) * height_));
    });

    const std::string seen = b.state("seen", Reducer::Sum, DType::I32, {});
    b.loop("round", ceil_div(rows_, thread.extent * run.extent), [&](const Index& round) {
      const Index row = round * (thread.extent * run.extent) + position_in({thread, run});
      Emitter emitter(region_, b, {});
      emitter.placement.place(routing_.routed, row);
      const Index is_own = both(less(row, rows_), equal(emitter(key()), group));
      const Scan scan{{b.fresh("rank")}, seen, number(is_own), {}, thread.name, run.name};
      b.add(scan);
      put(row_of_, first * height_ + as_index(scan.names[0], rows_ + 1) - 1, row, is_own);
    });
    b.kernel.note = "deals each group's rows into its tiles";
    return b.finish("group");
  }

  const Region& region_;
  const Routing& routing_;
  const Context& context_;
  int64_t height_;
  Index rows_;
  int64_t groups_;
  Index least_tiles_;
  int64_t most_extra_;  // tiles beyond those, since a group's last may be nearly empty
  std::vector<SizedTensor> tensors_;
  int counts_, extra_, group_of_, row_of_;
  std::vector<Plan::Step> steps_;
};

}  // namespace

void offer_grouped_gemms(const Region& region, const Context& context, Plans& plans) {
  const std::optional<Routing> routing = region.has(Term::Kind::Lookup) ? find_routing(region) : std::nullopt;
  if (!routing || !context.target.features().mma) return;
  const TensorUnits& units = context.target.tensor_units();
  const int64_t usual_rows = volume(routing->routed) / region.terms[routing->key].bound.constant();
  const int64_t lowest = units.fragment.rows();
  for (const int64_t height : {lowest, 4 * lowest, 8 * lowest}) {
    // Lower tiles would read a group's weights many times, and higher ones would be mostly empty.
    if (height == lowest ? usual_rows > 2 * height : height > 4 * std::max(usual_rows, lowest)) continue;
    Grouping grouping(region, *routing, height, context);
    const Region tiled = grouping.in_tiles();
    for (Offer* strategy : {offer_wgmma_gemms, offer_warp_gemms}) {
      Plans found;
      strategy(tiled, context, found);
      rank(found);
      found.resize(std::min(found.size(), kGroupedPlansKept));
      for (Plan& plan : found) offer(grouping.ahead_of(std::move(plan)), context, plans);
    }
  }
}

}  // namespace warpsmith::strategy

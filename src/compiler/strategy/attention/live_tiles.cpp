#include "compiler/strategy/attention/live_tiles.h"

#include <algorithm>

#include "compiler/fuse/masks.h"
#include "compiler/strategy/attention/visible_tiles.h"

namespace warpsmith::strategy {
namespace {

using namespace schedule;

constexpr int64_t kMostSorted = 4096;  // lists, each of which is compared with all the others
constexpr int64_t kSortingWarps = 8;
constexpr int64_t kLeastBiasReuse = 4;
// One part in this many of the keys is taken to be in use at a time. Longer runs of heads leave a shorter tail.
constexpr int64_t kLiveShare = 2;

}  // namespace

Index looked_up_word(Builder& builder, std::string_view name, int tensor, const Index& offset, const Index& bound,
                     const Index& guard) {
  const std::string word = builder.define("word", Load{{}, {builder.parameter(tensor).name, offset}, {}, guard});
  return Index::axis(builder.define(name, Lookup{{}, word, bound, 1, /*trusted=*/true}), bound);
}

bool masks_use(const Region& region, const AttentionForm& form, const Axis& axis) {
  const std::vector<bool> varies = region.terms.varying({axis}, region.columns);
  return std::ranges::any_of(form.masks(), [&](TermId id) { return varies[id]; }) ||
         std::ranges::any_of(form.visible.places, [&](const Index& condition) { return condition.uses(axis.name); });
}

bool lists_tiles(const Region& region, const AttentionForm& form) {
  const Axis& key = region.columns[0];
  if (key.extent < kFewestSkippedKeys) return false;
  const auto is_irregular = [&](const Index& condition) {
    return condition.uses(key.name) && !is_bound_on(condition, key);
  };
  if (!form.visible.tests.empty() || std::ranges::any_of(form.visible.places, is_irregular)) return true;
  // A tensor of floats may be a bias that hides nothing, so reading it once more must be cheap.
  const int64_t work = volume(form.scores.batch) * std::max(volume(form.scores.left_only), form.features.extent);
  const auto is_large_bias = [&](TermId id) {
    return region.terms[id].kind == Term::Kind::Load && is_float(region.terms[id].dtype) &&
           volume(axes_used(region, id, region.rows)) * kLeastBiasReuse > work;
  };
  return form.has_soft_masks() && std::ranges::none_of(region.terms.needed_by(form.masks()), is_large_bias);
}

TileLists::TileLists(const Region& attention, const AttentionForm& form, const Side& queries, int64_t keys_per_tile)
    : region(attention),
      first_table(static_cast<int>(attention.tensors.size())),
      keys(keys_per_tile),
      tiles(ceil_div(attention.columns[0].length(), keys_per_tile)) {
  const auto is_used = [&](const Axis& axis) { return masks_use(attention, form, axis); };
  std::ranges::copy_if(form.scores.batch, std::back_inserter(batch), is_used);
  for (size_t d = 0; d < queries.axes.size(); ++d) {
    if (is_used(queries.axes[d])) rows.axes.push_back(queries.axes[d]), rows.box.push_back(queries.box[d]);
  }
  region.tensors.emplace_back("mask_tops", DType::F32, count() * tiles);
  region.tensors.emplace_back("live_tiles", DType::I32, count() * tiles);
  region.tensors.emplace_back("live_counts", DType::I32, count() * kHeaderWords);
}

std::optional<LiveTiles> LiveTiles::of(const Region& attention, const AttentionForm& form, const Side& queries,
                                       int64_t keys_per_tile, int64_t chunks, int64_t bytes, int64_t at_once,
                                       const Context& context) {
  if (!lists_tiles(attention, form)) return std::nullopt;
  LiveTiles live({attention, form, queries, keys_per_tile}, form, context);
  live.deal_out(queries, chunks, bytes, at_once);
  return live;
}

void LiveTiles::deal_out(const Side& queries, int64_t chunks, int64_t bytes, int64_t at_once) {
  for (const Axis& axis : form_.scores.batch) {
    if (find_axis(lists_.batch, axis.name) == nullptr) other_batch_.push_back(axis);
  }
  for (size_t d = 0; d < queries.axes.size(); ++d) {
    const Axis& axis = queries.axes[d];
    query_tiles_.push_back(Axis::of(axis.name + "_tile", ceil_div(axis.length(), queries.box[d])));
    (find_axis(lists_.rows.axes, axis.name) != nullptr ? listed_tiles_ : other_tiles_).push_back(query_tiles_.back());
  }
  // Lists are sorted, and heads run side by side, only among as many as keep their keys in L2 for one another.
  const bool rereads = !lists_.rows.tiles().is(1);
  const Index listed = length_of(lists_.batch);
  const Index others = length_of(other_batch_);
  const Index sorted = rereads ? batches_together(listed, bytes, context_.target) : listed;
  const Index members =
      rereads ? batches_together(others, ceil_div(bytes * usual(sorted), kLiveShare), context_.target) : others;
  segment_ = Axis::of("segment", rereads ? listed / sorted : 1);
  section_ = Axis::of("section", rereads ? others / members : 1);
  rank_ = Axis::of("rank", sorted * lists_.rows.tiles());
  member_ = Axis::of("member", members);
  sharer_ = Axis::of("sharer", length_of(other_tiles_));
  chunk_ = {"chunk", chunks};
  tasks_ = {segment_, section_, rank_, chunk_, member_, sharer_};
  sorts_ = rank_.extent > 1 && rank_.extent <= kMostSorted && volume(tasks_) > at_once;
  if (sorts_) lists_.region.tensors.emplace_back("live_order", DType::I32, lists_.count() * TileLists::kHeaderWords);
}

LiveTiles::Share LiveTiles::share_of(const Bindings& task, Builder& builder) const {
  const auto at = [&](const Index& index) { return index.substitute(task); };
  // Unsorted, the last queries come first, since they are likely to see the most.
  const Index rank = sorts_ ? rank_.index() : rank_.length() - 1 - rank_.index();
  const Index place = builder.name("place", max(at(segment_.index() * rank_.length() + rank), 0));
  const auto header = [&](std::string_view name, TileLists::Header word, const Index& bound) {
    return looked_up_word(builder, name, lists_.tensor(sorts_ ? TileLists::kOrder : TileLists::kCounts),
                          place * TileLists::kHeaderWords + word, bound);
  };
  Share share;
  share.list = sorts_ ? header("list", TileLists::kList, lists_.count()) : place;
  const Index live = header("live", TileLists::kLive, lists_.tiles + 1);
  share.mixed_in_list = header("mixed", TileLists::kMixed, lists_.tiles + 1);

  Bindings values = point_at(lists_.batch + listed_tiles_, share.list);
  values.merge(point_at(other_batch_, at(position_in({section_, member_}))));
  values.merge(point_at(other_tiles_, at(sharer_.index())));
  for (const Axis& axis : form_.scores.batch) share.batch[axis.name] = values.at(axis.name);
  share.query_tile = builder.name("query_tile", position_in(query_tiles_).substitute(values));

  const Index chunk = share.chunk = builder.name("own_chunk", at(chunk_.index()));
  share.first = builder.name("first_live", live * chunk / chunk_.extent);
  share.count = builder.name("own_live", max(live * (chunk + 1) / chunk_.extent - share.first, 0));
  share.mixed = builder.name("own_mixed", min(max(share.mixed_in_list - share.first, 0), share.count));
  return share;
}

Index LiveTiles::tile(const Share& share, const Index& n, Builder& builder) const {
  const Index number = share.first + n;
  const Index is_full = less_equal(share.mixed_in_list, number);
  const Index place =
      builder.name("list_place", max(number + is_full * (lists_.tiles - 1 + share.mixed_in_list - number * 2), 0));
  const Index exists = less(n, share.count);
  return looked_up_word(builder, "listed_tile", lists_.tensor(TileLists::kTiles), share.list * lists_.tiles + place,
                        lists_.tiles, exists) +
         negate(exists) * lists_.tiles;
}

/// A warp counts the lists of its segment that go ahead of its own.
Plan::Step LiveTiles::sort_lists() const {
  Builder b(lists_.region.tensors, context_);
  const int64_t lanes = b.target.subgroup_size();
  const Axis block = b.axis(b.kernel.grid, "block", ceil_div(lists_.count(), kSortingWarps));
  const Axis warp = b.axis(b.kernel.threads, "warp", kSortingWarps);
  const Axis lane = b.axis(b.kernel.threads, "lane", lanes);
  const int counts = lists_.tensor(TileLists::kCounts);
  const auto live = [&](const Index& list, const Index& guard) {
    return looked_up_word(b, "live", counts, list * TileLists::kHeaderWords + TileLists::kLive, lists_.tiles + 1,
                          guard);
  };
  const Index own = position_in({block, warp});
  b.when(less(own, lists_.count()), [&] {
    const Index first = b.name("first", own / rank_.length() * rank_.length());
    const Index is_word = less(lane.index(), TileLists::kMixed + 1);
    const Element from = {b.parameter(counts).name, own * TileLists::kHeaderWords + lane.index()};
    const std::string word = b.define("header", Load{{}, from, {}, is_word});
    const Index length = live(own, 1);
    const std::string ahead = b.state("ahead", Reducer::Sum, DType::I32, {});
    const auto compare = [&](const Index& step) {
      const Index other = first + step * lanes + lane.index();
      const Index exists = less(other - first, rank_.length());
      const Index goes_ahead = both(exists, less(length, live(other, exists) + less(own, other)));
      b.add(Accumulate{ahead, {b.define("goes_ahead", Iota{{}, DType::I32, goes_ahead})}});
    };
    b.loop("step", ceil_div(rank_.length(), lanes), compare, 4);
    b.add(Combine{ahead, lane.name});
    const Index rank =
        Index::axis(b.define("rank", Lookup{{}, b.read(ahead), rank_.length(), 1, /*trusted=*/true}), rank_.length());
    const Array order = b.parameter(lists_.tensor(TileLists::kOrder), true);
    b.add(Store{{order.name, (first + rank) * TileLists::kHeaderWords + lane.index()}, word, {}, is_word});
  });
  b.kernel.note = "the lists of live tiles, longest first";
  return b.finish("sort");
}

Plan LiveTiles::ahead_of(Plan pass) const {
  pass.parameters.flag("live_tiles", "; only live tiles");
  if (sorts_) {
    pass.parameters.flag("longest_first", ", the longest lists first");
    pass.steps.insert(pass.steps.begin(), sort_lists());
  }
  pass.steps.insert(pass.steps.begin(), classify_tiles(lists_, form_, context_));
  pass.scratch.insert(pass.scratch.begin(), region().tensors.begin() + lists_.first_table, region().tensors.end());
  return pass;
}

}  // namespace warpsmith::strategy

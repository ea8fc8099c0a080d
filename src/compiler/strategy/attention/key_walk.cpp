#include "compiler/strategy/attention/key_walk.h"

namespace warpsmith::strategy {

KeyWalk::KeyWalk(const Region& attention, const AttentionForm& form, Side queries, int64_t keys_per_tile,
                 int64_t chunks, int64_t key_bytes, const Context& context)
    : rows(std::move(queries)),
      region_(attention),
      form_(form),
      context_(context),
      key_(attention.columns[0]),
      keys_(keys_per_tile),
      bytes_(key_bytes * key_.extent),
      live_(LiveTiles::of(attention, form, rows, keys_, chunks, bytes_, context.target.multiprocessors, context)),
      tail(live_ ? live_->region() : attention, form, chunks) {}

void KeyWalk::place_block(Builder& builder) {
  if (live_) {
    Bindings task;
    for (const Axis& axis : live_->tasks())
      task[axis.name] = builder.axis(builder.kernel.grid, axis.name, axis.length()).index();
    share_ = live_->share_of(task, builder);
    tile.others.values = share_.batch;
    tile.others.place({tail.chunk}, share_.chunk, 1);
    tile.row_tile = share_.query_tile;
    visible_.emplace(form_.visible.places, key_, keys_, rows, tile.row_tile, tile.others.values);
    visible_->has_tiles = less(0, share_.count);
    count = builder.name("key_tiles", max(share_.count, 1));
    return;
  }
  const Axis from_last = declare_batches(builder, form_.scores.batch, bytes_, "from_last", rows.tiles(), tile.others);
  const Axis chunk = builder.axis(builder.kernel.grid, "chunk", tail.chunk.extent);
  tile.others.place({tail.chunk}, chunk.index());
  tile.row_tile = builder.name("query_tile", max(rows.tiles() - 1 - from_last.index(), 0));
  visible_.emplace(form_.visible.places, key_, keys_, rows, tile.row_tile, tile.others.values);
  visible_->keep_chunk(chunk.index(), tail.chunk.extent, builder);
  count = builder.name("key_tiles", max(visible_->end - visible_->begin, 1));
}

/// A range is taken from its last tile to its first.
Index KeyWalk::tile_in(const Index& slot, Builder& builder) const {
  return live_ ? live_->tile(share_, slot, builder) : visible_->end - 1 - slot;
}

void KeyWalk::for_later_slots(Builder& builder, const std::function<void(const Index&, bool)>& step) const {
  const auto steps = [&](const Index& first, const Index& end, bool masked) {
    const Index length = max(end - first, 0);
    if (!length.is(0))
      builder.loop("step", length, [&](const Index& n) { step(builder.name("slot", max(first + n, 1)), masked); });
  };
  if (live_) {
    const Index first_full = builder.name("first_full", max(share_.mixed, 1));
    steps(1, first_full, true);
    return steps(first_full, count, false);
  }
  const VisibleTiles& v = *visible_;
  steps(1, v.end - v.clear_end, true);
  steps(v.end - v.clear_end, v.end - v.clear_begin, false);
  if (v.has_lower_bound) steps(v.end - v.clear_begin, v.end - v.begin, true);
}

std::pair<Emitter, Index> KeyWalk::at_scores(const Fragments& f, const Axis& eights, const Index& slot,
                                             bool masked) const {
  Builder& b = f.builder;
  Emitter emitter(region_, b, tile.others);
  rows.place(emitter.placement, tile.row_tile, tile.first_row + f.row(0));
  const Index key =
      b.name("key_tile", min(max(tile_in(slot, b), 0), ceil_div(key_.longest(), keys_) - 1)) * keys_ + f.column(eights);
  const Index exists = masked ? less(key, key_.length()) : 1;
  emitter.placement.place({key_}, key, exists);
  return {emitter, exists};
}

void KeyWalk::load_masks(const Fragments& f, const Axis& eights, const Index& slot) const {
  if (live_) at_scores(f, eights, slot, /*masked=*/true).first.load_first(form_.masks());
}

std::string KeyWalk::weigh(OnlineSoftmax& softmax, const Fragments& f, const Axis& eights, const std::string& scores,
                           const Index& slot, bool masked) const {
  auto [emitter, exists] = at_scores(f, eights, slot, masked);
  const bool full = live_ && !masked;
  const Index seen = masked ? both(both(exists, visible_->has_tiles), emitter(visible_->linear)) : 1;
  OnlineSoftmax::Step step =
      softmax.add(emitter, scores, {eights.name, f.pair.name}, full ? 1 : both(seen, emitter(visible_->other)), full);
  f.builder.add(schedule::Assign{scores, step.weights});
  return std::move(step.correction);
}

Plan KeyWalk::completed(Plan pass) const {
  pass = tail.completed(std::move(pass), context_);
  return live_ ? live_->ahead_of(std::move(pass)) : pass;
}

}  // namespace warpsmith::strategy

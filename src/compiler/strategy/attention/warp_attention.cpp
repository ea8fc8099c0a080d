// Attention on a warp's MMA, with its operands read straight into registers. It serves float32, few queries, and GPUs
// that have no wgmma. Keys and features are dealt to the threads so that each has a run of neighbours.
#include <algorithm>

#include "compiler/strategy/accesses.h"
#include "compiler/strategy/attention/attention_tail.h"
#include "compiler/strategy/attention/live_tiles.h"
#include "compiler/strategy/attention/online_softmax.h"
#include "compiler/strategy/attention/visible_tiles.h"
#include "compiler/strategy/gemm/mma_operand.h"

namespace warpsmith::strategy {
namespace {

using namespace schedule;

constexpr Strategy kWarpAttention = {"warp_attention", "one pass of online softmax on warp MMAs"};
constexpr int64_t kAttentionWarps = 4;
constexpr int64_t kMostQueriesBesideWgmma = 32;  // in 16 bits, which fill half of its rows
constexpr int64_t kMostWarpRegisters = 208;      // for tiles
constexpr int64_t kWantedWarps = 8;              // on each multiprocessor

struct WarpAttentionTiling {
  int64_t row_tiles;  // fragments of queries, for each warp
  int64_t keys;
  int64_t chunks;
};

class WarpAttention {
 public:
  WarpAttention(const Region& region, const AttentionForm& form, WarpAttentionTiling tiling, const Context& context)
      : region_(region),
        form_(form),
        tiling_(tiling),
        context_(context),
        key_(region.columns[0]),
        rows_(Side::cover(form.scores.left_only, context.target.tensor_units().fragment.rows() * tiling.row_tiles)),
        live_(LiveTiles::of(
            region, form, rows_, tiling.keys, tiling.chunks,
            key_.extent * (form.scores.depth[0].extent + form.features.extent) * size_of(form.scores.type),
            kWantedWarps * context.target.multiprocessors, context)),
        tail_(live_ ? live_->region() : region, form, tiling.chunks),
        builder_(tail_.region.tensors, context) {
    Kernel& kernel = builder_.kernel;
    const FragmentLayout& fragment = builder_.units.fragment;
    tasks_ = {Axis::of("batch", length_of(form.scores.batch)), Axis::of("from_last", rows_.tiles()), tail_.chunk};
    if (!rows_.tiles().is(1)) std::swap(tasks_[1], tasks_[2]);  // warps that read the same keys share a block
    if (live_) tasks_ = live_->tasks();
    block_ = builder_.axis(kernel.grid, "block", ceil_div(length_of(tasks_), kAttentionWarps));
    warp_ = builder_.axis(kernel.threads, "warp", kAttentionWarps);
    row_tile_ = builder_.axis(kernel.registers, "row_tile", tiling.row_tiles);
    key_tile_ = builder_.axis(kernel.registers, "key_eights", tiling.keys / fragment.columns());
    feature_tile_ =
        builder_.axis(kernel.registers, "feature_run", padded(form.features, context.target) / fragment.columns());
    f_ = builder_.fragment_axes();
    depth_run_ = builder_.axis(kernel.registers, "k", builder_.vector_of(form.scores.type));
    key_run_ = builder_.axis(kernel.registers, "key_run", tiling.keys / f_.quad.extent);
  }

  Plan build() {
    const Index task = position_in({block_, warp_});
    builder_.when(less(task, length_of(tasks_)),
                  [&] { live_ ? walk_list(point_at(tasks_, task)) : walk_range(point_at(tasks_, task)); });
    Parameters p;
    p.add("queries", rows_.box_text(), ", each warp with ({0}) queries").add("keys", tiling_.keys, " x {0} keys");
    Plan plan = tail_.completed(builder_.finish("attention", region_, kWarpAttention, p), context_);
    return live_ ? live_->ahead_of(std::move(plan)) : plan;
  }

 private:
  void walk_range(const Bindings& task) {
    const Index chunk = builder_.name("chunk", task.at(tail_.chunk.name));
    const Index query_tile = builder_.name("query_tile", max(rows_.tiles() - 1 - task.at("from_last"), 0));
    queries_.place({tail_.chunk}, chunk, 1);
    queries_.place(form_.scores.batch, builder_.name("batch", task.at("batch")), 1);
    VisibleTiles visible(form_.visible.places, key_, tiling_.keys, rows_, query_tile, queries_.values);
    visible.keep_chunk(chunk, tiling_.chunks, builder_);
    const Index first = builder_.name("first_key_tile", max(visible.begin, 0));
    run(query_tile, visible, max(visible.end - visible.begin, 1), [&](const Index& step) { return first + step; });
  }

  void walk_list(const Bindings& task) {
    const LiveTiles::Share share = live_->share_of(task, builder_);
    queries_.values = share.batch;
    queries_.place({tail_.chunk}, share.chunk, 1);
    const VisibleTiles visible(form_.visible.places, key_, tiling_.keys, rows_, share.query_tile, queries_.values);
    run(share.query_tile, visible, share.count, [&](const Index& step) { return live_->tile(share, step, builder_); });
  }

  void run(const Index& query_tile, const VisibleTiles& visible, const Index& steps,
           const std::function<Index(const Index&)>& tile_at) {
    rows_.place(queries_, query_tile, position_in({row_tile_, f_.half, f_.octet}));
    weighted_ = builder_.state("weighted", Reducer::Sum, DType::F32,
                               {row_tile_.name, feature_tile_.name, f_.half.name, f_.pair.name});
    OnlineSoftmax softmax(region_, form_, builder_, {row_tile_.name, f_.half.name}, f_.quad);
    builder_.loop("step", steps, [&](const Index& step) {
      const Index tile = builder_.name("key_tile", min(tile_at(step), ceil_div(key_.longest(), tiling_.keys) - 1));
      add_tile(tile * tiling_.keys, visible, softmax);
    });

    Emitter emitter(tail_.region, builder_, queries_);
    emitter.placement.place({form_.features}, position_in({f_.quad, f_.pair, feature_tile_}));
    const auto [top, total] = softmax.finish();
    emitter.known = {{tail_.weighted, builder_.read(weighted_)}, {tail_.top, top}, {tail_.total, total}};
    emitter.store_all();
  }

  Emitter at_key(const Index& key) {
    Emitter emitter(region_, builder_, queries_);
    emitter.placement.place({key_}, key);
    return emitter;
  }

  /// One that is read through a page table needs no repacking either.
  std::string operand_of(Emitter& emitter, TermId id, const Index& inside) {
    const TermId narrow = before_widening(region_.terms, id);
    const Term& load = region_.terms[narrow];
    if (inside.is(1) && load.kind == Term::Kind::Load && load.dtype == form_.scores.type) return emitter(narrow);
    return mma_operand(emitter, region_.terms, builder_, id, form_.scores.type, inside);
  }

  void add_tile(const Index& first_key, const VisibleTiles& visible, OnlineSoftmax& softmax) {
    const Gemm& scores = form_.scores;
    const std::string products = builder_.state("scores", Reducer::Sum, DType::F32,
                                                {row_tile_.name, key_tile_.name, f_.half.name, f_.pair.name});
    // Column c of an MMA's result is in thread c / 2 of the quad, which so gets a run of keys.
    const Index own_key =
        first_key + f_.octet.index() / 2 * key_run_.extent + key_tile_.index() * 2 + f_.octet.index() % 2;
    const int64_t steps = ceil_div(scores.depth[0].extent, f_.quad.extent * depth_run_.extent);
    const auto multiply = [&](const Index& step) {
      Emitter emitter = at_key(own_key);
      const Index k = step * (f_.quad.extent * depth_run_.extent) + position_in({f_.quad, depth_run_});
      emitter.placement.place(scores.depth, k);
      const auto operand = [&](TermId id) { return operand_of(emitter, id, less(k, scores.depth[0].extent)); };
      builder_.add(
          WarpMma{products, operand(scores.left), operand(scores.rights[0]), depth_run_.name, scores.is_strict()});
    };
    builder_.loop("depth_step", steps, multiply, static_cast<int>(std::min<int64_t>(steps, 4)));

    const Index key = first_key + position_in({f_.quad, key_tile_, f_.pair});
    Emitter emitter = at_key(key);
    const Index seen =
        both(both(less(key, key_.length()), visible.has_tiles), emitter(both(visible.linear, visible.other)));
    const auto [weights, correction] =
        softmax.add(emitter, products, {key_tile_.name, f_.pair.name}, seen, /*full=*/false);
    builder_.add(Assign{weighted_, builder_.apply(Op::Mul, {builder_.read(weighted_), correction})});

    const Index value_key = first_key + position_in({f_.quad, key_run_});
    Emitter values = at_key(value_key);
    values.placement.place({form_.features}, position_in({f_.octet, feature_tile_}));
    const Pick in_runs{{},
                       builder_.apply(Op::Cast, {weights}, scores.type),
                       {key_tile_.name, f_.pair.name},
                       {key_run_.index() / 2, key_run_.index() % 2}};
    builder_.add(WarpMma{weighted_, builder_.define("weights", in_runs),
                         operand_of(values, form_.values, less(value_key, key_.length())), key_run_.name,
                         scores.type == DType::F32 && !region_.terms[form_.result].tf32});
  }

  const Region& region_;
  const AttentionForm& form_;
  WarpAttentionTiling tiling_;
  const Context& context_;
  Axis key_;
  Side rows_;
  std::optional<LiveTiles> live_;
  AttentionTail tail_;
  Builder builder_;
  Axes tasks_;  // one for each warp
  FragmentAxes f_;
  Axis block_, warp_, row_tile_, key_tile_, feature_tile_, depth_run_, key_run_;
  Placement queries_;
  std::string weighted_;
};

}  // namespace

void offer_warp_attention(const Region& given, const Context& context, Plans& plans) {
  if (!context.target.features().mma) return;
  const Region region = as_attention_takes(given);
  std::optional<AttentionForm> form = find_attention(region, context.approximate);
  if (!form) return;
  Gemm& scores = form->scores;
  const int64_t queries = volume(scores.left_only);
  if (context.target.features().wgmma && is_half(scores.type) && queries > kMostQueriesBesideWgmma) return;
  scores.left_only = by_stride(scores.left_only, accesses_of(region));
  const int64_t rows = context.target.tensor_units().fragment.rows();
  const bool uneven = lists_tiles(region, *form);
  const int64_t warp_bytes = 4 * context.target.subgroup_size();  // in one register
  for (const int64_t row_tiles : {1, 2}) {
    for (const int64_t keys : {16, 32, 64}) {
      // A thread holds its share of the weighted sums, the scores and the values.
      const int64_t registers = row_tiles * (form->features.extent + keys) / 2 +
                                form->features.extent * keys * size_of(scores.type) / warp_bytes;
      const bool half_empty = rows * (row_tiles - 1) >= queries || (keys > 16 && keys >= 2 * region.columns[0].extent);
      if (registers > kMostWarpRegisters || half_empty) continue;
      const int64_t warps = volume(scores.batch) * ceil_div(queries, rows * row_tiles);
      for (const int64_t chunks : chunk_counts(warps, ceil_div(region.columns[0].extent, keys),
                                               kWantedWarps * context.target.multiprocessors, uneven))
        offer(WarpAttention(region, *form, {row_tiles, keys, chunks}, context).build(), context, plans);
    }
  }
}

}  // namespace warpsmith::strategy

// Attention whose head is too wide for one warpgroup's registers, as multi-head latent attention (MLA) is. Two
// warpgroups each hold half of the weighted sums. The first computes the scores and hands their weights to the second
// through shared memory. Where the values are the keys' first elements, one tile serves as both.
#include "compiler/strategy/accesses.h"
#include "compiler/strategy/attention/key_operand.h"
#include "compiler/strategy/attention/key_walk.h"

namespace warpsmith::strategy {
namespace {

using namespace schedule;

constexpr Strategy kWideAttention = {"wide_attention", "one pass of online softmax, with the head cut in two"};
constexpr int kMostWideStages = 4;
constexpr int kHalves = 2;

struct WideOperands {
  TmaOperand queries;
  KeyOperand keys;
  KeyOperand values;
};

class WideAttention {
 public:
  WideAttention(const Region& region, const AttentionForm& form, const WideOperands& operands, int64_t keys,
                int64_t chunks, const Context& context)
      : region_(region),
        form_(form),
        operands_(operands),
        key_(region.columns[0]),
        keys_(keys),
        depth_(padded(form.scores.depth[0], context.target)),
        panel_(context.target.tensor_units().tma.widest_swizzle / size_of(form.scores.type)),
        half_(round_up(ceil_div(form.features.extent, kHalves), panel_)),
        shares_tile_(operands.values.is_start_of(operands.keys, form.features, form.scores.depth[0]) &&
                     kHalves * half_ <= depth_),
        key_bytes_(size_of(form.scores.type) * (depth_ + (shares_tile_ ? 0 : kHalves * half_))),
        walk_(region, form, Side::cover(form.scores.left_only, context.target.tensor_units().wgmma_rows()), keys,
              chunks, key_bytes_, context),
        b_(walk_.tail.region.tensors, context),
        f_(b_, kHalves, 1) {}

  std::optional<Plan> build() {
    const DType type = form_.scores.type;
    const int64_t rows = walk_.rows.size();
    const TmaTile::Shape query_shape{walk_.rows, form_.scores.depth[0], depth_};
    const TmaTile::Shape key_shape{Side::cover({key_}, keys_), form_.scores.depth[0], depth_};
    const TmaTile::Shape value_shape{Side::cover({form_.features}, kHalves * half_), key_, keys_};
    const int64_t other_bytes = rows * (size_of(type) * (depth_ + keys_) + kNotes * size_of(DType::F32));
    const int stages = f_.stages_that_fit(key_bytes_ * keys_, other_bytes, kMostWideStages);
    if (stages < 2 || !TmaTile::is_possible({operands_.queries}, query_shape, b_.units) ||
        !KeyTile::is_possible(operands_.keys, key_shape, key_, b_.units) ||
        !(shares_tile_ || KeyTile::is_possible(operands_.values, value_shape, key_, b_.units)))
      return std::nullopt;
    queries_.emplace(b_, "queries", std::vector{operands_.queries}, query_shape, 1);
    tiles_.emplace_back(region_, b_, "keys", operands_.keys, key_shape, stages);
    if (!shares_tile_) tiles_.emplace_back(region_, b_, "values", operands_.values, value_shape, stages);
    weights_ = b_.shared("weights", type, rows * keys_, static_cast<int>(keys_) * size_of(type)).name;
    notes_ = b_.shared("notes", DType::F32, rows * kNotes).name;
    query_pipe_ = f_.add_pipeline("query_ring", 1, /*one_consumer=*/true);
    key_pipe_ = f_.add_pipeline("key_ring", stages);
    key_eights_ = f_.add_eights("key_eights", keys_);
    feature_eights_ = f_.add_eights("feature_eights", half_);
    walk_.place_block(b_);

    const auto [few, many] = role_registers(kHalves, /*frugal_producer=*/false, b_.target);
    const auto one_thread = [&] { b_.when(less(position_in({f_.warp, f_.octet, f_.quad}), 1), [&] { produce(); }); };
    b_.add(Role{equal(f_.group.index(), kHalves), b_.block(one_thread), few});
    b_.add(Role{equal(f_.group.index(), 0), b_.block([&] { lead(); }), many});
    b_.add(Role{equal(f_.group.index(), 1), b_.block([&] { follow(); }), many});
    Parameters p;
    p.add("queries", walk_.rows.box_text(), ", in tiles of ({0}) queries").add("keys", keys_, " x {0} keys");
    p.add("stages", stages, " in {0} stages");
    if (shares_tile_) p.flag("keys_as_values", ", which are the values too");
    return walk_.completed(b_.finish("attention", region_, kWideAttention, p));
  }

 private:
  /// What the first warpgroup tells the second of each row.
  enum Note : uint8_t { kCorrection, kTop, kTotal, kNotes };
  /// Named barriers: the weights and notes may be written, and they have been.
  enum Turn : uint8_t { kFree, kReady };

  void await(Turn turn) { b_.add(f_.ping_pong(turn, /*waits=*/true)); }
  void signal(Turn turn) { b_.add(f_.ping_pong(turn, /*waits=*/false)); }
  Element place_of(Note note) const { return {notes_, f_.row(0) + note * walk_.rows.size()}; }
  void tell(Note note, const std::string& value) { b_.add(Store{place_of(note), value, {}, less(f_.quad.index(), 1)}); }
  std::string told(Note note) { return b_.define("note", Load{{}, place_of(note)}); }

  void produce() {
    Bindings others = walk_.tile.others.values;
    others[form_.scores.depth[0].name] = 0;
    b_.add(Acquire{{query_pipe_, 0}, queries_->stage_bytes()});
    queries_->load({query_pipe_, 0}, walk_.tile.row_tile, others);
    b_.loop("step", walk_.count, [&](const Index& slot) {
      load_key_tiles(b_, tiles_, {key_pipe_, slot}, walk_.tile_in(slot, b_), walk_.tile.others);
    });
  }

  void lead() {
    const std::string scores = b_.state("scores", Reducer::Sum, DType::F32, f_.axes(key_eights_));
    const std::string weighted = b_.state("weighted", Reducer::Sum, DType::F32, f_.axes(feature_eights_));
    OnlineSoftmax softmax(region_, form_, b_, f_.row_axes(), f_.quad);
    b_.add(Consume{{query_pipe_, 0}});
    const auto step = [&](const Index& slot, bool masked) {
      b_.add(Consume{{key_pipe_, slot}});
      b_.add(Wgmma{scores, queries_->matrix(0), tiles_[0].stages().matrix(slot), depth_, /*fresh=*/true});
      if (masked) walk_.load_masks(f_, key_eights_, slot);
      await(kFree);
      b_.add(AwaitWgmma{0, {scores}});
      const std::string correction = walk_.weigh(softmax, f_, key_eights_, scores, slot, masked);
      const std::string weights = b_.apply(Op::Cast, {b_.read(scores)}, form_.scores.type);
      tell(kCorrection, correction);
      b_.add(Store{{weights_, f_.row(0) * keys_ + f_.column(key_eights_)}, weights, {f_.pair.name, 2}});
      b_.add(Barrier{/*warp=*/true, /*for_copies=*/true});
      signal(kReady);
      add_values(weighted, correction, f_.packed(weights, "weights"), slot, 0);
    };
    step(0, true);
    walk_.for_later_slots(b_, step);
    const OnlineSoftmax::Totals totals = softmax.finish();
    await(kFree);
    tell(kTop, totals.top);
    tell(kTotal, totals.total);
    signal(kReady);
    store(weighted, totals, 0);
  }

  void follow() {
    const std::string weighted = b_.state("weighted", Reducer::Sum, DType::F32, f_.axes(feature_eights_));
    signal(kFree);
    b_.loop("step", walk_.count, [&](const Index& slot) {
      b_.add(Consume{{key_pipe_, slot}});
      await(kReady);
      add_values(weighted, told(kCorrection), {.start = {weights_, 0}}, slot, half_);
      signal(kFree);
    });
    await(kReady);
    store(weighted, {told(kTop), told(kTotal)}, half_);
  }

  void add_values(const std::string& weighted, const std::string& correction, const Matrix& weights, const Index& slot,
                  int64_t first_feature) {
    Matrix values =
        shares_tile_ ? tiles_[0].stages().transposed_matrix(slot) : tiles_[1].stages().matrix(slot, first_feature);
    if (shares_tile_) values.start.offset = values.start.offset + first_feature * keys_;
    b_.add(Assign{weighted, b_.apply(Op::Mul, {b_.read(weighted), correction})});
    b_.add(Wgmma{weighted, weights, values, keys_});
    b_.add(AwaitWgmma{0, {weighted}});
    b_.add(Release{{key_pipe_, slot}});
  }

  /// Straight from the registers, as the stages leave no shared memory.
  void store(const std::string& weighted, const OnlineSoftmax::Totals& totals, int64_t first_feature) {
    const AttentionTail& tail = walk_.tail;
    Emitter emitter(tail.region, b_, walk_.tile.others);
    walk_.rows.place(emitter.placement, walk_.tile.row_tile, f_.row(0));
    emitter.placement.place({form_.features}, f_.column(feature_eights_) + first_feature);
    emitter.known = {{tail.weighted, b_.read(weighted)}, {tail.top, totals.top}, {tail.total, totals.total}};
    emitter.store_all();
  }

  const Region& region_;
  const AttentionForm& form_;
  const WideOperands& operands_;
  Axis key_;
  int64_t keys_;
  int64_t depth_;
  int64_t panel_;
  int64_t half_;  // of the features
  bool shares_tile_;
  int64_t key_bytes_;
  KeyWalk walk_;
  Builder b_;
  Fragments f_;
  std::optional<TmaTile> queries_;
  std::vector<KeyTile> tiles_;
  std::string weights_, notes_, query_pipe_, key_pipe_;
  Axis key_eights_, feature_eights_;
};

}  // namespace

void offer_wide_attention(const Region& given, const Context& context, Plans& plans) {
  if (!context.target.features().wgmma) return;
  const Region region = as_attention_takes(given);
  std::optional<AttentionForm> form = find_attention(region, context.approximate);
  if (!form || form->features.extent <= most_features(form->scores.type)) return;
  Gemm& scores = form->scores;
  scores.left_only = by_stride(scores.left_only, accesses_of(region));
  const Axis& key = region.columns[0];
  const Axis& depth = scores.depth[0];
  TmaOperands operands(region, context);
  const auto queries = operands.either(scores.left, {scores.left_only, depth, {depth}, scores.type});
  const auto keys =
      find_key_operand(region, operands, scores.rights[0], {{key}, depth, {depth}, scores.type, /*may_transpose=*/true},
                       depth, context.target);
  const auto values = find_key_operand(region, operands, form->values,
                                       {{form->features}, key, {key}, scores.type, /*may_transpose=*/true},
                                       form->features, context.target);
  if (!queries || !keys || !values) return;
  const WideOperands all{*queries, *keys, *values};
  const int64_t blocks =
      volume(scores.batch) * ceil_div(volume(scores.left_only), context.target.tensor_units().wgmma_rows());
  const bool uneven = lists_tiles(region, *form);
  for (const int64_t tile : {64, 32}) {
    for (const int64_t chunks :
         chunk_counts(blocks, ceil_div(key.extent, tile), context.target.multiprocessors, uneven)) {
      if (std::optional<Plan> plan = WideAttention(operands.with_scratch, *form, all, tile, chunks, context).build())
        offer(operands.ahead_of(std::move(*plan)), context, plans);
    }
  }
}

}  // namespace warpsmith::strategy

// One pass over the keys with an online softmax. While the tensor cores multiply this tile's queries and keys, and the
// last tile's weights and values, the threads work on a softmax; and warpgroups ping-pong at the tensor cores.
#include <algorithm>
#include <utility>

#include "compiler/strategy/accesses.h"
#include "compiler/strategy/attention/key_operand.h"
#include "compiler/strategy/attention/key_walk.h"
#include "compiler/strategy/gemm/epilogue.h"
#include "ir/support/reversed.h"

namespace warpsmith::strategy {
namespace {

using namespace schedule;

constexpr Strategy kWgmmaAttention = {"wgmma_attention", "one pass of online softmax on wgmma"};
constexpr int kMostAttentionStages = 4;
constexpr int64_t kScalarRegisters = 30;  // that a consumer takes beside its tiles
constexpr int64_t kFewestKeys = 32;
// TMA is slow on small boxes, so pages that this many queries read may be worth a copy.
constexpr int64_t kFewestQueriesToPack = 1024;

struct AttentionTiling {
  int consumers;
  int64_t keys;
  bool ping_pong;
  int64_t chunks;  // of the keys
  /// A block takes this many heads in turn, so that the next one's loads start before this one ends. They are
  /// neighbours along the last axis of the form's batch, which has one point for all of them.
  int64_t heads = 1;
  bool shares_keys = false;  // all the heads along that axis do
};

/// Each has one part, or in strict float32 a high and a low one.
struct AttentionOperands {
  std::vector<TmaOperand> queries;
  std::vector<KeyOperand> keys;
  std::vector<KeyOperand> values;

  bool is_split() const { return keys.size() > 1; }
};

class WgmmaAttention {
 public:
  WgmmaAttention(const Region& region, const AttentionForm& form, const AttentionOperands& operands,
                 AttentionTiling tiling, const Context& context)
      : region_(region),
        form_(form),
        operands_(operands),
        tiling_(tiling),
        key_(region.columns[0]),
        rows_(Side::cover(form.scores.left_only, context.target.tensor_units().wgmma_rows() * tiling.consumers)),
        features_(Side::cover({form.features}, padded(form.features, context.target))),
        depth_(padded(form.scores.depth[0], context.target)),
        walk_(region, form, rows_, tiling.keys, tiling.chunks, key_bytes(), context),
        builder_(walk_.tail.region.tensors, context),
        f_(builder_, tiling.consumers, 1) {}

  std::optional<Plan> build() {
    const TmaTile::Shape query_shape{rows_, form_.scores.depth[0], depth_};
    const TmaTile::Shape key_shape{Side::cover({key_}, tiling_.keys), form_.scores.depth[0], depth_};
    const TmaTile::Shape value_shape{features_, key_, tiling_.keys};
    const int64_t other_bytes =
        element_bytes() * rows_.size() * depth_ + Epilogue::shared_bytes(walk_.tail.region, features_, f_);
    const int stages = f_.stages_that_fit(element_bytes() * tiling_.keys * (depth_ + features_.size()), other_bytes,
                                          kMostAttentionStages);
    if (stages < 2 || !TmaTile::is_possible(operands_.queries, query_shape, builder_.units) ||
        !KeyTile::is_possible(operands_.keys[0], key_shape, key_, builder_.units) ||
        !KeyTile::is_possible(operands_.values[0], value_shape, key_, builder_.units))
      return std::nullopt;
    for (size_t part = 0; part < operands_.keys.size(); ++part) {
      queries_.emplace_back(builder_, "queries", std::vector{operands_.queries[part]}, query_shape, 1);
      keys_.emplace_back(region_, builder_, "keys", operands_.keys[part], key_shape, stages);
      values_.emplace_back(region_, builder_, "values", operands_.values[part], value_shape, stages);
    }
    query_pipe_ = f_.add_pipeline("query_ring", 1);
    key_pipe_ = f_.add_pipeline("key_ring", stages);
    value_pipe_ = f_.add_pipeline("value_ring", stages);
    key_eights_ = f_.add_eights("key_eights", tiling_.keys);
    feature_eights_ = f_.add_eights("feature_eights", features_.size());
    Epilogue epilogue(walk_.tail.region, f_, rows_, features_);
    walk_.place_block(builder_);
    walk_.tile.first_row = f_.first_row();
    const auto consume_all = [&] {
      for_each_head([&](const Index& turn) { consume(epilogue, turn); });
      epilogue.finish();
    };
    // Masks take the consumers' registers, and pages the producer's.
    const bool frugal_producer = !form_.masks().empty() && operands_.keys[0].page + operands_.values[0].page == 0;
    f_.add_roles([&] { for_each_head([&](const Index& turn) { produce(turn); }); }, consume_all, frugal_producer);
    Parameters p;
    p.add("queries", rows_.box_text(), ", in tiles of ({0}) queries").add("keys", tiling_.keys, " x {0} keys");
    p.add("stages", stages, " in {0} stages").add("warpgroups", tiling_.consumers, ", on {0} warpgroup{s}");
    if (tiling_.ping_pong) p.flag("ping_pong", " in ping-pong");
    if (tiling_.heads > 1) p.add("heads", tiling_.heads, ", for {0} heads in turn");
    return walk_.completed(builder_.finish("attention", region_, kWgmmaAttention, p));
  }

 private:
  int64_t element_bytes() const { return size_of(form_.scores.type) * std::ssize(operands_.keys); }

  /// That a block keeps in L2, for each key. Lists may be very uneven, and then a section of few blocks ends in a long
  /// tail, which costs more than the misses of heads in turn.
  int64_t key_bytes() const {
    const int64_t bytes = element_bytes() * (depth_ + features_.size());
    if (tiling_.shares_keys) return ceil_div(bytes, form_.scores.batch.back().extent);
    return lists_tiles(region_, form_) ? bytes : bytes * tiling_.heads;
  }

  void for_each_head(const std::function<void(const Index& turn)>& body) {
    if (tiling_.heads == 1) return body(0);
    Index& head = walk_.tile.others.values.at(form_.scores.batch.back().name);
    const Index group = head;
    builder_.loop("head", tiling_.heads, [&](const Index& turn) {
      head = group * tiling_.heads + turn;
      first_use_ = builder_.name("first_use", turn * walk_.count);
      body(turn);
    });
    head = group;
  }

  Slot key_slot(const Index& slot) const { return {key_pipe_, first_use_ + slot}; }
  Slot value_slot(const Index& slot) const { return {value_pipe_, first_use_ + slot}; }

  void produce(const Index& turn) {
    const auto load = [&](std::vector<KeyTile>& parts, const Slot& use, const Index& slot) {
      load_key_tiles(builder_, parts, use, walk_.tile_in(slot, builder_), walk_.tile.others);
    };
    // The last head's queries are in use for longer than a stage of keys is.
    if (tiling_.heads > 1) load(keys_, key_slot(0), 0);
    Bindings others = walk_.tile.others.values;
    others[form_.scores.depth[0].name] = 0;
    builder_.add(Acquire{{query_pipe_, turn}, queries_[0].stage_bytes() * std::ssize(queries_)});
    for (TmaTile& part : queries_) part.load({query_pipe_, turn}, walk_.tile.row_tile, others);
    if (tiling_.heads == 1) load(keys_, key_slot(0), 0);
    builder_.loop("step", walk_.count, [&](const Index& slot) {
      builder_.when(less(slot + 1, walk_.count), [&] { load(keys_, key_slot(slot + 1), slot + 1); });
      load(values_, value_slot(slot), slot);
    });
  }

  void consume(Epilogue& epilogue, const Index& turn) {
    scores_ = builder_.state("scores", Reducer::Sum, DType::F32, f_.axes(key_eights_));
    weighted_ = builder_.state("weighted", Reducer::Sum, DType::F32, f_.axes(feature_eights_));
    // Tensor cores cut their sums towards zero, so in strict float32 each tile's joins the total outside them.
    of_tile_ = operands_.is_split() ? builder_.state("of_tile", Reducer::Sum, DType::F32, f_.axes(feature_eights_))
                                    : weighted_;
    softmax_.emplace(region_, form_, builder_, f_.row_axes(), f_.quad);
    builder_.when(both(less(turn, 1), less(tiling_.consumers - 2, f_.group.index())), [&] { pass_tensor_cores(); });
    walk_.load_masks(f_, key_eights_, 0);  // later steps have no registers for that
    builder_.add(Consume{{query_pipe_, turn}});
    multiply_keys(0);
    builder_.add(AwaitWgmma{0, {scores_}});
    builder_.add(Release{key_slot(0)});
    softmax(0, true);
    walk_.for_later_slots(builder_, [&](const Index& slot, bool masked) { step(slot, masked); });

    const Index is_last = less_equal(tiling_.heads - 1, turn);
    if (!is_last.is(1)) builder_.add(Release{{query_pipe_, turn}});
    multiply_values(weights(), walk_.count - 1);
    await_values();
    if (!is_last.is(1)) builder_.add(Release{value_slot(walk_.count - 1)});
    builder_.when(both(is_last, less(f_.group.index(), 1)), [&] { await_tensor_cores(); });  // the last one passed
    const auto [top, total] = softmax_->finish();
    epilogue.store(walk_.tile, feature_eights_, {{walk_.tail.weighted, builder_.read(weighted_)}},
                   {{walk_.tail.top, top}, {walk_.tail.total, total}});
  }

  void await_tensor_cores() {
    if (tiling_.ping_pong) builder_.add(f_.ping_pong(f_.consumer(), /*waits=*/true));
  }

  void pass_tensor_cores() {
    if (tiling_.ping_pong) builder_.add(f_.ping_pong((f_.group.index() + 1) % tiling_.consumers, /*waits=*/false));
  }

  void multiply_keys(const Index& slot) {
    builder_.add(Consume{key_slot(slot)});
    if (!slot.is(0)) await_tensor_cores();
    const auto left = [&](size_t part, size_t /*other*/) { return queries_[part].matrix(0, walk_.tile.first_row); };
    multiply(scores_, depth_, /*fresh=*/true, left, keys_, slot);
  }

  /// Of split operands, the small products come first, and low x low is left out.
  void multiply(const std::string& state, int64_t depth, bool fresh, const std::function<Matrix(size_t, size_t)>& left,
                const std::vector<KeyTile>& right, const Index& slot) {
    for (const auto& [a, b] : {std::pair{1, 0}, {0, 1}, {0, 0}}) {
      if (a + b == 0 || operands_.is_split())
        builder_.add(Wgmma{state, left(a, b), right[b].stages().matrix(first_use_ + slot), depth,
                           std::exchange(fresh, false), a + b != 0});
    }
  }

  /// In strict float32: a high part, a low one, and the high one at the scale that undoes that of the values' low part.
  std::vector<Matrix> weights() {
    Builder& b = builder_;
    Names parts = {b.apply(Op::Cast, {b.read(scores_)}, form_.scores.type)};
    if (form_.scores.type == DType::F32) {
      // Rounding to TF32 by the bits is safe, as a weight is at most 1, once a NaN has no bits to carry.
      const auto bits = [&](int64_t number) { return b.define("bits", Constant{{}, DType::I32, {0, number}}); };
      const std::string word = b.apply(Op::Minimum, {b.apply(Op::Bitcast, {parts[0]}, DType::I32), bits(0x7fff0000)});
      const std::string high =
          b.apply(Op::Bitcast, {b.apply(Op::And, {b.apply(Op::Add, {word, bits(kTf32Half)}), bits(kTf32Bits)})});
      parts = operands_.is_split() ? Names{high, b.apply(Op::Sub, {parts[0], high}),
                                           b.apply(Op::Mul, {high, b.number(1 / kLowPartScale)})}
                                   : Names{high};
    }
    std::vector<Matrix> packed;
    for (const std::string& part : parts) packed.push_back(f_.packed(part, "weights"));
    return packed;
  }

  void multiply_values(const std::vector<Matrix>& packed, const Index& slot) {
    builder_.add(Consume{value_slot(slot)});
    const auto left = [&](size_t part, size_t other) { return packed[part + 2 * other]; };
    multiply(of_tile_, tiling_.keys, /*fresh=*/operands_.is_split(), left, values_, slot);
  }

  void await_values() {
    builder_.add(AwaitWgmma{0, {of_tile_}});
    if (of_tile_ != weighted_) builder_.add(Accumulate{weighted_, {builder_.read(of_tile_)}});
  }

  void step(const Index& slot, bool masked) {
    const std::vector<Matrix> packed = weights();
    if (masked) walk_.tile_in(slot, builder_);  // which starts its load
    multiply_keys(slot);
    multiply_values(packed, slot - 1);
    pass_tensor_cores();
    builder_.add(AwaitWgmma{1, {scores_}});
    builder_.add(Release{key_slot(slot)});
    const std::string correction = softmax(slot, masked);
    await_values();
    builder_.add(Release{value_slot(slot - 1)});
    builder_.add(Assign{weighted_, builder_.apply(Op::Mul, {builder_.read(weighted_), correction})});
  }

  std::string softmax(const Index& slot, bool masked) {
    return walk_.weigh(*softmax_, f_, key_eights_, scores_, slot, masked);
  }

  const Region& region_;
  const AttentionForm& form_;
  const AttentionOperands& operands_;
  AttentionTiling tiling_;
  Axis key_;
  Side rows_;
  Side features_;
  int64_t depth_;
  KeyWalk walk_;
  Builder builder_;
  Fragments f_;
  std::vector<TmaTile> queries_;
  std::vector<KeyTile> keys_, values_;
  std::string query_pipe_, key_pipe_, value_pipe_;
  Axis key_eights_, feature_eights_;
  Index first_use_;  // of the pipelines, by the present head
  std::optional<OnlineSoftmax> softmax_;
  std::string scores_, weighted_, of_tile_;
};

/// The form with which a block takes the tiling's heads in turn, if an axis has heads that see the same tiles. Those of
/// a group, which share their keys, are preferred.
std::optional<AttentionForm> with_heads_in_turn(const Region& region, AttentionForm form, AttentionTiling& tiling,
                                                int64_t rows) {
  Gemm& scores = form.scores;
  const Side queries = Side::cover(scores.left_only, rows);
  Axes candidates = scores.batch;
  for (size_t d = 0; d < queries.axes.size(); ++d) {
    if (queries.box[d] == 1) candidates.push_back(queries.axes[d]);
  }
  for (const Axis& axis : reversed(candidates)) {
    if (axis.sized || axis.extent % tiling.heads != 0 || masks_use(region, form, axis)) continue;
    tiling.shares_keys = std::erase(scores.left_only, axis) > 0;
    std::erase(scores.batch, axis);
    scores.batch.push_back({axis.name, axis.extent / tiling.heads});
    return form;
  }
  return std::nullopt;
}

/// Nothing if TMA can't read one. Unless `in_pages`, keys and values that are looked up are packed first.
std::optional<AttentionOperands> operands_of(const Region& region, const AttentionForm& form, TmaOperands& operands,
                                             bool in_pages, const Target& target) {
  const Gemm& scores = form.scores;
  const Axis& key = region.columns[0];
  const bool tf32 = scores.tf32 && region.terms[form.result].tf32;
  const auto ready = [&](TermId term, Reading reading) {
    // Only the values' subnormal bits can show in the result.
    if (!reading.evens_first) reading.low_scale = 1;
    if (scores.type == DType::F32) return operands.packed(term, reading, tf32);
    const std::optional<TmaOperand> operand = operands.either(term, reading);
    return operand ? std::vector{*operand} : std::vector<TmaOperand>();
  };
  const auto streamed = [&](TermId term, const Reading& reading, const Axis& dense) {
    std::vector<KeyOperand> parts;
    if (scores.type == DType::F32 || !in_pages) {
      for (const TmaOperand& part : ready(term, reading)) parts.push_back({part});
    } else if (const auto operand = find_key_operand(region, operands, term, reading, dense, target)) {
      parts.push_back(*operand);
    }
    return parts;
  };
  const AttentionOperands all{
      ready(scores.left, {scores.left_only, scores.depth[0], scores.depth, scores.type}),
      streamed(scores.rights[0], {{key}, scores.depth[0], scores.depth, scores.type, /*may_transpose=*/true},
               scores.depth[0]),
      streamed(form.values,
               {{form.features},
                key,
                {key},
                scores.type,
                /*may_transpose=*/true,
                /*evens_first=*/scores.type == DType::F32},
               form.features)};
  return all.queries.empty() || all.keys.empty() || all.values.empty() ? std::nullopt : std::optional(all);
}

void offer_tilings(const Region& region, const AttentionForm& form, const TmaOperands& operands,
                   const AttentionOperands& all, const Context& context, Plans& plans) {
  const Gemm& scores = form.scores;
  const Axis& key = region.columns[0];
  const auto add = [&](const AttentionForm& with, AttentionTiling tiling) {
    if (std::optional<Plan> plan = WgmmaAttention(operands.with_scratch, with, all, tiling, context).build())
      offer(operands.ahead_of(std::move(*plan)), context, plans);
  };
  const bool uneven = lists_tiles(region, form);
  const int64_t parts = std::ssize(all.keys);
  const int64_t rows = context.target.tensor_units().wgmma_rows();
  for (const int consumers : {2, 3, 1}) {
    if (rows * (consumers - 1) >= volume(scores.left_only)) continue;  // the last would have no queries
    const int budget = role_registers(std::max(consumers, 2), /*frugal_producer=*/false, context.target).consumer;
    for (const int64_t tile : {128, 176, 96, 64, 32}) {
      // A thread holds the scores, the weights and the weighted sum of two rows.
      const int64_t registers =
          (tile + tile * size_of(scores.type) / 4 * (2 * parts - 1) + form.features.extent * parts) / 2 +
          kScalarRegisters;
      // The narrowest tile is for few keys, or for heads and types that leave no room for a wider one.
      const bool suits = tile > kFewestKeys
                             ? tile < 2 * key.extent
                             : key.extent <= 2 * kFewestKeys || form.features.extent >= 256 || !is_half(scores.type);
      if (registers > budget || !suits) continue;
      const int64_t blocks = volume(scores.batch) * ceil_div(volume(scores.left_only), rows * consumers);
      for (const int64_t chunks :
           chunk_counts(blocks, ceil_div(key.extent, tile), context.target.multiprocessors, uneven)) {
        for (const bool ping_pong : {true, false}) {
          if (ping_pong ? consumers == 1 : consumers > 1 && chunks > 1) continue;
          add(form, {consumers, tile, ping_pong, chunks});
        }
      }
      for (const int64_t heads : {2, 4}) {
        if (consumers == 1 || blocks / heads < context.target.multiprocessors) continue;
        AttentionTiling tiling{consumers, tile, /*ping_pong=*/true, 1, heads};
        if (const auto in_turn = with_heads_in_turn(region, form, tiling, rows * consumers)) add(*in_turn, tiling);
      }
    }
  }
}

}  // namespace

void offer_wgmma_attention(const Region& given, const Context& context, Plans& plans) {
  if (!context.target.features().wgmma) return;
  const Region region = as_attention_takes(given);
  std::optional<AttentionForm> form = find_attention(region, context.approximate);
  if (!form || form->features.extent > most_features(form->scores.type)) return;
  form->scores.left_only = by_stride(form->scores.left_only, accesses_of(region));
  for (const bool in_pages : {true, false}) {
    TmaOperands operands(region, context);
    const std::optional<AttentionOperands> all = operands_of(region, *form, operands, in_pages, context.target);
    if (!all) return;
    offer_tilings(region, *form, operands, *all, context, plans);
    if (all->keys[0].page + all->values[0].page == 0 || volume(form->scores.left_only) < kFewestQueriesToPack) return;
  }
}

}  // namespace warpsmith::strategy

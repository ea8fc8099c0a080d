// Back-to-back GEMMs, whose weights never reach memory. A block keeps its rows' inner operands in shared memory and
// streams the rest. One warpgroup works on its weights while the other has the tensor cores.
#include <algorithm>

#include "compiler/strategy/accesses.h"
#include "compiler/strategy/attention/chain_form.h"
#include "compiler/strategy/attention/visible_tiles.h"
#include "compiler/strategy/gemm/epilogue.h"
#include "compiler/strategy/gemm/tma_tile.h"

namespace warpsmith::strategy {
namespace {

using namespace schedule;

constexpr Strategy kGemmChain = {"gemm_chain", "a chain of wgmma GEMMs"};
constexpr int kMostChainStages = 4;
constexpr int64_t kLongestNarrowStream = 1024;
constexpr int64_t kShortestStep = 32;
constexpr int64_t kChainScalarRegisters = 16;  // that a consumer takes beside its tiles
constexpr int kTightMargin = 16;               // registers that are left free where three consumers share them

struct ChainTiling {
  int consumers;
  int64_t step;   // along the streamed axis
  bool overlaps;  // the next inner GEMMs start before the outer ones have ended, which takes more registers
};

struct ChainOperands {
  std::vector<TmaOperand> lefts;
  std::vector<TmaOperand> rights;
  std::vector<TmaOperand> values;
};

class GemmChain {
 public:
  GemmChain(const Region& region, const ChainForm& form, const ChainOperands& operands, ChainTiling tiling,
            const Context& context)
      : region_(region),
        form_(form),
        operands_(operands),
        tiling_(tiling),
        builder_(region.tensors, context),
        f_(builder_, tiling.consumers, 1),
        rows_(Side::cover(form.rows, f_.wgmma_rows * tiling.consumers)),
        features_(Side::cover({form.features}, padded(form.features, context.target))) {}

  std::optional<Plan> build() {
    if (!declare_tiles()) return std::nullopt;
    kept_pipe_ = f_.add_pipeline("kept_ring", 1);
    stream_pipe_ = f_.add_pipeline("stream_ring", stages_);
    step_eights_ = f_.add_eights("step_eights", tiling_.step);
    feature_eights_ = f_.add_eights("feature_eights", features_.size());
    Epilogue epilogue(region_, f_, rows_, features_);
    place_block();
    f_.add_roles([&] { produce(); }, [&] { consume(epilogue); }, /*frugal_producer=*/true);
    Parameters p;
    p.add("rows", rows_.box_text(), ", in tiles of ({0})").add("step", tiling_.step, " x {0}");
    p.add("stages", stages_, " in {0} stages").add("warpgroups", tiling_.consumers, ", on {0} warpgroup{s}");
    if (tiling_.overlaps) p.flag("overlaps", ", with steps that overlap");
    return builder_.finish("chain", region_, kGemmChain, p);
  }

 private:
  /// The inner GEMM whose right operand is these values too, so that one tile serves both.
  std::optional<size_t> twin_of(const TmaOperand& values) const {
    for (size_t n = 0; n < form_.inner.size(); ++n) {
      const TmaOperand& right = operands_.rights[n];
      const Axis& depth = form_.inner[n].depth[0];
      const auto same = [&](const TmaOperand::Dimension& a, const TmaOperand::Dimension& b) {
        return a.size == b.size && a.stride == b.stride &&
               a.coordinate.substitute({{form_.features.name, depth.index()}}) == b.coordinate;
      };
      if (values.tensor == right.tensor && values.offset == right.offset && right.dense_along(depth) &&
          depth.extent == form_.features.extent && std::ranges::equal(values.dimensions, right.dimensions, same))
        return n;
    }
    return std::nullopt;
  }

  bool declare_tiles() {
    std::vector<std::pair<TmaOperand, TmaTile::Shape>> kept;
    std::vector<std::pair<TmaOperand, TmaTile::Shape>> streamed;
    for (size_t n = 0; n < form_.inner.size(); ++n) {
      const Axis& depth = form_.inner[n].depth[0];
      kept.push_back({operands_.lefts[n], {rows_, depth, padded(depth, builder_.target)}});
      streamed.push_back(
          {operands_.rights[n], {Side::cover({form_.streamed}, tiling_.step), depth, padded(depth, builder_.target)}});
    }
    for (const TmaOperand& values : operands_.values) {
      values_tile_.push_back(twin_of(values).value_or(streamed.size()));
      if (values_tile_.back() == streamed.size())
        streamed.push_back({values, {features_, form_.streamed, tiling_.step}});
    }
    for (const auto& [tiles, bytes] : {std::pair{&kept, &kept_bytes_}, {&streamed, &stage_bytes_}}) {
      for (const auto& [operand, shape] : *tiles) {
        if (!TmaTile::is_possible({operand}, shape, builder_.units)) return false;
        *bytes += 2 * shape.side.size() * shape.depth;
      }
    }
    stages_ = f_.stages_that_fit(stage_bytes_, kept_bytes_ + Epilogue::shared_bytes(region_, features_, f_),
                                 kMostChainStages);
    if (stages_ < 2) return false;
    for (const auto& [operand, shape] : kept) kept_.emplace_back(builder_, "kept", std::vector{operand}, shape, 1);
    for (const auto& [operand, shape] : streamed)
      streamed_.emplace_back(builder_, "streamed", std::vector{operand}, shape, stages_);
    return true;
  }

  /// The longest tiles come first.
  void place_block() {
    const int64_t bytes = stage_bytes_ * ceil_div(form_.streamed.extent, tiling_.step) * volume(form_.repeats);
    const Axis order = declare_batches(builder_, form_.batch, bytes, "order", rows_.tiles(), tile_.others);
    const auto visible_from = [&](const Index& row_tile) {
      return VisibleTiles(form_.visible, form_.streamed, tiling_.step, rows_, row_tile, tile_.others.values);
    };
    const bool first_is_longest = visible_from(order.index()).has_lower_bound;
    tile_.row_tile =
        builder_.name("row_tile", first_is_longest ? order.index() : max(rows_.tiles() - 1 - order.index(), 0));
    tile_.first_row = f_.first_row();
    visible_ = visible_from(tile_.row_tile);
    first_ = builder_.name("first_step", max(visible_->begin, 0));
    count_ = builder_.name("steps", max(visible_->end - visible_->begin, 1));
  }

  void produce() {
    Bindings others = tile_.others.values;
    for (const Gemm& inner : form_.inner) others[inner.depth[0].name] = 0;
    builder_.add(Acquire{{kept_pipe_, 0}, kept_bytes_});
    for (TmaTile& tile : kept_) tile.load({kept_pipe_, 0}, tile_.row_tile, others);
    builder_.loop("repeat", length_of(form_.repeats), [&](const Index& repeat) {
      others.merge(point_at(form_.repeats, repeat));
      builder_.loop("step", count_, [&](const Index& step) {
        const Slot slot{stream_pipe_, builder_.name("slot", repeat * count_ + step)};
        builder_.add(Acquire{slot, stage_bytes_});
        for (size_t n = 0; n < streamed_.size(); ++n) {
          Bindings at = others;
          const bool is_right = n < form_.inner.size();
          if (!is_right) at[form_.streamed.name] = (first_ + step) * tiling_.step;
          streamed_[n].load(slot, is_right ? first_ + step : 0, at);
        }
      });
    });
  }

  void consume(Epilogue& epilogue) {
    for (size_t n = 0; n < form_.inner.size(); ++n)
      inner_.push_back(builder_.state("inner", Reducer::Sum, DType::F32, f_.axes(step_eights_)));
    for (size_t n = 0; n < form_.outer.size(); ++n)
      outer_.push_back(builder_.state("outer", Reducer::Sum, DType::F32, f_.axes(feature_eights_)));
    builder_.add(Consume{{kept_pipe_, 0}});
    const VisibleTiles& v = *visible_;
    builder_.loop("repeat", length_of(form_.repeats), [&](const Index& repeat) {
      const auto steps = [&](const Index& from, const Index& to, bool masked) {
        const Index count = max(to - from, 0);
        if (count.is(0)) return;
        builder_.loop("step", count, [&](const Index& n) {
          step(repeat, builder_.name("step_number", max(from - v.begin + n, 0)), masked);
        });
      };
      if (v.has_lower_bound) steps(v.begin, v.clear_begin, true);
      steps(v.clear_begin, v.clear_end, false);
      steps(v.clear_end, v.end, true);
    });
    builder_.add(AwaitWgmma{0, outer_});
    std::vector<Epilogue::Source> sources;
    for (size_t n = 0; n < outer_.size(); ++n) {
      const TermId sum = form_.outer[n].sum;
      sources.push_back({sum, builder_.apply(Op::Cast, {builder_.read(outer_[n])}, region_.terms[sum].dtype)});
    }
    epilogue.store(tile_, feature_eights_, sources);
    epilogue.finish();
  }

  void step(const Index& repeat, const Index& number, bool masked) {
    const Index slot = builder_.name("slot", repeat * count_ + number);
    builder_.add(Consume{{stream_pipe_, slot}});
    for (size_t n = 0; n < inner_.size(); ++n) {
      builder_.add(Wgmma{inner_[n], kept_[n].matrix(0, tile_.first_row), streamed_[n].matrix(slot),
                         padded(form_.inner[n].depth[0], builder_.target), /*fresh=*/true,
                         /*open=*/n + 1 < inner_.size()});
    }
    // What the weights read from memory arrives while the tensor cores work.
    const Index place =
        builder_.name("step_tile", min(first_ + number, ceil_div(form_.streamed.longest(), tiling_.step) - 1)) *
            tiling_.step +
        f_.column(step_eights_);
    const Index exists = masked ? less(place, form_.streamed.length()) : 1;
    Emitter emitter(region_, builder_, tile_.others);
    rows_.place(emitter.placement, tile_.row_tile, tile_.first_row + f_.row(0));
    emitter.placement.place(form_.repeats, repeat, 1);
    emitter.placement.place({form_.streamed}, place, exists);
    if (!masked) emitter.assume(visible_->linear);
    emitter.load_first({form_.outer[0].weight});
    Names settled = inner_;
    settled.insert(settled.end(), outer_.begin(), outer_.end());
    builder_.add(AwaitWgmma{0, settled});
    if (tiling_.overlaps) builder_.when(less(0, slot), [&] { builder_.add(Release{{stream_pipe_, slot - 1}}); });

    const std::vector<Matrix> packed = weights(emitter, exists);
    for (size_t n = 0; n < outer_.size(); ++n) {
      const TmaTile& tile = streamed_[values_tile_[n]];
      const Matrix values = values_tile_[n] < inner_.size() ? tile.transposed_matrix(slot) : tile.matrix(slot);
      builder_.add(Wgmma{outer_[n], packed[n], values, tiling_.step, /*fresh=*/false, /*open=*/n + 1 < outer_.size()});
    }
    if (tiling_.overlaps) return;
    builder_.add(AwaitWgmma{0, outer_});
    builder_.add(Release{{stream_pipe_, slot}});
  }

  std::vector<Matrix> weights(Emitter& emitter, const Index& exists) {
    for (size_t n = 0; n < inner_.size(); ++n) emitter.give(form_.inner[n].sums[0], inner_[n]);
    std::vector<Matrix> packed;
    for (const ChainForm::Outer& outer : form_.outer) {
      std::string weight = builder_.apply(Op::Cast, {emitter(without_rounding(outer.weight))});
      if (!exists.is(1))
        weight = builder_.apply(Op::Where,
                                {builder_.define("exists", Iota{{}, DType::Bool, exists}), weight, builder_.number(0)});
      packed.push_back(f_.packed(builder_.apply(Op::Cast, {weight}, form_.type), "weights"));
    }
    return packed;
  }

  /// Packing rounds it anyway.
  TermId without_rounding(TermId id) const {
    const Term& term = region_.terms[id];
    return term.kind == Term::Kind::Apply && term.op == Op::RoundTo && term.dtype == form_.type ? term.operands[0] : id;
  }

  const Region& region_;
  const ChainForm& form_;
  const ChainOperands& operands_;
  ChainTiling tiling_;
  Builder builder_;
  Fragments f_;
  Side rows_;
  Side features_;
  std::vector<TmaTile> kept_;
  std::vector<TmaTile> streamed_;  // the right operands, and then the values that are none of those
  std::vector<size_t> values_tile_;
  int64_t kept_bytes_ = 0;
  int64_t stage_bytes_ = 0;
  int stages_ = 0;
  std::string kept_pipe_, stream_pipe_;
  Axis step_eights_, feature_eights_;
  ResultTile tile_;
  std::optional<VisibleTiles> visible_;
  Index first_;
  Index count_;
  Names inner_;
  Names outer_;
};

}  // namespace

void offer_gemm_chains(const Region& region, const Context& context, Plans& plans) {
  std::optional<ChainForm> form =
      context.target.features().wgmma ? find_chain(region, context.approximate) : std::nullopt;
  if (!form) return;
  // A long stream through a few blocks is slower than storing the weights.
  const TensorUnits& units = context.target.tensor_units();
  const int64_t blocks = volume(form->batch) * ceil_div(volume(form->rows), units.wgmma_rows());
  if (2 * blocks < context.target.multiprocessors && volume(region.columns) > kLongestNarrowStream) return;
  form->rows = by_stride(form->rows, accesses_of(region));
  TmaOperands operands(region, context);
  ChainOperands all;
  const auto add = [&](std::vector<TmaOperand>& list, TermId term, const Reading& reading) {
    const std::optional<TmaOperand> operand = operands.either(term, reading);
    if (operand) list.push_back(*operand);
    return operand.has_value();
  };
  for (const Gemm& inner : form->inner) {
    if (!add(all.lefts, inner.left, {form->rows, inner.depth[0], inner.depth, form->type}) ||
        !add(all.rights, inner.rights[0],
             {{form->streamed}, inner.depth[0], inner.depth, form->type, /*may_transpose=*/true}))
      return;
  }
  for (const ChainForm::Outer& outer : form->outer) {
    if (!add(all.values, outer.values,
             {{form->features}, form->streamed, {form->streamed}, form->type, /*may_transpose=*/true}))
      return;
  }

  const int64_t inners = std::ssize(form->inner);
  const int64_t outers = std::ssize(form->outer);
  for (const int consumers : {2, 3, 1}) {
    if (units.wgmma_rows() * (consumers - 1) >= volume(form->rows)) continue;  // the last would have no rows
    const int budget = role_registers(std::max(consumers, 2), /*frugal_producer=*/true, context.target).consumer -
                       (consumers == 3 ? kTightMargin : 0);
    for (const int64_t step : {128, 64, 32}) {
      for (const bool overlaps : {true, false}) {
        // A thread holds both kinds of sums for two rows, and with overlap the last weights too.
        const int64_t columns =
            outers * padded(form->features, context.target) + inners * step + (overlaps ? outers * step / 2 : 0);
        const int64_t registers = columns / 2 + kChainScalarRegisters + step / 4;
        const bool half_empty = step > kShortestStep && step >= 2 * form->streamed.extent;
        if (registers > budget || form->features.extent > units.wgmma.most_columns || half_empty) continue;
        if (std::optional<Plan> plan =
                GemmChain(operands.with_scratch, *form, all, {consumers, step, overlaps}, context).build())
          offer(operands.ahead_of(std::move(*plan)), context, plans);
      }
    }
  }
}

}  // namespace warpsmith::strategy

// Back-to-back GEMMs, whose weights never reach memory. A block keeps its rows' inner operands in shared memory and
// streams the rest. One warpgroup works on its weights while the other has the tensor cores. With a crossed GEMM
// this is FlashAttention's backward pass: K and V are kept, the queries are streamed, and dQ is added to memory.
#include "compiler/strategy/attention/gemm_chains.h"

#include <algorithm>

#include "compiler/fuse/crossing.h"
#include "compiler/strategy/accesses.h"
#include "compiler/strategy/attention/staged_vectors.h"
#include "compiler/strategy/attention/visible_tiles.h"
#include "compiler/strategy/gemm/epilogue.h"
#include "compiler/strategy/gemm/tma_tile.h"

namespace warpsmith::strategy {
namespace {

using namespace schedule;

constexpr Strategy kGemmChain = {"gemm_chain", "a chain of wgmma GEMMs"};
constexpr int kMostChainStages = 4;
constexpr int kRegistersBesideWgmma = 26;  // that ptxas never gives to its operands

class GemmChain {
 public:
  GemmChain(const Region& region, const ChainForm& form, const ChainOperands& operands, ChainTiling tiling,
            const Context& context)
      : region_(region),
        form_(form),
        operands_(operands),
        tiling_(tiling),
        builder_(region_.tensors, context),
        f_(builder_, tiling.consumers, 1),
        rows_(Side::cover(form.rows, f_.wgmma_rows * tiling.consumers)),
        features_(Side::cover({form.features}, padded(form.features, context.target))) {
    std::erase_if(region_.stores, [&](const Region::Store& store) { return is_crossed(region, store); });
  }

  std::optional<Plan> build() {
    if (form_.crossed) {
      crossed_.emplace(f_, form_, *operands_.total, tiling_.step, tiling_.crossed);
      idle_ = crossed_->weights();
      vectors_ = StagedVectors(region_, form_, tiling_.step);
    }
    if (!declare_tiles()) return std::nullopt;
    kept_pipe_ = f_.add_pipeline("kept_ring", 1);
    stream_pipe_ = f_.add_pipeline("stream_ring", stages_);
    step_eights_ = f_.add_eights("step_eights", tiling_.step);
    feature_eights_ = f_.add_eights("feature_eights", features_.size());
    Epilogue epilogue(region_, f_, rows_, features_, idle_);
    vectors_.declare(builder_, stages_);
    if (!vectors_.empty())
      builder_.kernel.pipelines.back().copiers = static_cast<int>(tiling_.step / builder_.target.subgroup_size());
    place_block();
    if (crossed_) {
      const RoleRegisters registers = tiling_.registers(tiling_.consumers, builder_.target);
      const Index is_consumer = less(f_.group.index(), tiling_.consumers);
      builder_.add(Role{negate(is_consumer), builder_.block([&] { produce_with_warpgroup(); }), registers.producer});
      builder_.add(Role{is_consumer, builder_.block([&] { consume(epilogue); }), registers.consumer});
    } else {
      f_.add_roles([&] { produce(); }, [&] { consume(epilogue); }, /*frugal_producer=*/true);
    }
    Parameters p;
    p.add("rows", rows_.box_text(), ", in tiles of ({0})").add("step", tiling_.step, " x {0}");
    p.add("stages", stages_, " in {0} stages").add("warpgroups", tiling_.consumers, ", on {0} warpgroup{s}");
    if (tiling_.overlaps) p.flag("overlaps", ", with steps that overlap");
    if (tiling_.early) p.flag("early", ", with work between the inner GEMMs");
    if (crossed_) p.add("crossed", tiling_.crossed.columns, "; a crossed GEMM, {0} columns at a time, added by TMA");
    if (tiling_.crossed.in_producer) p.flag("in_producer", " from the producer's warpgroup");
    return builder_.finish("chain", region_, kGemmChain, p);
  }

 private:
  /// The inner GEMM that has these values as one of its `operands`, so that one tile serves both.
  std::optional<size_t> twin_of(const TmaOperand& values, const std::vector<TmaOperand>& operands) const {
    for (size_t n = 0; n < form_.inner.size(); ++n) {
      const TmaOperand& other = operands[n];
      const Axis& depth = form_.inner[n].depth[0];
      const auto same = [&](const TmaOperand::Dimension& a, const TmaOperand::Dimension& b) {
        return a.size == b.size && a.stride == b.stride &&
               a.coordinate.substitute({{form_.features.name, depth.index()}}) == b.coordinate;
      };
      if (values.tensor == other.tensor && values.offset == other.offset && other.dense_along(depth) &&
          depth.extent == form_.features.extent && std::ranges::equal(values.dimensions, other.dimensions, same))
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
      values_tile_.push_back(twin_of(values, operands_.rights).value_or(streamed.size()));
      if (values_tile_.back() == streamed.size())
        streamed.push_back({values, {features_, form_.streamed, tiling_.step}});
    }
    if (crossed_) {
      crossed_tile_ = twin_of(*operands_.crossed_values, operands_.lefts).value_or(kept.size());
      if (crossed_tile_ == kept.size())
        kept.push_back({*operands_.crossed_values, {rows_, form_.features, features_.size()}});
    }
    for (const auto& [tiles, bytes] : {std::pair{&kept, &kept_bytes_}, {&streamed, &stage_bytes_}}) {
      for (const auto& [operand, shape] : *tiles) {
        if (!TmaTile::is_possible({operand}, shape, builder_.units)) return false;
        *bytes += 2 * shape.side.size() * shape.depth;
      }
    }
    const int64_t others =
        kept_bytes_ + Epilogue::shared_bytes(region_, features_, f_, idle_) + (crossed_ ? crossed_->shared_bytes() : 0);
    stages_ = f_.stages_that_fit(stage_bytes_ + vectors_.stage_bytes(), others, kMostChainStages);
    if (stages_ < 2) return false;
    for (const auto& [operand, shape] : kept) kept_.emplace_back(builder_, "kept", std::vector{operand}, shape, 1);
    for (const auto& [operand, shape] : streamed)
      streamed_.emplace_back(builder_, "streamed", std::vector{operand}, shape, stages_);
    return true;
  }

  /// The longest tiles come first.
  void place_block() {
    const int64_t added = crossed_ ? tiling_.step * features_.size() * size_of(DType::F32) : 0;  // stays in L2 too
    const int64_t bytes =
        (stage_bytes_ + added) * ceil_div(form_.streamed.extent, tiling_.step) * volume(form_.repeats);
    const Axis order = declare_batches(builder_, form_.batch, bytes, "order", rows_.tiles(), tile_.others);
    std::vector<Index> masks = form_.visible;
    masks.insert(masks.end(), form_.shown.begin(), form_.shown.end());
    const auto visible_from = [&](const std::vector<Index>& conditions, const Index& row_tile) {
      return VisibleTiles(conditions, form_.streamed, tiling_.step, rows_, row_tile, tile_.others.values);
    };
    const bool first_is_longest = visible_from(masks, order.index()).has_lower_bound;
    tile_.row_tile =
        builder_.name("row_tile", first_is_longest ? order.index() : max(rows_.tiles() - 1 - order.index(), 0));
    tile_.first_row = f_.first_row();
    visible_ = visible_from(masks, tile_.row_tile);
    if (operands_.masked_rows) {
      visible_->widen_if(operands_.masked_rows->any_in(tile_.others.values, builder_),
                         visible_from(form_.visible, tile_.row_tile));
    }
    first_ = builder_.name("first_step", max(visible_->begin, 0));
    slots_ = builder_.name("steps", max(visible_->end - visible_->begin, 1)) * repeats_;
  }

  /// Of the streamed axis. A step has a slot for each repeat.
  Index tile_of(const Index& slot) {
    const Index last = ceil_div(form_.streamed.longest(), tiling_.step) - 1;
    return builder_.name("step_tile", min(first_ + max(slot, 0) / repeats_, last));
  }

  /// The first value of every axis but the rows.
  Bindings point_of(const Index& slot) {
    Bindings point = tile_.others.values;
    point.merge(point_at(form_.repeats, slot % repeats_));
    for (const Gemm& inner : form_.inner) point[inner.depth[0].name] = 0;
    point[form_.streamed.name] = tile_of(slot) * tiling_.step;
    point[form_.features.name] = 0;
    return point;
  }

  void load_kept() {
    builder_.add(Acquire{{kept_pipe_, 0}, kept_bytes_});
    for (TmaTile& tile : kept_) tile.load({kept_pipe_, 0}, tile_.row_tile, point_of(0));
  }

  void load_streamed(const Index& slot) {
    builder_.add(Acquire{{stream_pipe_, slot}, stage_bytes_});
    for (size_t n = 0; n < streamed_.size(); ++n)
      streamed_[n].load({stream_pipe_, slot}, n < form_.inner.size() ? tile_of(slot) : 0, point_of(slot));
  }

  void copy_vectors(const Index& slot) {
    builder_.add(AwaitFree{{stream_pipe_, slot}});
    Emitter emitter(region_, builder_, {point_of(slot)});
    emitter.placement.place({form_.streamed}, tile_of(slot) * tiling_.step + f_.thread_in_group());
    vectors_.copy(builder_, emitter, slot, f_.thread_in_group());
    builder_.add(CopiesFill{{stream_pipe_, slot}});
  }

  void produce() {
    load_kept();
    builder_.loop("slot", slots_, [&](const Index& slot) { load_streamed(slot); });
  }

  void produce_with_warpgroup() {
    const Index is_loader = both(less(builder_.units.wgmma.warps - 2, f_.warp.index()), less(f_.lane(), 1));
    const auto load = [&](const Index& slot) {
      builder_.when(is_loader, [&] { load_streamed(slot); });
      if (vectors_.empty()) return;
      builder_.when(less(f_.warp.index(), builder_.kernel.pipeline(stream_pipe_)->copiers),
                    [&] { copy_vectors(slot); });
    };
    builder_.when(is_loader, [&] { load_kept(); });
    if (!tiling_.crossed.in_producer) return builder_.loop("slot", slots_, load);
    builder_.loop("slot", min(slots_, stages_ - 1), load);
    crossed_->start();
    builder_.add(Consume{{kept_pipe_, 0}});
    builder_.loop("slot", slots_, [&](const Index& slot) {
      crossed_->await_weights(slot);
      // The consumers have released the slot before this one, so its stage is filled with no wait.
      builder_.when(less(slot + stages_ - 1, slots_), [&] { load(builder_.name("ahead", slot + stages_ - 1)); });
      for (int64_t part = 0; part < crossed_->parts(); ++part) {
        crossed_->multiply(slot, part, kept_[crossed_tile_]);
        crossed_->await_part(0);
        if (part + 1 == crossed_->parts()) crossed_->release(slot);
        crossed_->add_to_total(slot, part, point_of(slot));
      }
    });
    crossed_->finish();
  }

  bool consumers_cross() const { return crossed_ && !tiling_.crossed.in_producer; }

  void add_own_part(const Index& slot, int pending) {
    crossed_->await_part(pending);
    crossed_->release(slot);
    crossed_->add_to_total(slot, f_.consumer(), point_of(slot));
  }

  void consume(Epilogue& epilogue) {
    for (size_t n = 0; n < form_.inner.size(); ++n)
      inner_.push_back(builder_.state("inner", Reducer::Sum, DType::F32, f_.axes(step_eights_)));
    for (size_t n = 0; n < form_.outer.size(); ++n)
      outer_.push_back(builder_.state("outer", Reducer::Sum, DType::F32, f_.axes(feature_eights_)));
    builder_.add(Consume{{kept_pipe_, 0}});
    const VisibleTiles& v = *visible_;
    // The first slot has no part of a crossed GEMM to make up for, and wgmma under a condition would be serialised.
    const int64_t peeled = consumers_cross() ? 1 : 0;
    if (consumers_cross()) {
      crossed_->start();
      step(0, /*masked=*/true);
    }
    const auto steps = [&](const Index& from, const Index& to, bool masked) {
      const Index first = max((from - v.begin) * repeats_, peeled);
      const Index count = max((to - v.begin) * repeats_ - first, 0);
      if (!count.is(0))
        builder_.loop("step", count, [&](const Index& n) { step(builder_.name("slot", first + n), masked); });
    };
    if (v.has_lower_bound) steps(v.begin, v.clear_begin, true);
    steps(v.clear_begin, v.clear_end, false);
    steps(v.clear_end, v.end, true);
    builder_.add(AwaitWgmma{0, outer_});
    if (consumers_cross()) {
      crossed_->await_weights(slots_ - 1);
      crossed_->multiply(slots_ - 1, f_.consumer(), kept_[crossed_tile_]);
      add_own_part(slots_ - 1, 0);
    }
    if (crossed_) crossed_->drain(slots_);
    std::vector<Epilogue::Source> sources;
    for (size_t n = 0; n < outer_.size(); ++n) {
      const TermId sum = form_.outer[n].sum;
      sources.push_back({sum, builder_.apply(Op::Cast, {builder_.read(outer_[n])}, region_.terms[sum].dtype)});
    }
    epilogue.store(tile_, feature_eights_, sources);
    epilogue.finish();
    if (consumers_cross()) crossed_->finish();
  }

  void step(const Index& slot, bool masked) {
    builder_.add(Consume{{stream_pipe_, slot}});
    for (size_t n = 0; n < inner_.size(); ++n) {
      builder_.add(Wgmma{inner_[n], kept_[n].matrix(0, tile_.first_row), streamed_[n].matrix(slot),
                         padded(form_.inner[n].depth[0], builder_.target), /*fresh=*/true,
                         /*open=*/n + 1 < inner_.size() && !tiling_.early});
    }
    const Index place = tile_of(slot) * tiling_.step + f_.column(step_eights_);
    const Index exists = masked ? less(place, form_.streamed.length()) : 1;
    Emitter emitter(region_, builder_, tile_.others);
    rows_.place(emitter.placement, tile_.row_tile, tile_.first_row + f_.row(0));
    const Index row_exists = emitter.placement.all_guards();
    emitter.placement.place(form_.repeats, slot % repeats_, 1);
    emitter.placement.place({form_.streamed}, place, exists);
    if (!masked) emitter.assume(visible_->linear);
    await_inner(emitter, slot);

    std::vector<Matrix> packed;
    const auto weight = [&](const ChainForm::Outer& outer) {
      // A row past the end is never stored, but the crossed GEMM would add it to the others.
      const bool crosses = crossed_ && outer.weight == form_.crossed->weight;
      return weight_of(emitter, outer, crosses ? both(exists, row_exists) : exists);
    };
    for (const ChainForm::Outer& outer : form_.outer) packed.push_back(f_.packed(weight(outer), "weights"));
    if (crossed_) crossed_->hand_over(slot, weight(*form_.crossed), step_eights_);
    const bool makes_up = consumers_cross() && !slot.is(0);
    if (makes_up) crossed_->multiply(slot - 1, f_.consumer(), kept_[crossed_tile_]);
    for (size_t n = 0; n < outer_.size(); ++n) {
      const TmaTile& tile = streamed_[values_tile_[n]];
      const Matrix values = values_tile_[n] < inner_.size() ? tile.transposed_matrix(slot) : tile.matrix(slot);
      builder_.add(Wgmma{outer_[n], packed[n], values, tiling_.step, /*fresh=*/false, /*open=*/n + 1 < outer_.size()});
    }
    if (consumers_cross()) makes_up ? add_own_part(max(slot - 1, 0), 1) : crossed_->release(-1);
    if (tiling_.overlaps) return;
    builder_.add(AwaitWgmma{0, outer_});
    builder_.add(Release{{stream_pipe_, slot}});
  }

  /// Gives `emitter` the inner GEMMs' results. What the weights read from memory arrives while the tensor cores work.
  void await_inner(Emitter& emitter, const Index& slot) {
    const auto is_inner = [&](TermId id) { return !region_.terms[id].own.empty(); };
    std::vector<TermId> loads = region_.terms.needed_by({form_.outer[0].weight}, is_inner);
    std::erase_if(loads, [&](TermId id) { return !is_direct_load(region_.terms, id) || vectors_.has(id); });
    emitter.load_first(loads);
    emitter.provide = [this, slot](Emitter& /*emitter*/, TermId id) -> std::optional<std::string> {
      if (!vectors_.has(id)) return std::nullopt;
      return vectors_.read(builder_, id, slot, f_.column(step_eights_), f_.pair);
    };
    Names settled = outer_;
    settled.insert(settled.begin(), inner_.begin(), tiling_.early ? inner_.begin() + 1 : inner_.end());
    builder_.add(AwaitWgmma{tiling_.early ? 1 : 0, settled});
    if (tiling_.overlaps) builder_.when(less(0, slot), [&] { builder_.add(Release{{stream_pipe_, slot - 1}}); });
    for (size_t n = 0; n < inner_.size(); ++n) {
      if (tiling_.early && n == 1) {
        for (const TermId id : form_.weight_terms(region_.terms)) {
          const std::vector<TermId> needed = region_.terms.needed_by({id}, is_inner);
          const auto needs = [&](size_t gemm) { return std::ranges::count(needed, form_.inner[gemm].sums[0]) > 0; };
          if (needs(0) && !needs(1)) emitter(id);
        }
        builder_.add(AwaitWgmma{0, {inner_[1]}});
      }
      emitter.give(form_.inner[n].sums[0], inner_[n]);
    }
  }

  std::string weight_of(Emitter& emitter, const ChainForm::Outer& outer, const Index& exists) {
    const std::string weight = builder_.apply(Op::Cast, {emitter(without_rounding(outer.weight))});
    return builder_.apply(Op::Cast, {builder_.masked("where", weight, DType::F32, exists)}, form_.type);
  }

  /// Packing rounds it anyway.
  TermId without_rounding(TermId id) const {
    const Term& term = region_.terms[id];
    return term.kind == Term::Kind::Apply && term.op == Op::RoundTo && term.dtype == form_.type ? term.operands[0] : id;
  }

  Region region_;  // without the crossed stores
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
  Index repeats_ = length_of(form_.repeats);
  Index slots_;
  std::optional<CrossedGemm> crossed_;
  size_t crossed_tile_ = 0;  // among the kept ones
  Array idle_;
  StagedVectors vectors_;
  Names inner_;
  Names outer_;
};

}  // namespace

RoleRegisters ChainTiling::registers(int sharers, const Target& target) const {
  if (!crossed.in_producer) return role_registers(sharers, /*frugal_producer=*/crossed.columns == 0, target);
  return role_registers_beside(sharers, static_cast<int>(crossed.columns / 2) + kRegistersBesideWgmma, target);
}

std::optional<Plan> gemm_chain(const Region& region, const ChainForm& form, const ChainOperands& operands,
                               const ChainTiling& tiling, const Context& context) {
  return GemmChain(region, form, operands, tiling, context).build();
}

}  // namespace warpsmith::strategy

// GEMMs on a warp's MMA whose operands go from memory straight to registers, through any elementwise work. Both
// operands see the depth in the same order, so each thread may take a run of neighbours and read them as one vector.
// This serves few rows and packed weights, where every weight is read once, and GPUs that have no wgmma.
// With more rows, a block's warps share what they load, through a ring of asynchronous copies.
#include <algorithm>

#include "compiler/strategy/accesses.h"
#include "compiler/strategy/copy_ring.h"

#include "compiler/strategy/gemm/bit_fields.h"

#include "compiler/strategy/gemm/depth_span.h"
#include "compiler/strategy/gemm/gemm.h"
#include "compiler/strategy/gemm/mma_operand.h"

namespace warpsmith::strategy {
namespace {

using namespace schedule;

constexpr Strategy kWarpGemm = {"warp_gemm", "a GEMM on warp MMAs"};

// Of the narrow operand's lines.
constexpr int64_t kMostLinesBesideWgmma = 64;
constexpr int64_t kMostLinesWithoutRing = 16;  // up to which a ring never beat direct loads when timed

constexpr int64_t kMostColumnTiles = 8;      // of a warp, in all its sums
constexpr int64_t kMostTileRegisters = 160;  // for the sums and the narrow operand
constexpr int64_t kOtherRegisters = 40;

struct WarpTiling {
  int64_t row_tiles = 1;  // fragments, for each warp
  int64_t column_tiles = 1;
  int64_t run = 1;  // of the depth, for each thread and step
  int64_t row_warps = 1;
  int64_t column_warps = 1;
  int64_t depth_warps = 1;  // split-K within the block
  int unroll = 1;
  int64_t stages = 0;  // in shared memory, if as many fit
};

class WarpGemm {
 public:
  WarpGemm(const Region& region, const Gemm& gemm, WarpTiling tiling, const Context& context)
      : region_(region),
        gemm_(gemm),
        tiling_(tiling),
        builder_(region.tensors, context),
        tile_(region, builder_, gemm.batch, {gemm.left_only, rows()}, {gemm.right_only, columns()}) {
    Kernel& kernel = builder_.kernel;
    kernel.approximate = context.approximate || (gemm.type == DType::F32 && gemm.tf32);
    row_warp_ = builder_.axis(kernel.threads, "row_warp", tiling.row_warps);
    column_warp_ = builder_.axis(kernel.threads, "column_warp", tiling.column_warps);
    depth_warp_ = builder_.axis(kernel.threads, "depth_warp", tiling.depth_warps);
    row_tile_ = builder_.axis(kernel.registers, "row_tile", tiling.row_tiles);
    column_tile_ = builder_.axis(kernel.registers, "column_tile", tiling.column_tiles);
    f_ = builder_.fragment_axes();
    run_ = builder_.axis(kernel.registers, "k", tiling.run);
  }

  Plan build() {
    std::vector<std::string> states;
    for (size_t n = 0; n < gemm_.sums.size(); ++n) {
      states.push_back(builder_.state("sum", Reducer::Sum, DType::F32,
                                      {row_tile_.name, column_tile_.name, f_.half.name, f_.pair.name}));
    }
    CopyRing ring(tile_, gemm_.depth, {.depth = depth(), .run = tiling_.run, .readers = f_.quad.extent});
    if (tiling_.stages > 0) stage_loads(ring);
    if (gemm_.span) span_.emplace(gemm_, tile_.at(0, 0));
    builder_.loop(
        "step", span_ ? span_->steps(depth()) : ring.steps(), [&](const Index& step) { multiply(states, step, ring); },
        tiling_.unroll, usual_steps(region_, gemm_, depth()));
    tiling_.depth_warps == 1 && tiling_.stages > 0 ? store_from_registers(states) : finish(states);
    Parameters p;
    p.add("rows", rows(), ", in tiles of {0}").add("columns", columns(), " x {0}");
    p.add("rows_along", gemm_.left_only.back().name, " with rows along {0}");
    p.add("row_warps", tiling_.row_warps, ", on {0}").add("column_warps", tiling_.column_warps, " x {0}");
    p.add("depth_warps", tiling_.depth_warps, " x {0} warps");
    p.add("depth", f_.quad.extent * tiling_.run, " that each take {0} of the depth at a time");
    if (tiling_.unroll > 1) p.add("unroll", tiling_.unroll, ", unrolled {0} times");
    if (ring.stages() > 0) p.add("copy_stages", ring.stages(), ", from {0} cp.async stages");
    return builder_.finish("gemm", region_, kWarpGemm, p);
  }

 private:
  int64_t rows() const { return tiling_.row_warps * tiling_.row_tiles * builder_.units.fragment.rows(); }
  int64_t columns() const { return tiling_.column_warps * tiling_.column_tiles * builder_.units.fragment.columns(); }
  int64_t depth() const { return tiling_.depth_warps * f_.quad.extent * tiling_.run; }
  Index result_column() const { return position_in({column_warp_, column_tile_, f_.quad, f_.pair}); }
  Index own_column() const { return position_in({column_warp_, column_tile_, f_.octet}); }
  Index own_row() const { return position_in({row_warp_, row_tile_, f_.half, f_.octet}); }

  std::vector<TermId> operands() const {
    std::vector<TermId> all = gemm_.rights;
    all.push_back(gemm_.left);
    return all;
  }

  void stage_loads(CopyRing& ring) {
    ring.add(operands(), own_row(), own_column());
    const int64_t partials = tiling_.depth_warps == 1
                                 ? 0
                                 : tiling_.depth_warps * std::ssize(gemm_.sums) * (rows() + 4) * (columns() + 4) * 4;
    ring.start(tiling_.stages, builder_.target.shared_bytes_per_block - partials);
  }

  void multiply(const std::vector<std::string>& states, const Index& step, CopyRing& ring) {
    const Index own = position_in({depth_warp_, f_.quad, run_});
    Emitter emitter = tile_.at(own_row(), own_column());
    const Index position = (span_ ? span_->start : 0) + step * depth() + own;
    const Index inside = less(position, span_ ? span_->end : length_of(gemm_.depth));
    emitter.placement.place(gemm_.depth, position, inside);
    ring.advance(step);
    ring.read(step, own, emitter);
    emitter.load_first(operands());
    const auto operand = [&](TermId id) {
      return dequantizes_in_pairs(region_.terms, id, gemm_.type)
                 ? paired_operand(emitter, region_.terms, builder_, id, gemm_.type, run_, inside)
                 : mma_operand(emitter, region_.terms, builder_, id, gemm_.type, inside);
    };
    for (size_t n = 0; n < states.size(); ++n)
      builder_.add(WarpMma{states[n], operand(gemm_.left), operand(gemm_.rights[n]), run_.name, gemm_.is_strict()});
  }

  void store_from_registers(const std::vector<std::string>& states) {
    Emitter emitter = tile_.at(own_row(), result_column());
    for (size_t n = 0; n < states.size(); ++n) emitter.give(gemm_.sums[n], states[n]);
    emitter.store_all();
  }

  /// The warps' sums meet in shared memory, where they are also put in the order in which the result is stored.
  void finish(const std::vector<std::string>& states) {
    const Access first_store{0, region_.stores[0].offset};
    const bool rows_dense = first_store.stride(gemm_.left_only.back()) < first_store.stride(gemm_.right_only.back());
    const int64_t dense = rows_dense ? rows() : columns();
    const int64_t pitch = dense + 4;  // so that a warp's stores fall in different banks
    const int64_t plane = pitch * (rows_dense ? columns() : rows());
    const auto place = [&](const Index& row, const Index& column) {
      return rows_dense ? column * pitch + row : row * pitch + column;
    };
    std::vector<Array> partials;
    for (const std::string& state : states) {
      const Array& array = partials.emplace_back(builder_.shared("partials", DType::F32, tiling_.depth_warps * plane));
      const Index offset = depth_warp_.index() * plane + place(own_row(), result_column());
      builder_.add(Store{{array.name, offset}, builder_.define("partial", Field{{}, state, "value"})});
    }
    builder_.add(Barrier{});

    const int64_t threads = volume(builder_.kernel.threads);
    const Axis part = builder_.axis(builder_.kernel.registers, "part", tiling_.depth_warps);
    builder_.loop("round", ceil_div(rows() * columns(), threads), [&](const Index& round) {
      const Index element = round * threads + position_in(builder_.kernel.threads);
      const Index across = element / dense % (rows() * columns() / dense);
      const Index row = rows_dense ? element % dense : across;
      const Index column = rows_dense ? across : element % dense;
      Emitter emitter = tile_.at(row, column);
      for (size_t n = 0; n < states.size(); ++n) {
        const std::string total = builder_.state("total", Reducer::Sum, DType::F32, {});
        const std::string each =
            builder_.define("partial", Load{{}, {partials[n].name, part.index() * plane + place(row, column)}});
        builder_.add(Accumulate{total, {each}, part.extent == 1 ? Names{} : Names{part.name}});
        const Names sum = {builder_.define("gemm", Field{{}, total, "value"})};
        emitter.known[gemm_.sums[n]] =
            builder_.define("gemm", Apply{{}, Op::Cast, sum, region_.terms[gemm_.sums[n]].dtype});
      }
      emitter.store_all(less(element, rows() * columns()));
    });
  }

  const Region& region_;
  const Gemm& gemm_;
  WarpTiling tiling_;
  Builder builder_;
  BlockTile tile_;
  FragmentAxes f_;
  std::optional<DepthSpan> span_;
  Axis row_warp_, column_warp_, depth_warp_, row_tile_, column_tile_, run_;
};

void offer_rings(const Region& region, const Gemm& gemm, const Context& context, Plans& plans) {
  const int64_t run = context.target.memories().vector_bytes / size_of(gemm.type);
  const int64_t columns = ceil_div(volume(gemm.right_only), context.target.tensor_units().fragment.columns());
  if (columns * std::ssize(gemm.sums) <= kMostColumnTiles) {
    // The narrow operand is read once for many rows of the wide one, and the ring is long enough to keep memory busy.
    WarpTiling tiling{.column_tiles = columns, .row_warps = 4, .stages = 5};
    for (tiling.row_tiles = 1; tiling.row_tiles <= 2; ++tiling.row_tiles) {
      for (const auto& [runs, depth_warps] : {std::pair{2, 1}, {2, 2}, {1, 2}}) {
        tiling.run = runs * run;
        tiling.depth_warps = depth_warps;
        offer(WarpGemm(region, gemm, tiling, context).build(), context, plans);
      }
    }
  }
  if (context.target.features().wgmma) return;
  for (WarpTiling tiling :
       {WarpTiling{.row_tiles = 4, .column_tiles = 8, .run = run, .row_warps = 2, .column_warps = 2},
        {.row_tiles = 2, .column_tiles = 8, .run = run, .row_warps = 4, .column_warps = 2},
        {.row_tiles = 2, .column_tiles = 4, .run = run, .row_warps = 2, .column_warps = 2}}) {
    tiling.column_tiles /= std::ssize(gemm.sums);
    tiling.stages = 3;
    offer(WarpGemm(region, gemm, tiling, context).build(), context, plans);
  }
  if (!context.target.features().copies_through_registers) return;
  // With one stage on its way, only a deeper step or more warps hide the wait for it.
  for (WarpTiling tiling :
       {WarpTiling{.row_tiles = 2, .column_tiles = 4, .run = 2 * run, .row_warps = 2, .column_warps = 2},
        {.row_tiles = 2, .column_tiles = 4, .run = run, .row_warps = 2, .column_warps = 2, .depth_warps = 2},
        {.row_tiles = 1, .column_tiles = 4, .run = 2 * run, .row_warps = 4, .column_warps = 2},
        {.row_tiles = 2, .column_tiles = 4, .run = run, .row_warps = 4, .column_warps = 2},
        {.row_tiles = 1, .column_tiles = 2, .run = 4 * run, .row_warps = 2, .column_warps = 2}}) {
    tiling.column_tiles = std::max<int64_t>(tiling.column_tiles / std::ssize(gemm.sums), 1);
    tiling.stages = 2;
    offer(WarpGemm(region, gemm, tiling, context).build(), context, plans);
  }
}

/// The GEMM of a region whose operands a warp's MMA can take, with the wider operand on the left.
std::optional<Gemm> find_warp_gemm(const Region& region, const Context& context) {
  std::optional<Gemm> gemm = find_gemm(region, column_gemms(region), context.approximate);
  if (!gemm || !is_float(gemm->type) || gemm->type == DType::F64) return std::nullopt;
  if (is_fp8(gemm->type)) gemm->type = DType::F16;
  const bool swaps = gemm->sums.size() == 1 && volume(gemm->left_only) < volume(gemm->right_only);
  return swaps ? gemm->swapped() : gemm;
}

}  // namespace

void offer_warp_gemms(const Region& original, const Context& context, Plans& plans) {
  if (!context.target.features().mma || column_gemms(original).empty()) return;
  Region region = with_merged_fields(original);
  std::optional<Gemm> gemm = find_warp_gemm(region, context);
  const auto is_paired = [&](TermId id) { return dequantizes_in_pairs(region.terms, id, gemm->type); };
  if (gemm && !is_paired(gemm->left) && std::ranges::none_of(gemm->rights, is_paired)) {
    region = with_quick_dequantizing(region);
    gemm = find_warp_gemm(region, context);
  }
  if (!gemm) return;
  const int64_t narrow = std::min(volume(gemm->left_only), volume(gemm->right_only));
  if (narrow > kMostLinesBesideWgmma && context.target.features().wgmma && !gemm->span) return;
  if (gemm->span && gemm->depth.size() > 1) return;
  const std::vector<Access> accesses = accesses_of(region);
  for (Axes* axes : {&gemm->left_only, &gemm->right_only, &gemm->depth}) *axes = by_stride(*axes, accesses);
  if (narrow > kMostLinesWithoutRing && !gemm->span) offer_rings(region, *gemm, context, plans);

  const FragmentLayout& fragment = context.target.tensor_units().fragment;
  const Memories& memories = context.target.memories();
  const int64_t sums = std::ssize(gemm->sums);
  const int64_t depth = volume(gemm->depth);
  // Unrolling lets the next steps' loads start while this one's weights are dequantised.
  const bool is_computed = region.terms[before_widening(region.terms, gemm->left)].kind != Term::Kind::Load;
  WarpTiling t{
      .column_tiles = std::min(ceil_div(volume(gemm->right_only), fragment.columns()), kMostColumnTiles / sums),
      .unroll = is_computed ? 4 : 1};
  for (const int64_t vectors : {1, 2, 4}) {
    const int64_t bytes = vectors * memories.vector_bytes;
    t.run = bytes / size_of(gemm->type);
    const int64_t step = fragment.column_lanes * t.run;
    for (t.row_tiles = 1; t.row_tiles <= 4; t.row_tiles *= 2) {
      const int64_t registers =
          t.column_tiles * (t.row_tiles * sums * fragment.row_registers * fragment.column_registers + bytes / 4);
      if ((vectors > 1 && step > depth) || registers > kMostTileRegisters ||
          (t.row_tiles > 1 && fragment.rows() * t.row_tiles > volume(gemm->left_only)))
        continue;
      for (const int64_t depth_warps : {1, 4, 8, 16}) {
        t.row_warps = depth_warps == 1 ? 4 : 1;
        t.depth_warps = depth_warps;
        const bool fits =
            depth_warps * context.target.subgroup_size() * (registers + kOtherRegisters) <= memories.registers;
        if (depth_warps == 1 || (depth_warps * step <= depth && fits))
          offer(WarpGemm(region, *gemm, t, context).build(), context, plans);
      }
    }
  }
}

}  // namespace warpsmith::strategy

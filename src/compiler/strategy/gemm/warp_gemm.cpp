// Products on a warp's MMA whose factors go from memory straight to registers, through any elementwise work. Both
// factors see the depth in the same order, so each thread may take a run of neighbours and read them as one vector.
// This serves few rows and packed weights, where every weight is read once, and GPUs that have no warpgroup MMA.
// With more rows, a block's warps share what they load, through a ring of asynchronous copies.
#include <algorithm>

#include "compiler/strategy/accesses.h"
#include "compiler/strategy/copy_ring.h"
#include "compiler/strategy/emitter.h"
#include "compiler/strategy/gemm/bit_fields.h"
#include "compiler/strategy/gemm/dequantize.h"
#include "compiler/strategy/gemm/gemm.h"
#include "compiler/strategy/gemm/mma_operand.h"
#include "compiler/strategy/gemm/paired_operand.h"
#include "compiler/strategy/strategy.h"

namespace warpsmith::strategy {
namespace {

using namespace schedule;

constexpr Strategy kWarpGemm = {"warp_gemm", "a GEMM on warp MMAs"};

struct WarpTiling {
  int64_t row_tiles;     // of 16, for each warp
  int64_t column_tiles;  // of 8
  int64_t run;           // of the depth, for each thread and step
  int64_t row_warps;
  int64_t depth_warps;
  int unroll;
  int64_t column_warps = 1;
  int64_t stages = 0;  // in shared memory, if as many fit
};

class RegisterProduct {
 public:
  RegisterProduct(const Region& region, const Product& product, WarpTiling tiling, const Context& context)
      : region_(region),
        product_(product),
        tiling_(tiling),
        shared_bytes_(context.target.shared_bytes_per_block),
        builder_(region.tensors) {
    Kernel& kernel = builder_.kernel;
    kernel.approximate = context.approximate || (product.type == DType::F32 && product.tf32);
    batch_ = builder_.axis(kernel.grid, "batch", length_of(product.batch));
    row_block_ = builder_.axis(kernel.grid, "row_block", ceil_div(length_of(product.left_only), rows()));
    column_block_ = builder_.axis(kernel.grid, "column_block", ceil_div(length_of(product.right_only), columns()));
    row_warp_ = builder_.axis(kernel.threads, "row_warp", tiling.row_warps);
    column_warp_ = builder_.axis(kernel.threads, "column_warp", tiling.column_warps);
    depth_warp_ = builder_.axis(kernel.threads, "depth_warp", tiling.depth_warps);
    octet_ = builder_.axis(kernel.threads, "octet", 8);
    quad_ = builder_.axis(kernel.threads, "quad", 4);
    row_tile_ = builder_.axis(kernel.registers, "row_tile", tiling.row_tiles);
    column_tile_ = builder_.axis(kernel.registers, "column_tile", tiling.column_tiles);
    half_ = builder_.axis(kernel.registers, "half", 2);
    pair_ = builder_.axis(kernel.registers, "pair", 2);
    run_ = builder_.axis(kernel.registers, "k", tiling.run);
  }

  Plan build() {
    std::vector<std::string> states;
    for (size_t n = 0; n < product_.sums.size(); ++n) {
      states.push_back(
          builder_.state("sum", Reducer::Sum, DType::F32, {row_tile_.name, column_tile_.name, half_.name, pair_.name}));
    }
    const Index steps = ceil_div(length_of(product_.depth), depth());
    CopyRing ring(builder_, {depth(), tiling_.run, quad_.extent}, steps);
    if (tiling_.stages > 0) stage_loads(ring);
    builder_.loop(
        "step", steps, [&](const Index& step) { multiply(states, step, ring); }, tiling_.unroll);
    tiling_.depth_warps == 1 && tiling_.stages > 0 ? store_from_registers(states) : finish(states);
    Parameters p;
    p.add("rows", rows(), ", in tiles of {0}").add("columns", columns(), " x {0}");
    p.add("rows_along", product_.left_only.back().name, " with rows along {0}");
    p.add("row_warps", tiling_.row_warps, ", on {0}").add("column_warps", tiling_.column_warps, " x {0}");
    p.add("depth_warps", tiling_.depth_warps, " x {0} warps");
    p.add("depth", quad_.extent * tiling_.run, " that each take {0} of the depth at a time");
    if (tiling_.unroll > 1) p.add("unroll", tiling_.unroll, ", unrolled {0} times");
    if (ring.stages() > 0) p.add("copy_stages", ring.stages(), ", from {0} cp.async stages");
    return builder_.finish("product", region_, kWarpGemm, p);
  }

 private:
  int64_t rows() const { return tiling_.row_warps * tiling_.row_tiles * 16; }
  int64_t columns() const { return tiling_.column_warps * tiling_.column_tiles * 8; }
  int64_t depth() const { return tiling_.depth_warps * 4 * tiling_.run; }
  Index result_column() const { return position_in({column_warp_, column_tile_, quad_, pair_}); }
  Index own_column() const { return position_in({column_warp_, column_tile_, octet_}); }
  Index own_row() const { return position_in({row_warp_, row_tile_, half_, octet_}); }

  Emitter emitter_at(const Index& row, const Index& column) {
    Emitter emitter(region_, builder_, {});
    emitter.placement.place(product_.batch, batch_.index(), 1);
    emitter.placement.place(product_.left_only, row_block_.index() * rows() + row);
    emitter.placement.place(product_.right_only, column_block_.index() * columns() + column);
    return emitter;
  }

  std::vector<TermId> factors() const {
    std::vector<TermId> all = product_.rights;
    all.push_back(product_.left);
    return all;
  }

  void stage_loads(CopyRing& ring) {
    for (const TermId id : region_.terms.needed_by(factors())) {
      ring.add(region_, id, product_.depth, {product_.left_only, rows(), own_row()},
               {product_.right_only, columns(), own_column()},
               [this](const Index& row, const Index& column) { return emitter_at(row, column); });
    }
    const int64_t partials = tiling_.depth_warps == 1
                                 ? 0
                                 : tiling_.depth_warps * std::ssize(product_.sums) * (rows() + 4) * (columns() + 4) * 4;
    ring.start(tiling_.stages, shared_bytes_ - partials);
  }

  void multiply(const std::vector<std::string>& states, const Index& step, CopyRing& ring) {
    const Index own = position_in({depth_warp_, quad_, run_});
    Emitter emitter = emitter_at(own_row(), own_column());
    const Index inside = less(step * depth() + own, length_of(product_.depth));
    emitter.placement.place(product_.depth, step * depth() + own, inside);
    ring.advance(step);
    ring.read(step, own, emitter);
    emitter.load_first(factors());
    const auto factor = [&](TermId id) {
      return decodes_in_pairs(region_.terms, id, product_.type)
                 ? paired_factor(emitter, region_.terms, builder_, id, product_.type, run_, inside)
                 : mma_factor(emitter, region_, builder_, id, product_.type, inside);
    };
    for (size_t n = 0; n < states.size(); ++n)
      builder_.add(
          WarpMma{states[n], factor(product_.left), factor(product_.rights[n]), run_.name, product_.is_strict()});
  }

  void store_from_registers(const std::vector<std::string>& states) {
    Emitter emitter = emitter_at(own_row(), result_column());
    for (size_t n = 0; n < states.size(); ++n) {
      emitter.known[product_.sums[n]] =
          builder_.apply(Op::Cast, {builder_.read(states[n])}, region_.terms[product_.sums[n]].dtype);
    }
    for (const Region::Store& store : region_.stores) emitter.store(store);
  }

  /// The warps' sums meet in shared memory, where they are also put in the order in which the result is stored.
  void finish(const std::vector<std::string>& states) {
    const Access first_store{0, region_.stores[0].offset};
    const bool rows_dense =
        first_store.stride(product_.left_only.back()) < first_store.stride(product_.right_only.back());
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
      Emitter emitter = emitter_at(row, column);
      for (size_t n = 0; n < states.size(); ++n) {
        const State total{builder_.fresh("total"), Reducer::Sum, DType::F32};
        builder_.add(total);
        const std::string each =
            builder_.define("partial", Load{{}, {partials[n].name, part.index() * plane + place(row, column)}});
        builder_.add(Accumulate{total.name, {each}, part.extent == 1 ? Names{} : Names{part.name}});
        const Names sum = {builder_.define("product", Field{{}, total.name, "value"})};
        emitter.known[product_.sums[n]] =
            builder_.define("product", Apply{{}, Op::Cast, sum, region_.terms[product_.sums[n]].dtype});
      }
      for (const Region::Store& store : region_.stores) emitter.store(store, less(element, rows() * columns()));
    });
  }

  const Region& region_;
  const Product& product_;
  WarpTiling tiling_;
  int64_t shared_bytes_;
  Builder builder_;
  Axis batch_, row_block_, column_block_, row_warp_, column_warp_, depth_warp_, octet_, quad_, row_tile_, column_tile_,
      half_, pair_, run_;
};

void offer_rings(const Region& region, const Product& product, const Context& context, Plans& plans) {
  const int64_t run = 16 / size_of(product.type);
  if (const int64_t columns = ceil_div(volume(product.right_only), 8); columns * std::ssize(product.sums) <= 8) {
    // The narrow factor is read once for many rows of the wide one, and the ring is long enough to keep memory busy.
    for (const int64_t row_tiles : {1, 2}) {
      for (const auto& [runs, depth_warps] : {std::pair<int64_t, int64_t>{2, 1}, {2, 2}, {1, 2}})
        offer(RegisterProduct(region, product, {row_tiles, columns, runs * run, 4, depth_warps, 1, 1, 5}, context)
                  .build(),
              context, plans);
    }
  }
  if (context.target.features().wgmma) return;
  for (const auto& [row_tiles, columns, row_warps] : {std::array<int64_t, 3>{4, 8, 2}, {2, 8, 4}, {2, 4, 2}}) {
    const WarpTiling tiling{row_tiles, columns / std::ssize(product.sums), run, row_warps, 1, 1, 2, 3};
    offer(RegisterProduct(region, product, tiling, context).build(), context, plans);
  }
}

/// The product of a region whose factors a warp's MMA can take, with the wider factor on the left.
std::optional<Product> warp_product(const Region& region, const Context& context) {
  std::optional<Product> product = find_product(region, column_contractions(region), context.approximate);
  if (!product || !is_float(product->type) || product->type == DType::F64) return std::nullopt;
  if (is_fp8(product->type)) product->type = DType::F16;
  const bool swaps = product->sums.size() == 1 && volume(product->left_only) < volume(product->right_only);
  return swaps ? product->swapped() : product;
}

}  // namespace

void offer_register_products(const Region& original, const Context& context, Plans& plans) {
  if (column_contractions(original).empty()) return;
  Region region = with_merged_fields(original);
  std::optional<Product> product = warp_product(region, context);
  const auto is_paired = [&](TermId id) { return decodes_in_pairs(region.terms, id, product->type); };
  if (product && !is_paired(product->left) && std::ranges::none_of(product->rights, is_paired)) {
    region = with_quick_decoding(region);
    product = warp_product(region, context);
  }
  if (!product) return;
  const int64_t narrow = std::min(volume(product->left_only), volume(product->right_only));
  if (narrow > 64 && context.target.features().wgmma) return;
  const std::vector<Access> accesses = accesses_of(region);
  for (Axes* axes : {&product->left_only, &product->right_only, &product->depth}) *axes = by_stride(*axes, accesses);
  if (narrow > 16) offer_rings(region, *product, context, plans);

  const int64_t column_tiles =
      std::min<int64_t>(ceil_div(volume(product->right_only), 8), 8 / std::ssize(product->sums));
  const int64_t depth = volume(product->depth);
  const bool decodes = region.terms[before_widening(region.terms, product->left)].kind != Term::Kind::Load;
  for (const int64_t bytes : {16, 32, 64}) {
    const int64_t run = bytes / size_of(product->type);
    for (const int64_t row_tiles : {1, 2, 4}) {
      const int64_t registers = row_tiles * column_tiles * 4 * std::ssize(product->sums) + column_tiles * bytes / 4;
      if ((bytes > 16 && 4 * run > depth) || registers > 160 ||
          (row_tiles > 1 && 16 * row_tiles > volume(product->left_only)))
        continue;
      for (const auto& [row_warps, depth_warps] : {std::pair<int64_t, int64_t>{4, 1}, {1, 4}, {1, 8}, {1, 16}}) {
        if (depth_warps > 1 && (depth_warps * 4 * run > depth || depth_warps * 32 * (registers + 40) > 65536)) continue;
        // Unrolling lets the next steps' loads start while this one's weights are decoded.
        const int unroll = decodes ? 4 : 1;
        offer(RegisterProduct(region, *product, {row_tiles, column_tiles, run, row_warps, depth_warps, unroll}, context)
                  .build(),
              context, plans);
      }
    }
  }
}

}  // namespace warpsmith::strategy

#include "compiler/strategy/attention/crossed_gemm.h"

#include "compiler/fuse/crossing.h"
#include "compiler/strategy/attention/visible_tiles.h"

namespace warpsmith::strategy {
namespace {

using namespace schedule;

constexpr int kCrossedBuffers = 2;  // of weights, and of the parts that are on their way to memory

/// The rows of a fragment's columns that fill a line, or all the banks.
int64_t rows_in_line(const Target& target) {
  return target.memories().line_bytes / size_of(DType::F32) / target.tensor_units().fragment.columns();
}

}  // namespace

CrossedTotal::CrossedTotal(TmaOperands& operands, const ChainForm& form, const Context& context)
    : tensor_(static_cast<int>(operands.with_scratch.tensors.size())) {
  const FragmentLayout& fragment = context.target.tensor_units().fragment;
  const Axes batch = form.batch + form.repeats;
  const Index row = form.streamed.index();
  const Index column = form.features.index();
  const int64_t together = rows_in_line(context.target);
  const Shape shape = {length_of(batch),
                       ceil_div(form.streamed.length(), fragment.rows()) * (fragment.rows() / together),
                       padded(form.features, context.target) / fragment.columns(), together, fragment.columns()};
  offset_ = flatten({position_in(batch), row / shape[3], column / shape[4], row % shape[3], column % shape[4]}, shape);
  const Axis all = Axis::of("p", shape[0] * shape[1] * shape[2] * shape[3] * shape[4]);
  Region& region = operands.with_scratch;
  spec_ = region.tensors.emplace_back("total", DType::F32, all.length());

  Region clear{{all}, {}, {}, {}, region.tensors, region.sizes};
  clear.stores = {{tensor_, all.index(), clear.terms.constant(DType::F32, {})}};
  clear_ = best_step(clear, context);

  // It takes whole lines' rows, so that it reads the total in order.
  const Axis rows = Axis::of(form.streamed.name, ceil_div(form.streamed.length(), together) * together);
  Region finish{batch + Axes{rows, form.features}, {}, {}, {}, region.tensors, region.sizes};
  const TermId total = finish.terms.load(tensor_, DType::F32, offset_.substitute({{rows.name, rows.index()}}));
  TermCopier copy(region.terms, finish.terms, {{rows.name, min(rows.index(), form.streamed.length() - 1)}});
  copy.assume(form.crossed->sum, finish.terms.apply(Op::Cast, {total}, region.terms[form.crossed->sum].dtype));
  for (const Region::Store& store : region.stores) {
    if (!is_crossed(region, store)) continue;
    Index& guard = finish.stores.emplace_back(copy(store)).guard;
    guard = both(guard, less(rows.index(), form.streamed.length()));
  }
  finish_ = best_step(finish, context);
}

Plan CrossedTotal::around(Plan main) const {
  main.steps.insert(main.steps.begin(), clear_);
  main.steps.push_back(finish_);
  main.scratch.push_back(spec_);
  return main;
}

CrossedGemm::CrossedGemm(Fragments& fragments, const ChainForm& form, const CrossedTotal& total, int64_t step,
                         Tiling tiling)
    : f_(fragments),
      builder_(fragments.builder),
      form_(form),
      total_(total),
      step_(step),
      tiling_(tiling),
      across_(padded(form.features, builder_.target) / tiling.columns),
      eights_(f_.add_eights("crossed_eights", tiling.columns)),
      weights_(builder_.shared("handed_weights", form.type, kCrossedBuffers * rows_ * step,
                               static_cast<int>(f_.wgmma_rows) * size_of(form.type))) {
  builder_.shared("crossed_staging", DType::F32,
                  (tiling.in_producer ? kCrossedBuffers : f_.consumers) * f_.wgmma_rows * tiling.columns);
  builder_.kernel.arrays.back().alignment = builder_.units.tma.shared_alignment;
  staging_ = builder_.kernel.arrays.back();
  const Array array = builder_.parameter(total.tensor(), true);
  const int64_t together = rows_in_line(builder_.target);
  const int64_t line = together * builder_.units.fragment.columns();
  const int64_t lines = across_ * eights_.extent;
  map_ = builder_.fresh(array.name + "_map");
  builder_.kernel.maps.push_back({.name = map_,
                                  .array = array.name,
                                  .sizes = {line, lines, array.length() / (line * lines)},
                                  .strides = {1, line, line * lines},
                                  .box = {line, eights_.extent, f_.warp_rows / together},
                                  .steps = {1, 1, 1}});
}

int64_t CrossedGemm::shared_bytes() const {
  return weights_.elements * size_of(weights_.dtype) + staging_.elements * size_of(staging_.dtype);
}

int64_t CrossedGemm::parts() const { return step_ / f_.wgmma_rows * across_; }

// No two consumers wait on one barrier, which would keep them in step.
void CrossedGemm::signal(const Index& slot, const Index& consumer, bool to_producer, bool waits) {
  const Index number = (consumer * 2 + (to_producer ? 1 : 0)) * kCrossedBuffers + slot % kCrossedBuffers;
  builder_.add(
      NamedBarrier{number, (tiling_.in_producer ? 2 : f_.consumers) * builder_.units.warpgroup_threads(), waits});
}

Index CrossedGemm::weights_at(const Index& slot, const Index& panel) const {
  return (slot % kCrossedBuffers * step_ + panel * f_.wgmma_rows) * rows_;
}

void CrossedGemm::start() {
  state_ = builder_.state("crossed", Reducer::Sum, DType::F32, f_.axes(eights_));
  for (int buffer = 0; tiling_.in_producer && buffer < kCrossedBuffers; ++buffer) release(buffer);
}

void CrossedGemm::finish() {
  builder_.when(less(f_.lane(), 1), [&] { builder_.add(AwaitStores{}); });
}

void CrossedGemm::hand_over(const Index& slot, const std::string& weights, const Axis& eights) {
  if (tiling_.in_producer || !slot.is(0)) signal(slot, f_.consumer(), /*to_producer=*/false, /*waits=*/true);
  const Index column = f_.column(eights);
  const Index offset =
      weights_at(slot, column / f_.wgmma_rows) + (f_.first_row() + f_.row(0)) * f_.wgmma_rows + column % f_.wgmma_rows;
  builder_.add(Store{{weights_.name, offset}, weights, {f_.pair.name, 2}});
  if (!tiling_.in_producer) return;
  builder_.add(Barrier{/*warp=*/true, /*for_copies=*/true});
  signal(slot, f_.consumer(), /*to_producer=*/true, /*waits=*/false);
}

void CrossedGemm::await_weights(const Index& slot) {
  if (!tiling_.in_producer) return signal(slot + 1, f_.consumer(), /*to_producer=*/false, /*waits=*/true);
  for (int consumer = 0; consumer < f_.consumers; ++consumer)
    signal(slot, consumer, /*to_producer=*/true, /*waits=*/true);
}

void CrossedGemm::multiply(const Index& slot, const Index& part, const TmaTile& values) {
  const Matrix weights{
      .start = {weights_.name, weights_at(slot, part / across_)}, .transposed = true, .panel = rows_ * f_.wgmma_rows};
  builder_.add(
      Wgmma{state_, weights, values.transposed_matrix(0, part % across_ * tiling_.columns), rows_, /*fresh=*/true});
}

void CrossedGemm::await_part(int pending) { builder_.add(AwaitWgmma{pending, {state_}}); }

void CrossedGemm::release(const Index& slot) {
  if (!tiling_.in_producer) builder_.add(Barrier{/*warp=*/true, /*for_copies=*/true});
  for (int n = tiling_.in_producer ? 0 : 1; n < f_.consumers; ++n) {
    signal(slot + kCrossedBuffers, tiling_.in_producer ? n : (f_.consumer() + n) % f_.consumers, /*to_producer=*/false,
           /*waits=*/false);
  }
}

void CrossedGemm::add_to_total(const Index& slot, const Index& part, Bindings point) {
  Index& row = point.at(form_.streamed.name);
  row = row + part / across_ * f_.wgmma_rows + f_.warp_row(0);
  point[form_.features.name] = 0;
  const int64_t together = rows_in_line(builder_.target);
  const Index first = total_.offset().substitute(point) / (together * across_ * tiling_.columns);
  const Index own_row = position_in({f_.half, f_.octet});
  const Index element =
      flatten({own_row / together, eights_.index(), own_row % together, position_in({f_.quad, f_.pair})},
              {f_.warp_rows / together, eights_.extent, together, builder_.units.fragment.columns()});
  const Index exists = less(row, form_.streamed.length());
  const Index is_first = less(f_.lane(), 1);
  const Index buffer = tiling_.in_producer ? (slot * parts() + part) % kCrossedBuffers : f_.consumer();
  const Index staged = (buffer * f_.wgmma_rows + f_.warp_row(0)) * tiling_.columns;
  builder_.when(exists, [&] {
    builder_.when(is_first, [&] { builder_.add(AwaitStores{tiling_.in_producer ? kCrossedBuffers - 1 : 0}); });
    builder_.add(Barrier{/*warp=*/true});
    builder_.add(Store{{staging_.name, staged + element}, builder_.read(state_), {f_.pair.name, 2}});
    builder_.add(Barrier{/*warp=*/true, /*for_copies=*/true});
    const Box box{map_, {0, part % across_ * eights_.extent, first}};
    builder_.when(is_first, [&] { builder_.add(TmaStore{box, {staging_.name, staged}, Reducer::Sum}); });
  });
  // The next part takes the other buffer, whose store is the latest if this one is left out.
  if (tiling_.in_producer) builder_.when(negate(exists), [&] { finish(); });
}

void CrossedGemm::drain(const Index& slots) {
  for (int n = tiling_.in_producer ? 0 : 1; n < kCrossedBuffers; ++n)
    signal(slots + n, f_.consumer(), /*to_producer=*/false, /*waits=*/true);
}

}  // namespace warpsmith::strategy

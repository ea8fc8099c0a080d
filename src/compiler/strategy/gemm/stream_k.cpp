#include "compiler/strategy/gemm/stream_k.h"

namespace warpsmith::strategy {
namespace {

constexpr int64_t kLeastStepsSaved = 12;
constexpr int64_t kLeastShare = 2;
constexpr int64_t kMostWaves = 4;  // past which the last is too small a part of the time

}  // namespace

std::optional<StreamK> StreamK::of(const Work& work) {
  const StreamK plan(work);
  const bool pays =
      plan.share_ >= kLeastShare && work.steps - plan.share_ >= kLeastStepsSaved && plan.whole_rounds() <= kMostWaves;
  return pays ? std::optional(plan) : std::nullopt;
}

Index StreamK::segments(const Index& worker) const {
  const Index start = worker * share_;
  const int64_t end = shared_ * work_.steps;
  const Index next_tile = (start / work_.steps + 1) * work_.steps;
  return less(start, end) + both(less(next_tile, start + share_), less(next_tile, end));
}

StreamK::Segment StreamK::segment(const Index& worker, const Index& number, Builder& builder) const {
  const Index start = worker * share_;
  const Index tile = builder.name("shared_tile", min(start / work_.steps + number, shared_ - 1));
  const Index first = builder.name("first_step", max(start - tile * work_.steps, 0) % work_.steps);
  const Index end = min(start + share_ - tile * work_.steps, work_.steps);
  return {.unit = tile + first_shared(),
          .first_step = first,
          .steps = builder.name("last_step", max(end - first - 1, 0)) + 1,
          .first_slot = builder.name("first_slot", max(tile * work_.steps - start, 0) + whole_rounds() * work_.steps)};
}

SizedTensor StreamK::parts(DType dtype) const {
  return {"tile_parts", dtype, (work_.workers + shared_) * work_.cluster * work_.tile_elements};
}

// From one part to the next either the worker or the tile goes up by one, so their sum numbers the parts.
Index StreamK::part_start(const Index& worker, const Index& unit, const Index& rank) const {
  return ((worker + unit - first_shared()) * work_.cluster + rank) * work_.tile_elements;
}

Region StreamK::finishing(
    const Region& region, const std::vector<TermId>& sums, int64_t rows,
    const std::function<Placement(const Index&, const Index&, const Index&, const Index&)>& locate) const {
  const int64_t width = work_.tile_elements / rows;
  const Axis tile{"shared_tile", shared_};
  const Axis rank{"rank", work_.cluster};
  const Axis row{"row", rows};
  const Axis column{"column", width / std::ssize(sums)};
  const Axis part{"part", ceil_div(work_.steps - 1, share_) + 1};
  Region whole{{tile, rank, row, column}, {part}, {}, {}, region.tensors};
  std::erase_if(whole.rows, [](const Axis& axis) { return axis.extent == 1; });

  const Index unit = tile.index() + first_shared();
  const Placement place = locate(unit, rank.index(), row.index(), column.index());
  const Index inside = place.all_guards();
  TermCopier copy(region.terms, whole.terms, place.values, [&](TermId, Term& term) {
    if (term.kind == Term::Kind::Load || term.kind == Term::Kind::Lookup) term.guard = both(term.guard, inside);
    return std::nullopt;
  });
  const Index worker = tile.index() * work_.steps / share_ + part.index();
  const Index has_part = less(worker * share_, (tile.index() + 1) * work_.steps);
  const int tensor = static_cast<int>(region.tensors.size()) - 1;
  const DType type = region.tensors[tensor].dtype;
  for (int64_t n = 0; n < std::ssize(sums); ++n) {
    const Index offset =
        part_start(worker, unit, rank.index()) + row.index() * width + n * column.extent + column.index();
    const TermId total =
        whole.terms.add({Term::Kind::Reduce, type, {whole.terms.load(tensor, type, offset, has_part)}});
    copy.assume(sums[n], whole.terms.apply(Op::Cast, {total}, region.terms[sums[n]].dtype));
  }
  for (const Region::Store& store : region.stores) {
    Index& guard = whole.stores.emplace_back(copy(store)).guard;
    guard = both(guard, inside);
  }
  return whole;
}

}  // namespace warpsmith::strategy

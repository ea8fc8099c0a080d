#include "compiler/strategy/reduce/chunks.h"

#include <algorithm>

#include "compiler/fuse/digits.h"
#include "compiler/strategy/accesses.h"

#include "compiler/strategy/tiling.h"
#include "ir/reducer_state.h"
#include "ir/support/text.h"

namespace warpsmith::strategy {
namespace {

using Kind = Term::Kind;

constexpr int64_t kShortestSplit = 256;
constexpr size_t kChunkPlansKept = 2;

class Split {
 public:
  Split(const Region& region, int64_t chunk_length)
      : region_(region),
        order_(in_memory_order(region)),
        chunk_(Axis::of("chunk", ceil_div(length_of(region.columns), chunk_length))),
        within_{"within", chunk_length},
        varies_(region.terms.varying(region.columns, region.columns)),
        tensors_(region.tensors) {}

  /// The regions in order. The first is the one that walks the chunks.
  std::vector<Region> regions() {
    region_.has(Kind::Scan) ? split_scan() : split_reductions();
    for (Region& part : parts_) part.tensors = tensors_;
    return std::move(parts_);
  }

  std::vector<SizedTensor> scratch() const { return {tensors_.begin() + std::ssize(region_.tensors), tensors_.end()}; }

 private:
  int add_scratch(const Term& reduction, int field, const Index& elements) {
    const DType type = compute_type(field_type(reduction.reducer, field, region_.terms[reduction.operands[0]].dtype));
    const std::string name =
        fmt::format("{}_{}", info(reduction.reducer).name, elements != length_of(region_.rows) ? "chunks" : "total");
    tensors_.emplace_back(name, type, elements);
    return static_cast<int>(tensors_.size()) - 1;
  }

  Index row() const { return position_in(order_.rows); }
  Index chunk_slot() const { return chunk_.index() * length_of(region_.rows) + row(); }
  Index chunk_slots() const { return chunk_.length() * length_of(region_.rows); }

  static void store(Region& part, int tensor, const Index& offset, TermId value) {
    part.stores.push_back({tensor, offset, part.terms.apply(Op::Cast, {value}, compute_type(part.terms[value].dtype))});
  }

  /// Copies into `part`, with finished reductions read from their totals.
  TermCopier copier(Region& part, const Bindings& axes = {}, TermCopier::Replace replace = {}) const {
    TermCopier copy(region_.terms, part.terms, axes, std::move(replace));
    for (const auto& [id, tensor] : totals_) {
      const TermId total = part.terms.load(tensor, tensors_[tensor].dtype, row());
      copy.assume(id, part.terms.apply(Op::Cast, {total}, region_.terms[id].dtype));
    }
    return copy;
  }

  /// Copies into a region that has a row for each chunk, and walks the chunk `shift` places before.
  TermCopier chunk_copier(Region& part, int64_t shift = 0, const TermCopier::Replace& then = {}) {
    part.rows = Axes{chunk_} + order_.rows;
    part.columns = {within_};
    const Index column = (chunk_.index() - shift) * within_.extent + within_.index();
    const Index inside = within(column, length_of(region_.columns));
    return copier(part, point_at(order_.columns, column), [this, inside, then](TermId id, Term& copy) {
      const bool reads = copy.kind == Kind::Load || copy.kind == Kind::Lookup;
      if (copy.reduces_columns() || (reads && varies_[id])) copy.guard = both(copy.guard, inside);
      return then ? then(id, copy) : std::nullopt;
    });
  }

  /// What the columns' work takes of the reductions and of the work that follows them once for each row.
  std::vector<TermId> statistics_for(const std::vector<Region::Store>& stores, const std::vector<int>& levels) const {
    std::vector<TermId> roots;
    for (const Region::Store& store : stores) std::ranges::copy(store.sources(), std::back_inserter(roots));
    const auto is_statistic = [&](TermId id) {
      return !varies_[id] && levels[id] > 0 && region_.terms[id].kind != Kind::Lookup;
    };
    std::vector<TermId> found = region_.terms.needed_by(roots, is_statistic);
    std::erase_if(found, std::not_fn(is_statistic));
    return found;
  }

  void split_reductions() {
    const std::vector<int> levels = reduction_levels(region_);
    const std::vector<bool> per_column = column_stores(region_);
    const int last = *std::ranges::max_element(levels);
    // What is stored for each column goes with the walk that follows its last reduction, if there is one.
    std::vector<std::vector<Region::Store>> after_level(last + 1);
    for (size_t n = 0; n < per_column.size(); ++n) {
      if (per_column[n]) after_level[levels[region_.stores[n].value]].push_back(region_.stores[n]);
    }
    const bool map_follows = !after_level[last].empty();
    for (int level = 1; level <= last; ++level) {
      Region chunks;
      Region whole{order_.rows, {chunk_}};
      TermCopier to_chunks = chunk_copier(chunks);
      TermCopier to_whole = copier(whole);
      std::map<TermId, std::vector<TermId>> partials;  // by the first field in `chunks`
      for (TermId id = 0; id < region_.terms.size(); ++id) {
        const Term& reduction = region_.terms[id];
        if (!reduction.reduces_columns() || levels[id] != level) continue;
        Term partial = chunks.terms[to_chunks(id)];
        const auto field_of = [&](int field) {
          partial.field = field;
          partial.dtype = field_type(reduction.reducer, field, region_.terms[reduction.operands[0]].dtype);
          return chunks.terms.add(partial);
        };
        std::vector<TermId>& fields = partials[field_of(0)];
        for (auto field = static_cast<int>(fields.size()); field < std::ssize(info(reduction.reducer).fields);
             ++field) {
          const int tensor = add_scratch(reduction, field, chunk_slots());
          store(chunks, tensor, chunk_slot(), field_of(field));
          fields.push_back(whole.terms.load(tensor, tensors_[tensor].dtype, chunk_slot()));
        }
        const TermId total = whole.terms.add({.kind = Kind::Reduce,
                                              .dtype = compute_type(reduction.dtype),
                                              .operands = fields,
                                              .reducer = reduction.reducer,
                                              .field = reduction.field});
        to_whole.assume(id, whole.terms.apply(Op::Cast, {total}, reduction.dtype));
        if (level == last) continue;
        totals_[id] = add_scratch(reduction, reduction.field, length_of(region_.rows));
        store(whole, totals_[id], row(), total);
      }
      for (const TermId id : level == last ? statistics_for(after_level[last], levels) : std::vector<TermId>()) {
        if (totals_.contains(id)) continue;
        totals_[id] = static_cast<int>(tensors_.size());
        tensors_.emplace_back("statistic", compute_type(region_.terms[id].dtype), length_of(region_.rows));
        store(whole, totals_[id], row(), to_whole(id));
      }
      for (size_t n = 0; n < per_column.size() && level == last; ++n) {
        if (!per_column[n]) whole.stores.push_back(to_whole(region_.stores[n]));
      }
      for (const Region::Store& each : after_level[level - 1]) {
        Region::Store& copy = chunks.stores.emplace_back(to_chunks(each));
        copy.guard = both(copy.guard, less(position_in({chunk_, within_}), length_of(region_.columns)));
      }
      parts_.insert(parts_.end(), {chunks, whole});
    }
    if (!map_follows) return;
    Region& map = parts_.emplace_back(Region{region_.rows + region_.columns});
    TermCopier to_map = copier(map);
    for (const Region::Store& each : after_level[last]) map.stores.push_back(to_map(each));
  }

  /// Each chunk's row holds the total of the chunk before it, so the scan of those is where each one starts.
  void split_scan() {
    Region totals;
    Region starts{order_.rows, {chunk_}};
    Region scans;
    TermCopier to_totals = chunk_copier(totals, 1, [](TermId, Term& copy) {
      if (copy.kind == Kind::Scan) copy.kind = Kind::Reduce;
      return std::nullopt;
    });
    TermCopier to_scans = chunk_copier(scans, 0, [&](TermId id, Term& copy) -> std::optional<TermId> {
      if (copy.kind != Kind::Scan) return std::nullopt;
      const DType type = compute_type(copy.dtype);
      const int total = add_scratch(region_.terms[id], 0, chunk_slots());
      const int start = add_scratch(region_.terms[id], 0, chunk_slots());
      store(totals, total, chunk_slot(), to_totals(id));
      const TermId each = starts.terms.load(total, type, chunk_slot());
      store(starts, start, chunk_slot(),
            starts.terms.add({.kind = Kind::Scan, .dtype = type, .operands = {each}, .reducer = copy.reducer}));
      const TermId before = scans.terms.apply(Op::Cast, {scans.terms.load(start, type, chunk_slot())}, copy.dtype);
      return scans.terms.apply(reducer_op(copy.reducer), {before, scans.terms.add(copy)});
    });
    const Index inside = less(position_in({chunk_, within_}), length_of(region_.columns));
    for (const Region::Store& each : region_.stores) {
      Region::Store& copy = scans.stores.emplace_back(to_scans(each));
      copy.guard = both(copy.guard, region_.per_column(each) ? inside : less(chunk_.index(), 1));
    }
    parts_ = {totals, starts, scans};
  }

  const Region& region_;
  Tiling order_;
  Axis chunk_;
  Axis within_;
  std::vector<bool> varies_;
  std::vector<SizedTensor> tensors_;
  std::map<TermId, int> totals_;
  std::vector<Region> parts_;
};

}  // namespace

bool can_split(const Region& region) {
  for (TermId id = 0; id < region.terms.size(); ++id) {
    if (region.terms[id].kind != Kind::Scan) continue;
    const auto is_scan = [&](TermId source) { return region.terms[source].kind == Kind::Scan; };
    if (region.terms[id].reducer > Reducer::Min ||
        std::ranges::any_of(region.terms.needed_by(region.terms.sources(id)), is_scan)) {
      return false;
    }
  }
  return volume(region.columns) >= kShortestSplit;
}

SplitReduction split_reduction(const Region& region, int64_t chunk_length) {
  Split split(region, chunk_length);
  return {split.regions(), split.scratch()};
}

int64_t chunk_length_near(const Axes& columns, int64_t wanted, double slack, int64_t unit) {
  int64_t inner = 1;
  for (size_t d = columns.size(); d-- > 0; inner *= columns[d].extent) {
    if (inner * columns[d].extent < wanted && d > 0) continue;
    const int64_t count = std::max<int64_t>(wanted / inner, 1);
    const int64_t step = inner == 1 ? 16 : 1;
    const int64_t most = std::min(static_cast<int64_t>(slack * static_cast<double>(count)), count + 4095);
    for (int64_t each = round_up(count, step); each <= most; each += step) {
      if (columns[d].extent % each == 0) return inner * each;
    }
    return inner == 1 ? round_up(count, unit) : inner * count;
  }
  return wanted;
}

void offer_chunks(const Region& region, int64_t length, const std::function<Plans(const Region&)>& first,
                  const Context& context, Plans& plans) {
  const SplitReduction split = split_reduction(region, length);
  Plans choices = first(with_digit_axes(split.regions[0]));
  choices.resize(std::min(choices.size(), kChunkPlansKept));
  for (size_t n = 1; n < split.regions.size() && !choices.empty(); ++n) {
    const Plan::Step step = best_step(split.regions[n], context);
    for (Plan& plan : choices) plan.steps.push_back(step);
  }
  for (Plan& plan : choices) {
    plan.subject = summary(region);
    plan.parameters.add("split", length,
                        has_gemm(region) ? "; split-K in chunks of {0}" : "; split into chunks of {0}");
    plan.scratch.insert(plan.scratch.begin(), split.scratch.begin(), split.scratch.end());
    offer(std::move(plan), context, plans);
  }
}

}  // namespace warpsmith::strategy

// Scatters that reduce many rows of channels into each of a few, as k-means sums its clusters. The entries are sorted
// by where they go. A thread then reduces a run of them in registers, and makes atomics only where a segment ends.
#include <algorithm>
#include <bit>

#include "compiler/strategy/select/sorts.h"
#include "compiler/strategy/tiling.h"

namespace warpsmith::strategy {
namespace {

using namespace schedule;

constexpr Strategy kSortedSegments = {"sorted_segments", "sorted segments"};
constexpr int64_t kLeastChannels = 8;
constexpr int64_t kLeastSegment = 8;  // entries, on average
constexpr int64_t kEntriesAtOnce = 8;

/// A scatter's rows, cut by whether its one looked-up index varies along them. A key has that index above the entry.
struct Segments {
  TermId lookup;
  Axes entries;
  Axes channels;
  int index_bits;
  int entry_bits;

  DType key_type() const { return index_bits + entry_bits <= 32 ? DType::I32 : DType::I64; }
  int shift() const { return 8 * size_of(key_type()) - index_bits; }
  /// Keys are signed.
  int64_t middle() const { return int64_t{1} << (index_bits - 1); }
};

int bits_below(const Index& count) {
  return std::max(1, static_cast<int>(std::bit_width(static_cast<uint64_t>(count.range().high - 1))));
}

std::optional<Segments> segments_of(const Region& region) {
  if (!region.columns.empty() || region.stores.size() != 1) return std::nullopt;
  const Region::Store& store = region.stores[0];
  const std::vector<TermId> lookups = lookups_in(store.offset);
  if (!store.reducer || !store.guard.is(1) || lookups.size() != 1) return std::nullopt;
  Segments found{lookups[0]};
  for (const Axis& axis : in_memory_order(region).rows)
    (region.terms.varying({axis}, {})[found.lookup] ? found.entries : found.channels).push_back(axis);
  const Index& bound = region.terms[found.lookup].bound;
  found.index_bits = bits_below(bound);
  found.entry_bits = bits_below(length_of(found.entries));
  const bool suits = !uses_any(store.offset, found.entries) && volume(found.channels) >= kLeastChannels &&
                     volume(found.entries) >= kLeastSegment * usual(bound) && found.index_bits <= 30 &&
                     found.entry_bits <= 30;
  return suits ? std::optional(found) : std::nullopt;
}

/// The region that stores the sorted keys in the last of `tensors`.
Region sorting(const Region& region, const Segments& segments, const std::vector<SizedTensor>& tensors) {
  const Axis entry = Axis::of("key", length_of(segments.entries));
  Region sorts{{}, {Axis::of("rank", entry.length())}, {}, {}, tensors, region.sizes};
  Terms& terms = sorts.terms;
  const DType type = segments.key_type();
  const Index index = TermCopier(region.terms, terms,
                                 point_at(segments.entries, entry.index()))(region.terms.variable(segments.lookup));
  const TermId centred = terms.iota(type, index - segments.middle());
  const TermId high = terms.apply(Op::ShiftLeft, {centred, terms.constant(type, {0, segments.shift()})});
  const TermId sorted = terms.add({.kind = Term::Kind::Sort,
                                   .dtype = type,
                                   .operands = {terms.apply(Op::Or, {high, terms.iota(type, entry.index())})},
                                   .index = position_in(sorts.columns),
                                   .field = segments.shift(),
                                   .own = {entry}});
  sorts.stores = {{static_cast<int>(tensors.size()) - 1, position_in(sorts.columns), sorted}};
  return sorts;
}

class SegmentKernel {
 public:
  SegmentKernel(const Region& region, const Segments& segments, const std::vector<SizedTensor>& tensors, int64_t run,
                const Context& context)
      : region_(region),
        segments_(segments),
        store_(region.stores[0]),
        builder_(tensors, context),
        keys_(builder_.parameter(static_cast<int>(tensors.size()) - 1)),
        count_(length_of(segments.entries)),
        run_(run) {
    Kernel& kernel = builder_.kernel;
    const int64_t width =
        dividing_vector(segments.channels.back().length(), vector_length(accesses_of(region), context.target));
    const Index vectors = length_of(segments.channels) / width;
    const int64_t lanes = std::min(next_power_of_two(usual(vectors)), kSmallBlock);
    const Axis block = builder_.axis(kernel.grid, "block", ceil_div(count_, run * (kSmallBlock / lanes)));
    const Axis part = builder_.axis(kernel.grid, "part", ceil_div(vectors, lanes));
    const Axis group = builder_.axis(kernel.threads, "group", kSmallBlock / lanes);
    const Axis lane = builder_.axis(kernel.threads, "lane", lanes);
    entry_ = builder_.axis(kernel.registers, "e", kEntriesAtOnce);
    vector_ = builder_.axis(kernel.registers, "v", width);
    first_ = position_in({block, group}) * run;
    const Index vector = position_in({part, lane});
    channels_.place(segments.channels, vector * width + vector_.index(), less(vector, vectors));
  }

  Plan::Step build() {
    const DType type = region_.tensors[store_.tensor].dtype;
    total_ = builder_.state("total", *store_.reducer, type, {vector_.name});
    const std::string nothing = builder_.read(builder_.state("nothing", *store_.reducer, type, {}));
    builder_.loop("step", run_ / entry_.extent, [&](const Index& step) {
      const Index start = first_ + step * entry_.extent;
      const std::string keys = key_at(start + entry_.index());
      const std::string next = index_of(key_at(start + entry_.index() + 1));
      const std::string indices = index_of(keys);
      const std::string ends = builder_.apply(Op::Cast, {builder_.apply(Op::NotEqual, {indices, next})}, DType::I32);
      Emitter emitter(region_, builder_, channels_);
      const std::string entries = builder_.apply(Op::And, {keys, number((int64_t{1} << segments_.entry_bits) - 1)});
      emitter.placement.place(segments_.entries, Index::axis(trusted("entry", entries, count_), count_), 1);
      emitter.load_first({store_.value});
      const std::string values = emitter(store_.value);
      for (int64_t n = 0; n < entry_.extent; ++n) {
        const auto own = [&](const std::string& tile) {
          return builder_.define(tile, Pick{{}, tile, {entry_.name}, {n}});
        };
        builder_.add(Accumulate{total_, {own(values)}, {}, 0, less(start + n, count_)});
        builder_.when(less(0, Index::axis(trusted("ends", own(ends), 2), 2)), [&] {
          pass_on(own(indices));
          builder_.add(Assign{total_, nothing});
        });
      }
    });
    builder_.when(less(first_, count_), [&] { pass_on(index_of(key_at(first_ + run_))); });
    return builder_.finish("segments");
  }

 private:
  std::string number(int64_t value) { return builder_.define("number", Constant{{}, keys_.dtype, {0, value}}); }
  std::string trusted(std::string_view name, const std::string& value, const Index& bound) {
    return builder_.define(name, Lookup{{}, value, bound, 1, true});
  }
  std::string key_at(const Index& place) {
    return builder_.define("key", Load{{}, {keys_.name, min(place, count_ - 1)}});
  }
  std::string index_of(const std::string& key) {
    const std::string centred = builder_.apply(Op::ShiftRight, {key, number(segments_.shift())});
    return builder_.apply(Op::Add, {centred, number(segments_.middle())});
  }

  void pass_on(const std::string& index) {
    Emitter emitter(region_, builder_, channels_);
    emitter.known[segments_.lookup] = trusted("index", index, region_.terms[segments_.lookup].bound);
    emitter.known[store_.value] = builder_.read(total_);
    emitter.store(store_);
  }

  const Region& region_;
  const Segments& segments_;
  const Region::Store& store_;
  Builder builder_;
  Array keys_;
  Index count_;
  int64_t run_;
  Axis entry_, vector_;
  Index first_;  // of the thread's entries
  Placement channels_;
  std::string total_;
};

}  // namespace

void offer_sorted_segments(const Region& region, const Context& context, Plans& plans) {
  const std::optional<Segments> segments = segments_of(region);
  if (!segments) return;
  std::vector<SizedTensor> tensors = region.tensors;
  tensors.emplace_back("by_segment", segments->key_type(), length_of(segments->entries));
  const Plan sorts = sort_plans(sorting(region, *segments, tensors), context)[0];
  for (const int64_t run : {16, 64, 128}) {
    Plan plan{kSortedSegments, {}, summary(region), sorts.steps, sorts.scratch};
    plan.parameters.add("run", run, " in runs of {0}");
    plan.scratch.insert(plan.scratch.begin(), tensors.back());
    plan.steps.emplace_back(SegmentKernel(region, *segments, tensors, run, context).build()).kernel.note =
        plan.description();
    offer(std::move(plan), context, plans);
  }
}

}  // namespace warpsmith::strategy

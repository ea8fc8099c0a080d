// Scatters into few elements. Atomics on one line of global memory are serialised, so each block reduces its share into
// bins of its own in shared memory. Where there is room, lanes have separate copies of a bin, in different banks.

#include <algorithm>
#include <bit>

#include "compiler/strategy/accesses.h"
#include "compiler/strategy/emitter.h"
#include "compiler/strategy/tiling.h"

namespace warpsmith::strategy {
namespace {

using namespace schedule;

constexpr Strategy kPrivateBins = {"private_bins", "privatised bins"};
constexpr int64_t kBinThreads = 512;
constexpr int kMostTermsToUnroll = 64;
constexpr int64_t kLeastUpdatesOfABin = 4;  // in one block, to pay for clearing it and adding it on

class PrivateBins {
 public:
  PrivateBins(const Region& region, int64_t blocks, int64_t copies, const Context& context)
      : region_(region), builder_(region.tensors, context), copies_(copies) {
    block_ = builder_.axis(builder_.kernel.grid, "block", blocks);
    thread_ = builder_.axis(builder_.kernel.threads, "thread", kBinThreads);
    for (const Region::Store& store : region.stores) {
      const SizedTensor& tensor = region.tensors[store.tensor];
      bins_.push_back(builder_.shared("bins", tensor.dtype, tensor.span() * copies));
    }
  }

  Plan build() {
    for (size_t n = 0; n < bins_.size(); ++n) clear(bins_[n], *region_.stores[n].reducer);
    builder_.add(Barrier{});
    scatter_share();
    builder_.add(Barrier{});
    for (size_t n = 0; n < bins_.size(); ++n) pass_on(bins_[n], region_.stores[n]);
    Parameters parameters;
    parameters.add("blocks", block_.extent, " in {0} block{s}").add("copies", copies_, ", {0} for each element");
    return builder_.finish("map", region_, kPrivateBins, parameters);
  }

 private:
  void for_each_of(int64_t count, const std::function<void(const Index&)>& body) {
    builder_.loop("round", ceil_div(count, kBinThreads),
                  [&](const Index& round) { body(round * kBinThreads + thread_.index()); });
  }

  void clear(const Array& bins, Reducer reducer) {
    const std::string nothing = builder_.read(builder_.state("nothing", reducer, bins.dtype, {}));
    for_each_of(bins.elements, [&](const Index& at) {
      builder_.add(Store{{bins.name, at}, nothing, {}, less(at, bins.elements)});
    });
  }

  void scatter_share() {
    const Axes rows = in_memory_order(region_).rows;
    const Axis unroll =
        builder_.axis(builder_.kernel.registers, "i", region_.terms.size() > kMostTermsToUnroll ? 1 : 4);
    const Axis vector = builder_.axis(builder_.kernel.registers, "j", dividing_vector(length_of(rows), 4));
    const Index vectors = length_of(rows) / vector.extent;
    const int64_t at_once = block_.extent * unroll.extent * kBinThreads;
    builder_.loop("step", ceil_div(vectors, at_once), [&](const Index& step) {
      const Index own = step * at_once + position_in({unroll, block_, thread_});
      Emitter emitter(region_, builder_, {});
      emitter.placement.place(rows, own * vector.extent + vector.index(), less(own, vectors));
      std::vector<TermId> roots;
      for (const Region::Store& store : region_.stores) std::ranges::copy(store.sources(), std::back_inserter(roots));
      emitter.load_first(roots);
      for (size_t n = 0; n < bins_.size(); ++n) {
        const Region::Store& store = region_.stores[n];
        const Element bin{bins_[n].name, emitter(store.offset) * copies_ + thread_.index() % copies_};
        const Index guard = both(emitter(store.guard), emitter.placement.all_guards());
        builder_.add(Store{bin, emitter(store.value), {}, guard, store.reducer});
      }
    });
  }

  void pass_on(const Array& bins, const Region::Store& store) {
    const int64_t count = bins.elements / copies_;
    const Axis copy = builder_.axis(builder_.kernel.registers, "copy", copies_);
    for_each_of(count, [&](const Index& bin) {
      const Element each{bins.name, bin * copies_ + (copy.index() + thread_.index()) % copies_};
      const std::string total = builder_.state("total", *store.reducer, bins.dtype, {});
      builder_.add(Accumulate{total,
                              {builder_.define("part", Load{{}, each, {}, less(bin, count)})},
                              copies_ == 1 ? Names{} : Names{copy.name}});
      builder_.add(Store{{builder_.parameter(store.tensor, true).name, bin},
                         builder_.read(total),
                         {},
                         less(bin, count),
                         store.reducer});
    });
  }

  const Region& region_;
  Builder builder_;
  int64_t copies_;
  Axis block_, thread_;
  std::vector<Array> bins_;
};

}  // namespace

void offer_private_bins(const Region& region, const Context& context, Plans& plans) {
  int64_t bins = 0;
  int64_t bytes = 0;
  for (const Region::Store& store : region.stores) {
    const SizedTensor& tensor = region.tensors[store.tensor];
    // Every element of the span is reduced into, so none may belong to another tensor.
    if (!store.reducer || !tensor.sized_span().is_constant() || tensor.span() != tensor.numel()) return;
    bins += tensor.span();
    bytes += tensor.span() * size_of(tensor.dtype);
  }
  if (!region.columns.empty() || bins == 0) return;
  const Memories& memories = context.target.memories();
  for (const int resident : {1, 2}) {
    const int64_t share = std::max(kLeastUpdatesOfABin * bins, 4 * kBinThreads);
    const int64_t blocks =
        std::min<int64_t>(volume(region.rows) / share, int64_t{resident} * context.target.multiprocessors);
    const int64_t room = (context.target.shared_bytes_per_block / resident - memories.reserved_shared_bytes) / bytes;
    if (blocks == 0 || room == 0) continue;
    const int64_t worthwhile = volume(region.rows) / blocks / (kLeastUpdatesOfABin * bins);
    for (const int64_t copies : {std::min<int64_t>({room, worthwhile, memories.banks}), int64_t{1}})
      offer(PrivateBins(region, blocks, static_cast<int64_t>(std::bit_floor(uint64_t(copies))), context).build(),
            context, plans);
  }
}

}  // namespace warpsmith::strategy

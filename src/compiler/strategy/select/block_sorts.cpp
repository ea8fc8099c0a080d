// The sorted keys reach the rest of the region through shared memory, so that work is tiled as any other is.
#include <algorithm>
#include <set>

#include "compiler/strategy/select/sorts.h"
#include "compiler/strategy/tiling.h"

namespace warpsmith::strategy {
namespace {

using namespace schedule;

constexpr Strategy kBlockSort = {"block_sort", "a bitonic network"};
constexpr int64_t kMostHeldBytes = 128;  // of keys, in a thread's state
constexpr int64_t kKeysAtOnce = 16;      // that a thread loads
constexpr int64_t kLeastFiltered = 3;    // keys in a thread
constexpr int64_t kMostUnroll = 4;

/// A row's `threads` keep its `first` keys in runs, `inner` to a thread, and take in `outer` such sets at each step.
struct Network {
  int64_t first;
  int64_t threads;
  int64_t inner;
  int64_t outer;
  bool filters = false;  // the threads load the whole row as `inner` keys each, and a run has one key to a thread
};

class BlockSort {
 public:
  BlockSort(const Region& region, const Keys& keys, const Network& network, Builder& builder, Emitter& row,
            const Axis& thread)
      : region_(region),
        keys_(keys),
        network_(network),
        builder_(builder),
        row_(row),
        row_keys_(keys.region, builder, row.placement),
        thread_(thread),
        outer_(builder.axis(builder.kernel.registers, "set", network.outer)),
        inner_(builder.axis(builder.kernel.registers, "k", network.inner)),
        steps_(ceil_div(length_of(keys.region.columns), network.threads * network.inner * network.outer)) {
    if (steps_.range().high == 1) steps_ = 1;
  }

  void run(const Axis& row_thread) {
    find_statistics();
    const Axis inner = network_.filters ? Axis{} : inner_;
    const std::string state = network_.filters ? filtered(row_thread) : streamed();
    const int64_t run = network_.first / inner.extent;

    // The swizzle puts the vectors of neighbouring threads in different banks.
    const int swizzle = builder_.target.memories().banks * builder_.target.memories().bank_bytes;
    const int64_t elements = round_up(row_thread.extent * network_.first, swizzle / size_of(keys_.type));
    const Array sorted = builder_.shared("sorted", keys_.type, elements, swizzle);
    const Index start = row_thread.index() * network_.first;
    const Index own = start + position_in({thread_, inner});
    const Index holds = less(thread_.index(), run);
    builder_.add(Store{{sorted.name, own}, builder_.read(state), builder_.widest(sorted, own, holds), holds});
    builder_.add(Barrier{network_.threads <= builder_.target.subgroup_size()});
    row_.provide = [&builder = builder_, &terms = region_.terms, sorted, start](
                       Emitter& self, TermId id) -> std::optional<std::string> {
      if (terms[id].kind != Term::Kind::Sort) return std::nullopt;
      const Index at = start + self(terms[id].index);
      const Index guard = self.placement.all_guards();
      return builder.define("key", Load{{}, {sorted.name, at}, builder.widest(sorted, at, guard), guard});
    };
  }

 private:
  void merge_runs(const std::string& state, const Axis& inner) {
    if (network_.first < network_.threads * inner.extent)
      builder_.add(Sort{state, {}, {}, thread_.name, inner.name, network_.first});
  }

  std::string streamed() {
    std::string state = builder_.state("smallest", Reducer::Min, keys_.type, {inner_.name});
    for_each_step([&](Emitter& emitter, const Index& inside) {
      builder_.add(Sort{state, keys_.emit(builder_, emitter, inside), outer_.name, thread_.name, inner_.name,
                        network_.first, steps_.is(1)});
    });
    merge_runs(state, inner_);
    return state;
  }

  std::string smallest_of(const std::string& keys, const Axis& sets) {
    std::string state = builder_.state("smallest", Reducer::Min, keys_.type, {});
    builder_.add(Sort{state, keys, sets.name, thread_.name, {}, network_.first, /*fresh=*/true});
    merge_runs(state, {});
    return state;
  }

  /// The k smallest keys are held by the k threads whose own smallest are, so only theirs are sorted.
  std::string filtered(const Axis& row_thread) {
    const int64_t count = length_of(region_.columns).range().high;
    std::string keys;
    for_each_step([&](Emitter& emitter, const Index& inside) { keys = keys_.emit(builder_, emitter, inside); });
    const std::string least = builder_.state("least", Reducer::Min, keys_.type, {});
    builder_.add(Accumulate{least, {keys}, {inner_.name}});
    const std::string own = builder_.read(least);
    const Array limits = builder_.shared("limits", keys_.type, row_thread.extent);
    const Element limit{limits.name, row_thread.index()};
    builder_.add(Store{limit, builder_.read(smallest_of(own, {})), {}, equal(thread_.index(), count - 1)});
    builder_.add(Barrier{});
    const Index slot = slot_of(own, builder_.define("limit", Load{{}, limit}), count);

    const Array held = builder_.shared("candidates", keys_.type, row_thread.extent * inner_.extent * count);
    const Index start = row_thread.index() * inner_.extent * count;
    builder_.add(Store{{held.name, start + inner_.index() * count + slot}, keys, {}, less(slot, count)});
    builder_.add(Barrier{});
    const Axis sets = builder_.axis(builder_.kernel.registers, "set", ceil_div(inner_.extent * count, thread_.extent));
    const Index place = position_in({sets, thread_});
    const Index inside = less(place, inner_.extent * count);
    const std::string candidates = builder_.define("candidate", Load{{}, {held.name, start + place}, {}, inside});
    return smallest_of(keys_.padded(builder_, candidates, inside), sets);
  }

  /// Numbers the threads whose key is below the limit, and then those at it. All others get at least `count`.
  Index slot_of(const std::string& own, const std::string& limit, int64_t count) {
    constexpr int64_t kHalf = 16;  // one scan counts both kinds, in the halves of a word
    const auto number = [&](int64_t value) { return builder_.define("number", Constant{{}, DType::I32, {0, value}}); };
    const auto low_half = [&](const std::string& word) {
      return builder_.apply(Op::And, {word, number((1 << kHalf) - 1)});
    };
    const std::string is_below = builder_.apply(Op::Less, {own, limit});
    const std::string is_at = builder_.apply(Op::Equal, {own, limit});
    const std::string one = builder_.apply(
        Op::Where, {is_below, number(1), builder_.apply(Op::Where, {is_at, number(1 << kHalf), number(0)})});
    const std::string total = builder_.state("so_far", Reducer::Sum, DType::I32, {});
    const std::string running = builder_.fresh("running");
    builder_.add(Scan{{running}, total, one, {}, thread_.name});
    const std::string before = builder_.apply(Op::Sub, {running, one});
    const std::string among_equals = builder_.apply(
        Op::Add, {low_half(builder_.read(total)), builder_.apply(Op::ShiftRight, {before, number(kHalf)})});
    const std::string slot = builder_.apply(
        Op::Where, {is_below, low_half(before), builder_.apply(Op::Where, {is_at, among_equals, number(count)})});
    return Index::axis(builder_.define("slot", Lookup{{}, slot, thread_.extent + 1, 1, /*trusted=*/true}),
                       thread_.extent + 1);
  }

  /// The order in which keys arrive does not matter, so neighbouring threads load neighbouring vectors.
  void for_each_step(const std::function<void(Emitter&, const Index& inside)>& visit) {
    const Index length = length_of(keys_.region.columns);
    const std::vector<Access> accesses = accesses_of(keys_.region);
    const int64_t widest = accesses.empty() ? 1 : vector_length(accesses, builder_.target);
    const int64_t width = dividing_vector(length, dividing_vector(network_.inner, widest));
    builder_.loop("step", steps_, [&](const Index& step) {
      const Index round = (step * outer_.extent + outer_.index()) * (inner_.extent / width) + inner_.index() / width;
      const Index vector = round * thread_.extent + thread_.index();
      const Index inside = less(vector, length / width);
      Emitter emitter = row_keys_;
      emitter.placement.place(keys_.region.columns, vector * width + inner_.index() % width, inside);
      visit(emitter, inside);
    });
  }

  void find_statistics() {
    const Terms& terms = keys_.region.terms;
    States states{terms};
    for (TermId id = 0; id < terms.size(); ++id) {
      if (!terms[id].reduces_columns()) continue;
      if (states.find(id) == nullptr) {
        const std::string state = states.all.emplace_back(id, row_keys_.add_state(terms[id], {})).second;
        for_each_step([&](Emitter& emitter, const Index&) { emitter.accumulate(terms[id], state, {outer_, inner_}); });
        if (thread_.extent > 1) builder_.add(Combine{state, thread_.name});
      }
      row_keys_.known[id] = row_keys_.field(terms[id], *states.find(id));
    }
    for (const auto& [id, copy] : keys_.statistics) row_.known[id] = row_keys_.known.at(copy);
  }

  const Region& region_;
  const Keys& keys_;
  Network network_;
  Builder& builder_;
  Emitter& row_;
  Emitter row_keys_;
  Axis thread_, outer_, inner_;
  Index steps_;
};

Plan plan_of(const Region& region, const Keys& keys, const Network& network, const Context& context) {
  Tiling tiling = in_memory_order(region);
  tiling.columns = region.columns;
  tiling.columns_fastest = true;
  tiling.column_threads = network.threads;
  tiling.row_threads = std::max<int64_t>(1, kSmallBlock / network.threads);
  const int64_t each = next_power_of_two(ceil_div(volume(region.columns), network.threads));
  const int64_t widest = context.target.memories().vector_bytes / size_of(keys.type);
  tiling.column_vector = dividing_vector(region.columns.back().length(), std::min(each, widest));
  tiling.column_unroll = std::min(kMostUnroll, each / tiling.column_vector);
  tiling.prologue = [&](Builder& builder, Emitter& row, const Axis& row_thread, const Axis& column_thread) {
    BlockSort(region, keys, network, builder, row, column_thread).run(row_thread);
  };
  Plan plan = tiled_plan(region, tiling, context);
  plan.strategy = kBlockSort;
  plan.parameters = {};
  plan.parameters.add("threads", network.threads, " on {0} thread{s} a row")
      .add("inner", network.inner, ", {0} key{s} each");
  if (network.outer > 1) plan.parameters.add("outer", network.outer, ", {0} times over");
  if (network.filters) plan.parameters.flag("filtered", "; only the best threads' keys are sorted");
  plan.steps[0].kernel.name = "sort";
  plan.steps[0].kernel.note = plan.description();
  return plan;
}

}  // namespace

void offer_block_sorts(const Region& region, const Context& context, Plans& plans) {
  const Keys keys(region);
  const ThreadLimits& limits = context.target.features().threads;
  const int64_t longest = keys.region.columns[0].longest();
  const int64_t first = next_power_of_two(length_of(region.columns).range().high);
  const int64_t most = std::min(first, kMostHeldBytes / size_of(keys.type));
  for (int64_t threads = ceil_div(first, most); threads <= limits.block; threads *= 2) {
    const int64_t least = ceil_div(first, threads);
    for (const int64_t inner : std::set{least, std::clamp<int64_t>(4, least, most), most}) {
      const int64_t sets = ceil_div(longest, threads * inner);
      const int64_t outer = std::min(sets, ceil_div(kKeysAtOnce, inner));
      // Half of the threads would be idle, or a few would loop over lines that they use only a part of.
      if (threads * inner >= 2 * next_power_of_two(longest) || (sets > 2 * outer && threads < limits.subgroup))
        continue;
      offer(plan_of(region, keys, {first, threads, inner, outer}, context), context, plans);
    }
    const int64_t each = round_up(ceil_div(longest, threads), 2);
    if (threads >= 2 * first && longest >= kLeastFiltered * threads && each * size_of(keys.type) <= 2 * kMostHeldBytes)
      offer(plan_of(region, keys, {first, threads, each, 1, /*filters=*/true}, context), context, plans);
  }
}

}  // namespace warpsmith::strategy

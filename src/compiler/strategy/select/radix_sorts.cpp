// For each digit from the lowest, one launch counts the digits of each tile of a row, and one moves the tile's keys to
// their places. No block waits for another. Rows are padded to whole tiles with the highest key, which stays last.
#include <algorithm>
#include <set>

#include "compiler/strategy/select/sorts.h"
#include "compiler/strategy/tiling.h"

namespace warpsmith::strategy {
namespace {

using namespace schedule;

constexpr Strategy kRadixSort = {"radix_sort", "a radix sort"};
constexpr int kDigitBits = 8;
constexpr int kWidestOnlyDigit = 11;
constexpr int64_t kMostItems = 16;        // of a thread
constexpr int64_t kMostSummedTiles = 32;  // whose counts each block adds up itself; more get a scan
constexpr int64_t kShortestRow = 128;

/// Bits of a key.
struct Digit {
  int first;
  int bits;
};

/// Each warp has a tally of every digit, and shared memory holds only so many.
constexpr int64_t kTallies = 8;

int64_t sorting_threads(const Target& target) { return std::min(kLargeBlock, kTallies * target.subgroup_size()); }

std::vector<Digit> digits_of(const Term& sort, const Target& target) {
  const int end = 8 * size_of(sort.dtype);
  const int bits = end - sort.field;
  const int64_t tallies = sorting_threads(target) / target.subgroup_size();
  const bool is_one =
      bits <= kWidestOnlyDigit && 2 * (tallies * size_of(DType::I32) << bits) <= target.shared_bytes_per_block;
  const auto width = static_cast<int>(ceil_div(bits, is_one ? 1 : ceil_div(bits, kDigitBits)));
  std::vector<Digit> digits;
  for (int first = sort.field; first < end; first += width) digits.push_back({first, std::min(width, end - first)});
  return digits;
}

/// What the launches of a sort agree on.
struct Layout {
  Index rows;
  Index tiles;
  int64_t threads;
  int64_t items;
  int64_t bins;

  int64_t tile() const { return threads * items; }
  Index padded() const { return tiles * tile(); }
  bool scans() const { return tiles.range().high > kMostSummedTiles; }
  Index count_at(const Index& row, const Index& tile, const Index& bin) const {
    return scans() ? (row * bins + bin) * tiles + tile : (row * tiles + tile) * bins + bin;
  }
};

/// One launch, with a block for each tile.
class TileKernel {
 public:
  TileKernel(const Keys& keys, const std::vector<SizedTensor>& tensors, const Layout& layout, Digit digit,
             const Context& context)
      : keys_(keys), layout_(layout), digit_(digit), builder_(tensors, context) {
    Kernel& kernel = builder_.kernel;
    row_ = builder_.axis(kernel.grid, "row", layout.rows);
    tile_ = builder_.axis(kernel.grid, "tile", layout.tiles);
    thread_ = builder_.axis(kernel.threads, "thread", layout.threads);
    item_ = builder_.axis(kernel.registers, "i", layout.items);
    own_bin_ = builder_.axis(kernel.registers, "b", layout.bins / layout.threads);
    counts_ = builder_.shared("counts", DType::I32, layout.bins);
  }

  /// The keys come from the tensor `from`, or with -1 from the region's terms; those are then stored in `made`.
  Plan::Step count(int from, int made, int counts) {
    const std::string key = read_keys(from);
    if (from < 0) store_key(made, tile_.index() * layout_.tile() + in_warp_order(), key);
    builder_.add(Store{{counts_.name, bin()}, integer(0)});
    builder_.add(Barrier{});
    builder_.add(Store{{counts_.name, digit_of(key)}, integer(1), {}, 1, Reducer::Sum});
    builder_.add(Barrier{});
    const Element to{builder_.parameter(counts, true).name, layout_.count_at(row_.index(), tile_.index(), bin())};
    builder_.add(Store{to, load("count", counts_, bin())});
    return builder_.finish("count_digits");
  }

  /// With no `counts`, the tile is the whole row. The keys go to the tensor `to`, or else on to the work of `rest`.
  Plan::Step move(int from, int counts, int to, const Region* rest) {
    const std::string key = read_keys(from);
    const Index digit = digit_of(key);
    const std::string rank = builder_.fresh("rank");
    const auto [before, total] = counts < 0 ? std::pair<std::string, std::string>() : counted(counts);
    builder_.add(Rank{rank, digit.as_atom()->name, item_.name, counts_.name});

    // Sorting the tile in shared memory first makes the keys of one digit neighbours when they are stored.
    const Array starts = builder_.shared("starts", DType::I32, layout_.bins);
    const Array shifts = builder_.shared("shifts", DType::I32, counts < 0 ? 1 : layout_.bins);
    const Array staged = builder_.shared("staged", keys_.type, layout_.tile());
    const std::string start = exclusive_sum(load("count", counts_, bin()));
    builder_.add(Store{{starts.name, bin()}, start});
    if (counts >= 0) {
      const std::string in_row = builder_.apply(Op::Add, {exclusive_sum(total), before});
      builder_.add(Store{{shifts.name, bin()}, builder_.apply(Op::Sub, {in_row, start})});
    }
    builder_.add(Barrier{});
    const std::string in_tile = builder_.apply(Op::Add, {load("start", starts, digit), rank});
    builder_.add(Store{{staged.name, trusted("slot", in_tile, layout_.tile())}, key});
    builder_.add(Barrier{});

    Index place = position_in({item_, thread_});
    const std::string sorted = load("sorted", staged, place);
    if (counts >= 0) {
      const Names parts = {load("shift", shifts, digit_of(sorted)),
                           builder_.define("slot", Iota{{}, DType::I32, place})};
      place = trusted("place", builder_.apply(Op::Add, parts), layout_.padded());
    }
    if (rest == nullptr) {
      store_key(to, place, sorted);
    } else {
      Emitter emitter(*rest, builder_, {});
      emitter.placement.place(rest->rows, row_.index(), 1);
      emitter.placement.place(rest->columns, place);
      emitter.known[keys_.sort] = sorted;
      emitter.store_all();
    }
    return builder_.finish("sort_by_digit");
  }

 private:
  Index bin() const { return position_in({thread_, own_bin_}); }

  /// The order in which a Rank counts.
  Index in_warp_order() const {
    const int lanes = builder_.target.subgroup_size();
    return (thread_.index() / lanes * item_.extent + item_.index()) * lanes + thread_.index() % lanes;
  }

  std::string integer(int64_t value, DType type = DType::I32) {
    return builder_.define("number", Constant{{}, type, {0, value}});
  }
  std::string load(std::string_view name, const Array& array, const Index& at) {
    return builder_.define(name, Load{{}, {array.name, at}});
  }
  Index trusted(std::string_view name, const std::string& value, const Index& bound) {
    return Index::axis(builder_.define(name, Lookup{{}, value, bound, 1, true}), bound);
  }

  std::string read_keys(int from) {
    const Index place = tile_.index() * layout_.tile() + in_warp_order();
    if (from >= 0) return load("key", builder_.parameter(from), row_.index() * layout_.padded() + place);
    Emitter emitter(keys_.region, builder_, {});
    emitter.placement.place(keys_.region.rows, row_.index(), 1);
    emitter.placement.place(keys_.region.columns, place);
    return keys_.emit(builder_, emitter, emitter.placement.all_guards());
  }

  void store_key(int tensor, const Index& place, const std::string& key) {
    builder_.add(Store{{builder_.parameter(tensor, true).name, row_.index() * layout_.padded() + place}, key});
  }

  /// The digit with the sign in it is shifted down with that sign, and so runs from minus half its range.
  Index digit_of(const std::string& key) {
    const int64_t values = int64_t{1} << digit_.bits;
    const std::string shifted = builder_.apply(Op::ShiftRight, {key, integer(digit_.first, keys_.type)});
    const std::string low = builder_.apply(Op::Cast, {shifted}, DType::I32);
    const bool is_signed = digit_.first + digit_.bits == 8 * size_of(keys_.type);
    const std::string other = integer(is_signed ? values / 2 : values - 1);
    return trusted("digit", builder_.apply(is_signed ? Op::Add : Op::And, {low, other}), values);
  }

  std::string exclusive_sum(const std::string& value) {
    const std::string state = builder_.state("so_far", Reducer::Sum, DType::I32, {});
    const std::string running = builder_.fresh("running");
    builder_.add(Scan{{running}, state, value, {}, thread_.name, own_bin_.name});
    return builder_.apply(Op::Sub, {running, value});
  }

  /// How many of each digit the tiles before this one have, and how many the row has.
  std::pair<std::string, std::string> counted(int tensor) {
    const Array counts = builder_.parameter(tensor);
    const auto of_tile = [&](const Index& tile, const Index& guard) {
      return builder_.define("count", Load{{}, {counts.name, layout_.count_at(row_.index(), tile, bin())}, {}, guard});
    };
    if (layout_.scans()) {
      std::string before = of_tile(tile_.index() - 1, less(0, tile_.index()));
      return {std::move(before), of_tile(layout_.tiles - 1, 1)};
    }
    const Axis other = builder_.axis(builder_.kernel.registers, "other", layout_.tiles.range().high);
    const Names over = other.extent > 1 ? Names{other.name} : Names{};
    const std::string each = of_tile(other.index(), less(other.index(), layout_.tiles));
    const std::string before = builder_.state("before", Reducer::Sum, DType::I32, {own_bin_.name});
    const std::string total = builder_.state("total", Reducer::Sum, DType::I32, {own_bin_.name});
    builder_.add(Accumulate{before, {each}, over, 0, less(other.index(), tile_.index())});
    builder_.add(Accumulate{total, {each}, over});
    std::string earlier = builder_.read(before);
    return {std::move(earlier), builder_.read(total)};
  }

  const Keys& keys_;
  const Layout& layout_;
  Digit digit_;
  Builder builder_;
  Axis row_, tile_, thread_, item_, own_bin_;
  Array counts_;
};

class RadixSort {
 public:
  RadixSort(const Region& region, const Keys& keys, int64_t items, const Context& context)
      : region_(region),
        keys_(keys),
        context_(context),
        digits_(digits_of(region.terms[keys.sort], context.target)),
        layout_{length_of(region.rows),
                ceil_div(length_of(keys.region.columns), sorting_threads(context.target) * items),
                sorting_threads(context.target), items,
                std::max(sorting_threads(context.target), int64_t{1} << digits_[0].bits)},
        tensors_(region.tensors) {
    if (layout_.tiles.range().high == 1) layout_.tiles = 1;
  }

  Plan build() {
    plan_ = {kRadixSort, {}, summary(region_)};
    plan_.parameters.add("passes", std::ssize(digits_), " of {0} digit{s}")
        .add("tile", layout_.tile(), " in tiles of {0}");
    int from = -1;
    for (const Digit& digit : digits_) {
      int counts = -1;
      if (!layout_.tiles.is(1)) counts = count(digit, from);
      const bool ends = &digit == &digits_.back() && rest_is_map();
      const int to = ends ? -1 : keys_other_than(from);
      plan_.steps.push_back(kernel(digit).move(from, counts, to, ends ? &region_ : nullptr));
      from = to;
    }
    if (from >= 0) finish_from(from);
    plan_.scratch.insert(plan_.scratch.begin(), tensors_.begin() + std::ssize(region_.tensors), tensors_.end());
    for (Plan::Step& step : plan_.steps) step.kernel.note = plan_.description();
    return std::move(plan_);
  }

 private:
  TileKernel kernel(Digit digit) const { return {keys_, tensors_, layout_, digit, context_}; }

  int scratch(const std::string& name, DType type, const Index& elements) {
    const auto [known, is_new] = scratch_.emplace(name, tensors_.size());
    if (is_new) tensors_.emplace_back(name, type, elements);
    return known->second;
  }

  int keys_other_than(int tensor) {
    const int first = scratch("keys", keys_.type, layout_.rows * layout_.padded());
    return first != tensor ? first : scratch("moved_keys", keys_.type, layout_.rows * layout_.padded());
  }

  /// The first count stores the keys that it makes, so that the move sees the same bits. Gives the tensor of counts.
  int count(Digit digit, int& from) {
    const Index elements = layout_.rows * layout_.tiles * layout_.bins;
    const int counts = scratch("counts", DType::I32, elements);
    const int made = from < 0 ? keys_other_than(-1) : from;
    plan_.steps.push_back(kernel(digit).count(from, made, counts));
    from = made;
    if (!layout_.scans()) return counts;

    const int running = scratch("running_counts", DType::I32, elements);
    Region scan{{Axis::of("bin", layout_.rows * layout_.bins)},
                {Axis::of("tile", layout_.tiles)},
                {},
                {},
                tensors_,
                region_.sizes};
    const Index at = position_in(scan.rows + scan.columns);
    const TermId each = scan.terms.load(counts, DType::I32, at);
    scan.stores = {{running, at, scan.terms.add({.kind = Term::Kind::Scan, .dtype = DType::I32, .operands = {each}})}};
    if (!scan_) scan_ = best_step(scan, context_);
    plan_.steps.push_back(*scan_);
    return running;
  }

  bool rest_is_map() const {
    const auto per_column = [&](const Region::Store& store) { return region_.per_column(store); };
    return !region_.has(Term::Kind::Reduce) && !region_.has(Term::Kind::Scan) &&
           std::ranges::all_of(region_.stores, per_column);
  }

  void finish_from(int sorted) {
    Region rest = with_sort_replaced(region_, [&](Terms& terms, const Term& sort) {
      return terms.load(sorted, sort.dtype, position_in(region_.rows) * layout_.padded() + sort.index);
    });
    rest.tensors = tensors_;
    Plan last = plans_for(rest, context_.target)[0];
    plan_.steps.insert(plan_.steps.end(), last.steps.begin(), last.steps.end());
    plan_.scratch = std::move(last.scratch);
  }

  const Region& region_;
  const Keys& keys_;
  const Context& context_;
  std::vector<Digit> digits_;
  Layout layout_;
  std::vector<SizedTensor> tensors_;
  std::map<std::string, int> scratch_;
  std::optional<Plan::Step> scan_;
  Plan plan_;
};

}  // namespace

void offer_radix_sorts(const Region& region, const Context& context, Plans& plans) {
  const Keys keys(region);
  const int64_t longest = keys.region.columns[0].longest();
  if (longest < kShortestRow) return;
  const int64_t whole_row = ceil_div(longest, sorting_threads(context.target));
  for (const int64_t items : std::set{std::min(whole_row, kMostItems), std::min(whole_row, kMostItems / 2),
                                      std::min(whole_row, kMostItems / 4)})
    offer(RadixSort(region, keys, items, context).build(), context, plans);
}

}  // namespace warpsmith::strategy

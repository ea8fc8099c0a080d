// The blocks take turns along each written tensor too. One region's run gives those of its tensors, which give those of
// the other regions that touch them.
#include "compiler/strategy/block_shares.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "compiler/strategy/accesses.h"
#include "ir/support/ranges.h"

namespace warpsmith::strategy {
namespace {

std::vector<int64_t> divisors_downwards(int64_t number) {
  std::set<int64_t, std::greater<>> divisors;
  for (int64_t n = 1; n * n <= number; ++n) {
    if (number % n == 0) divisors.insert({n, number / n});
  }
  return {divisors.begin(), divisors.end()};
}

class ShareFinder {
 public:
  explicit ShareFinder(const std::vector<Region>& regions) : regions_(regions) {
    std::set<int> written;
    for (const Region& region : regions) {
      for (const Region::Store& store : region.stores) written.insert(store.tensor);
    }
    for (const Region& region : regions) {
      std::erase_if(accesses_.emplace_back(accesses_of(region)),
                    [&](const Access& access) { return !written.contains(access.tensor); });
    }
  }

  BlockShares run(int64_t most_blocks) {
    const auto rows = transformed(regions_, [](const Region& region) { return volume(region.rows); });
    const auto fewest = std::ranges::min_element(rows);
    const int64_t common = std::reduce(rows.begin(), rows.end(), int64_t{0}, std::gcd<int64_t, int64_t>);
    for (const int64_t blocks : divisors_downwards(common)) {
      if (blocks == 1 || blocks > most_blocks) continue;
      for (const int64_t run : divisors_downwards(*fewest / blocks)) {
        shares_ = {blocks, std::vector<int64_t>(regions_.size())};
        tensor_runs_.clear();
        if (settle(fewest - rows.begin(), run) && settle_the_rest()) return shares_;
      }
    }
    return {1, rows};
  }

 private:
  bool settle_the_rest() {
    const auto is_known = [&](const Access& access) { return tensor_runs_.contains(access.tensor); };
    for (size_t left = regions_.size() - 1; left > 0; --left) {
      size_t next = std::ranges::find(shares_.runs, 0) - shares_.runs.begin();
      for (size_t n = regions_.size(); n-- > 0;) {
        if (shares_.runs[n] == 0 && std::ranges::any_of(accesses_[n], is_known)) next = n;
      }
      const std::vector<int64_t> runs = divisors_downwards(volume(regions_[next].rows) / shares_.blocks);
      if (std::ranges::none_of(runs, [&](int64_t run) { return settle(next, run); })) return false;
    }
    return true;
  }

  /// Gives a region this run, if each block then keeps to its own turns in every tensor.
  bool settle(size_t place, int64_t run) {
    const Axes& rows = regions_[place].rows;
    const Index block = Index::axis("(block)", shares_.blocks);
    const Index turn = Index::axis("(turn)", volume(rows) / shares_.blocks / run);
    const Bindings point = point_at(rows, (turn * shares_.blocks + block) * run + Index::axis("(row)", run));
    std::map<int, int64_t> known = tensor_runs_;
    for (const Access& access : accesses_[place]) {
      const Index offset = access.offset.substitute(point);
      const int64_t elements = known.emplace(access.tensor, offset.factor_of("(block)")).first->second;
      if (elements <= 0 || offset / elements % shares_.blocks != block) return false;
    }
    tensor_runs_ = std::move(known);
    shares_.runs[place] = run;
    return true;
  }

  const std::vector<Region>& regions_;
  std::vector<std::vector<Access>> accesses_;  // of each region, to tensors that any writes
  BlockShares shares_;                         // with a run of 0 until it is settled
  std::map<int, int64_t> tensor_runs_;
};

}  // namespace

BlockShares share_among_blocks(const std::vector<Region>& regions, int64_t most_blocks) {
  return ShareFinder(regions).run(most_blocks);
}

}  // namespace warpsmith::strategy

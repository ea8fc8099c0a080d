#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

namespace warpsmith::sparse {

struct Profile;

/// Where a sparse matrix has entries, as compressed rows. A row may hold a column twice, and in any order.
class Structure {
 public:
  /// A number for each entry, below `bound`.
  struct Indices {
    std::vector<int32_t> values;
    int64_t bound = 0;
  };

  /// The first of `indices` are the columns. An InputError names the first offset or index that is illegal.
  Structure(std::vector<int32_t> offsets, std::vector<Indices> indices);
  ~Structure();

  int64_t rows() const { return std::ssize(offsets_) - 1; }
  int64_t columns() const { return indices_[0].bound; }
  int64_t entries() const { return offsets_.back(); }
  const std::vector<int32_t>& offsets() const { return offsets_; }
  const std::vector<Indices>& indices() const { return indices_; }
  int32_t length(int64_t row) const { return offsets_[row + 1] - offsets_[row]; }
  /// The columns of the rows from `first` to just before `end`.
  std::span<const int32_t> columns_of(int64_t first, int64_t end) const {
    return std::span(indices_[0].values).subspan(offsets_[first], offsets_[end] - offsets_[first]);
  }
  std::span<const int32_t> columns_of(int64_t row) const { return columns_of(row, row + 1); }

  /// Made by the first call.
  const Profile& profile() const;

 private:
  std::vector<int32_t> offsets_;
  std::vector<Indices> indices_;
  mutable std::once_flag profiled_;
  mutable std::unique_ptr<Profile> profile_;
};

/// Calls `work` on all cores, for runs of at most `run` that cover 0 to `count` - 1.
void for_runs(int64_t count, int64_t run, const std::function<void(int64_t first, int64_t end)>& work);

/// The structure of a product of two sparse matrices, and what each of its entries sums. With these known, new values
/// take one ragged sum, in a fixed order and with no hash table.
struct SpgemmStructure {
  std::shared_ptr<const Structure> result;  // its columns rise in each row
  /// A row for each entry of the result, and an entry for each term: the right operand's entry, and then the left's.
  std::shared_ptr<const Structure> pairs;
};

/// Undecided if there are too many terms to list.
SpgemmStructure spgemm_structure(const Structure& left, const Structure& right);

}  // namespace warpsmith::sparse

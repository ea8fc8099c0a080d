#pragma once

#include "apps/sparse/structure.h"

namespace warpsmith::sparse {

/// What plans are chosen by. The figures on blocks and locality come from runs of rows spread over the matrix.
struct Profile {
  static constexpr int64_t kMostDiagonals = 63;
  /// The rows of each sampled run: a multiple of every block's height, and of a warp.
  static constexpr int64_t kSampledRun = 192;
  static constexpr int64_t kNeighbours = 64;

  /// The matrix as a matrix of small dense blocks, each of which holds an entry or more.
  struct Blocking {
    int64_t rows = 1;
    int64_t columns = 1;
    double fill = 1;               // the share of the blocks' elements that are entries
    std::vector<int32_t> lengths;  // of the sampled rows of blocks
  };

  /// How near to each other the values of an index array lie.
  struct Locality {
    double distinct = 1;             // values for each entry, among kNeighbours rows
    double distinct_in_cluster = 1;  // the same among rows that are near in the graph of a square matrix
    double distinct_sectors = 1;     // the same for eights of values
    double lines_across = 1;         // runs of 32 values for each entry, among the nth entries of 32 rows
    double lines_along = 1;          // the same among 32 entries that follow each other
    int64_t spread = 0;              // the widest range of a run of rows
    int64_t usual_spread = 0;        // the median range
  };

  explicit Profile(const Structure& structure);

  /// The entries in rows that are longer than `length`, within a factor of two of it.
  int64_t entries_beyond(int64_t length) const;
  /// The share of the entries that lie in the `count` columns that have most.
  double hot_share(double count) const;

  uint64_t digest = 0;
  int64_t shortest = 0;
  int64_t longest = 0;
  int64_t empty_rows = 0;
  double mean = 0;
  double deviation = 0;
  /// Whether the columns of every row rise.
  bool canonical = true;
  /// The farthest that an entry lies from the main diagonal.
  int64_t bandwidth = 0;
  /// Column minus row for each diagonal that has an entry; empty if there are more than kMostDiagonals.
  std::vector<int64_t> diagonals;
  /// The first is of single entries; the others are those that are worth trying, the largest last.
  std::vector<Blocking> blockings;
  std::vector<Locality> localities;  // for each index array

 private:
  void count_rows(const Structure& structure);
  void find_hot_columns(const Structure& structure);

  std::vector<int64_t> entries_by_length_;  // by the bits in the row's length
  std::vector<double> hot_shares_;          // of the hottest 1, 2, 4, ... columns
};

/// The columns, those with most entries first.
std::vector<int32_t> columns_by_heat(const Structure& structure);

/// The distinct columns of blocks `width` wide that the rows from `first` to just before `end` touch, in order.
void block_columns_of(const Structure& structure, int64_t first, int64_t end, int64_t width,
                      std::vector<int32_t>& found);

}  // namespace warpsmith::sparse

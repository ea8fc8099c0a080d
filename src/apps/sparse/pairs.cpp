#include <algorithm>
#include <numeric>

#include "apps/sparse/structure.h"
#include "ir/support/error.h"
#include "ir/support/parallel.h"

namespace warpsmith::sparse {
namespace {

constexpr int64_t kMostTerms = int64_t{1} << 30;
constexpr int64_t kTermsOfPart = 1 << 18;

/// The result's entries in a run of rows.
struct Part {
  int64_t first_row = 0;
  int64_t end_row = 0;
  std::vector<int32_t> columns;
  std::vector<int32_t> ends;  // of each one's terms
};

/// For each row and one more, its first term.
std::vector<int64_t> term_offsets(const Structure& left, const Structure& right) {
  std::vector<int64_t> offsets(left.rows() + 1);
  for_runs(left.rows(), 4096, [&](int64_t first, int64_t end) {
    for (int64_t row = first; row < end; ++row) {
      for (const int32_t middle : left.columns_of(row)) offsets[row + 1] += right.length(middle);
    }
  });
  std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
  return offsets;
}

}  // namespace

SpgemmStructure spgemm_structure(const Structure& left, const Structure& right) {
  if (left.columns() != right.rows()) {
    fail("a matrix of {} x {} can't be multiplied by one of {} x {}", left.rows(), left.columns(), right.rows(),
         right.columns());
  }
  const std::vector<int64_t> terms = term_offsets(left, right);
  if (terms.back() > kMostTerms) {
    fail<Undecided>(
        "this product of sparse matrices has {} terms, and a plan lists at most {}; multiply runs of rows apart",
        terms.back(), kMostTerms);
  }
  std::vector<Part> parts;
  for (int64_t row = 0; row < left.rows(); row = parts.back().end_row) {
    const int64_t end = std::ranges::upper_bound(terms, terms[row] + kTermsOfPart) - terms.begin();
    parts.push_back({row, std::min(end, left.rows())});
  }

  std::vector<Structure::Indices> operands(2);
  parallel_for(2, [&](size_t n) {
    operands[n] = {std::vector<int32_t>(terms.back()), (n == 0 ? right : left).entries()};
  });
  std::vector<int32_t> offsets(left.rows() + 1);
  parallel_for(parts.size(), [&](size_t number) {
    Part& part = parts[number];
    std::vector<uint64_t> keys;  // a column, and a place in `found`
    std::vector<std::pair<int32_t, int32_t>> found;
    for (int64_t row = part.first_row; row < part.end_row; ++row) {
      keys.clear();
      found.clear();
      int32_t left_entry = left.offsets()[row];
      for (const int32_t middle : left.columns_of(row)) {
        int32_t right_entry = right.offsets()[middle];
        for (const int32_t column : right.columns_of(middle)) {
          keys.push_back(static_cast<uint64_t>(column) << 32 | found.size());
          found.emplace_back(right_entry++, left_entry);
        }
        ++left_entry;
      }
      std::ranges::sort(keys);
      for (size_t n = 0; n < keys.size(); ++n) {
        const int64_t term = terms[row] + static_cast<int64_t>(n);
        std::tie(operands[0].values[term], operands[1].values[term]) = found[keys[n] & UINT32_MAX];
        if (n + 1 < keys.size() && keys[n + 1] >> 32 == keys[n] >> 32) continue;
        part.columns.push_back(static_cast<int32_t>(keys[n] >> 32));
        part.ends.push_back(static_cast<int32_t>(term + 1));
        ++offsets[row + 1];
      }
    }
  });

  std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
  std::vector<Structure::Indices> columns(1);
  columns[0] = {std::vector<int32_t>(offsets.back()), right.columns()};
  std::vector<int32_t> ends(offsets.back() + 1);
  parallel_for(parts.size(), [&](size_t n) {
    std::ranges::copy(parts[n].columns, columns[0].values.begin() + offsets[parts[n].first_row]);
    std::ranges::copy(parts[n].ends, ends.begin() + offsets[parts[n].first_row] + 1);
  });
  return {std::make_shared<Structure>(std::move(offsets), std::move(columns)),
          std::make_shared<Structure>(std::move(ends), std::move(operands))};
}

}  // namespace warpsmith::sparse

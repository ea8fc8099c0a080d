#pragma once

#include "apps/sparse/structure.h"

namespace warpsmith::sparse {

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

// A left-looking sparse Cholesky factorization of the damped normal equations, a level of the tree at a time. Every sum
// has a fixed order. Blocks are padded to the widest variable.
#pragma once

#include "apps/solve/elimination.h"
#include "apps/solve/views.h"

namespace warpsmith::solve {

class SparseCholesky {
 public:
  /// Orders the free variables, and adds the tables. `tables` has the views'.
  SparseCholesky(const Problem& problem, const Model& model, int64_t most_products, Tables& tables);

  /// Whether the graph was not cut into clusters, and whether no other block was left out either.
  bool is_whole() const { return is_whole_; }
  bool is_exact() const { return is_whole_ && !has_self_edges_; }
  /// From each set's "block" and the stored Jacobians.
  void factorize(Sequence& sequence) const;
  /// From each set's "residual" to its "preconditioned".
  void apply(Sequence& sequence) const;

 private:
  void add_matrix(const Problem& problem, const std::vector<Table>& vertices, const Elimination& pattern,
                  Tables& tables);
  void add_levels(const Elimination& pattern, Tables& tables);

  void assemble(Sketch& s) const;
  void subtract_products(Sketch& s) const;
  void divide_by_pivots(Sketch& s) const;
  void substitute(Sketch& s, bool transposed) const;

  const Model& model_;
  int width_ = 0;
  bool is_whole_ = true;
  bool has_self_edges_ = false;
  std::vector<Binding> factorizing_, forward_, backward_;  // for each level
};

}  // namespace warpsmith::solve

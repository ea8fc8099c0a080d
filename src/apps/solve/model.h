#pragma once

#include <fmt/core.h>

#include "apps/solve/factor_model.h"
#include "apps/solve/sketch.h"

namespace warpsmith::solve {

enum class Preconditioner : uint8_t { Auto, BlockJacobi, Cholesky };

/// Like "values0" or "offsets1_0". No user's name reaches a graph.
template <class... Numbers>
std::string named(std::string stem, int first, Numbers... more) {
  stem += std::to_string(first);
  ((stem += "_" + std::to_string(more)), ...);
  return stem;
}

/// All that a solver's kernels depend on, which is nothing of the data.
struct Model {
  struct Set {
    Manifold manifold;
    int storage;
    int freedom;
    Index count;
  };

  struct Kind {
    FactorModel factor;
    std::vector<int> sets;  // of its slots
    int data_width;
    Index count;
    int base = 0;  // the slot in whose order the slots' parts of a product meet: the eliminated one, if it has that
  };

  /// A kind's factors, sorted by the variable of one slot. An eliminated variable has one row of them. Any other has
  /// short segments, so that one with many factors keeps many warps busy.
  struct View {
    int kind;
    int slot;
    int set;
    Index rows;

    std::string name(const std::string& stem) const { return named(stem, kind, slot); }
  };

  Model(const Problem& problem, Preconditioner wanted);

  bool is_base(const View& view) const { return view.slot == kinds[view.kind].base; }
  bool eliminates_in(const Kind& kind) const { return kind.sets[kind.base] == eliminated; }
  const View& view_of(int kind, int slot) const;

  DType dtype;
  std::vector<Set> sets;
  std::vector<Kind> kinds;
  std::vector<View> views;
  int eliminated = -1;       // the set that the Schur complement takes out
  std::vector<int> reduced;  // the others
  bool factorizes = false;   // whether the preconditioner is a sparse Cholesky factor, and not block Jacobi
  bool stores_jacobians = true;
};

/// The factors of a view, in a stage.
class ViewSketch {
 public:
  ViewSketch(Sketch& sketch, const Model& model, const Model::View& view);

  /// Each factor's row of a tensor that has one for each variable of a slot.
  SmallMatrix of_slot(int slot, const std::string& stem, int width) const {
    return of_slot(slot, stem, width, model_.dtype);
  }
  /// Each factor's row of a tensor that is in the order of another of the kind's views.
  SmallMatrix of_view(int slot, const std::string& name, int width) const;
  /// At the points in the tensors of that stem.
  Linearized linearized(const std::string& stem = "values") const;

  /// This slot's Jacobian, as it was stored or computed again. With `places`, the stored one of those factors.
  SmallMatrix jacobian(const Value& places = {}) const;
  void store_jacobian(const Linearized& linearized) const;

  RaggedRows rows() const { return {sketch_.table(view_.name("offsets"), view_.rows + 1), kind_.count}; }

 private:
  /// The variable of each factor in a slot, or of each row in the view's own. Nothing if the rows are the variables.
  Value places_of(int slot) const;
  SmallMatrix of_slot(int slot, const std::string& stem, int width, DType type) const;

  Sketch& sketch_;
  const Model& model_;
  const Model::View& view_;
  const Model::Kind& kind_;
};

Value is_fixed(Sketch& sketch, const Model& model, int set);
/// With zeros for the set's fixed variables.
SmallMatrix unless_fixed(Sketch& sketch, const Model& model, int set, const SmallMatrix& of_variables);

/// For each variable of a set that is not eliminated, the sum of its segments' rows in the tensors of that stem.
Value sum_of_segments(Sketch& sketch, const Model& model, int set, const std::string& stem, int width);

}  // namespace warpsmith::solve

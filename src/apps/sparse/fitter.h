#pragma once

#include "apps/sparse/fit.h"
#include "compiler/pipeline.h"

namespace warpsmith::sparse {

/// A ragged region's plan for one choice. Its first scratch tensors are the tables.
struct Candidate {
  Plan plan;
  std::vector<Table> tables;
};

/// Chooses the plan of one ragged region whose rows are a known matrix's.
class RegionFitter {
 public:
  /// Nothing unless the part walks the rows of one of the operator's matrices.
  static std::unique_ptr<RegionFitter> of(const Operator& op, const Fusion::Part& part, const Target& target,
                                          const std::string& prefix);

  /// Gives device memory for a graph input that holds a structure, and null for any other.
  using MatrixInput = std::function<const void*(int input)>;

  FittedRegion choose(Device& device, const FitOptions& options, const MatrixInput& matrix_input);

  const Operator::Matrix& matrix;
  Candidate chosen;

 private:
  RegionFitter(const Operator::Matrix& matrix, const Fusion::Part& part, Form form, const Target& target,
               const std::string& prefix);

  void rank(const FitOptions& options);
  /// Nothing if the choice needs more than the target has.
  std::optional<Candidate> build(const Choice& choice);
  /// Adds a trial to `result` for each choice that is run.
  std::vector<double> time(Device& device, std::span<const Choice> choices, const MatrixInput& matrix_input,
                           FittedRegion& result);
  std::vector<double> race(Device& device, std::span<const Candidate> candidates,
                           const MatrixInput& matrix_input) const;

  const Fusion::Part& part_;
  const Target& target_;
  Form form_;
  Job job_;
  DemandCounter demands_;
  Arranger arranger_;
  Ranked ranked_;
  int64_t table_bytes_ = 0;
  std::map<std::string, std::optional<Arranged>> arranged_;
};

}  // namespace warpsmith::sparse

#pragma once

#include "apps/solve/levenberg_marquardt.h"
#include "runtime/export/folder.h"

namespace warpsmith::solve {

/// Whether Jacobians are stored for the linear solver, or computed again in each of its steps. A GPU races the two.
enum class Jacobians : uint8_t { Auto, Stored, Recomputed };

struct SolverOptions {
  int64_t max_iterations = 200;
  /// It has converged once a step promises less than this share of the cost.
  double tolerance = 1e-6;
  Preconditioner preconditioner = Preconditioner::Auto;
  Jacobians jacobians = Jacobians::Auto;
  /// Of two blocks, in one factorization.
  int64_t most_products = 1 << 24;
  std::function<void(const std::string&)> progress;
};

struct Outcome {
  /// A factor that is not finite.
  struct Fault {
    int kind = 0;
    int64_t factor = 0;
    bool in_derivative = false;
  };

  bool converged = false;
  std::string reason;
  std::vector<double> costs;  // at the start, and after each iteration
  int64_t linear_steps = 0;
  double seconds = 0;
  std::optional<Fault> fault;
};

/// Levenberg-Marquardt for one problem, as one program. Its kernels depend on the residuals and not on the data.
class Solver {
 public:
  Solver(const Problem& problem, std::shared_ptr<Device> device, SolverOptions options);
  Solver(const Solver&) = delete;
  Solver& operator=(const Solver&) = delete;

  /// Starts from the problem's values. The host waits only at the end, and to report progress.
  Outcome solve(int64_t most_iterations);
  std::vector<double> values(int set) const;

  /// Like "conjugate gradients with block Jacobi".
  std::string method() const;
  int64_t device_bytes() const;
  /// Those of an export for C, with the problem's own inputs.
  std::vector<File> exported(const std::string& name);

 private:
  struct Tensor {
    TensorSpec spec;
    Memory memory;
    std::string start;  // of one that a solve changes
  };

  void add_tensor(TensorSpec spec, std::string bytes, bool changes);
  void add_tensors(const Problem& problem);
  const Tensor& tensor(const std::string& name) const;
  std::string download(const Tensor& tensor) const;
  void restart();

  Sequence sequence(const std::vector<Tensor>& more = {});
  /// With a workspace of its own.
  StreamWork bound(Compiled compiled, const std::vector<Tensor>& more = {}) const;
  bool storing_is_faster();
  std::optional<Outcome::Fault> find_fault();

  std::shared_ptr<Device> device_;
  SolverOptions options_;
  Model model_;
  Tables tables_;
  Stages stages_;
  std::optional<SparseCholesky> factor_;
  std::vector<Tensor> tensors_;
  Compiled compiled_;
  std::vector<const Stages::Stage*> called_;
  StreamWork run_;
};

}  // namespace warpsmith::solve

// Runs the solver that Caspar generates for benchmarks/speed/solver.py.
#include "solver.h"

/// `trace` gets the seconds and the cost after each iteration, and the result is their number.
extern "C" int solve_bundle(int cameras, int points, int count, const float* camera_values, const float* point_values,
                            const unsigned* camera_indices, const unsigned* point_indices, const float* pixels,
                            double damping, int linear_steps, int iterations, double* trace, size_t* bytes) {
  caspar::SolverParams<double> parameters;
  parameters.diag_init = damping;
  parameters.solver_iter_max = iterations;
  parameters.pcg_iter_max = linear_steps;
  parameters.pcg_rel_error_exit = 1e-2;
  caspar::GraphSolver solver(parameters, cameras, points, count);
  solver.SetCamNodesFromStackedHost(camera_values, 0, cameras);
  solver.SetPointNodesFromStackedHost(point_values, 0, points);
  solver.SetReprojectionCamIndicesFromHost(camera_indices, count);
  solver.SetReprojectionPointIndicesFromHost(point_indices, count);
  solver.SetReprojectionPixelDataFromStackedHost(pixels, 0, count);
  solver.finish_indices();
  cudaDeviceSynchronize();
  const caspar::SolveResult result = solver.solve(false, true);
  for (const caspar::IterationData& each : result.iterations) {
    *trace++ = each.dt_tot;
    *trace++ = each.score_best;
  }
  *bytes = solver.get_allocation_size();
  return static_cast<int>(result.iterations.size());
}

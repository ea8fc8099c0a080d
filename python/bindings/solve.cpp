#include <nanobind/ndarray.h>

#include "bindings.h"

namespace warpsmith::python {
namespace {

template <class T>
using HostArray = nb::ndarray<const T, nb::c_contig, nb::device::cpu>;

template <class T>
std::span<const T> span_of(const HostArray<T>& array) {
  return {array.data(), array.size()};
}

template <class T>
nb::ndarray<nb::numpy, T> array_of(std::vector<T> numbers) {
  auto* kept = new std::vector<T>(std::move(numbers));
  const nb::capsule owner(kept, [](void* own) noexcept { delete static_cast<std::vector<T>*>(own); });
  return {kept->data(), {kept->size()}, owner};
}

using VariableFields = std::tuple<std::string, solve::Manifold, HostArray<double>, HostArray<bool>>;
using SlotFields = std::pair<int, HostArray<int64_t>>;
using FactorFields = std::tuple<std::string, Graph, std::vector<SlotFields>, HostArray<double>,
                                std::vector<std::vector<double>>, solve::Loss::Kind, double>;

solve::Problem problem_of(const std::vector<VariableFields>& variables, const std::vector<FactorFields>& factors,
                          DType dtype) {
  solve::Problem problem{.dtype = dtype};
  for (const auto& [name, manifold, values, fixed] : variables)
    problem.variables.push_back({name, manifold, span_of(values), span_of(fixed)});
  for (const auto& [name, residual, slots, data, constants, loss, scale] : factors) {
    const auto slot_of = [](const SlotFields& slot) { return solve::Factors::Slot{slot.first, span_of(slot.second)}; };
    problem.factors.push_back({name, residual, transformed(slots, slot_of), span_of(data), constants, {loss, scale}});
  }
  return problem;
}

void bind_solver_choices(nb::module_& module) {
  using namespace solve;
  nb::enum_<Space>(module, "Space")
      .value("REAL", Space::Real)
      .value("SO2", Space::SO2)
      .value("SO3", Space::SO3)
      .value("SE2", Space::SE2)
      .value("SE3", Space::SE3)
      .value("SIM3", Space::Sim3);
  nb::enum_<Loss::Kind>(module, "Loss")
      .value("SQUARED", Loss::Kind::Squared)
      .value("HUBER", Loss::Kind::Huber)
      .value("CAUCHY", Loss::Kind::Cauchy);
  nb::enum_<Preconditioner>(module, "Preconditioner")
      .value("AUTO", Preconditioner::Auto)
      .value("JACOBI", Preconditioner::BlockJacobi)
      .value("CHOLESKY", Preconditioner::Cholesky);
  nb::enum_<Jacobians>(module, "Jacobians")
      .value("AUTO", Jacobians::Auto)
      .value("STORED", Jacobians::Stored)
      .value("RECOMPUTED", Jacobians::Recomputed);
  nb::class_<SolverOptions>(module, "SolverOptions")
      .def(nb::init<>())
      .def_rw("max_iterations", &SolverOptions::max_iterations)
      .def_rw("tolerance", &SolverOptions::tolerance)
      .def_rw("preconditioner", &SolverOptions::preconditioner)
      .def_rw("jacobians", &SolverOptions::jacobians)
      .def_rw("most_products", &SolverOptions::most_products)
      .def_rw("progress", &SolverOptions::progress, nb::arg("value").none());
}

void bind_problem_files(nb::module_& module) {
  using solve::ProblemFile;
  const auto records_of = [](const ProblemFile& file) {
    nb::dict all;
    for (const auto& [tag, own] : file.records) {
      all[tag.c_str()] =
          dict_of("width"_a = own.width, "sets"_a = own.sets, "numbers"_a = array_of(own.numbers),
                  "indices"_a = array_of(own.indices), "lines"_a = array_of(own.lines), "fixed"_a = own.fixed);
    }
    return all;
  };
  const auto with_values = [](const ProblemFile& file, const std::map<std::string, HostArray<double>>& given) {
    std::map<std::string, std::vector<double>> values;
    for (const auto& [tag, array] : given) values[tag] = {array.data(), array.data() + array.size()};
    return as_bytes(file.with_values(values));
  };
  nb::class_<ProblemFile>(module, "ProblemFile")
      .def(nb::init<std::string, std::string>(), "name"_a, "text"_a, Unlocked())
      .def_prop_ro("is_bal", &ProblemFile::is_bal)
      .def_ro("lists_vertices", &ProblemFile::lists_vertices)
      .def("records", records_of)
      .def("with_values", with_values, "values"_a);
}

}  // namespace

void bind_solve(nb::module_& module) {
  using namespace solve;
  bind_solver_choices(module);
  bind_problem_files(module);
  const auto fault_of = [](const Outcome& outcome) {
    const auto& fault = outcome.fault;
    return fault ? std::optional(std::tuple(fault->kind, fault->factor, fault->in_derivative)) : std::nullopt;
  };
  nb::class_<Outcome>(module, "SolveOutcome")
      .def_ro("converged", &Outcome::converged)
      .def_ro("reason", &Outcome::reason)
      .def_ro("costs", &Outcome::costs)
      .def_ro("linear_steps", &Outcome::linear_steps)
      .def_ro("seconds", &Outcome::seconds)
      .def_prop_ro("fault", fault_of);
  const auto make = [](Solver* solver, const std::vector<VariableFields>& variables,
                       const std::vector<FactorFields>& factors, bool in_float64, std::shared_ptr<Device> device,
                       const SolverOptions& options) {
    new (solver)
        Solver(problem_of(variables, factors, in_float64 ? DType::F64 : DType::F32), std::move(device), options);
  };
  const auto write_export = [](Solver& solver, const std::string& folder, const std::string& name) {
    write_export_folder(folder, solver.exported(name));
  };
  nb::class_<Solver>(module, "Solver")
      .def("__init__", make, "variables"_a, "factors"_a, "in_float64"_a, "device"_a, "options"_a, Unlocked())
      .def("solve", &Solver::solve, "most_iterations"_a, Unlocked())
      .def(
          "values", [](const Solver& solver, int set) { return array_of(solver.values(set)); }, "set"_a)
      .def_prop_ro("method", &Solver::method)
      .def_prop_ro("device_bytes", &Solver::device_bytes)
      .def("export", write_export, "folder"_a, "name"_a, Unlocked());
}

}  // namespace warpsmith::python

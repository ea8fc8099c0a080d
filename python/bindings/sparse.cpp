#include <nanobind/ndarray.h>

#include <algorithm>
#include <utility>

#include "bindings.h"

namespace warpsmith::python {
namespace {

using sparse::Structure;
using Numbers = nb::ndarray<const int32_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using SharedStructure = std::shared_ptr<const Structure>;
using MatrixFields = std::tuple<int64_t, int64_t, int64_t, uintptr_t, uintptr_t, uintptr_t>;

std::vector<int32_t> copy_of(const Numbers& numbers) { return {numbers.data(), numbers.data() + numbers.size()}; }

/// An array that keeps `owner` alive.
nb::ndarray<nb::numpy, uint8_t> bytes_at(const void* data, int64_t count, nb::handle owner) {
  return {const_cast<void*>(data), {static_cast<size_t>(count)}, owner};
}

nb::dict profile_fields(const Structure& structure) {
  const sparse::Profile& profile = structure.profile();
  const auto bytes = [](const sparse::Profile::Blocking& each) {
    return (1 + 1.0 / static_cast<double>(each.rows * each.columns)) / each.fill;
  };
  const auto& blocking = *std::ranges::min_element(profile.blockings, {}, bytes);
  const bool has_many_diagonals = profile.diagonals.empty() && structure.entries() > 0;
  return dict_of("rows"_a = structure.rows(), "columns"_a = structure.columns(), "entries"_a = structure.entries(),
                 "shortest_row"_a = profile.shortest, "mean_row"_a = profile.mean,
                 "row_deviation"_a = profile.deviation, "longest_row"_a = profile.longest,
                 "empty_rows"_a = profile.empty_rows, "bandwidth"_a = profile.bandwidth,
                 "diagonals"_a = (has_many_diagonals ? std::nullopt : std::optional(profile.diagonals.size())),
                 "block"_a = std::vector{blocking.rows, blocking.columns}, "block_fill"_a = blocking.fill,
                 "column_reuse"_a = 1 / profile.localities[0].distinct);
}

void bind_structure(nb::module_& module) {
  nb::class_<Structure>(module, "Structure")
      .def(
          "__init__",
          [](Structure* self, const Numbers& offsets, const std::vector<std::pair<Numbers, int64_t>>& indices) {
            std::vector<Structure::Indices> copies;
            for (const auto& [numbers, bound] : indices) copies.push_back({copy_of(numbers), bound});
            new (self) Structure(copy_of(offsets), std::move(copies));
          },
          "offsets"_a, "indices"_a)
      .def_prop_ro("rows", &Structure::rows)
      .def_prop_ro("entries", &Structure::entries)
      .def_prop_ro("bounds",
                   [](const Structure& self) { return transformed(self.indices(), &Structure::Indices::bound); })
      .def("array",
           [](nb::pointer_and_handle<Structure> self, size_t number) {
             const std::vector<int32_t>& numbers =
                 number == 0 ? self.p->offsets() : self.p->indices().at(number - 1).values;
             return bytes_at(numbers.data(), 4 * std::ssize(numbers), self.h);
           })
      .def("profile", profile_fields);
  module.def(
      "product_structure",
      [](const Structure& left, const Structure& right) {
        const sparse::SpgemmStructure product = sparse::spgemm_structure(left, right);
        return std::pair(product.result, product.pairs);
      },
      "left"_a, "right"_a, Unlocked());
}

nb::list trials_of(const sparse::Fitted& fitted) {
  nb::list trials;
  for (const sparse::FittedRegion& region : fitted.ragged) {
    for (const sparse::FittedRegion::Trial& trial : region.trials) {
      trials.append(dict_of("choice"_a = trial.choice.text(), "estimate"_a = trial.estimate,
                            "microseconds"_a = trial.microseconds, "wide"_a = trial.demands.wide,
                            "loads"_a = trial.demands.loads, "launches"_a = trial.demands.launches,
                            "traits"_a = trial.demands.traits));
    }
  }
  return trials;
}

/// Hands the tables over: each lives as long as its array.
nb::list take_sources(sparse::Fitted& fitted) {
  nb::list sources;
  for (const auto& [input, table] : std::exchange(fitted.sources, {})) {
    if (!table) {
      sources.append(nb::make_tuple(input, nb::none(), nb::none()));
      continue;
    }
    const nb::capsule owner(new std::shared_ptr<void>(table->data),
                            [](void* held) noexcept { delete static_cast<std::shared_ptr<void>*>(held); });
    sources.append(nb::make_tuple(input, table->spec, bytes_at(table->data.get(), table->spec.bytes(), owner)));
  }
  return sources;
}

void bind_fit(nb::module_& module) {
  nb::class_<sparse::Operator>(module, "SparseOperator")
      .def(
          "__init__",
          [](sparse::Operator* self, std::string_view name, std::vector<SharedStructure> structures,
             const std::vector<TensorSpec>& operands, std::string reduce, double slope, double dropout,
             std::optional<Graph> before, std::optional<Graph> after) {
            new (self) sparse::Operator(
                sparse::make_operator(name, std::move(structures), operands,
                                      {std::move(reduce), slope, dropout, std::move(before), std::move(after)}));
          },
          "name"_a, "structures"_a, "operands"_a, "reduce"_a = "sum", "slope"_a = 0.2, "dropout"_a = 0.0,
          "before"_a.none() = nb::none(), "after"_a.none() = nb::none())
      .def_ro("graph", &sparse::Operator::graph);
  nb::class_<sparse::FitOptions>(module, "FitOptions")
      .def(nb::init<>())
      .def_rw("problem", &sparse::FitOptions::problem)
      .def_rw("plans", &sparse::FitOptions::plans)
      .def_rw("explored", &sparse::FitOptions::explored)
      .def_rw("deterministic", &sparse::FitOptions::deterministic)
      .def_rw("level", &sparse::FitOptions::level)
      .def_rw("progress", &sparse::FitOptions::progress);
  nb::class_<sparse::Fitted>(module, "Fitted")
      .def_prop_ro("tuned", [](const sparse::Fitted& fitted) { return fitted.tuned; })
      .def_ro("planning_seconds", &sparse::Fitted::planning_seconds)
      .def("trials", trials_of)
      .def("take_sources", take_sources);
  module.def("fit", sparse::fit, "operator"_a, "device"_a, "options"_a, Unlocked());
}

void* pointer_at(uintptr_t address) { return reinterpret_cast<void*>(address); }

sparse::DeviceMatrix device_matrix(const MatrixFields& fields) {
  const auto& [rows, columns, entries, offsets, indices, values] = fields;
  return {rows, columns, entries, pointer_at(offsets), pointer_at(indices), pointer_at(values)};
}

void bind_baseline(nb::module_& module) {
  using Kind = sparse::LibraryCall::Kind;
  nb::enum_<Kind>(module, "SparseCall")
      .value("spmv", Kind::Spmv)
      .value("spmm", Kind::Spmm)
      .value("sddmm", Kind::Sddmm)
      .value("spgemm", Kind::Spgemm);
  module.def(
      "race_cusparse",
      [](const Tuned& tuned, const std::vector<uintptr_t>& addresses, Device& gpu, Kind kind,
         const MatrixFields& matrix, const MatrixFields& right_matrix, DType dtype, int64_t width, uintptr_t left,
         uintptr_t right, uintptr_t out) {
        const int64_t entries = tuned.program->executable().outputs[0].numel();
        return sparse::race_cusparse(gpu, sparse::bound_program(gpu, tuned.program, pointers_at<const void>(addresses)),
                                     {kind, device_matrix(matrix), device_matrix(right_matrix), dtype, width,
                                      pointer_at(right), pointer_at(left), pointer_at(out), entries});
      },
      "tuned"_a, "inputs"_a, "device"_a, "kind"_a, "matrix"_a, "right_matrix"_a, "dtype"_a, "width"_a, "left"_a,
      "right"_a, "out"_a);
  nb::class_<sparse::Comparison>(module, "SparseComparison")
      .def_ro("microseconds", &sparse::Comparison::microseconds)
      .def_ro("library_microseconds", &sparse::Comparison::library_microseconds)
      .def_ro("library_algorithm", &sparse::Comparison::library_algorithm)
      .def("calls_to_pay", &sparse::Comparison::calls_to_pay, "planning_seconds"_a);
}

}  // namespace

void bind_sparse(nb::module_& module) {
  bind_structure(module);
  bind_fit(module);
  bind_baseline(module);
}

}  // namespace warpsmith::python

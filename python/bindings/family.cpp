#include "bindings.h"
#include "python_candidate.h"
#include "reference.h"

namespace warpsmith::python {
namespace {

using Ends = std::pair<int64_t, int64_t>;

/// Python answers with a text where it has no result.
nb::object or_refusal(nb::object answer) {
  if (nb::isinstance<nb::str>(answer)) throw InputError(nb::cast<std::string>(answer));
  return answer;
}

/// `traced` is a warpsmith.tuning.families.Source, or a graph.
family::Source source_from(nb::object traced, const std::shared_ptr<Device>& device) {
  if (nb::isinstance<Graph>(traced)) return family::source_of(nb::cast<const Graph&>(traced));
  const auto conditions = nb::cast<std::vector<std::pair<Index, std::string>>>(traced.attr("conditions"));
  family::Domain domain{nb::cast<std::vector<std::string>>(traced.attr("names")),
                        structs_of<Range>(nb::cast<std::vector<Ends>>(traced.attr("ranges"))),
                        structs_of<family::Condition>(conditions)};

  const auto source = held(std::move(traced));
  const auto last_case = held(nb::none());  // what it points to
  const auto graph_for = [source](const Shape& sizes) {
    const nb::gil_scoped_acquire acquired;
    return nb::cast<Graph>(or_refusal(source->attr("graph_for")(sizes)));
  };
  const auto case_at = [source, last_case, device](const Extents& values,
                                                   const Graph& graph) -> std::optional<family::Case> {
    const nb::gil_scoped_acquire acquired;
    const nb::object& parts = *last_case = source->attr("case_at")(values, Graph(graph));
    if (parts.is_none()) return std::nullopt;
    TuneOptions options;
    set_reference(options, parts[0], graph, *device);
    return family::Case{options.reference, nb::cast<std::vector<InputRule>>(parts[1])};
  };
  return {std::move(domain), graph_for, case_at};
}

}  // namespace

void bind_family(nb::module_& module) {
  nb::class_<Family>(module, "Family")
      .def(
          "__init__",
          [](Family* self, const std::vector<std::tuple<std::string, bool, bool>>& fields,
             const std::shared_ptr<Device>& device,
             const TuneOptions& options) { new (self) Family(structs_of<Family::Size>(fields), device, options); },
          "sizes"_a, "device"_a, "options"_a)
      .def_prop_ro("members",
                   [](const Family& family) { return transformed(family.members(), &family::Member::tuned); })
      .def("find", &Family::find, "values"_a)
      .def("find_for", &Family::find_for, "shapes"_a)
      .def(
          "grow",
          [](Family& family, nb::object traced, const Extents& values) {
            const family::Source source = source_from(std::move(traced), family.device());
            const nb::gil_scoped_release released;
            return family.grow(source, values);
          },
          "source"_a, "values"_a)
      .def(
          "cover",
          [](Family& family, const nb::callable& trace_at, const std::vector<Ends>& ranges, const Extents& example) {
            const auto tracer = [&](const Extents& values) {
              const nb::gil_scoped_acquire acquired;
              return source_from(or_refusal(trace_at(values)), family.device());
            };
            const nb::gil_scoped_release released;
            return family.cover(tracer, structs_of<Range>(ranges), example);
          },
          "trace_at"_a, "ranges"_a, "example"_a);
  module.def("family_of", family_of, "graph"_a, "device"_a, "options"_a);
  module.def(
      "size_ranges",
      [](const Graph& graph) {
        std::map<std::string, Ends> ranges;
        for (const auto& [name, size] : graph.sizes()) ranges[name] = {size.range().low, size.range().high};
        return ranges;
      },
      "graph"_a);
}

}  // namespace warpsmith::python

#include "tune/family/source.h"

#include <algorithm>

#include "compiler/fuse/fuse.h"
#include "ir/bounds.h"
#include "ir/index_text.h"
#include "ir/ragged.h"
#include "ir/rewrite.h"
#include "ir/support/error.h"
#include "tune/race_inputs.h"

namespace warpsmith::family {
namespace {

/// The regions, or none if nothing in the graph is looked up.
Fusion regions_with_lookups(const Graph& graph) {
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    if (!graph[id].bounds.empty()) return fuse(graph);
  }
  return {};
}

/// Whether each term's value grows with positions or sums, given the tensors whose values do.
std::vector<bool> computed_terms(const Fusion::Part& part, const std::vector<bool>& computed_tensors) {
  const Terms& terms = part.region.terms;
  std::vector<bool> computed(terms.size());
  for (TermId id = 0; id < terms.size(); ++id) {
    const Term& term = terms[id];
    if (term.kind == Term::Kind::Load) {
      computed[id] = computed_tensors[part.tensors[term.tensor]];
    } else if (term.kind >= Term::Kind::Reduce) {
      computed[id] = term.kind != Term::Kind::Sort && !finds_index(term.reducer);
    } else if (term.dtype != DType::Bool) {
      computed[id] =
          term.kind == Term::Kind::Iota || std::ranges::any_of(term.operands, [&](TermId x) { return computed[x]; });
    }
  }
  return computed;
}

/// Whether a region reads its indices straight from the graph's inputs, which the judge then draws in range.
bool reads_indices_from_inputs(const Fusion& fusion, const Fusion::Part& part) {
  const std::optional<std::vector<InputRule>> rules = rules_for(part.region);
  size_t read = 0;
  for (int tensor = 0; rules && tensor < std::ssize(part.tensors); ++tensor) {
    if (!part.region.writes(tensor) && (*rules)[read++].range && part.tensors[tensor] >= fusion.inputs) return false;
  }
  return rules.has_value();
}

}  // namespace

Source source_of(const Graph& graph) {
  Domain domain;
  for (const auto& [name, size] : graph.sizes()) {
    domain.names.push_back(name);
    domain.ranges.push_back(size.range());
  }
  const auto graph_for = [graph](const Shape& sizes) {
    Bindings named;
    for (const auto& [name, size] : graph.sizes()) named.emplace(name, sizes[named.size()]);
    return with_sizes(graph, named);
  };
  return {domain, graph_for, [](const Extents&, const Graph&) { return Case{}; }};
}

Graph graph_over(const Source& source, const Box& box) {
  Graph graph = source.graph_for(sizes_in(box));
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    const Shape& shape = graph[id].shape;
    if (graph[id].primitive >= Primitive::Ragged && !sums_outer_products(graph, graph[id]) &&
        !element_count({shape.begin() + 1, shape.end()}).is_constant())
      fail("the entries of its ragged rows vary in size");
    if (graph[id].loop) fail("it has a loop");
    for (const Index& length : shape) {
      if (!length.is_constant() && !never_negative(length - 1))
        fail("a tensor of shape [{}] may be empty", text_of(shape));
    }
  }
  for (const auto end : {&Span::low, &Span::high}) {
    const Extents corner = transformed(box, end);
    if (source.domain.holds(corner)) with_sizes(graph, steps_at(box, corner));  // throws if a view leaves its tensor
  }
  return graph;
}

bool can_sample(const Graph& graph) {
  const Fusion fusion = regions_with_lookups(graph);
  std::vector<bool> computed_tensors(fusion.tensors.size());
  for (const Fusion::Part& part : fusion.parts) {
    const std::vector<bool> computed = computed_terms(part, computed_tensors);
    for (TermId id = 0; id < part.region.terms.size(); ++id) {
      const Term& term = part.region.terms[id];
      if (term.kind != Term::Kind::Lookup) continue;
      if (term.bound.is_constant() ? computed[id] : !reads_indices_from_inputs(fusion, part)) return false;
      if (part.region.terms[term.operands[0]].kind == Term::Kind::Iota) return false;
    }
    for (const Region::Store& store : part.region.stores)
      computed_tensors[part.tensors[store.tensor]] = computed[store.value] || store.reducer;
  }
  return true;
}

}  // namespace warpsmith::family

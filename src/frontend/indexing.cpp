#include <algorithm>
#include <climits>
#include <cmath>

#include "frontend/lookup.h"
#include "frontend/table.h"
#include "ir/support/error.h"

namespace warpsmith::aten {
namespace {

Tensor with_an_axis(const Tensor& x) { return x.rank() == 0 ? x.reshape({1}) : x; }

/// gather and scatter: an index for every element.
Lookup element_lookup(const Call& c, const Tensor& x) {
  const Tensor positions = with_an_axis(c["index"]);
  const int axis = c.axis("dim", x.rank());
  Lookup lookup(positions.shape());
  if (positions.empty()) return lookup;
  lookup.index = lookup.at;
  lookup.index.at(axis) = lookup.through(positions, x.size(axis));
  return lookup;
}

Lookup slabs_of(const Call& c, const Tensor& x) {
  return slab_lookup(x, c.axis("dim", x.rank()), with_an_axis(c["index"]));
}

Tensor from_either_end(const Tensor& positions, const Index& extent) {
  return where(positions < 0, positions + positions.number(extent), positions);
}

bool is_mask(const std::optional<Tensor>& index) {
  return index && (index->dtype() == DType::Bool || index->dtype() == DType::U8);
}

/// x[a, :, b]: the index tensors broadcast together, and their axes stand in their place if they are neighbours and
/// come first otherwise.
Lookup advanced_lookup(const Call& c) {
  const Tensor x = c["self"];
  auto indices = c.tensors("indices");
  if (std::ranges::any_of(indices, is_mask))
    fail<Unsupported>("a mask selects a number of elements that depends on data");
  indices.resize(x.rank());
  Shape together;
  Shape others;
  Axes indexed;
  for (int d = 0; d < x.rank(); ++d) {
    if (indices[d]) {
      together = broadcast_shapes(together, indices[d]->shape());
      indexed.push_back(d);
    } else {
      others.push_back(x.size(d));
    }
  }
  if (indexed.empty()) fail<Unsupported>("it has no index");
  const int first = indexed == axis_range(indexed.front(), indexed.back() + 1) ? indexed.front() : 0;
  Lookup lookup(joined({part(others, 0, first), together, part(others, first)}));
  if (is_empty(lookup.shape)) return lookup;
  const Coordinates plain = joined({part(lookup.at, 0, first), part(lookup.at, first + together.size())});
  for (int d = 0, next = 0; d < x.rank(); ++d) {
    if (!indices[d]) {
      lookup.index.push_back(plain[next++]);
      continue;
    }
    const Tensor positions = from_either_end(*indices[d], x.size(d)).expand(together);
    lookup.index.push_back(lookup.through(positions.along(lookup.shape, first), x.size(d)));
  }
  return lookup;
}

Tensor put_at_indices(const Call& c) {
  const Tensor x = c["self"];
  Tensor values = c.promoted("values");
  const auto indices = c.tensors("indices");
  const auto given = [](const auto& index) { return index.has_value(); };
  if (element_count(values.shape()).is(1) && std::ranges::count_if(indices, given) == 1) {
    const auto mask = std::ranges::find_if(indices, given);
    if (is_mask(*mask)) {
      values = values.reshape({});
      const Tensor chosen = (*mask)->to(DType::Bool).along(x.shape(), static_cast<int>(mask - indices.begin()));
      return where(chosen, c.flag("accumulate") ? x + values : values, x);
    }
  }
  const Lookup lookup = advanced_lookup(c);
  while (values.rank() > static_cast<int>(lookup.shape.size())) values = values.reshape(part(values.shape(), 1));
  return lookup.write(c.flag("accumulate") ? std::optional(Reducer::Sum) : std::nullopt, x, values);
}

Tensor identity_of(Reducer reducer, const Tensor& x) {
  if (reducer == Reducer::Sum || reducer == Reducer::Prod) return x.constant(reducer == Reducer::Prod);
  if (is_float(x.dtype())) return x.constant(reducer == Reducer::Max ? -INFINITY : INFINITY);
  return x.number(reducer == Reducer::Max ? lowest_integer(x.dtype()) : highest_integer(x.dtype()));
}

/// Puts `updates` into `base` as the arguments "reduce" and "include_self" say, or as `usual` does if there are none.
Tensor combine(const Call& c, const Lookup& lookup, Tensor base, const Tensor& updates, std::optional<Reducer> usual) {
  if (!c.has("reduce")) return lookup.write(usual, base, updates);
  const std::string& how = c.text("reduce");
  const Reducer reducer = how == "amax"                        ? Reducer::Max
                          : how == "amin"                      ? Reducer::Min
                          : how == "prod" || how == "multiply" ? Reducer::Prod
                                                               : Reducer::Sum;
  const bool includes_base = c.real_or("include_self", 1) != 0;
  if (!includes_base) base = lookup.write(std::nullopt, base, identity_of(reducer, base));
  const Tensor reduced = lookup.write(reducer, base, updates);
  if (how != "mean") return reduced;
  const Tensor start = constant(c.graph(), DType::I32, includes_base).expand(base.shape());
  const Tensor count = maximum(lookup.write(Reducer::Sum, start, start.constant(1)), 1).to(reduced.dtype());
  return map(is_float(reduced.dtype()) ? Op::Div : Op::FloorDiv, reduced, count);
}

Rule scattering(std::optional<Reducer> usual) {
  return [=](const Call& c) {
    const Tensor base = with_an_axis(c["self"]);
    const Lookup lookup = element_lookup(c, base);
    if (is_empty(lookup.shape)) return base;
    const Tensor updates =
        c.has("src") ? with_an_axis(c["src"]).view(lookup.shape, lookup.at) : c.exactly("value", base.dtype());
    return combine(c, lookup, base, updates, usual);
  };
}

Rule putting_slabs(std::optional<Reducer> usual) {
  return [=](const Call& c) {
    const Tensor base = with_an_axis(c["self"]);
    const Tensor updates = c.real_or("alpha", 1) == 1 ? c["source"] : c["source"] * c.promoted("alpha");
    return combine(c, slabs_of(c, base), base, updates, usual);
  };
}

Tensor embedding_backward(const Call& c) {
  const Tensor rows = c["indices"];
  Tensor gradient = c.wide("grad_output");
  if (c.flag("scale_grad_by_freq") && !rows.empty()) {
    const Tensor none = constant(c.graph(), DType::I32, 0).expand({c.shape()[0]});
    const Lookup row = slab_lookup(none, 0, rows);
    gradient =
        gradient /
        row.read(row.write(Reducer::Sum, none, none.constant(1))).to(gradient.dtype()).along(gradient.shape(), 0);
  }
  if (c.integer("padding_idx") >= 0) {
    gradient = where(equals(rows, c.as("padding_idx", rows.dtype())).along(gradient.shape(), 0), 0, gradient);
  }
  const Tensor zeros = gradient.constant(0).expand(c.shape());
  return slab_lookup(zeros, 0, rows).write(Reducer::Sum, zeros, gradient);
}

/// masked_scatter: the places where "mask" holds, in a tensor of `shape`, stand for the first of `count` elements.
struct MaskedLookup {
  MaskedLookup(const Call& c, const Shape& shape, const Index& count)
      : lookup({element_count(shape)}), mask(c["mask"].to(DType::Bool).expand(shape).reshape(lookup.shape)) {
    const Tensor ones = mask.to(max(lookup.shape[0], count).range().high <= INT_MAX ? DType::I32 : DType::I64);
    const Tensor seen(c.graph(), c.graph().scan(Reducer::Sum, ones.id(), 0));
    // The others add zeros to the gradient, and would contend if they all chose one element.
    const Tensor idle = map(Op::Remainder, ones.number(lookup.at[0]), ones.number(count));
    lookup.index = {lookup.through(where(mask, seen - 1, idle), count)};
  }

  Lookup lookup;
  Tensor mask;
};

Tensor masked_scatter(const Call& c) {
  const Tensor source = c["source"].reshape({element_count(c["source"].shape())});
  const MaskedLookup chosen(c, c.shape(), source.size(0));
  return where(chosen.mask.reshape(c.shape()), chosen.lookup.read(source).reshape(c.shape()), c["self"]);
}

Tensor masked_scatter_backward(const Call& c) {
  const Tensor gradient = c["grad_output"];
  if (gradient.empty()) return gradient.constant(0);
  const Index count = element_count(c.shape());
  const MaskedLookup chosen(c, gradient.shape(), count);
  const Tensor updates = where(chosen.mask, gradient.reshape(chosen.mask.shape()), 0);
  return chosen.lookup.write(Reducer::Sum, gradient.constant(0).expand({count}), updates).reshape(c.shape());
}

}  // namespace

void add_indexing(Table& table) {
  table.add("gather", [](const Call& c) {
    const Tensor x = with_an_axis(c["self"]);
    return element_lookup(c, x).read(x);
  });
  table.add("index_select", [](const Call& c) {
    const Tensor x = with_an_axis(c["self"]);
    return slabs_of(c, x).read(x);
  });
  table.add("embedding", [](const Call& c) { return slab_lookup(c["weight"], 0, c["indices"]).read(c["weight"]); });
  table.add("index _unsafe_index", [](const Call& c) { return advanced_lookup(c).read(c["self"]); });

  table.add("scatter", scattering(std::nullopt));
  table.add("scatter_add scatter_reduce", scattering(Reducer::Sum));
  table.add("index_copy", putting_slabs(std::nullopt));
  table.add("index_add index_reduce", putting_slabs(Reducer::Sum));
  table.add("index_fill", [](const Call& c) {
    const Tensor x = with_an_axis(c["self"]);
    const int axis = c.axis("dim", x.rank());
    const Lookup lookup = slab_lookup(x, axis, from_either_end(with_an_axis(c["index"]), x.size(axis)));
    return lookup.write(std::nullopt, x, c.exactly("value", x.dtype()));
  });
  table.add("index_put _unsafe_index_put _index_put_impl", put_at_indices);
  table.add("masked_scatter", masked_scatter);
  table.add("masked_scatter_backward", masked_scatter_backward);
  table.add("_functional_assert_async",
            [](const Call& c) { return asserted(c["dep_token"], c["self"].reshape({}).to(DType::Bool)); });
  table.add("embedding_dense_backward", embedding_backward);
}

}  // namespace warpsmith::aten

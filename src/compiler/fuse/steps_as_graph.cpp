#include "compiler/fuse/steps_as_graph.h"

#include <algorithm>

#include "frontend/tensor.h"
#include "ir/support/ranges.h"

namespace warpsmith {
namespace {

constexpr int64_t kFewSteps = 4;
constexpr int64_t kFewRows = 128;

/// The row and the column that a store runs along, with the denser last.
Axes stored_axes(const Region& region, const Region::Store& store) {
  Axes axes = Axes{region.rows.back()} + region.columns;
  std::erase_if(axes, [&](const Axis& axis) { return !store.offset.uses(axis.name); });
  const auto stride = [&](const Axis& axis) {
    return store.offset.evaluate([&](const std::string& name) { return name == axis.name ? 1 : 0; });
  };
  std::ranges::sort(axes, std::greater{}, stride);
  return axes;
}

class StepWriter {
 public:
  using Tensor = aten::Tensor;
  using Held = TileSteps::Held;

  explicit StepWriter(const Region& region) : region_(region), steps_(region.steps.value()) {}

  Graph write() {
    for (int n = 0; n < std::ssize(region_.tensors); ++n) {
      const TensorSpec& spec = region_.tensors[n];
      inputs_.push_back(region_.writes(n) ? -1
                                          : graph_.input(name_of(n), spec.dtype, {spec.span()}, {}, spec.alignment));
    }
    std::map<int, std::map<int64_t, Tensor>> stored;  // by tensor and slice
    for (int64_t step = 0; step < slice_.extent; ++step) {
      slice_now_ = steps_.slice_at(step, slice_.extent).constant();
      for (const Held& held : steps_.held) {
        if (held.kind != Held::Kind::Carried || step == 0) held_.insert_or_assign(held.term, made(held));
      }
      for (const Region::Store& store : region_.stores) {
        const Tensor x = value(store.value, stored_axes(region_, store));
        stored[store.tensor].insert_or_assign(store.offset.uses(slice_.name) ? slice_now_ : 0,
                                              x.reshape({element_count(x.shape())}));
      }
      std::map<TermId, std::pair<Tensor, Axes>> nexts;
      for (const Held& held : steps_.held) {
        if (held.next >= 0) nexts.emplace(held.term, tile(held.next, held.column));
      }
      for (const auto& [term, next] : nexts) held_.insert_or_assign(term, next);
    }
    for (const auto& [tensor, slices] : stored) {
      const Tensor all = aten::concatenate(transformed(slices, [](const auto& each) { return each.second; }), 0);
      graph_.output(name_of(tensor), all.id(), {}, region_.tensors[tensor].alignment);
    }
    return std::move(graph_);
  }

 private:
  std::string name_of(int tensor) const { return fmt::format("{} ({})", region_.tensors[tensor].name, tensor); }

  std::pair<Tensor, Axes> tile(TermId id, const Axis& column) { return {value(id, {row_, column}), {row_, column}}; }

  std::pair<Tensor, Axes> made(const Held& held) {
    const auto last = static_cast<int>(batch_.size()) + 1;
    if (held.kind == Held::Kind::RowSum) return {tile(held.start, held.column).first.sum({last}), {row_}};
    std::optional<Tensor> sum;
    if (held.start >= 0) sum = tile(held.start, held.column).first;
    for (const TileSteps::Product& product : held.products) {
      const Axes space = {row_, TileSteps::across(held.column), product.depth};
      Tensor right = value(product.right[0], space).wide();
      if (product.right.size() > 1) right = right + value(product.right[1], space).wide();
      const Tensor gemm = (value(product.left, space) * right).sum({last + 1}, /*tf32=*/true);
      sum = sum ? *sum + gemm : gemm;
    }
    return {sum.value(), {row_, held.column}};
  }

  /// At every point of the batch and of `inner`.
  Tensor value(TermId id, const Axes& inner) {
    const Term& term = region_.terms[id];
    const Axes axes = batch_ + inner;
    const Shape shape = transformed(axes, &Axis::length);
    Bindings at = {{slice_.name, slice_now_}};
    for (size_t d = 0; d < axes.size(); ++d) at[axes[d].name] = coordinates(shape)[d];
    if (term.kind == Term::Kind::Held) {
      const auto& [x, own] = held_.at(id);
      return x.view(shape, transformed(batch_ + own, [&](const Axis& axis) { return at.at(axis.name); }));
    }
    if (term.kind == Term::Kind::Load)
      return Tensor(graph_, inputs_[term.tensor]).view(shape, {term.index.substitute(at)});
    if (term.kind == Term::Kind::Iota) return aten::iota(graph_, term.dtype, shape, term.index.substitute(at));
    Node node{
        term.operands.empty() ? Primitive::Constant : Primitive::Elementwise, term.dtype, {}, {}, term.op, term.value};
    for (const TermId operand : term.operands) node.operands.push_back(value(operand, inner).id());
    return Tensor(graph_, graph_.add(node)).expand(shape);
  }

  const Region& region_;
  const TileSteps& steps_;
  const Axis slice_ = region_.rows[0];
  const Axis row_ = region_.rows.back();
  const Axes batch_ = {region_.rows.begin() + 1, region_.rows.end() - 1};
  Graph graph_;
  std::vector<NodeId> inputs_;
  int64_t slice_now_ = 0;
  std::map<TermId, std::pair<Tensor, Axes>> held_;  // each with its axes after the batch
};

}  // namespace

Region with_few_steps(const Region& region) {
  Axes rows = region.rows;
  if (region.steps.value().has_gemms()) rows[0].extent = std::min(rows[0].extent, kFewSteps);
  for (size_t n = 1; n + 1 < rows.size(); ++n) rows[n].extent = n + 2 == rows.size() ? 2 : 1;
  rows.back().extent = std::min(rows.back().extent, kFewRows + rows.back().extent % kFewRows);
  Bindings values;
  for (const Axis& axis : rows) values[axis.name] = axis.index();
  Region cut = rebound(region, rows, region.columns, values);
  std::vector<int64_t> spans(cut.tensors.size(), 1);
  for (Region::Store& store : cut.stores) {
    const Axes outer(rows.begin() + (store.offset.uses(rows[0].name) ? 0 : 1), rows.end() - 1);
    store.offset = position_in(outer + stored_axes(cut, store));
    spans[store.tensor] = store.offset.range().high + 1;
  }
  for (TermId id = 0; id < cut.terms.size(); ++id) {
    const Term& load = cut.terms[id];
    if (load.kind == Term::Kind::Load) spans[load.tensor] = std::max(spans[load.tensor], load.index.range().high + 1);
  }
  for (size_t n = 0; n < spans.size(); ++n) {
    SizedTensor& spec = cut.tensors[n];
    spec = TensorSpec{spec.name, spec.dtype, {spans[n]}, {1}, spec.alignment};
  }
  return cut;
}

Graph steps_as_graph(const Region& region) { return StepWriter(region).write(); }

}  // namespace warpsmith

#include <algorithm>

#include "frontend/table.h"
#include "ir/support/error.h"

namespace warpsmith::aten {
namespace {

/// A view in the result's shape that reads `x` at the result's own coordinates, as changed by `change`.
Tensor remap(const Tensor& x, const Shape& shape, const std::function<void(Coordinates&)>& change) {
  Coordinates index = coordinates(shape);
  change(index);
  return x.view(shape, index);
}

Tensor swap_axes(const Tensor& x, int a, int b) {
  Axes order = axis_range(0, x.rank());
  if (a != b) std::swap(order[a], order[b]);
  return x.permute(order);
}

Tensor permute_axes(const Call& c) {
  Axes order;
  for (const int64_t axis : c.integers("dims")) order.push_back(wrap_axis(axis, c["self"].rank()));
  return c["self"].permute(order);
}

Index from_either_end(const Index& position, const Index& size) { return position + less(position, 0) * size; }

/// A position along an axis of `size` that may count from the end, held within [0, size].
Index clamped_position(const Index& position, const Index& size) {
  const int64_t largest = size.range().high;
  const Index near = position.is_constant() ? std::clamp(position.constant(), -largest - 1, largest) : position;
  return min(max(from_either_end(near, size), 0), size);
}

Index slice_start(const Call& c, const Index& size) {
  return c.has("start") ? clamped_position(c.index("start"), size) : 0;
}

Index selected_position(const Call& c, const Index& size) { return from_either_end(c.index("index"), size); }

Tensor slice_of(const Call& c) {
  const Tensor x = c["self"];
  const int axis = c.axis("dim", x.rank());
  return remap(x, c.shape(),
               [&](Coordinates& at) { at[axis] = at[axis] * c.index("step") + slice_start(c, x.size(axis)); });
}

Tensor select_at(const Tensor& x, const Shape& shape, int axis, const Index& position) {
  return remap(x, shape, [&](Coordinates& at) { at.insert(at.begin() + axis, position); });
}

/// The coordinates in the result of each element of `piece`, which slicing the result would give.
Coordinates slice_places(const Call& c, const Tensor& piece) {
  const int axis = c.axis("dim", piece.rank());
  Coordinates at = coordinates(piece.shape());
  at[axis] = at[axis] * c.index("step") + slice_start(c, c.shape()[axis]);
  return at;
}

Coordinates selection_places(const Call& c, const Tensor& piece) {
  const int axis = c.axis("dim", piece.rank() + 1);
  Coordinates at = coordinates(piece.shape());
  at.insert(at.begin() + axis, selected_position(c, c.shape()[axis]));
  return at;
}

/// `rest` in the result's shape, with `piece` put at `places`.
Tensor put(const Call& c, const Tensor& piece, const Coordinates& places, const Tensor& rest) {
  const Tensor base = rest.expand(c.shape());
  return piece.empty() ? base : Tensor(c.graph(), c.graph().scatter({}, base.id(), piece.id(), {}, {}, places));
}

struct Diagonal {
  Diagonal(const Call& c, int rank)
      : rows(c.axis("dim1", rank)), columns(c.axis("dim2", rank)), offset(c.integer("offset")) {}
  int64_t first_row() const { return std::max<int64_t>(-offset, 0); }
  int64_t first_column() const { return std::max<int64_t>(offset, 0); }
  int rows;
  int columns;
  int64_t offset;
};

Coordinates diagonal_coordinates(const Call& c, const Shape& shape) {
  const int rank = static_cast<int>(shape.size()) + 1;
  const Diagonal diagonal(c, rank);
  const Coordinates at = coordinates(shape);
  Coordinates index;
  for (int d = 0, next = 0; d < rank; ++d) {
    index.push_back(d == diagonal.rows      ? at.back() + diagonal.first_row()
                    : d == diagonal.columns ? at.back() + diagonal.first_column()
                                            : at[next++]);
  }
  return index;
}

Tensor diagonal_of(const Call& c) { return c["self"].view(c.shape(), diagonal_coordinates(c, c.shape())); }

Coordinates diagonal_places(const Call& c, const Tensor& piece) { return diagonal_coordinates(c, piece.shape()); }

Results split_into_pieces(const Call& c) {
  const Tensor x = c["self"];
  const int axis = c.axis("dim", x.rank());
  Results pieces;
  Index start = 0;
  for (size_t n = 0; n < c.result_count(); ++n) {
    pieces.tensors.emplace_back(remap(x, c.shape(n), [&](Coordinates& at) { at[axis] = at[axis] + start; }));
    start = start + c.shape(n)[axis];
  }
  return pieces;
}

Results unbind_into_pieces(const Call& c) {
  Results pieces;
  for (size_t n = 0; n < c.result_count(); ++n) {
    pieces.tensors.emplace_back(select_at(c["self"], c.shape(n), c.axis("dim", c["self"].rank()), n));
  }
  return pieces;
}

Rule joining(bool adds_axis) {
  return [=](const Call& c) {
    const int axis = c.axis("dim", static_cast<int>(c.shape().size()));
    Shape slab = c.shape();
    slab[axis] = 1;
    std::vector<Tensor> pieces;
    for (const auto& piece : c.tensors("tensors")) {
      if (!piece.value().empty()) pieces.push_back((adds_axis ? piece->reshape(slab) : *piece).to(c.dtype()));
    }
    return concatenate(pieces, axis);
  };
}

Tensor pad_with_constant(const Call& c) {
  const Tensor x = c["self"];
  const Shape pads = c.indices("pad");
  Coordinates at = coordinates(c.shape());
  Index inside = 1;
  for (size_t n = 0; n < pads.size() / 2; ++n) {
    const int axis = x.rank() - 1 - static_cast<int>(n);
    at[axis] = at[axis] - pads[2 * n];
    inside = both(inside, within(at[axis], x.size(axis)));
  }
  return x.view(c.shape(), at, inside, c.exactly("value", x.dtype()));
}

Rule padding_from_edge(bool reflects) {
  return [=](const Call& c) {
    const Tensor x = c["self"];
    const Shape pads = c.indices("padding");
    return remap(x, c.shape(), [&](Coordinates& at) {
      for (size_t n = 0; n < pads.size() / 2; ++n) {
        const int axis = x.rank() - 1 - static_cast<int>(n);
        const Index last = x.size(axis) - 1;
        Index position = at[axis] - pads[2 * n];
        if (reflects) position = min(max(position, -position), last * 2 - position);
        at[axis] = min(max(position, 0), last);
      }
    });
  };
}

/// Along one axis: each element's own gradient, plus those of its copies in the padding on either side.
Tensor padding_gradient(const Tensor& padded, int axis, const Index& size, int64_t before, int64_t after,
                        bool reflects) {
  Shape shape = padded.shape();
  shape[axis] = size;
  const Index here = coordinates(shape)[axis];
  const auto read = [&](const Shape& space, const Index& position, const Index& wanted) {
    Coordinates at = part(coordinates(space), 0, padded.rank());
    at[axis] = position;
    return padded.view(space, at, both(wanted, within(position, padded.size(axis))), padded.constant(0));
  };
  Tensor total = read(shape, here + before, 1);
  if (reflects) {
    if (before > 0) total = total + read(shape, Index(before) - here, less(0, here));
    if (after > 0) total = total + read(shape, (size - 1) * 2 + before - here, less(here, size - 1));
    return total;
  }
  const auto add_copies = [&](const Index& edge, const Index& first, int64_t count) {
    Shape space = joined({shape, {count}});
    space[axis] = 1;
    const Tensor copies = read(space, first + coordinates(space).back(), 1).sum({padded.rank()});
    Coordinates at = coordinates(shape);
    at[axis] = 0;
    total = total + copies.view(shape, at, equal(here, edge), copies.constant(0));
  };
  if (before > 0) add_copies(0, 0, before);
  if (after > 0) add_copies(size - 1, size + before, after);
  return total;
}

Rule gradient_of_padding(bool reflects) {
  return [=](const Call& c) {
    Tensor gradient = c.wide("grad_output");
    const Extents pads = c.integers("padding");
    for (size_t n = 0; n < pads.size() / 2; ++n) {
      const int axis = gradient.rank() - 1 - static_cast<int>(n);
      gradient = padding_gradient(gradient, axis, c.shape()[axis], pads[2 * n], pads[2 * n + 1], reflects);
    }
    return gradient;
  };
}

Rule triangle(bool lower) {
  return [=](const Call& c) {
    const Tensor x = c["self"];
    const Coordinates at = coordinates(x.shape());
    const int64_t reach = x.size(x.rank() - 1).range().high + x.size(x.rank() - 2).range().high;
    const Index shift = c.index("diagonal");
    const Index edge = at[x.rank() - 2] + (shift.is_constant() ? std::clamp(shift.constant(), -reach, reach) : shift);
    return x.view(x.shape(), at, lower ? less_equal(at.back(), edge) : less_equal(edge, at.back()), x.constant(0));
  };
}

Tensor flip_axes(const Call& c) {
  const Tensor x = c["self"];
  if (c.integers("dims").empty()) return x;
  return remap(x, x.shape(), [&](Coordinates& at) {
    for (const int axis : c.axes("dims", x.rank())) at[axis] = x.size(axis) - 1 - at[axis];
  });
}

Tensor roll_axes(const Call& c) {
  Extents axes = c.integers("dims");
  const Tensor x = axes.empty() || c.shape().empty() ? c["self"].reshape({element_count(c.shape())}) : c["self"];
  if (axes.empty()) axes = {0};
  Shape shifts = c.indices("shifts");
  shifts.resize(axes.size(), Index(shifts.at(0)));
  const auto shift = [&](Coordinates& at) {
    for (size_t n = 0; n < axes.size(); ++n) {
      const int axis = wrap_axis(axes[n], x.rank());
      at[axis] = (at[axis] - shifts[n]) % x.size(axis);
    }
  };
  return remap(x, x.shape(), shift).reshape(c.shape());
}

Tensor repeat_whole(const Call& c) {
  const Tensor x = c["self"];
  Coordinates index = part(coordinates(c.shape()), c.shape().size() - x.rank());
  for (int d = 0; d < x.rank(); ++d) index[d] = index[d] % x.size(d);
  return x.view(c.shape(), index);
}

Tensor unfold_axis(const Call& c) {
  const Tensor x = c["self"];
  if (x.rank() == 0) return x;
  const int axis = c.axis("dimension", x.rank());
  return remap(x, c.shape(), [&](Coordinates& at) {
    at[axis] = at[axis] * c.integer("step") + at.back();
    at.pop_back();
  });
}

/// The axes of more than one element, from the largest stride to the smallest.
Axes memory_order(const Shape& shape, const Shape& strides) {
  Axes order = axis_range(0, static_cast<int>(shape.size()));
  std::erase_if(order, [&](int axis) { return shape[axis].is(1); });
  std::ranges::stable_sort(order, [&](int a, int b) { return usual(strides[a]) > usual(strides[b]); });
  return order;
}

/// The coordinates of the element at `position` in the memory of a tensor that has no gaps and no overlaps.
Coordinates locate_in_memory(const Tensor& x, const Shape& strides, const Index& position) {
  const Axes order = memory_order(x.shape(), strides);
  Coordinates index(x.rank());
  Index expected = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    if (strides[*axis] != expected) fail<Unsupported>("it reads the storage of a tensor that is not dense");
    index[*axis] = position / expected % x.size(*axis);
    expected = expected * x.size(*axis);
  }
  if (!within(position, expected).is(1)) fail<Unsupported>("it reads storage outside its operand");
  return index;
}

Coordinates strided_elements(const Call& c, const Shape& shape) {
  const Argument::Value& layout = c.layout("self");
  const Shape strides = c.indices("stride");
  const Coordinates at = coordinates(shape);
  Index position = c.has("storage_offset") ? c.index("storage_offset") - layout.offset : 0;
  for (size_t d = 0; d < shape.size(); ++d) position = position + at[d] * strides.at(d);
  return locate_in_memory(c["self"], layout.strides, position);
}

DType integer_of_size(int bytes) {
  return bytes == 1 ? DType::U8 : bytes == 2 ? DType::I16 : bytes == 4 ? DType::I32 : DType::I64;
}

/// Reads the same bytes as another type, which splits or joins elements along the last axis if its size differs.
Tensor reinterpret(const Tensor& x, DType dtype, const Shape& shape) {
  const int from = size_of(x.dtype());
  const int to = size_of(dtype);
  if (x.dtype() == DType::Bool && dtype != DType::Bool) return reinterpret(x.to(DType::U8), dtype, shape);
  if (dtype == DType::Bool && x.dtype() != DType::Bool) return reinterpret(x, DType::U8, shape).to(dtype);
  if (from == to) return x.convert(Op::Bitcast, dtype);
  const Tensor bits = x.convert(Op::Bitcast, integer_of_size(from));
  if (from > to) {
    const Index last = coordinates(shape).back();
    const Tensor word = remap(bits, shape, [&](Coordinates& at) { at.back() = last / (from / to); });
    return map(Op::ShiftRight, word, word.number(last % (from / to) * (8 * to)))
        .to(integer_of_size(to))
        .convert(Op::Bitcast, dtype);
  }
  std::optional<Tensor> word;
  for (int n = 0; n < to / from; ++n) {
    const Tensor piece = remap(bits, shape, [&](Coordinates& at) { at.back() = at.back() * (to / from) + n; });
    const auto mask = static_cast<double>((int64_t{1} << 8 * from) - 1);
    const Tensor placed = map(Op::ShiftLeft, piece.to(integer_of_size(to)) & mask, 8 * from * n);
    word = word ? *word | placed : placed;
  }
  return word->convert(Op::Bitcast, dtype);
}

Tensor broadcast_in_dim(const Call& c) {
  const Tensor x = c["a"];
  const Coordinates at = coordinates(c.shape());
  const Extents axes = c.integers("broadcast_dimensions");
  Coordinates index;
  for (int d = 0; d < x.rank(); ++d) index.push_back(x.size(d).is(1) ? 0 : at.at(axes.at(d)));
  return x.view(c.shape(), index);
}

void add_aliases(Table& table) {
  table.add("alias alias_copy detach detach_copy clone lift_fresh lift_fresh_copy",
            [](const Call& c) { return c["self"]; });
  table.add("view view_copy _unsafe_view _reshape_alias squeeze squeeze_copy unsqueeze unsqueeze_copy",
            [](const Call& c) {
              return c.has("dtype") ? reinterpret(c["self"], c.dtype(), c.shape()) : c["self"].reshape(c.shape());
            });
  table.add("prims.view_of prims.squeeze prims.split_dim prims.collapse_view prims.collapse prims.reshape",
            [](const Call& c) { return c["a"].reshape(c.shape()); });
  table.add("expand expand_copy", [](const Call& c) { return c["self"].expand(c.shape()); });
  table.add("prims.broadcast_in_dim", broadcast_in_dim);
  table.add("permute permute_copy", permute_axes);
  table.add("t t_copy", [](const Call& c) { return swap_axes(c["self"], 0, c["self"].rank() == 2); });
  table.add("transpose transpose_copy", [](const Call& c) {
    return swap_axes(c["self"], c.axis("dim0", c["self"].rank()), c.axis("dim1", c["self"].rank()));
  });
  table.add("slice slice_copy", slice_of);
  table.add("select select_copy", [](const Call& c) {
    const int axis = c.axis("dim", c["self"].rank());
    return select_at(c["self"], c.shape(), axis, selected_position(c, c["self"].size(axis)));
  });
  table.add("diagonal diagonal_copy", diagonal_of);
  table.add("split split_copy split_with_sizes split_with_sizes_copy unsafe_split unsafe_split_with_sizes",
            split_into_pieces);
  table.add("unbind unbind_copy", unbind_into_pieces);
  table.add("unfold unfold_copy", unfold_axis);
  table.add("as_strided as_strided_copy",
            [](const Call& c) { return c["self"].view(c.shape(), strided_elements(c, c.shape())); });
}

void add_inverse_views(Table& table) {
  using Places = Coordinates (*)(const Call&, const Tensor&);
  const auto into_zeros = [](const char* name, Places places) {
    return [=](const Call& c) { return put(c, c[name], places(c, c[name]), c[name].constant(0)); };
  };
  const std::pair<std::string, Places> kinds[] = {
      {"slice", slice_places}, {"select", selection_places}, {"diagonal", diagonal_places}};
  for (const auto& [name, places] : kinds) {
    table.add(name + "_scatter", [places = places](const Call& c) {
      const Tensor piece = c.promoted("src");
      return put(c, piece, places(c, piece), c["self"]);
    });
    table.add(name + "_backward", into_zeros("grad_output", places));
  }
  table.add("diag_embed", into_zeros("self", diagonal_places));
  table.add("as_strided_scatter", [](const Call& c) {
    const Tensor piece = c.promoted("src");
    return piece.empty() ? c["self"] : put(c, piece, strided_elements(c, piece.shape()), c["self"]);
  });
}

}  // namespace

void add_views(Table& table) {
  add_aliases(table);
  add_inverse_views(table);
  table.add("cat", joining(false));
  table.add("stack", joining(true));
  table.add("constant_pad_nd", pad_with_constant);
  table.add("reflection_pad1d reflection_pad2d reflection_pad3d", padding_from_edge(true));
  table.add("replication_pad1d replication_pad2d replication_pad3d", padding_from_edge(false));
  table.add("reflection_pad1d_backward reflection_pad2d_backward reflection_pad3d_backward", gradient_of_padding(true));
  table.add("replication_pad1d_backward replication_pad2d_backward replication_pad3d_backward",
            gradient_of_padding(false));
  table.add("tril", triangle(true));
  table.add("triu", triangle(false));
  table.add("flip", flip_axes);
  table.add("roll", roll_axes);
  table.add("repeat", repeat_whole);
}

}  // namespace warpsmith::aten

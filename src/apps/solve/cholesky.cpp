#include "apps/solve/cholesky.h"

#include <algorithm>

#include "ir/support/error.h"
#include "ir/support/reversed.h"

namespace warpsmith::solve {
namespace {

// The limits' ratios say how long rows usually are.
Index blocks() { return Index::variable("blocks", {1, 1 << 28}); }
Index vertex_count() { return Index::variable("vertices", {1, 1 << 27}); }
Index level_rows() { return Index::variable("rows", {1, 1 << 26}); }
Index level_entries() { return Index::variable("entries", {1, 1 << 29}); }
Index known_rows() { return Index::variable("known", {1, 1 << 27}); }
Index list_length(const std::string& list) { return Index::variable(list + "_entries", {1, kMostFactors}); }

/// Ragged rows whose entries name two things each.
struct List {
  Table rows, first, second;

  void add(int32_t row, int32_t a, int32_t b = 0) {
    rows.push_back(row);
    first.push_back(a);
    second.push_back(b);
  }

  /// Gives the number of entries, as a size.
  int64_t store(const std::string& name, int64_t row_count, Tables& tables) const {
    const Buckets buckets(rows, row_count);
    tables.add(name + "_offsets", buckets.offsets);
    tables.add(name + "_first", buckets.sorted(first));
    tables.add(name + "_second", buckets.sorted(second));
    return tables.sizes[name + "_entries"] = std::max<int64_t>(std::ssize(rows), 1);
  }

  /// The same for a level, whose stage knows it as "level".
  Binding store_level(const std::string& name, int64_t row_count, Tables& tables) const {
    Binding binding{.sizes = {{"rows", row_count}, {"entries", store(name, row_count, tables)}}, .takes_slices = true};
    for (const char* part : {"_offsets", "_first", "_second"})
      binding.tensors[std::string("level") + part] = {name + part};
    return binding;
  }
};

struct ListSketch {
  RaggedRows rows;
  Value first, second;

  ListSketch(Sketch& s, const std::string& name, const Index& row_count, const Index& entries)
      : rows{s.table(name + "_offsets", row_count + 1), entries},
        first(s.table(name + "_first", entries)),
        second(s.table(name + "_second", entries)) {}
};

/// Calls `visit` with each two views of one kind, in both orders, and the name of their list.
void each_pair(const Model& model,
               const std::function<void(const Model::View&, const Model::View&, std::string)>& visit) {
  for (const Model::View& a : model.views) {
    for (const Model::View& b : model.views) {
      if (a.kind == b.kind && a.slot != b.slot) visit(a, b, named("pairs", a.kind, a.slot, b.slot));
    }
  }
}

/// The vertex that each factor has in a view's slot, or -1 if that is fixed.
Table vertices_in(const Problem& problem, const std::vector<Table>& vertices, const Model::View& view) {
  return transformed(problem.factors[view.kind].slots[view.slot].indices,
                     [&](int64_t n) { return vertices[view.set][n]; });
}

}  // namespace

SparseCholesky::SparseCholesky(const Problem& problem, const Model& model, int64_t most_products, Tables& tables)
    : model_(model) {
  int32_t count = 0;
  std::vector<Table> vertices;
  for (const Variables& set : problem.variables)
    vertices.push_back(transformed(set.fixed, [&](bool fixed) { return fixed ? -1 : count++; }));
  if (count > level_rows().range().high / 2) fail("{} variables are too many to factorize; use block Jacobi", count);
  for (const Model::Set& set : model.sets) width_ = std::max(width_, set.freedom);
  std::vector<Edge> edges;
  each_pair(model, [&](const Model::View& a, const Model::View& b, const std::string&) {
    const Table from = vertices_in(problem, vertices, a), to = vertices_in(problem, vertices, b);
    for (size_t n = 0; a.slot < b.slot && n < from.size(); ++n) {
      if (from[n] >= 0 && to[n] >= 0) edges.emplace_back(from[n], to[n]);
    }
  });
  const Elimination pattern = eliminate(count, edges, most_products);
  is_whole_ = pattern.is_whole;
  has_self_edges_ = std::ranges::any_of(edges, [](Edge edge) { return edge.first == edge.second; });
  add_matrix(problem, vertices, pattern, tables);
  add_levels(pattern, tables);
}

void SparseCholesky::add_matrix(const Problem& problem, const std::vector<Table>& vertices, const Elimination& pattern,
                                Tables& tables) {
  const int64_t block_count = tables.sizes["blocks"] = std::ssize(pattern.rows);
  const int64_t count = tables.sizes["vertices"] = std::ssize(pattern.places);
  for (int set = 0; set < std::ssize(vertices); ++set) {
    List diagonal, right_side;
    Table places;
    for (const int32_t vertex : vertices[set]) {
      const auto variable = static_cast<int32_t>(places.size());
      const int32_t place = places.emplace_back(vertex < 0 ? 0 : pattern.places[vertex]);
      if (vertex < 0) continue;
      diagonal.add(pattern.columns[place], variable);
      right_side.add(place, variable);
    }
    diagonal.store(named("diagonals", set), block_count, tables);
    right_side.store(named("sides", set), count, tables);
    tables.add(named("vertex", set), places);
  }
  each_pair(model_, [&](const Model::View& a, const Model::View& b, const std::string& name) {
    const Table rows = vertices_in(problem, vertices, a), columns = vertices_in(problem, vertices, b);
    const Table in_a = places_in(tables, a), in_b = places_in(tables, b);
    List list;
    for (size_t n = 0; n < rows.size(); ++n) {
      if (rows[n] < 0 || columns[n] < 0 || pattern.clusters[rows[n]] != pattern.clusters[columns[n]]) continue;
      const int32_t row = pattern.places[rows[n]], column = pattern.places[columns[n]];
      if (row > column) list.add(pattern.block(row, column), in_a[n], in_b[n]);
    }
    list.store(name, block_count, tables);
  });
}

void SparseCholesky::add_levels(const Elimination& pattern, Tables& tables) {
  const auto& [places, levels, columns, rows, clusters, is_whole] = pattern;
  const int64_t area = int64_t{width_} * width_;
  Table column_of;
  for (int32_t column = 0; column < levels.back(); ++column) column_of.resize(columns[column + 1], column);
  const Buckets by_row(rows, levels.back());
  tables.add("diagonals", columns);

  for (int level = 0; level + 1 < std::ssize(levels); ++level) {
    const int32_t first = levels[level], end = levels[level + 1], first_block = columns[first];
    List products, before, after;
    Table pivots;
    for (int32_t j = first; j < end; ++j) {
      pivots.resize(columns[j + 1] - first_block, columns[j] - first_block);
      for (int32_t n = by_row.offsets[j]; n + 1 < by_row.offsets[j + 1]; ++n) {
        const int32_t jk = by_row.order[n], k = column_of[jk];
        before.add(j - first, jk, k);
        for (int32_t ik = jk; ik < columns[k + 1]; ++ik) products.add(pattern.block(rows[ik], j) - first_block, ik, jk);
      }
      for (int32_t ij = columns[j] + 1; ij < columns[j + 1]; ++ij) after.add(j - first, ij, rows[ij] - end);
    }
    // A stage reads only what earlier levels wrote, which lies on one side of what it writes.
    Binding& own =
        factorizing_.emplace_back(products.store_level(named("products", level), std::ssize(pivots), tables));
    tables.add(named("pivots", level), pivots);
    own.tensors.insert({{"pivots", {named("pivots", level)}},
                        {"given", {"matrix", first_block * area}},
                        {"found", {"factor", first_block * area}}});
    own.sizes["known"] = std::max(first_block, 1);

    const auto bind = [&](Binding& each, const char* from, const char* to, int64_t known, int64_t count) {
      each.tensors.insert({{"pivots", {"diagonals", first}},
                           {"given", {from, int64_t{first} * width_}},
                           {"found", {to, int64_t{first} * width_}},
                           {"solved", {count > 0 ? to : from, count > 0 ? known * width_ : 0}}});
      each.sizes["known"] = std::max<int64_t>(count, 1);
    };
    bind(forward_.emplace_back(before.store_level(named("before", level), end - first, tables)), "side", "half", 0,
         first);
    bind(backward_.emplace_back(after.store_level(named("after", level), end - first, tables)), "half", "solution", end,
         levels.back() - end);
  }
}

void SparseCholesky::assemble(Sketch& s) const {
  SmallMatrix sum;
  for (int set = 0; set < std::ssize(model_.sets); ++set) {
    const int freedom = model_.sets[set].freedom;
    const std::string name = named("diagonals", set);
    const ListSketch list(s, name, blocks(), list_length(name));
    const SmallMatrix block = s.rows(named("block", set), model_.sets[set].count, triangle(freedom), list.first);
    const SmallMatrix ones(width_, 1, [&](int i, int) { return i < freedom ? Value() : s.number(1, s.dtype); });
    sum = sum + list.rows.sum(block.unpacked(0, freedom).padded(width_, width_).plus_diagonal(ones));
  }
  each_pair(model_, [&](const Model::View& a, const Model::View& b, const std::string& name) {
    const ListSketch list(s, name, blocks(), list_length(name));
    const SmallMatrix left = ViewSketch(s, model_, a).jacobian(list.first);
    sum =
        sum + list.rows.sum(left.transposed() * ViewSketch(s, model_, b).jacobian(list.second)).padded(width_, width_);
  });
  s.write_rows("matrix", sum, blocks());
}

void SparseCholesky::subtract_products(Sketch& s) const {
  const ListSketch list(s, "level", level_rows(), level_entries());
  const auto block = [&](const std::string& name, const Index& count, const Value& places) {
    return s.rows(name, count, width_ * width_, places).part(0, width_, width_);
  };
  const SmallMatrix products =
      block("factor", known_rows(), list.first) * block("factor", known_rows(), list.second).transposed();
  s.write_rows("updated", block("given", level_rows(), {}) - list.rows.sum(products), level_rows());
}

/// A diagonal block holds the inverse of its factor.
void SparseCholesky::divide_by_pivots(Sketch& s) const {
  const Value pivots = s.table("pivots", level_rows());
  const auto block = [&](const std::string& name, const Value& places) {
    return s.rows(name, level_rows(), width_ * width_, places).part(0, width_, width_);
  };
  const SmallMatrix inverse = inverse_cholesky(block("updated", pivots), block("given", pivots).diagonal());
  const SmallMatrix below = block("updated", {}) * inverse.transposed();
  const Value place(s.graph, s.graph.iota(DType::I32, {level_rows()}, coordinates({level_rows()})[0]));
  s.write_rows("found",
               {width_, width_, [&](int i, int j) { return where(equals(pivots, place), inverse(i, j), below(i, j)); }},
               level_rows());
}

void SparseCholesky::substitute(Sketch& s, bool transposed) const {
  const ListSketch list(s, "level", level_rows(), level_entries());
  const auto block = [&](const Value& places) {
    return s.rows("factor", blocks(), width_ * width_, places).part(0, width_, width_);
  };
  const auto oriented = [&](const SmallMatrix& matrix) { return transposed ? matrix.transposed() : matrix; };
  const SmallMatrix known =
      list.rows.sum(oriented(block(list.first)) * s.rows("solved", known_rows(), width_, list.second));
  const SmallMatrix inverse = block(s.table("pivots", level_rows())).packed().unpacked(0, width_);
  s.write_rows("found", oriented(inverse) * (s.rows("given", level_rows(), width_) - known), level_rows());
}

void SparseCholesky::factorize(Sequence& sequence) const {
  sequence.call("assemble", [&](Sketch& s) { assemble(s); });
  for (const Binding& level : factorizing_) {
    sequence.call(
        "subtract_products", [&](Sketch& s) { subtract_products(s); }, level);
    sequence.call(
        "divide_by_pivots", [&](Sketch& s) { divide_by_pivots(s); }, level);
  }
}

void SparseCholesky::apply(Sequence& sequence) const {
  sequence.call("to_elimination_order", [&](Sketch& s) {
    SmallMatrix side;
    for (int set = 0; set < std::ssize(model_.sets); ++set) {
      const auto& [manifold, storage, freedom, count] = model_.sets[set];
      const ListSketch list(s, named("sides", set), vertex_count(), list_length(named("sides", set)));
      side = side + list.rows.sum(s.rows(named("residual", set), count, freedom, list.first)).padded(width_, 1);
    }
    s.write_rows("side", side, vertex_count());
  });
  for (const Binding& level : forward_)
    sequence.call(
        "substitute_forward", [&](Sketch& s) { substitute(s, false); }, level);
  for (const Binding& level : reversed(backward_))
    sequence.call(
        "substitute_backward", [&](Sketch& s) { substitute(s, true); }, level);
  sequence.call("from_elimination_order", [&](Sketch& s) {
    for (int set = 0; set < std::ssize(model_.sets); ++set) {
      const auto& [manifold, storage, freedom, count] = model_.sets[set];
      const SmallMatrix solved = s.rows("solution", vertex_count(), width_, s.table(named("vertex", set), count));
      s.write_rows(named("preconditioned", set), unless_fixed(s, model_, set, solved.part(0, freedom)), count);
    }
  });
}

}  // namespace warpsmith::solve

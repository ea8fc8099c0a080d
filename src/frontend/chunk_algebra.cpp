// With S the state ahead of a chunk, and the writes' whole values as the rows of U, a read's results are
//
//   (queries * decay since the chunk began) S + scores U,
//
// where the scores are the queries' products with the keys before them, times the decay between the two. Reads that
// feed the writes make U the solution of a triangular system: U = U0 + W S, in which U0 and W need no state.
#include "frontend/chunk_algebra.h"

#include "frontend/matrices.h"
#include "ir/loop.h"
#include "ir/support/ranges.h"

namespace warpsmith::aten {
namespace {

Shape batch_of(const Tensor& x) { return part(x.shape(), 0, x.rank() - 2); }
int64_t rows_of(const Tensor& x) { return fixed(x.size(x.rank() - 2)); }
int64_t columns_of(const Tensor& x) { return fixed(x.shape().back()); }

/// Matrices of another size, whose element (i, j) is where `place` says in `x`'s.
template <class Place>
Tensor rearranged(const Tensor& x, int64_t rows, int64_t columns, Place place, double otherwise = 0) {
  const Shape shape = joined({batch_of(x), {rows, columns}});
  const Coordinates at = coordinates(shape);
  const auto [row, column, valid] = place(at[x.rank() - 2], at.back());
  return x.view(shape, joined({part(at, 0, x.rank() - 2), {row, column}}), valid, x.constant(otherwise));
}
struct Element {
  Index row;
  Index column;
  Index valid = 1;
};

/// Each row of `a` times each row of `b`.
Tensor row_products(const Tensor& a, const Tensor& b, bool tf32) {
  const Tensor left = a.reshape(joined({batch_of(a), {rows_of(a), 1, columns_of(a)}}));
  const Tensor right = b.reshape(joined({batch_of(b), {1, rows_of(b), columns_of(b)}}));
  return (left * right).sum({a.rank()}, tf32);
}

Tensor matrix_product(const Tensor& a, const Tensor& b, bool tf32) {
  return row_products(a, transposed_matrix(b), tf32);
}

/// The rows or the columns of `pieces` in turn.
Tensor interleaved(std::vector<Tensor> pieces, bool columns) {
  Shape shape;
  for (const Tensor& piece : pieces) shape = broadcast_shapes(shape, piece.shape());
  const int axis = static_cast<int>(shape.size()) - (columns ? 1 : 2);
  const Shape apart = joined({part(shape, 0, axis + 1), {1}, part(shape, axis + 1)});
  for (Tensor& piece : pieces) piece = piece.expand(shape).reshape(apart);
  shape[axis] = shape[axis] * std::ssize(pieces);
  return concatenate(pieces, axis + 1).reshape(shape);
}

/// Products of a chunk's decays. None is a quotient of two others, so a strong decay can't overflow, and one of zero
/// or below is no special case.
class Decays {
 public:
  explicit Decays(const Tensor& decay) : decay_(decay), totals_(decay) {
    const int64_t steps = rows_of(decay);
    const int64_t keys = columns_of(decay);
    before_ = after_ = {decay.constant(1).expand(decay.shape())};
    for (int64_t width = 1; width < steps; width *= 2) {
      const auto other_half = [&](int half) {
        const auto place = [&](const Index& i, const Index& j) {
          return Element{i / (2 * width) * 2 + 1 - half, j, equal(i / width % 2, half)};
        };
        return rearranged(totals_, steps, keys, place, 1);
      };
      before_.push_back(width == 1 ? other_half(1) : before_.back() * other_half(1));
      after_.push_back(width == 1 ? other_half(0) : after_.back() * other_half(0));
      totals_ = halves(totals_, 1, 0).reshape(joined({batch_of(decay), {steps / width / 2, keys}})) *
                halves(totals_, 1, 1).reshape(joined({batch_of(decay), {steps / width / 2, keys}}));
    }
  }

  /// Over the steps of the chunk that are before or after each, and over them all.
  const Tensor& before() const { return before_.back(); }
  const Tensor& after() const { return after_.back(); }
  const Tensor& total() const { return totals_; }

  /// At (t, s), `diagonal` if s is t, and for an earlier s the sum over the keys of queries[t] * keys[s] * the decays
  /// between them. A pair in the two halves of a block meets at its middle, so each size of block is one GEMM.
  Tensor between(const Tensor& queries, const Tensor& keys, const Tensor& diagonal, bool tf32) const {
    const Shape batch =
        broadcast_shapes(broadcast_shapes(batch_of(queries), batch_of(keys)), batch_of(before_.front()));
    Tensor blocks = diagonal.expand(joined({batch, {rows_of(queries), 1}}));
    for (size_t level = 0; level + 1 < before_.size(); ++level) {
      const int64_t width = columns_of(blocks);
      const Tensor late = halves(queries, width, 1) * halves(before_[level], width, 1);
      const Tensor early = halves(keys, width, 0) * halves(after_[level], width, 0);
      blocks = with_blocks_paired(blocks, row_products(late, early, tf32));
    }
    return blocks;
  }

  /// With one decay for all keys: at (t, s), what is left at step t of a write at step s, before or after t's own.
  Tensor between_steps(bool after_own) const {
    const Shape shape = joined({batch_of(decay_), {rows_of(decay_), rows_of(decay_)}});
    const Index t = coordinates(shape)[decay_.rank() - 2];
    const Index s = coordinates(shape).back();
    const auto holds = [&](const Index& condition) { return iota(decay_.graph(), DType::Bool, shape, condition); };
    Tensor left = where(holds(equal(t, s)), decay_.constant(after_own ? 1 : 0), 0);
    for (size_t level = 0; level + 1 < before_.size(); ++level) {
      const int64_t width = int64_t{1} << level;
      const Tensor late = after_own ? before_[level] * decay_ : before_[level];
      left = where(holds(both(equal(t / width, s / width + 1), less(s / width % 2, 1))),
                   late * transposed_matrix(after_[level]), left);
    }
    return left;
  }

 private:
  /// The first or the second of each two runs of `width` rows, as matrices of their own.
  static Tensor halves(const Tensor& x, int64_t width, int half) {
    const Shape shape = joined({batch_of(x), {rows_of(x) / width / 2, width, columns_of(x)}});
    const Coordinates at = part(coordinates(shape), x.rank() - 2);
    return matrix_view(x, shape, (at[0] * 2 + half) * width + at[1], at[2]);
  }

  Tensor decay_;
  std::vector<Tensor> before_;  // inside blocks of 1, 2, 4, ... steps
  std::vector<Tensor> after_;
  Tensor totals_;
};

class ChunkSolver {
 public:
  explicit ChunkSolver(const ChunkedFactors& factors)
      : factors_(factors),
        steps_(rows_of(factors.decay)),
        writes_(std::ssize(factors.writes)),
        decays_(factors.decay) {}

  ChunkedResults run() const {
    const std::vector<Tensor> carried = carry();
    ChunkedResults results{carried[0], {}};
    for (const ChunkedFactors::Read& read : factors_.reads) {
      results.reads.push_back(matrix_product(from_first(read), carried[1], tf32()) +
                              matrix_product(scores(read), carried[2], tf32()));
    }
    return results;
  }

 private:
  bool tf32() const { return factors_.tf32; }

  template <class Make>
  Tensor for_writes(bool columns, Make make) const {
    return interleaved(transformed(factors_.writes, make), columns);
  }

  /// The queries that the state ahead of the chunk meets.
  Tensor from_first(const ChunkedFactors::Read& read) const {
    return read.query * (read.of_next ? decays_.before() * factors_.decay : decays_.before());
  }

  Tensor scores(const ChunkedFactors::Read& read) const {
    const Tensor& decay = factors_.decay;
    return for_writes(true, [&](const ChunkedFactors::Write& write) {
      if (columns_of(decay) > 1) {
        const Tensor own = read.query * write.key;
        const Tensor diagonal = own.sum({own.rank() - 1}).reshape(joined({batch_of(own), {steps_, 1}}));
        return read.of_next ? decays_.between(read.query * decay, write.key, diagonal, tf32())
                            : decays_.between(read.query, write.key, decay.constant(0), tf32());
      }
      // One decay for all the keys leaves the GEMM.
      return row_products(read.query, write.key, tf32()) * decays_.between_steps(read.of_next);
    });
  }

  /// What the writes take of their reads, where `of` gives a matrix for each read.
  template <class Of>
  Tensor fed_back(Of of) const {
    return for_writes(false, [&](const ChunkedFactors::Write& write) {
      std::optional<Tensor> sum;
      for (const auto& [read, weight] : write.weights) {
        const Tensor term = weight * of(factors_.reads[read]);
        sum = sum ? *sum + term : term;
      }
      return sum.value_or(factors_.decay.constant(0));
    });
  }

  /// The last state, the state ahead of each chunk, and U.
  std::vector<Tensor> carry() const {
    Tensor values = for_writes(false, [](const ChunkedFactors::Write& write) { return write.value; });
    const Tensor keys =
        for_writes(false, [&](const ChunkedFactors::Write& write) { return write.key * decays_.after(); });
    std::vector<Tensor> sliced = {transposed_matrix(decays_.total()), keys, values};
    const bool feeds_back =
        std::ranges::any_of(factors_.writes, [](const auto& each) { return !each.weights.empty(); });
    if (feeds_back) {
      const int64_t order = steps_ * writes_;
      const Tensor system = -fed_back([&](const ChunkedFactors::Read& read) { return scores(read); });
      const Tensor inverse =
          rearranged(triangle_inverse(system, true), order, order, [](const Index& i, const Index& j) {
            return Element{i, j};
          });
      sliced[2] = matrix_product(inverse, values, tf32());
      sliced.push_back(matrix_product(
          inverse, fed_back([&](const ChunkedFactors::Read& read) { return from_first(read); }), tf32()));
    }

    Loop loop{{}, 1, static_cast<int>(sliced.size()), fixed(values.size(0))};
    std::vector<NodeId> operands;
    const auto input = [&](const char* name, const Tensor& operand, size_t first_axis) {
      operands.push_back(operand.id());
      return Tensor(loop.body, loop.body.input(name, operand.dtype(), part(operand.shape(), first_axis)));
    };
    const Tensor state = input("state", factors_.first, 0);
    const Tensor decay = input("decay", sliced[0], 1);
    const Tensor own_keys = input("keys", sliced[1], 1);
    Tensor whole = input("values", sliced[2], 1);
    if (feeds_back) whole = whole + matrix_product(input("feedback", sliced[3], 1), state, tf32());
    loop.body.output("next", (state * decay + matrix_product(transposed_matrix(own_keys), whole, tf32())).id());
    loop.body.output("states", state.id());
    if (feeds_back) loop.body.output("whole", whole.id());
    Graph& graph = values.graph();
    auto results = transformed(add_loop(graph, checked_loop(std::move(loop)), operands),
                               [&](NodeId id) { return Tensor(graph, id); });
    if (!feeds_back) results.push_back(values);
    return results;
  }

  const ChunkedFactors& factors_;
  const int64_t steps_;
  const int64_t writes_;
  const Decays decays_;
};

}  // namespace

ChunkedResults run_in_chunks(const ChunkedFactors& factors) { return ChunkSolver(factors).run(); }

}  // namespace warpsmith::aten

// With S the state ahead of a chunk, and the writes' whole values as the rows of U, a read's results are
//
//   (queries * decay since the chunk began) S + scores U,
//
// where the scores are the queries' products with the keys before them, times the decay between the two. Reads that
// feed the writes make U the solution of a triangular system: U = T (values + feedback S), with no state in T.
#include "frontend/chunk_algebra.h"

#include <cmath>

#include "frontend/loop_writer.h"
#include "frontend/matrices.h"
#include "frontend/surrogates.h"
#include "ir/support/ranges.h"

namespace warpsmith::aten {
namespace {

constexpr double kLogOfZero = -104;  // in f32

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

/// The logarithm of `x`, if it is made of exponentials and positive numbers.
std::optional<Tensor> logarithm(const Tensor& x) {
  Node node = x.node();
  const bool is_map = node.primitive == Primitive::Elementwise;
  if (node.primitive == Primitive::Constant && node.value.real > 0) return x.constant(std::log(node.value.real));
  if (is_map && node.op == Op::Exp) return Tensor(x.graph(), node.operands[0]);
  if (node.primitive != Primitive::View && !(is_map && node.op == Op::Mul)) return {};
  for (NodeId& operand : node.operands) {
    const std::optional<Tensor> each = logarithm({x.graph(), operand});
    if (!each) return {};
    operand = each->id();
  }
  node.op = Op::Add;
  return Tensor(x.graph(), x.graph().add(node));
}

/// Products of a chunk's decays. None is a quotient of two others, so a strong decay can't overflow, and one of zero
/// or below is no special case.
class Decays {
 public:
  /// With `tf32`, a product may come from a difference of running sums of logarithms, which loses about as much.
  Decays(const Tensor& decay, bool tf32) : decay_(decay), totals_(decay) {
    const std::optional<Tensor> each = tf32 ? logarithm(decay) : std::nullopt;
    each ? add_logarithms(*each) : multiply_in_pairs();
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
    if (sums_) return from_sums(shape, s, after_own ? t : t - 1, 0);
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
  void multiply_in_pairs() {
    const int64_t steps = rows_of(decay_);
    const int64_t keys = columns_of(decay_);
    before_ = after_ = {decay_.constant(1).expand(decay_.shape())};
    for (int64_t width = 1; width < steps; width *= 2) {
      const auto other_half = [&](int half) {
        const auto place = [&](const Index& i, const Index& j) {
          return Element{i / (2 * width) * 2 + 1 - half, j, equal(i / width % 2, half)};
        };
        return rearranged(totals_, steps, keys, place, 1);
      };
      before_.push_back(width == 1 ? other_half(1) : before_.back() * other_half(1));
      after_.push_back(width == 1 ? other_half(0) : after_.back() * other_half(0));
      totals_ = halves(totals_, 1, 0).reshape(joined({batch_of(decay_), {steps / width / 2, keys}})) *
                halves(totals_, 1, 1).reshape(joined({batch_of(decay_), {steps / width / 2, keys}}));
    }
  }

  void add_logarithms(const Tensor& each) {
    const int64_t steps = rows_of(decay_);
    const Shape shape = decay_.shape();
    const Index t = coordinates(shape)[decay_.rank() - 2];
    const Index key = coordinates(shape).back();
    sums_.emplace(each.graph(), each.graph().scan(Reducer::Sum, maximum(each, kLogOfZero).id(), each.rank() - 2));
    before_ = after_ = {decay_.constant(1).expand(shape)};
    for (int64_t width = 2; width <= steps; width *= 2) {
      before_.push_back(from_sums(shape, t / width * width - 1, t - 1, key));
      after_.push_back(from_sums(shape, t, t / width * width + width - 1, key));
    }
    totals_ = from_sums(joined({batch_of(decay_), {1, columns_of(decay_)}}), -1, steps - 1, key);
  }

  /// The product over the steps after `first` and through `last`, or 0 if `last` is earlier. That of no steps is no
  /// difference of sums, whose gradients would cancel and leave their rounding errors in a strong decay's.
  Tensor from_sums(const Shape& shape, const Index& first, const Index& last, const Index& key) const {
    const auto through = [&](const Index& step) {
      return matrix_view(sums_.value(), shape, step, key, less(-1, step));
    };
    const auto holds = [&](const Index& condition) { return iota(decay_.graph(), DType::Bool, shape, condition); };
    const Tensor otherwise = where(holds(less(last, first)), decay_.constant(-INFINITY), 0);
    return exp(where(holds(less(first, last)), through(last) - through(first), otherwise));
  }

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
  std::optional<Tensor> sums_;  // of the logarithms
};

/// A matrix whose rows may each have a factor. That stays apart, so the matrix may be a tensor as the user gave it.
struct ScaledRows {
  Tensor matrix;
  std::optional<Tensor> scale;

  Tensor whole() const { return scale ? matrix * *scale : matrix; }
  Tensor scaling(const Tensor& in_step, LoopWriter& loop) const {
    return scale ? in_step * loop.slice(*scale) : in_step;
  }
  ScaledRows times(const Tensor& by) const {
    if (columns_of(by) > 1) return {matrix * by, scale};
    return {matrix, scale ? *scale * by : by};
  }
};

class ChunkSolver {
 public:
  explicit ChunkSolver(const ChunkedFactors& factors)
      : factors_(factors),
        steps_(rows_of(factors.decay)),
        writes_(std::ssize(factors.writes)),
        decays_(factors.decay, factors.tf32) {}

  ChunkedResults run() const {
    LoopWriter loop(factors_.first, fixed(factors_.decay.size(0)), /*finite=*/true);
    const Tensor values = whole_values(loop);
    const ScaledRows keys =
        rows_of_writes([&](const auto& write) { return ScaledRows{write.key}.times(decays_.after()); });
    const Tensor written =
        matrix_product(transposed_matrix(loop.slice(keys.matrix)), keys.scaling(values, loop), tf32());
    std::vector<Tensor> outputs = {loop.state() * loop.slice(transposed_matrix(decays_.total())) + written};
    for (const ChunkedFactors::Read& read : factors_.reads) {
      const Tensor result = of_state(loop, from_first(read)) + matrix_product(loop.slice(scores(read)), values, tf32());
      outputs.insert(outputs.end(), {result, result.sum({result.rank() - 2})});
    }
    const std::vector<Tensor> made = loop.finish(outputs);
    ChunkedResults results{made[0], {}, {}};
    for (size_t n = 1; n < made.size(); ++n) (n % 2 == 1 ? results.reads : results.totals).push_back(made[n]);
    return results;
  }

 private:
  bool tf32() const { return factors_.tf32; }

  template <class Make>
  Tensor for_writes(bool columns, Make make) const {
    return interleaved(transformed(factors_.writes, make), columns);
  }

  /// The queries that the state ahead of the chunk meets.
  ScaledRows from_first(const ChunkedFactors::Read& read) const {
    return ScaledRows{read.query}.times(read.of_next ? decays_.before() * factors_.decay : decays_.before());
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

  template <class Make>
  ScaledRows rows_of_writes(Make make) const {
    if (writes_ == 1) return make(factors_.writes[0]);
    return {for_writes(false, [&](const ChunkedFactors::Write& write) { return make(write).whole(); })};
  }

  Tensor of_state(LoopWriter& loop, const ScaledRows& queries) const {
    return queries.scaling(matrix_product(loop.slice(queries.matrix), loop.state(), tf32()), loop);
  }

  /// U, in the loop's step.
  Tensor whole_values(LoopWriter& loop) const {
    const ScaledRows given = rows_of_writes([](const auto& write) { return ScaledRows{write.value, write.scale}; });
    const Tensor values = given.scaling(loop.slice(given.matrix), loop);
    if (std::ranges::all_of(factors_.writes, [](const auto& each) { return each.weights.empty(); })) return values;
    const std::map<int, Tensor>& weights = factors_.writes[0].weights;
    const ScaledRows feedback =
        writes_ == 1 && weights.size() == 1
            ? from_first(factors_.reads[weights.begin()->first]).times(weights.begin()->second)
            : ScaledRows{fed_back([&](const ChunkedFactors::Read& read) { return from_first(read).whole(); })};
    return matrix_product(loop.slice(solution()), values + of_state(loop, feedback), tf32());
  }

  /// T. Its derivative is two GEMMs, where that of the steps that make it would be many times their own work.
  Tensor solution() const {
    const Tensor weights = fed_back([&](const ChunkedFactors::Read& read) { return scores(read); });
    const Coordinates at = coordinates(weights.shape());
    const Tensor identity = iota(weights.graph(), weights.dtype(), weights.shape(), equal(at.end()[-2], at.back()));
    const Tensor inverse =
        by_substitution(-(factors_.is_differentiated ? without_derivative(weights) : weights), identity,
                        /*has_unit_diagonal=*/true, weights.dtype());
    if (!factors_.is_differentiated) return inverse;
    return with_derivative_of(inverse, matrix_product(matrix_product(inverse, weights, tf32()), inverse, tf32()));
  }

  const ChunkedFactors& factors_;
  const int64_t steps_;
  const int64_t writes_;
  const Decays decays_;
};

}  // namespace

ChunkedResults run_in_chunks(const ChunkedFactors& factors) { return ChunkSolver(factors).run(); }

}  // namespace warpsmith::aten

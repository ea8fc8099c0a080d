#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <map>
#include <optional>
#include <unordered_map>
#include <vector>

#include "ir/axis.h"
#include "ir/operators.h"
#include "ir/support/tensor_spec.h"

namespace warpsmith {

using TermId = int;

/// One element's worth of work, as a function of a region's axes. Views are gone: they have become offsets and guards.
struct Term {
  enum class Kind : uint8_t { Constant, Iota, Held, Load, Apply, Lookup, Reduce, Scan, Sort };
  Kind kind = Kind::Constant;
  DType dtype = DType::F32;
  /// A Reduce has its element, or the fields of the states that it merges. A Sort has an i32 or i64 key.
  std::vector<TermId> operands;
  Index index;  // Iota: the value. Load: the offset. Reduce, Scan: the element's position. Sort: the rank that it gives
  Index guard = 1;  // where it fails, a Load or Lookup gives 0, and a Reduce or Scan skips the element
  int tensor = -1;  // Load
  Op op = Op::Add;
  Scalar value;
  Index bound;  // Lookup
  Reducer reducer = Reducer::Sum;
  int field = 0;  // of a Sort, the node's `ordered_bits`; of a Held, its place in the region's steps
  bool tf32 = false;
  Axes own;  // a Sort or a Reduce runs over these if there are any, and over the region's columns if not
  Arithmetic arithmetic = Arithmetic::Free;  // Apply

  bool reduces_columns() const { return kind >= Kind::Reduce && own.empty(); }
};

/// Terms, each after those that it uses, with equal ones made once.
class Terms {
 public:
  TermId add(Term term);
  TermId constant(DType dtype, Scalar value);
  TermId iota(DType dtype, Index value);
  TermId load(int tensor, DType dtype, Index offset, Index guard = 1);
  /// Rounds 16-bit operands where the operator jumps, and keeps integer work on positions as index expressions.
  TermId apply(Op op, std::vector<TermId> operands, DType target = DType::F32);
  /// `value` as an index below `bound`.
  Index lookup(TermId value, const Index& bound, const Index& guard);
  /// A value that has no more bits than its type.
  TermId rounded(TermId id);

  const Term& operator[](TermId id) const { return terms_[id]; }
  int size() const { return static_cast<int>(terms_.size()); }
  /// The index variable of a Lookup.
  Index variable(TermId id) const;
  /// The operands, and the lookups that the index and guard use.
  std::vector<TermId> sources(TermId id) const;
  /// The terms that `roots` need, themselves included, in order. It does not look behind a term that `stop` accepts.
  std::vector<TermId> needed_by(const std::vector<TermId>& roots, const std::function<bool(TermId)>& stop = {}) const;
  /// Whether each term depends on any of `axes`. A Reduce does not depend on what it reduces; `columns` says what that
  /// is.
  std::vector<bool> varying(const Axes& axes, const Axes& columns) const;

 private:
  std::optional<Index> as_index(TermId id) const;
  std::optional<Index> index_result(Op op, const std::vector<TermId>& operands) const;

  std::vector<Term> terms_;
  std::unordered_multimap<size_t, TermId> known_;
};

/// The Lookup terms whose variables an expression uses.
std::vector<TermId> lookups_in(const Index& index);

/// A whole loop in which each row of the state needs nothing from the others. Its region's rows are the slice, a batch
/// and the state's row. A value runs along at most one of the columns. A store that does not move is the last step's.
struct TileSteps {
  /// The sum along `depth` of `left` times the `right` pieces' sum. Those are loads of bf16, along `across(column)`.
  struct Product {
    TermId left = -1;
    Axis depth;
    std::vector<TermId> right;
  };

  /// What a Held term stands for.
  struct Held {
    enum class Kind : uint8_t { Carried, Gemm, RowSum };
    Kind kind = Kind::Carried;
    Axis column;
    TermId term = -1;
    TermId start = -1;  // the first state, what a GEMM's products are added to if anything, or the summed element
    TermId next = -1;
    std::vector<Product> products;

    /// The terms that a step needs for it.
    std::vector<TermId> sources() const;
  };

  static Axis column(int64_t length) { return {fmt::format("c{}", length), length}; }
  static Axis across(const Axis& column) { return {fmt::format("n{}", column.extent), column.extent}; }

  Index slice_at(const Index& step, int64_t count) const { return reversed ? count - 1 - step : step; }
  bool has_gemms() const {
    return std::ranges::any_of(held, [](const Held& each) { return each.kind == Held::Kind::Gemm; });
  }

  std::vector<Held> held;  // each after those that a step makes it from
  bool reversed = false;
};

/// Work that can share a kernel: for each row, reductions over its columns and elementwise work before and after them.
struct Region {
  /// A field of a reduction's state.
  struct Total {
    Reducer reducer = Reducer::Sum;
    int field = 0;
  };

  struct Store {
    int tensor = -1;
    Index offset;
    TermId value = -1;
    Index guard = 1;
    std::optional<Reducer> reducer;  // atomically, into what an earlier region wrote
    std::optional<Total> total;      // of the value, over the rows that the offset leaves out; see totals.h

    /// Those that its offset and guard use.
    std::vector<TermId> lookups() const;
    std::vector<TermId> sources() const;
  };

  Axes rows;
  Axes columns;  // none in a region that reduces nothing
  Terms terms;
  std::vector<Store> stores;
  /// What `Term::tensor` and `Store::tensor` count.
  std::vector<SizedTensor> tensors;
  Bindings sizes;  // that its lengths and offsets depend on
  /// Each tensor that it reads and that is the same memory as one that it writes, with that one.
  std::map<int, int> overwrites;
  std::optional<TileSteps> steps;

  bool has(Term::Kind kind) const;
  bool writes(int tensor) const;
  bool has_totals() const;
  bool is_overwritten(int tensor) const { return overwrites.contains(tensor); }
  std::vector<TermId> stored_terms() const;
  /// Whether a store runs once for each column, and not once a row.
  bool per_column(const Store& store) const { return uses_any(store.offset, columns); }
};

/// The term for a total of `element`, over `own` or else over the columns.
TermId reduced(Terms& terms, TermId element, const Region::Total& total, Axes own = {});

/// Whether a term sums products of two operands that are each read many times, as a matmul or convolution does.
bool is_gemm(const Region& region, TermId id);
bool has_gemm(const Region& region);

/// A region has at most one Sort. Its keys need nothing from the region's columns, which are its ranks.
std::optional<TermId> sort_in(const Region& region);

/// Copies terms on demand from one set to another, with new values for the axes.
class TermCopier {
 public:
  /// Returns the term to use in place of a copy, if any. It is given the copy with its operands and indices updated.
  using Replace = std::function<std::optional<TermId>(TermId original, Term& copy)>;

  TermCopier(const Terms& from, Terms& to, Bindings axes, Replace replace = {});

  TermId operator()(TermId id);
  Index operator()(const Index& index);
  Region::Store operator()(Region::Store store);
  TileSteps operator()(TileSteps steps);
  /// Uses `copy` for `id`, without looking at what `id` needs.
  void assume(TermId id, TermId copy) { copies_[id] = copy; }

 private:
  const Terms& from_;
  Terms& to_;
  Bindings values_;
  Replace replace_;
  std::unordered_map<TermId, TermId> copies_;
};

/// `region` on other axes, with only the terms and tensors that its stores need. `kept` gets the old tensor numbers.
Region rebound(const Region& region, Axes rows, Axes columns, const Bindings& axes, std::vector<int>* kept = nullptr);

/// Text that is the same for regions that differ only in their tensors' names.
std::string signature(const Region& region);
/// Like "softmax of 64 rows of 4096".
std::string summary(const Region& region);

/// A few lines that tell a reader what a region computes, with `names` for its tensors. No program reads them.
std::string formula_of(const Region& region, const std::vector<std::string>& names);

}  // namespace warpsmith

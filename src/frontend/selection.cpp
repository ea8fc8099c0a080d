#include <bit>
#include <climits>
#include <cmath>

#include "frontend/lookup.h"
#include "frontend/table.h"
#include "ir/support/error.h"

namespace warpsmith::aten {
namespace {

/// The lines along which an operator orders its operand: those of "dim", or with no such argument, all of it.
struct Lines {
  explicit Lines(const Call& c) : x(c["self"]) {
    if (c.has("dim") && x.rank() > 0) {
      axis = c.axis("dim", x.rank());
    } else {
      x = x.reshape({element_count(x.shape())});
    }
  }

  Index length() const { return x.size(axis); }

  Results first(const Index& count, bool descending) const {
    const auto field = [&](int number) {
      return Tensor(x.graph(), x.graph().sort(x.id(), axis, count, descending, number));
    };
    return {field(0), field(1)};
  }

  Results at_rank(const Index& rank) const {
    Shape shape = x.shape();
    shape[axis] = 1;
    Coordinates index = coordinates(shape);
    index[axis] = rank;
    Results sorted = first(rank + 1, false);
    for (std::optional<Tensor>& field : sorted.tensors) field = field->view(shape, index);
    return sorted;
  }

  /// `ranks` has one for each line.
  Results at_ranks(const Tensor& ranks) const {
    Shape shape = x.shape();
    shape[axis] = 1;
    Coordinates index = coordinates(shape);
    index[axis] = looked_up(0, length());
    const NodeId places = ranks.reshape(shape).id();
    Results sorted = first(length(), false);
    for (std::optional<Tensor>& field : sorted.tensors)
      field = Tensor(x.graph(), x.graph().gather(field->id(), {places}, {length()}, index));
    return sorted;
  }

  Tensor x;
  int axis = 0;
};

/// The lower of the two middle elements. NaN is sorted last, so the first one has the rank that counts the numbers.
Rule median(bool skips_nan) {
  return [=](const Call& c) -> Results {
    const Lines lines(c);
    if (lines.x.empty()) {
      if (!is_float(c.dtype())) fail<Unsupported>("the median of no integers is undefined");
      return lines.x.constant(NAN);
    }
    const Index middle = (lines.length() - 1) / 2;
    if (!is_float(lines.x.dtype())) return lines.at_rank(middle);
    const Tensor numbers = equals(lines.x, lines.x).to(DType::I32).sum({lines.axis});
    const Tensor last = numbers.number(lines.length() - 1);
    const Tensor rank = skips_nan ? map(Op::ShiftRight, maximum(numbers - 1, 0), 1)
                                  : where(numbers > last, numbers.number(middle), numbers);
    return lines.at_ranks(rank);
  };
}

/// The first of `length` places that `is_before` does not hold for, or `length`.
Tensor first_not_before(Graph& graph, const Index& length, const std::function<Tensor(const Tensor&)>& is_before) {
  Tensor start = constant(graph, length.range().high < INT_MAX / 2 ? DType::I32 : DType::I64, 0);
  Tensor end = start.number(length);
  const Tensor last = start.number(length - 1);
  for (auto step = std::bit_width(static_cast<uint64_t>(length.range().high)); step > 0; --step) {
    const Tensor middle = map(Op::ShiftRight, start + end, 1);
    // Searches that have ended all read one element, which costs a warp one request.
    const Tensor is_after = is_before(minimum(where(start < end, middle, 0), last)) & (start < end);
    start = where(is_after, middle + 1, start);
    end = where(is_after, end, middle);
  }
  return start;
}

/// Bisects as eager mode does, step for step, so NaN gives the same answer although it breaks the order.
Tensor bisect(const Call& c, std::string_view sequence) {
  const DType type = c.common_type(sequence, "self");
  const Tensor x = c.exactly("self", type).expand(c.shape());
  const Tensor edges = c.as(sequence, type);
  const Index length = edges.size(edges.rank() - 1);
  const bool right = c.flag("right") || (c.has("side") && c.text("side") == "right");
  const auto look_up = [&](const Tensor& table, const Tensor& places) {
    const Coordinates index = joined({part(coordinates(c.shape()), 0, edges.rank() - 1), {looked_up(0, length)}});
    return Tensor(c.graph(), c.graph().gather(table.id(), {places.expand(c.shape()).id()}, {length}, index));
  };
  return first_not_before(c.graph(), length, [&](const Tensor& place) {
    const Tensor edge = look_up(edges, c.has("sorter") ? look_up(c["sorter"], place) : place);
    return !(right ? edge > x : edge >= x);
  });
}

/// The number of set bits among the low 16.
Tensor bit_count(Tensor bits) {
  for (const auto& [width, mask] : {std::pair(1, 0x5555), {2, 0x3333}, {4, 0x0f0f}, {8, 0x00ff}})
    bits = (bits & mask) + (map(Op::ShiftRight, bits, width) & mask);
  return bits;
}

/// The place of the set bit of a 32-bit word that has `rank` others below it.
Tensor place_of_bit(const Tensor& word, Tensor rank) {
  Tensor place = word.constant(0);
  for (int width = 16; width > 0; width /= 2) {
    const Tensor below = bit_count(map(Op::ShiftRight, word, place) & ((1 << width) - 1));
    place = where(rank < below, place, place + width);
    rank = where(rank < below, rank, rank - below);
  }
  return place;
}

/// Compaction into a bounded buffer. The mask is packed into words where it is made, only their counts are scanned,
/// and each row of the result finds its own bit. So it needs no atomics, and stores a quarter of a byte an element.
Tensor nonzero_places(const Call& c) {
  constexpr int kBits = 32;
  const Tensor x = c["self"];
  const Tensor fill = c.exactly("fill_value", DType::I64);
  if (x.empty()) return fill;
  const Index count = element_count(x.shape());
  if (count.range().high > INT_MAX - kBits) fail<Unsupported>("it has 2^31 elements or more");
  const Shape packed = {(count + (kBits - 1)) / kBits, kBits};
  const Coordinates at = coordinates(packed);
  const Index element = at[0] * kBits + at[1];
  const Tensor ones = x.to(DType::Bool).to(DType::I32).reshape({count});
  const Tensor bits = ones.view(packed, {element}, less(element, count), ones.constant(0));
  const Tensor words = map(Op::ShiftLeft, bits, bits.number(at[1])).sum({1});
  const Tensor ends(c.graph(), c.graph().scan(Reducer::Sum, bits.sum({1}).id(), 0));

  const Shape rows = {c.shape()[0]};
  const Tensor rank = iota(c.graph(), DType::I32, rows, coordinates(rows)[0]);
  const auto read = [&](const Tensor& table, const Tensor& places) {
    return slab_lookup(table, 0, places.expand(rows)).read(table);
  };
  const Tensor found = first_not_before(c.graph(), packed[0], [&](const Tensor& place) {
                         return read(ends, place) <= rank;
                       }).to(DType::I32);
  const Tensor word = minimum(found, found.number(packed[0] - 1));
  const Tensor before = where(word > 0, read(ends, maximum(word - 1, 0)), 0);
  Tensor place = word * kBits + place_of_bit(read(words, word), rank - before);
  std::vector<Tensor> columns;
  for (int d = x.rank(); d-- > 0;) {
    const Tensor coordinate = d == 0 ? place : map(Op::Remainder, place, place.number(x.size(d)));
    columns.insert(columns.begin(), where(equals(found, word), coordinate.to(DType::I64), fill).reshape({rows[0], 1}));
    place = map(Op::FloorDiv, place, place.number(x.size(d)));
  }
  return concatenate(columns, 1);
}

/// With equal limits, those of the data hold. Integers find their bins by integer arithmetic, as they do on a GPU.
Tensor histogram(const Call& c) {
  const DType type = is_float(c.dtype()) ? compute_type(c.dtype()) : DType::I64;
  const Tensor x = c.as("self", type).reshape({element_count(c["self"].shape())});
  if (x.empty()) return x.constant(0);
  Tensor low = c.as("min", type);
  Tensor high = c.as("max", type);
  if (!c.is_fixed("min") || !c.is_fixed("max") || c.real("min") == c.real("max")) {
    const Tensor from_data = equals(low, high);
    low = where(from_data, x.reduce(Reducer::Min, {0}), low);
    high = where(from_data, x.reduce(Reducer::Max, {0}), high);
    const Tensor margin = equals(low, high).to(type);
    low = low - margin;
    high = high + margin;
  } else if (!(c.real("min") < c.real("max")) || std::isinf(c.real("max") - c.real("min"))) {
    fail<Unsupported>("its range, [{}, {}], is empty or not finite", c.real("min"), c.real("max"));
  }
  const Index bins = c.shape()[0];
  const Tensor inside = (x >= low) & (x <= high);
  const Tensor width = high - low;
  const Tensor place = map(is_float(type) ? Op::Div : Op::TruncDiv, (x - low) * x.number(bins), width).to(DType::I64);
  const Tensor bin = maximum(minimum(place, place.number(bins - 1)), 0);
  const DType counter = x.size(0).range().high <= INT_MAX ? DType::I32 : DType::I64;
  const NodeId none = constant(c.graph(), counter, 0).expand({bins}).id();
  const NodeId ones = inside.to(counter).id();
  const Tensor counts(c.graph(), c.graph().scatter(Reducer::Sum, none, ones, {bin.id()}, {bins}, {looked_up(0, bins)}));
  return is_float(type) ? where(abs(low) + abs(high) < INFINITY, counts.to(type), NAN) : counts;
}

}  // namespace

void add_selection(Table& table) {
  table.add("sort", [](const Call& c) { return Lines(c).first(Lines(c).length(), c.flag("descending")); });
  table.add("topk", [](const Call& c) {
    if (c["self"].rank() == 0 && c.index("k").is(0)) fail<Unsupported>("taking none of a scalar is undefined");
    return Lines(c).first(c.index("k"), c.flag("largest"));
  });
  table.add("kthvalue", [](const Call& c) { return Lines(c).at_rank(c.index("k") - 1); });
  table.add("median", median(false));
  table.add("nanmedian", median(true));
  table.add("searchsorted", [](const Call& c) { return bisect(c, "sorted_sequence"); });
  table.add("bucketize", [](const Call& c) { return bisect(c, "boundaries"); });
  table.add("nonzero_static", nonzero_places);
  table.add("histc", histogram);
}

}  // namespace warpsmith::aten

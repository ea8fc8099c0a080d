// The step is multiplied out into terms at the state's own coordinates, so its views and the order of its operators do
// not matter.
#include "frontend/linear_form.h"

#include <algorithm>
#include <functional>

#include "ir/preimage.h"
#include "ir/rewrite.h"
#include "ir/support/ranges.h"

namespace warpsmith::aten {
namespace {

constexpr size_t kMostTerms = 32;
constexpr size_t kMostWrites = 4;
constexpr int kMostVisits = 2'000;

struct NotLinear {};

/// A product of factors that do not depend on the state, and of at most one thing that does.
struct Monomial {
  enum class Of : uint8_t { Nothing, State, Next, Read };
  std::vector<NodeId> factors;
  Of of = Of::Nothing;
  int read = -1;
};
using Polynomial = std::vector<Monomial>;

bool uses_axis(const Coordinates& point, int axis) {
  return std::ranges::any_of(point, [&](const Index& index) { return index.uses(fmt::format("i{}", axis)); });
}

class FormFinder {
 public:
  FormFinder(const Loop& loop, int state)
      : loop_(loop),
        body_(loop.body),
        place_(state),
        state_(body_.inputs()[state].node),
        next_(body_.outputs()[state].node),
        shape_(body_[state_].shape),
        type_(compute_type(body_[state_].dtype)),
        form_{body_} {}

  LinearForm run() && {
    const std::vector<NodeId> sums = find_sums();
    find_dependence();
    const auto accesses = transformed(sums, [&](NodeId sum) { return access_of(sum); });
    find_update();
    for (size_t n = 0; n < sums.size(); ++n) form_.sums[sums[n]] = from_reads(sums[n], accesses[n]);
    find_values();
    find_scales();
    return std::move(form_);
  }

 private:
  using Of = Monomial::Of;

  /// How a sum's operand lies over the state, in both directions.
  struct Access {
    Coordinates in_state;
    Coordinates in_operand;
  };

  static void require(bool holds) {
    if (!holds) throw NotLinear();
  }

  /// A GEMM of depth 1 is an outer product, and no sum.
  bool is_sum(const Node& node) const {
    return node.primitive == Primitive::Reduce && node.reducer == Reducer::Sum &&
           element_count(node.shape) != element_count(body_[node.operands[0]].shape);
  }

  std::vector<NodeId> find_sums() {
    const std::vector<bool> live = live_nodes(body_);
    std::vector<NodeId> sums;
    holds_state_.resize(body_.node_count());
    for (NodeId id = 0; id < body_.node_count(); ++id) {
      const bool follows = std::ranges::any_of(body_[id].operands, [&](NodeId each) { return holds_state_[each]; });
      holds_state_[id] = id == state_ || (follows && !is_sum(body_[id]));
      if (follows && live[id] && !holds_state_[id]) sums.push_back(id);
    }
    for (int n = 0; n < loop_.results(); ++n) require(holds_state_[body_.outputs()[n].node] == (n == place_));
    require(!sums.empty() && is_float(type_) && !is_empty(shape_));
    return sums;
  }

  /// Also by way of other carried values.
  void find_dependence() {
    depends_ = holds_state_;
    for (int round = 0; round < loop_.carried; ++round) {
      for (NodeId id = 0; id < body_.node_count(); ++id) {
        const Node& node = body_[id];
        const bool is_carried = node.input >= 0 && node.input < loop_.carried;
        depends_[id] = depends_[id] || (is_carried && depends_[body_.outputs()[node.input].node]) ||
                       std::ranges::any_of(node.operands, [&](NodeId each) { return depends_[each]; });
      }
    }
  }

  /// Where a view, or a reduction of single elements, reads its operand.
  Coordinates in_operand(const Node& node, Coordinates point) const {
    if (is_plain_view(node)) return substituted(node.index, at_coordinates(point));
    for (const int axis : node.axes) point.insert(point.begin() + axis, 0);
    return point;
  }

  Access access_of(NodeId sum) {
    const Shape& domain = body_[body_[sum].operands[0]].shape;
    Coordinates point = coordinates(domain);
    for (NodeId id = body_[sum].operands[0]; id != state_;) {
      const Node& node = body_[id];
      require(is_plain_view(node) || node.primitive == Primitive::Elementwise || node.primitive == Primitive::Reduce);
      point = in_operand(node, point);
      id = *std::ranges::find_if(node.operands, [&](NodeId each) { return holds_state_[each]; });
      if (body_[id].shape.empty()) point.clear();
    }
    const Preimage inverse = preimage(domain, point, 1, shape_);
    require(element_count(domain) == element_count(shape_) && element_count(inverse.space) == element_count(shape_) &&
            inverse.valid.is(1));
    Coordinates summed;
    Coordinates kept;
    for (int d = 0; d < std::ssize(domain); ++d)
      (std::ranges::count(body_[sum].axes, d) > 0 ? summed : kept).push_back(inverse.point[d]);
    Axes keys;
    for (int d = 0; d < std::ssize(shape_); ++d) {
      require(!uses_axis(summed, d) || !uses_axis(kept, d));
      if (uses_axis(summed, d)) keys.push_back(d);
    }
    require(form_.keys.empty() || form_.keys == keys);
    form_.keys = keys;
    form_.tf32 = form_.tf32 && body_[sum].tf32;
    return {point, inverse.point};
  }

  Tensor tensor(NodeId id) { return {form_.step, id}; }

  bool has_keys(const Coordinates& point) const {
    return std::ranges::any_of(form_.keys, [&](int axis) { return uses_axis(point, axis); });
  }

  NodeId factor(NodeId id, const Coordinates& point) {
    Shape shape = shape_;
    for (int d = 0; d < std::ssize(shape); ++d) {
      if (!uses_axis(point, d)) shape[d] = 1;
    }
    return tensor(id).view(shape, point).to(type_).id();
  }

  NodeId number(double value) { return factor(form_.step.constant(type_, value), {}); }

  NodeId product_of(const std::vector<NodeId>& factors) {
    if (factors.empty()) return number(1);
    Tensor product = tensor(factors[0]);
    for (size_t n = 1; n < factors.size(); ++n) product = product * tensor(factors[n]);
    return product.id();
  }

  /// Adds to a sum, which is -1 while it has no terms.
  void add_to(NodeId& sum, NodeId term) { sum = sum < 0 ? term : (tensor(sum) + tensor(term)).id(); }

  /// Takes the factors that vary along the keys out of a term.
  NodeId take_key(Monomial& term) {
    const auto others = std::stable_partition(term.factors.begin(), term.factors.end(),
                                              [&](NodeId id) { return has_keys(coordinates(form_.step[id].shape)); });
    std::vector<NodeId> own(term.factors.begin(), others);
    term.factors.erase(term.factors.begin(), others);
    std::ranges::sort(own);
    return product_of(own);
  }

  static Polynomial plus(Polynomial a, const Polynomial& b) {
    a.insert(a.end(), b.begin(), b.end());
    require(a.size() <= kMostTerms);
    return a;
  }

  static Polynomial times(const Polynomial& a, const Polynomial& b) {
    Polynomial terms;
    for (const Monomial& x : a) {
      for (const Monomial& y : b) {
        require(x.of == Of::Nothing || y.of == Of::Nothing);
        Monomial term = x.of == Of::Nothing ? y : x;
        const std::vector<NodeId>& more = (x.of == Of::Nothing ? x : y).factors;
        term.factors.insert(term.factors.end(), more.begin(), more.end());
        terms = plus(std::move(terms), {term});
      }
    }
    return terms;
  }

  /// The element of `id` at `point`, which is in the state's coordinates.
  Polynomial expand(NodeId id, const Coordinates& point) {
    require(++visits_ < kMostVisits);
    if (id == state_ || (id == next_ && !form_.writes.empty())) {
      require(point == coordinates(shape_));
      return {{{}, id == state_ ? Of::State : Of::Next}};
    }
    const Node& node = body_[id];
    const bool adds_nothing = node.reducer == Reducer::Sum && node.primitive == Primitive::Reduce && !is_sum(node);
    if (is_plain_view(node) || adds_nothing) return expand(node.operands[0], in_operand(node, point));
    if (depends_[id] && is_sum(node)) return expand_sum(id, point);
    if (node.primitive == Primitive::Elementwise) {
      if (std::optional<Polynomial> terms = expand_operator(id, point)) return *terms;
    }
    require(!depends_[id]);
    return {{{factor(id, point)}}};
  }

  /// What does not depend on the state is taken apart only as far as is needed to part the keys from the values.
  std::optional<Polynomial> expand_operator(NodeId id, const Coordinates& point) {
    const Node& node = body_[id];
    const auto operand = [&](int n) {
      return expand(node.operands[n], body_[node.operands[n]].shape.empty() ? Coordinates() : point);
    };
    const auto negated = [&](const Polynomial& terms) { return times(terms, {{{number(-1)}}}); };
    if (!depends_[id] && !has_keys(point)) return {};
    const bool is_whole = depends_[id] || element_count(node.shape) == element_count(shape_);
    const DType from = body_[node.operands[0]].dtype;
    const bool rounds = node.op == Op::RoundTo && size_of(node.dtype) <= size_of(from);
    if ((node.op == Op::Cast || node.op == Op::RoundTo) && is_float(from) && is_float(node.dtype) && !rounds)
      return operand(0);
    if (node.op == Op::Mul) return times(operand(0), operand(1));
    if (!is_whole) return {};
    if (node.op == Op::Neg) return negated(operand(0));
    if (node.op == Op::Add) return plus(operand(0), operand(1));
    if (node.op == Op::Sub) return plus(operand(0), negated(operand(1)));
    if (node.op != Op::Div) return {};
    const Polynomial divisor = operand(1);
    require(divisor.size() == 1 && divisor[0].of == Of::Nothing);
    return times(operand(0), {{{reciprocal(tensor(product_of(divisor[0].factors))).id()}}});
  }

  /// A sum over the state, which must meet the rest at the batch's and the values' coordinates that it came from.
  Polynomial expand_sum(NodeId id, const Coordinates& point) {
    require(holds_state_[body_[id].operands[0]]);
    const Coordinates own = access_of(id).in_operand;
    Coordinates kept = own;
    for (auto axis = body_[id].axes.rbegin(); axis != body_[id].axes.rend(); ++axis) kept.erase(kept.begin() + *axis);
    require(kept == point);
    return summed(expand(body_[id].operands[0], own));
  }

  Polynomial summed(Polynomial terms) {
    Shape along_keys(shape_.size(), 1);
    for (const int axis : form_.keys) along_keys[axis] = shape_[axis];
    for (Monomial& term : terms) {
      Tensor query = tensor(take_key(term));
      if (term.of == Of::State || term.of == Of::Next) {
        term.read = read_of(query.id(), term.of == Of::Next);
        term.of = Of::Read;
      } else {
        query = query.expand(broadcast_shapes(query.shape(), along_keys));
        term.factors.push_back(query.sum(form_.keys).reshape(without_keys(query.shape())).id());
      }
    }
    return terms;
  }

  Shape without_keys(Shape shape) const {
    for (const int axis : form_.keys) shape[axis] = 1;
    return shape;
  }

  int read_of(NodeId query, bool of_next) {
    const auto known = std::ranges::find_if(
        form_.reads, [&](const LinearForm::Read& read) { return read.query == query && read.of_next == of_next; });
    const auto place = static_cast<int>(known - form_.reads.begin());
    if (known == form_.reads.end()) {
      const std::string name = fmt::format("{} read {}", body_.inputs()[place_].name, place);
      form_.reads.push_back({query, of_next, form_.step.input(name, type_, without_keys(shape_))});
    }
    return place;
  }

  void find_update() {
    for (Monomial& term : expand(next_, coordinates(shape_))) {
      if (term.of == Of::State) {
        add_to(form_.decay, product_of(term.factors));
        continue;
      }
      const NodeId key = take_key(term);
      auto write = std::ranges::find(form_.writes, key, &LinearForm::Write::key);
      if (write == form_.writes.end()) write = form_.writes.insert(write, {key, -1});
      if (term.of != Of::Read) value_terms_.emplace(write - form_.writes.begin(), term.factors);
      add_to(term.of == Of::Read ? write->weights.try_emplace(term.read, -1).first->second : write->value,
             product_of(term.factors));
    }
    require(!form_.writes.empty() && form_.writes.size() <= kMostWrites);
    if (form_.decay < 0) form_.decay = number(0);
    for (LinearForm::Write& write : form_.writes) {
      if (write.value < 0) write.value = number(0);
    }
  }

  NodeId from_reads(NodeId sum, const Access& access) {
    const Node& node = body_[sum];
    NodeId total = -1;
    for (Monomial& term : summed(expand(node.operands[0], access.in_operand))) {
      if (term.of == Of::Read) term.factors.push_back(form_.reads[term.read].result);
      add_to(total, product_of(term.factors));
    }
    Coordinates index = substituted(access.in_state, at_coordinates(in_operand(node, coordinates(node.shape))));
    for (const int axis : form_.keys) index[axis] = 0;
    return tensor(total).expand(without_keys(shape_)).view(node.shape, index).to(node.dtype).id();
  }

  void find_values() {
    std::vector<NodeId> of_keys = {form_.decay};
    for (const LinearForm::Read& read : form_.reads) of_keys.push_back(read.query);
    for (const LinearForm::Write& write : form_.writes) {
      of_keys.push_back(write.key);
      for (const auto& [read, weight] : write.weights) of_keys.push_back(weight);
    }
    const Shape others = without_keys(shape_);
    for (int d = 0; d < std::ssize(shape_); ++d) {
      const auto is_shared = [&](NodeId id) { return form_.step[id].shape[d].is(1); };
      if (!others[d].is(1) && std::ranges::all_of(of_keys, is_shared)) form_.values.push_back(d);
    }
  }

  /// A value that is left as it was given can be read where it lies.
  void find_scales() {
    for (auto& [place, factors] : value_terms_) {
      const auto scales = std::stable_partition(factors.begin(), factors.end(), [&](NodeId id) {
        return std::ranges::any_of(form_.values, [&](int axis) { return !form_.step[id].shape[axis].is(1); });
      });
      if (value_terms_.count(place) > 1 || scales == factors.end()) continue;
      form_.writes[place].value = product_of({factors.begin(), scales});
      form_.writes[place].scale = product_of({scales, factors.end()});
    }
  }

  const Loop& loop_;
  const Graph& body_;
  const int place_;
  const NodeId state_;
  const NodeId next_;
  const Shape shape_;
  const DType type_;
  LinearForm form_;
  std::vector<bool> holds_state_;  // whether a node is made from the state with no sum between
  std::vector<bool> depends_;
  std::multimap<size_t, std::vector<NodeId>> value_terms_;  // the factors of each, by the write's place
  int visits_ = 0;
};

}  // namespace

std::optional<LinearForm> linear_form(const Loop& loop, int state) {
  try {
    return FormFinder(loop, state).run();
  } catch (const NotLinear&) {
    return {};
  }
}

}  // namespace warpsmith::aten

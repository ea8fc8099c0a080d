#include "compiler/fuse/merge.h"

#include <algorithm>

#include "compiler/fuse/digits.h"
#include "compiler/fuse/ragged.h"
#include "ir/support/text.h"

namespace warpsmith {
namespace {

constexpr int kMostTerms = 320;
constexpr int kMostScalarTerms = 12000;  // of small-matrix algebra, where any cut would store many values
constexpr size_t kMostLoadsOfChain = 4;  // a chain is cut at the cost of about one tensor
constexpr int kMostGemms = 2;
constexpr int64_t kMostComponents = 64;
constexpr int kLargestIndex = 128;
constexpr int64_t kLongestRowWithSort = 2048;  // one block surely sorts it

/// Offsets into one tensor, on the axes of each region.
struct Link {
  Index earlier;
  Index later;
};

std::vector<TermId> loads_of(const Region& region) {
  std::vector<TermId> loads;
  for (TermId id = 0; id < region.terms.size(); ++id) {
    if (region.terms[id].kind == Term::Kind::Load) loads.push_back(id);
  }
  return loads;
}

std::vector<Link> links_by_stores(const Region& earlier, const Region& later) {
  std::vector<Link> links;
  for (const TermId id : loads_of(later)) {
    for (const Region::Store& store : earlier.stores) {
      if (store.tensor == later.terms[id].tensor) links.push_back({store.offset, later.terms[id].index});
    }
  }
  std::stable_partition(links.begin(), links.end(),
                        [&](const Link& link) { return uses_any(link.earlier, earlier.columns); });
  return links;
}

std::vector<Link> links_by_loads(const Region& earlier, const Region& later) {
  std::vector<Link> links;
  for (const TermId second : loads_of(later)) {
    for (const TermId first : loads_of(earlier)) {
      const Term& a = earlier.terms[first];
      const Term& b = later.terms[second];
      if (a.tensor == b.tensor && a.guard.is(1) && b.guard.is(1)) links.push_back({a.index, b.index});
    }
  }
  return links;
}

/// The element of `map` that lines up with each point of `host`, one for one, given an offset in each that must agree.
/// With `broadcast`, a map that has a whole row of elements for each offset is spread over the host's columns.
std::optional<Index> placement(const Region& map, const Index& map_offset, const Region& host, const Index& host_offset,
                               bool broadcast) {
  const Digits host_digits = split_into_digits(host.rows + host.columns, {host_offset});
  const auto host_used = distinct_along(host_offset.substitute(host_digits.values), host_digits.axes);
  const Digits digits = split_into_digits(map.rows, {map_offset});
  const Index offset = map_offset.substitute(digits.values);
  const auto used = distinct_along(offset, digits.axes);
  if (!host_used || !used || length_of(*used) != length_of(*host_used)) return std::nullopt;
  const bool per_column = uses_any(host_offset, host.columns);
  if (length_of(*used) != length_of(per_column ? host.rows + host.columns : host.rows)) return std::nullopt;

  Bindings point = solve(offset, *used, host_offset);
  Axes unused = digits.axes;
  std::erase_if(unused, [&](const Axis& axis) { return find_axis(*used, axis.name) != nullptr; });
  if (volume(unused) > 1) {
    if (!broadcast || per_column || length_of(unused) != length_of(host.columns)) return std::nullopt;
    point.merge(point_at(unused, position_in(host.columns)));
  }
  const Index element = digits.values.at("p").substitute(point);
  if (!within(element, length_of(map.rows)).is(1) &&
      !within(element.substitute(split_into_digits(host.rows + host.columns, {element}).values), length_of(map.rows))
           .is(1)) {
    return std::nullopt;
  }
  if (!always_equal(map_offset.substitute({{"p", element}}), host_offset, host.rows + host.columns))
    return std::nullopt;
  return element;
}

/// Whether the tensor cores could take the region. One that also reduces in another way has lost them already, and
/// gains nothing by being kept apart.
bool is_only_gemms(const Region& region) {
  for (TermId id = 0; id < region.terms.size(); ++id) {
    if (region.terms[id].reduces_columns() && !is_gemm(region, id)) return false;
  }
  return has_gemm(region);
}

/// Whether a thread does all of an element's or a ragged entry's work in registers, however long that is.
bool is_scalar_work(const Region& region) {
  for (TermId id = 0; id < region.terms.size(); ++id) {
    if (!region.terms[id].own.empty()) return false;
  }
  return region.columns.empty() || (ragged_span(region) && !has_gemm(region));
}

bool is_too_large(const Region& a, const Region& b) {
  const auto terms = a.terms.size() + b.terms.size();
  if (terms <= kMostTerms) return false;
  return terms > kMostScalarTerms || !is_scalar_work(a) || !is_scalar_work(b) ||
         loads_of(a).size() + loads_of(b).size() <= kMostLoadsOfChain;
}

/// Whether two maps read the same short rows of a tensor, each at a component of its own.
bool are_components(const Region& a, const Region& b, const Link& link) {
  const Index apart = link.earlier - link.later;
  return a.columns.empty() && b.columns.empty() && a.rows == b.rows && apart.is_constant() &&
         std::abs(apart.constant()) < link.later.factor_of("p") && link.later.factor_of("p") <= kMostComponents;
}

class Merger {
 public:
  Merger(const Region& earlier, const Region& later) : earlier_(earlier), later_(later) {}

  std::variant<Region, std::string> run() {
    if (is_too_large(earlier_, later_)) return "the kernel would be too large";
    if (!earlier_.columns.empty() && !later_.columns.empty() && (ragged_span(earlier_) || ragged_span(later_)))
      return share_ragged_loop();
    std::vector<Link> links = links_by_stores(earlier_, later_);
    const bool reads_result = !links.empty();
    if (!reads_result) links = links_by_loads(earlier_, later_);
    if (sort_in(later_) && !earlier_.columns.empty()) return reduce_before_sort(reads_result);
    if (sort_in(earlier_) && (has_gemm(later_) || (!later_.columns.empty() && !reads_result)))
      return "only work on its result joins a sort";
    const std::string obstacle = earlier_.columns.empty() || later_.columns.empty()
                                     ? place_map(links, reads_result)
                                     : match_reductions(links, reads_result);
    if (!obstacle.empty()) return obstacle;
    return build();
  }

 private:
  std::string place_map(const std::vector<Link>& links, bool reads_result) {
    const bool later_moves = later_.columns.empty();
    const Region& map = later_moves ? later_ : earlier_;
    const Region& host = later_moves ? earlier_ : later_;
    const bool gemm = has_gemm(host);
    if (gemm && !(later_moves && reads_result)) {
      // Only what follows a GEMM can join it; but that may be a map that the GEMM's result is added to.
      const auto per_row = [&](const Link& link) { return !uses_any(link.later, later_.columns); };
      if (!reads_result || !std::ranges::all_of(links, per_row)) return "a GEMM reads each element many times";
    }
    for (const Link& link : links) {
      if (!reads_result && are_components(earlier_, later_, link)) {
        merged_ = {host.rows};
        return {};
      }
      const auto element = later_moves ? placement(map, link.later, host, link.earlier, reads_result && !gemm)
                                       : placement(map, link.earlier, host, link.later, false);
      if (!element) continue;
      (later_moves ? later_axes_ : earlier_axes_)["p"] = *element;
      merged_ = {host.rows, host.columns};
      return {};
    }
    return "its elements are not read one for one, or once for each column of a row";
  }

  /// The statistics of a short row, such as a softmax's, are found by the threads that then sort it.
  std::variant<Region, std::string> reduce_before_sort(bool reads_result) {
    const Axes& keys = later_.terms[*sort_in(later_)].own;
    const auto per_column = [&](const Region::Store& store) { return earlier_.per_column(store); };
    bool plain = !has_gemm(earlier_) && std::ranges::none_of(earlier_.stores, per_column);
    for (TermId id = 0; id < earlier_.terms.size(); ++id)
      plain = plain && earlier_.terms[id].own.empty() && earlier_.terms[id].kind != Term::Kind::Scan;
    if (!plain || !reads_result || earlier_.rows != later_.rows || length_of(earlier_.columns) != length_of(keys) ||
        keys[0].longest() > kLongestRowWithSort)
      return "only the statistics of a short row are found where it is sorted";
    merged_ = {later_.rows, later_.columns};
    earlier_axes_["q"] = keys[0].index();
    earlier_own_ = keys;
    return build();
  }

  /// One region may have several elements for each of the other's, as a head has channels. The first of them stores.
  std::variant<Region, std::string> share_ragged_loop() {
    const std::string refusal = "they do not walk the same ragged rows";
    if (has_gemm(earlier_) || has_gemm(later_)) return "a ragged GEMM shares its loop with no other reduction";
    const bool later_is_wide = volume(later_.rows) >= volume(earlier_.rows);
    const Region& wide = later_is_wide ? later_ : earlier_;
    const Region& narrow = later_is_wide ? earlier_ : later_;
    if (wide.columns != narrow.columns || volume(wide.rows) % volume(narrow.rows) != 0) return refusal;
    const int64_t ratio = volume(wide.rows) / volume(narrow.rows);
    if (length_of(wide.rows) != length_of(narrow.rows) * ratio) return refusal;
    (later_is_wide ? earlier_axes_ : later_axes_)["p"] = position_in(wide.rows) / ratio;
    merged_ = {wide.rows, wide.columns};
    ragged_ = true;
    auto result = build();
    Region* region = std::get_if<Region>(&result);
    if (region == nullptr) return result;
    for (size_t n = 0; n < region->stores.size(); ++n) {
      Index& guard = region->stores[n].guard;
      if ((n < earlier_.stores.size()) == later_is_wide) guard = both(guard, less(position_in(wide.rows) % ratio, 1));
    }
    return ragged_span(*region) ? result : refusal;
  }

  std::string match_reductions(const std::vector<Link>& links, bool reads_result) {
    if (earlier_.rows != later_.rows || earlier_.columns != later_.columns) {
      return fmt::format("it reduces {} rows of {}, and this region {} rows of {}", length_of(earlier_.rows).text(),
                         length_of(earlier_.columns).text(), length_of(later_.rows).text(),
                         length_of(later_.columns).text());
    }
    if (earlier_.has(Term::Kind::Scan) != later_.has(Term::Kind::Scan))
      return "a scan and a reduction need different loops";
    merged_ = {later_.rows, later_.columns};
    const auto shared = [&](const Link& link) {
      return always_equal(link.earlier, link.later, merged_.rows + merged_.columns);
    };
    if (!is_only_gemms(earlier_) && !is_only_gemms(later_)) {
      return reads_result || std::ranges::any_of(links, shared) ? "" : "they read their input in different orders";
    }
    int gemms = 0;
    for (const Region* region : {&earlier_, &later_}) {
      for (TermId id = 0; id < region->terms.size(); ++id) {
        if (region->terms[id].reduces_columns()) gemms += is_gemm(*region, id) ? 1 : kMostGemms;
      }
    }
    const auto shared_operand = [&](const Link& link) { return uses_any(link.later, later_.columns) && shared(link); };
    const auto feeds_sum = [&](const Link& link) { return uses_any(link.later, later_.columns); };
    const bool side_by_side = reads_result && gemms <= kMostGemms && std::ranges::none_of(links, feeds_sum) &&
                              std::ranges::any_of(links_by_loads(earlier_, later_), shared_operand);
    return side_by_side ? "" : "only two GEMMs that share an operand and meet in one result share a kernel";
  }

  std::variant<Region, std::string> build() {
    TermCopier first(earlier_.terms, merged_.terms, earlier_axes_, [&](TermId, Term& term) {
      if (term.reduces_columns()) term.own = earlier_own_;
      return std::nullopt;
    });
    for (const Region::Store& store : earlier_.stores) merged_.stores.push_back(first(store));
    const std::vector<Region::Store> results = merged_.stores;

    bool lined_up = true;
    TermCopier second(later_.terms, merged_.terms, later_axes_, [&](TermId, Term& term) -> std::optional<TermId> {
      const auto store = std::ranges::find(results, term.tensor, &Region::Store::tensor);
      if (store == results.end()) return std::nullopt;
      lined_up = lined_up && lookups_in(term.guard).empty() &&
                 always_equal(term.index, store->offset, merged_.rows + merged_.columns);
      lined_up = lined_up && (ragged_ || lookups_in(store->guard).empty());
      return as_loaded(merged_.terms, store->value, term);
    });
    for (const Region::Store& store : later_.stores) merged_.stores.push_back(second(store));
    if (!lined_up) return "it is read at other places than where it is made";
    for (TermId id = 0; id < merged_.terms.size(); ++id) {
      if (merged_.terms[id].index.size() > kLargestIndex) return "the offsets would be too intricate";
    }
    return std::move(merged_);
  }

  const Region& earlier_;
  const Region& later_;
  Bindings earlier_axes_;
  Bindings later_axes_;
  Axes earlier_own_;  // what its reductions run over, if not the columns
  Region merged_;
  bool ragged_ = false;
};

}  // namespace

std::variant<Region, std::string> merge(const Region& earlier, const Region& later) {
  return Merger(earlier, later).run();
}

}  // namespace warpsmith

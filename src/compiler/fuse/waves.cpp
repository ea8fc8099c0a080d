#include "compiler/fuse/waves.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "compiler/fuse/digits.h"
#include "compiler/fuse/parts.h"
#include "ir/support/text.h"

namespace warpsmith {
namespace {

using Kind = Term::Kind;

constexpr int64_t kLeastWidening = 8;  // of a row, from the GEMM's operand to its result
constexpr int64_t kMostWaves = 16;     // since each is tuned
constexpr int64_t kRowUnit = 256;      // the tallest tile

/// The offsets at which a region reads and writes each tensor.
std::multimap<int, Index> offsets_in(const Region& region) {
  std::multimap<int, Index> offsets;
  for (const Region::Store& store : region.stores) offsets.emplace(store.tensor, store.offset);
  for (TermId id = 0; id < region.terms.size(); ++id) {
    if (region.terms[id].kind == Kind::Load) offsets.emplace(region.terms[id].tensor, region.terms[id].index);
  }
  return offsets;
}

/// Whether a region only sums its columns, once, and then works on the sums.
bool only_sums(const Region& region) {
  const std::vector<bool> varies = region.terms.varying(region.columns, region.columns);
  const std::vector<bool> follows = after_reductions(region.terms);
  for (TermId id = 0; id < region.terms.size(); ++id) {
    const Term& term = region.terms[id];
    if (term.kind == Kind::Reduce && (term.reducer != Reducer::Sum || follows[term.operands[0]])) return false;
  }
  return std::ranges::none_of(
      region.stores, [&](const Region::Store& store) { return region.per_column(store) || varies[store.value]; });
}

/// To a region, what it reads and then overwrites is two tensors.
Fusion::Part in_place(Fusion::Part part) {
  Region& region = part.region;
  for (Region::Store& store : region.stores) {
    const auto reads_it = [&](TermId id) { return region.terms[id].tensor == store.tensor; };
    if (std::ranges::none_of(region.terms.needed_by({store.value}), reads_it)) continue;
    const int read = std::exchange(store.tensor, static_cast<int>(part.tensors.size()));
    part.tensors.push_back(int{part.tensors[read]});
    region.tensors.push_back(SizedTensor(region.tensors[read]));
    region.overwrites[read] = store.tensor;
  }
  return part;
}

class Waves {
 public:
  /// The part `first` writes `tensor`, in rows of `width`.
  Waves(Fusion& fusion, size_t first, int tensor, int64_t width)
      : fusion_(fusion),
        first_(first),
        width_(width),
        row_{"row", fusion.tensors[tensor].numel() / width},
        wide_{tensor} {}

  bool split(int64_t count) {
    if (!gather() || !pass_own_rows()) return false;
    const int64_t even = ceil_div(row_.extent, count);
    const int64_t height = even > kRowUnit ? ceil_div(even, kRowUnit) * kRowUnit : even;
    // Those that sum over the rows feed no other. The smallest go first, which frees their operands for the largest.
    std::ranges::stable_sort(members_, {}, [&](const Member& member) {
      return find_axis(member.region.columns, row_.name) != nullptr ? volume(member.region.rows) : 0;
    });
    std::vector<Fusion::Part> parts = before_;
    for (int64_t start = 0; start < row_.extent; start += height) {
      const Axis rows{row_.name, std::min(height, row_.extent - start)};
      std::map<int, int> own;
      for (const int tensor : wide_) {
        const TensorSpec whole = fusion_.tensors[tensor];
        own[tensor] =
            add_tensor({fmt::format("{}_from_{}", whole.name, start), whole.dtype, {rows.extent, width_}, {width_, 1}});
      }
      for (Member& member : members_)
        parts.push_back(in_place(part_of(in_wave(member, rows, start, own), fusion_, fusion_.parts[member.part])));
    }
    parts.insert(parts.end(), after_.begin(), after_.end());
    fusion_.parts = std::move(parts);
    return true;
  }

 private:
  struct Member {
    size_t part;
    Region region;               // with one axis for the rows of the wide tensors
    std::map<TermId, int> sums;  // over those rows, with the tensor that has each for the waves so far
  };

  int add_tensor(const TensorSpec& spec) {
    fusion_.tensors.emplace_back(spec);
    return static_cast<int>(fusion_.tensors.size()) - 1;
  }

  /// Sorts the parts into the members, which touch the wide tensors, and those that can run before or after them all.
  bool gather() {
    for (size_t number = 0; number < fusion_.parts.size(); ++number) {
      const Fusion::Part& part = fusion_.parts[number];
      const auto conflicts = [&](const Fusion::Part& other) { return conflict(part, other); };
      const bool is_late = std::ranges::any_of(after_, conflicts);
      if (std::ranges::any_of(wide_, [&](int tensor) { return touches(part, tensor); })) {
        if (is_late || number < first_ || !add_member(number)) return false;
      } else {
        const auto follows = [&](const Member& member) { return conflicts(fusion_.parts[member.part]); };
        (is_late || std::ranges::any_of(members_, follows) ? after_ : before_).push_back(part);
      }
    }
    return true;
  }

  bool add_member(size_t number) {
    if (!is_plain(fusion_.parts[number].region)) return false;
    const Region region = renumbered(fusion_.parts[number]);
    const std::multimap<int, Index> offsets = offsets_in(region);
    const auto wide = std::ranges::find_if(offsets, [&](const auto& each) { return wide_.contains(each.first); });
    const Index row = wide->second / width_;
    const bool sums = uses_any(row, region.columns);
    const std::optional<Axes> used = distinct_along(row, sums ? region.columns : region.rows);
    if (!used || volume(*used) != row_.extent || (sums && (uses_any(row, region.rows) || !only_sums(region))))
      return false;
    Axes rows = region.rows;
    Axes columns = region.columns;
    Axes& merged = sums ? columns : rows;
    std::erase_if(merged, [&](const Axis& axis) { return find_axis(*used, axis.name) != nullptr; });
    merged.insert(merged.begin(), row_);
    members_.push_back({number, rebound(region, rows, columns, solve(row, *used, row_.index()))});
    for (const Region::Store& store : region.stores) {
      if (sums || fusion_.tensors[store.tensor].numel() != row_.extent * width_) continue;
      if (store.tensor < fusion_.inputs + fusion_.outputs) return false;
      wide_.insert(store.tensor);
    }
    return true;
  }

  /// Whether a row of each member needs only the same row of the others.
  bool pass_own_rows() const {
    std::multimap<int, Index> offsets;
    for (const Member& member : members_) offsets.merge(offsets_in(member.region));
    for (const Member& member : members_) {
      for (const Region::Store& store : member.region.stores) {
        const auto [begin, end] = offsets.equal_range(store.tensor);
        const bool is_unread = std::next(begin) == end;
        const auto is_own = [&](const auto& each) {
          if (wide_.contains(store.tensor)) return each.second / width_ == row_.index();
          return is_unread || (each.second == row_.index() && each.second == store.offset);
        };
        if (!std::all_of(begin, end, is_own)) return false;
      }
    }
    return true;
  }

  /// `own` has the wave's tensor for each wide one.
  Region in_wave(Member& member, const Axis& rows, int64_t start, const std::map<int, int>& own) {
    const Region& whole = member.region;
    Region wave{whole.rows, whole.columns};
    const bool sums = find_axis(wave.columns, row_.name) != nullptr;
    (sums ? wave.columns : wave.rows)[0] = rows;
    const auto move = [&](int& tensor, Index& offset) {
      if (!own.contains(tensor)) return;
      tensor = own.at(tensor);
      offset = offset - start * width_;
    };
    std::map<TermId, TermId> totals;
    TermCopier copy(whole.terms, wave.terms, {{row_.name, rows.index() + start}},
                    [&](TermId id, Term& term) -> std::optional<TermId> {
                      move(term.tensor, term.index);
                      if (!sums || term.kind != Kind::Reduce) return std::nullopt;
                      const DType type = compute_type(term.dtype);
                      TermId& total = totals[id] = wave.terms.apply(Op::Cast, {wave.terms.add(term)}, type);
                      if (start > 0)
                        total = wave.terms.apply(
                            Op::Add, {wave.terms.load(member.sums.at(id), type, position_in(wave.rows)), total});
                      return wave.terms.apply(Op::Cast, {total}, term.dtype);
                    });
    for (const Region::Store& store : whole.stores) {
      Region::Store& stored = wave.stores.emplace_back(copy(store));
      move(stored.tensor, stored.offset);
    }
    if (!sums || start + rows.extent == row_.extent) return wave;
    wave.stores.clear();
    for (const auto& [id, total] : totals) {
      const std::string name = fmt::format("sums{}", fusion_.tensors.size());
      if (start == 0) member.sums[id] = add_tensor({name, wave.terms[total].dtype, {volume(wave.rows)}, {1}});
      wave.stores.push_back({member.sums[id], position_in(wave.rows), total});
    }
    return wave;
  }

  Fusion& fusion_;
  size_t first_;
  int64_t width_;
  Axis row_;
  std::set<int> wide_;  // tensors that have those rows, and pass only between the members
  std::vector<Member> members_;
  std::vector<Fusion::Part> before_, after_;
};

/// The axis along which a GEMM stores its result densely, if one operand moves along no other.
std::optional<Axis> widened_axis(const Region& region) {
  const auto dense = std::ranges::find_if(
      region.rows, [&](const Axis& axis) { return region.stores[0].offset.factor_of(axis.name) == 1; });
  if (dense == region.rows.end()) return std::nullopt;
  Axes others = region.rows;
  std::erase(others, *dense);
  const std::vector<bool> varies = region.terms.varying(others, region.columns);
  for (TermId id = 0; id < region.terms.size(); ++id) {
    if (!is_gemm(region, id)) continue;
    const std::vector<TermId>& operands = region.terms[region.terms[id].operands[0]].operands;
    return varies[operands[0]] && varies[operands[1]] ? std::nullopt : std::optional(*dense);
  }
  return std::nullopt;
}

}  // namespace

int64_t count_waves(int64_t rows, int64_t width, int64_t depth, int element_bytes, int64_t wave_bytes) {
  // The gradient of the other operand passes from wave to wave in float32, so a smaller wave would gain little.
  const int64_t each = std::max(wave_bytes, width * depth * size_of(DType::F32));
  const int64_t count = (rows * width * element_bytes + each / 2) / each;
  return width < kLeastWidening * depth ? 1 : std::clamp<int64_t>(count, 1, std::min(rows, kMostWaves));
}

void split_into_waves(Fusion& fusion, int64_t wave_bytes) {
  const auto known = std::ssize(fusion.tensors);
  for (size_t number = 0; number < fusion.parts.size(); ++number) {
    const Fusion::Part& part = fusion.parts[number];
    const int tensor = part.tensors[part.region.stores[0].tensor];
    const TensorSpec& result = fusion.tensors[tensor];
    if (tensor < fusion.inputs + fusion.outputs || tensor >= known || result.bytes() <= wave_bytes) continue;
    const std::optional<Axis> axis = widened_axis(part.region);
    if (!axis) continue;
    const int64_t count = count_waves(result.numel() / axis->extent, axis->extent, volume(part.region.columns),
                                      size_of(result.dtype), wave_bytes);
    if (count > 1) Waves(fusion, number, tensor, axis->extent).split(count);
  }
}

}  // namespace warpsmith

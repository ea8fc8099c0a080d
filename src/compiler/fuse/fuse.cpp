#include "compiler/fuse/fuse.h"

#include <algorithm>
#include <set>

#include "compiler/fuse/digits.h"
#include "compiler/fuse/graph_passes.h"
#include "compiler/fuse/lower.h"
#include "compiler/fuse/masks.h"
#include "compiler/fuse/merge.h"
#include "compiler/fuse/pieces.h"
#include "compiler/fuse/rounding.h"
#include "compiler/fuse/updates.h"
#include "compiler/fuse/versions.h"
#include "ir/support/reversed.h"
#include "ir/support/text.h"

namespace warpsmith {
namespace {

constexpr size_t kNeighboursTried = 4;
constexpr int64_t kLongestRecomputed = 256;
constexpr int64_t kLeastSpread = 2;
constexpr int64_t kLongestHeldRow = 1 << 17;

std::set<int> tensors_read(const Region& region) {
  std::set<int> tensors;
  for (const TermId id : region.terms.needed_by(region.stored_terms())) {
    if (region.terms[id].kind == Term::Kind::Load) tensors.insert(region.terms[id].tensor);
  }
  for (const Region::Store& store : region.stores) {
    if (store.reducer) tensors.insert(store.tensor);
  }
  return tensors;
}

bool has_softmax(const Region& region) {
  for (TermId id = 0; id < region.terms.size(); ++id) {
    if (region.terms[id].reducer == Reducer::Softmax) return true;
  }
  return false;
}

int nested_sums(const Region& region) {
  int count = 0;
  for (TermId id = 0; id < region.terms.size(); ++id) count += region.terms[id].own.empty() ? 0 : 1;
  return count;
}

/// Whether `reader` needs both the sum of a row that is too long to hold and gathered elements that `maker` keeps of
/// it. In one region, its second pass over the row would gather them again, as a matrix's product in CG would be.
bool would_gather_twice(const Region& maker, const std::set<int>& reader) {
  if (volume(maker.columns) <= kLongestHeldRow || ragged_span(maker)) return false;
  bool reads_sum = false;
  bool reads_gathered = false;
  for (const Region::Store& store : maker.stores) {
    if (!reader.contains(store.tensor)) continue;
    const auto is_lookup = [&](TermId id) { return maker.terms[id].kind == Term::Kind::Lookup; };
    reads_sum |= !maker.per_column(store);
    reads_gathered |= maker.per_column(store) && std::ranges::any_of(maker.terms.needed_by({store.value}), is_lookup);
  }
  return reads_sum && reads_gathered;
}

/// Takes the stages in order, and merges each with the regions that it reads from, and then with those beside it.
class Fuser {
 public:
  explicit Fuser(const Graph& graph)
      : graph_(graph), entries_(graph), channels_(channel_axes(graph)), homes_(graph.node_count(), -1) {}

  /// `pieces` says of each output whether it is one, in which no stage may live.
  Fusion run(const std::vector<NodeId>& pinned, const std::vector<bool>& pieces, const AcceptNested& accept) {
    std::multimap<NodeId, int> outputs;
    for (const Port& port : graph_.inputs()) homes_[port.node] = add_tensor(graph_.layout(port));
    std::vector<bool> stages = choose_stages(graph_);
    stage_regathered(graph_, entries_.offsets, stages);
    std::vector<bool> stored(graph_.node_count());
    fusion_.inputs = static_cast<int>(graph_.inputs().size());
    fusion_.outputs = static_cast<int>(graph_.outputs().size());
    const auto is_piece = [&](int tensor) { return pieces[tensor - fusion_.inputs]; };
    for (const Port& port : graph_.outputs()) {
      const int tensor = add_tensor(graph_.layout(port));
      if (port.updates >= 0) continue;
      stored[outputs.emplace(is_piece(tensor) ? port.node : lay_out(port, tensor, stages), tensor)->first] = true;
    }
    const std::vector<Turn> turns = order_turns(graph_, stored, stages);
    roundings_ = Roundings(graph_, pinned, stages);

    for (const auto& [id, write] : turns) {
      auto [output, end] = outputs.equal_range(id);
      if (write) {
        add_write(*write);
      } else if (stages[id]) {
        homes_[id] = add_stage(id, output == end || is_piece(output->second) ? -1 : output++->second);
      }
      for (; output != end; ++output) add_stage(id, output->second);
    }
    drop_unread_stores();
    for (int group = static_cast<int>(groups_.size()); accept && group-- > 0;) nest_gemms(group, accept);
    for (int group = 0; accept && group < std::ssize(groups_); ++group) recompute_gemms(group, accept);
    if (accept) absorb_masks_and_pages(accept);
    finish();
    return std::move(fusion_);
  }

 private:
  struct Group {
    Region region;
    std::set<int> reads;
    bool sealed = false;  // the two halves of a scatter
    int merged_into = -1;
    int after = -1;
    std::map<int, std::string> refusals;  // by the tensor that is read
  };

  int add_tensor(SizedTensor spec) {
    layouts_.push_back(fusion_.tensors.emplace_back(std::move(spec)));
    writers_.push_back(-1);
    readers_.emplace_back();
    return static_cast<int>(writers_.size()) - 1;
  }

  /// The node to store in an output. A stage that the output only rearranges lives there, so it is stored once.
  NodeId lay_out(const Port& output, int tensor, const std::vector<bool>& stages) {
    SizedTensor layout = layouts_[tensor];
    NodeId source = output.node;
    while (!stages[source]) {
      const std::optional<Shape> strides = source_strides(graph_, source, layout);
      if (!strides) return output.node;
      source = graph_[source].operands[0];
      if (entries_.has(source)) return output.node;
      layout = {layout, graph_[source].shape, *strides};
    }
    layouts_[tensor] = layout;
    return source;
  }

  int add_stage(NodeId id, int tensor) {
    const Node& node = graph_[id];
    StageLowering lowering(graph_, homes_, layouts_, entries_, roundings_);
    lowering.compute(id);
    if (tensor < 0) {
      // Statistics keep the precision in which they were computed; a GEMM's result is as large as its operands.
      const bool statistic = node.primitive == Primitive::Reduce &&
                             (node.reducer != Reducer::Sum || graph_[node.operands[0]].op != Op::Mul);
      tensor = add_tensor({{fmt::format("t{}", id), statistic ? compute_type(node.dtype) : node.dtype},
                           node.shape,
                           strides_for_reshape(graph_, id).value_or(lowering.natural_strides(channels_[id]))});
    }
    const bool scatters = node.primitive == Primitive::Scatter && homes_[id] < 0;
    const int group = add_group(lowering.store_into(tensor), scatters);
    if (scatters) {
      // The base may be a GEMM's epilogue. With any other region, sealing that would cost more than it saves.
      for (const int read : std::set(groups_[group].reads)) {
        const int writer = current(writers_[read]);
        if (writer >= 0 && writer != group && has_gemm(groups_[writer].region)) try_merge(writer, group);
      }
      groups_[add_group(StageLowering(graph_, homes_, layouts_, entries_, roundings_).scatter_into(id, tensor), true)]
          .after = group;
    } else {
      merge_with_others(group);
    }
    return tensor;
  }

  void add_write(const Write& write) {
    const Port& port = graph_.outputs()[write.output];
    const int saved = write.saves ? add_stage(write.before, -1) : -1;
    int previous = port.updates;
    while (versions_.next(previous) >= 0) previous = versions_.next(previous);
    const int tensor = write.node == port.node ? fusion_.inputs + write.output : add_tensor(graph_.layout(port));
    versions_.add(tensor, previous, write.whole);
    if (write.whole) {
      add_stage(write.node, tensor);
    } else {
      add_partial_write(write.node, tensor);
    }
    if (write.saves) homes_[write.before] = saved;
    if (write.home) homes_[write.node] = tensor;
  }

  void add_partial_write(NodeId id, int tensor) {
    const auto lowered = [&] {
      return StageLowering(graph_, homes_, layouts_, entries_, roundings_).scatter_into(id, tensor);
    };
    Region region = lowered();
    // Updates that are made from other elements of the tensor are kept apart, which is less to copy than the tensor.
    if (const NodeId updates = graph_[id].operands[1]; !versions_.works_in_place(region) && homes_[updates] < 0) {
      homes_[updates] = add_stage(updates, -1);
      region = lowered();
      homes_[updates] = -1;
    }
    const bool is_atomic = graph_[id].reducer.has_value();
    const int group = add_group(std::move(region), is_atomic);
    if (!is_atomic) merge_with_others(group);
  }

  int add_group(Region region, bool sealed) {
    const int group = static_cast<int>(groups_.size());
    std::set<int> reads = tensors_read(region);
    for (const int tensor : reads) readers_[tensor].push_back(group);
    writers_[region.stores[0].tensor] = group;
    groups_.push_back({std::move(region), std::move(reads), sealed});
    return group;
  }

  int current(int group) const {
    while (group >= 0 && groups_[group].merged_into >= 0) group = groups_[group].merged_into;
    return group;
  }

  std::set<int> sources(int group) const {
    std::set<int> result = {groups_[group].after};
    for (const int tensor : groups_[group].reads) result.insert(current(writers_[tensor]));
    for (const Region::Store& store : groups_[group].region.stores) {
      const int old = versions_.previous(store.tensor);
      if (old < 0) continue;
      result.insert(current(writers_[old]));
      for (const int reader : readers_[old]) {
        if (groups_[current(reader)].reads.contains(old)) result.insert(current(reader));
      }
    }
    result.erase(-1);
    result.erase(group);
    return result;
  }

  /// Whether `group` needs `source` by way of some third group.
  bool needs_indirectly(int group, int source) const {
    std::set<int> seen = sources(group);
    seen.erase(source);
    std::vector<int> pending(seen.begin(), seen.end());
    while (!pending.empty()) {
      const std::set<int> next = sources(pending.back());
      pending.pop_back();
      if (next.contains(source)) return true;
      for (const int each : next) {
        if (seen.insert(each).second) pending.push_back(each);
      }
    }
    return false;
  }

  /// Whether something that `source` reads is overwritten by the time that `group` ends.
  bool must_run_before(int source, int group) const {
    return std::ranges::any_of(groups_[source].reads, [&](int tensor) {
      if (versions_.next(tensor) < 0) return false;
      const int writer = current(writers_[versions_.next(tensor)]);
      return writer == group || sources(group).contains(writer) || needs_indirectly(group, writer);
    });
  }

  /// Merges `earlier` into `later`, or says why not.
  std::string try_merge(int earlier, int later) {
    if (groups_[earlier].sealed) return "a scatter must end before its result is read";
    if (std::string reason = versions_.obstacle(groups_[earlier].region, groups_[later].region); !reason.empty())
      return reason;
    if (would_gather_twice(groups_[earlier].region, groups_[later].reads)) return "a second pass would gather it again";
    auto result = merge(groups_[earlier].region, groups_[later].region);
    if (const auto* reason = std::get_if<std::string>(&result)) return *reason;
    if (std::string reason = versions_.obstacle(std::get<Region>(result)); !reason.empty()) return reason;
    if (needs_indirectly(later, earlier) || needs_indirectly(earlier, later) || sources(earlier).contains(later)) {
      return "another region must run between them";
    }
    Group& group = groups_[later];
    group.region = std::move(std::get<Region>(result));
    group.reads = tensors_read(group.region);
    group.refusals.merge(groups_[earlier].refusals);
    groups_[earlier] = {.merged_into = later};
    return {};
  }

  /// Whether `group` reads what is made, by way of other regions, from a full-sized operand of `other` that it doesn't
  /// read itself. Together they would hold that operand until then, and neither could join a region that reads it.
  bool follows_operand_of(int group, int other) const {
    const Region& region = groups_[other].region;
    return std::ranges::any_of(groups_[other].reads, [&](int tensor) {
      const int writer = current(writers_[tensor]);
      return writer >= 0 && !groups_[group].reads.contains(tensor) &&
             2 * fusion_.tensors[tensor].numel() >= volume(region.rows + region.columns) &&
             needs_indirectly(group, writer);
    });
  }

  void merge_with_others(int group) {
    const std::set<int> reads = groups_[group].reads;
    for (const int tensor : reversed(reads)) {
      const int writer = current(writers_[tensor]);
      if (writer < 0 || writer == group) continue;
      const std::string reason = try_merge(writer, group);
      if (!reason.empty()) groups_[group].refusals[tensor] = reason;
    }
    for (const int tensor : reads) {
      const Region& region = groups_[group].region;
      if (2 * fusion_.tensors[tensor].numel() < volume(region.rows + region.columns) && !ragged_span(region)) continue;
      size_t tried = 0;
      for (const int reader : reversed(readers_[tensor])) {
        if (++tried > kNeighboursTried) break;
        if (current(reader) != group && !(tensor < fusion_.inputs && follows_operand_of(group, current(reader))))
          try_merge(current(reader), group);
      }
    }
  }

  std::vector<int> in_running_order() const {
    std::vector<int> order;
    std::vector<bool> placed(groups_.size());
    for (int root = 0; root < std::ssize(groups_); ++root) {
      for (std::vector<int> stack = {current(root)}; !stack.empty();) {
        const int group = stack.back();
        const std::set<int> needed = sources(group);
        const auto missing = std::ranges::find_if(needed, [&](int source) { return !placed[source]; });
        if (missing != needed.end()) {
          stack.push_back(*missing);
          continue;
        }
        if (!placed[group]) order.push_back(group);
        placed[group] = true;
        stack.pop_back();
      }
    }
    return order;
  }

  /// Whether the caller holds a tensor's memory.
  bool is_seen(int tensor) const { return versions_.place(tensor) < fusion_.inputs + fusion_.outputs; }

  void drop_unread_stores() {
    read_counts_.assign(fusion_.tensors.size(), 0);
    for (int tensor = fusion_.inputs; tensor < std::ssize(read_counts_); ++tensor)
      read_counts_[tensor] = is_seen(tensor) ? 1 : 0;
    const std::vector<int> order = in_running_order();
    for (const int number : reversed(order)) {
      Group& group = groups_[number];
      std::erase_if(group.region.stores, [&](const Region::Store& store) { return read_counts_[store.tensor] == 0; });
      group.reads = tensors_read(group.region);
      for (const int tensor : group.reads) ++read_counts_[tensor];
    }
  }

  /// The groups with a result that only `group` reads, and no other that it needs by way of a third group.
  std::vector<int> private_sources(int group) const {
    std::vector<int> result;
    for (const int tensor : groups_[group].reads) {
      const int writer = current(writers_[tensor]);
      if (writer < 0 || read_counts_[tensor] != 1 || groups_[writer].sealed) continue;
      if (must_run_before(writer, group)) continue;
      if (groups_[writer].region.stores.size() == 1 || !needs_indirectly(group, writer)) result.push_back(writer);
    }
    return result;
  }

  /// Tries a GEMM inside the group's reduction, directly or with one other reduction between.
  void nest_gemms(int group, const AcceptNested& accept) {
    const auto keep = [&](const std::optional<Region>& nested, std::initializer_list<int> absorbed) {
      if (!nested) return false;
      std::vector<Region> apart;
      if (absorbed.size() == 1) apart = {part_of(groups_[*absorbed.begin()]).region, part_of(groups_[group]).region};
      if (!accept(part_of({*nested}).region, apart)) return false;
      set_region(group, *nested);
      for (const int other : absorbed) groups_[other] = {.merged_into = group};
      return true;
    };
    for (const int source : private_sources(group)) {
      const std::optional<Region> once = nest(groups_[source].region, groups_[group].region);
      if (!once) continue;
      if (has_gemm(groups_[source].region)) {
        if (!has_gemm(groups_[group].region) && keep(once, {source})) return;
        continue;
      }
      const bool may_skip = volume(once->columns) >= kFewestSkippedKeys && has_softmax(*once);
      for (const int inner : private_sources(source)) {
        if (!(may_skip ? has_dot_product : has_gemm)(groups_[inner].region) || must_run_before(inner, group)) continue;
        if (keep(nest(groups_[inner].region, *once), {source, inner})) return;
      }
    }
  }

  /// Has attention compute its masks and gather its keys itself, so that it can skip what is hidden.
  void absorb_masks_and_pages(const AcceptNested& accept) {
    drop_unread_stores();  // which counts the readers that nesting has left
    for (int group = 0; group < std::ssize(groups_); ++group) {
      for (std::set<int> pending = groups_[group].reads; !pending.empty();) {
        const int tensor = pending.extract(std::prev(pending.end())).value();
        const int writer = current(writers_[tensor]);
        if (writer < 0 || groups_[writer].sealed || !groups_[writer].region.writes(tensor)) continue;
        if (versions_.has(tensor) || must_run_before(writer, group)) continue;
        std::optional<Region> region = with_mask_or_pages(groups_[group].region, groups_[writer].region, tensor,
                                                          fusion_.tensors, read_counts_[tensor] > 1);
        if (!region || !accept(part_of({*region}).region, {})) continue;
        set_region(group, std::move(*region));
        pending.insert(groups_[writer].reads.begin(), groups_[writer].reads.end());
      }
    }
    drop_unread_stores();
  }

  /// Whether a group is a short GEMM, none of whose results is an output.
  bool spreads(int group) const {
    const Region& region = groups_[group].region;
    if (!has_gemm(region) || volume(region.columns) > kLongestRecomputed || ragged_span(region)) return false;
    return std::ranges::none_of(region.stores, [&](const Region::Store& store) { return is_seen(store.tensor); });
  }

  std::vector<int> readers_of(int group) const {
    std::set<int> found;
    for (const Region::Store& store : groups_[group].region.stores) {
      for (const int reader : readers_[store.tensor]) {
        if (current(reader) != group && groups_[current(reader)].reads.contains(store.tensor))
          found.insert(current(reader));
      }
    }
    return {found.begin(), found.end()};
  }

  /// Has each GEMM that reads this one's results, directly or through the work after a second, compute them itself.
  void recompute_gemms(int first, const AcceptNested& accept) {
    if (groups_[first].region.stores.empty() || !spreads(first)) return;
    std::vector<int> producers = {first};
    std::set<int> consumers;
    for (size_t n = 0; n < producers.size(); ++n) {
      for (const int reader : readers_of(producers[n])) {
        const bool beside = groups_[reader].region.rows == groups_[first].region.rows && spreads(reader);
        if (!beside) consumers.insert(reader);
        if (beside && n == 0 && producers.size() == 1) producers.push_back(reader);
        if (beside && reader != producers.back()) return;
      }
    }
    std::map<int, Region> nested;
    for (const int consumer : consumers) {
      std::optional<Region> region = groups_[consumer].region;
      // Each consumer computes the whole again, which pays only if it is much larger than what they give.
      if (!has_gemm(*region) || volume(region->rows) * kLeastSpread > volume(groups_[first].region.rows)) return;
      if (std::ranges::any_of(producers, [&](int producer) { return must_run_before(producer, consumer); })) return;
      for (const int producer : reversed(producers))
        region = region ? recompute(groups_[producer].region, *region) : region;
      if (!region || !accept(part_of({*region}).region, {})) return;
      nested[consumer] = std::move(*region);
    }
    for (auto& [consumer, region] : nested) set_region(consumer, std::move(region));
    for (const int producer : producers) groups_[producer] = {};
    for (const int a : consumers) {
      for (const int b : consumers) {
        if (a < b && current(a) == a && current(b) == b) share_gemms(a, b, accept);
      }
    }
  }

  void share_gemms(int a, int b, const AcceptNested& accept) {
    const Region& other = groups_[a].region;
    Region both = groups_[b].region;
    if (both.rows != other.rows || both.columns != other.columns || sources(b).contains(a) || needs_indirectly(b, a) ||
        sources(a).contains(b) || needs_indirectly(a, b))
      return;
    TermCopier copy(other.terms, both.terms, {});
    for (const Region::Store& store : other.stores) both.stores.push_back(copy(store));
    if (nested_sums(both) == nested_sums(other) + nested_sums(groups_[b].region) || !accept(part_of({both}).region, {}))
      return;
    set_region(b, std::move(both));
    groups_[a] = {.merged_into = b};
  }

  void set_region(int group, Region region) {
    groups_[group].reads = tensors_read(region);
    for (const int tensor : groups_[group].reads) readers_[tensor].push_back(group);
    groups_[group].region = std::move(region);
  }

  Fusion::Part part_of(const Group& group) const {
    Fusion::Part part;
    const Region region =
        with_digit_axes(rebound(rounded_as_stored(group.region), group.region.rows, group.region.columns, {}));
    part.region = rebound(region, region.rows, region.columns, {}, &part.tensors);
    part.region.sizes = graph_.sizes();
    for (const int tensor : part.tensors) {
      part.region.tensors.push_back(fusion_.tensors[tensor]);
      if (!group.refusals.contains(tensor) || region.writes(tensor)) continue;
      part.refusals.push_back(fusion_.tensors[tensor].name + ": " + group.refusals.at(tensor));
    }
    for (const Region::Store& store : part.region.stores) {
      const auto old = std::ranges::find(part.tensors, versions_.previous(part.tensors[store.tensor]));
      if (old != part.tensors.end())
        part.region.overwrites[static_cast<int>(old - part.tensors.begin())] = store.tensor;
    }
    for (int& tensor : part.tensors) tensor = versions_.place(tensor);
    return part;
  }

  void finish() {
    for (const int number : in_running_order()) {
      if (!groups_[number].region.stores.empty()) fusion_.parts.push_back(part_of(groups_[number]));
    }
  }

  const Graph& graph_;
  const EntryTensors entries_;
  const std::vector<int> channels_;
  Roundings roundings_;
  Versions versions_;
  Fusion fusion_;
  std::vector<int> homes_;
  std::vector<SizedTensor> layouts_;  // each tensor in the shape of the node that it holds
  std::vector<Group> groups_;
  std::vector<int> writers_;
  std::vector<std::vector<int>> readers_;
  std::vector<int> read_counts_;  // of the groups that read each tensor, with the caller as one
};

}  // namespace

Fusion fuse(const Graph& graph, const AcceptNested& accept) {
  const SplitOutputs split(normalize(graph));
  const PinnedGraph normal(split.graph());
  Fusion fusion = Fuser(normal.graph).run(normal.pinned, split.are_pieces(), accept);
  split.join(fusion);
  return fusion;
}

}  // namespace warpsmith

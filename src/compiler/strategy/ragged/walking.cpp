#include <algorithm>
#include <cmath>
#include <numbers>

#include "compiler/strategy/ragged/walk.h"
#include "ir/support/reversed.h"

namespace warpsmith::strategy::ragged {
namespace {

using namespace schedule;

Names names_of(const Axes& axes) {
  Names names;
  for (const Axis& axis : axes) {
    if (axis.extent > 1) names.push_back(axis.name);
  }
  return names;
}

class RaggedKernel {
 public:
  explicit RaggedKernel(const Setting& setting)
      : setting_(setting),
        form_(setting.form),
        terms_(form_.region.terms),
        layout_(setting.layout),
        mapping_(setting.mapping),
        builder_(form_.region.tensors, setting.context),
        per_entry_(terms_.varying({form_.entry}, {form_.entry})) {}

  Plan::Step build() {
    declare_axes();
    int64_t first = 0;
    for (const Bin& bin : layout_.bins) {
      const Index block = block_.index() - first;
      builder_.when(form_.row.sized ? 1 : within(block, bin.blocks), [&] { walk_bin(bin, block); });
      first += bin.blocks;
    }
    const std::string name =
        form_.reductions.empty() ? "map" : std::string(info(terms_[form_.reductions.back()].reducer).name);
    Plan::Step step = builder_.finish("ragged_" + name);
    if (mapping_.streams) mark_streams(step);
    return step;
  }

 private:
  using StateNames = std::map<TermId, std::string>;

  void declare_axes() {
    Kernel& kernel = builder_.kernel;
    const Index blocks =  // rows whose number varies lie in place, in one bin
        form_.row.sized ? ceil_div(form_.row.length(), layout_.bins[0].places_in_block(mapping_)) : layout_.blocks();
    if (!mapping_.features_slowest) block_ = builder_.axis(kernel.grid, "block", blocks);
    feature_block_ = builder_.axis(kernel.grid, "feature_block", mapping_.feature_blocks(form_));
    if (mapping_.features_slowest) block_ = builder_.axis(kernel.grid, "block", blocks);
    axes_.warp = builder_.axis(kernel.threads, "warp", mapping_.warps);
    axes_.member = builder_.axis(kernel.threads, "member", mapping_.positions() / mapping_.lanes);
    axes_.lane = builder_.axis(kernel.threads, "lane", mapping_.lanes);
    head_lane_ = builder_.axis(kernel.threads, "head_lane", mapping_.head_lanes);
    channel_lane_ = builder_.axis(kernel.threads, "channel_lane", mapping_.channel_lanes);
    axes_.step = builder_.axis(kernel.registers, "u", mapping_.unroll);
    axes_.block_row = builder_.axis(kernel.registers, "i", layout_.block_rows);
    axes_.block_column = builder_.axis(kernel.registers, "j", layout_.block_columns);
    axes_.run = builder_.axis(kernel.registers, "k", layout_.run);
    tile_ = builder_.axis(kernel.registers, "t", mapping_.tiles);
    vector_ = builder_.axis(kernel.registers, "v", mapping_.vector);
  }

  void mark_streams(Plan::Step& step) const {
    for (size_t n = 0; n < step.tensors.size(); ++n) {
      const int table = step.tensors[n] - setting_.own_tensors;
      const auto is_table = [&](const Layout::Packed& packed) { return table >= 0 && packed.table == table; };
      Array& array = step.kernel.arrays[n];
      array.streamed =
          std::ranges::any_of(layout_.packed, is_table) || (table < 0 && array.space == Array::Space::Written);
    }
  }

  Emitter row_emitter() {
    Emitter row(form_.region, builder_, {});
    const Index part = feature_block_.index();
    if (form_.reduces_channels) row.placement.place(form_.heads, part * head_lane_.extent + head_lane_.index());
    const Index vector = (form_.reduces_channels ? 0 : part) * (tile_.extent * channel_lane_.extent) +
                         position_in({tile_, channel_lane_});
    has_channel_ = less(vector, volume(form_.channels) / vector_.extent);
    row.placement.place(form_.channels, vector * vector_.extent + vector_.index(), has_channel_);
    row.provide = [this](Emitter& self, TermId id) -> std::optional<std::string> {
      return terms_[id].own.empty() ? std::nullopt : std::optional(inner_reduction(self, id));
    };
    return row;
  }

  /// The register axes along which a term may vary.
  Names registers_of(const Emitter& emitter, TermId id) const {
    Axes axes = per_entry_[id] ? axes_.entries() : Axes{};
    axes.push_back(axes_.block_row);
    bool tiled = false;
    bool vectored = false;
    for (const Axis& channel : form_.channels) {
      if (!terms_.varying({channel}, {form_.entry})[id]) continue;
      tiled = true;
      vectored = vectored || emitter.placement.values.at(channel.name).uses(vector_.name);
    }
    return names_of(axes + Axes{tiled ? tile_ : Axis{}, vectored ? vector_ : Axis{}});
  }

  std::string inner_reduction(Emitter& emitter, TermId id) {
    const Term& reduction = terms_[id];
    if (!form_.reduces_channels) return emitter.serial_reduction(reduction, registers_of(emitter, id));
    const Names element = {emitter(reduction.operands[0])};
    const std::string state = emitter.add_state(reduction, registers_of(emitter, id));
    builder_.add(Accumulate{state, element, names_of({tile_, vector_}), emitter(reduction.index), has_channel_});
    if (channel_lane_.extent > 1) builder_.add(Combine{state, channel_lane_.name});
    return emitter.field(reduction, state);
  }

  void walk_bin(const Bin& bin, const Index& block) {
    Emitter row = row_emitter();
    Walk walk(setting_, axes_, bin, block, builder_, row);
    for (int level = 1; level <= form_.passes(); ++level) pass(level, walk, row);
    Index leads = 1;
    for (const Axis& axis : walk.team()) leads = both(leads, less(axis.index(), 1));
    store_results(setting_, bin, block, row, [&](const Region::Store& each) { store(row, each, leads); });
  }

  /// Channels that only inner reductions have are no part of a result, so their first lane stores it.
  void store(Emitter& emitter, const Region::Store& what, const Index& only) {
    if (form_.features() != form_.heads || form_.channels.empty()) return emitter.store(what, only);
    emitter(what.value);
    Emitter first = emitter;
    std::erase_if(first.placement.guards, [&](const Placement::Guard& guard) { return guard.axes == form_.channels; });
    first.store(what, both(only, less(channel_lane_.index(), 1)));
  }

  /// Walks the entries once: for the reductions of this level, and the stores that waited for the last.
  void pass(int level, Walk& walk, Emitter& row) {
    std::vector<TermId> roots;
    std::vector<const Region::Store*> stores;
    for (const Region::Store& each : form_.region.stores) {
      if (!form_.region.per_column(each) || form_.levels[each.value] + 1 != level) continue;
      stores.push_back(&each);
      std::ranges::copy(each.sources(), std::back_inserter(roots));
    }
    StateNames states;
    for (const TermId reduction : form_.reductions) {
      if (form_.levels[reduction] != level) continue;
      states[reduction] = row.add_state(terms_[reduction], registers_of(row, reduction));
      std::ranges::copy(terms_.sources(reduction), std::back_inserter(roots));
    }
    const std::vector<TermId> work = hoist(row, roots, level);

    const auto body = [&](const Index& round, bool whole) {
      Emitter emitter = row;
      gather(emitter, work, walk.enter(emitter, round, whole));
      // The assembler moves no load past this, as it would to save registers. A slice's lanes go round together.
      if (layout_.storage == Layout::Storage::Slices || form_.reduces_channels) builder_.add(Barrier{true});
      for (const Region::Store* each : stores) store(emitter, *each, 1);
      accumulate(emitter, states);
    };
    // A diagonal's distance is a constant only in an unrolled loop.
    const int unroll = layout_.diagonals.empty() ? 1 : static_cast<int>(walk.rounds().constant());
    if (!walk.rounds().is(0))
      builder_.loop(
          "round", walk.rounds(), [&](const Index& round) { body(round, true); }, unroll);
    builder_.when(walk.has_rest(), [&] { body(walk.rounds(), false); });
    combine(states, walk.team());
    for (const auto& [reduction, state] : states) row.known[reduction] = row.field(terms_[reduction], state);
  }

  /// Computes ahead of the loop what is the same for every entry, and gives the terms that are left for the loop.
  std::vector<TermId> hoist(Emitter& row, const std::vector<TermId>& roots, int level) {
    const auto is_outside = [&](TermId id) { return !per_entry_[id] && form_.levels[id] < level; };
    const auto stops = [&](TermId id) {
      return is_outside(id) || terms_[id].reduces_columns() || (!terms_[id].own.empty() && !form_.reduces_channels);
    };
    std::vector<TermId> work;
    for (const TermId id : terms_.needed_by(roots, stops)) is_outside(id) ? void(row(id)) : work.push_back(id);
    return work;
  }

  /// Starts the loads of all the round's entries, and then those that depend on them.
  void gather(Emitter& emitter, const std::vector<TermId>& work, const Index& reads) {
    const auto outer = emitter.provide;
    emitter.provide = [this, outer, reads](Emitter& self, TermId id) -> std::optional<std::string> {
      if (terms_[id].kind != Term::Kind::Load || !per_entry_[id]) return outer(self, id);
      Load load = self.load_of(id);
      load.guard = both(load.guard, reads);
      return builder_.define(load.from.buffer + "_in", load);
    };
    const auto waits_for_reduction = [&](TermId id) { return form_.levels[id] > 0; };
    for (const bool dependent : {false, true}) {
      for (const TermId id : work) {
        if (terms_[id].kind == Term::Kind::Load && terms_.sources(id).empty() != dependent && !waits_for_reduction(id))
          emitter(id);
      }
    }
  }

  bool scales_sums(TermId reduction) const {
    return std::ranges::any_of(form_.scaled, [&](const auto& entry) { return entry.second == reduction; });
  }

  void accumulate(Emitter& emitter, const StateNames& states) {
    for (const auto& [reduction, state] : states) {
      const auto add = [&, id = reduction, name = state] { emitter.accumulate(terms_[id], name, axes_.entries()); };
      if (!scales_sums(reduction)) {
        add();
        continue;
      }
      const std::string top = raise_maximum(reduction, states, add);
      for (const TermId id : form_.live()) {
        if (form_.is_weight(id, reduction))
          emitter.known[id] = weight(emitter(terms_[reduction].operands[0]), top, terms_[id].dtype, reduction);
      }
    }
  }

  void combine(const StateNames& states, const Axes& team) {
    for (const auto& [reduction, state] : states) {
      const auto join = [&, name = state] {
        for (const Axis& axis : reversed(team)) {
          if (axis.extent > 1) builder_.add(Combine{name, axis.name});
        }
      };
      scales_sums(reduction) && volume(team) > 1 ? void(raise_maximum(reduction, states, join)) : join();
    }
  }

  /// Lets `raise` change a maximum, and rescales the sums that go with it. Gives the maximum, or 0 while it has none.
  std::string raise_maximum(TermId maximum, const StateNames& states, const std::function<void()>& raise) {
    const DType type = terms_[maximum].dtype;
    const Field value{{}, states.at(maximum), "value"};
    const std::string before = builder_.define("before", value);
    raise();
    const std::string after = builder_.define("after", value);
    const std::string empty = builder_.apply(Op::Equal, {after, builder_.number(-INFINITY, type)});
    std::string top = builder_.apply(Op::Where, {empty, builder_.number(0, type), after});
    for (const auto& [sum, its_maximum] : form_.scaled) {
      if (its_maximum != maximum) continue;
      const std::string so_far = builder_.define("so_far", Field{{}, states.at(sum), "value"});
      builder_.add(
          Assign{states.at(sum), builder_.apply(Op::Mul, {so_far, weight(before, top, terms_[sum].dtype, maximum)})});
    }
    return top;
  }

  /// exp(x - top) as `result`. The terms that count have exponents near 0, where the quick form is as good.
  std::string weight(const std::string& x, const std::string& top, DType result, TermId maximum) {
    const DType type = terms_[maximum].dtype;
    const std::string gap = builder_.apply(Op::Sub, {x, top});
    const std::string value =
        type == DType::F64
            ? builder_.apply(Op::Exp, {gap})
            : builder_.apply(Op::QuickExp2,
                             {builder_.apply(Op::Mul, {gap, builder_.number(std::numbers::log2e, type)})});
    return result == type ? value : builder_.define("weight", Apply{{}, Op::Cast, {value}, result});
  }

  const Setting& setting_;
  const Form& form_;
  const Terms& terms_;
  const Layout& layout_;
  const Mapping& mapping_;
  Builder builder_;
  std::vector<bool> per_entry_;
  WalkAxes axes_;
  Axis block_, feature_block_, head_lane_, channel_lane_, tile_, vector_;
  Index has_channel_;
};

}  // namespace

Plan::Step walking_step(const Setting& setting) { return RaggedKernel(setting).build(); }

}  // namespace warpsmith::strategy::ragged

#include <algorithm>

#include "compiler/strategy/ragged/steps.h"
#include "ir/support/reversed.h"

namespace warpsmith::strategy::ragged {
namespace {

using namespace schedule;

class MergePath {
 public:
  explicit MergePath(const Setting& setting)
      : setting_(setting),
        form_(setting.form),
        terms_(form_.region.terms),
        builder_(form_.region.tensors, setting.context) {
    Kernel& kernel = builder_.kernel;
    block_ = builder_.axis(kernel.grid, "tile", setting.layout.blocks());
    builder_.axis(kernel.threads, "warp", setting.mapping.warps);
    builder_.axis(kernel.threads, "member", setting.mapping.subgroup / setting.mapping.lanes);
    builder_.axis(kernel.threads, "lane", setting.mapping.lanes);
    step_ = builder_.axis(kernel.registers, "u", setting.mapping.unroll);
  }

  Plan::Step build() {
    const auto field = [&](int number, int64_t most) {
      return table_number(builder_, setting_, setting_.layout.tiles, block_.index() * 4 + number, most + 1);
    };
    first_row_ = field(0, form_.row.extent);
    rows_ = field(1, size());
    first_entry_ = field(2, form_.entry.extent);
    entries_ = field(3, size());
    stage();
    int64_t first = 0;
    for (const Bin& bin : setting_.layout.bins) {
      builder_.when(within(block_.index() - first, bin.blocks), [&] { reduce_rows(bin, block_.index() - first); });
      first += bin.blocks;
    }
    return builder_.finish("merge_path");
  }

 private:
  int64_t size() const { return step_.extent * volume(builder_.kernel.threads); }

  void stage() {
    const Index place = position_in(Axes{step_} + builder_.kernel.threads);
    Emitter emitter(form_.region, builder_, {});
    emitter.placement.place({form_.entry}, first_entry_ + place, less(place, entries_));
    std::vector<TermId> elements;
    for (const TermId reduction : form_.reductions) elements.push_back(terms_[reduction].operands[0]);
    emitter.load_first(elements);
    for (const TermId reduction : form_.reductions) {
      staged_[reduction] = builder_.shared("elements", terms_[reduction].dtype, size()).name;
      builder_.add(Store{{staged_[reduction], place}, emitter(terms_[reduction].operands[0])});
    }
    builder_.add(Barrier{});
  }

  void reduce_rows(const Bin& bin, const Index& block) {
    Axes others = builder_.kernel.threads;
    Axes team;
    for (; volume(team) < bin.lanes(setting_.mapping); others.pop_back()) team.insert(team.begin(), others.back());
    builder_.loop("turn", (rows_ + volume(others) - 1) / volume(others), [&](const Index& turn) {
      const Index nth = turn * volume(others) + position_in(others);
      Emitter row(form_.region, builder_, {});
      row.placement.place({form_.row}, first_row_ + nth, less(nth, rows_));
      // A tile may hold only a piece of its row.
      const auto in_tile = [&](TermId end) { return min(max(row(terms_.variable(end)) - first_entry_, 0), entries_); };
      const Index start = builder_.name("start", in_tile(form_.span.start));
      const Index length = builder_.name("length", max(in_tile(form_.span.end) - start - position_in(team), 0));
      for (const TermId reduction : form_.reductions) {
        const std::string state = row.add_state(terms_[reduction], {});
        const auto add = [&](const Index& step) {
          const Load load{{}, {staged_.at(reduction), start + step * volume(team) + position_in(team)}};
          builder_.add(Accumulate{state, {builder_.define("element", load)}});
        };
        builder_.loop("step", (length + volume(team) - 1) / volume(team), add, 4);
        for (const Axis& axis : reversed(team)) builder_.add(Combine{state, axis.name});
        row.known[reduction] = row.field(terms_[reduction], state);
      }
      Index leads = 1;
      for (const Axis& axis : team) leads = both(leads, less(axis.index(), 1));
      store_results(setting_, bin, block, row, [&](const Region::Store& store) { row.store(store, leads); });
    });
  }

  const Setting& setting_;
  const Form& form_;
  const Terms& terms_;
  Builder builder_;
  Axis block_, step_;
  Index first_row_, rows_, first_entry_, entries_;
  std::map<TermId, std::string> staged_;
};

}  // namespace

bool suits_merge_path(const Form& form) {
  const Region& region = form.region;
  const std::vector<bool> by_row = region.terms.varying({form.row}, {form.entry});
  const auto is_plain = [&](TermId reduction) {
    return !by_row[region.terms[reduction].operands[0]] && region.terms[reduction].guard.is(1);
  };
  return form.features().empty() && form.passes() == 1 && form.scaled.empty() && !form.reductions.empty() &&
         std::ranges::all_of(form.reductions, is_plain) &&
         std::ranges::all_of(form.live(), [&](TermId id) { return region.terms[id].own.empty(); }) &&
         std::ranges::none_of(region.stores, [&](const Region::Store& store) { return region.per_column(store); });
}

Plan::Step merge_path_step(const Setting& setting) { return MergePath(setting).build(); }

}  // namespace warpsmith::strategy::ragged

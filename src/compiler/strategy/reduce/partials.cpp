#include "compiler/strategy/reduce/partials.h"

#include <algorithm>

#include "ir/reducer_state.h"

namespace warpsmith::strategy {

Partials::Partials(const Region& region, Axes axes, int64_t slots, std::vector<SizedTensor>& tensors)
    : merging_{std::move(axes), {{"slot", slots}}} {
  Terms& terms = merging_.terms;
  for (const Region::Store& store : region.stores) {
    if (!store.total) continue;
    const auto [reducer, field] = *store.total;
    const DType type = compute_type(region.terms[store.value].dtype);
    const auto fields = static_cast<int>(info(reducer).fields.size());
    auto reduction = std::ranges::find_if(reductions_, [&](const Reduction& other) {
      return other.reducer == store.total->reducer && other.value == store.value;
    });
    if (reduction == reductions_.end()) {
      reduction = reductions_.insert(reduction, {reducer, store.value, store.guard, static_cast<int>(tensors.size())});
      for (int n = 0; n < fields; ++n) {
        scratch_.push_back(tensors.emplace_back(fmt::format("{}_partials", info(reducer).name),
                                                field_type(reducer, n, type), slots * volume(merging_.rows)));
      }
    }
    Term total{
        .kind = Term::Kind::Reduce, .dtype = field_type(reducer, field, type), .reducer = reducer, .field = field};
    for (int tensor = reduction->first_tensor; tensor < reduction->first_tensor + fields; ++tensor)
      total.operands.push_back(
          terms.load(tensor, tensors[tensor].dtype, position_in(merging_.columns + merging_.rows)));
    merging_.stores.push_back(
        {store.tensor, store.offset, terms.apply(Op::Cast, {terms.add(total)}, region.tensors[store.tensor].dtype)});
  }
  merging_.tensors = tensors;
}

void Partials::store(Builder& builder, const Reduction& reduction, const std::string& state, const Index& slot,
                     const Index& place, const Index& guard) const {
  const Index offset = slot * volume(merging_.rows) + place;
  int tensor = reduction.first_tensor;
  for (const std::string_view field : info(reduction.reducer).fields) {
    const schedule::Array array = builder.parameter(tensor++, true);
    const std::string value = builder.define("partial", schedule::Field{{}, state, std::string(field)});
    builder.add(schedule::Store{{array.name, offset},
                                builder.apply(Op::Cast, {value}, array.dtype),
                                builder.widest(array, offset, guard),
                                guard});
  }
}

Plan::Step Partials::merging(const Context& context) const { return best_step(merging_, context.approximating(false)); }

}  // namespace warpsmith::strategy

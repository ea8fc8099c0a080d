#include "apps/generate/linker.h"

#include <algorithm>

#include "ir/support/error.h"

namespace warpsmith::decode {

Linker::Linker(std::string position, int64_t positions) : positions_(positions) {
  buffer(TensorSpec::contiguous(std::move(position), DType::I32, {}));
}

int Linker::buffer(const TensorSpec& spec) {
  const auto [number, is_new] = numbers_.emplace(spec.name, buffers_.size());
  if (is_new) buffers_.push_back(spec);
  const TensorSpec& known = buffers_[number->second];
  ensure(known.dtype == spec.dtype && known.span() == spec.span(), "two graphs disagree about a buffer");
  return number->second;
}

void Linker::add(const Fusion& fusion, const std::string& scope, const std::vector<Route>& routes,
                 const std::vector<Bound>& bounds) {
  std::vector<TensorSpec> specs(fusion.tensors.begin(), fusion.tensors.end());
  for (size_t n = fusion.inputs + fusion.outputs; n < specs.size(); ++n) specs[n].name = scope + "." + specs[n].name;
  for (const Fusion::Part& part : fusion.parts) regions_.push_back(linked(part, specs, routes, bounds));
}

Region Linker::linked(const Fusion::Part& part, const std::vector<TensorSpec>& specs, const std::vector<Route>& routes,
                      const std::vector<Bound>& bounds) {
  Region region{part.region.rows, part.region.columns};
  const Index position = region.terms.lookup(region.terms.load(0, DType::I32, 0), positions_, 1);
  TermCopier copy(part.region.terms, region.terms, {}, [&](TermId, Term& term) -> std::optional<TermId> {
    if (term.kind != Term::Kind::Load) return std::nullopt;
    const TensorSpec& spec = specs[part.tensors[term.tensor]];
    ensure(std::ranges::count(routes, spec.name, &Route::output) == 0, "a graph reads an output that is routed away");
    term.tensor = buffer(spec);
    if (const auto bound = std::ranges::find(bounds, spec.name, &Bound::input); bound != bounds.end())
      term.guard = both(term.guard, less_equal(term.index / bound->row, position));
    return std::nullopt;
  });
  for (const Region::Store& original : part.region.stores) {
    const Region::Store store = copy(original);
    const TensorSpec& spec = specs[part.tensors[store.tensor]];
    if (std::ranges::count(routes, spec.name, &Route::output) == 0)
      region.stores.emplace_back(store).tensor = buffer(spec);
    for (const Route& route : routes) {
      if (route.output != spec.name) continue;
      const Place place = route.place(store.offset, position);
      region.stores.push_back({buffer(route.buffer), place.offset, store.value, both(store.guard, place.guard)});
    }
  }
  return region;
}

Fusion Linker::finish(const std::set<std::string>& outputs, const std::set<std::string>& kept) const {
  std::set<int> written;
  for (const Region& region : regions_) {
    for (const Region::Store& store : region.stores) written.insert(store.tensor);
  }
  Fusion fusion;
  std::vector<int> places(buffers_.size(), -1);
  const auto take = [&](const std::function<bool(int)>& wanted) {
    for (int n = 0; n < std::ssize(buffers_); ++n) {
      if (!wanted(n)) continue;
      places[n] = static_cast<int>(fusion.tensors.size());
      fusion.tensors.emplace_back(buffers_[n]);
    }
    return static_cast<int>(fusion.tensors.size());
  };
  const auto is_kept = [&](int n) { return kept.contains(buffers_[n].name); };
  fusion.inputs = take([&](int n) { return !written.contains(n) || is_kept(n); });
  fusion.outputs = take([&](int n) { return outputs.contains(buffers_[n].name) || is_kept(n); }) - fusion.inputs;
  take([&](int n) { return places[n] < 0; });

  for (const Region& region : regions_) {
    Fusion::Part& part = fusion.parts.emplace_back();
    part.region = rebound(region, region.rows, region.columns, {}, &part.tensors);
    for (int& tensor : part.tensors) {
      part.region.tensors.emplace_back(buffers_[tensor]);
      tensor = places[tensor];
    }
  }
  return fusion;
}

}  // namespace warpsmith::decode

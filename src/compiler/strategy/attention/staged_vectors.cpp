#include "compiler/strategy/attention/staged_vectors.h"

#include "compiler/strategy/accesses.h"

namespace warpsmith::strategy {

StagedVectors::StagedVectors(const Region& region, const ChainForm& form, int64_t step) : step_(step) {
  for (const TermId id : form.weight_terms(region.terms)) {
    const Term& load = region.terms[id];
    if (is_direct_load(region.terms, id) && size_of(load.dtype) >= schedule::Copy::kLeastBytes &&
        load.index.uses(form.streamed.name) && axes_used(region, id, form.rows).empty())
      vectors_[id].dtype = load.dtype;
  }
}

int64_t StagedVectors::stage_bytes() const {
  int64_t bytes = 0;
  for (const auto& [load, array] : vectors_) bytes += step_ * size_of(array.dtype);
  return bytes;
}

void StagedVectors::declare(Builder& builder, int stages) {
  stages_ = stages;
  for (auto& [load, array] : vectors_) array = builder.shared("vector", array.dtype, stages * step_);
}

void StagedVectors::copy(Builder& builder, Emitter& emitter, const Index& slot, const Index& place) const {
  for (const auto& [id, array] : vectors_) {
    const schedule::Load load = emitter.load_of(id);
    builder.add(schedule::Copy{{array.name, slot % stages_ * step_ + place}, load.from, {}, load.guard});
  }
}

std::string StagedVectors::read(Builder& builder, TermId load, const Index& slot, const Index& place,
                                const Axis& pair) const {
  return builder.define("staged",
                        schedule::Load{{}, {vectors_.at(load).name, slot % stages_ * step_ + place}, {pair.name, 2}});
}

}  // namespace warpsmith::strategy

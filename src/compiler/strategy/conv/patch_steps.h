#pragma once

#include "compiler/strategy/gemm/wgmma_pipeline.h"

namespace warpsmith::strategy {

/// A product whose left factor is read in patches, and the launch that packs its weights in the order of its steps.
struct PatchedProduct {
  ReadyProduct ready;
  Plan packing;
  std::vector<SizedTensor> tensors;  // the region's, and then the scratch
};

/// The ways worth trying to deal a convolution's channels and taps out to steps; none if its input suits no patch.
std::vector<PatchedProduct> patched_products(const Region& region, const Product& product, const Phases& phases,
                                             const Context& context);

}  // namespace warpsmith::strategy

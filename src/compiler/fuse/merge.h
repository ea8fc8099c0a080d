#pragma once

#include <optional>
#include <string>
#include <variant>

#include "compiler/fuse/region.h"

namespace warpsmith {

/// One region that does the work of both, in which `later` takes what `earlier` stores straight from its terms; or the
/// reason why there is none. Both are on the axes that StageLowering gives, and count tensors alike. They are lined up
/// by a tensor that `later` reads and `earlier` writes or, failing that, by one that both read.
std::variant<Region, std::string> merge(const Region& earlier, const Region& later);

/// `consumer` with the one tensor that `producer` stores computed wherever it is read. The producer's GEMMs get axes of
/// their own; its other reductions must run over the consumer's columns. Both regions are on the axes that
/// StageLowering gives, and count tensors alike.
std::optional<Region> nest(const Region& producer, const Region& consumer);

/// Whether a region sums products: a GEMM, or one query's scores.
bool has_dot_product(const Region& region);

/// `value` in the place of `load`, which gives 0 where its guard fails.
TermId as_loaded(Terms& terms, TermId value, const Term& load);

/// `consumer`, which computes for itself what it read from `producer`, a GEMM with elementwise work after it.
/// Others may do the same, so the producer's stores are left out.
std::optional<Region> recompute(const Region& producer, const Region& consumer);

}  // namespace warpsmith

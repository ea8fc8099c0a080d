#pragma once

#include "compiler/strategy/gemm/epilogue.h"

namespace warpsmith::strategy {

/// The epilogue of a region that reduces runs of a GEMM's columns. A tile holds whole runs, so only results are stored.
void reduce_and_store(const Region& region, Fragments& f, const Side& rows, const Side& columns, const ResultTile& tile,
                      const Axis& tile_eights, const std::vector<Epilogue::Source>& sources);

}  // namespace warpsmith::strategy

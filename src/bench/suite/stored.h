#pragma once

#include <string>
#include <vector>

#include "bench/suite/record.h"

namespace warpsmith {

/// The candidates that the newest `runs` of a store judged or searched, the oldest run first. Each search is a problem
/// of its own, and other runs on one problem and device are its samples.
std::vector<Record> stored_records(const std::string& path, int runs);

}  // namespace warpsmith

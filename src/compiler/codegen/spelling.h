// How the parts of a schedule are written in CUDA.
#pragma once

#include <string>
#include <vector>

#include "ir/index.h"
#include "ir/operators.h"

namespace warpsmith::codegen {

/// A schedule's name as one that can't clash with C++, CUDA or the generator's own. Different names stay different.
std::string cuda_name(const std::string& name);

/// The type in memory, and the type of a value.
std::string_view stored_type(DType type);
std::string_view value_type(DType type);
/// "int" where every value in the range fits, and a 64-bit type elsewhere.
std::string_view index_type(Range range);

std::string literal(DType type, Scalar value);

/// An index expression, computed in 32 bits wherever its ranges prove that safe.
std::string expression(const Index& index, const std::function<std::string(const std::string&)>& variable);

/// An operator applied to values, of which the last has the type `from`. A `pinned` one is never part of an FMA.
std::string application(Op op, const std::vector<std::string>& operands, DType from, DType to, bool approximate,
                        bool pinned);

}  // namespace warpsmith::codegen

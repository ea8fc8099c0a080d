#pragma once

#include <mutex>
#include <span>

#include "verify/sim/machine/locate.h"

namespace warpsmith::sim {

class Translator;

/// The most that one thread moves with one instruction.
using LaneBytes = std::array<std::byte, 32>;

/// Between one lane of `rows` and consecutive elements of `type`. An element of over 32 bits has several rows.
void registers_to_bytes(const Warp& warp, std::span<const Reg> rows, Type type, int lane, std::byte* bytes);
void bytes_to_registers(Warp& warp, std::span<const Reg> rows, Type type, int lane, const std::byte* bytes);

/// Takes a vector length and a type into `op.type`, and the bytes of both into `op.size`. Returns the length.
uint32_t take_vector_type(Translator& translator);

/// Held around a strong access, to make it atomic for the other host threads.
std::unique_lock<std::mutex> lock_place(Warp& warp, const Place& place);

uint64_t mix_into_signature(uint64_t signature, const Place& place, const std::byte* bytes, uint32_t count);

enum class Reduction : uint8_t { Add, Min, Max, Increment, Decrement, And, Or, Xor, Exchange, CompareAndSwap };
Reduction take_reduction(Translator& translator);

/// Combines `operand` into `bytes` of memory, element by element. CompareAndSwap is the caller's.
void reduce_into(const Place& place, const std::byte* operand, uint64_t bytes, Reduction reduction, Type type);

/// A lane's ordinary store.
void write_weak(Warp& warp, const Op& op, int lane, const Place& place, const void* from, uint32_t bytes);

}  // namespace warpsmith::sim

#pragma once

#include <map>
#include <string_view>

#include "verify/sim/translate/translator.h"

namespace warpsmith::sim {

/// To add an instruction, add an entry to the table at the end of its family's file. Its name is the opcode, with as
/// many of its first modifiers as tell it from others.
using InstructionTable = std::map<std::string_view, void (*)(Translator& translator)>;

/// The entry with the longest name that `opcode` starts with, or null.
const InstructionTable::value_type* find_instruction(std::string_view opcode);

InstructionTable arithmetic_instructions();
InstructionTable float_instructions();
InstructionTable bit_instructions();
InstructionTable comparison_instructions();
InstructionTable conversion_instructions();
InstructionTable move_instructions();
InstructionTable load_store_instructions();
InstructionTable atomic_instructions();
InstructionTable lane_exchange_instructions();
InstructionTable barrier_instructions();
InstructionTable control_instructions();
InstructionTable mbarrier_instructions();
InstructionTable async_copy_instructions();
InstructionTable tma_instructions();
InstructionTable matrix_move_instructions();
InstructionTable mma_instructions();
InstructionTable wgmma_instructions();

void translate_trap(Translator& translator);

/// The operations that integers and floats share a name for.
enum class Arithmetic : uint8_t { Add, Subtract, Multiply, MultiplyAdd, Divide, Minimum, Maximum, Absolute, Negate };
void translate_float_arithmetic(Translator& translator, Arithmetic operation);

}  // namespace warpsmith::sim

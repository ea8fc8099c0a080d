#include "verify/sim/isa/table.h"

namespace warpsmith::sim {

const InstructionTable::value_type* find_instruction(std::string_view opcode) {
  static const auto entries = [] {
    InstructionTable all;
    for (InstructionTable table :
         {arithmetic_instructions(), float_instructions(), bit_instructions(), comparison_instructions(),
          conversion_instructions(), move_instructions(), load_store_instructions(), atomic_instructions(),
          lane_exchange_instructions(), barrier_instructions(), control_instructions(), mbarrier_instructions(),
          async_copy_instructions(), tma_instructions(), matrix_move_instructions(), mma_instructions(),
          wgmma_instructions()}) {
      all.merge(table);
    }
    return all;
  }();
  for (size_t end = opcode.size(); end != std::string_view::npos; end = opcode.rfind('.')) {
    opcode = opcode.substr(0, end);
    if (auto found = entries.find(opcode); found != entries.end()) return &*found;
  }
  return nullptr;
}

}  // namespace warpsmith::sim

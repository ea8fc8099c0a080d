#include "runtime/device/spirv.h"

#include <cstring>
#include <map>
#include <span>

#include "ir/support/error.h"

namespace warpsmith {
namespace {

// From the SPIR-V specification.
constexpr uint32_t kSpirvMagic = 0x07230203;
constexpr size_t kSpirvHeaderWords = 5;
enum Storage : uint8_t {
  kOpaqueStorage = 0,
  kUniformStorage = 2,
  kWorkgroupStorage = 4,
  kPushStorage = 9,
  kBufferStorage = 12
};
enum Decoration : uint8_t { kBinding = 33, kDescriptorSet = 34, kOffsetDecoration = 35 };
enum Mode : uint16_t { kLocalSize = 17, kFirstFloatControl = 4459, kLastFloatControl = 4463 };
enum Opcode : uint8_t {
  kOpExecutionMode = 16,
  kOpCapability = 17,
  kOpTypeBool = 20,
  kOpTypeInt = 21,
  kOpTypeFloat = 22,
  kOpTypeVector = 23,
  kOpTypeMatrix = 24,
  kOpTypeArray = 28,
  kOpTypeStruct = 30,
  kOpTypePointer = 32,
  kOpConstant = 43,
  kOpSpecConstant = 50,
  kOpVariable = 59,
  kOpDecorate = 71,
  kOpMemberDecorate = 72,
  kOpAtomicExchange = 229,
  kOpAtomicXor = 242,
};
constexpr uint32_t kOpAtomicFloatAdd = 6035;
constexpr int64_t kPastAnySharedMemory = int64_t{1} << 30;

class SpirvReader {
 public:
  void take(uint32_t opcode, const std::vector<uint32_t>& x) {
    facts.uses_atomics =
        facts.uses_atomics || (opcode >= kOpAtomicExchange && opcode <= kOpAtomicXor) || opcode == kOpAtomicFloatAdd;
    if (opcode == kOpCapability) facts.needs.emplace_back(x.at(0), 0);
    if (opcode == kOpExecutionMode && x.at(1) == kLocalSize) facts.block = {x.at(2), x.at(3), x.at(4)};
    if (opcode == kOpExecutionMode && x.at(1) >= kFirstFloatControl && x[1] <= kLastFloatControl)
      facts.needs.emplace_back(x[1], x.at(2));
    if (opcode == kOpConstant || opcode == kOpSpecConstant) constants_[x.at(1)] = x.at(2);
    if (opcode == kOpDecorate && (x.at(1) == kBinding || x[1] == kDescriptorSet)) decorations_[{x[0], x[1]}] = x.at(2);
    if (opcode == kOpMemberDecorate && x.at(2) == kOffsetDecoration) offsets_[{x[0], x[1]}] = x.at(3);
    if (opcode >= kOpTypeBool && opcode <= kOpTypePointer) types_[x.at(0)] = type_of(opcode, x);
    if (opcode == kOpVariable) take_variable(types_.at(x.at(0)).parts.at(0), x.at(1), x.at(2));
  }

  ShaderFacts facts;

 private:
  using Kind = KernelInfo::Parameter::Kind;

  struct Type {
    int64_t bytes = 0;            // with no padding
    std::optional<Kind> scalar;   // if an argument may be of it
    std::vector<uint32_t> parts;  // a struct's members, or what a pointer points to
  };

  /// A pointer may be named before it is defined.
  Type type(uint32_t id) const { return types_.contains(id) ? types_.at(id) : Type{8, Kind::Integer}; }

  Type type_of(uint32_t opcode, const std::vector<uint32_t>& x) {
    if (opcode == kOpTypeBool) return {4};
    if (opcode == kOpTypeInt || opcode == kOpTypeFloat)
      return {x.at(1) / 8, opcode == kOpTypeInt ? Kind::Integer : Kind::Real};
    if (opcode == kOpTypeVector || opcode == kOpTypeMatrix) return {type(x.at(1)).bytes * x.at(2)};
    if (opcode == kOpTypeArray) return {std::min(type(x.at(1)).bytes * constants_[x.at(2)], kPastAnySharedMemory)};
    if (opcode == kOpTypePointer) return {8, Kind::Integer, {x.at(2)}};
    if (opcode != kOpTypeStruct) return {};
    Type whole{.parts = {x.begin() + 1, x.end()}};
    for (const uint32_t member : whole.parts)
      whole.bytes = std::min(whole.bytes + type(member).bytes, kPastAnySharedMemory);
    return whole;
  }

  void take_variable(uint32_t type_id, uint32_t id, uint32_t storage) {
    const Type whole = type(type_id);
    if (storage == kWorkgroupStorage) facts.shared_bytes += whole.bytes;
    if (storage != kOpaqueStorage && storage != kUniformStorage && storage != kPushStorage && storage != kBufferStorage)
      return;
    const auto is_at = [&](uint32_t binding) {
      return decorations_[{id, kBinding}] == binding && decorations_[{id, kDescriptorSet}] == 0;
    };
    const bool is_word = whole.parts.size() == 1 && whole.bytes == 4 && offsets_[{type_id, 0}] == 0;
    if (storage == kBufferStorage && is_at(1) && is_word) return;
    if (storage != kUniformStorage || !is_at(0) || !facts.parameters.empty()) {
      fail(
          "a shader gets its arguments in one uniform block at binding 0, with tensors as buffer references; it can "
          "have no other binding and no push constants");
    }
    for (const uint32_t member : whole.parts) {
      const Type own = type(member);
      if (!own.scalar) fail("a shader's uniform block may hold only addresses and numbers");
      facts.offsets.push_back(offsets_.at({type_id, facts.parameters.size()}));
      facts.parameters.push_back({*own.scalar, static_cast<int>(own.bytes)});
    }
  }

  std::map<uint32_t, Type> types_;
  std::map<uint32_t, uint32_t> constants_;
  std::map<std::pair<uint32_t, uint32_t>, uint32_t> decorations_;
  std::map<std::pair<uint32_t, uint32_t>, uint32_t> offsets_;
};

}  // namespace

ShaderFacts read_spirv(std::string_view spirv) try {
  std::vector<uint32_t> words(spirv.size() / 4);
  if (words.size() < kSpirvHeaderWords || std::memcmp(spirv.data(), &kSpirvMagic, 4) != 0) fail("it is not SPIR-V");
  std::memcpy(words.data(), spirv.data(), 4 * words.size());
  SpirvReader reader;
  for (std::span<const uint32_t> rest = std::span(words).subspan(kSpirvHeaderWords); !rest.empty();) {
    const uint32_t length = rest[0] >> 16;
    if (length == 0 || length > rest.size()) fail("its SPIR-V is cut short");
    reader.take(rest[0] & 0xffff, {rest.begin() + 1, rest.begin() + length});
    rest = rest.subspan(length);
  }
  return reader.facts;
} catch (const std::out_of_range&) {
  fail("its SPIR-V is malformed");
}

}  // namespace warpsmith

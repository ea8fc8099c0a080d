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
constexpr uint32_t kUniformStorage = 2;
constexpr uint32_t kOffsetDecoration = 35;
enum Opcode : uint16_t {
  kOpCapability = 17,
  kOpTypeInt = 21,
  kOpTypeFloat = 22,
  kOpTypeStruct = 30,
  kOpTypePointer = 32,
  kOpVariable = 59,
  kOpMemberDecorate = 72,
  kOpAtomicExchange = 229,
  kOpAtomicXor = 242,
};

}  // namespace

ShaderFacts read_spirv(std::string_view spirv) try {
  using Parameter = KernelInfo::Parameter;
  std::vector<uint32_t> words(spirv.size() / 4);
  if (words.size() < kSpirvHeaderWords || std::memcmp(spirv.data(), &kSpirvMagic, 4) != 0) fail("it is not SPIR-V");
  std::memcpy(words.data(), spirv.data(), 4 * words.size());

  ShaderFacts facts;
  std::map<uint32_t, Parameter> scalars;
  std::map<uint32_t, std::vector<uint32_t>> parts;  // a struct's members, or what a pointer points to
  std::map<std::pair<uint32_t, uint32_t>, uint32_t> offsets;
  for (std::span<const uint32_t> rest = std::span(words).subspan(kSpirvHeaderWords); !rest.empty();) {
    const uint32_t length = rest[0] >> 16;
    const uint32_t opcode = rest[0] & 0xffff;
    if (length == 0 || length > rest.size()) fail("its SPIR-V is cut short");
    const std::vector<uint32_t> x(rest.begin() + 1, rest.begin() + length);
    rest = rest.subspan(length);
    facts.uses_atomics = facts.uses_atomics || (opcode >= kOpAtomicExchange && opcode <= kOpAtomicXor);
    if (opcode == kOpCapability) facts.capabilities.push_back(x.at(0));
    if (opcode == kOpTypeInt) scalars[x.at(0)] = {Parameter::Kind::Integer, static_cast<int>(x.at(1) / 8)};
    if (opcode == kOpTypeFloat) scalars[x.at(0)] = {Parameter::Kind::Real, static_cast<int>(x.at(1) / 8)};
    if (opcode == kOpTypeStruct) parts[x.at(0)] = {x.begin() + 1, x.end()};
    if (opcode == kOpMemberDecorate && x.at(2) == kOffsetDecoration) offsets[{x[0], x[1]}] = x.at(3);
    if (opcode == kOpTypePointer) {
      parts[x.at(0)] = {x.at(2)};
      scalars[x[0]] = {Parameter::Kind::Integer, 8};
    }
    if (opcode != kOpVariable || x.at(2) != kUniformStorage) continue;
    const uint32_t block = parts.at(x[0]).at(0);
    for (const uint32_t member : parts.at(block)) {
      if (!scalars.contains(member)) fail("its uniform block may hold only addresses and numbers");
      facts.offsets.push_back(offsets.at({block, facts.parameters.size()}));
      facts.parameters.push_back(scalars[member]);
    }
  }
  return facts;
} catch (const std::out_of_range&) {
  fail("its SPIR-V is malformed");
}

}  // namespace warpsmith

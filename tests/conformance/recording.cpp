#include "conformance/recording.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <fstream>

#include "ir/support/error.h"

namespace warpsmith::conformance {
namespace {

constexpr std::string_view kFormat = "warpsmith conformance 1: ";
constexpr int kMostDifferencesShown = 6;

int element_bytes(const Case& test) {
  const FloatFormat format(test.result);
  return (format.exponent_bits > 0 ? format.bits() : register_bits(test.result)) / 8;
}

/// The manual leaves a NaN's sign and payload open, so all become the same one.
std::vector<uint64_t> elements_of(const Case& test, const std::string& output) {
  const FloatFormat format(test.result);
  const int width = element_bytes(test);
  std::vector<uint64_t> elements(output.size() / width);
  for (size_t i = 0; i < elements.size(); ++i) {
    std::memcpy(&elements[i], &output[i * width], width);
    if (format.exponent_bits > 0 && format.is_nan(elements[i])) elements[i] = ~uint64_t{0} >> (65 - format.bits());
  }
  return elements;
}

std::string digest_of(const Case& test, const std::string& output) {
  uint64_t hash = output.size();
  for (const uint64_t element : elements_of(test, output)) hash = mix(hash, element);
  return {reinterpret_cast<const char*>(&hash), sizeof hash};
}

/// The simulator rounds the exact result, which adds half a unit in the last place to the stated error. No subnormal
/// can keep a relative error, so it gets the error of the least normal number.
bool within_tolerance(const Case& test, uint64_t recorded, uint64_t simulated) {
  if (recorded == simulated || test.tolerance.exact()) return recorded == simulated;
  const FloatFormat format(test.result);
  const double exact = format.decode(simulated);
  if (!std::isfinite(exact)) return false;
  const double size = std::max(std::fabs(exact), std::ldexp(1, 1 - format.bias()));
  const auto [ulps, relative, absolute] = test.tolerance;
  const double stated = std::max({ulps * format.ulp(size), relative * size, absolute});
  return std::fabs(format.decode(recorded) - exact) <= stated + format.ulp(size) / 2;
}

/// The operands of one thread, for a case that has a row of 64-bit operands for each.
std::string operands_text(const Case& test, size_t byte) {
  if (test.body.find("%slot") == std::string::npos) return "";
  const std::string input = test.input_bytes();
  const size_t threads = static_cast<size_t>(test.threads) * test.blocks;
  std::string text = ", from";
  for (size_t at = byte / (test.output_bytes / threads) * 8; at < input.size(); at += threads * 8) {
    uint64_t operand = 0;
    std::memcpy(&operand, &input[at], sizeof operand);
    text += fmt::format(" {:#x}", operand);
  }
  return text;
}

std::string to_hex(const std::string& bytes) {
  std::string text;
  for (const unsigned char byte : bytes) text.append({"0123456789abcdef"[byte >> 4], "0123456789abcdef"[byte & 15]});
  return text;
}

std::string from_hex(const std::string& text) {
  const auto digit = [](char c) { return c <= '9' ? c - '0' : c - 'a' + 10; };
  std::string bytes;
  for (size_t at = 0; at + 1 < text.size(); at += 2)
    bytes += static_cast<char>(digit(text[at]) << 4 | digit(text[at + 1]));
  return bytes;
}

}  // namespace

Recording read_recording(const std::string& path) {
  std::ifstream file(path);
  std::string line;
  if (!std::getline(file, line) || !line.starts_with(kFormat)) fail("{} is not a recording of this version", path);
  Recording recording{line.substr(kFormat.size())};
  while (std::getline(file, line)) {
    const std::vector<std::string> fields = words(line);
    if (fields.size() != 4) fail("{} is damaged after {} cases", path, recording.results.size());
    recording.results[fields[0]] = {static_cast<Result::Kind>(fields[2][0]), from_hex(fields[3]),
                                    std::stoull(fields[1], nullptr, 16)};
  }
  return recording;
}

void write_recording(const std::string& path, const Recording& recording) {
  std::ofstream file(path);
  file << kFormat << recording.device << '\n';
  for (const auto& [name, result] : recording.results)
    file << fmt::format("{} {:016x} {} {}\n", name, result.fingerprint, static_cast<char>(result.kind),
                        to_hex(result.data));
  if (!file.flush()) fail("can't write {}", path);
}

Recording shrunk(const Cases& cases, Recording recording) {
  Recording small{recording.device};
  for (const Case& test : cases) {
    if (!recording.results.contains(test.name)) continue;
    Result& result = small.results[test.name] = std::move(recording.results[test.name]);
    if (result.kind == Result::Kind::Output && test.tolerance.exact())
      result = {Result::Kind::Digest, digest_of(test, result.data), result.fingerprint};
  }
  return small;
}

std::string difference(const Case& test, const Result& recorded, const std::string& simulated) {
  if (recorded.fingerprint != test.fingerprint()) return "the case has changed since it was recorded";
  if (recorded.kind == Result::Kind::Failure) return "it failed on the GPU: " + recorded.data;
  if (recorded.kind == Result::Kind::Digest)
    return recorded.data == digest_of(test, simulated) ? "" : "the outputs' digests differ";
  const std::vector<uint64_t> expected = elements_of(test, recorded.data);
  const std::vector<uint64_t> actual = elements_of(test, simulated);
  if (expected.size() != actual.size()) return "the outputs' sizes differ";
  std::string examples;
  int count = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    if (within_tolerance(test, expected[i], actual[i]) || ++count > kMostDifferencesShown) continue;
    examples += fmt::format("\n    [{}] GPU {:#x}, simulator {:#x}{}", i, expected[i], actual[i],
                            operands_text(test, i * element_bytes(test)));
  }
  return count == 0 ? "" : fmt::format("{} of {} elements differ{}", count, expected.size(), examples);
}

}  // namespace warpsmith::conformance

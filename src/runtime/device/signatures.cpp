#include "runtime/device/signatures.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <charconv>

namespace warpsmith {
namespace {

/// Takes the next word or symbol from `rest`, past any comments; empty at the end.
std::string_view take_ptx_word(std::string_view& rest) {
  const auto skip_past = [&](std::string_view end) {
    const size_t at = rest.find(end, 2);
    rest.remove_prefix(at == std::string_view::npos ? rest.size() : at + end.size());
  };
  while (!rest.empty()) {
    if (rest.starts_with("//")) {
      skip_past("\n");
    } else if (rest.starts_with("/*")) {
      skip_past("*/");
    } else if (static_cast<unsigned char>(rest[0]) <= ' ') {
      rest.remove_prefix(1);
    } else {
      break;
    }
  }
  const auto in_name = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '$' || c == '%'; };
  size_t length = std::min<size_t>(1, rest.size());
  if (length > 0 && (rest[0] == '.' || in_name(rest[0]))) {
    while (length < rest.size() && in_name(rest[length])) ++length;
  }
  const std::string_view word = rest.substr(0, length);
  rest.remove_prefix(length);
  return word;
}

uint16_t leading_number(std::string_view text) {
  uint16_t value = 0;
  std::from_chars(text.data(), text.data() + text.size(), value);
  return value;
}

int number_before(std::string_view text, std::string_view label) {
  const size_t end = text.find(label);
  if (end == std::string_view::npos || end == 0) return 0;
  int value = 0;
  std::from_chars(text.data() + (text.find_last_not_of("0123456789", end - 1) + 1), text.data() + end, value);
  return value;
}

}  // namespace

std::optional<std::vector<KernelInfo::Parameter>> read_parameters(std::string_view ptx, std::string_view symbol) {
  using Kind = KernelInfo::Parameter::Kind;
  while (take_ptx_word(ptx) != ".entry" || take_ptx_word(ptx) != symbol) {
    if (ptx.empty()) return std::nullopt;
  }
  std::vector<KernelInfo::Parameter> parameters;
  if (take_ptx_word(ptx) != "(") return parameters;
  for (auto word = take_ptx_word(ptx); !word.empty() && word != ")"; word = take_ptx_word(ptx)) {
    if (word == ".param") parameters.emplace_back();
    if (parameters.empty()) continue;
    KernelInfo::Parameter& last = parameters.back();
    if (word == "[") {
      last = {Kind::Bytes, last.bytes * leading_number(take_ptx_word(ptx))};
    } else if (word.size() > 2 && word[0] == '.' && leading_number(word.substr(2)) > 0) {
      last = {word[1] == 'f' ? Kind::Real : Kind::Integer, leading_number(word.substr(2)) / 8};
    }
  }
  return parameters;
}

std::optional<Resources> read_resources(std::string_view log, std::string_view symbol) {
  const size_t start = log.find(fmt::format("Function properties for {}\n", symbol));
  const size_t used = log.find("Used ", start);
  if (used == std::string_view::npos) return std::nullopt;
  const std::string_view report = log.substr(start, log.find('\n', used) - start);
  return Resources{number_before(report, " registers"), number_before(report, " bytes smem"),
                   number_before(report, " bytes stack frame"), number_before(report, " bytes spill stores")};
}

}  // namespace warpsmith

#include "compiler/strategy/parameters.h"

#include <algorithm>

#include "ir/support/text.h"

namespace warpsmith {

std::string Parameters::Entry::value_text() const {
  return std::visit([](const auto& each) { return fmt::format("{}", each); }, value);
}

Parameters& Parameters::add(std::string name, Value value, std::string words) {
  entries_.push_back({std::move(name), std::move(value), std::move(words)});
  return *this;
}

Parameters& Parameters::add(const Parameters& more) {
  entries_.insert(entries_.end(), more.entries_.begin(), more.entries_.end());
  return *this;
}

bool Parameters::has(std::string_view name) const { return std::ranges::count(entries_, name, &Entry::name) > 0; }

Parameters Parameters::without(std::string_view name) const {
  Parameters rest = *this;
  std::erase_if(rest.entries_, [&](const Entry& entry) { return entry.name == name; });
  return rest;
}

std::string Parameters::key() const {
  return join(entries_, " ", [](const Entry& entry) { return entry.name + "=" + entry.value_text(); });
}

std::string Parameters::text() const {
  return join(entries_, "", [](const Entry& entry) {
    const char* plural = entry.value == Value(1) ? "" : "s";
    return fmt::format(fmt::runtime(entry.words), entry.value_text(), fmt::arg("s", plural));
  });
}

}  // namespace warpsmith

#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

namespace warpsmith {

/// The choices that make a plan, by name. One that does not apply is left out.
class Parameters {
 public:
  /// A count, or the name of an axis or a box.
  using Value = std::variant<int64_t, std::string>;

  /// `words` is for people, and goes on from the words before it. {0} is the value, and {s} an "s" unless that is 1.
  Parameters& add(std::string name, Value value, std::string words);
  /// A choice that has no value.
  Parameters& flag(std::string name, std::string words) { return add(std::move(name), 1, std::move(words)); }
  Parameters& add(const Parameters& more);

  bool has(std::string_view name) const;
  Parameters without(std::string_view name) const;
  /// Such as "rows=128 stages=4". The words play no part in it.
  std::string key() const;
  std::string text() const;

  bool operator==(const Parameters&) const = default;

 private:
  struct Entry {
    std::string name;
    Value value;
    std::string words;

    bool operator==(const Entry& other) const { return name == other.name && value == other.value; }
    std::string value_text() const;
  };

  std::vector<Entry> entries_;
};

}  // namespace warpsmith

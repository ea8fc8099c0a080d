#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

struct sqlite3;
struct sqlite3_stmt;

namespace warpsmith {

/// A connection to SQLite, for one thread at a time. Every failure is Undecided, with the file and the cause.
class Database {
 public:
  /// Values reach a statement only as bound parameters.
  using Value = std::variant<int64_t, std::optional<double>, std::string_view>;

  struct Row {
    sqlite3_stmt* statement;

    int64_t integer(int column) const;
    std::optional<double> real(int column) const;
    std::string text(int column) const;
  };

  explicit Database(std::string path);

  void script(const std::string& statements);
  void query(std::string_view statement, const std::vector<Value>& values,
             const std::function<void(const Row&)>& on_row);
  /// Gives the new row's id.
  int64_t insert(std::string_view statement, const std::vector<Value>& values);
  /// All of `work` or none of it.
  void transaction(const std::function<void()>& work);

 private:
  void check(int status) const;

  std::string path_;
  std::unique_ptr<sqlite3, int (*)(sqlite3*)> connection_;
};

}  // namespace warpsmith

#include "runtime/store/database.h"

#include <sqlite3.h>

#include "ir/support/error.h"

namespace warpsmith {
namespace {

constexpr int kBusyMilliseconds = 30000;

int bind_value(sqlite3_stmt* statement, int place, const Database::Value& value) {
  if (const auto* integer = std::get_if<int64_t>(&value)) return sqlite3_bind_int64(statement, place, *integer);
  if (const auto* text = std::get_if<std::string_view>(&value)) {
    return sqlite3_bind_text64(statement, place, text->empty() ? "" : text->data(), text->size(), nullptr, SQLITE_UTF8);
  }
  const auto& real = std::get<std::optional<double>>(value);
  return real ? sqlite3_bind_double(statement, place, *real) : sqlite3_bind_null(statement, place);
}

}  // namespace

int64_t Database::Row::integer(int column) const { return sqlite3_column_int64(statement, column); }

std::optional<double> Database::Row::real(int column) const {
  if (sqlite3_column_type(statement, column) == SQLITE_NULL) return std::nullopt;
  return sqlite3_column_double(statement, column);
}

std::string Database::Row::text(int column) const {
  const auto* bytes = static_cast<const char*>(sqlite3_column_blob(statement, column));
  return bytes == nullptr ? std::string() : std::string(bytes, sqlite3_column_bytes(statement, column));
}

Database::Database(std::string path) : path_(std::move(path)), connection_(nullptr, sqlite3_close) {
  sqlite3* opened = nullptr;
  int status = sqlite3_open_v2(path_.c_str(), &opened, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE, nullptr);
  connection_.reset(opened);
  check(status);
  sqlite3_busy_timeout(opened, kBusyMilliseconds);
  // Changing the journal's mode fails at once, without the timeout, if another process is doing the same.
  for (int waited = 0; waited < kBusyMilliseconds; waited += sqlite3_sleep(5)) {
    status = sqlite3_exec(opened, "PRAGMA journal_mode = WAL", nullptr, nullptr, nullptr);
    if (status != SQLITE_BUSY) break;
  }
  check(status);
  script("PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON");
}

void Database::check(int status) const {
  if (status == SQLITE_OK || status == SQLITE_DONE) return;
  const bool damaged = status == SQLITE_CORRUPT || status == SQLITE_NOTADB;
  fail<Undecided>("the store {} can't be used: {}{}", path_, sqlite3_errmsg(connection_.get()),
                  damaged ? "; move it away to start a new one" : "");
}

void Database::script(const std::string& statements) {
  check(sqlite3_exec(connection_.get(), statements.c_str(), nullptr, nullptr, nullptr));
}

void Database::query(std::string_view statement, const std::vector<Value>& values,
                     const std::function<void(const Row&)>& on_row) {
  sqlite3_stmt* prepared = nullptr;
  check(
      sqlite3_prepare_v2(connection_.get(), statement.data(), static_cast<int>(statement.size()), &prepared, nullptr));
  const std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> owner(prepared, sqlite3_finalize);
  for (size_t i = 0; i < values.size(); ++i) check(bind_value(prepared, static_cast<int>(i) + 1, values[i]));
  int status = SQLITE_ROW;
  while ((status = sqlite3_step(prepared)) == SQLITE_ROW) on_row({prepared});
  check(status);
}

int64_t Database::insert(std::string_view statement, const std::vector<Value>& values) {
  query(statement, values, [](const Row& /*row*/) {});
  return sqlite3_last_insert_rowid(connection_.get());
}

void Database::transaction(const std::function<void()>& work) {
  script("BEGIN IMMEDIATE");
  try {
    work();
    script("COMMIT");
  } catch (...) {
    sqlite3_exec(connection_.get(), "ROLLBACK", nullptr, nullptr, nullptr);
    throw;
  }
}

}  // namespace warpsmith

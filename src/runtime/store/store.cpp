#include "runtime/store/store.h"

#include <array>
#include <filesystem>

#include "ir/support/error.h"

namespace warpsmith {
namespace {

/// Entry n takes the schema from version n to n + 1. Add entries; never change one.
constexpr std::array<const char*, 2> kMigrations = {R"(
  CREATE TABLE runs (
    id INTEGER PRIMARY KEY,
    started TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%SZ', 'now')),
    command TEXT NOT NULL, problem TEXT NOT NULL, problem_key TEXT NOT NULL, device TEXT NOT NULL);
  CREATE INDEX runs_by_problem ON runs (problem_key, device);
  CREATE TABLE candidates (
    id INTEGER PRIMARY KEY,
    run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    name TEXT NOT NULL, form TEXT NOT NULL, text TEXT NOT NULL, failure TEXT NOT NULL, estimate REAL);
  CREATE INDEX candidates_by_run ON candidates (run);
  CREATE TABLE timings (
    candidate INTEGER PRIMARY KEY REFERENCES candidates ON DELETE CASCADE, microseconds REAL NOT NULL);
  CREATE TABLE verdicts (
    candidate INTEGER PRIMARY KEY REFERENCES candidates ON DELETE CASCADE, outcome TEXT NOT NULL, json TEXT NOT NULL);
)",
                                                    R"(
  ALTER TABLE runs ADD COLUMN key TEXT NOT NULL DEFAULT '';
  ALTER TABLE runs ADD COLUMN source TEXT NOT NULL DEFAULT '';
  CREATE UNIQUE INDEX runs_by_key ON runs (key) WHERE key != '';
  CREATE TABLE nodes (
    candidate INTEGER PRIMARY KEY REFERENCES candidates ON DELETE CASCADE, parent INTEGER,
    action TEXT NOT NULL, proposer TEXT NOT NULL, note TEXT NOT NULL, profile TEXT NOT NULL,
    tokens INTEGER NOT NULL, speedup REAL);
  CREATE TABLE skill_trials (key TEXT PRIMARY KEY, json TEXT NOT NULL);
)"};

constexpr std::string_view kCandidateQuery = R"(
  SELECT name, form, text, failure, microseconds, estimate, outcome, json, candidates.id,
    parent, action, proposer, note, profile, tokens, speedup FROM candidates
  LEFT JOIN timings ON timings.candidate = candidates.id
  LEFT JOIN nodes ON nodes.candidate = candidates.id
  LEFT JOIN verdicts ON verdicts.candidate = candidates.id
  WHERE run = ? ORDER BY candidates.id)";

/// The id of a run with no candidates yet.
Store::Id begin_run(Database& database, const Store::Run& run) {
  Store::Id id = 0;
  database.query("SELECT id FROM runs WHERE key = ? AND key != ''", {run.key},
                 [&](const Database::Row& row) { id = row.integer(0); });
  if (id == 0) {
    return database.insert(
        "INSERT INTO runs (command, problem, problem_key, device, key, source) VALUES (?, ?, ?, ?, ?, ?)",
        {run.command, run.problem, run.problem_key, run.device, run.key, run.source});
  }
  database.insert("DELETE FROM candidates WHERE run = ?", {id});
  database.insert("UPDATE runs SET device = ? WHERE id = ?", {run.device, id});
  return id;
}

void migrate(Database& database, const std::string& path) {
  const auto version = [&] {
    size_t number = 0;
    database.query("PRAGMA user_version", {}, [&](const Database::Row& row) { number = row.integer(0); });
    if (number > kMigrations.size()) {
      fail<Undecided>("the store {} has version {}, and this warpsmith reads up to {}; upgrade warpsmith", path, number,
                      kMigrations.size());
    }
    return number;
  };
  if (version() == kMigrations.size()) return;
  database.transaction([&] {
    // Asked again, since another process may have come first.
    for (size_t step = version(); step < kMigrations.size(); ++step) database.script(kMigrations[step]);
    database.script(fmt::format("PRAGMA user_version = {}", kMigrations.size()));
  });
}

std::string with_folder_made(const std::string& path) {
  const std::filesystem::path folder = std::filesystem::path(path).parent_path();
  std::error_code error;
  if (!folder.empty()) std::filesystem::create_directories(folder, error);
  if (error) fail<Undecided>("cannot make the store {}: {}", path, error.message());
  return path;
}

}  // namespace

Store::Store(const std::string& path) : database_(with_folder_made(path)) { migrate(database_, path); }

Store::Id Store::add(const Run& run, const std::vector<Candidate>& candidates) {
  const std::lock_guard lock(mutex_);
  Id id = 0;
  database_.transaction([&] {
    id = begin_run(database_, run);
    for (const Candidate& c : candidates) {
      const Id row = database_.insert(
          "INSERT INTO candidates (run, name, form, text, failure, estimate) VALUES (?, ?, ?, ?, ?, ?)",
          {id, c.name, c.form, c.text, c.failure, c.estimate});
      if (c.microseconds) database_.insert("INSERT INTO timings VALUES (?, ?)", {row, c.microseconds});
      if (!c.outcome.empty()) database_.insert("INSERT INTO verdicts VALUES (?, ?, ?)", {row, c.outcome, c.verdict});
      if (c.action.empty()) continue;
      database_.insert(
          "INSERT INTO nodes VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
          {row, std::optional<double>(c.parent), c.action, c.proposer, c.note, c.profile, c.tokens, c.speedup});
    }
  });
  return id;
}

std::vector<Store::Run> Store::runs(int limit) const {
  const std::lock_guard lock(mutex_);
  std::vector<Run> found;
  database_.query(
      "SELECT command, problem, problem_key, device, id, started, key, source FROM runs ORDER BY id DESC LIMIT ?",
      {int64_t{limit}}, [&](const Database::Row& row) {
        found.push_back({row.text(0), row.text(1), row.text(2), row.text(3), row.integer(4), row.text(5), row.text(6),
                         row.text(7)});
      });
  return found;
}

std::vector<Store::Candidate> Store::candidates(Id run) const {
  const std::lock_guard lock(mutex_);
  std::vector<Candidate> found;
  database_.query(kCandidateQuery, {run}, [&](const Database::Row& row) {
    found.push_back({row.text(0), row.text(1), row.text(2), row.text(3), row.real(4), row.real(5), row.text(6),
                     row.text(7), row.integer(8), row.real(9), row.text(10), row.text(11), row.text(12), row.text(13),
                     row.integer(14), row.real(15)});
  });
  return found;
}

void Store::add_skill_trial(const std::string& key, const std::string& json) {
  const std::lock_guard lock(mutex_);
  database_.insert("INSERT OR REPLACE INTO skill_trials VALUES (?, ?)", {key, json});
}

std::vector<std::string> Store::skill_trials() const {
  const std::lock_guard lock(mutex_);
  std::vector<std::string> found;
  database_.query("SELECT json FROM skill_trials ORDER BY rowid", {},
                  [&](const Database::Row& row) { found.push_back(row.text(0)); });
  return found;
}

}  // namespace warpsmith

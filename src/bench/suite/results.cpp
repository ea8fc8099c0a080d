#include "bench/suite/results.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <set>

#include "ir/support/error.h"

namespace warpsmith {
namespace {

bool is_torn(std::string_view line) {
  constexpr std::string_view kStart = R"({"version": 1, "problem": )";
  return line.starts_with(kStart) || kStart.starts_with(line);
}

std::string read_all(int file, const std::string& path) {
  std::string text;
  std::array<char, 1 << 16> buffer;
  while (const ssize_t got = read(file, buffer.data(), buffer.size())) {
    if (got < 0 && errno != EINTR) fail("can't read {}: {}", path, std::strerror(errno));
    if (got > 0) text.append(buffer.data(), got);
  }
  return text;
}

}  // namespace

Results::Results(std::string path, Mode mode) : path_(std::move(path)) {
  file_ =
      Descriptor(open(path_.c_str(), O_CLOEXEC | (mode == Mode::Read ? O_RDONLY : O_RDWR | O_CREAT | O_APPEND), 0666));
  if (file_ < 0) fail("can't open {}: {}", path_, std::strerror(errno));
  if (mode == Mode::Append && flock(file_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
    fail("another run is writing to {}", path_);
  load(mode);
}

void Results::load(Mode mode) {
  const std::string text = read_all(file_, path_);
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF"))
    fail("{}: the file is UTF-16; save it as UTF-8", path_);
  size_t whole = text.size();
  for (size_t start = 0, number = 1; start < text.size(); ++number) {
    const size_t end = std::min(text.find('\n', start), text.size());
    const std::string_view line(text.data() + start, end - start);
    try {
      if (line.find_first_not_of(" \t\r") != std::string_view::npos) keep(parse_record(line));
    } catch (const NewerRecord& error) {
      fail("{}:{}: {}", path_, number, error.what());
    } catch (const InputError& error) {
      if (end == text.size() && is_torn(line)) {
        whole = start;
      } else {
        warnings_.push_back(fmt::format("{}:{}: {}", path_, number, error.what()));
      }
    }
    start = end + 1;
  }
  if (records_.empty() && !warnings_.empty()) fail("{} is no file of results ({})", path_, warnings_[0]);
  if (mode == Mode::Read) return;
  if (whole < text.size() && ftruncate(file_, static_cast<off_t>(whole)) != 0)
    fail<Undecided>("can't write {}: {}", path_, std::strerror(errno));
  if (whole > 0 && text[whole - 1] != '\n') append("\n");
}

void Results::keep(Record record) {
  record.source = path_.substr(path_.rfind('/') + 1);
  const auto [place, is_new] = places_.try_emplace({record.problem, record.candidate}, records_.size());
  if (is_new) records_.emplace_back();
  records_[place->second] = std::move(record);
}

void Results::append(std::string_view text) {
  const off_t before = lseek(file_, 0, SEEK_END);
  if (write_all(file_, text) && (fdatasync(file_) == 0 || errno == EINVAL)) return;
  const int cause = errno;
  // Should this fail too, the next run cuts off the torn line.
  [[maybe_unused]] const int cut = ftruncate(file_, before);
  fail<Undecided>("can't write {}: {}", path_, std::strerror(cause));
}

std::vector<Record> Results::add(const std::vector<std::string>& lines) {
  std::vector<Record> added;
  std::string text;
  for (const std::string& line : lines) {
    ensure(line.find('\n') == std::string::npos, "a record must be one line");
    added.push_back(parse_record(line));
    text.append(line) += '\n';
  }
  append(text);
  for (const Record& record : added) keep(record);
  return added;
}

const Record* Results::find(const std::string& problem, const std::string& candidate) const {
  const auto place = places_.find({problem, candidate});
  return place == places_.end() ? nullptr : &records_[place->second];
}

std::vector<Record> Results::records() const {
  // A problem that had no candidate, or could not be read, may have been given one since.
  std::set<std::string_view> attempted;
  for (const Record& record : records_) {
    if (!record.candidate.empty()) attempted.insert(record.problem);
  }
  std::vector<Record> current;
  for (const Record& record : records_) {
    if (!record.candidate.empty() || !attempted.contains(record.problem)) current.push_back(record);
  }
  return current;
}

}  // namespace warpsmith

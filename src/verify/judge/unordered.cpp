#include "verify/judge/unordered.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>

#include "ir/support/text.h"
#include "runtime/device/sweep.h"
#include "verify/judge/declarations.h"
#include "verify/judge/row_matching.h"

namespace warpsmith {
namespace {

/// Elements in row-major order: integers, or the bits of doubles, as a reference's exact values are.
using Words = std::vector<int64_t>;
using WordsByOutput = std::map<int, Words>;

int64_t read_word(DType dtype, const void* data, int64_t at) {
  return is_float(dtype) ? std::bit_cast<int64_t>(read_real(dtype, data, at)) : read_integer(dtype, data, at);
}

void write_word(DType dtype, void* data, int64_t at, int64_t word) {
  is_float(dtype) ? write_real(dtype, data, at, std::bit_cast<double>(word)) : write_integer(dtype, data, at, word);
}

/// What stands where there is no row.
int64_t vacant_word(DType dtype) {
  return is_float(dtype) ? std::bit_cast<int64_t>(static_cast<double>(NAN)) : lowest_integer(dtype);
}

std::vector<char> bytes_at(Device& device, const void* data, int64_t count) {
  std::vector<char> bytes(count);
  device.download(bytes.data(), data, count);
  return bytes;
}

Memory uploaded_words(Device& device, const Words& words, DType dtype) {
  std::vector<char> bytes(words.size() * size_of(dtype));
  for (int64_t n = 0; n < std::ssize(words); ++n) write_word(dtype, bytes.data(), n, words[n]);
  return uploaded(device, bytes.data(), std::ssize(bytes));
}

std::string rows_text(const Rows& rows, const std::vector<size_t>& members) {
  std::vector<std::string> numbers;
  for (const int64_t value : rows.integers(members[0])) numbers.push_back(std::to_string(value));
  for (const double value : rows.reals(members[0])) numbers.push_back(fmt::format("{:.6g}", value));
  return members.size() == 1 ? fmt::format("the row ({})", join(numbers))
                             : fmt::format("{} rows, such as ({})", members.size(), join(numbers));
}

}  // namespace

class RowAlignment::Group {
 public:
  Group(const Arena& arena, const Declarations::Unordered& declared) : specs_(arena.signature().outputs) {
    const Signature& signature = arena.signature();
    for (const std::string& name : declared.rows) members_.push_back(output_named(signature, name));
    if (!declared.count.empty()) count_ = output_named(signature, declared.count);
    capacity_ = specs_[members_[0]].shape[0];
    WordsByOutput got;
    if (count_ >= 0) got[count_] = take_output(arena, count_, 1);
    for (const int output : members_) got[output] = take_output(arena, output, live_rows(got) * width(output));
    known_ = rows_of(got);
    for (size_t row = 0; row < known_.count; ++row) places_.push_back(static_cast<int64_t>(row));
  }

  bool orders(int output) const { return std::ranges::count(members_, output) > 0; }
  bool needs(int output) const { return output == count_ || orders(output); }
  const std::string& difference() const { return difference_; }

  /// Puts each row of a reference's result in its partner's place. One with no partner is left out.
  void align(WordsByOutput& result) {
    const Rows rows = rows_of(result);
    std::vector<int64_t> partners = match_rows(rows, known_);
    const bool is_exact = !std::exchange(has_exact_, true);
    if (is_exact) add_missing(rows, partners);
    for (const int output : members_) {
      const int64_t each = width(output);
      Words moved(capacity_ * each, vacant_word(specs_[output].dtype));
      for (int64_t row = 0; row < std::ssize(partners); ++row) {
        if (partners[row] >= 0)
          std::copy_n(result[output].begin() + row * each, each, moved.begin() + places_[partners[row]] * each);
      }
      result[output] = std::move(moved);
    }
    // Other results follow the exact one. Matched to a wrong candidate by themselves, they would seem to differ from
    // it.
    for (size_t row = 0; is_exact && row < rows.count; ++row)
      std::ranges::copy(rows.reals(row), known_.all_reals.begin() + partners[row] * std::ssize(rows.reals(row)));
  }

 private:
  int64_t width(int output) const { return specs_[output].numel() / std::max<int64_t>(capacity_, 1); }

  int64_t live_rows(const WordsByOutput& outputs) const {
    return count_ < 0 ? capacity_ : std::clamp<int64_t>(outputs.at(count_)[0], 0, capacity_);
  }

  /// The first `live` elements of one of the candidate's outputs. The rest become vacant in the arena.
  Words take_output(const Arena& arena, int output, int64_t live) const {
    const TensorSpec& spec = specs_[output];
    const sweeps::Layout layout = layout_of(spec);
    std::vector<char> bytes = bytes_at(arena.device(), arena.outputs()[output], spec.bytes());
    Words words(live);
    for (int64_t n = 0; n < live; ++n) words[n] = read_word(spec.dtype, bytes.data(), layout.offset(n));
    for (int64_t n = live, end = spec.numel(); n < end; ++n)
      write_word(spec.dtype, bytes.data(), layout.offset(n), vacant_word(spec.dtype));
    arena.device().upload(arena.outputs()[output], bytes.data(), spec.bytes());
    return words;
  }

  Rows rows_of(const WordsByOutput& outputs) const {
    Rows rows{.count = static_cast<size_t>(live_rows(outputs))};
    for (const int output : members_)
      (is_float(specs_[output].dtype) ? rows.real_columns : rows.integer_columns) += width(output);
    for (size_t row = 0; row < rows.count; ++row) {
      for (const int output : members_) {
        const int64_t each = width(output);
        for (const int64_t word : std::span(outputs.at(output)).subspan(row * each, each)) {
          is_float(specs_[output].dtype) ? rows.all_reals.push_back(std::bit_cast<double>(word))
                                         : rows.all_integers.push_back(word);
        }
      }
    }
    return rows;
  }

  /// A row that the candidate lacks takes a place in the padding, or else that of a row that only the candidate has.
  void add_missing(const Rows& exact, std::vector<int64_t>& partners) {
    std::vector<bool> taken(known_.count);
    std::vector<size_t> missing;
    for (size_t row = 0; row < exact.count; ++row) {
      if (partners[row] >= 0) taken[partners[row]] = true;
      if (partners[row] < 0) missing.push_back(row);
    }
    std::vector<size_t> extra;
    for (size_t row = 0; row < taken.size(); ++row) {
      if (!taken[row]) extra.push_back(row);
    }
    std::vector<std::string> parts;
    if (!missing.empty()) parts.push_back("lacks " + rows_text(exact, missing));
    if (!extra.empty()) parts.push_back("should not have " + rows_text(known_, extra));
    const auto name = [&](int output) { return specs_[output].name; };
    if (!parts.empty())
      difference_ = fmt::format("as a set, {} {}", join(members_, " with ", name), join(parts, ", and "));

    auto place = static_cast<int64_t>(known_.count);
    for (const size_t row : missing) {
      partners[row] = static_cast<int64_t>(known_.count);
      known_.append(exact, row);
      places_.push_back(place < capacity_ ? place : static_cast<int64_t>(extra.at(place - capacity_)));
      ++place;
    }
  }

  std::vector<TensorSpec> specs_;
  std::vector<int> members_;
  int count_ = -1;
  int64_t capacity_ = 0;
  Rows known_;                   // the candidate's, and then those that it lacks; the exact floats once they are known
  std::vector<int64_t> places_;  // of each of them
  bool has_exact_ = false;
  std::string difference_;
};

RowAlignment::RowAlignment(const Arena& arena) : arena_(arena) {
  if (!arena.signature().declared) return;
  for (const Declarations::Unordered& group : arena.signature().declared->unordered) groups_.emplace_back(arena, group);
}

RowAlignment::~RowAlignment() = default;

Reference RowAlignment::aligned(Reference reference) {
  if (groups_.empty()) return reference;
  return [this, reference = std::move(reference)](InputPointers inputs, const ReferenceRequest& request,
                                                  const ExpectedSink& sink) {
    Device& device = arena_.device();
    const std::vector<TensorSpec>& specs = arena_.signature().outputs;
    WordsByOutput exact;
    WordsByOutput eager;
    bool has_eager = true;
    reference(inputs, request, [&](const Expected& piece) {
      if (std::ranges::none_of(groups_, [&](const Group& group) { return group.needs(piece.output); }))
        return sink(piece);
      const TensorSpec& spec = specs[piece.output];
      device.synchronize();
      exact[piece.output].resize(spec.numel());
      device.download(exact[piece.output].data() + piece.first, piece.exact, 8 * piece.count);
      has_eager = has_eager && piece.eager != nullptr;
      if (!has_eager) return;
      const std::vector<char> bytes = bytes_at(device, piece.eager, piece.count * size_of(spec.dtype));
      Words& words = eager[piece.output];
      words.resize(spec.numel());
      for (int64_t n = 0; n < piece.count; ++n) words[piece.first + n] = read_word(spec.dtype, bytes.data(), n);
    });
    if (exact.empty()) return;
    for (Group& group : groups_) {
      group.align(exact);
      if (has_eager) group.align(eager);
    }
    for (const auto& [output, words] : exact) {
      const Memory wide = uploaded(device, words.data(), 8 * std::ssize(words));
      const Memory narrow = has_eager ? uploaded_words(device, eager[output], specs[output].dtype) : nullptr;
      sink({output, 0, std::ssize(words), wide.get(), narrow.get()});
    }
  };
}

std::string RowAlignment::difference(int output) const {
  const auto found = std::ranges::find_if(groups_, [&](const Group& group) { return group.needs(output); });
  return found == groups_.end() ? "" : found->difference();
}

}  // namespace warpsmith

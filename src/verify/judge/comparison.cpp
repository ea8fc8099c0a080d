#include "verify/judge/comparison.h"

#include <cfloat>
#include <cmath>

#include "ir/support/error.h"
#include "verify/judge/checks.h"
#include "verify/judge/declarations.h"
#include "verify/judge/jobs.h"
#include "verify/judge/kernels/compare.cuh"
#include "verify/judge/kernels/inputs.cuh"
#include "verify/judge/mismatch.h"
#include "verify/judge/unordered.h"

namespace warpsmith {
namespace {

using sweeps::Compare;
using sweeps::Differences;

/// The largest of a billion normal errors is under eight times their mean size, and a candidate's may be a little
/// worse.
constexpr double kMeanErrorGain = 12;
constexpr double kEagerErrorGain = 4;
constexpr double kPerturbationGain = 2;
constexpr double kNearTieGain = 2;  // each of two values may be off by the tolerance
constexpr int kMostPerturbations = 24;
constexpr int kFewSuspects = 16;
/// Tiny, sparse and tied inputs test logic, not precision: `exp(x) - 1` loses its digits near zero, and the rounding
/// errors of a sum of equal terms all point one way.
constexpr double kPatternSlack = 0x1p-8;
/// The partial sums of sorted or clustered terms grow far beyond those of a random walk.
constexpr double kOrderedUncertainty = 0x1p-13;
/// How far inputs move to show the size of a doubtful element's terms, where only a gross error is looked for.
constexpr double kCoarseMove = 0x1p-5;
constexpr int64_t kMostMovedBytes = int64_t{512} << 20;
constexpr int64_t kMostDoubts = 1 << 18;
constexpr int64_t kMostFineDoubts = 1 << 15;

double largest_of(DType dtype) {
  return is_float(dtype) ? largest_finite(dtype == DType::BF16 ? DType::F32 : dtype) : DBL_MAX;
}

/// What underflow may cost: a flush to zero in arithmetic, except on subnormal inputs, and a few steps of the format.
double underflow_error(DType dtype, const CompareOptions& options) {
  const double normal = compute_type(dtype) == DType::F64 ? DBL_MIN : FLT_MIN;
  const double step = smallest_normal(dtype) * epsilon_of(dtype);
  const auto terms = static_cast<double>(options.precision.reduction_length);
  const double each = options.pattern == Pattern::Subnormal ? normal * epsilon_of(compute_type(dtype)) : normal;
  return 2 * step + each * (2 + std::sqrt(terms));
}

bool is_ordered(Pattern pattern) { return pattern >= Pattern::Rising && pattern <= Pattern::Impulses; }

bool has_slack(Pattern pattern) {
  return pattern == Pattern::Tiny || pattern == Pattern::Sparse || pattern == Pattern::Tied ||
         pattern == Pattern::Masked || (pattern >= Pattern::Rising && pattern <= Pattern::Halves);
}

bool has_infinities(Pattern pattern) {
  return pattern == Pattern::Infinite || pattern == Pattern::Masked || pattern == Pattern::Leading;
}

bool may_overflow(Pattern pattern) {
  return pattern == Pattern::Large || pattern == Pattern::Negative || pattern == Pattern::Offset ||
         pattern == Pattern::Constants || pattern == Pattern::Wide || is_ordered(pattern);
}

bool has_many_ties(Pattern pattern) {
  return pattern != Pattern::Signed && pattern != Pattern::Positive && pattern != Pattern::Wide;
}

/// Whether the mean size of an output speaks for all its elements, as it does for normal ones. It does not if a few
/// are far larger than the rest, or many far smaller.
bool has_even_sizes(const Differences& survey) {
  const auto count = static_cast<double>(survey.nonzero);
  const double mean = survey.magnitude / count;
  return std::sqrt(survey.squares / count) <= 3 * mean &&
         mean * survey.reciprocals / count <= 2 * (1 + std::log(std::max(mean, 1.0)));
}

bool has_even_errors(const Differences& survey) {
  return std::sqrt(survey.eager_squares * static_cast<double>(survey.finite)) <= 4 * survey.eager_error;
}

class Comparer {
 public:
  Comparer(const Arena& arena, const Reference& reference, TieBreaker break_ties, const CompareOptions& options)
      : arena_(arena),
        device_(arena.device()),
        reference_(reference),
        break_ties_(std::move(break_ties)),
        options_(options),
        outputs_(arena.outputs().size()) {}

  /// Each step costs another run of the reference, and is taken only if the last one left wrong elements.
  Comparison run() {
    judge(options_.with_loose, false, false);
    if (options_.only_loose) return result_;
    only_specials_ = options_.gradients == CompareOptions::Gradients::OfArbitrary ||
                     (options_.gradients == CompareOptions::Gradients::OfSpecials && saw_nan_);
    if (wrong() + doubtful() > 0) {
      judge(true, false, !has_slack(options_.pattern));
      if (wrong() + doubtful() > 0 && has_slack(options_.pattern)) {
        result_.used_slack = true;
        judge(true, true, true);
      }
    }
    const int64_t suspects = wrong();
    const bool has_doubts = doubtful() > 0;
    if (suspects > 0) excuse_by_choices();
    if (wrong() > 0 && break_ties_) excuse_by_ties();
    if (wrong() > 0 && !options_.exact) excuse_by_perturbation();
    if (wrong() > 0 && has_specials(options_.pattern) && independent_of_specials()) clear();
    // Only a reference at the problem's own precision can tell where overflow is the right answer.
    if (may_overflow(options_.pattern) && !saw_eager_ && only_not_finite()) clear();
    result_.excused = suspects - wrong();
    if (wrong() == 0 && has_doubts) settle_doubts();
    return described();
  }

 private:
  /// The list of suspects for a run of an output's elements.
  struct Suspects {
    int64_t first;
    int64_t count;
    Memory list;
  };

  struct Output {
    Differences found;
    std::vector<Suspects> suspects;
    Memory doubts;
    int64_t run = 1;  // the elements for each place in `doubts`
    double relative = 0;
    double floor = 0;
    double own_floor = 0;
  };

  void clear() {
    for (Output& output : outputs_) output.found = {};
  }

  int64_t total(decltype(Differences::wrong) Differences::*count) const {
    int64_t sum = 0;
    for (const Output& output : outputs_) sum += output.found.*count;
    return sum;
  }
  int64_t doubtful() const { return total(&Differences::doubtful); }
  int64_t wrong() const { return total(&Differences::wrong); }

  bool only_not_finite() const {
    return wrong() > 0 && std::ranges::all_of(outputs_, [](const Output& output) {
             return output.found.not_finite == output.found.wrong;
           });
  }

  Compare job_for(const Expected& piece, Compare::Pass pass) const {
    const TensorSpec& spec = arena_.signature().outputs[piece.output];
    const Output& output = outputs_[piece.output];
    Compare job{
        .pass = pass,
        .got = array_of(arena_.outputs()[piece.output], spec.dtype),
        .layout = layout_of(spec),
        .first = piece.first,
        .expected = static_cast<const sweeps::u64*>(piece.exact),
        .eager = array_of(piece.eager, spec.dtype),
        .run = settling_ ? output.run : 1,
        .relative = output.relative,
        .floor = output.floor,
        .rounding = is_float(spec.dtype) && pass != Compare::Pass::Excuse ? epsilon_of(spec.dtype) / 2 : 0,
        .largest = largest_of(spec.dtype),
        .gain = options_.precision.scale * (pass == Compare::Pass::Excuse ? kPerturbationGain : kEagerErrorGain),
        .loose = loose_tolerance(spec.dtype),
        .infinity_for_nan = has_infinities(options_.pattern),
        .only_specials = only_specials_,
        .poison = options_.poison * (0x0101010101010101ULL >> (64 - 8 * size_of(spec.dtype)))};
    for (size_t d = 0; d < std::min<size_t>(spec.shape.size(), Differences::kAxes); ++d)
      job.sizes[d] = spec.shape.rbegin()[d];
    return job;
  }

  void judge(bool with_eager, bool with_slack, bool list_suspects) {
    outputs_.assign(outputs_.size(), {});
    result_.sizes.resize(outputs_.size());
    each_piece(arena_, reference_, arena_.inputs(), {.with_eager = with_eager}, [&](const Expected& piece) {
      const TensorSpec& spec = arena_.signature().outputs[piece.output];
      Output& output = outputs_[piece.output];
      saw_eager_ = saw_eager_ || piece.eager != nullptr;
      const Differences survey = sweep(device_, compare_code(), job_for(piece, Compare::Pass::Survey), piece.count);
      saw_nan_ = saw_nan_ || survey.not_numbers > 0;
      if (with_eager) result_.loose = result_.loose && survey.loosely_wrong == 0;

      Compare job = job_for(piece, Compare::Pass::Judge);
      if (is_float(spec.dtype)) {
        const double scale = options_.precision.scale;
        const auto count = static_cast<double>(std::max<int64_t>(survey.finite, 1));
        const auto& declared = arena_.signature().declared;
        const double stated = declared ? declared->tolerance_of(spec.name) : 0;
        job.relative = std::max({relative_tolerance(spec.dtype, options_.precision), scale * stated,
                                 with_slack ? scale * kPatternSlack : 0});
        job.floor = (job.relative * survey.magnitude + scale * kMeanErrorGain * survey.eager_error) / count +
                    scale * underflow_error(spec.dtype, options_);
        result_.sizes[piece.output] = survey.magnitude / count;
        result_.blunt = result_.blunt || (survey.magnitude > 0 && 2 * job.floor > survey.magnitude / count);
        if (!options_.terms.empty()) job.floor += job.relative * options_.terms[piece.output];
        output.relative = job.relative;
        output.floor = std::max(output.floor, job.floor);
        // An iteration's error spreads over all its elements, whatever their own terms are.
        if (stated == 0) look_for_doubts(job, survey, spec, output);
      }
      const Differences found = sweep(device_, compare_code(), job, piece.count);
      output.found.merge(found);
      if (list_suspects && found.wrong > 0) list(piece, job, piece.first, piece.count);
    });
  }

  /// `job`, which is for `piece`, on some of its elements.
  Differences sweep_run(const Expected& piece, Compare job, int64_t first, int64_t count, const Suspects* suspects) {
    const DType dtype = arena_.signature().outputs[piece.output].dtype;
    job.first = first;
    job.expected += first - piece.first;
    if (piece.eager != nullptr)
      job.eager = array_of(static_cast<const char*>(piece.eager) + (first - piece.first) * size_of(dtype), dtype);
    const int64_t skipped = suspects == nullptr || (settling_ && job.run > 1) ? 0 : first - suspects->first;
    if (suspects != nullptr) job.suspects = static_cast<sweeps::u64*>(suspects->list.get()) + skipped;
    return sweep(device_, compare_code(), job, count);
  }

  /// A list takes 8 bytes an element, so only the runs that have suspects get one.
  void list(const Expected& piece, const Compare& job, int64_t first, int64_t count) {
    constexpr int64_t kShortestListed = 1 << 18;
    const int64_t wrong = sweep_run(piece, job, first, count, nullptr).wrong;
    if (wrong == 0) return;
    if (count > kShortestListed && wrong * kShortestListed < 4 * count) {
      list(piece, job, first, count / 2);
      return list(piece, job, first + count / 2, count - count / 2);
    }
    std::vector<Suspects>& lists = outputs_[piece.output].suspects;
    sweep_run(piece, job, first, count, &lists.emplace_back(Suspects{first, count, device_.allocate(8 * count)}));
  }

  /// The floor stands for the size of an element's terms, and comes from the other elements. Up to the size of a
  /// constant, which is one, it needs no evidence. Beyond that it does, unless all the elements are alike.
  void look_for_doubts(Compare& job, const Differences& survey, const TensorSpec& spec, Output& output) {
    const double scale = options_.precision.scale;
    Precision of_constants = options_.precision;
    of_constants.tf32 = false;
    double granted = options_.own_terms ? relative_tolerance(spec.dtype, of_constants) : job.relative;
    if (survey.modest > 0 && survey.modest < survey.nonzero) {
      // The modest elements get no more than they would with no large ones beside them.
      const double alone = job.relative * survey.modest_magnitude + scale * kMeanErrorGain * survey.eager_error;
      granted = std::min(granted, alone / static_cast<double>(survey.modest));
    }
    // Terms that cancel whatever the inputs are show only in eager's errors. TF32's own errors are not of that kind.
    const double eager_gain = options_.own_terms && options_.precision.tf32 ? 2 : kMeanErrorGain;
    const bool cancels = scale * eager_gain * survey.eager_error > job.relative * survey.magnitude;
    if (cancels && has_even_errors(survey)) granted = job.floor;
    job.own_floor = std::min(job.floor, granted + scale * underflow_error(spec.dtype, options_));
    output.own_floor = std::max(output.own_floor, job.own_floor);
    if (job.own_floor == job.floor || !options_.terms.empty() || rounding_hides_the_spread() || !moves_every_float())
      return;
    if (!options_.own_terms && !cancels && has_even_sizes(survey)) return;
    if (!output.doubts) {
      output.run = ceil_div(spec.numel(), options_.own_terms ? kMostFineDoubts : kMostDoubts);
      const int64_t bytes = 8 * ceil_div(spec.numel(), output.run);
      output.doubts = device_.allocate(bytes);
      device_.fill(output.doubts.get(), Compare::kCleared & 0xff, bytes);
    }
    job.doubts = static_cast<sweeps::u64*>(output.doubts.get());
    job.run = output.run;
  }

  /// A doubtful element is right if its own terms are large enough, which shows when they are moved.
  void settle_doubts() {
    settling_ = true;
    for (size_t o = 0; o < outputs_.size(); ++o) {
      Output& output = outputs_[o];
      result_.error = std::max(result_.error, output.found.worst);
      output.suspects.clear();
      if (output.doubts) output.suspects.push_back({0, arena_.signature().outputs[o].numel(), output.doubts});
      output.floor = output.own_floor;
      output.found = {.wrong = output.doubts ? 1 : 0};  // until the first move has counted them
    }
    excuse_by_perturbation();
    if (wrong() > 0 && break_ties_) excuse_by_ties();
  }

  double uncertainty_of(DType dtype) const {
    const double rounding = input_uncertainty(dtype, options_.precision);
    if (settling_) return std::max(2 * rounding, options_.own_terms ? 0 : kCoarseMove);
    return std::max(rounding, is_ordered(options_.pattern) ? kOrderedUncertainty : 0);
  }

  /// There may be no room for a second copy of a model, or of all that its forward pass saved. Small inputs still move.
  bool stays(size_t input) const {
    const Signature& signature = arena_.signature();
    if (!signature.lends(input)) return false;
    int64_t earlier = 0;
    for (size_t i = 0; i < input; ++i)
      earlier += signature.lends(i) && !signature.rules[i].weight ? signature.inputs[i].bytes() : 0;
    return signature.rules[input].weight || earlier > kMostMovedBytes;
  }

  bool moves_every_float() const {
    for (size_t i = 0; i < arena_.inputs().size(); ++i) {
      if (is_float(arena_.signature().inputs[i].dtype) && stays(i)) return false;
    }
    return true;
  }

  /// The inputs, with each float one copied through `perturbation`.
  std::vector<const void*> altered_inputs(sweeps::Perturbation perturbation) {
    const std::vector<TensorSpec>& specs = arena_.signature().inputs;
    std::vector<const void*> pointers(arena_.inputs().begin(), arena_.inputs().end());
    copies_.resize(specs.size());
    const double direction = perturbation.uncertainty;
    for (size_t i = 0; i < specs.size(); ++i) {
      if (!is_float(specs[i].dtype) || stays(i)) continue;
      if (!copies_[i]) copies_[i] = device_.allocate(specs[i].bytes());
      perturbation.from = array_of(pointers[i], specs[i].dtype);
      perturbation.to = array_of(copies_[i].get(), specs[i].dtype);
      perturbation.uncertainty = direction * uncertainty_of(specs[i].dtype);
      perturbation.seed = derive_seed(perturbation.seed, i);
      sweep(device_, perturbation_code(), perturbation, specs[i].span());
      pointers[i] = copies_[i].get();
    }
    return pointers;
  }

  using Findings = std::optional<std::vector<Differences>>;

  /// The suspects that are still wrong against another reference or other inputs; nothing if it refuses those.
  Findings against(const Reference& reference, InputPointers inputs, Compare::Pass pass,
                   const ReferenceRequest& request = {}) {
    std::vector<Differences> found(outputs_.size());
    try {
      each_piece(arena_, reference, inputs, request, [&](const Expected& piece) {
        for (const Suspects& suspects : outputs_[piece.output].suspects) {
          const int64_t first = std::max(piece.first, suspects.first);
          const int64_t count = std::min(piece.first + piece.count, suspects.first + suspects.count) - first;
          if (count > 0) found[piece.output].merge(sweep_run(piece, job_for(piece, pass), first, count, &suspects));
        }
      });
    } catch (const BrokenReference&) {
      return std::nullopt;
    }
    return found;
  }

  /// Takes other results of the reference, two at a time, for as long as they clear suspects. False if it gave none.
  bool clear_suspects(const std::function<Findings(int attempt)>& attempt, int patience = 1) {
    bool tried = false;
    for (int pair = 0, fruitless = 0; pair < kMostPerturbations && wrong() > 0; ++pair) {
      const int64_t before = wrong();
      for (int side = 0; side < 2 && wrong() > 0; ++side) {
        const Findings found = attempt(2 * pair + side);
        for (size_t o = 0; found && o < outputs_.size(); ++o) outputs_[o].found = (*found)[o];
        if (found && !tried && rounding_hides_the_spread()) allow_for_mean_moves();
        tried = tried || found;
      }
      fruitless = 4 * wrong() > 3 * before && !(settling_ && pair == 0) ? fruitless + 1 : 0;
      if (fruitless >= patience * (has_few_suspects() ? 6 : 2)) break;
    }
    return tried;
  }

  /// Backward error analysis: an element is right if moving the inputs by a rounding error moves the reference as far.
  /// Moves come in opposite pairs, so that one of them crosses a nearby jump.
  void excuse_by_perturbation() {
    const bool tried = clear_suspects([&](int attempt) {
      return against(reference_, altered_inputs(perturbation_for(attempt)), Compare::Pass::Excuse);
    });
    if (settling_ && !tried) clear();
    excuse_by_steps();
  }

  /// A step's own rounding may be beyond the inputs' reach: after a large offset, where a function is flat, or between
  /// sums of the same terms. Large moves show how far it goes, and small ones which ties it can make.
  void excuse_by_steps() {
    constexpr int kSizes = 4;
    bool refused = false;
    const auto moved = [&](int attempt) -> Findings {
      if (refused) return std::nullopt;
      const sweeps::Perturbation inputs = perturbation_for(attempt);
      const StepPerturbation steps = {.seed = inputs.seed,
                                      .share = std::ldexp(inputs.uncertainty, -(attempt / 2 % kSizes))};
      Findings found = against(reference_, altered_inputs(inputs), Compare::Pass::Excuse, {.steps = steps});
      refused = attempt == 0 && !found;
      return found;
    };
    clear_suspects(moved, kSizes);
  }

  sweeps::Perturbation perturbation_for(int attempt) const {
    return {.seed = derive_seed(options_.seed, attempt / 2), .uncertainty = attempt % 2 == 0 ? 1.0 : -1.0};
  }

  /// After a near tie, as in routing, all that is ordered by the choice lies elsewhere. The choice is judged by itself,
  /// and an element is right if it follows from that.
  void excuse_by_choices() {
    const std::vector<TensorSpec>& specs = arena_.signature().outputs;
    if (std::ranges::count(specs, DType::I64, &TensorSpec::dtype) == 0) return;
    const double near_tie = kNearTieGain * relative_tolerance(options_.precision.narrowest, options_.precision);
    const std::vector<const void*> outputs(arena_.outputs().begin(), arena_.outputs().end());
    const Findings found =
        against(reference_, arena_.inputs(), Compare::Pass::Clear, {.choices = outputs, .near_tie = near_tie});
    for (size_t o = 0; found && o < outputs_.size(); ++o) outputs_[o].found = (*found)[o];
  }

  /// An element is right if breaking ties in another way moves the reference as far. Where ties are many, a few
  /// orders show only that the result is open, and not every value that it may have.
  void excuse_by_ties() {
    const int64_t before = wrong();
    clear_suspects(
        [&](int attempt) { return against(break_ties_(arena_, attempt + 1), arena_.inputs(), Compare::Pass::Excuse); });
    if (wrong() < before && has_many_ties(options_.pattern)) clear();
  }

  /// Offset inputs have a spread that float32 can just hold, and that TF32 or a cast to 16 bits can't.
  bool rounding_hides_the_spread() const {
    return options_.pattern == Pattern::Offset && rounds_float32(options_.precision) &&
           std::ranges::none_of(arena_.signature().inputs, is_narrow_float, &TensorSpec::dtype);
  }

  /// The results may then be noise, and among millions, some lie further out than any move of their own goes. So the
  /// mean move counts as eager's mean error does.
  void allow_for_mean_moves() {
    for (size_t o = 0; o < outputs_.size(); ++o) {
      const auto count = static_cast<double>(std::max<int64_t>(arena_.signature().outputs[o].numel(), 1));
      outputs_[o].floor += options_.precision.scale * kMeanErrorGain * outputs_[o].found.moved / count;
    }
  }

  /// Chance can spare a few elements for several pairs, but not many. Those of a row may share their fate, as they do
  /// behind one near tie in a softmax.
  bool has_few_suspects() const {
    int64_t rows = 0;
    for (size_t o = 0; o < outputs_.size(); ++o) {
      const TensorSpec& spec = arena_.signature().outputs[o];
      const int64_t count = outputs_[o].found.wrong;
      rows += count > 0 && count * kFewSuspects <= spec.numel() ? ceil_div(count, spec.shape.back()) : count;
    }
    return rows <= kFewSuspects;
  }

  /// The reference may turn a NaN that it multiplies by zero into a NaN, where a kernel that skips the term does not.
  /// Such an element is the same whatever finite value takes the NaN's place.
  bool independent_of_specials() {
    for (const double replacement : {0.0, 1000.0, -1000.0}) {
      const auto found = against(reference_, altered_inputs({.replace_specials = true, .replacement = replacement}),
                                 Compare::Pass::Confirm);
      if (!found || std::ranges::any_of(*found, [](const Differences& left) { return left.wrong > 0; })) return false;
    }
    return true;
  }

  Comparison described() {
    for (size_t o = 0; o < outputs_.size(); ++o) {
      const Differences& found = outputs_[o].found;
      result_.error = std::max(result_.error, found.worst);
      if (found.wrong == 0) continue;
      const TensorSpec& spec = arena_.signature().outputs[o];
      const auto is_flush_in = [&](DType dtype) {
        const auto terms = static_cast<double>(options_.precision.reduction_length);
        return found.not_finite == 0 && found.widest <= 16 * terms * smallest_normal(dtype);
      };
      // An output that has only underflowed gives way to one that is worse.
      const bool is_told = result_.mismatch.empty() || (result_.only_float32_underflow && !is_flush_in(DType::F32));
      result_.only_underflow &= is_flush_in(is_narrow_float(spec.dtype) ? spec.dtype : DType::F32);
      result_.only_float32_underflow &= is_flush_in(DType::F32);
      if (!is_told) continue;
      result_.output = static_cast<int>(o);
      std::tie(result_.diagnosis, result_.mismatch) = describe_mismatch(spec, found, outputs_[o].relative);
    }
    return result_;
  }

  const Arena& arena_;
  Device& device_;
  const Reference& reference_;
  TieBreaker break_ties_;
  const CompareOptions& options_;
  std::vector<Output> outputs_;
  std::vector<Memory> copies_;
  bool saw_eager_ = false;
  bool saw_nan_ = false;
  bool only_specials_ = false;
  bool settling_ = false;  // the suspects are the doubtful elements
  Comparison result_;
};

}  // namespace

bool has_specials(Pattern pattern) { return pattern == Pattern::Nan || has_infinities(pattern); }

void each_piece(const Arena& arena, const Reference& reference, InputPointers inputs, const ReferenceRequest& request,
                const ExpectedSink& sink) {
  const std::vector<TensorSpec>& specs = arena.signature().outputs;
  std::vector<int64_t> covered(specs.size());
  try {
    ReferenceRequest shown = request;
    shown.answers = {arena.outputs().data(), arena.outputs().size()};
    reference(inputs, shown, [&](const Expected& piece) {
      if (static_cast<size_t>(piece.output) >= specs.size() || piece.first < 0 || piece.count < 0 ||
          piece.count > specs[piece.output].numel() - piece.first) {
        fail("it gave elements that the outputs do not have");
      }
      covered[piece.output] += piece.count;
      arena.device().synchronize();
      if (piece.count > 0) sink(piece);
    });
  } catch (const InputError& error) {
    fail<BrokenReference>("the reference failed: {}", error.what());
  } catch (const KernelFault& fault) {
    fail<Undecided>("the reference failed: {}", fault.what());
  }
  for (size_t o = 0; o < specs.size(); ++o) {
    if (covered[o] != specs[o].numel()) {
      fail<BrokenReference>("the reference gave {} of the {} elements of {}", covered[o], specs[o].numel(),
                            specs[o].name);
    }
  }
}

Comparison compare(const Arena& arena, const Reference& reference, const CompareOptions& options) {
  return Comparer(arena, reference, {}, options).run();
}

Comparison compare(const Arena& arena, const Instance& instance, const CompareOptions& options) {
  const Reference reference =
      instance.break_ties ? instance.break_ties(arena, 0) : instance.reference(arena.signature().inputs);
  RowAlignment rows(arena);
  const TieBreaker break_ties = [&](const Arena& own, int order) {
    return rows.aligned(instance.break_ties(own, order));
  };
  Comparison found =
      Comparer(arena, rows.aligned(reference), instance.break_ties ? break_ties : nullptr, options).run();
  if (std::string difference = found.mismatch.empty() ? "" : rows.difference(found.output); !difference.empty()) {
    found.mismatch = std::move(difference);
    if (found.diagnosis.code == Failure::Values) found.diagnosis = {Failure::Values};
  }
  // A check may index with the outputs, so it gets only those that have passed.
  const Signature& signature = arena.signature();
  if (signature.declared && !signature.backward && found.mismatch.empty()) run_checks(arena, reference, found);
  return found;
}

void try_reference(const Arena& arena, const Reference& reference) {
  each_piece(arena, reference, arena.inputs(), {}, [](const Expected& /*piece*/) {});
}

}  // namespace warpsmith

#include "apps/solve/solver.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "apps/solve/conjugate_gradients.h"
#include "apps/solve/export.h"
#include "apps/solve/manifolds.h"
#include "apps/solve/normal_equations.h"
#include "ir/support/error.h"
#include "ir/support/system.h"
#include "runtime/device/timer.h"

namespace warpsmith::solve {
namespace {

using StateValues = std::array<double, static_cast<size_t>(State::Count)>;

constexpr int kPlansOfARegion = 4;
constexpr int kRacedLinearSteps = 10;
constexpr int64_t kIterationsBetweenReports = 20;  // on a GPU

double& at(StateValues& state, State which) { return state.at(static_cast<size_t>(which)); }

std::string bytes_of(std::span<const double> numbers, DType dtype) {
  std::string bytes(numbers.size() * size_of(dtype), '\0');
  for (int64_t n = 0; n < std::ssize(numbers); ++n) write_real(dtype, bytes.data(), n, numbers[n]);
  return bytes;
}

const Problem& validated(const Problem& problem, const SolverOptions& options) {
  if (options.max_iterations < 0 || options.max_iterations > kMostIterations)
    fail("max_iterations is from 0 to {}, not {}", kMostIterations, options.max_iterations);
  if (!(options.tolerance >= 0 && options.tolerance < 1)) fail("the tolerance is in [0, 1), not {}", options.tolerance);
  validate(problem);
  return problem;
}

Preconditioner preconditioner_for(const Problem& problem, Preconditioner wanted) {
  const auto moves = [](const Variables& set) { return std::ranges::count(set.fixed, false) > 0; };
  return std::ranges::any_of(problem.variables, moves) ? wanted : Preconditioner::BlockJacobi;
}

std::string reason_for(Stop stop, int64_t iterations) {
  constexpr std::string_view kReasons[] = {"",
                                           "a step would lower the cost by less than the tolerance",
                                           "what is left to gain is within rounding",
                                           "the cost is zero",
                                           "no step lowers the cost, however short it is",
                                           "the normal equations are not finite"};
  if (stop != Stop::Running) return std::string(kReasons[static_cast<int>(stop)]);
  return fmt::format("it reached the limit of {} iteration{}", iterations, iterations == 1 ? "" : "s");
}

}  // namespace

Solver::Solver(const Problem& problem, std::shared_ptr<Device> device, SolverOptions options)
    : device_(std::move(device)),
      options_(std::move(options)),
      model_(validated(problem, options_), preconditioner_for(problem, options_.preconditioner)),
      stages_(device_, problem.dtype,
              {.plans_per_region = kPlansOfARegion, .spares_small_regions = false, .progress = options_.progress}) {
  if (model_.factorizes && options_.jacobians == Jacobians::Recomputed)
    fail("a Cholesky factor needs stored Jacobians; use block Jacobi to recompute them");
  add_views(problem, model_, device_->is_timed(), tables_);
  if (model_.factorizes) factor_.emplace(problem, model_, options_.most_products, tables_);
  add_tensors(problem);
  const bool races = options_.jacobians == Jacobians::Auto && device_->is_cuda() && !factor_;
  model_.stores_jacobians = races ? storing_is_faster() : options_.jacobians != Jacobians::Recomputed;

  Sequence whole = sequence();
  levenberg_marquardt(whole, model_, factor_ ? &*factor_ : nullptr);
  called_ = whole.called();
  compiled_ = whole.finish();
  run_ = bound(compiled_);
  if (device_->is_cuda())
    run_ = [launch = device_->stopwatch()->capture(run_), owner = run_](Stream stream) { launch(stream); };
}

void Solver::add_tensor(TensorSpec spec, std::string bytes, bool changes) {
  Memory memory = device_->allocate_private(spec.bytes());
  device_->upload(memory.get(), bytes.data(), spec.bytes());
  tensors_.push_back({std::move(spec), std::move(memory), changes ? std::move(bytes) : ""});
}

void Solver::add_tensors(const Problem& problem) {
  const DType dtype = model_.dtype;
  for (int set = 0; set < std::ssize(model_.sets); ++set) {
    const Variables& given = problem.variables[set];
    const int storage = model_.sets[set].storage;
    std::vector<double> values(given.values.begin(), given.values.end());
    normalize(given.manifold, values);
    add_tensor(TensorSpec::contiguous(named("values", set), dtype, {given.count(), storage}), bytes_of(values, dtype),
               true);
  }
  for (int kind = 0; kind < std::ssize(model_.kinds); ++kind) {
    const Factors& given = problem.factors[kind];
    if (given.data.empty()) continue;
    add_tensor(TensorSpec::contiguous(named("data", kind), dtype, {given.count(), given.data_width()}),
               bytes_of(given.data, dtype), false);
  }
  const std::vector<int32_t>& numbers = tables_.numbers;
  add_tensor(TensorSpec::contiguous("tables", DType::I32, {std::ssize(numbers)}),
             {reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(int32_t)}, false);

  // An exact factor leaves conjugate gradients nothing to do, and with it Gauss-Newton's long steps are affordable.
  StateValues state{};
  at(state, State::Damping) = std::max(factor_ ? 1e-10 : 1e-4, 8 * epsilon_of(dtype));
  at(state, State::Growth) = 2;
  at(state, State::Until) = static_cast<double>(options_.max_iterations);
  at(state, State::Tolerance) = options_.tolerance;
  at(state, State::Forcing) = factor_ ? 0.01 : 0.1;
  at(state, State::MostRelief) = factor_ ? 10 : 3;
  at(state, State::MostLinearSteps) = factor_ && factor_->is_exact() && dtype == DType::F64 ? 1 : 500;
  add_tensor(TensorSpec::contiguous("state", DType::F64, {std::ssize(state)}), bytes_of(state, DType::F64), true);
  const std::vector<double> history(tables_.sizes["iterations"] = std::max<int64_t>(options_.max_iterations, 1));
  add_tensor(TensorSpec::contiguous("history", DType::F64, {std::ssize(history)}), bytes_of(history, DType::F64), true);
}

const Solver::Tensor& Solver::tensor(const std::string& name) const {
  return *std::ranges::find(tensors_, name, [](const Tensor& each) { return each.spec.name; });
}

std::string Solver::download(const Tensor& tensor) const {
  std::string bytes(tensor.spec.bytes(), '\0');
  device_->download(bytes.data(), tensor.memory.get(), tensor.spec.bytes());
  return bytes;
}

void Solver::restart() {
  for (const Tensor& each : tensors_) {
    if (!each.start.empty()) device_->upload(each.memory.get(), each.start.data(), each.spec.bytes());
  }
}

Sequence Solver::sequence(const std::vector<Tensor>& more) {
  auto inputs = transformed(tensors_, [](const Tensor& each) { return std::pair(each.spec, !each.start.empty()); });
  for (const Tensor& each : more) inputs.emplace_back(each.spec, true);
  return {stages_, tables_, inputs};
}

StreamWork Solver::bound(Compiled compiled, const std::vector<Tensor>& more) const {
  std::vector<const void*> inputs;
  std::vector<void*> outputs;
  for (const std::vector<Tensor>* some : {&tensors_, &more}) {
    for (const Tensor& each : *some) {
      inputs.push_back(each.memory.get());
      if (some == &more || !each.start.empty()) outputs.push_back(each.memory.get());
    }
  }
  const Memory workspace = device_->allocate_private(compiled.executable.workspace_bytes);
  const std::shared_ptr<const Program> program = device_->load(std::move(compiled));
  return [=](Stream stream) { program->run(inputs, outputs, workspace.get(), stream); };
}

bool Solver::storing_is_faster() {
  std::array<double, 2> microseconds{};
  for (const bool stores : {false, true}) {
    model_.stores_jacobians = stores;
    Sequence trial = sequence();
    linearize(trial, model_);
    start_conjugate_gradients(trial, model_);
    for (int step = 0; step < kRacedLinearSteps; ++step) conjugate_gradient_step(trial, model_, nullptr);
    Compiled compiled = trial.finish();
    if (stores && compiled.executable.workspace_bytes > device_->free_bytes() / 2) return false;
    microseconds.at(stores ? 1 : 0) = time_warm(*device_, std::array{bound(std::move(compiled))})[0];
  }
  return microseconds[1] < microseconds[0];
}

Outcome Solver::solve(int64_t most_iterations) {
  most_iterations = std::clamp<int64_t>(most_iterations, 0, options_.max_iterations);
  restart();
  void* const on_device = tensor("state").memory.get();
  StateValues state{};
  device_->download(state.data(), on_device, sizeof(state));
  const int64_t stride = !options_.progress ? most_iterations : device_->is_timed() ? kIterationsBetweenReports : 1;
  const Elapsed elapsed;
  int64_t iterations = 0;
  auto stop = Stop::Running;
  do {
    at(state, State::Until) = static_cast<double>(std::min(iterations + stride, most_iterations));
    device_->upload(on_device, state.data(), sizeof(state));
    run_(nullptr);
    device_->download(state.data(), on_device, sizeof(state));
    iterations = static_cast<int64_t>(at(state, State::Iteration));
    stop = static_cast<Stop>(at(state, State::Stop));
    if (options_.progress) {
      options_.progress(fmt::format("iteration {}: cost {:.7g}, damping {:.1e}, {} linear steps so far", iterations,
                                    at(state, State::Cost), at(state, State::Damping), at(state, State::LinearSteps)));
    }
  } while (stop == Stop::Running && iterations < most_iterations);

  Outcome outcome{.converged = stop > Stop::Running && stop < Stop::Stalled,
                  .reason = reason_for(stop, iterations),
                  .costs = std::vector(iterations + 1, at(state, State::InitialCost)),
                  .linear_steps = static_cast<int64_t>(at(state, State::LinearSteps)),
                  .seconds = elapsed.seconds()};
  std::memcpy(outcome.costs.data() + 1, download(tensor("history")).data(), iterations * sizeof(double));
  if (stop == Stop::NotFinite) outcome.fault = find_fault();
  return outcome;
}

std::optional<Outcome::Fault> Solver::find_fault() {
  std::optional<Outcome::Fault> first;
  for (const Model::View& view : model_.views) {
    if (!model_.is_base(view)) continue;
    const int64_t count = tables_.sizes.at(named("factors", view.kind));
    const TensorSpec spec = TensorSpec::contiguous("faults", DType::U8, {count});
    const std::vector<Tensor> faults = {{spec, device_->allocate_private(spec.bytes())}};
    Sequence search = sequence(faults);
    mark_faults(search, model_, view);
    const StreamWork work = bound(search.finish(), faults);
    work(nullptr);
    const std::string marks = download(faults[0]);
    const Table places = places_in(tables_, view);
    for (int64_t factor = 0; factor < count; ++factor) {
      const char mark = marks[places[factor]];
      if (mark == kResidualFault) return Outcome::Fault{view.kind, factor, false};
      if (mark == kDerivativeFault && !first) first = {view.kind, factor, true};
    }
  }
  return first;
}

std::vector<double> Solver::values(int set) const {
  const Tensor& own = tensor(named("values", set));
  const std::string bytes = download(own);
  std::vector<double> numbers(own.spec.numel());
  for (int64_t n = 0; n < std::ssize(numbers); ++n) numbers[n] = read_real(model_.dtype, bytes.data(), n);
  return numbers;
}

std::string Solver::method() const {
  const std::string_view preconditioner = !factor_              ? "block Jacobi"
                                          : factor_->is_whole() ? "a sparse Cholesky factor"
                                                                : "sparse Cholesky factors of clusters";
  return fmt::format("conjugate gradients{} with {}; Jacobians {}",
                     model_.eliminated < 0 ? "" : " on the Schur complement,", preconditioner,
                     model_.stores_jacobians ? "stored" : "recomputed");
}

int64_t Solver::device_bytes() const {
  return compiled_.executable.workspace_bytes +
         sum_over(tensors_, [](const Tensor& each) { return each.spec.bytes(); });
}

std::vector<File> Solver::exported(const std::string& name) {
  auto inputs =
      transformed(tensors_, [&](const Tensor& each) { return each.start.empty() ? download(each) : each.start; });
  return export_of_stages(name, compiled_.executable, called_, device_->target(), std::move(inputs));
}

}  // namespace warpsmith::solve

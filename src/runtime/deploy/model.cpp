#include "runtime/deploy/model.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cmath>
#include <cstring>
#include <filesystem>

#include "ir/support/error.h"
#include "ir/support/system.h"
#include "ir/support/text.h"

namespace warpsmith::deploy {
namespace {

// python/warpsmith/tuning/deploying.py gives ports these names.
constexpr std::string_view kOptimizerState = "optimizer.";
constexpr std::string_view kSgdState = "optimizer.momentum_buffer";
constexpr std::string_view kAdamState = "optimizer.exp_avg";
constexpr const char* kStepCount = "optimizer.step";
constexpr const char* kLossGradient = "out0.grad";

/// Calls `move` with the byte at which each element lies in row-major order, and the one at which `spec` has it.
void for_each_element(const TensorSpec& spec, const auto& move) {
  const int width = size_of(spec.dtype);
  if (spec.strides == contiguous_strides(spec.shape)) return move(0, 0, spec.bytes());
  for (int64_t n = 0, count = spec.numel(); n < count; ++n) {
    int64_t place = 0;
    int64_t rest = n;
    for (size_t d = spec.shape.size(); d-- > 0; rest /= spec.shape[d]) place += rest % spec.shape[d] * spec.strides[d];
    move(n * width, place * width, width);
  }
}

void require_within(std::string_view what, double value, double limit = INFINITY) {
  if (!(value >= 0 && value < limit)) fail("{} is {}; it must be at least 0, and below {}", what, value, limit);
}

/// The new bytes are on the disk before they get the name.
void replace_file(const std::string& path, std::string_view bytes) {
  const std::string draft = fmt::format("{}.{}.unfinished", path, gettid());
  const Descriptor file(open(draft.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  if (struct stat earlier{}; file >= 0 && stat(path.c_str(), &earlier) == 0)
    fchmod(file, earlier.st_mode & ACCESSPERMS);
  if (file < 0 || !write_all(file, bytes) || fsync(file) != 0 || rename(draft.c_str(), path.c_str()) != 0) {
    const int cause = errno;
    unlink(draft.c_str());
    fail<Undecided>("can't write {}: {}", path, std::strerror(cause));
  }
  fsync(Descriptor(open(std::filesystem::absolute(path).parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)));
}

}  // namespace

Model::Model(const std::string& folder, std::shared_ptr<Device> device)
    : device_(std::move(device)),
      plan_(read_plan(folder)),
      unwritten_(plan_.roles.inputs.begin(), plan_.roles.inputs.end()) {
  if (const Target& target = device_->target(); plan_.subgroup != target.subgroup_size()) {
    fail<Undecided>("the export is for subgroups of {} threads, and {} has {}; export it again on such a device",
                    plan_.subgroup, target.name, target.subgroup_size());
  }
  for (const auto& [name, program] : plan_.programs) {
    for (const auto* ports : {&program.executable.inputs, &program.executable.outputs}) {
      for (const TensorSpec& port : *ports) specs_.emplace(port.name, port);
    }
  }
  for (const std::string_view file : {kWeightsFile, kConstantsFile}) {
    const std::string path = fmt::format("{}/{}", folder, file);
    HostTensors stored = read_safetensors(path);
    const std::vector<std::string>& expected = file == kWeightsFile ? plan_.roles.weights : plan_.roles.constants;
    for (const std::string& name : expected) {
      if (!stored.contains(name)) fail("{} lacks {}", path, name);
      // A weight that no kernel reads is kept for the checkpoints.
      specs_.emplace(name, TensorSpec::contiguous(name, stored[name].dtype, stored[name].shape));
    }
    restore(std::move(stored), expected, path);
  }
  for (const std::string& name : plan_.roles.routines.at("run"))
    programs_[name] = device_->load(plan_.programs.at(name));
}

const std::string& Model::own_name(const std::string& name) const {
  const auto tied = plan_.roles.tied.find(name);
  return tied == plan_.roles.tied.end() ? name : tied->second;
}

const TensorSpec& Model::spec(const std::string& name) const {
  const auto found = specs_.find(own_name(name));
  if (found == specs_.end()) {
    fail("the model has no tensor {}; it takes [{}], gives [{}], and names its weights as its state_dict does", name,
         join(plan_.roles.inputs), join(plan_.roles.outputs));
  }
  return found->second;
}

void* Model::address(const std::string& name) {
  const TensorSpec& own = spec(name);
  Memory& memory = tensors_[own.name];
  if (!memory) {
    Memory made = device_->allocate_private(own.bytes());
    device_->fill(made.get(), 0, own.bytes());
    memory = std::move(made);
  }
  return memory.get();
}

void Model::write(const std::string& name, std::string_view elements) {
  const TensorSpec& own = spec(name);
  if (const int64_t bytes = own.numel() * size_of(own.dtype); std::ssize(elements) != bytes)
    fail("{} is {}, which has {} bytes, not {}", name, own.type_text(), bytes, elements.size());
  std::string laid_out(own.bytes(), '\0');
  for_each_element(own, [&](int64_t from, int64_t to, int64_t bytes) { elements.copy(&laid_out[to], bytes, from); });
  device_->upload(address(name), laid_out.data(), own.bytes());
  unwritten_.erase(name);
}

std::string Model::read(const std::string& name) {
  const TensorSpec& own = spec(name);
  if (!tensors_.contains(own.name)) fail("{} has no value yet", name);
  std::string laid_out(own.bytes(), '\0');
  device_->download(laid_out.data(), address(name), own.bytes());
  std::string elements(own.numel() * size_of(own.dtype), '\0');
  for_each_element(own, [&](int64_t to, int64_t from, int64_t bytes) { laid_out.copy(&elements[to], bytes, from); });
  return elements;
}

void Model::perform(const std::string& routine) {
  if (!unwritten_.empty()) fail("the input {} has not been written", *unwritten_.begin());
  const std::vector<std::string>& names = plan_.roles.routines.at(routine);
  std::vector<std::pair<std::string, std::string>> later;  // an input, and the output that has its next value
  const auto renew = [&] {
    for (const auto& [input, output] : std::exchange(later, {})) {
      spec(input).strides == spec(output).strides ? device_->copy(address(input), address(output), spec(input).bytes())
                                                  : write(input, read(output));
    }
  };
  for (const std::string& name : names) {
    // The backward pass reads the values that the forward pass did, and the optimizer those that it left.
    if (name == routine) renew();
    std::unique_ptr<Program>& program = programs_[name];
    if (!program) program = device_->load(plan_.programs.at(name));
    const Executable& executable = program->executable();
    if (executable.workspace_bytes > workspace_bytes_) {
      workspace_ = device_->allocate_private(executable.workspace_bytes);
      workspace_bytes_ = executable.workspace_bytes;
    }
    std::vector<const void*> inputs;
    for (const TensorSpec& port : executable.inputs) inputs.push_back(address(port.name));
    const std::map<size_t, size_t> in_place = updates_in_place(executable);
    std::vector<void*> outputs;
    for (const TensorSpec& port : executable.outputs) {
      const std::optional<size_t> input = updated_input(executable.inputs, port);
      const bool is_in_place = input && in_place.contains(*input);
      outputs.push_back(address(is_in_place ? executable.inputs[*input].name : port.name));
      if (input && !is_in_place) later.emplace_back(executable.inputs[*input].name, port.name);
    }
    program->run(inputs, outputs, workspace_.get(), nullptr);
  }
  renew();
}

void Model::run() { perform("run"); }

void Model::step(const std::string& routine, const std::vector<double>& settings) {
  if (!plan_.roles.routines.contains(routine)) fail("the export can't train: {}", plan_.roles.no_training);
  const auto write_numbers = [&](const std::string& name, const std::vector<double>& numbers) {
    std::string bytes(numbers.size() * size_of(spec(name).dtype), '\0');
    for (size_t n = 0; n < numbers.size(); ++n)
      write_real(spec(name).dtype, bytes.data(), static_cast<int64_t>(n), numbers[n]);
    write(name, bytes);
  };
  write_numbers(kLossGradient, {1});
  write_numbers(routine + " settings", settings);
  perform(routine);
}

void Model::train(const Sgd& sgd) {
  require_within("the learning rate", sgd.learning_rate);
  require_within("the momentum", sgd.momentum);
  require_within("the weight decay", sgd.weight_decay);
  step("sgd", {sgd.learning_rate, sgd.momentum, sgd.weight_decay});
}

void Model::train(const AdamW& adamw) {
  require_within("the learning rate", adamw.learning_rate);
  require_within("beta1", adamw.beta1, 1);
  require_within("beta2", adamw.beta2, 1);
  require_within("epsilon", adamw.epsilon);
  require_within("the weight decay", adamw.weight_decay);
  const auto correction = [&](double beta) { return 1 - std::pow(beta, static_cast<double>(adamw_steps_ + 1)); };
  step("adamw", {1 - adamw.learning_rate * adamw.weight_decay, 1 - adamw.beta1, 1 - adamw.beta2,
                 adamw.learning_rate / correction(adamw.beta1), 1 / std::sqrt(correction(adamw.beta2)), adamw.epsilon});
  ++adamw_steps_;
}

bool Model::is_optimizer_state(const std::string& name) const {
  return name.starts_with(kOptimizerState) && !name.ends_with(".new") && specs_.contains(name);
}

void Model::save(const std::string& path) {
  HostTensors stored;
  const auto add = [&](const std::string& name) { stored[name] = {spec(name).dtype, spec(name).shape, read(name)}; };
  for (const std::string& name : plan_.roles.weights) add(name);
  for (const auto& [name, own] : plan_.roles.tied) add(name);
  for (const auto& [name, memory] : tensors_) {
    if (is_optimizer_state(name)) add(name);
  }
  if (adamw_steps_ > 0)
    stored[kStepCount] = {DType::I64, {}, {reinterpret_cast<const char*>(&adamw_steps_), sizeof(adamw_steps_)}};
  replace_file(path, safetensors_of(stored));
}

void Model::load(const std::string& path) { restore(read_safetensors(path), plan_.roles.weights, path); }

void Model::restore(HostTensors stored, const std::vector<std::string>& expected, const std::string& path) {
  int64_t steps = 0;
  if (const auto count = stored.extract(kStepCount)) {
    if (count.mapped().dtype == DType::I64 && count.mapped().shape.empty())
      steps = read_integer(DType::I64, count.mapped().bytes.data(), 0);
    if (steps <= 0) fail("{}: {} must be one positive i64", path, kStepCount);
  }
  std::set<std::string> missing(expected.begin(), expected.end());
  for (const auto& [name, tensor] : stored) {
    if (std::ranges::count(expected, own_name(name)) == 0 && !is_optimizer_state(name))
      fail("{} has {}, which is none of the model's weights", path, name);
    if (const TensorSpec& own = spec(name); tensor.dtype != own.dtype || tensor.shape != own.shape)
      fail("{}: {} is {}[{}], and the model's is {}", path, name, name_of(tensor.dtype), join(tensor.shape),
           own.type_text());
    if (const auto tied = stored.find(own_name(name)); tied != stored.end() && tied->second.bytes != tensor.bytes)
      fail("{}: {} and {} differ, and are one weight", path, name, tied->first);
    missing.erase(own_name(name));
  }
  // Each optimizer's state is there whole, or not at all.
  for (const std::string_view state : {kSgdState, kAdamState}) {
    const auto is_of_it = [&](const auto& entry) { return entry.first.starts_with(state); };
    const bool counts = state == kAdamState && steps > 0;
    if (!counts && std::ranges::none_of(stored, is_of_it)) continue;
    if (state == kAdamState && !counts) missing.insert(kStepCount);
    for (const auto& entry : specs_) {
      if (is_of_it(entry) && is_optimizer_state(entry.first) && !stored.contains(entry.first))
        missing.insert(entry.first);
    }
  }
  if (!missing.empty()) fail("{} lacks {}", path, *missing.begin());

  if (&expected == &plan_.roles.weights) {
    std::erase_if(tensors_, [&](const auto& entry) { return is_optimizer_state(entry.first); });
    adamw_steps_ = steps;
  }
  for (const auto& [name, tensor] : stored) write(name, tensor.bytes);
}

}  // namespace warpsmith::deploy

#include "apps/sparse/cusparse.h"

#include <array>
#include <cmath>
#include <filesystem>

#include "apps/sparse/fit.h"
#include "runtime/device/gpu.h"
#include "runtime/device/nvrtc.h"
#include "runtime/device/shared_library.h"
#include "runtime/device/timer.h"

namespace warpsmith::sparse {
namespace {

using Handle = void*;
using Scale = const void*;

// The constants of cusparse.h and library_types.h.
constexpr int kPlain = 0;
constexpr int kTransposed = 1;
constexpr int kIndex32 = 2;
constexpr int kRowMajor = 2;

int library_type(DType type) { return type == DType::F64 ? 1 : type == DType::F16 ? 2 : type == DType::BF16 ? 14 : 0; }

void* open_cusparse() {
  constexpr const char* kName = "libcusparse.so.12";
  if (void* library = dlopen(kName, RTLD_LAZY | RTLD_NOLOAD)) return library;
  if (void* library = dlopen(std::filesystem::path(nvrtc_path()).replace_filename(kName).c_str(), RTLD_LAZY))
    return library;
  if (void* library = dlopen(kName, RTLD_LAZY)) return library;
  fail<Undecided>("cuSPARSE ({}) was not found", kName);
}

struct Cusparse {
  template <class Last>
  using Spmv = Imported<int(Handle, int, Scale, Handle, Handle, Scale, Handle, int, int, Last)>;
  template <class Last>
  using Spmm = Imported<int(Handle, int, int, Scale, Handle, Handle, Scale, Handle, int, int, Last)>;
  template <class... Buffers>
  using Reuse = Imported<int(Handle, int, int, Handle, Handle, Handle, int, Handle, Buffers...)>;
  using Destroy = Imported<int(Handle)>;

  void* library = open_cusparse();
  Imported<const char*(int)> error_text{library, "cusparseGetErrorString"};
  Imported<int(Handle*)> create{library, "cusparseCreate"};
  Destroy destroy{library, "cusparseDestroy"};
  Imported<int(Handle, Stream)> set_stream{library, "cusparseSetStream"};
  Imported<int(Handle*, int64_t, int64_t, int64_t, void*, void*, void*, int, int, int, int)> create_csr{
      library, "cusparseCreateCsr"};
  Imported<int(Handle, void*, void*, void*)> set_pointers{library, "cusparseCsrSetPointers"};
  Imported<int(Handle, int64_t*, int64_t*, int64_t*)> size_of_sparse{library, "cusparseSpMatGetSize"};
  Destroy destroy_sparse{library, "cusparseDestroySpMat"};
  Imported<int(Handle*, int64_t, void*, int)> create_vector{library, "cusparseCreateDnVec"};
  Destroy destroy_vector{library, "cusparseDestroyDnVec"};
  Imported<int(Handle*, int64_t, int64_t, int64_t, void*, int, int)> create_dense{library, "cusparseCreateDnMat"};
  Destroy destroy_dense{library, "cusparseDestroyDnMat"};
  Spmv<size_t*> spmv_bytes{library, "cusparseSpMV_bufferSize"};
  Spmv<void*> spmv_prepare{library, "cusparseSpMV_preprocess"};
  Spmv<void*> spmv{library, "cusparseSpMV"};
  Spmm<size_t*> spmm_bytes{library, "cusparseSpMM_bufferSize"};
  Spmm<void*> spmm_prepare{library, "cusparseSpMM_preprocess"};
  Spmm<void*> spmm{library, "cusparseSpMM"};
  Spmm<size_t*> sddmm_bytes{library, "cusparseSDDMM_bufferSize"};
  Spmm<void*> sddmm_prepare{library, "cusparseSDDMM_preprocess"};
  Spmm<void*> sddmm{library, "cusparseSDDMM"};
  Imported<int(Handle*)> create_spgemm{library, "cusparseSpGEMM_createDescr"};
  Destroy destroy_spgemm{library, "cusparseSpGEMM_destroyDescr"};
  Reuse<size_t*, void*> spgemm_estimate{library, "cusparseSpGEMMreuse_workEstimation"};
  Reuse<size_t*, void*, size_t*, void*, size_t*, void*> spgemm_count{library, "cusparseSpGEMMreuse_nnz"};
  Reuse<size_t*, void*> spgemm_copy{library, "cusparseSpGEMMreuse_copy"};
  Spmm<Handle> spgemm{library, "cusparseSpGEMMreuse_compute"};
};

const Cusparse& cusparse() {
  static const Cusparse loaded;
  return loaded;
}

/// One algorithm, prepared. It owns all that its calls need.
class Prepared {
 public:
  Prepared(Device& gpu, const LibraryCall& call, int algorithm)
      : gpu_(gpu),
        call_(call),
        algorithm_(algorithm),
        type_(library_type(call.dtype)),
        computed_(library_type(compute_type(call.dtype))) {
    handle_ = made(api_.create, api_.destroy);
    // clang-format off
    switch (call.kind) {
      case LibraryCall::Kind::Spmv: spmv(); break;
      case LibraryCall::Kind::Spmm: spmm(); break;
      case LibraryCall::Kind::Sddmm: sddmm(); break;
      case LibraryCall::Kind::Spgemm: spgemm(); break;
    }
    // clang-format on
    run(nullptr);
    gpu.synchronize();
  }

  Prepared(const Prepared&) = delete;
  Prepared& operator=(const Prepared&) = delete;
  /// The last call's stream may be gone.
  ~Prepared() { api_.set_stream.quietly(handle_, nullptr); }

  void run(Stream stream) const {
    check(api_.set_stream(handle_, stream));
    check(launch_());
  }

 private:
  void check(int status) const {
    if (status != 0) fail<Undecided>("{}", api_.error_text(status));
  }

  template <class Create, class... Arguments>
  Handle made(const Create& create, const Cusparse::Destroy& destroy, Arguments... arguments) {
    Handle handle = nullptr;
    check(create(&handle, arguments...));
    return owned_.emplace_back(handle, [&destroy](Handle each) { destroy.quietly(each); }).get();
  }

  Handle sparse(const DeviceMatrix& m) {
    return made(api_.create_csr, api_.destroy_sparse, m.rows, m.columns, m.entries, m.offsets, m.indices, m.values,
                kIndex32, kIndex32, 0, type_);
  }
  Handle dense(int64_t rows, void* data) {
    return made(api_.create_dense, api_.destroy_dense, rows, call_.width, call_.width, data, type_, kRowMajor);
  }
  void* buffer(size_t bytes) { return owned_.emplace_back(gpu_.allocate(static_cast<int64_t>(bytes) + 16)).get(); }

  Scale scale(bool one) const {
    static constexpr float kFloats[] = {0, 1};
    static constexpr double kDoubles[] = {0, 1};
    return call_.dtype == DType::F64 ? static_cast<Scale>(&kDoubles[one ? 1 : 0]) : &kFloats[one ? 1 : 0];
  }

  /// `invoke` gives a function all its arguments but the last.
  template <class Invoke, class Bytes, class Step>
  void prepare(Invoke invoke, const Bytes& bytes_of, const Step& preprocess, const Step& compute) {
    size_t bytes = 0;
    check(invoke(bytes_of, &bytes));
    void* space = buffer(bytes);
    // An algorithm that has nothing to prepare may say so with an error.
    invoke(preprocess, space);
    launch_ = [invoke, &compute, space] { return invoke(compute, space); };
  }

  void spmv() {
    Handle a = sparse(call_.matrix);
    Handle x = made(api_.create_vector, api_.destroy_vector, call_.matrix.columns, call_.right, type_);
    Handle y = made(api_.create_vector, api_.destroy_vector, call_.matrix.rows, call_.out, type_);
    const auto invoke = [=, this](const auto& function, auto last) {
      return function(handle_, kPlain, scale(true), a, x, scale(false), y, computed_, algorithm_, last);
    };
    prepare(invoke, api_.spmv_bytes, api_.spmv_prepare, api_.spmv);
  }

  auto matmul_of(Handle a, int right_order, Handle b, Handle c) {
    return [=, this](const auto& function, auto last) {
      return function(handle_, kPlain, right_order, scale(true), a, b, scale(false), c, computed_, algorithm_, last);
    };
  }

  void spmm() {
    const DeviceMatrix& m = call_.matrix;
    prepare(matmul_of(sparse(m), kPlain, dense(m.columns, call_.right), dense(m.rows, call_.out)), api_.spmm_bytes,
            api_.spmm_prepare, api_.spmm);
  }

  void sddmm() {
    DeviceMatrix m = call_.matrix;
    m.values = call_.out;
    prepare(matmul_of(dense(m.rows, call_.left), kTransposed, dense(m.columns, call_.right), sparse(m)),
            api_.sddmm_bytes, api_.sddmm_prepare, api_.sddmm);
  }

  /// The form that finds the result's structure once, and then only multiplies values, as warpsmith's plan does.
  void spgemm() {
    Handle a = sparse(call_.matrix);
    Handle b = sparse(call_.right_matrix);
    void* offsets = buffer(4 * (call_.matrix.rows + 1));
    Handle c = sparse({call_.matrix.rows, call_.right_matrix.columns, 0, offsets});
    Handle plan = made(api_.create_spgemm, api_.destroy_spgemm);
    const auto step = [&](const auto& function, auto... buffers) {
      check(function(handle_, kPlain, kPlain, a, b, c, algorithm_, plan, buffers...));
    };
    size_t bytes[5] = {};
    step(api_.spgemm_estimate, &bytes[0], nullptr);
    step(api_.spgemm_estimate, &bytes[0], buffer(bytes[0]));
    step(api_.spgemm_count, &bytes[1], nullptr, &bytes[2], nullptr, &bytes[3], nullptr);
    step(api_.spgemm_count, &bytes[1], buffer(bytes[1]), &bytes[2], buffer(bytes[2]), &bytes[3], buffer(bytes[3]));
    int64_t sizes[3] = {};
    check(api_.size_of_sparse(c, &sizes[0], &sizes[1], &sizes[2]));
    if (sizes[2] != call_.out_entries)
      fail<Undecided>("its result has {} entries, and not {}", sizes[2], call_.out_entries);
    gpu_.fill(call_.out, 0, sizes[2] * size_of(call_.dtype));
    check(api_.set_pointers(c, offsets, buffer(4 * sizes[2]), call_.out));
    step(api_.spgemm_copy, &bytes[4], nullptr);
    step(api_.spgemm_copy, &bytes[4], buffer(bytes[4]));
    launch_ = [invoke = matmul_of(a, kPlain, b, c), plan, this] { return invoke(api_.spgemm, plan); };
  }

  const Cusparse& api_ = cusparse();
  Device& gpu_;
  LibraryCall call_;
  int algorithm_;
  int type_;
  int computed_;
  Handle handle_ = nullptr;
  std::vector<std::shared_ptr<void>> owned_;
  std::function<int()> launch_;
};

std::vector<std::pair<const char*, int>> algorithms_for(LibraryCall::Kind kind) {
  if (kind == LibraryCall::Kind::Spmv) return {{"CSR_ALG1", 2}, {"CSR_ALG2", 3}};
  if (kind == LibraryCall::Kind::Spmm) return {{"CSR_ALG1", 4}, {"CSR_ALG2", 6}, {"CSR_ALG3", 12}};
  if (kind == LibraryCall::Kind::Sddmm) return {{"ALG_DEFAULT", 0}};
  return {{"reuse, deterministic", 1}, {"reuse, nondeterministic", 2}};
}

}  // namespace

std::optional<int64_t> Comparison::calls_to_pay(double planning_seconds) const {
  if (!library_microseconds || *library_microseconds <= microseconds) return std::nullopt;
  return static_cast<int64_t>(std::ceil(planning_seconds * 1e6 / (*library_microseconds - microseconds)));
}

Comparison race_cusparse(Device& gpu, const StreamWork& ours, const LibraryCall& call) {
  const cuda::ContextScope scope(dynamic_cast<Gpu&>(gpu).context());
  Comparison result;
  // One at a time, as those of a large SpGEMM would not fit in memory together.
  for (const auto& [name, number] : algorithms_for(call.kind)) {
    try {
      const Prepared prepared(gpu, call, number);
      const std::array<StreamWork, 2> works = {ours, [&](Stream stream) { prepared.run(stream); }};
      const std::vector<double> times = time_warm(gpu, works, /*captures_long_calls=*/false);
      if (!result.library_microseconds || times[1] < *result.library_microseconds) result = {times[0], times[1], name};
    } catch (const Undecided& error) {
      if (!result.library_microseconds) result.library_algorithm = error.what();
    }
  }
  if (!result.library_microseconds) result.microseconds = time_warm(gpu, {&ours, 1})[0];
  return result;
}

}  // namespace warpsmith::sparse

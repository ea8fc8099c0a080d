#pragma once

#include <string>
#include <vector>

#include "runtime/device/compile.h"

namespace warpsmith {

constexpr std::string_view kNvrtcRemedy =
    "install it with `pip install nvidia-cuda-nvrtc`, install the CUDA toolkit, or set WARPSMITH_NVRTC to the path of "
    "libnvrtc.so";

/// The library's file. Undecided if there is none.
std::string nvrtc_path();
/// The folders given to `add_nvidia_folder`.
std::vector<std::string> nvidia_folders();
/// The folders that hold CUDA's headers, such as cuda_fp16.h and CUB.
std::vector<std::string> cuda_include_folders();

/// Folders that may have a `lib` and an `include`: NVIDIA's wheels for CUDA 13 and for 12, and then the toolkit.
std::vector<std::string> cuda_folders();

std::vector<std::string> nvrtc_flags(const CompileOptions& options, const std::vector<std::string>& include_folders);
Binary run_nvrtc(const Build& build);

}  // namespace warpsmith

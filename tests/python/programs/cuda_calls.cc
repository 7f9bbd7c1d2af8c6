// A library that uses CUDA as C++ code does. The tests link a program to it,
// load it as a plug-in, and load it into Python as an extension.
#include <cuda_runtime_api.h>

#include "ATen/core/CachingHostAllocator.h"
#include "ATen/core/Tensor.h"
#include "ATen/cuda/CUDAContextLight.h"
#include "ATen/cuda/CUDAEvent.h"
#include "ATen/ops/empty_like.h"
#include "ATen/ops/ones.h"
#include "c10/cuda/CUDAGuard.h"
#include "torch/library.h"

namespace {

at::Tensor CopyOnSideStream(const at::Tensor& source, bool fixed) {
  at::Tensor target = at::empty_like(source);
  const c10::cuda::CUDAStream side = c10::cuda::getStreamFromPool();
  at::cuda::CUDAEvent ready;
  ready.record();
  if (fixed) ready.block(side);
  C10_CUDA_CHECK(cudaMemcpyAsync(  // The second access.
      target.data_ptr(), source.data_ptr(), source.nbytes(),
      cudaMemcpyDeviceToDevice, side));
  at::cuda::CUDAEvent done;
  done.record(side);
  while (!done.query()) continue;
  return target;
}

}  // namespace

TORCH_LIBRARY(cuda_calls, library) {
  library.def("copy(Tensor source, bool fixed) -> Tensor");
  library.impl("copy", c10::kCUDA, CopyOnSideStream);
}

// Returns 0 if the values are right.
extern "C" int run(bool fixed) {
  const c10::cuda::CUDAGuard second_device(1);
  const c10::cuda::CUDAStreamGuard stream(c10::cuda::getStreamFromPool());
  const at::Tensor source = at::ones({256}, c10::kCUDA);  // The first access.
  const at::Tensor copy = CopyOnSideStream(source, fixed);

  // The host allocator hands the same buffer out again once it has seen the
  // copy end.
  for (int i = 0; i < 2; ++i) {
    const at::Tensor host = at::ones({256}).pin_memory();
    C10_CUDA_CHECK(cudaMemcpyAsync(copy.data_ptr(), host.data_ptr(),
                                   sizeof(float), cudaMemcpyHostToDevice,
                                   stream.current_stream()));
    at::getHostAllocator(c10::kCUDA)
        ->record_event(host.data_ptr(), host.storage().data_ptr().get_context(),
                       stream.current_stream());
  }

  float* pinned = nullptr;
  C10_CUDA_CHECK(
      cudaMallocHost(reinterpret_cast<void**>(&pinned), copy.nbytes()));
  C10_CUDA_CHECK(cudaMemcpyAsync(pinned, copy.data_ptr(), copy.nbytes(),
                                 cudaMemcpyDeviceToHost,
                                 stream.current_stream()));
  stream.current_stream().synchronize();
  const bool is_right =
      pinned[255] == 1 && at::cuda::getCurrentDeviceProperties()->major == 9;
  C10_CUDA_CHECK(cudaFreeHost(pinned));
  return is_right ? 0 : 1;
}

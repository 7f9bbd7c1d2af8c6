// Just enough names for c10/cuda's headers to parse with no CUDA toolkit.
// Nothing calls these functions, so their parameters are left open.
#pragma once

// As if from CUDA 13.0.
#define CUDA_VERSION 13000

using cudaStream_t = struct CUstream_st*;
using cudaGraph_t = struct CUgraph_st*;
using cudaUserObject_t = struct CUuserObject_st*;
using cudaHostFn_t = void (*)(void*);

enum cudaError_t { cudaSuccess = 0, cudaErrorNotReady = 600 };
enum cudaMemcpyKind : int;
enum cudaStreamCaptureMode : int;
enum cudaStreamCaptureStatus {
  cudaStreamCaptureStatusNone,
  cudaStreamCaptureStatusActive,
  cudaStreamCaptureStatusInvalidated
};
enum { cudaGraphUserObjectMove = 1, cudaUserObjectNoDestructorSync = 1 };

const char* cudaGetErrorString(...);
cudaError_t cudaDeviceGetStreamPriorityRange(...);
cudaError_t cudaGetLastError(...);
cudaError_t cudaGraphRetainUserObject(...);
cudaError_t cudaMemGetInfo(...);
cudaError_t cudaMemcpyAsync(...);
cudaError_t cudaStreamGetCaptureInfo(...);
cudaError_t cudaStreamGetPriority(...);
cudaError_t cudaStreamIsCapturing(...);
cudaError_t cudaStreamQuery(...);
cudaError_t cudaStreamSynchronize(...);
cudaError_t cudaThreadExchangeStreamCaptureMode(...);
cudaError_t cudaUserObjectCreate(...);
cudaError_t cudaUserObjectRelease(...);
